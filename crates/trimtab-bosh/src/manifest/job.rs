//! A job, and the release that it comes from.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Properties, link::JobLinks};
use crate::error::Result;
use crate::field::Field;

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
    pub(crate) links: Arc<JobLinks>,
}

/// An entry of `releases`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Release {
    /// The name.
    pub name: String,
    /// The version.
    pub version: String,
}

impl Job {
    pub(super) fn read(
        field: &Field<'_>,
        releases: &BTreeMap<String, Release>,
        inherited: &Properties,
    ) -> Result<Self> {
        let links = Arc::new(JobLinks::read(field)?);
        Ok(Self {
            name: field.get("name")?.text()?,
            release: field.get("release")?.look_up("releases", releases)?,
            properties: field
                .optional("properties", Properties::read)?
                .unwrap_or_else(|| inherited.clone()),
            links,
        })
    }
}
