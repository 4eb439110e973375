//! The step that fills in the variables and stores the full manifest.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use trimtab_controller::{Error, Result};
use trimtab_core::Plan;
use trimtab_reconciler::Step;

use super::{
    BOSHDeployment, State,
    context::{Context, PassData, earlier_result},
    metadata::Metadata,
    state,
};
use crate::{error::invalid, names};

/// How many missing variables a message names.
const NAMED: usize = 10;

/// A Secret holds 1 MiB, and cf-deployment fills nine tenths of that before any ops file.
const PART: usize = 1_000_000;

pub(super) struct FullManifest(pub(super) Metadata);

impl Step<BOSHDeployment, PassData> for FullManifest {
    type Child = Secret;

    async fn desired(&self, cx: &Context) -> Result<Vec<Secret>> {
        let sources = earlier_result(cx, |pass| pass.sources.clone())?;
        let template = &sources.template;
        let values = cx.data(|pass| std::mem::take(&mut pass.variables.values));
        let declarations = template.declarations().map_err(invalid)?;
        if declarations.entries.iter().all(|declaration| values.get(&declaration.name).is_some()) {
            state::reach(cx, State::VariableGenerated)?;
        }

        // A typed variable that is still missing waits for one of these.
        let missing: Vec<_> = (sources.secrets.iter())
            .filter(|(name, _)| values.get(name).is_none() && declarations.kind_of(name).is_none())
            .map(|(name, secret)| format!("{name:?} (Secret {secret})"))
            .collect();
        if !missing.is_empty() {
            let named = missing[..missing.len().min(NAMED)].join(", ");
            let more = missing.len().saturating_sub(NAMED);
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            let message = format!(
                "{}: no value for {named}{more}; create each Secret with the key value",
                template.source
            );
            return Err(Error::wait(message).with_reason("InputMissing"));
        }

        let full = template.interpolate(&values).map_err(invalid)?;
        full.require_all_found().map_err(invalid)?;
        let text = full.to_yaml();
        cx.data(|pass| pass.interpolated = Some(full));
        let secret = |(part, number)| {
            let name = names::manifest(&cx.parent().name_any(), number);
            self.0.secret(cx.parent(), &name, [("manifest", part)])
        };
        parts(&text).zip(1..).map(secret).collect()
    }

    async fn on_success(&self, cx: &Context, done: &Plan) -> Result<()> {
        cx.data(|pass| pass.is_edited = done.has_changes());
        state::reach(cx, State::VariableInterpolated)
    }
}

fn parts(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let part;
        (part, text) = text.split_at(text.floor_char_boundary(PART));
        (!part.is_empty()).then_some(part)
    })
}
