//! The typed manifest: what runs where, with add-ons placed and references checked.

mod addon;
mod disk;
pub(crate) mod job;
mod read;

pub use self::job::{Job, Properties};
use crate::error::Result;
use crate::interpolated::Interpolated;

/// A deployment manifest. Keys that only mean something to virtual machines are left out.
///
/// ```
/// use trimtab_bosh::{Manifest, Template, Vars};
///
/// let text = b"
/// name: shop
/// releases: [{name: redis, version: 7.2.1}]
/// instance_groups:
/// - {name: cache, instances: 2, persistent_disk_type: 5GB, jobs: [{name: redis, release: redis}]}
/// ";
/// let manifest = Manifest::new(&Template::parse("shop.yml", text)?.interpolate(&Vars::new())?)?;
/// assert_eq!(manifest.groups[0].disk_mib, Some(5120));
/// assert_eq!(manifest.groups[0].jobs[0].release.version, "7.2.1");
/// # Ok::<(), trimtab_bosh::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Manifest {
    /// The deployment's name, as the manifest has it.
    pub name: String,
    /// The instance groups, in order.
    pub groups: Vec<InstanceGroup>,
    pub(crate) source: String,
}

/// Identical instances that run the same jobs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InstanceGroup {
    /// Unique in the manifest.
    pub name: String,
    /// How many instances there are.
    pub instances: u32,
    /// Whether it runs only on request: `lifecycle: errand`.
    pub errand: bool,
    /// The availability zones.
    pub azs: Vec<String>,
    /// The names of its networks.
    pub networks: Vec<String>,
    /// The stemcell that its alias names.
    pub stemcell: Option<Stemcell>,
    /// The size of each instance's persistent disk, in MiB.
    pub disk_mib: Option<u32>,
    /// Its former names: those under `migrated_from`.
    pub migrated_from: Vec<String>,
    /// `update.serial`: its own, or the manifest's, or true.
    pub serial: bool,
    /// Its own jobs, then those of add-ons.
    pub jobs: Vec<Job>,
}

/// An entry of `releases`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Release {
    /// The name.
    pub name: String,
    /// The version.
    pub version: String,
}

/// An entry of `stemcells`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stemcell {
    /// The operating system, or the stemcell's name where it gives none.
    pub os: String,
    /// The version.
    pub version: String,
}

impl Manifest {
    /// Reads the manifest. Properties may still hold placeholders, unless
    /// [`Interpolated::require_all_found`] has passed.
    ///
    /// # Errors
    ///
    /// A field has the wrong type, a name appears twice, or a release or stemcell is not listed.
    pub fn new(document: &Interpolated) -> Result<Self> {
        read::manifest(&document.source, &document.value)
    }

    /// The order of a rollout: each stage starts when the one before it is ready.
    ///
    /// A serial group is a stage by itself, and neighbours that are not serial share one.
    /// Errands are in none.
    pub fn stages(&self) -> Vec<Vec<&InstanceGroup>> {
        let services: Vec<_> = self.groups.iter().filter(|group| !group.errand).collect();
        services
            .chunk_by(|earlier, later| !earlier.serial && !later.serial)
            .map(<[_]>::to_vec)
            .collect()
    }
}
