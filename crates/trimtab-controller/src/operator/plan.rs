//! Previews of what this build would change.

use std::time::Duration;

use trimtab_core::Object;
use trimtab_runtime::{
    Error as RuntimeError, Manifests, Store,
    internal::{as_applied, serving},
};

use super::{Operator, run::Use};
use crate::{Error, Preview, Result, env::Env, gate::Gate, given::Given};

const CONVERSION_TIMEOUT: Duration = Duration::from_secs(30);

impl Operator {
    /// Finds out what this build would change in the cluster, for every parent or for those
    /// called `only` (`NAME` or `NAMESPACE/NAME`). Its client refuses every write but a dry-run.
    ///
    /// # Errors
    ///
    /// If the cluster cannot be read or `only` names no parent. A failing step is part of the answer.
    ///
    /// ```no_run
    /// # async fn run(operator: trimtab_controller::Operator) -> trimtab_controller::Result<()> {
    /// for preview in operator.plan(Some("yard/small")).await? {
    ///     println!("{}: {}", preview.step, preview.plan.summary());
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn plan(self, only: Option<&str>) -> Result<Vec<Preview>> {
        self.plan_stored(&self.connect_to_read().await?, only).await
    }

    /// As [`plan`](Self::plan), for what would follow if a user applied these parents and inputs,
    /// new or edited. The server defaults and validates them in a dry-run. Other kinds are ignored.
    ///
    /// # Errors
    ///
    /// If the server refuses one, a parent is out of the operator's scope, or none is of a kind
    /// that the operator reconciles or reads.
    pub async fn plan_manifests(self, manifests: impl Into<Manifests>) -> Result<Vec<Preview>> {
        self.plan_given(&self.connect_to_read().await?, &manifests.into()).await
    }

    pub(super) async fn connect_to_read(&self) -> Result<Env> {
        Ok(self.connect(&Gate::closed(), Use::Read).await?.1)
    }

    pub(super) async fn plan_stored(&self, env: &Env, only: Option<&str>) -> Result<Vec<Preview>> {
        let previews = env.previews(self.before_new_crds(env).await?, only).await?;
        match only {
            Some(only) if previews.is_empty() => Err(Error::no_parent(only)),
            _ => Ok(previews),
        }
    }

    pub(super) async fn plan_given(
        &self,
        env: &Env,
        manifests: &Manifests,
    ) -> Result<Vec<Preview>> {
        let (kinds, inputs) = (&env.installation.parents, self.declare()?.needs.inputs);
        let (mut objects, mut parents) = (Vec::new(), Vec::new());
        for mut object in manifests.objects().iter().cloned() {
            let is_parent = kinds.iter().any(|kind| kind.includes(object.key()));
            if !is_parent && !inputs.iter().any(|kind| kind.includes(object.key())) {
                tracing::warn!("ignoring {}, which is no parent and no input", object.key());
                continue;
            }
            if let (None, [only]) =
                (&object.key().namespace, &Vec::from_iter(self.scope.names())[..])
            {
                object.set_namespace(Some(only));
            }
            let object = self.convert(env, as_applied(&env.cluster, object).await?).await?;
            if !kinds.iter().chain(&inputs).any(|kind| kind.describes(&object)) {
                let (key, version) = (object.key(), object.api_version());
                return Err(Error::permanent(format!(
                    "{key} is written as {version}, which this build does not know; use the version of its type"
                )));
            }
            parents.extend(is_parent.then(|| object.key().clone()));
            objects.push(object);
        }
        if objects.is_empty() {
            let problem = "the input has nothing that this operator reconciles or reads";
            return Err(Error::permanent(format!("{problem}; check its apiVersion and kind")));
        }
        let given = Given { objects, is_exclusive: true, unserved: Vec::new() };
        let mut previews = env.previews(given, None).await?;
        // A migration of stored versions has nothing to do with these objects.
        previews.retain(|preview| preview.parent.kind != "CustomResourceDefinition");
        match parents.iter().find(|key| previews.iter().all(|it| it.parent != **key)) {
            Some(key) => Err(Error::permanent(format!(
                "this operator would not reconcile {key}; check its namespace and labels"
            ))),
            None => Ok(previews),
        }
    }

    /// The parents of the kinds whose version is not served yet, as this build will convert them.
    async fn before_new_crds(&self, env: &Env) -> Result<Given> {
        let (mut given, mut is_installed) = (Given::default(), false);
        let kinds = &env.installation.parents;
        for kind in kinds {
            let served = serving(&env.cluster, kind).await?;
            is_installed |= served.is_some();
            match served {
                Some(served) if served.kind == *kind => continue,
                None => {}
                Some(old) => {
                    let stored = Store::list(&env.cluster, &old.kind, &self.scope, &self.selector);
                    for parent in stored.await?.all() {
                        let converted = self.convert(env, parent.object()).await?;
                        if !kind.describes(&converted) {
                            return Err(RuntimeError::NotServed(kind.clone()).into());
                        }
                        given.objects.push(converted);
                    }
                }
            }
            given.unserved.push(kind.clone());
        }
        match kinds.first().filter(|_| !is_installed) {
            Some(kind) => Err(RuntimeError::NotServed(kind.clone()).into()),
            None => Ok(given),
        }
    }

    /// The object in the version that this build stores, if its webhooks know another.
    async fn convert(&self, env: &Env, object: Object) -> Result<Object> {
        let components = env.components.clone();
        let convert = async move {
            let mut servers = components.iter().filter_map(|component| component.0.server());
            servers.try_fold(object, |object, server| server.to_stored_version(object))
        };
        env.tasks.isolate(convert, CONVERSION_TIMEOUT).await
    }
}
