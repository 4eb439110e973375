//! The two steps that gather the job specs of each image, once.
//!
//! A Pod of the image reports them in its termination message, so it needs no right to the API, and
//! the operator no way to its node. A message is short, so one Pod reports one page.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use serde_json::Value;
use trimtab_controller::{Error, Result};
use trimtab_core::Plan;
use trimtab_reconciler::{Handle, Step};

use super::{
    BOSHDeployment, builtin,
    context::{Context, PassData, manifest_groups},
    group::Group,
    metadata::Metadata,
    pod_status,
};
use crate::{JobSpecs, error::invalid, names, runtime};

const MAX_PAGES: usize = 32;
/// What fits in a ConfigMap.
const MAX_BYTES: usize = 1_000_000;
const IMAGE: &str = "image";
const SPECS: &str = "specs.json";

/// The step that runs a Pod for each page of each image that has not been read.
pub(super) struct Readers(pub(super) Metadata);

impl Step<BOSHDeployment, PassData> for Readers {
    type Child = Pod;

    async fn desired(&self, cx: &Context) -> Result<Vec<Pod>> {
        let (live, mut pods) = (cx.own_children::<Pod>().await?, Vec::new());
        let is_unread = |image: &&String| cx.data(|pass| !pass.image_specs.contains_key(*image));
        for image in images(cx)?.iter().filter(is_unread) {
            let count = page(cx, &live, image, 0)?.map_or(1, |first| first.count);
            for number in 0..count {
                let (name, number) = (reader(cx, image, number), number.to_string());
                let arguments = [(image.as_str(), vec![number.as_str()])];
                pods.push(builtin::task(&self.0, cx.parent(), &name, "specs", arguments, None)?);
            }
        }
        Ok(pods)
    }

    async fn apply(&self, cx: &Context, plan: Plan) -> Result<Plan> {
        pod_status::apply(cx, plan).await
    }
}

/// The step that keeps what those Pods have reported, in a ConfigMap for each image.
pub(super) struct Specs {
    pub(super) metadata: Metadata,
    pub(super) readers: Handle<Pod>,
}

impl Step<BOSHDeployment, PassData> for Specs {
    type Child = ConfigMap;

    async fn desired(&self, cx: &Context) -> Result<Vec<ConfigMap>> {
        let (pods, mut maps) = (cx.children(self.readers).await?, Vec::new());
        for image in images(cx)? {
            let specs = stored_specs(cx, &image).map_or_else(|| reported(cx, &pods, &image), Ok)?;
            let entries = [(IMAGE, image.as_str()), (SPECS, &specs)];
            maps.push(self.metadata.config_map(cx.parent(), &config_map(cx, &image), &entries)?);
            cx.data(|pass| pass.image_specs.insert(image, specs));
        }
        Ok(maps)
    }
}

/// The specs in the ConfigMaps of that step, by image.
pub(super) fn stored(maps: Vec<ConfigMap>) -> BTreeMap<String, String> {
    let maps = maps.into_iter().filter_map(|map| map.data);
    maps.filter_map(|mut data| data.remove(IMAGE).zip(data.remove(SPECS))).collect()
}

/// The spec of each job of these groups.
pub(super) fn job_specs(cx: &Context, groups: &[Group]) -> Result<JobSpecs> {
    let (mut specs, mut parsed) = (JobSpecs::new(), BTreeMap::<_, Value>::new());
    for group in groups {
        for container in &group.containers {
            let image = &container.image;
            if !parsed.contains_key(image) {
                let text = stored_specs(cx, image).ok_or_else(|| unread(image))?;
                let damaged = |_| {
                    let name = config_map(cx, image);
                    invalid(format!("ConfigMap {name} is damaged; delete it, and it is made anew"))
                };
                parsed.insert(image, serde_json::from_str(&text).map_err(damaged)?);
            }
            let place = format!("image {image}");
            runtime::add_spec(&mut specs, &place, &parsed[image], &group.spec, &container.job)
                .map_err(invalid)?;
        }
    }
    Ok(specs)
}

fn images(cx: &Context) -> Result<BTreeSet<String>> {
    let containers = manifest_groups(cx)?.into_iter().flat_map(|group| group.containers);
    Ok(containers.map(|container| container.image).collect())
}

fn stored_specs(cx: &Context, image: &str) -> Option<String> {
    cx.data(|pass| pass.image_specs.get(image).cloned())
}

fn config_map(cx: &Context, image: &str) -> String {
    let role = format!("specs-{}", &names::digest(&[image])[..10]);
    names::runtime_config_map(&cx.parent().name_any(), &role)
}

fn reader(cx: &Context, image: &str, page: usize) -> String {
    names::task_pod(&cx.parent().name_any(), "read-specs", &format!("{image} {page}"))
}

fn unread(image: &str) -> Error {
    Error::wait(format!("the job specs of the image {image} have not been read yet"))
}

fn too_large(image: &str) -> Error {
    invalid(format!(
        "the job specs of the image {image} are too large; leave unused jobs out of it"
    ))
}

/// A part of an image's specs, which are JSON, compressed and in base64.
struct Page<'a> {
    count: usize,
    /// Of all the pages.
    digest: &'a str,
    text: &'a str,
}

fn page<'a>(cx: &Context, pods: &'a [Pod], image: &str, number: usize) -> Result<Option<Page<'a>>> {
    let name = reader(cx, image, number);
    let pod = pods.iter().find(|pod| pod.name_any() == name);
    let Some(message) = pod.and_then(pod_status::result) else { return Ok(None) };
    let mut parts = message.splitn(3, ' ');
    match (parts.next().and_then(|count| count.parse().ok()), parts.next(), parts.next()) {
        (Some(count), ..) if count > MAX_PAGES => Err(too_large(image)),
        (Some(count @ 1..), Some(digest), Some(text)) => Ok(Some(Page { count, digest, text })),
        _ => Err(invalid(format!(
            "Pod {name} has reported no job specs of the image {image}; see its log, then delete it"
        ))),
    }
}

fn reported(cx: &Context, pods: &[Pod], image: &str) -> Result<String> {
    let page = |number| page(cx, pods, image, number)?.ok_or_else(|| unread(image));
    let first = page(0)?;
    let text = (0..first.count).map(|number| Ok(page(number)?.text)).collect::<Result<String>>()?;
    let bytes =
        BASE64_STANDARD.decode(&text).ok().filter(|_| names::digest(&[&text]) == first.digest);
    let Some(bytes) = bytes else {
        let pods = Vec::from_iter((0..first.count).map(|number| reader(cx, image, number)));
        return Err(invalid(format!(
            "the image {image} changed while it was read; delete the Pods {}",
            pods.join(" ")
        )));
    };
    let json =
        decompress_to_vec_zlib_with_limit(&bytes, MAX_BYTES).map_err(|_| too_large(image))?;
    Ok(String::from_utf8_lossy(&json).into_owned())
}
