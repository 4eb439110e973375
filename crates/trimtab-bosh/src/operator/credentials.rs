//! The two steps that write credentials. Neither desires a Secret that is fine as it is, so an edit
//! by the user stays. One can only create, and the other signs certificates anew.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use trimtab_controller::{Error, Result};
use trimtab_core::{Object, Plan};
use trimtab_reconciler::Step;

use super::{
    BOSHDeployment, Context, Namer, Work, handed,
    inputs::Sources,
    invalid,
    variables::{self, Variables},
};
use crate::{Vars, generate};

/// How many credentials are generated before they are stored, which bounds the work that a crash
/// or a timeout loses.
const BATCH: usize = 16;

pub(super) struct Credentials {
    namer: Namer,
    renews: bool,
}

impl Credentials {
    pub(super) fn missing(namer: &Namer) -> Self {
        Self { namer: namer.clone(), renews: false }
    }

    pub(super) fn outdated(namer: &Namer) -> Self {
        Self { namer: namer.clone(), renews: true }
    }

    fn has_work(&self, sources: &Sources, known: &Variables) -> Result<bool> {
        if self.renews {
            return Ok(!outdated(sources, known)?.is_empty());
        }
        let declarations = sources.template.declarations().map_err(invalid)?;
        Ok(declarations.iter().any(|it| it.kind.is_some() && known.values.get(&it.name).is_none()))
    }

    fn secrets(&self, cx: &Context, sources: &Sources, values: &Vars) -> Result<Vec<Secret>> {
        let values = sources.secrets.iter().filter_map(|(name, it)| Some((it, values.get(name)?)));
        values
            .map(|(secret, value)| self.namer.secret(cx.parent(), secret, variables::encode(value)))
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
        known.learn(cx, sources, stored)?;
        Ok(done)
    }
}

impl Step<BOSHDeployment, Work> for Credentials {
    type Child = Secret;

    /// Only a preview desires anything: stand-ins for what `apply` would generate.
    async fn desired(&self, cx: &Context) -> Result<Vec<Secret>> {
        if !cx.is_preview() {
            return Ok(Vec::new());
        }
        let sources = handed(cx, |work| work.sources.clone())?;
        let mut known = cx.data(|work| work.variables.clone());
        if self.renews {
            known.values.0.retain(|name, _| !known.foreseen.contains(name));
        } else {
            // Once a missing CA has its stand-in, nothing shows that it changes.
            known.foreseen = outdated(&sources, &known)?;
        }
        let template = &sources.template;
        let declarations = template.declarations().map_err(invalid)?;
        let stand_ins = generate::stand_ins(&template.source, &declarations, &known.values);
        let stand_ins = stand_ins.map_err(invalid)?;
        let secrets = self.secrets(cx, &sources, &stand_ins)?;
        known.values.merge(stand_ins);
        cx.data(|work| work.variables = known);
        Ok(secrets)
    }

    async fn apply(&self, cx: &Context, mut done: Plan) -> Result<Plan> {
        let sources = handed(cx, |work| work.sources.clone())?;
        if !cx.data(|work| self.has_work(&sources, &work.variables))? {
            return Ok(done);
        }
        let mut known = variables::current(cx, &sources, |_| true).await?;
        if self.renews {
            let outdated = outdated(&sources, &known)?;
            known.values.0.retain(|name, _| !outdated.contains(name));
        }
        loop {
            let batch = next_batch(sources.clone(), known.values.clone()).await?;
            if batch.is_empty() {
                cx.data(|work| work.variables = known);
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
    let now = variables::current(cx, sources, |name| batch.get(name).is_some()).await?;
    match now.values.iter().find(|(name, _)| !now.replaceable.contains(*name)) {
        // Its watch event starts the next pass.
        Some((name, _)) => Err(Error::wait(format!("variable {name:?} has just been edited"))),
        None => Ok(()),
    }
}

/// No member of a batch depends on another, so nothing is stored that an unstored CA has signed.
async fn next_batch(sources: Arc<Sources>, known: Vars) -> Result<Vars> {
    let generate = move || {
        let template = &sources.template;
        generate::batch(&template.source, &template.declarations()?, &known, BATCH)
    };
    tokio::task::spawn_blocking(generate).await?.map_err(invalid)
}
