//! What `plan` prints.

use trimtab_core::{
    Action, Change, Plan,
    internal::text::{printable, styled},
};

use super::{FAILED, print};
use crate::{Preview, Result};

pub(super) fn print_plan(previews: Vec<Preview>) -> Result<u8> {
    let (mut text, mut all, mut operations, mut failures) = (String::new(), Plan::default(), 0, 0);
    for preview in previews {
        // What is not desired and stays all the same is named too, with the reason.
        let is_shown = |it: &&Change| it.action() != Action::Unchanged || it.desired().is_none();
        let shown = Vec::from_iter(preview.plan.entries().iter().filter(is_shown));
        if !shown.is_empty() || !preview.operations.is_empty() || preview.stop.is_some() {
            let step = if preview.step.is_empty() {
                String::new()
            } else {
                format!(", step {}", preview.step)
            };
            let provisional = if preview.provisional { " (provisional)" } else { "" };
            let local =
                if preview.local { " (local diff: these credentials may not dry-run)" } else { "" };
            text += &format!("# {}{step}{provisional}{local}\n", preview.parent);
            text.extend(shown.into_iter().map(styled));
            text.extend(preview.operations.iter().map(|it| format!("would {it}\n")));
            if let Some(stop) = &preview.stop {
                failures += usize::from(!stop.is_wait());
                text += &format!(
                    "{}: {}\n",
                    if stop.is_wait() { "waits" } else { "fails" },
                    printable(&stop.to_string())
                );
            }
            text.push('\n');
        }
        operations += preview.operations.len();
        all.extend(preview.plan);
    }
    let counts = [(operations, "to perform"), (failures, "failing")];
    let more = counts.iter().filter(|(count, _)| *count > 0);
    let more: String = more.map(|(count, what)| format!(", {count} {what}")).collect();
    print(&format!("{text}Plan: {}{more}\n", all.tally()))?;
    Ok(if failures > 0 { FAILED } else { u8::from(all.has_changes() || operations > 0) })
}
