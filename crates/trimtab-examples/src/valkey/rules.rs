//! What the API server fills in and refuses, before the operator sees a Valkey.

use std::cmp::Ordering;

use trimtab::{
    core::compare_quantities,
    webhook::{Review, Webhooks},
};

use super::objects::{Valkey, ValkeyStatus};

const IMAGE: &str = "valkey/valkey:9.1";

// ANCHOR: rules
pub fn webhooks() -> Webhooks {
    Webhooks::new().defaults(default_image).validate(volumes_only_grow).validate(no_downgrade)
}

/// Once it is stored, a later operator with a newer default upgrades nothing.
fn default_image(kv: &mut Valkey, old: Option<&Valkey>, _: &mut Review) {
    if kv.spec.image.is_empty() {
        let earlier = old.map(|old| old.spec.image.as_str()).filter(|it| !it.is_empty());
        kv.spec.image = earlier.unwrap_or(IMAGE).into();
    }
}

fn volumes_only_grow(kv: &Valkey, old: Option<&Valkey>, review: &mut Review) {
    let compared_to = |size| compare_quantities(&kv.spec.storage, size);
    let mut sizes = so_far(old, |old| &old.spec.storage, |status| &status.storage);
    if compared_to("0") != Some(Ordering::Greater) {
        review.invalid("spec.storage", "write a size such as 1Gi");
    } else if let Some(size) = sizes.find(|size| compared_to(size) == Some(Ordering::Less)) {
        review.forbid("spec.storage", format_args!("volumes cannot shrink from {size}"));
    }
}
// ANCHOR_END: rules

fn no_downgrade(kv: &Valkey, old: Option<&Valkey>, review: &mut Review) {
    let versions = so_far(old, |old| &old.spec.image, |status| &status.version);
    match (minor_version(&kv.spec.image), versions.filter_map(minor_version).max()) {
        _ if kv.spec.image.is_empty() => review.require("spec.image", "name an image"),
        (None, _) => {
            review.warn("spec.image has no tag such as 9.1, so a downgrade is not noticed")
        }
        (Some(new), Some((major, minor))) if new < (major, minor) => {
            review.forbid("spec.image", format_args!("it cannot read the data of {major}.{minor}"));
        }
        _ => {}
    }
}

/// What the servers may have by now. Once the status has answered a spec, it alone counts, so that
/// a change which never took effect, such as a mistyped tag, can be undone.
fn so_far(
    old: Option<&Valkey>,
    asked: fn(&Valkey) -> &String,
    found: fn(&ValkeyStatus) -> &Option<String>,
) -> impl Iterator<Item = &str> {
    let values = old.into_iter().flat_map(move |old| {
        let status = old.status.as_ref();
        let found = status.and_then(|status| found(status).as_ref());
        let is_answered =
            status.is_some_and(|it| it.common.observed_generation == old.metadata.generation);
        found.into_iter().chain((found.is_none() || !is_answered).then(|| asked(old)))
    });
    values.map(String::as_str)
}

/// The major and minor version in `9.1.2` or `valkey/valkey:9.1-alpine`.
pub(super) fn minor_version(text: &str) -> Option<(u32, u32)> {
    let tag = text.split('@').next()?.rsplit([':', '/']).next()?;
    let mut numbers = tag.split(['.', '-']).map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}
