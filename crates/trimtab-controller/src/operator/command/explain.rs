//! `explain`.

use clap::Args;
use trimtab_core::internal::text::escape_in_json;

use super::{
    Format, InstallationArg,
    logging::{self, LogFormat},
    print,
};
use crate::{Explanation, Operator, Result, explain::mermaid};

#[derive(Debug, Args)]
pub(super) struct ExplainArgs {
    /// NAME or NAMESPACE/NAME
    #[arg(required_unless_present = "graph")]
    parent: Option<String>,
    /// The parent's namespace [default: any]
    #[arg(long, short)]
    namespace: Option<String>,
    /// How to print it
    #[arg(long, short, value_enum, default_value = "text")]
    output: Format,
    /// Print the steps as a Mermaid flowchart; needs no cluster
    #[arg(long, conflicts_with_all = ["parent", "namespace", "output"])]
    graph: bool,
    #[command(flatten)]
    installation: InstallationArg,
}

impl Operator {
    pub(super) async fn explain_command(self, args: ExplainArgs) -> Result<u8> {
        let name = match (args.parent, args.namespace) {
            (None, _) => {
                print(&mermaid(&self.declare()?.outlines))?;
                return Ok(0);
            }
            (Some(name), Some(namespace)) if !name.contains('/') => format!("{namespace}/{name}"),
            (Some(name), _) => name,
        };
        logging::start(LogFormat::Text, "warn", None);
        let all = self.installed(args.installation).explain(&name).await?;
        print(&match args.output {
            Format::Text => Vec::from_iter(all.iter().map(|it| format!("{it:#}"))).join("\n"),
            Format::Json => {
                // JSON lets some control characters pass, which a terminal would act on.
                let is_control = |c: char| c.is_control() && c != '\n';
                escape_in_json(&serde_json::to_string_pretty(&all)?, is_control) + "\n"
            }
        })?;
        Ok(u8::from(!all.iter().all(Explanation::is_ready)))
    }
}
