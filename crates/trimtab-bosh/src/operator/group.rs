use super::image::ImageTemplate;
use crate::{Error, InstanceGroup, Job, Manifest, names};

/// The key of a group's data in its Secret.
pub(super) const KEY: &str = "group.json";

/// An instance group with its names in Kubernetes, all checked before any group's data is written.
pub(super) struct Group {
    pub(super) spec: InstanceGroup,
    /// The deployment's name in the manifest.
    pub(super) deployment: String,
    /// The name of its workload and Service.
    pub(super) name: String,
    /// The name of the Secret with its data.
    pub(super) secret: String,
    /// Its place in the rollout; none for an errand.
    pub(super) stage: Option<usize>,
    pub(super) containers: Vec<Container>,
}

pub(super) struct Container {
    pub(super) name: String,
    pub(super) job: String,
    pub(super) image: String,
}

pub(super) fn groups(
    name: &str,
    manifest: &Manifest,
    images: &ImageTemplate,
) -> Result<Vec<Group>, Error> {
    let (workloads, stages) = (names::groups(name, manifest)?, manifest.stages());
    let group = |spec: &InstanceGroup| {
        if spec.jobs.is_empty() {
            let problem =
                format!("instance group {:?} has no job to run; add one, or remove it", spec.name);
            return Err(Error::invalid(&manifest.source, problem));
        }
        let names = names::containers(spec)?;
        let container = |job: &Job| {
            let image = images.image(spec, job)?;
            Ok(Container { name: names[&job.name].clone(), job: job.name.clone(), image })
        };
        Ok(Group {
            spec: spec.clone(),
            deployment: manifest.name.clone(),
            name: workloads[&spec.name].clone(),
            secret: format!("{}.instance-group", workloads[&spec.name]),
            stage: stages.iter().position(|stage| stage.iter().any(|it| it.name == spec.name)),
            containers: spec.jobs.iter().map(container).collect::<Result<_, Error>>()?,
        })
    };
    manifest.groups.iter().map(group).collect()
}
