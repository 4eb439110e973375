//! The built-in runtime, on real Ruby in Pods that run.

mod failures;
mod lifecycle;
mod scaling;
mod sweep;

use std::fs;

use serde_json::{Map, json};
use tempfile::TempDir;
use trimtab_bosh::operator::Bosh;
use trimtab_testkit::{Image, eventually};

use super::world::{Running, World};

/// A file of a job: its destination, or `monit`, and its template.
type File<'a> = (&'a str, &'a str);

const BPM_MONIT: &str = "
check process <%= spec.job.template %>
  with pidfile /var/vcap/sys/run/bpm/<%= spec.job.template %>/<%= spec.job.template %>.pid
  start program \"/var/vcap/jobs/bpm/bin/bpm start <%= spec.job.template %>\"
";

/// The folder `jobs-src` of an image.
struct Release(TempDir);

impl Release {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// `spec` is YAML with all but the name and the templates.
    fn job(self, name: &str, spec: &str, files: &[File<'_>]) -> Self {
        let (folder, mut templates) = (self.0.path().join(name), Map::new());
        fs::create_dir_all(folder.join("templates")).unwrap();
        for &(destination, text) in files {
            let source = format!("{}.erb", destination.rsplit('/').next().unwrap());
            let path = match destination {
                "monit" => folder.join("monit"),
                _ => folder.join("templates").join(&source),
            };
            fs::write(path, text).unwrap();
            templates.extend((destination != "monit").then(|| (source, destination.into())));
        }
        let spec = format!("name: {name}\ntemplates: {}\n{spec}", json!(templates));
        fs::write(folder.join("job.MF"), spec).unwrap();
        self
    }
}

impl World {
    /// Makes `release` the image of `NAME:VERSION`.
    async fn push(&self, name_and_version: &str, release: &Release) {
        let image =
            Image::conda("ruby=3").await.unwrap().file("/var/vcap/jobs-src", release.0.path());
        let name = format!("{}/{name_and_version}", self.namespace);
        self.cluster.node().add_image(&name, image).await.unwrap();
    }

    /// Deploys these instance groups, which have the releases `r`, `other` and `bpm`.
    async fn run_groups(&self, groups: &str) -> Running {
        let releases =
            "[{name: r, version: 1}, {name: other, version: 1}, {name: bpm, version: 1}]";
        let head =
            format!("name: shop\nreleases: {releases}\nupdate: {{update_watch_time: 1000-9000}}");
        self.user.files(&format!("{head}\ninstance_groups:{groups}")).await;
        let images = format!("{}/{{release}}:{{version}}", self.namespace);
        self.user.deploy_with(json!({"runtime": "Builtin", "imageTemplate": images})).await;
        self.start(Bosh::new()).await
    }

    /// Waits for `text` in a container's log, and returns the log.
    async fn logged(&self, pod: &str, container: &str, text: &str) -> String {
        eventually(&format!("{pod} to log {text:?}"), || async {
            let log = self.cluster.node().logs(&self.namespace, pod, container);
            if log.contains(text) { Ok(log) } else { Err(log) }
        })
        .await
    }
}
