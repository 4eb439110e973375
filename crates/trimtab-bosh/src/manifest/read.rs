//! A document to a manifest.

use std::collections::BTreeMap;

use serde_json::Value;

use super::addon::Addon;
use super::{InstanceGroup, Job, Manifest, Properties, Release, Stemcell, disk};
use crate::error::{Result, quoted};
use crate::field::Field;

const MAX_GROUPS: usize = 500;
const MAX_INSTANCES: u32 = 5000;
const MAX_JOBS: usize = 200;

/// What the top level gives to every group.
struct Shared {
    releases: BTreeMap<String, Release>,
    stemcells: BTreeMap<String, Stemcell>,
    properties: Properties,
    serial: bool,
}

pub(super) fn manifest(source: &str, document: &Value) -> Result<Manifest> {
    let root = Field::root(source, document);
    let name = root.get("name")?.text()?;
    let shared = Shared {
        releases: indexed(&root, "releases", "name", |release| {
            Ok(Release {
                name: release.get("name")?.text()?,
                version: release.get("version")?.text()?,
            })
        })?,
        stemcells: indexed(&root, "stemcells", "alias", |stemcell| {
            let by_name =
                stemcell.get("os")?.value.is_null() && stemcell.value.get("name").is_some();
            let os = stemcell.get(if by_name { "name" } else { "os" })?.text()?;
            Ok(Stemcell { os, version: stemcell.get("version")?.text()? })
        })?,
        properties: root.optional("properties", Properties::read)?.unwrap_or_default(),
        serial: serial(&root)?.unwrap_or(true),
    };
    let addons = root.each("addons", |addon| Addon::read(addon, &shared.releases))?;

    // A misspelt key must not read as a deployment whose groups are all to be removed.
    let listed = root.get("instance_groups")?;
    if listed.value.as_array().is_none_or(|groups| groups.len() > MAX_GROUPS) {
        return Err(listed.expected(&format!("a list of at most {MAX_GROUPS} groups")));
    }
    let groups = root.each("instance_groups", |field| {
        let mut group = group(field, &shared)?;
        for addon in &addons {
            addon.add_to(&mut group, &name);
        }
        if group.jobs.len() > MAX_JOBS {
            return Err(field.error(format!("has more than {MAX_JOBS} jobs; split it")));
        }
        field.distinct("jobs", group.jobs.iter().map(|job| &job.name))?;
        Ok(group)
    })?;
    root.distinct("instance_groups", groups.iter().map(|group| &group.name))?;
    Ok(Manifest { name, groups, source: source.to_owned() })
}

fn group(field: &Field<'_>, shared: &Shared) -> Result<InstanceGroup> {
    let properties = match field.optional("properties", Properties::read)? {
        Some(own) => own.over(&shared.properties),
        None => shared.properties.clone(),
    };
    Ok(InstanceGroup {
        name: field.get("name")?.text()?,
        instances: field.get("instances")?.count(MAX_INSTANCES)?,
        errand: field.optional("lifecycle", is_errand)?.unwrap_or(false),
        azs: field.each("azs", Field::text)?,
        networks: field.each("networks", |network| network.get("name")?.text())?,
        stemcell: field
            .optional("stemcell", |alias| look_up(alias, "stemcells", &shared.stemcells))?,
        disk_mib: disk::mib(field)?,
        migrated_from: field.each("migrated_from", |former| former.get("name")?.text())?,
        serial: serial(field)?.unwrap_or(shared.serial),
        jobs: field.each("jobs", |job| Job::read(job, &shared.releases, &properties))?,
    })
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

/// Reads the list at `key` into a map by each item's `id`.
fn indexed<T>(
    root: &Field<'_>,
    key: &str,
    id: &str,
    read: impl Fn(&Field<'_>) -> Result<T>,
) -> Result<BTreeMap<String, T>> {
    let items = root.each(key, |item| Ok((item.get(id)?.text()?, read(item)?)))?;
    root.distinct(key, items.iter().map(|(id, _)| id))?;
    Ok(items.into_iter().collect())
}

pub(super) fn look_up<T: Clone>(
    reference: &Field<'_>,
    section: &str,
    listed: &BTreeMap<String, T>,
) -> Result<T> {
    listed.get(&reference.text()?).cloned().ok_or_else(|| {
        let known = quoted(listed.keys());
        reference.error(format!("names nothing under /{section} (which has {known}); add it there"))
    })
}
