use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

use crate::error::Result;
use crate::generate::Declarations;
use crate::interpolated::Interpolated;
use crate::ops::Ops;
use crate::substitute::Substitution;
use crate::vars::Vars;
use crate::{field, placeholder};

/// A manifest, or any other YAML document, whose placeholders are not filled in yet.
///
/// See the [crate] for an example.
#[derive(Clone)]
pub struct Template {
    pub(crate) source: String,
    value: Value,
}

impl Template {
    /// Reads one YAML document. `source` names it in errors.
    pub fn parse(source: &str, bytes: &[u8]) -> Result<Self> {
        Ok(Self { source: source.to_owned(), value: field::value(source, bytes)? })
    }

    /// Applies an ops file.
    pub fn apply(mut self, ops: &Ops) -> Result<Self> {
        ops.apply(&mut self.value)?;
        Ok(self)
    }

    /// The names under `variables:`.
    pub fn declared(&self) -> Result<BTreeSet<String>> {
        Ok(self.declarations()?.entries.into_iter().map(|declaration| declaration.name).collect())
    }

    /// The variables that a placeholder or a certificate's `ca` names, but `variables:` does not.
    pub fn undeclared(&self) -> Result<BTreeSet<String>> {
        let declarations = self.declarations()?.entries;
        let mut names = placeholder::variables(&self.value);
        let authorities = declarations.iter().filter_map(|entry| entry.options["ca"].as_str());
        names.extend(
            authorities.filter(|ca| !ca.is_empty() && placeholder::scan(ca).next().is_none()),
        );
        for declaration in &declarations {
            names.remove(declaration.name.as_str());
        }
        Ok(names.into_iter().map(str::to_owned).collect())
    }

    /// Generates each typed entry of `variables:` that `known` has no value for, and returns only
    /// those. The order of the entries does not matter.
    ///
    /// An entry whose options need a variable without a value is left out, and so is what it
    /// would sign; [`Interpolated::require_all_found`] then lists them.
    ///
    /// # Caveats
    ///
    /// This keeps every core busy, for a fraction of a second per RSA key. Call it off async threads.
    ///
    /// # Errors
    ///
    /// An unknown type or option, a CA that is missing or unusable, or a cycle.
    pub fn generate(&self, known: &Vars) -> Result<Vars> {
        self.declarations()?.generate(known)
    }

    /// The certificates in `known` whose CA has changed, is gone, or is itself among them.
    ///
    /// Only those that `replaceable` accepts are listed. Remove them from `known`, and
    /// [`generate`](Self::generate) signs new ones.
    pub fn outdated(
        &self,
        known: &Vars,
        replaceable: impl Fn(&str) -> bool,
    ) -> Result<BTreeSet<String>> {
        self.declarations()?.outdated(known, replaceable)
    }

    /// Fills in the placeholders that `vars` knows, and drops the entries of `variables:` that have
    /// a value. What is filled in is not scanned again.
    ///
    /// # Errors
    ///
    /// A variable lacks the field that a placeholder names, or does not fit inside a string.
    pub fn interpolate(&self, vars: &Vars) -> Result<Interpolated> {
        let declarations = self.declarations()?.entries;
        let mut value = Substitution::new(&self.source, vars).value(&self.value)?;

        let mut wanted = placeholder::variables(&self.value);
        wanted.extend(declarations.iter().map(|declaration| declaration.name.as_str()));
        let missing = wanted.iter().filter(|name| vars.get(name).is_none());
        let missing = missing.map(|&name| name.to_owned()).collect();

        let entries = value.get("variables").and_then(Value::as_array).into_iter().flatten();
        wanted.extend(entries.filter_map(|entry| entry["options"]["ca"].as_str()));
        let unused =
            vars.0.keys().filter(|name| !wanted.contains(name.as_str())).cloned().collect();

        if let Some(Value::Array(entries)) = value.get_mut("variables") {
            let mut declarations = declarations.iter();
            entries.retain(|_| {
                declarations.next().is_none_or(|entry| vars.get(&entry.name).is_none())
            });
        }
        Ok(Interpolated { source: self.source.clone(), value, missing, unused })
    }

    pub(crate) fn declarations(&self) -> Result<Declarations<'_>> {
        Declarations::read(&self.source, &self.value)
    }
}

/// Leaves out the content, which may be secret.
impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Template").field("source", &self.source).finish_non_exhaustive()
    }
}
