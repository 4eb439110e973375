//! Links, as a manifest writes them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde_json::{Map, Value};
use trimtab_core::yaml::MAX_DEPTH;

use super::Properties;
use crate::error::Result;
use crate::field::Field;

/// What a consumer is told.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Link {
    /// The group and the job that provide it; none for a link written out in the manifest.
    pub provider: Option<(String, String)>,
    /// The DNS name of all instances. A link written out in the manifest may have none.
    pub address: Option<String>,
    /// The provider's instances.
    pub instances: Arc<[Instance]>,
    /// Those of the provider's properties that its spec shares.
    pub properties: Properties,
}

/// One instance of a group.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instance {
    /// From 0, which is the bootstrap instance.
    pub index: u32,
    /// Its DNS name.
    pub address: String,
    /// All its fields, if the manifest writes it out.
    pub(crate) written: Map<String, Value>,
}

/// What the manifest says about the links of one job.
#[derive(Debug)]
pub(crate) struct JobLinks {
    pub(crate) consumes: BTreeMap<String, Consume>,
    pub(crate) provides: BTreeMap<String, Provide>,
    /// `custom_provider_definitions`: links that the job's spec does not declare.
    pub(crate) custom: Vec<Provided>,
}

#[derive(Debug)]
pub(crate) enum Consume {
    Off,
    Find { from: Option<String>, deployment: Option<String> },
    Manual(Link),
}

#[derive(Debug)]
pub(crate) enum Provide {
    Off,
    On { alias: Option<String> },
}

#[derive(Clone, Debug)]
pub(crate) struct Provided {
    pub(crate) name: String,
    pub(crate) kind: String,
    /// The dotted names of the properties that consumers may see.
    pub(crate) shared: Vec<String>,
}

impl JobLinks {
    pub(super) fn read(job: &Field<'_>) -> Result<Self> {
        Ok(Self {
            consumes: links(&job.get("consumes")?, consume)?,
            provides: links(&job.get("provides")?, provide)?,
            custom: job.each("custom_provider_definitions", Provided::read)?,
        })
    }
}

impl Provided {
    pub(crate) fn read(link: &Field<'_>) -> Result<Self> {
        let shared = link.each("properties", |property| match property.text()? {
            name if name.split('.').count() <= MAX_DEPTH => Ok(name),
            _ => Err(property.error(format!("has more than {MAX_DEPTH} parts; shorten it"))),
        })?;
        Ok(Self { name: link.get("name")?.text()?, kind: link.get("type")?.text()?, shared })
    }
}

fn links<T>(map: &Field<'_>, read: fn(&Field<'_>) -> Result<T>) -> Result<BTreeMap<String, T>> {
    map.entries()?.iter().map(|(name, link)| Ok(((*name).to_owned(), read(link)?))).collect()
}

fn is_off(link: &Field<'_>) -> bool {
    link.value.is_null() || link.value == "nil"
}

fn provide(link: &Field<'_>) -> Result<Provide> {
    if is_off(link) {
        return Ok(Provide::Off);
    }
    link.only(&["aliases", "as", "ip_addresses", "shared"])?;
    Ok(Provide::On { alias: link.optional("as", Field::text)? })
}

fn consume(link: &Field<'_>) -> Result<Consume> {
    const MANUAL: [&str; 3] = ["address", "instances", "properties"];
    if is_off(link) {
        return Ok(Consume::Off);
    }
    if MANUAL.iter().all(|key| link.value.get(key).is_none()) {
        link.only(&["deployment", "from", "ip_addresses", "network"])?;
        let (from, deployment) =
            (link.optional("from", Field::text)?, link.optional("deployment", Field::text)?);
        return Ok(Consume::Find { from, deployment });
    }
    link.only(&MANUAL)?;
    let written = link.each("instances", |instance| {
        Ok((instance.get("address")?.text()?, instance.value.as_object().cloned()))
    })?;
    Ok(Consume::Manual(Link {
        provider: None,
        address: link.optional("address", Field::text)?,
        instances: (0..)
            .zip(written)
            .map(|(index, (address, all))| Instance {
                index,
                address,
                written: all.unwrap_or_default(),
            })
            .collect(),
        properties: link.optional("properties", Properties::read)?.unwrap_or_default(),
    }))
}

/// Leaves out the address, which may come from a variable.
impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").field("provider", &self.provider).finish_non_exhaustive()
    }
}

/// Leaves out the address, which may come from a variable.
impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance").field("index", &self.index).finish_non_exhaustive()
    }
}
