//! What a release's job specs say about links.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::field::{self, Field};
use crate::flags::field_mut;
use crate::manifest::{Job, Properties, link::Provided};

/// The files `jobs/NAME/spec` of releases, which declare the links that a manifest leaves implicit.
///
/// ```
/// let mut specs = trimtab_bosh::JobSpecs::new();
/// specs.add("shop", "jobs/app/spec", b"{name: app, consumes: [{name: db, type: sql}]}")?;
/// # Ok::<(), trimtab_bosh::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct JobSpecs(BTreeMap<(String, String), Spec>);

#[derive(Clone, Debug)]
pub(super) struct Spec {
    pub(super) consumes: Vec<Consumed>,
    pub(super) provides: Vec<Provided>,
    /// The spec's `properties`, by dotted name.
    definitions: Properties,
}

#[derive(Clone, Debug)]
pub(super) struct Consumed {
    pub(super) name: String,
    pub(super) kind: String,
    pub(super) optional: bool,
}

impl JobSpecs {
    /// No specs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the spec of one job of `release`. `source` names it in errors.
    ///
    /// # Errors
    ///
    /// The file is no job spec, or that job has one already.
    pub fn add(&mut self, release: &str, source: &str, bytes: &[u8]) -> Result<()> {
        let document = field::value(source, bytes)?;
        let root = Field::root(source, &document);
        let key = (release.to_owned(), root.get("name")?.text()?);
        let spec = Spec::read(&root)?;
        if self.0.contains_key(&key) {
            let problem =
                format!("job {:?} of release {release:?} already has a spec; remove one", key.1);
            return Err(Error::invalid(source, problem));
        }
        self.0.insert(key, spec);
        Ok(())
    }

    /// Sets the spec of `job`, as its release has it.
    pub(crate) fn set(&mut self, job: &Job, source: &str, spec: &Value) -> Result<()> {
        let spec = Spec::read(&Field::root(source, spec))?;
        self.0.insert((job.release.name.clone(), job.name.clone()), spec);
        Ok(())
    }

    pub(super) fn of(&self, job: &Job) -> Option<&Spec> {
        self.0.get(&(job.release.name.clone(), job.name.clone()))
    }
}

impl Spec {
    fn read(root: &Field<'_>) -> Result<Self> {
        Ok(Self {
            consumes: root.each("consumes", |link| {
                Ok(Consumed {
                    name: link.get("name")?.text()?,
                    kind: link.get("type")?.text()?,
                    optional: link.optional("optional", Field::flag)?.unwrap_or(false),
                })
            })?,
            provides: root.each("provides", Provided::read)?,
            definitions: Properties(Arc::new(root.get("properties")?.value.clone())),
        })
    }
}

/// The shared properties: the job's own, or else the defaults of its spec, or else null.
pub(super) fn shared_properties(link: &Provided, job: &Job, spec: Option<&Spec>) -> Properties {
    let mut shared = json!({});
    for name in &link.shared {
        let value = match name.split('.').fold(job.properties.value(), |node, key| &node[key]) {
            Value::Null => {
                spec.map_or(&Value::Null, |spec| &spec.definitions.value()[name]["default"])
            }
            own => own,
        };
        if let Ok(slot) = field_mut(&mut shared, name) {
            *slot = value.clone();
        }
    }
    Properties(Arc::new(shared))
}
