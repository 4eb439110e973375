//! The two steps that write credentials. Neither desires a Secret that is fine as it is, so an edit
//! by the user stays. One can only create, and the other replaces those that are outdated.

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

/// The annotation with a hash of the options from which a variable was generated.
const OPTIONS: &str = "bosh.trimtab.dev/options";

pub(super) struct Credentials {
    pub(super) metadata: Metadata,
    /// Whether it replaces outdated credentials, in place of creating missing ones.
    pub(super) renews: bool,
}

impl Credentials {
    fn has_work(&self, sources: &Sources, known: &Variables) -> Result<bool> {
        if self.renews {
            return Ok(
                !outdated(sources, known)?.is_empty() || !unrecorded(sources, known)?.is_empty()
            );
        }
        let declarations = sources.template.declarations().map_err(invalid)?.entries;
        Ok(declarations.iter().any(|it| it.kind.is_some() && known.values.get(&it.name).is_none()))
    }

    fn secrets(
        &self,
        cx: &Context,
        sources: &Sources,
        values: &Vars,
        known: &Vars,
    ) -> Result<Vec<Secret>> {
        let declarations = sources.template.declarations().map_err(invalid)?;
        let mut secrets = Vec::new();
        for (name, secret) in &sources.secrets {
            let Some(value) = values.get(name) else { continue };
            let mut secret = self.metadata.secret(cx.parent(), secret, variables::encode(value))?;
            let options = declarations.fingerprint(name, known).map_err(invalid)?;
            secret.metadata.annotations = options.map(|hash| [(OPTIONS.into(), hash)].into());
            secrets.push(secret);
        }
        Ok(secrets)
    }

    /// Stores `batch`, and takes into `known` what the server then holds.
    async fn store(
        &self,
        cx: &Context,
        sources: &Sources,
        batch: &Vars,
        known: &mut Variables,
    ) -> Result<Plan> {
        let secrets = self.secrets(cx, sources, batch, &known.values)?;
        let desired = secrets.iter().map(Object::from_typed).collect::<Result<_, _>>()?;
        // The server refuses the write if a Secret has changed since it was judged to be replaceable.
        let judged = batch.iter().filter_map(|(name, _)| known.replaceable.get(name).cloned());
        let done = cx.apply(cx.plan_against(desired, &Vec::from_iter(judged)).await?).await?;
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
        let mut written = if self.renews { unrecorded(&sources, &known)? } else { Vars::new() };
        written.merge(stand_ins.clone());
        known.values.merge(stand_ins);
        let secrets = self.secrets(cx, &sources, &written, &known.values)?;
        cx.data(|pass| pass.variables = known);
        Ok(secrets)
    }

    async fn apply(&self, cx: &Context, mut done: Plan) -> Result<Plan> {
        let sources = earlier_result(cx, |pass| pass.sources.clone())?;
        if !cx.data(|pass| self.has_work(&sources, &pass.variables))? {
            return Ok(done);
        }
        let mut known = current_variables(cx, &sources).await?;
        if self.renews {
            let outdated = outdated(&sources, &known)?;
            known.values.0.retain(|name, _| !outdated.contains(name));
            let unrecorded = unrecorded(&sources, &known)?;
            done.extend(self.store(cx, &sources, &unrecorded, &mut known).await?);
        }
        loop {
            let batch = next_batch(sources.clone(), known.values.clone()).await?;
            if batch.is_empty() {
                cx.data(|pass| pass.variables = known);
                return Ok(done);
            }
            done.extend(self.store(cx, &sources, &batch, &mut known).await?);
        }
    }
}

/// The variables that converge and whose options have changed, and the certificates whose CA has
/// changed or is among them.
fn outdated(sources: &Sources, known: &Variables) -> Result<BTreeSet<String>> {
    let (mut outdated, mut rest) = (BTreeSet::new(), known.values.clone());
    for Converging { name, recorded, current } in converging(sources, known)? {
        if recorded.is_some_and(|recorded| recorded != current) {
            rest.remove(&name);
            outdated.insert(name);
        }
    }
    let is_ours = |name: &str| known.replaceable.contains_key(name);
    outdated.extend(sources.template.outdated(&rest, is_ours).map_err(invalid)?);
    Ok(outdated)
}

/// The variables that converge, and whose Secrets do not say from which options they come. They
/// keep their values, and get today's options.
fn unrecorded(sources: &Sources, known: &Variables) -> Result<Vars> {
    let names = converging(sources, known)?.into_iter().filter(|it| it.recorded.is_none());
    let value = |it: Converging| known.values.get(&it.name).cloned().map(|value| (it.name, value));
    Ok(Vars(names.filter_map(value).collect()))
}

/// A replaceable variable with `update_mode: converge`, and the hashes of its options.
struct Converging<'a> {
    name: String,
    recorded: Option<&'a str>,
    current: String,
}

fn converging<'a>(sources: &Sources, known: &'a Variables) -> Result<Vec<Converging<'a>>> {
    let (declarations, mut all) = (sources.template.declarations().map_err(invalid)?, Vec::new());
    for name in declarations.entries.iter().filter(|it| it.converges).map(|it| &it.name) {
        if let Some(secret) = known.replaceable.get(name)
            && let Some(current) = declarations.fingerprint(name, &known.values).map_err(invalid)?
        {
            all.push(Converging {
                name: name.clone(),
                recorded: secret.annotation(OPTIONS),
                current,
            });
        }
    }
    Ok(all)
}

/// No member of a batch depends on another, so nothing is stored that an unstored CA has signed.
async fn next_batch(sources: Arc<Sources>, known: Vars) -> Result<Vars> {
    let generate = move || sources.template.declarations()?.batch(&known, BATCH);
    tokio::task::spawn_blocking(generate).await?.map_err(invalid)
}

#[cfg(test)]
mod tests {
    use crate::{Template, Vars};

    fn fingerprint(entry: &str) -> String {
        let text = format!("variables: [{{name: v, {entry}}}]");
        let template = Template::parse("m.yml", text.as_bytes()).unwrap();
        template.declarations().unwrap().fingerprint("v", &Vars::new()).unwrap().unwrap()
    }

    #[test]
    fn the_hash_of_options_never_changes_and_ignores_how_they_are_written() {
        let certificate = |more| format!("type: certificate, options: {{ca: ca, {more}}}");
        #[rustfmt::skip]
        let cases = [
            ("type: password".into(), "type: password, options: {length: 20}".into(), "251c2633d00c5b0698920e1c39240828"),
            ("type: rsa".into(), "type: rsa, options: {key_length: 2048}".into(), "f3233860d022f19513946d6ea2416ea2"),
            (
                certificate("alternative_names: [a, b]"),
                certificate("alternative_names: [b, a], duration: 365, extended_key_usage: [server_auth]"),
                "f91f852b2023f1cc3313db445a62e0a3",
            ),
        ];
        for (short, long, hash) in cases {
            assert_eq!([fingerprint(&short), fingerprint(&long)], [hash; 2], "{short}");
        }
    }
}
