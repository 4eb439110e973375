//! Decides which credentials to generate, and in which order.

mod authority;
mod certificate;
mod keys;
mod recipe;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use serde_json::Value;

use self::recipe::Recipe;
use crate::error::{Error, Result};
use crate::placeholder;
use crate::substitute::Substitution;
use crate::template::Declaration;
use crate::vars::Vars;

/// Why a credential could not be made, in words that follow the variable's name.
type Problem = String;

/// For each variable that cannot be generated yet, those that it waits for.
type Waits<'a> = BTreeMap<&'a str, Vec<String>>;

type Make = fn(&Recipe, &Vars) -> Result<Value, Problem>;

/// Generates every variable that `known` lacks.
pub(crate) fn missing(file: &str, declarations: &[Declaration<'_>], known: &Vars) -> Result<Vars> {
    in_rounds(file, declarations, known, Recipe::make)
}

/// Generates at most `limit` of them, from those that need nothing but `known`.
#[cfg(feature = "operator")]
pub(crate) fn batch(
    file: &str,
    declarations: &[Declaration<'_>],
    known: &Vars,
    limit: usize,
) -> Result<Vars> {
    round(file, declarations, known, limit, Recipe::make)
}

/// A value of the right shape, and no secret, for each variable that would be generated.
#[cfg(feature = "operator")]
pub(crate) fn stand_ins(
    file: &str,
    declarations: &[Declaration<'_>],
    known: &Vars,
) -> Result<Vars> {
    in_rounds(file, declarations, known, |recipe, _| Ok(recipe.stand_in()))
}

/// Each round makes, in parallel, everything that the rounds before it allow.
fn in_rounds(
    file: &str,
    declarations: &[Declaration<'_>],
    known: &Vars,
    make: Make,
) -> Result<Vars> {
    let (mut vars, mut generated) = (known.clone(), Vars::new());
    loop {
        let made = round(file, declarations, &vars, usize::MAX, make)?;
        if made.is_empty() {
            return Ok(generated);
        }
        vars.merge(made.clone());
        generated.merge(made);
    }
}

fn round(
    file: &str,
    declarations: &[Declaration<'_>],
    vars: &Vars,
    limit: usize,
    make: Make,
) -> Result<Vars> {
    let (mut ready, waits) = next_round(file, declarations, vars)?;
    if let Some(cycle) = cycle(&waits) {
        let problem = format!(
            "depends on itself ({}); make one of them a root CA, or give it a value",
            cycle.join(" needs ")
        );
        return Err(Error::variable(file, cycle[0], problem));
    }
    ready.truncate(limit);
    let (values, mut made) = (in_parallel(&ready, |(_, recipe)| make(recipe, vars)), Vars::new());
    for ((name, _), value) in ready.iter().zip(values) {
        made.insert(*name, value.map_err(|problem| Error::variable(file, name, problem))?);
    }
    Ok(made)
}

fn next_round<'a>(
    file: &str,
    declarations: &'a [Declaration<'_>],
    vars: &Vars,
) -> Result<(Vec<(&'a str, Recipe)>, Waits<'a>)> {
    let (mut ready, mut waits) = (Vec::new(), Waits::new());
    let mut substitution = Substitution::new(file, vars);
    for Declaration { name, kind, options } in declarations {
        let (Some(kind), None) = (kind, vars.get(name)) else { continue };
        let unknown = unknown_in(options, vars);
        if !unknown.is_empty() {
            waits.insert(name, unknown);
            continue;
        }
        let recipe = Recipe::read(
            &format!("{file}: variable {name:?}"),
            kind,
            substitution.value(options)?,
        )?;
        match recipe.ca().filter(|ca| vars.get(ca).is_none()) {
            None => ready.push((name.as_str(), recipe)),
            Some(ca) if declarations.iter().any(|other| other.name == ca) => {
                waits.insert(name, vec![ca.to_owned()]);
            }
            Some(ca) => {
                let problem =
                    format!("needs the CA {ca:?}; declare it under variables, or give it a value");
                return Err(Error::variable(file, name, problem));
            }
        }
    }
    Ok((ready, waits))
}

fn unknown_in(options: &Value, vars: &Vars) -> Vec<String> {
    let mut unknown = Vec::new();
    placeholder::variables(options, &mut |name| {
        if vars.get(name).is_none() {
            unknown.push(name.to_owned());
        }
    });
    unknown
}

/// A chain of waits that ends where it starts.
fn cycle<'a>(waits: &'a Waits<'_>) -> Option<Vec<&'a str>> {
    let mut cleared = BTreeSet::new();
    for &start in waits.keys() {
        let mut chain = vec![start];
        while let Some(&last) = chain.last() {
            let mut needs = waits.get(last).into_iter().flatten().map(String::as_str);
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

/// Maps `items` on every core. Keys take very unequal times, so each thread picks its next item.
fn in_parallel<T: Sync, R: Send>(items: &[T], map: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let work = || -> Vec<(usize, R)> {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .map_while(|index| Some((index, map(items.get(index)?))))
            .collect()
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(items.len());
    let mut results = thread::scope(|scope| {
        // The work of a thread that cannot be started falls to the others.
        let helpers: Vec<_> =
            (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, work)).collect();
        let mut results = work();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

pub(crate) fn outdated(
    file: &str,
    declarations: &[Declaration<'_>],
    known: &Vars,
    replaceable: &dyn Fn(&str) -> bool,
) -> Result<BTreeSet<String>> {
    let mut substitution = Substitution::new(file, known);
    let mut signed = BTreeMap::<String, Vec<&str>>::new();
    let mut changed = Vec::new();
    for Declaration { name, kind, options } in declarations {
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
            None => !declarations.iter().any(|other| other.name == ca && other.kind.is_some()),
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
