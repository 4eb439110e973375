//! `group.json`: all that the jobs of a group may know. A group rolls when it changes.

use serde_json::{Map, Value, json};

use crate::{Instance, InstanceGroup, Job, Links, Manifest, runtime::is_bpm};

/// For an image that renders its templates itself.
#[cfg(feature = "operator")]
pub(crate) fn for_image(manifest: &Manifest, group: &InstanceGroup, links: &Links) -> Value {
    describe(manifest, group, group.jobs.iter(), links, instance)
}

/// For trimtab's runtime, which has to fill in a template's whole `spec`.
pub(crate) fn for_runtime(manifest: &Manifest, group: &InstanceGroup, links: &Links) -> Value {
    let detailed = |it: &Instance| {
        let mut entry = instance(it);
        it.details.iter().for_each(|(key, value)| entry[key] = value.clone());
        entry
    };
    let jobs = group.jobs.iter().filter(|job| !is_bpm(job));
    let mut data = describe(manifest, group, jobs, links, detailed);
    data["lifecycle"] = if group.errand { "errand" } else { "service" }.into();
    data["networks"] = json!(group.networks);
    data["persistent_disk"] = group.disk_mib.unwrap_or(0).into();
    data["watch_milliseconds"] = group.watch_milliseconds.into();
    data.sort_all_objects();
    data
}

fn describe<'a>(
    manifest: &Manifest,
    group: &InstanceGroup,
    jobs: impl Iterator<Item = &'a Job>,
    links: &Links,
    instance: impl Fn(&Instance) -> Value,
) -> Value {
    let instances = |all: &[Instance]| all.iter().map(&instance).collect::<Value>();
    let job = |job: &Job| {
        let consumed = links.consumed_by(&group.name, &job.name).map(|(name, link)| {
            let (instances, properties) = (instances(&link.instances), link.properties.value());
            let link =
                json!({"address": link.address, "instances": instances, "properties": properties});
            (name.to_owned(), link)
        });
        json!({
            "name": job.name,
            "release": {"name": job.release.name, "version": job.release.version},
            "properties": job.properties.value(),
            "links": consumed.collect::<Map<_, _>>(),
        })
    };
    let mut data = json!({
        "deployment": manifest.name,
        "name": group.name,
        "instances": instances(links.instances(&group.name)),
        "jobs": jobs.map(job).collect::<Value>(),
    });
    // Whatever features serde_json is built with, the same data must be the same text.
    data.sort_all_objects();
    data
}

fn instance(it: &Instance) -> Value {
    json!({"index": it.index, "address": it.address, "bootstrap": it.index == 0})
}
