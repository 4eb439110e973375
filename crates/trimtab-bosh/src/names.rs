//! Legal Kubernetes names for the parts of a deployment. They outlive releases.
//!
//! `_` becomes `-`. A name that needs any other change, or is too long, also gets a hash of the
//! original. No name depends on its neighbours, so an addition never moves a credential or a disk;
//! two that differ only in `_` and `-` are therefore refused.
//!
//! ```
//! use trimtab_bosh::{Template, names};
//!
//! let text = b"{host: ((system_domain)), variables: [{name: admin_password, type: password}]}";
//! let secrets = names::variables("cf", &Template::parse("cf.yml", text)?)?;
//! assert_eq!(secrets["admin_password"], "cf.var-admin-password");
//! assert_eq!(secrets["system_domain"], "cf.var-implicit-system-domain");
//! # Ok::<(), trimtab_bosh::Error>(())
//! ```

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use trimtab_core::names::is_domain;

use crate::error::{Error, Result};
use crate::manifest::Manifest;
use crate::template::Template;

/// A StatefulSet's or CronJob's name must leave 11 of a label's 63 characters for a suffix.
const WORKLOAD: usize = 52;
#[cfg(feature = "operator")]
pub(crate) const LABEL: usize = 63;
const DOMAIN: usize = 253;

/// The Secret of each variable: `DEPLOYMENT.var-NAME` if it is [declared](Template::declared),
/// `DEPLOYMENT.var-implicit-NAME` if [not](Template::undeclared).
///
/// # Errors
///
/// Two variables would share a Secret, or `variables:` is malformed.
pub fn variables(deployment: &str, template: &Template) -> Result<BTreeMap<String, String>> {
    let declared = template.declared()?.into_iter().map(|name| (name, ".var-"));
    let implicit = template.undeclared()?.into_iter().map(|name| (name, ".var-implicit-"));
    let names = declared.chain(implicit).map(|(name, infix)| {
        let secret = legal(&[deployment, infix, &name], DOMAIN, is_domain);
        (name, secret)
    });
    distinct(&template.source, "variables", names)
}

/// The workload and Service of each instance group: `DEPLOYMENT-GROUP`.
///
/// # Errors
///
/// Two groups would share a name.
pub fn groups(deployment: &str, manifest: &Manifest) -> Result<BTreeMap<String, String>> {
    let names = manifest.groups.iter().map(|it| (it.name.clone(), group(deployment, &it.name)));
    distinct(&manifest.source, "instance groups", names)
}

pub(crate) fn group(deployment: &str, group: &str) -> String {
    let is_service = |name: &str| is_label(name) && name.starts_with(char::is_alphabetic);
    legal(&[deployment, "-", group], WORKLOAD, is_service)
}

/// The container of each job.
#[cfg(feature = "operator")]
pub(crate) fn containers(group: &crate::InstanceGroup) -> Result<BTreeMap<String, String>> {
    let names = group.jobs.iter().map(|job| (job.name.clone(), container(&job.name)));
    distinct(&format!("instance group {:?}", group.name), "jobs", names)
}

#[cfg(feature = "operator")]
fn container(job: &str) -> String {
    legal(&[job], LABEL, is_label)
}

/// The deployment's name as the value of a label.
#[cfg(feature = "operator")]
pub(crate) fn label(deployment: &str) -> String {
    legal(&[deployment], LABEL, is_domain)
}

/// The Secret that holds a part of the full manifest, counted from 1.
#[cfg(feature = "operator")]
pub(crate) fn manifest(deployment: &str, part: usize) -> String {
    let number = if part > 1 { format!("-{part}") } else { String::new() };
    legal(&[deployment, ".desired-manifest", &number], DOMAIN, is_domain)
}

/// A ConfigMap of the runtime: `DEPLOYMENT.ROLE`.
#[cfg(feature = "operator")]
pub(crate) fn runtime_config_map(deployment: &str, role: &str) -> String {
    legal(&[deployment, ".", role], DOMAIN, is_domain)
}

/// A Pod that does one task: `DEPLOYMENT-TASK-HASH`. The server warns of a dot in a Pod's name.
#[cfg(feature = "operator")]
pub(crate) fn task_pod(deployment: &str, task: &str, subject: &str) -> String {
    legal(&[deployment, "-", task, "-", &digest(&[deployment, subject])[..10]], LABEL, is_label)
}

/// The SHA-256 of these parts, in hexadecimal.
pub(crate) fn digest(parts: &[&str]) -> String {
    Sha256::digest(parts.join("\0")).iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn is_label(name: &str) -> bool {
    is_domain(name) && !name.contains('.')
}

fn legal(parts: &[&str], limit: usize, is_legal: impl Fn(&str) -> bool) -> String {
    let plain = parts.concat().replace('_', "-");
    if plain.len() <= limit && is_legal(&plain) {
        return plain;
    }
    let hash = &digest(parts)[..10];
    // The most readable stem that is legal: with its dots, without them, or behind a letter.
    let stem = |keep: &str| -> String {
        let kept = |c: char| c.is_ascii_alphanumeric() || keep.contains(c);
        plain.chars().map(|c| if kept(c) { c.to_ascii_lowercase() } else { '-' }).collect()
    };
    let with_hash = |mut stem: String| {
        stem.truncate(limit - hash.len() - 1);
        format!("{}-{hash}", stem.trim_end_matches(['-', '.']))
    };
    let mut candidates = [stem("."), stem("")].into_iter().map(with_hash);
    candidates.find(|name| is_legal(name)).unwrap_or_else(|| with_hash(format!("x{}", stem(""))))
}

fn distinct(
    place: &str,
    what: &str,
    names: impl Iterator<Item = (String, String)>,
) -> Result<BTreeMap<String, String>> {
    let mut originals = BTreeMap::new();
    for (original, legal) in names {
        if let Some(first) = originals.insert(legal.clone(), original.clone()) {
            let problem = format!(
                "the {what} {first:?} and {original:?} would both be named {legal} in Kubernetes; rename one"
            );
            return Err(Error::invalid(place, problem));
        }
    }
    Ok(originals.into_iter().map(|(legal, original)| (original, legal)).collect())
}

#[cfg(all(test, feature = "operator"))]
mod tests {
    use super::{LABEL, container, is_label};

    #[test]
    fn a_containers_name_is_legal_and_never_changes() {
        assert_eq!(["diego_cell", "Web"].map(container), ["diego-cell", "web-2975104784"]);
        for job in ["", "a.b", "_a", "ö", &"a".repeat(300)] {
            let name = container(job);
            assert!(name.len() <= LABEL && is_label(&name), "{job:?} became {name:?}");
        }
    }
}
