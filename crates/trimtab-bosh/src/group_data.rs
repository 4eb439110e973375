//! `group.json`: all that the jobs of a group may know. A group rolls when it changes.

use serde_json::{Map, Value, json};

use crate::{Instance, InstanceGroup, Job, Link, Links, Manifest, runtime::is_bpm};

/// For an image that renders its templates itself.
#[cfg(feature = "operator")]
pub(crate) fn for_image(manifest: &Manifest, group: &InstanceGroup, links: &Links) -> Value {
    let instances = |all: &[Instance]| all.iter().map(instance).collect::<Value>();
    let link = |link: &Link| json!({"instances": instances(&link.instances)});
    let data = json!({"instances": instances(links.instances(&group.name))});
    describe(data, manifest, group, group.jobs.iter(), links, link)
}

/// For trimtab's runtime. That works out an instance from its index, so the data does not say how
/// many there are, and scaling rolls only the groups that have a link to them.
pub(crate) fn for_runtime(manifest: &Manifest, group: &InstanceGroup, links: &Links) -> Value {
    let identity = |group: &InstanceGroup| {
        let address = links.addresses.get(&group.name);
        json!({"owner": links.deployment, "name": group.name, "azs": group.azs, "address": address})
    };
    let written = |it: &Instance| {
        let mut entry = instance(it);
        it.written.iter().for_each(|(key, value)| entry[key] = value.clone());
        entry
    };
    let link = |link: &Link| {
        let provides = |it: &&InstanceGroup| link.provider.iter().any(|(name, _)| *name == it.name);
        match manifest.groups.iter().find(provides) {
            Some(provider) => json!({"group": identity(provider), "count": provider.instances}),
            None => json!({"instances": link.instances.iter().map(written).collect::<Value>()}),
        }
    };
    let data = json!({
        "group": identity(group),
        "lifecycle": if group.errand { "errand" } else { "service" },
        "networks": group.networks,
        "persistent_disk": group.disk_mib.unwrap_or(0),
        "watch_milliseconds": group.watch_milliseconds,
    });
    describe(data, manifest, group, group.jobs.iter().filter(|job| !is_bpm(job)), links, link)
}

/// Adds to `data`, and to what `instances_of` gives for each link, what both forms have.
fn describe<'a>(
    mut data: Value,
    manifest: &Manifest,
    group: &InstanceGroup,
    jobs: impl Iterator<Item = &'a Job>,
    links: &Links,
    instances_of: impl Fn(&Link) -> Value,
) -> Value {
    let job = |job: &Job| {
        let consumed = links.consumed_by(&group.name, &job.name).map(|(name, link)| {
            let mut entry = instances_of(link);
            entry["address"] = json!(link.address);
            entry["properties"] = link.properties.value().clone();
            (name.to_owned(), entry)
        });
        json!({
            "name": job.name,
            "release": {"name": job.release.name, "version": job.release.version},
            "properties": job.properties.value(),
            "links": consumed.collect::<Map<_, _>>(),
        })
    };
    data["deployment"] = manifest.name.as_str().into();
    data["name"] = group.name.as_str().into();
    data["jobs"] = jobs.map(job).collect();
    // Whatever features serde_json is built with, the same data must be the same text.
    data.sort_all_objects();
    data
}

fn instance(it: &Instance) -> Value {
    json!({"index": it.index, "address": it.address, "bootstrap": it.index == 0})
}
