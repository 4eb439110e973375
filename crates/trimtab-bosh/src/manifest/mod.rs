//! The typed manifest: what runs where, with add-ons placed and references checked.

mod addon;
mod group;
mod job;
pub(crate) mod link;
mod properties;

pub use self::group::{InstanceGroup, Stemcell};
pub use self::job::{Job, Release};
pub use self::link::{Instance, Link};
pub use self::properties::Properties;
use self::{addon::Addon, group::GroupDefaults};
use crate::error::Result;
use crate::field::Field;
use crate::interpolated::Interpolated;

const MAX_GROUPS: usize = 500;
const MAX_JOBS: usize = 200;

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

impl Manifest {
    /// Reads the manifest. Properties may still hold placeholders, unless
    /// [`Interpolated::require_all_found`] has passed.
    ///
    /// # Errors
    ///
    /// A field has the wrong type, a name appears twice, or a release or stemcell is not listed.
    pub fn new(document: &Interpolated) -> Result<Self> {
        let root = Field::root(&document.source, &document.value);
        let name = root.get("name")?.text()?;
        let defaults = GroupDefaults::read(&root)?;
        let addons = root.each("addons", |addon| Addon::read(addon, &defaults.releases))?;

        // A misspelt key must not read as a deployment whose groups are all to be removed.
        let listed = root.get("instance_groups")?;
        if listed.value.as_array().is_none_or(|groups| groups.len() > MAX_GROUPS) {
            return Err(listed.expected(&format!("a list of at most {MAX_GROUPS} groups")));
        }
        let groups = root.each("instance_groups", |field| {
            let mut group = InstanceGroup::read(field, &defaults)?;
            for addon in &addons {
                addon.add_to(&mut group, &name);
            }
            if group.jobs.len() > MAX_JOBS {
                return Err(field.error(format!("has more than {MAX_JOBS} jobs; split it")));
            }
            field.distinct("jobs", group.jobs.iter().map(|job| &job.name))?;
            Ok(group)
        })?;
        root.distinct("instance_groups", groups.iter().map(|group| &group.name))?;
        Ok(Self { name, groups, source: document.source.clone() })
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
