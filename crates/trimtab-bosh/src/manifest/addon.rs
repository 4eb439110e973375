//! Add-ons: jobs that join every group that their rules select.

use std::collections::BTreeMap;

use super::group::is_errand;
use super::{InstanceGroup, Job, Properties, Release};
use crate::error::Result;
use crate::field::Field;

pub(super) struct Addon {
    jobs: Vec<Job>,
    include: Filter,
    exclude: Filter,
}

/// Selects a group that meets every rule given. A rule is met by any one of its entries.
struct Filter {
    deployments: Vec<String>,
    groups: Vec<String>,
    errand: Option<bool>,
    systems: Vec<String>,
    networks: Vec<String>,
    azs: Vec<String>,
    /// Each job's name and release.
    jobs: Vec<(String, String)>,
}

impl Addon {
    pub(super) fn read(field: &Field<'_>, releases: &BTreeMap<String, Release>) -> Result<Self> {
        let properties = field.optional("properties", Properties::read)?.unwrap_or_default();
        Ok(Self {
            jobs: field.each("jobs", |job| Job::read(job, releases, &properties))?,
            include: Filter::read(&field.get("include")?)?,
            exclude: Filter::read(&field.get("exclude")?)?,
        })
    }

    pub(super) fn add_to(&self, group: &mut InstanceGroup, deployment: &str) {
        let included = self.include.selects(group, deployment).unwrap_or(true);
        let excluded = self.exclude.selects(group, deployment).unwrap_or(false);
        if included && !excluded {
            group.jobs.extend(self.jobs.iter().cloned());
        }
    }
}

impl Filter {
    fn read(field: &Field<'_>) -> Result<Self> {
        // A director ignores `teams` in a deployment's own add-ons, too.
        field.only(&[
            "azs",
            "deployments",
            "instance_groups",
            "jobs",
            "lifecycle",
            "networks",
            "stemcell",
            "teams",
        ])?;
        Ok(Self {
            deployments: field.each("deployments", Field::text)?,
            groups: field.each("instance_groups", Field::text)?,
            errand: field.optional("lifecycle", is_errand)?,
            systems: field.each("stemcell", |stemcell| stemcell.get("os")?.text())?,
            networks: field.each("networks", Field::text)?,
            azs: field.each("azs", Field::text)?,
            jobs: field
                .each("jobs", |job| Ok((job.get("name")?.text()?, job.get("release")?.text()?)))?,
        })
    }

    /// None where the filter has no rules.
    fn selects(&self, group: &InstanceGroup, deployment: &str) -> Option<bool> {
        let has_job = |(name, release): &(String, String)| {
            group.jobs.iter().any(|job| job.name == *name && job.release.name == *release)
        };
        let rules = [
            any(&self.deployments, |name| name == deployment),
            any(&self.groups, |name| *name == group.name),
            self.errand.map(|errand| errand == group.errand),
            any(&self.systems, |os| group.stemcell.as_ref().is_some_and(|own| own.os == *os)),
            any(&self.networks, |network| group.networks.contains(network)),
            any(&self.azs, |az| group.azs.contains(az)),
            any(&self.jobs, has_job),
        ];
        rules.into_iter().flatten().reduce(|all, rule| all && rule)
    }
}

fn any<T>(entries: &[T], is_met: impl Fn(&T) -> bool) -> Option<bool> {
    (!entries.is_empty()).then(|| entries.iter().any(is_met))
}
