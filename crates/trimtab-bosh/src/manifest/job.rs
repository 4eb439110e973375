//! A job, and what the manifest says about its links.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Release;
use super::read::look_up;
use crate::error::Result;
use crate::field::Field;
use crate::links::spec::Provided;
use crate::links::{Instance, Link};

/// A program from a release, with its configuration.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Job {
    /// Unique in its group.
    pub name: String,
    /// The release that it comes from.
    pub release: Release,
    /// Its own properties. A job without any has those of its add-on, or else those of its group
    /// laid over the manifest's.
    pub properties: Properties,
    pub(crate) wiring: Arc<Wiring>,
}

/// A map of properties. It holds secrets, so `Debug` leaves it out.
#[derive(Clone, PartialEq)]
pub struct Properties(pub(crate) Arc<Value>);

#[derive(Debug)]
pub(crate) struct Wiring {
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

impl Job {
    pub(super) fn read(
        field: &Field<'_>,
        releases: &BTreeMap<String, Release>,
        inherited: &Properties,
    ) -> Result<Self> {
        let wiring = Wiring {
            consumes: links(&field.get("consumes")?, consume)?,
            provides: links(&field.get("provides")?, provide)?,
            custom: field.each("custom_provider_definitions", Provided::read)?,
        };
        Ok(Self {
            name: field.get("name")?.text()?,
            release: look_up(&field.get("release")?, "releases", releases)?,
            properties: field
                .optional("properties", Properties::read)?
                .unwrap_or_else(|| inherited.clone()),
            wiring: Arc::new(wiring),
        })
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
    let addresses = link.each("instances", |instance| instance.get("address")?.text())?;
    Ok(Consume::Manual(Link {
        provider: None,
        address: link.optional("address", Field::text)?,
        instances: (0..)
            .zip(addresses)
            .map(|(index, address)| Instance { index, address })
            .collect(),
        properties: link.optional("properties", Properties::read)?.unwrap_or_default(),
    }))
}

impl Properties {
    /// The properties, as a JSON object.
    pub fn value(&self) -> &Value {
        &self.0
    }

    pub(super) fn read(field: &Field<'_>) -> Result<Self> {
        match field.value {
            map @ Value::Object(_) => Ok(Self(Arc::new(map.clone()))),
            _ => Err(field.expected("a map")),
        }
    }

    pub(super) fn over(&self, weaker: &Self) -> Self {
        let mut merged = weaker.value().clone();
        merge(&mut merged, self.value());
        Self(Arc::new(merged))
    }
}

fn merge(weaker: &mut Value, stronger: &Value) {
    match stronger {
        Value::Object(map) if weaker.is_object() => {
            map.iter().for_each(|(key, value)| merge(&mut weaker[key], value));
        }
        other => *weaker = other.clone(),
    }
}

impl Default for Properties {
    fn default() -> Self {
        Self(Arc::new(json!({})))
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Properties").finish_non_exhaustive()
    }
}
