//! What `plan` prints for people. Parents that get the same change are shown once.

use std::collections::HashMap;

use trimtab_core::{
    Action, Change, Impact, Plan,
    internal::text::{counted, printable, some_of, styled},
    names,
};

use super::Report;
use crate::Preview;

pub(super) fn render(report: &Report) -> String {
    let mut text = String::from_iter(groups(&report.previews).iter().map(|it| section(it)));
    if !report.findings.is_empty() {
        text += "# The installation\n";
        for finding in &report.findings {
            text += &format!("{}: {}\n", finding.object, printable(&finding.message));
        }
        text.push('\n');
    }
    if report.error.is_some() {
        return text;
    }
    let all = Plan::from_iter(report.previews.iter().flat_map(|it| it.plan.clone()));
    let counts = [
        (report.previews.iter().map(|it| it.operations.len()).sum(), "to perform"),
        (report.failures(), "failing"),
        (report.findings.iter().filter(|it| it.impact.is_some()).count(), "in the installation"),
    ];
    let more = counts.iter().filter(|(count, _)| *count > 0);
    let more: String = more.map(|(count, what)| format!(", {count} {what}")).collect();
    let impact = impact(&Vec::from_iter(&report.previews)).map(|it| format!("; {it}"));
    format!("{text}Plan: {}{more}{}\n", all.tally(), impact.unwrap_or_default())
}

/// What is not desired and stays all the same is named too, with the reason.
fn shown(preview: &Preview) -> impl Iterator<Item = &Change> {
    preview
        .plan
        .entries()
        .iter()
        .filter(|it| it.action() != Action::Unchanged || it.desired().is_none())
}

/// The previews that have something to say, with like ones together.
fn groups(previews: &[Preview]) -> Vec<Vec<&Preview>> {
    let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
    for preview in previews {
        let outline = outline(preview);
        if outline.is_empty() {
            continue;
        }
        let Preview { parent, step, provisional, local, .. } = preview;
        let likeness = (&parent.kind, step, provisional, local, outline);
        let place = *places.entry(likeness).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.push(preview),
            None => groups.push(vec![preview]),
        }
    }
    groups
}

/// What a preview says, without the parent's name and without the lines that stay.
fn outline(preview: &Preview) -> String {
    let mut text = ending(preview);
    for change in shown(preview) {
        let kept_because = change.note().filter(|_| change.action() == Action::Unchanged);
        let facts = (change.impact(), change.destroys(), change.adopts(), kept_because);
        text += &format!("{} {} {facts:?}\n", change.action(), change.key());
        for line in change.diff().lines().filter(|line| line.starts_with(['+', '-'])) {
            text += if line.contains(names::INPUTS) { names::INPUTS } else { line };
        }
        if let Some(owner) = change
            .desired()
            .map(|it| it.object())
            .or(change.live())
            .and_then(|it| it.label(names::OWNER))
        {
            text = text.replace(owner, "");
        }
    }
    let parent = &preview.parent;
    [&parent.name]
        .into_iter()
        .chain(&parent.namespace)
        .fold(text, |text, name| without(&text, name))
}

/// Removes `name` wherever it is not a part of a longer word.
fn without(text: &str, name: &str) -> String {
    let (mut rest, mut from) = (String::new(), 0);
    for (at, _) in text.match_indices(name) {
        let end = at + name.len();
        if !text[..at].ends_with(char::is_alphanumeric)
            && !text[end..].starts_with(char::is_alphanumeric)
        {
            rest += &text[std::mem::replace(&mut from, end)..at];
        }
    }
    rest + &text[from..]
}

fn section(group: &[&Preview]) -> String {
    let [first, others @ ..] = group else { return String::new() };
    let provisional = if first.provisional { " (provisional)" } else { "" };
    let local = if first.local { " (local diff: these credentials may not dry-run)" } else { "" };
    let step = |form: fn(&str) -> String| {
        if first.step.is_empty() { String::new() } else { form(&first.step) }
    };
    let heading = if others.is_empty() {
        format!("# {}{}{provisional}{local}\n", first.parent, step(|it| format!(", step {it}")))
    } else {
        let what = match first.plan.has_changes() || !first.operations.is_empty() {
            true => format!("change{}", step(|it| format!(" to `{it}`"))),
            false => format!("result{}", step(|it| format!(" of `{it}`"))),
        };
        let impact = impact(group).map(|it| format!(", {it}")).unwrap_or_default();
        let parents = some_of(group.iter().map(|it| it.parent.to_string()), group.len());
        let count = counted(group.len(), "parent");
        format!(
            "# {count}: the same {what}{impact}{provisional}{local}\n# {parents}. For the first:\n"
        )
    };
    format!("{heading}{}{}\n", String::from_iter(shown(first).map(styled)), ending(first))
}

/// The operations, and the wait or the failure.
fn ending(preview: &Preview) -> String {
    let operations = preview.operations.iter().map(|it| format!("would {it}\n"));
    let stop = preview.stop.iter().map(|stop| {
        format!(
            "{}: {}\n",
            if stop.is_wait() { "waits" } else { "fails" },
            printable(&stop.to_string())
        )
    });
    operations.chain(stop).collect()
}

/// Such as `restarts 1,236 Pods and destroys data`.
fn impact(previews: &[&Preview]) -> Option<String> {
    let has = |impact| previews.iter().any(|preview| preview.has_impact(impact));
    let pods = previews.iter().flat_map(|it| it.plan.changed()).map(Change::restarted_pods).sum();
    let pods = if pods == 0 { "Pods".to_owned() } else { counted(pods, "Pod") };
    let restart = has(Impact::Restart).then(|| format!("restarts {pods}"));
    let destruction = has(Impact::Destroy).then(|| "destroys data".to_owned());
    restart.into_iter().chain(destruction).reduce(|one, other| format!("{one} and {other}"))
}
