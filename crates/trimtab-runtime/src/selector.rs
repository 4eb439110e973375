use std::collections::{BTreeMap, BTreeSet};

use kube::core::{Expression, Selector, SelectorExt};
use trimtab_core::{
    Object,
    internal::text::{is_label_value, is_qualified_name},
};

use crate::{Error, Result};

/// Reads a label selector as kubectl spells it: `a=b,c!=d,e in (f,g),h,!i`.
///
/// # Errors
///
/// If it is malformed.
pub fn parse_selector(text: &str) -> Result<Selector> {
    let mut depth = 0_i32;
    let terms = text.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    let terms = terms.map(str::trim).filter(|_| !text.trim().is_empty());
    let selector = terms.map(expression).collect();
    check(&selector)?;
    Ok(selector)
}

fn expression(term: &str) -> Expression {
    let own = |text: &str| text.trim().to_owned();
    let set = |operator: &str| {
        let (head, values) = term.strip_suffix(')')?.split_once('(')?;
        let key = head.trim_end().strip_suffix(operator)?;
        Some((own(key), values.split(',').map(own).collect::<BTreeSet<_>>()))
    };
    if let Some((key, values)) = set(" notin") {
        Expression::NotIn(key, values)
    } else if let Some((key, values)) = set(" in") {
        Expression::In(key, values)
    } else if let Some((key, value)) = term.split_once("!=") {
        Expression::NotEqual(own(key), own(value))
    } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
        Expression::Equal(own(key), own(value))
    } else if let Some(key) = term.strip_prefix('!') {
        Expression::DoesNotExist(own(key))
    } else {
        Expression::Exists(own(term))
    }
}

/// Whether `object` has the labels that `selector` asks for.
pub fn selects(selector: &Selector, object: &Object) -> bool {
    let labels = || object.labels().map(|(name, value)| (name.to_owned(), value.to_owned()));
    selector.selects_all() || selector.matches(&labels().collect::<BTreeMap<_, _>>())
}

/// A selector has no quoting, so a value such as `a,b=c` would turn into a second term.
pub(crate) fn check(selector: &Selector) -> Result<()> {
    for term in selector.clone() {
        let (key, values_fit) = match &term {
            Expression::In(key, values) | Expression::NotIn(key, values) => {
                (key, values.iter().all(|value| is_label_value(value)))
            }
            Expression::Equal(key, value) | Expression::NotEqual(key, value) => {
                (key, is_label_value(value))
            }
            Expression::Exists(key) | Expression::DoesNotExist(key) => (key, true),
        };
        if !is_qualified_name(key) || !values_fit {
            return Err(Error::Usage(format!(
                "{:?} is not a label requirement; write it like tier=web, with at most 63 letters, \
                 digits, '-', '_' and '.' on each side",
                term.to_string()
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read() {
        let selector = parse_selector("a=b, c==d,e!=f,x.io/g in (h, i),j notin (k),l,!m").unwrap();
        assert_eq!(selector.to_string(), "a=b,c=d,e!=f,x.io/g in (h,i),j notin (k),l,!m");
        assert!(parse_selector(" ").unwrap().selects_all());
    }

    #[test]
    fn text_cannot_become_a_second_term() {
        for text in ["a=b c", "a in (b", "a,,b", "a>1", "=b"] {
            assert!(parse_selector(text).is_err(), "{text}");
        }
        assert!(check(&Expression::Equal("a".into(), "b,c=d".into()).into()).is_err());
    }
}
