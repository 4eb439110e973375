//! `watch`, and the tree that it shares with `apply --wait`.

use std::{collections::HashMap, io, time::Duration};

use anstyle::AnsiColor;
use serde_json::json;
use trimtab::{
    core::Readiness,
    runtime::{Row, Runtime, Set, Tree},
};

use crate::{
    Access, Result, object,
    output::{self, Format, paint},
    progress,
};

/// More rows than this would scroll, and could not be redrawn.
const LIVE_ROWS: usize = 18;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true).args(["object", "set"]))]
pub(crate) struct Watch {
    /// The object, such as deploy/web; it need not exist yet
    #[arg(value_name = "KIND/NAME", num_args = 1..=2)]
    object: Vec<String>,
    /// Every object of this set
    #[arg(long, value_name = "NAME")]
    set: Option<String>,
    /// Fail after this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Print each change of state as a line of JSON or a YAML document
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Watch {
    pub(crate) async fn run(self, access: &Access) -> Result {
        let cluster = access.connect().await?;
        let watch = match &self.set {
            Some(name) => Set::new(cluster.clone(), access.namespace(), name)?.watch().await?,
            None => {
                let (kind, name) = object::resolve(&cluster, &self.object).await?;
                cluster.watch(&kind, access.namespace(), &name).await?
            }
        };
        let (mut view, mut printed) = (TreeView::default(), Ok(()));
        let spinner = progress::start("watching");
        let is_live = progress::is_drawn() && io::IsTerminal::is_terminal(&io::stdout());
        let show = |tree: &Tree| {
            let changed = view.update(tree);
            let print = || match self.output {
                Some(format) => changed.iter().try_for_each(|row| print_row(format, row)),
                None if is_live => Ok(()),
                None => output::styled(&TreeView::lines(&changed)),
            };
            if printed.is_ok() {
                printed = progress::above(print);
            }
        };
        let outcome = cluster.until_ready(watch, self.timeout.unwrap_or(Duration::MAX), show).await;
        drop(spinner);
        if is_live && self.output.is_none() {
            output::styled(&TreeView::lines(&view.0))?;
        }
        outcome?;
        Ok(printed?)
    }
}

fn print_row(format: Format, Row { depth, key, readiness, .. }: &Row) -> io::Result<()> {
    let (state, reason) = match readiness {
        Readiness::Progressing(reason) => ("progressing".to_owned(), Some(reason)),
        Readiness::Failed(reason) => ("failed".to_owned(), Some(reason)),
        Readiness::Suspended(reason) => ("suspended".to_owned(), Some(reason)),
        other => (other.to_string(), None),
    };
    let row = json!({
        "group": key.group, "kind": key.kind, "namespace": key.namespace, "name": key.name,
        "depth": depth, "state": state, "reason": reason,
    });
    match format {
        Format::Json => output::json(&row.to_string()),
        Format::Yaml => output::data("---\n").and_then(|()| format.print(&row)),
    }
}

/// The rows that were last shown.
#[derive(Default)]
pub(crate) struct TreeView(Vec<Row>);

impl TreeView {
    /// Redraws the tree on a terminal, and returns the rows that differ from last time.
    pub(crate) fn update(&mut self, tree: &Tree) -> Vec<Row> {
        let before = std::mem::replace(&mut self.0, tree.rows().to_vec());
        let mut before: HashMap<_, _> =
            before.into_iter().map(|row| (row.key.clone(), row)).collect();
        let is_changed = |row: &&Row| before.remove(&row.key).is_none_or(|old| old != **row);
        let mut changed: Vec<_> = self.0.iter().filter(is_changed).cloned().collect();
        let mut gone: Vec<_> = before.into_values().collect();
        gone.sort_by(|one, other| one.key.cmp(&other.key));
        gone.iter_mut().for_each(|row| row.readiness = Readiness::Missing);
        changed.extend(gone);

        let subtrees: Vec<_> = self.0.chunk_by(|_, next| next.depth > 0).collect();
        let is_ready = |subtree: &[Row]| subtree[0].readiness == Readiness::Ready;
        let ready = subtrees.iter().filter(|subtree| is_ready(subtree)).count();
        let fits = self.0.len() <= LIVE_ROWS;
        let shown = subtrees.iter().filter(|subtree| fits || !is_ready(subtree));
        let shown: Vec<_> = shown.copied().flatten().take(LIVE_ROWS).cloned().collect();
        progress::show(
            format!("{ready} of {} ready\n{}", subtrees.len(), Self::lines(&shown)).trim_end(),
        );
        changed
    }

    pub(crate) fn lines(rows: &[Row]) -> String {
        let line = |Row { depth, key, readiness, .. }: &Row| {
            let colour = match readiness {
                Readiness::Ready => AnsiColor::Green,
                Readiness::Failed(_) => AnsiColor::Red,
                _ => AnsiColor::Yellow,
            };
            format!("{}{key}: {}\n", "  ".repeat(*depth), paint(colour, readiness))
        };
        rows.iter().map(line).collect()
    }
}
