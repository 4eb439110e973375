//! The runtime for plain releases: a Ruby program that reads job specs, renders templates and runs
//! processes. It is Ruby because templates are, and a release's image has no other interpreter.

mod local;

use serde_json::Value;
use trimtab_core::internal::text::printable;

pub use self::local::render;
use crate::{
    InstanceGroup, Job, JobSpecs,
    error::{Error, Result, quoted},
};

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("ruby/", $name)))),*] };
}

/// The name and the text of each file of the program.
pub(crate) const FILES: &[(&str, &str)] = files![
    "bpm.rb",
    "children.rb",
    "commands.rb",
    "instance.rb",
    "job_source.rb",
    "main.rb",
    "monit.rb",
    "peers.rb",
    "renderer.rb",
    "report.rb",
    "supervisor.rb",
    "template_api.rb",
    "template_error.rb",
    "vcap.rb",
    "yaml_file.rb"
];

pub(crate) const MAIN: &str = "main.rb";

/// Whether the runtime does this job's work itself, so that it needs no release.
pub(crate) fn is_bpm(job: &Job) -> bool {
    job.name == "bpm" && job.release.name == "bpm"
}

/// Refuses a name that would not stay one part of a path, or one argument of a container.
pub(crate) fn check_folder_name(source: &str, what: &str, name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if name.is_empty() || name.starts_with('.') || !name.chars().all(is_plain) {
        let problem = format!(
            "{what} {name:?} cannot name a folder; use letters, digits, '_', '-' and inner dots"
        );
        return Err(Error::invalid(source, problem));
    }
    Ok(())
}

/// Adds the spec of `job` from `summaries`, which is what the program has read at `place`.
pub(crate) fn add_spec(
    specs: &mut JobSpecs,
    place: &str,
    summaries: &Value,
    group: &InstanceGroup,
    job: &Job,
) -> Result<()> {
    let Some(summary) = summaries.get(&job.name) else {
        let known = quoted(summaries.as_object().into_iter().flat_map(|jobs| jobs.keys()));
        let problem = format!(
            "it has no job {:?} (it has {known}); correct the job or the release in instance group {:?}",
            job.name, group.name
        );
        return Err(Error::invalid(place, problem));
    };
    let place = format!("{place}, job {}", job.name);
    match summary["error"].as_str() {
        Some(problem) => Err(Error::invalid(place, printable(problem))),
        None => specs.set(job, &place, summary),
    }
}
