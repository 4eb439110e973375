//! Tests of the public API.
#![allow(clippy::unwrap_used)]

mod corpus;
mod credentials;
mod links;
mod manifest;
mod manual;
mod names;
#[cfg(feature = "operator")]
mod operator;
mod ops;
mod tools;
mod variables;

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use trimtab_bosh::{Error, Manifest, Template, Vars};
use trimtab_core::yaml;

/// Stands for a credential in the input of every test that expects an error.
const SECRET: &str = "plum";

fn value(text: &str) -> Value {
    yaml::parse("expected", text.as_bytes()).unwrap().pop().map_or(Value::Null, |doc| doc.value)
}

fn template(text: &str) -> Template {
    Template::parse("m.yml", text.as_bytes()).unwrap()
}

fn vars(text: &str) -> Vars {
    Vars::parse("vars.yml", text.as_bytes()).unwrap()
}

/// A manifest with the release `r`, the stemcells `linux` and `windows`, and `rest`.
fn typed(rest: &str) -> Result<Manifest, Error> {
    let text = format!(
        "name: shop\nreleases: [{{name: r, version: 1.5}}]\n\
         stemcells: [{{alias: linux, os: noble, version: '1'}}, {{alias: windows, os: win, version: '2'}}]\n\
         {rest}"
    );
    Manifest::new(&template(&text).interpolate(&Vars::new())?)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, parts: &[&str]) {
    let error = result.unwrap_err();
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} not in: {message}");
    assert!(!format!("{message} {error:?}").contains(SECRET), "{message}");
}

fn seeded() -> Config {
    Config {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
