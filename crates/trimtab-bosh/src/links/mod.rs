//! Links: how one job learns the addresses and settings of another.

mod resolve;
mod spec;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Map;

use self::resolve::GroupJob;
pub use self::spec::JobSpecs;
use crate::error::Result;
use crate::manifest::{Instance, Link, Manifest};
use crate::names;

/// The resolved links of every job, and the instances of every group.
///
/// ```
/// use trimtab_bosh::{JobSpecs, Links, Manifest, Template, Vars};
///
/// let text = b"
/// name: shop
/// releases: [{name: r, version: 1}]
/// instance_groups:
/// - {name: db, instances: 1, jobs: [{name: pg, release: r, provides: {sql: {as: main}}}]}
/// - {name: web, instances: 2, jobs: [{name: app, release: r, consumes: {db: {from: main}}}]}
/// ";
/// let manifest = Manifest::new(&Template::parse("shop.yml", text)?.interpolate(&Vars::new())?)?;
/// let links = Links::resolve(&manifest, &JobSpecs::new(), "shop", "prod")?;
/// let (name, link) = links.consumed_by("web", "app").next().unwrap();
/// assert_eq!((name, link.instances[0].address.as_str()), ("db", "shop-db-0.shop-db.prod.svc"));
/// # Ok::<(), trimtab_bosh::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Links {
    /// By group, job and name.
    consumed: BTreeMap<(String, String), BTreeMap<String, Link>>,
    instances: BTreeMap<String, Arc<[Instance]>>,
    /// The DNS name of each group.
    pub(crate) addresses: BTreeMap<String, String>,
    /// The name from which those follow.
    pub(crate) deployment: String,
}

impl Links {
    /// Resolves the links of a deployment whose groups run in `namespace`, under the
    /// [names](crate::names::groups) that follow from `deployment`.
    ///
    /// A job without a spec has only the links that the manifest gives a `from`, and one of those
    /// that finds no provider is left out: the provider may be declared in a spec not at hand.
    ///
    /// # Errors
    ///
    /// A link has two providers or names another deployment. For a job with a spec, also: a
    /// required link has no provider, or the manifest names a link that the spec does not.
    pub fn resolve(
        manifest: &Manifest,
        specs: &JobSpecs,
        deployment: &str,
        namespace: &str,
    ) -> Result<Self> {
        let services = names::groups(deployment, manifest)?;
        let mut links = Self {
            consumed: BTreeMap::new(),
            instances: BTreeMap::new(),
            addresses: BTreeMap::new(),
            deployment: deployment.to_owned(),
        };
        let (mut members, mut offers) = (Vec::new(), Vec::new());
        for group in &manifest.groups {
            let service = &services[&group.name];
            let address = format!("{service}.{namespace}.svc");
            let instances: Arc<[Instance]> = (0..group.instances)
                .map(|index| Instance {
                    index,
                    address: format!("{service}-{index}.{address}"),
                    written: Map::new(),
                })
                .collect();
            for job in &group.jobs {
                let member = GroupJob { manifest, group, job, spec: specs.of(job) };
                offers.extend(member.offers(&address, &instances)?);
                members.push(member);
            }
            links.instances.insert(group.name.clone(), instances);
            links.addresses.insert(group.name.clone(), address);
        }
        for member in members {
            let key = (member.group.name.clone(), member.job.name.clone());
            links.consumed.insert(key, member.consumed(&offers)?);
        }
        Ok(links)
    }

    /// The links of one job, by the name that the job knows them under.
    pub fn consumed_by(
        &self,
        group: &str,
        job: &str,
    ) -> impl Iterator<Item = (&str, &Link)> + use<'_> {
        let links = self.consumed.get(&(group.to_owned(), job.to_owned()));
        links.into_iter().flatten().map(|(name, link)| (name.as_str(), link))
    }

    /// The instances of one group.
    pub fn instances(&self, group: &str) -> &[Instance] {
        self.instances.get(group).map_or(&[], |instances| instances)
    }
}
