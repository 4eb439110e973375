//! Links: how one job learns the addresses and settings of another.

mod resolve;
pub(crate) mod spec;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use self::spec::JobSpecs;
use crate::error::Result;
use crate::manifest::{Manifest, Properties};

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
}

/// What a consumer is told.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Link {
    /// The group and the job that provide it; none for a link written out in the manifest.
    pub provider: Option<(String, String)>,
    /// The DNS name of all instances. A link written out in the manifest may have none.
    pub address: Option<String>,
    /// The provider's instances.
    pub instances: Arc<[Instance]>,
    /// Those of the provider's properties that its spec shares.
    pub properties: Properties,
}

/// One instance of a group.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instance {
    /// From 0, which is the bootstrap instance.
    pub index: u32,
    /// Its DNS name.
    pub address: String,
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
        resolve::links(manifest, specs, deployment, namespace)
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

/// Leaves out the address, which may come from a variable.
impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").field("provider", &self.provider).finish_non_exhaustive()
    }
}

/// Leaves out the address, which may come from a variable.
impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance").field("index", &self.index).finish_non_exhaustive()
    }
}
