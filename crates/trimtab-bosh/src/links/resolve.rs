//! Finds the provider of each link.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use trimtab_core::internal::text::printable;

use super::spec::{Consumed, Spec, shared_properties};
use crate::error::{Error, Result, quoted};
use crate::manifest::link::{Consume, Provide, Provided};
use crate::manifest::{Instance, InstanceGroup, Job, Link, Manifest};

/// A link that a job offers.
pub(super) struct Offer<'a> {
    name: &'a str,
    alias: Option<&'a str>,
    /// The type, which only a spec tells.
    kind: Option<&'a str>,
    link: Link,
}

/// A job in its group.
pub(super) struct GroupJob<'a> {
    pub(super) manifest: &'a Manifest,
    pub(super) group: &'a InstanceGroup,
    pub(super) job: &'a Job,
    pub(super) spec: Option<&'a Spec>,
}

impl<'a> GroupJob<'a> {
    pub(super) fn offers(
        &self,
        address: &str,
        instances: &Arc<[Instance]>,
    ) -> Result<Vec<Offer<'a>>> {
        let written = &self.job.links;
        let declared = self.spec.iter().flat_map(|spec| &spec.provides).chain(&written.custom);
        let declared: BTreeMap<&str, &Provided> =
            declared.map(|link| (&*link.name, link)).collect();
        let mut offers = Vec::new();
        for name in self.names(&declared, &written.provides)? {
            let alias = match written.provides.get(name) {
                Some(Provide::Off) => continue,
                Some(Provide::On { alias }) => alias.as_deref(),
                None => None,
            };
            let declared = declared.get(name);
            let link = Link {
                provider: Some((self.group.name.clone(), self.job.name.clone())),
                address: Some(address.to_owned()),
                instances: instances.clone(),
                properties: declared
                    .map(|link| shared_properties(link, self.job, self.spec))
                    .unwrap_or_default(),
            };
            offers.push(Offer { name, alias, kind: declared.map(|link| &*link.kind), link });
        }
        Ok(offers)
    }

    pub(super) fn consumed(&self, offers: &[Offer<'_>]) -> Result<BTreeMap<String, Link>> {
        let written = &self.job.links.consumes;
        let declared = self.spec.iter().flat_map(|spec| &spec.consumes);
        let declared: BTreeMap<&str, &Consumed> =
            declared.map(|link| (&*link.name, link)).collect();
        let mut links = BTreeMap::new();
        for name in self.names(&declared, written)? {
            let declared = declared.get(name).copied();
            let link = match written.get(name) {
                Some(Consume::Off) => None,
                Some(Consume::Manual(link)) => Some(link),
                Some(Consume::Find { deployment: Some(other), .. })
                    if *other != self.manifest.name =>
                {
                    let problem = "comes from another deployment, which is not supported; write \
                                   out its address, instances and properties instead";
                    return Err(self.error(name, problem.to_owned()));
                }
                Some(Consume::Find { from, .. }) => {
                    self.find(name, from.as_deref(), declared, offers)?
                }
                None => self.find(name, None, declared, offers)?,
            };
            links.extend(link.map(|link| (name.to_owned(), link.clone())));
        }
        Ok(links)
    }

    fn find<'o>(
        &self,
        name: &str,
        from: Option<&str>,
        declared: Option<&Consumed>,
        offers: &'o [Offer<'_>],
    ) -> Result<Option<&'o Link>> {
        let kind = declared.map(|link| &*link.kind);
        let select = |wanted: &dyn Fn(&Offer<'_>) -> bool| -> Vec<&'o Link> {
            let fits = |offer: &Offer<'_>| {
                kind.zip(offer.kind).is_none_or(|(ours, theirs)| ours == theirs)
            };
            offers
                .iter()
                .filter(|offer| wanted(offer) && fits(offer))
                .map(|offer| &offer.link)
                .collect()
        };
        let found = match from {
            Some(from) => match select(&|offer| offer.alias.unwrap_or(offer.name) == from) {
                none if none.is_empty() => select(&|offer| offer.name == from),
                found => found,
            },
            None => select(&|offer| kind.is_some() && offer.kind == kind),
        };
        let problem = match (&found[..], declared) {
            ([link], _) => return Ok(Some(link)),
            ([], None) => return Ok(None),
            ([], Some(link)) if link.optional && from.is_none() => return Ok(None),
            ([], Some(link)) => format!(
                "has no provider of type {:?}{}; add a job that provides it, or set the link to nil",
                link.kind,
                from.map(|from| format!(" named {from:?}")).unwrap_or_default()
            ),
            (several, _) => {
                let providers = several.iter().flat_map(|link| &link.provider);
                format!(
                    "has several providers: {}; give one its own name with \"as\", and choose it with \"from\"",
                    quoted(providers.map(|(group, job)| format!("{group}/{job}")))
                )
            }
        };
        Err(self.error(name, problem))
    }

    /// The links that the spec declares or the manifest mentions.
    fn names<D, W>(
        &self,
        declared: &BTreeMap<&'a str, D>,
        written: &'a BTreeMap<String, W>,
    ) -> Result<BTreeSet<&'a str>> {
        let mut names: BTreeSet<_> = declared.keys().copied().collect();
        for name in written.keys() {
            if names.insert(name) && self.spec.is_some() {
                let known = quoted(declared.keys());
                let problem =
                    format!("is not in the job's spec (which has {known}); correct its name");
                return Err(self.error(name, problem));
            }
        }
        Ok(names)
    }

    fn error(&self, name: &str, problem: String) -> Error {
        let job = format!("{}/{}", printable(&self.group.name), printable(&self.job.name));
        Error::Link { file: self.manifest.source.clone(), job, name: name.to_owned(), problem }
    }
}
