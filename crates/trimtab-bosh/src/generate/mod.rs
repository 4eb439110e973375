//! Decides which credentials to generate, and in which order.

mod authority;
mod certificate;
mod keys;
mod recipe;

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use serde_json::Value;

use self::recipe::Recipe;
#[cfg(feature = "operator")]
pub(crate) use self::recipe::fields_of;
use crate::error::{Error, Problem, Result};
use crate::field::Field;
use crate::placeholder;
use crate::substitute::Substitution;
use crate::vars::Vars;

/// For each variable that cannot be generated yet, those that it waits for.
type Waits<'a> = BTreeMap<&'a str, Vec<&'a str>>;

type Make = fn(&Recipe, &Vars) -> Result<Value, Problem>;

/// A manifest's `variables:`.
pub(crate) struct Declarations<'a> {
    file: &'a str,
    pub(crate) entries: Vec<Declaration<'a>>,
}

/// An entry of `variables:`.
pub(crate) struct Declaration<'a> {
    pub(crate) name: String,
    /// The type. Without one, the user supplies the value.
    pub(crate) kind: Option<String>,
    pub(crate) options: &'a Value,
    /// Whether it is generated anew when its options change: `update_mode: converge`.
    #[cfg(feature = "operator")]
    pub(crate) converges: bool,
}

impl<'a> Declarations<'a> {
    pub(crate) fn read(file: &'a str, document: &'a Value) -> Result<Self> {
        let root = Field::root(file, if document.is_object() { document } else { &Value::Null });
        let entries = root.each("variables", |entry| {
            Ok(Declaration {
                name: entry.get("name")?.text()?,
                kind: entry.optional("type", Field::text)?.filter(|kind| !kind.is_empty()),
                options: entry.get("options")?.value,
                #[cfg(feature = "operator")]
                converges: match &entry.value["update_mode"] {
                    Value::Null => root.value["features"]["converge_variables"] == true,
                    mode => mode == "converge",
                },
            })
        })?;
        root.distinct("variables", entries.iter().map(|entry| &entry.name))?;
        Ok(Self { file, entries })
    }

    /// The type of a variable that is generated.
    pub(crate) fn kind_of(&self, name: &str) -> Option<&str> {
        self.entries.iter().find(|entry| entry.name == name)?.kind.as_deref()
    }

    /// Generates every variable that `known` lacks.
    pub(crate) fn generate(&self, known: &Vars) -> Result<Vars> {
        self.in_rounds(known, Recipe::make)
    }

    /// Generates at most `limit` of them, from those that need nothing but `known`.
    #[cfg(feature = "operator")]
    pub(crate) fn batch(&self, known: &Vars, limit: usize) -> Result<Vars> {
        self.round(known, limit, Recipe::make)
    }

    /// A value of the right shape, and no secret, for each variable that would be generated.
    #[cfg(feature = "operator")]
    pub(crate) fn stand_ins(&self, known: &Vars) -> Result<Vars> {
        self.in_rounds(known, |recipe, _| Ok(recipe.stand_in()))
    }

    /// A hash of what a variable is generated from. None if it has no type, or if `known` lacks a
    /// variable that its options need.
    #[cfg(feature = "operator")]
    pub(crate) fn fingerprint(&self, name: &str, known: &Vars) -> Result<Option<String>> {
        let declared = self.entries.iter().find(|entry| entry.name == name);
        let Some(Declaration { kind: Some(kind), options, .. }) = declared else { return Ok(None) };
        if !unknown_in(options, known).is_empty() {
            return Ok(None);
        }
        let recipe =
            self.recipe(name, kind, Substitution::new(self.file, known).value(options)?)?;
        Ok(Some(crate::names::digest(&[kind, &recipe.settings().to_string()])[..32].to_owned()))
    }

    fn recipe(&self, name: &str, kind: &str, options: Value) -> Result<Recipe> {
        Recipe::read(&format!("{}: variable {name:?}", self.file), kind, options)
    }

    /// Each round makes, in parallel, everything that the rounds before it allow.
    fn in_rounds(&self, known: &Vars, make: Make) -> Result<Vars> {
        let (mut vars, mut generated) = (known.clone(), Vars::new());
        loop {
            let made = self.round(&vars, usize::MAX, make)?;
            if made.is_empty() {
                return Ok(generated);
            }
            vars.merge(made.clone());
            generated.merge(made);
        }
    }

    fn round(&self, vars: &Vars, limit: usize, make: Make) -> Result<Vars> {
        let ready = self.ready(vars)?;
        let values: Vec<_> =
            ready.par_iter().take(limit).map(|(_, recipe)| make(recipe, vars)).collect();
        let mut made = Vars::new();
        for ((name, _), value) in ready.iter().zip(values) {
            made.insert(*name, value.map_err(|problem| Error::variable(self.file, name, problem))?);
        }
        Ok(made)
    }

    /// The missing variables that can be generated from `vars` alone.
    fn ready(&self, vars: &Vars) -> Result<Vec<(&str, Recipe)>> {
        let file = self.file;
        let (mut ready, mut waits) = (Vec::new(), Waits::new());
        let mut substitution = Substitution::new(file, vars);
        for Declaration { name, kind, options, .. } in &self.entries {
            let (Some(kind), None) = (kind, vars.get(name)) else { continue };
            let unknown = unknown_in(options, vars);
            if !unknown.is_empty() {
                waits.insert(name, unknown);
                continue;
            }
            let recipe = self.recipe(name, kind, substitution.value(options)?)?;
            let Some(ca) = recipe.ca().filter(|ca| vars.get(ca).is_none()) else {
                ready.push((name.as_str(), recipe));
                continue;
            };
            let declared = self.entries.iter().find(|other| other.name == ca).ok_or_else(|| {
                let problem =
                    format!("needs the CA {ca:?}; declare it under variables, or give it a value");
                Error::variable(file, name, problem)
            })?;
            waits.insert(name, vec![&declared.name]);
        }
        let Some(cycle) = cycle(&waits) else { return Ok(ready) };
        let problem = format!(
            "depends on itself ({}); make one of them a root CA, or give it a value",
            cycle.join(" needs ")
        );
        Err(Error::variable(file, cycle[0], problem))
    }

    pub(crate) fn outdated(
        &self,
        known: &Vars,
        replaceable: impl Fn(&str) -> bool,
    ) -> Result<BTreeSet<String>> {
        let mut substitution = Substitution::new(self.file, known);
        let mut signed = BTreeMap::<String, Vec<&str>>::new();
        let mut changed = Vec::new();
        for Declaration { name, kind, options, .. } in &self.entries {
            let (Some("certificate"), Some(value)) = (kind.as_deref(), known.get(name)) else {
                continue;
            };
            if !replaceable(name) || !unknown_in(&options["ca"], known).is_empty() {
                continue;
            }
            let Value::String(ca) = substitution.value(&options["ca"])? else { continue };
            let is_current = match known.get(&ca) {
                Some(issuer) => authority::same(&value["ca"], &issuer["certificate"]),
                // A CA that is not generated here has not changed: it cannot be seen at the moment.
                None => self.kind_of(&ca).is_none(),
            };
            if !is_current {
                changed.push(name.as_str());
            }
            signed.entry(ca).or_default().push(name);
        }
        let mut outdated = BTreeSet::new();
        while let Some(name) = changed.pop() {
            outdated.insert(name.to_owned());
            changed.extend(signed.remove(name).unwrap_or_default());
        }
        Ok(outdated)
    }
}

fn unknown_in<'a>(options: &'a Value, vars: &Vars) -> Vec<&'a str> {
    placeholder::variables(options).into_iter().filter(|name| vars.get(name).is_none()).collect()
}

/// A chain of waits that ends where it starts.
fn cycle<'a>(waits: &'a Waits<'_>) -> Option<Vec<&'a str>> {
    let mut cleared = BTreeSet::new();
    for &start in waits.keys() {
        let mut chain = vec![start];
        while let Some(&last) = chain.last() {
            let mut needs = waits.get(last).into_iter().flatten().copied();
            let Some(next) = needs.find(|name| !cleared.contains(name)) else {
                cleared.extend(chain.pop());
                continue;
            };
            let repeated = chain.iter().position(|&name| name == next);
            chain.push(next);
            if let Some(first) = repeated {
                return Some(chain.split_off(first));
            }
        }
    }
    None
}
