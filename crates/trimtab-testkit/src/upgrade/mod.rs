//! Starting an operator on what an earlier build has made.

mod recording;

use std::{fmt, path::PathBuf, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use serde_json::Value;
use similar::TextDiff;

use crate::{
    BoxError, Cluster, Error, Result, Tap,
    snapshot::{Kinds, items, list_with_status, text},
    wait::{DEADLINE, poll},
};

/// How long the operator must write nothing to count as finished.
const QUIET: Duration = Duration::from_millis(500);

/// Checks that this build restarts and deletes nothing of what an earlier one has made.
///
/// If its file does not exist, it plays a scenario and records the namespace there. Commit that
/// file. From then on it puts the recorded objects into the cluster, with their uids, starts the
/// operator, and waits until each custom resource that was `Ready` is so again. To accept a change,
/// delete the file.
///
/// # Caveats
///
/// The operator must keep to its client's default namespace, with leader election off. What is
/// outside that namespace is not recorded. The file holds the values of the scenario's Secrets.
///
/// ```no_run
/// # use trimtab_testkit::{BoxError, Cluster, Upgrade};
/// # async fn operator(_: kube::Client) {}
/// # async fn create_samples(_: kube::Client) -> Result<(), BoxError> { Ok(()) }
/// # async fn test(cluster: Cluster) -> trimtab_testkit::Result<()> {
/// Upgrade::new(&cluster, "upgrade.jsonl", operator).run(create_samples).await
/// # }
/// ```
#[must_use]
pub struct Upgrade {
    cluster: Cluster,
    file: PathBuf,
    operator: Box<dyn Fn(Client) -> BoxFuture<'static, ()> + Send + Sync>,
}

impl Upgrade {
    /// Checks the operator that `operator` runs with the client that it is given. The cluster must
    /// have this build's CRDs.
    pub fn new<F>(
        cluster: &Cluster,
        file: impl Into<PathBuf>,
        operator: impl Fn(Client) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let operator = Box::new(move |client| operator(client).boxed());
        Self { cluster: cluster.clone(), file: file.into(), operator }
    }

    /// Checks against the file. Without one, it records what `scenario` leaves, which creates
    /// parents in its client's default namespace and waits until they are ready.
    ///
    /// # Errors
    ///
    /// If a Pod template changes, an object other than a Job is deleted or replaced, or a parent
    /// does not become ready. Also if the scenario fails, or the file cannot be used.
    pub async fn run<F>(self, scenario: impl FnOnce(Client) -> F) -> Result<()>
    where
        F: Future<Output = Result<(), BoxError>>,
    {
        let kinds = Kinds::discover(&self.cluster.system_client(), None).await?;
        match recording::read(&self.file)? {
            Some(recorded) => self.check(recorded, &kinds).await,
            None => self.record(scenario, &kinds).await,
        }
    }

    async fn record<F>(&self, scenario: impl FnOnce(Client) -> F, kinds: &Kinds) -> Result<()>
    where
        F: Future<Output = Result<(), BoxError>>,
    {
        let (namespace, tap) = (self.cluster.namespace().await?, self.cluster.tap());
        let work = async {
            let played = scenario(self.cluster.client_in(&namespace)).await;
            played.map_err(|error| self.failure(format!("the scenario failed: {error}")))?;
            let check = || self.when_quiet(&tap, &namespace, kinds);
            poll(DEADLINE, "the operator to finish", check).await
        };
        let objects = self.beside_operator(tap.client_in(&namespace), work).await?;
        recording::write(&self.file, objects, kinds)?;
        eprintln!("upgrade: recorded this build in {}; commit that file", self.file.display());
        Ok(())
    }

    async fn check(&self, mut recorded: Vec<Value>, kinds: &Kinds) -> Result<()> {
        let namespace = text(&recorded[0]["metadata"]["namespace"]).to_owned();
        // That it is ready again then shows that this build has reconciled it.
        let parents = Vec::from_iter(recorded.iter().filter(|it| is_ready(it)).map(name));
        for object in recorded.iter_mut().filter(|it| is_ready(it)) {
            let conditions = object["status"]["conditions"].as_array_mut();
            conditions.into_iter().for_each(|all| all.retain(|it| it["type"] != "Ready"));
        }
        recording::restore(&self.cluster, &namespace, &recorded).await?;
        let list =
            async || list_with_status(&self.cluster.system_client(), &namespace, kinds).await;
        let before = poll(DEADLINE, "the recorded workloads to run", || async {
            let objects = list().await?;
            match objects.iter().find(|it| !is_running(it)) {
                Some(late) => Err(BoxError::from(format!("{}: {}", name(late), late["status"]))),
                None => Ok(objects),
            }
        });
        let (before, tap) = (before.await?, self.cluster.tap());

        let outcome = poll(DEADLINE, "this build to reconcile the recorded objects", || async {
            let after = self.when_quiet(&tap, &namespace, kinds).await?;
            let harms = harms(&before, &after);
            let late = after.iter().find(|it| parents.contains(&name(it)) && !is_ready(it));
            match late.filter(|_| harms.is_empty()) {
                Some(late) => Err(BoxError::from(format!("{}: {}", name(late), late["status"]))),
                None => Ok(harms),
            }
        });
        match self.beside_operator(tap.client_in(&namespace), outcome).await? {
            harms if harms.is_empty() => Ok(()),
            harms => Err(self.failure(format!(
                "this build\n{}If that is meant, delete the file, and run the test again to record this build.",
                harms.concat()
            ))),
        }
    }

    async fn beside_operator<T>(
        &self,
        client: Client,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            result = work => result,
            () = (self.operator)(client) => Err(self.failure("the operator has ended".into())),
        }
    }

    /// The objects, if the operator has begun and then written nothing for a while.
    async fn when_quiet(
        &self,
        tap: &Tap,
        namespace: &str,
        kinds: &Kinds,
    ) -> Result<Vec<Value>, BoxError> {
        let writes = tap.writes_if_idle().ok_or("the operator is busy, or has sent no request")?;
        tokio::time::sleep(QUIET).await;
        let objects = list_with_status(&self.cluster.system_client(), namespace, kinds).await?;
        (tap.writes().len() == writes).then_some(objects).ok_or("the operator still writes".into())
    }

    fn failure(&self, problem: String) -> Error {
        Error::Upgrade { file: self.file.clone(), problem }
    }
}

impl fmt::Debug for Upgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upgrade").field("file", &self.file).finish_non_exhaustive()
    }
}

fn name(object: &Value) -> String {
    format!("{} {}", text(&object["kind"]), text(&object["metadata"]["name"]))
}

fn is_ready(object: &Value) -> bool {
    let mut conditions = items(&object["status"]["conditions"]).iter();
    object["apiVersion"] != "v1"
        && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

fn is_workload(object: &Value) -> bool {
    object["apiVersion"] == "apps/v1"
        && matches!(text(&object["kind"]), "Deployment" | "StatefulSet" | "DaemonSet")
}

fn is_running(object: &Value) -> bool {
    let (status, number) = (&object["status"], |it: &Value| it.as_i64().unwrap_or(0));
    !is_workload(object)
        || (status["observedGeneration"] == object["metadata"]["generation"]
            && number(&status["readyReplicas"]) == number(&object["spec"]["replicas"])
            && status["numberReady"] == status["desiredNumberScheduled"])
}

/// A line for each object that has gone, and a diff for each Pod template that has changed.
fn harms(before: &[Value], after: &[Value]) -> Vec<String> {
    let harm = |old: &Value| {
        let is_same = |it: &&Value| it["metadata"]["uid"] == old["metadata"]["uid"];
        let Some(new) =
            after.iter().find(is_same).filter(|it| it["metadata"]["deletionTimestamp"].is_null())
        else {
            // What a controller makes goes with its owner, or with the owner's template.
            let is_derived = items(&old["metadata"]["ownerReferences"])
                .iter()
                .any(|it| matches!(text(&it["apiVersion"]), "v1" | "apps/v1" | "batch/v1"));
            let matters =
                old["kind"] == "PersistentVolumeClaim" || (!is_derived && old["kind"] != "Job");
            return matters.then(|| format!("deletes {}\n", name(old)));
        };
        let yaml =
            |it: &Value| serde_saphyr::to_string(&it["spec"]["template"]).unwrap_or_default();
        let (old_text, new_text) =
            is_workload(old).then(|| (yaml(old), yaml(new))).filter(|it| it.0 != it.1)?;
        let diff = TextDiff::from_lines(old_text.as_str(), new_text.as_str());
        Some(format!("restarts the Pods of {}:\n{}", name(old), diff.unified_diff()))
    };
    before.iter().filter_map(harm).collect()
}
