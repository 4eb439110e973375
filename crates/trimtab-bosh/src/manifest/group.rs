//! An instance group.

use std::collections::BTreeMap;

use super::{Job, Properties, Release};
use crate::error::Result;
use crate::field::Field;

const MAX_INSTANCES: u32 = 5000;
const WATCH_MILLISECONDS: u32 = 2000;

/// Identical instances that run the same jobs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InstanceGroup {
    /// Unique in the manifest.
    pub name: String,
    /// How many instances there are.
    pub instances: u32,
    /// Whether it runs only on request: `lifecycle: errand`.
    pub errand: bool,
    /// The availability zones.
    pub azs: Vec<String>,
    /// The names of its networks.
    pub networks: Vec<String>,
    /// The stemcell that its alias names.
    pub stemcell: Option<Stemcell>,
    /// The size of each instance's persistent disk, in MiB.
    pub disk_mib: Option<u32>,
    /// Its former names: those under `migrated_from`.
    pub migrated_from: Vec<String>,
    /// `update.serial`: its own, or the manifest's, or true.
    pub serial: bool,
    /// Its own jobs, then those of add-ons.
    pub jobs: Vec<Job>,
    /// How long a job's processes must run before it counts as started.
    pub(crate) watch_milliseconds: u32,
}

/// An entry of `stemcells`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stemcell {
    /// The operating system, or the stemcell's name where it gives none.
    pub os: String,
    /// The version.
    pub version: String,
}

/// What the top level of a manifest gives to every group.
pub(super) struct GroupDefaults {
    pub(super) releases: BTreeMap<String, Release>,
    stemcells: BTreeMap<String, Stemcell>,
    properties: Properties,
    serial: bool,
    watch_milliseconds: u32,
}

impl GroupDefaults {
    pub(super) fn read(root: &Field<'_>) -> Result<Self> {
        Ok(Self {
            releases: root.indexed("releases", "name", |release| {
                Ok(Release {
                    name: release.get("name")?.text()?,
                    version: release.get("version")?.text()?,
                })
            })?,
            stemcells: root.indexed("stemcells", "alias", |stemcell| {
                let by_name =
                    stemcell.get("os")?.value.is_null() && stemcell.value.get("name").is_some();
                let os = stemcell.get(if by_name { "name" } else { "os" })?.text()?;
                Ok(Stemcell { os, version: stemcell.get("version")?.text()? })
            })?,
            properties: root.optional("properties", Properties::read)?.unwrap_or_default(),
            serial: serial(root)?.unwrap_or(true),
            watch_milliseconds: watch_milliseconds(root).unwrap_or(WATCH_MILLISECONDS),
        })
    }
}

impl InstanceGroup {
    pub(super) fn read(field: &Field<'_>, defaults: &GroupDefaults) -> Result<Self> {
        let properties = match field.optional("properties", Properties::read)? {
            Some(own) => own.over(&defaults.properties),
            None => defaults.properties.clone(),
        };
        Ok(Self {
            name: field.get("name")?.text()?,
            instances: field.get("instances")?.count(MAX_INSTANCES)?,
            errand: field.optional("lifecycle", is_errand)?.unwrap_or(false),
            azs: field.each("azs", Field::text)?,
            networks: field.each("networks", |network| network.get("name")?.text())?,
            stemcell: field
                .optional("stemcell", |alias| alias.look_up("stemcells", &defaults.stemcells))?,
            disk_mib: disk_mib(field)?,
            migrated_from: field.each("migrated_from", |former| former.get("name")?.text())?,
            serial: serial(field)?.unwrap_or(defaults.serial),
            watch_milliseconds: watch_milliseconds(field).unwrap_or(defaults.watch_milliseconds),
            jobs: field.each("jobs", |job| Job::read(job, &defaults.releases, &properties))?,
        })
    }
}

pub(super) fn is_errand(lifecycle: &Field<'_>) -> Result<bool> {
    match lifecycle.value.as_str() {
        Some("errand") => Ok(true),
        Some("service") => Ok(false),
        _ => Err(lifecycle.expected("service or errand")),
    }
}

fn serial(parent: &Field<'_>) -> Result<Option<bool>> {
    parent.get("update")?.optional("serial", Field::flag)
}

/// The lower end of `update_watch_time`, which is `MIN-MAX` or one number. Only the runtime uses it,
/// so a manifest is not refused for it.
fn watch_milliseconds(parent: &Field<'_>) -> Option<u32> {
    let range = parent.get("update").ok()?.get("update_watch_time").ok()?.text().ok()?;
    range.split('-').next()?.trim().parse().ok()
}

/// The size of a persistent disk. There is no cloud config to look a disk type up in.
fn disk_mib(group: &Field<'_>) -> Result<Option<u32>> {
    let several = group.get("persistent_disks")?;
    if !several.value.is_null() {
        return Err(several.error("is not supported; use one persistent_disk"));
    }
    let by_size = group.optional("persistent_disk", |size| size.count(u32::MAX))?;
    let by_type = group.optional("persistent_disk_type", |name| {
        size_in(&name.text()?).ok_or_else(|| {
            name.error("does not read as a size; write one such as 10GB, or use persistent_disk")
        })
    })?;
    match (by_size.filter(|&size| size > 0), by_type) {
        (Some(_), Some(_)) => {
            Err(group.error("has both persistent_disk and persistent_disk_type; remove one"))
        }
        (by_size, by_type) => Ok(by_size.or(by_type)),
    }
}

fn size_in(name: &str) -> Option<u32> {
    let (digits, unit) =
        name.split_at(name.find(|c: char| !c.is_ascii_digit()).unwrap_or(name.len()));
    // BOSH's MB are MiB: the usual disk type 10GB has 10240 of them.
    let factor = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "m" | "mb" | "mi" | "mib" => 1,
        "g" | "gb" | "gi" | "gib" => 1 << 10,
        "t" | "tb" | "ti" | "tib" => 1 << 20,
        _ => return None,
    };
    digits.parse::<u32>().ok()?.checked_mul(factor).filter(|&size| size > 0)
}
