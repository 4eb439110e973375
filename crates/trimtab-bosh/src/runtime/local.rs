//! Renders templates on this machine, with the program that the Pods run.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder},
    io::{self, Seek, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;
use trimtab_core::internal::text::printable;

use super::{FILES, MAIN, add_spec, check_folder_name, is_bpm};
use crate::{
    InstanceGroup, Job, JobSpecs, Links, Manifest,
    error::{Error, Result},
    group_data,
};

/// Renders the templates of every instance into `out/GROUP/INDEX/JOB/`, as its Pod would in
/// `namespace`. `releases` has the source folder of each release, by name.
///
/// Each of those job folders is replaced whole, once everything has rendered. Nothing else in
/// `out` is touched. Only their owner can read the files, since they hold credentials.
///
/// # Caveats
///
/// It runs `ruby` from `PATH`, and blocks. A template is a program that runs with the caller's rights.
///
/// # Errors
///
/// A release is not given or cannot be read, a link or a template fails, or `out` cannot be written.
pub fn render(
    manifest: &Manifest,
    releases: &BTreeMap<String, PathBuf>,
    namespace: &str,
    out: &Path,
) -> Result<()> {
    let ruby = Ruby::new().map_err(unwritable(&std::env::temp_dir()))?;
    let (mut specs, mut summaries) = (JobSpecs::new(), BTreeMap::new());
    let mut groups = Vec::new();
    for group in &manifest.groups {
        check_folder_name(&manifest.source, "instance group", &group.name)?;
        let mut sources = BTreeMap::new();
        for job in group.jobs.iter().filter(|job| !is_bpm(job)) {
            check_folder_name(&manifest.source, "job", &job.name)?;
            let folder = jobs_folder(manifest, releases, job)?;
            let place = format!("release {:?}", job.release.name);
            if !summaries.contains_key(&folder) {
                summaries.insert(folder.clone(), ruby.summaries(&place, &folder)?);
            }
            add_spec(&mut specs, &place, &summaries[&folder], group, job)?;
            sources.insert(job.name.as_str(), folder.join(&job.name).display().to_string());
        }
        groups.push((group, sources));
    }
    let links = Links::resolve(manifest, &specs, &manifest.name, namespace)?;

    private_folder(out).map_err(unwritable(out))?;
    let staged = TempDir::with_prefix_in(".rendering-", out).map_err(unwritable(out))?;
    let mut folders = Vec::new();
    for (group, sources) in groups {
        let input = json!({"group": group_data::for_runtime(manifest, group, &links), "count": group.instances, "sources": sources});
        let place = format!("instance group {:?}", group.name);
        ruby.run(&place, "local_render", &staged.path().join(&group.name), &input)?;
        folders.extend(sources.into_keys().flat_map(|job| job_folders(group, job)));
    }
    for folder in &folders {
        refuse_links(out, folder)?;
    }
    for folder in &folders {
        let target = out.join(folder);
        replace(&target, &staged.path().join(folder)).map_err(unwritable(&target))?;
    }
    Ok(())
}

fn jobs_folder(
    manifest: &Manifest,
    releases: &BTreeMap<String, PathBuf>,
    job: &Job,
) -> Result<PathBuf> {
    releases.get(&job.release.name).map(|release| release.join("jobs")).ok_or_else(|| {
        let (job, release) = (&job.name, printable(&job.release.name));
        let problem = format!("job {job:?} needs the release {release}; give it as {release}=DIR");
        Error::invalid(&manifest.source, problem)
    })
}

fn job_folders(group: &InstanceGroup, job: &str) -> impl Iterator<Item = PathBuf> {
    (0..group.instances).map(move |index| Path::new(&group.name).join(index.to_string()).join(job))
}

fn refuse_links(out: &Path, folder: &Path) -> Result<()> {
    let within = folder.ancestors().filter(|part| !part.as_os_str().is_empty());
    match within.map(|part| out.join(part)).find(|path| path.is_symlink() || path.is_file()) {
        Some(path) => Err(Error::invalid(
            path.display().to_string(),
            "it is a link or a file, where a folder has to be; remove it, or render elsewhere",
        )),
        None => Ok(()),
    }
}

fn replace(target: &Path, rendered: &Path) -> io::Result<()> {
    if target.exists() {
        fs::remove_dir_all(target)?;
    }
    target.parent().map_or(Ok(()), private_folder)?;
    fs::rename(rendered, target)
}

fn private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    let place = path.display().to_string();
    |error| Error::invalid(place, format!("{error}; name a folder that you may write to"))
}

/// The program, in a temporary folder.
struct Ruby(TempDir);

impl Ruby {
    fn new() -> io::Result<Self> {
        let folder = TempDir::new()?;
        FILES.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
        Ok(Self(folder))
    }

    fn summaries(&self, place: &str, jobs_folder: &Path) -> Result<Value> {
        let message = self.run(place, "local_specs", jobs_folder, &Value::Null)?;
        serde_json::from_str(&message).map_err(|error| {
            Error::invalid(place, format!("its job specs cannot be read: {error}; correct them"))
        })
    }

    /// Returns what the command reports.
    fn run(&self, place: &str, command: &str, folder: &Path, input: &Value) -> Result<String> {
        let message = self.0.path().join("message");
        let run = || {
            fs::write(&message, "")?;
            let mut stdin = tempfile::tempfile()?;
            stdin.write_all(input.to_string().as_bytes())?;
            stdin.rewind()?;
            let mut ruby = Command::new("ruby");
            ruby.arg(self.0.path().join(MAIN)).arg(command).arg(folder);
            ruby.env("TRIMTAB_MESSAGE_FILE", &message).stdin(stdin);
            // What a template prints may hold a credential.
            let status = ruby.stdout(Stdio::null()).stderr(Stdio::null()).status()?;
            io::Result::Ok((status, String::from_utf8_lossy(&fs::read(&message)?).into_owned()))
        };
        match run() {
            Ok((status, message)) if status.success() => Ok(message),
            Ok((status, message)) if message.is_empty() => Err(Error::invalid(
                place,
                format!("ruby ended with {status}; check that it is Ruby 3.1 or later"),
            )),
            Ok((_, message)) => Err(Error::invalid(place, printable(&message))),
            Err(error) => Err(Error::invalid(
                "ruby",
                format!("it cannot be run: {error}; templates need Ruby 3.1 or later on PATH"),
            )),
        }
    }
}
