//! An operator's command line: `run`, `plan`, `explain` and `manifests`.

mod explain;
mod logging;
mod manifests;
mod plan;
mod run;
#[cfg(feature = "otlp")]
mod traces;

use std::{io::Write, process::ExitCode, time::Duration};

use clap::{Args, CommandFactory, FromArgMatches, Parser};
use kube::core::Selector;
use trimtab_core::internal::text::printable;
use trimtab_runtime::parse_selector;

use self::{explain::ExplainArgs, manifests::ManifestsArgs, plan::PlanArgs, run::RunArgs};
use super::Operator;

const FAILED: u8 = 2;
const WEBHOOKS: &str = "Webhooks";

/// The subcommands of every operator, to include in a command line of one's own.
#[derive(Debug, Args)]
pub struct OperatorArgs {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Parser)]
struct Main {
    #[command(flatten)]
    operator: OperatorArgs,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Reconcile until SIGTERM or Ctrl-C
    Run(RunArgs),
    /// Show what this build would change; exits 0 for nothing, 1 for changes, 2 for an error, 3 for --fail-on
    Plan(PlanArgs),
    /// Say why a parent is not ready; exits 0 if it is, 1 if it is not, 2 for an error
    Explain(ExplainArgs),
    /// Print the CRDs, a ServiceAccount, its RBAC and, with --image, a Deployment
    Manifests(ManifestsArgs),
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Debug, Args)]
struct ScopeArgs {
    /// Work only in this namespace; repeatable
    #[arg(long, short, env = "TRIMTAB_NAMESPACE", value_delimiter = ',')]
    namespace: Vec<String>,
    /// Work only on parents with these labels
    #[arg(long, short = 'l', env = "TRIMTAB_SELECTOR", value_parser = parse_selector)]
    selector: Option<Selector>,
    #[command(flatten)]
    installation: InstallationArg,
}

#[derive(Debug, Args)]
struct InstallationArg {
    /// Names the Lease, the account and the webhooks [default: the operator's name, with a hash of its scope]
    #[arg(long, env = "TRIMTAB_INSTALLATION", value_name = "NAME")]
    installation: Option<String>,
}

impl Operator {
    /// Runs the operator's command line: `run`, `plan`, `explain` or `manifests`. It sets up logging, unless
    /// the program has, and stops on SIGTERM or Ctrl-C.
    ///
    /// Return the result from `main`. Three seconds later the process is ended in any case, since
    /// Tokio would wait for ever for a task that blocks.
    pub async fn main(self) -> ExitCode {
        let command = Main::command()
            .name(self.name.to_string())
            .about(format!("The {} operator", self.name))
            .mut_subcommands(|subcommand| {
                subcommand.mut_args(|flag| {
                    let is_unused =
                        flag.get_help_heading() == Some(WEBHOOKS) && self.server().is_none();
                    flag.hide(is_unused)
                })
            });
        let matches = command.get_matches();
        let main = Main::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let code = self.dispatch(main.operator, &[]).await;
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_secs(3));
            std::process::exit(code.into());
        });
        code.into()
    }

    /// As [`main`](Self::main), for a program with a command line of its own. `words` are the
    /// arguments that lead to these subcommands, for the Deployment that `manifests` prints.
    ///
    /// It never ends the process. If a task may block for ever, end the Tokio runtime with
    /// `shutdown_background`.
    ///
    /// ```no_run
    /// # use clap::Parser;
    /// # use trimtab_controller::{Component, Operator, OperatorArgs};
    /// #[derive(Parser)]
    /// struct Args {
    ///     #[arg(long)]
    ///     fuel: String,
    ///     #[command(flatten)]
    ///     operator: OperatorArgs,
    /// }
    ///
    /// # async fn run(kilns: fn(&str) -> Component) -> std::process::ExitCode {
    /// let Args { fuel, operator } = Args::parse();
    /// Operator::new("kilns").with(kilns(&fuel)).execute(operator, &["--fuel", &fuel]).await
    /// # }
    /// ```
    pub async fn execute(self, args: OperatorArgs, words: &[&str]) -> ExitCode {
        self.dispatch(args, words).await.into()
    }

    async fn dispatch(self, args: OperatorArgs, words: &[&str]) -> u8 {
        let result = match args.command {
            Command::Run(args) => self.run_command(args).await,
            Command::Plan(args) => self.plan_command(args).await,
            Command::Explain(args) => self.explain_command(args).await,
            Command::Manifests(args) => self.manifests_command(args, words),
        };
        result.unwrap_or_else(|error| {
            eprintln!("error: {}", printable(&error.to_string()));
            FAILED
        })
    }

    fn scoped(mut self, scope: ScopeArgs) -> Self {
        self = self.installed(scope.installation);
        self.selector.extend(scope.selector.unwrap_or_default());
        if scope.namespace.is_empty() { self } else { self.namespaces(scope.namespace) }
    }

    fn installed(self, InstallationArg { installation }: InstallationArg) -> Self {
        Self { installed_as: installation, ..self }
    }
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> std::io::Result<()> {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
