//! The two steps that write credentials. Neither desires a Secret that is fine as it is, so an edit
//! by the user stays. One can only create, and the other signs certificates anew.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use trimtab_controller::{Error, Result};
use trimtab_core::{Object, Plan};
use trimtab_reconciler::Step;

use super::{
    BOSHDeployment,
    context::{Context, PassData, Sources, current_variables, earlier_result},
    metadata::Metadata,
    variables::{self, Variables},
};
use crate::{Vars, error::invalid};

/// How many credentials are generated before they are stored, which bounds the work that a crash
/// or a timeout loses.
const BATCH: usize = 16;

pub(super) struct Credentials {
    pub(super) metadata: Metadata,
    /// Whether it signs outdated certificates anew, in place of creating missing credentials.
    pub(super) renews: bool,
}

impl Credentials {
    fn has_work(&self, sources: &Sources, known: &Variables) -> Result<bool> {
        if self.renews {
            return Ok(!outdated(sources, known)?.is_empty());
        }
        let declarations = sources.template.declarations().map_err(invalid)?.entries;
        Ok(declarations.iter().any(|it| it.kind.is_some() && known.values.get(&it.name).is_none()))
    }

    fn secrets(&self, cx: &Context, sources: &Sources, values: &Vars) -> Result<Vec<Secret>> {
        let values = sources.secrets.iter().filter_map(|(name, it)| Some((it, values.get(name)?)));
        values
            .map(|(secret, value)| {
                self.metadata.secret(cx.parent(), secret, variables::encode(value))
            })
            .collect()
    }

    /// Stores `batch`, and takes into `known` what the server then holds.
    async fn store(
        &self,
        cx: &Context,
        sources: &Sources,
        batch: &Vars,
        known: &mut Variables,
    ) -> Result<Plan> {
        let secrets = self.secrets(cx, sources, batch)?;
        let desired = secrets.iter().map(Object::from_typed).collect::<Result<_, _>>()?;
        let done = cx.apply(cx.plan(desired).await?).await?;
        let mut stored = Vec::new();
        for (name, secret) in sources.secrets.iter().filter(|(name, _)| batch.get(name).is_some()) {
            let change = done.entries().iter().find(|change| change.key().name == *secret);
            let unstored = || Error::retry(format!("Secret {secret} was not stored"));
            stored.push((name, change.and_then(|it| it.outcome()).ok_or_else(unstored)?.parse()?));
        }
        known.add_stored(cx.parent(), &sources.template, stored)?;
        Ok(done)
    }
}

impl Step<BOSHDeployment, PassData> for Credentials {
    type Child = Secret;

    /// Only a preview desires anything: stand-ins for what `apply` would generate.
    async fn desired(&self, cx: &Context) -> Result<Vec<Secret>> {
        if !cx.is_preview() {
            return Ok(Vec::new());
        }
        let sources = earlier_result(cx, |pass| pass.sources.clone())?;
        let mut known = cx.data(|pass| pass.variables.clone());
        if self.renews {
            known.values.0.retain(|name, _| !known.to_renew.contains(name));
        } else {
            // Once a missing CA has its stand-in, nothing shows that it changes.
            known.to_renew = outdated(&sources, &known)?;
        }
        let declarations = sources.template.declarations().map_err(invalid)?;
        let stand_ins = declarations.stand_ins(&known.values).map_err(invalid)?;
        let secrets = self.secrets(cx, &sources, &stand_ins)?;
        known.values.merge(stand_ins);
        cx.data(|pass| pass.variables = known);
        Ok(secrets)
    }

    async fn apply(&self, cx: &Context, mut done: Plan) -> Result<Plan> {
        let sources = earlier_result(cx, |pass| pass.sources.clone())?;
        if !cx.data(|pass| self.has_work(&sources, &pass.variables))? {
            return Ok(done);
        }
        let mut known = current_variables(cx, &sources, |_| true).await?;
        if self.renews {
            let outdated = outdated(&sources, &known)?;
            known.values.0.retain(|name, _| !outdated.contains(name));
        }
        loop {
            let batch = next_batch(sources.clone(), known.values.clone()).await?;
            if batch.is_empty() {
                cx.data(|pass| pass.variables = known);
                return Ok(done);
            }
            if self.renews {
                confirm_replaceable(cx, &sources, &batch).await?;
            }
            done.extend(self.store(cx, &sources, &batch, &mut known).await?);
        }
    }
}

fn outdated(sources: &Sources, known: &Variables) -> Result<BTreeSet<String>> {
    let is_ours = |name: &str| known.replaceable.contains(name);
    sources.template.outdated(&known.values, is_ours).map_err(invalid)
}

/// Keys take seconds, and whoever has just supplied a CA may be supplying its certificates next.
async fn confirm_replaceable(cx: &Context, sources: &Sources, batch: &Vars) -> Result<()> {
    let now = current_variables(cx, sources, |name| batch.get(name).is_some()).await?;
    match now.values.iter().find(|(name, _)| !now.replaceable.contains(*name)) {
        // The watch event of the edit starts the next pass.
        Some((name, _)) => Err(Error::wait(format!("variable {name:?} has just been edited"))),
        None => Ok(()),
    }
}

/// No member of a batch depends on another, so nothing is stored that an unstored CA has signed.
async fn next_batch(sources: Arc<Sources>, known: Vars) -> Result<Vars> {
    let generate = move || sources.template.declarations()?.batch(&known, BATCH);
    tokio::task::spawn_blocking(generate).await?.map_err(invalid)
}
