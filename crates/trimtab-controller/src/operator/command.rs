//! An operator's command line: `run`, `plan` and `manifests`.

use std::{
    io::{IsTerminal, Write},
    net::SocketAddr,
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use clap::{Args, CommandFactory, FromArgMatches, Parser, ValueEnum};
use kube::core::Selector;
use tracing_subscriber::EnvFilter;
use trimtab_core::{
    Action, Change, Plan,
    internal::text::{printable, styled},
    yaml,
};
use trimtab_runtime::parse_selector;

use super::{Install, Operator};
use crate::{Error, Preview, Result, server::WebhookFlags};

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
    /// Show what this build would change; exits 0 for nothing, 1 for changes, 2 for an error
    Plan {
        /// Only this parent: NAME or NAMESPACE/NAME
        parent: Option<String>,
        #[command(flatten)]
        scope: ScopeArgs,
    },
    /// Print the CRDs, a ServiceAccount, its RBAC and, with --image, a Deployment
    Manifests {
        /// The image whose entry point is this program
        #[arg(long, env = "TRIMTAB_IMAGE")]
        image: Option<String>,
        /// Where the operator is installed
        #[arg(long, short, default_value = "default")]
        namespace: String,
        /// Allow and watch only this namespace; repeatable
        #[arg(long, value_name = "NAMESPACE", value_delimiter = ',')]
        watch: Vec<String>,
        /// Work only on parents with these labels
        #[arg(long, short = 'l', value_parser = parse_selector)]
        selector: Option<Selector>,
        /// Have the API server call the webhooks here, and not through a Service
        #[arg(long, env = "TRIMTAB_WEBHOOK_URL", value_name = "URL", help_heading = WEBHOOKS)]
        webhook_url: Option<String>,
        /// Serve the certificate in this Secret, such as cert-manager's, and make none
        #[arg(long, value_name = "SECRET", help_heading = WEBHOOKS)]
        webhook_certificate: Option<String>,
    },
}

#[derive(Debug, Args)]
struct ScopeArgs {
    /// Work only in this namespace; repeatable
    #[arg(long, short, env = "TRIMTAB_NAMESPACE", value_delimiter = ',')]
    namespace: Vec<String>,
    /// Work only on parents with these labels
    #[arg(long, short = 'l', env = "TRIMTAB_SELECTOR", value_parser = parse_selector)]
    selector: Option<Selector>,
}

#[derive(Debug, Args)]
struct RunArgs {
    #[command(flatten)]
    scope: ScopeArgs,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, env = "TRIMTAB_LISTEN", value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// How many passes each controller runs at once [default: 16]
    #[arg(long, env = "TRIMTAB_CONCURRENCY")]
    concurrency: Option<usize>,
    /// How often a parent is checked when nothing calls for it [default: 1h]
    #[arg(long, env = "TRIMTAB_RESYNC", value_parser = humantime::parse_duration)]
    resync: Option<Duration>,
    /// Whether to hold a Lease before working [default: true]
    #[arg(long, env = "TRIMTAB_LEADER_ELECT", num_args = 0..=1, default_missing_value = "true")]
    leader_elect: Option<bool>,
    /// How long standbys wait for a silent leader [default: 15s]
    #[arg(long, env = "TRIMTAB_LEASE_DURATION", value_parser = humantime::parse_duration)]
    lease_duration: Option<Duration>,
    /// Where the Lease is [default: the client's namespace]
    #[arg(long, env = "TRIMTAB_LEASE_NAMESPACE")]
    lease_namespace: Option<String>,
    /// How to write the log; RUST_LOG sets its level
    #[arg(long, env = "TRIMTAB_LOG_FORMAT", value_enum, default_value = "text")]
    log_format: LogFormat,
    /// Serve the webhooks here [default: 127.0.0.1, and the port of their URL or 9443]
    #[arg(long, env = "TRIMTAB_WEBHOOK_LISTEN", value_name = "IP:PORT", help_heading = WEBHOOKS)]
    webhook_listen: Option<SocketAddr>,
    /// The URL that `manifests` was given
    #[arg(long, env = "TRIMTAB_WEBHOOK_URL", value_name = "URL", help_heading = WEBHOOKS)]
    webhook_url: Option<String>,
    /// Serve tls.crt and tls.key from this folder, and make no certificate
    #[arg(long, env = "TRIMTAB_WEBHOOK_CERT_DIR", value_name = "DIR", help_heading = WEBHOOKS)]
    webhook_cert_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Operator {
    /// Runs the operator's command line: `run`, `plan` or `manifests`. It sets up logging, unless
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

    async fn dispatch(mut self, args: OperatorArgs, words: &[&str]) -> u8 {
        let result = match args.command {
            Command::Run(args) => self.run_command(args).await,
            Command::Plan { parent, scope } => {
                start_logging(LogFormat::Text, "warn");
                self.scoped(scope).plan(parent.as_deref()).await.and_then(print_plan)
            }
            Command::Manifests {
                image,
                namespace,
                watch,
                selector,
                webhook_url,
                webhook_certificate,
            } => {
                self.webhook_flags.url = webhook_url;
                let install = Install::new(&namespace).command(words.iter().copied());
                let install = image.iter().fold(install, |install, image| install.image(image));
                let install = webhook_certificate
                    .iter()
                    .fold(install, |install, it| install.webhook_certificate(it));
                self.scoped(ScopeArgs { namespace: watch, selector }).print_manifests(&install)
            }
        };
        result.unwrap_or_else(|error| {
            eprintln!("error: {}", printable(&error.to_string()));
            FAILED
        })
    }

    fn scoped(mut self, scope: ScopeArgs) -> Self {
        self.selector.extend(scope.selector.unwrap_or_default());
        if scope.namespace.is_empty() { self } else { self.namespaces(scope.namespace) }
    }

    async fn run_command(self, args: RunArgs) -> Result<u8> {
        start_logging(args.log_format, "info");
        let mut operator = self.scoped(args.scope);
        operator.concurrency = args.concurrency.unwrap_or(operator.concurrency);
        operator.resync = args.resync.unwrap_or(operator.resync);
        operator.elect = args.leader_elect.unwrap_or(operator.elect);
        operator.lease_duration = args.lease_duration.unwrap_or(operator.lease_duration);
        operator.lease_namespace = args.lease_namespace.or(operator.lease_namespace);
        operator.webhook_flags = WebhookFlags {
            listen: args.webhook_listen,
            url: args.webhook_url,
            cert_dir: args.webhook_cert_dir,
            certificate: None,
        };
        if let Some(address) = args.listen {
            let listener = tokio::net::TcpListener::bind(address).await;
            let explain = |error| {
                Error::permanent(format!(
                    "cannot listen on {address}: {error}; choose another --listen"
                ))
            };
            operator.listener = Some(listener.map_err(explain)?);
        }
        operator.run(signal()?).await.map(|()| 0)
    }

    fn print_manifests(&self, install: &Install) -> Result<u8> {
        let documents = self.manifests(install)?;
        print(
            &documents
                .iter()
                .map(|it| format!("---\n{}", yaml::to_string(it.value())))
                .collect::<String>(),
        )?;
        Ok(0)
    }
}

fn start_logging(format: LogFormat, level: &str) {
    // These two log the failures that we report, without the cause or the remedy.
    let default = format!("{level},kube_client::client::builder=off,kube_runtime::watcher=off");
    // h2 logs every frame.
    let default = default + ",h2=off";
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default));
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(colour);
    // This fails where the program has a subscriber of its own, which then stays.
    let _ = match format {
        LogFormat::Text => log.with_target(false).try_init(),
        LogFormat::Json => log.json().flatten_event(true).try_init(),
    };
}

#[cfg(unix)]
fn signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut term, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! { _ = term.recv() => {}, _ = interrupt.recv() => {} }
    })
}

#[cfg(not(unix))]
fn signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { tokio::signal::ctrl_c().await.unwrap_or(()) })
}

fn print_plan(previews: Vec<Preview>) -> Result<u8> {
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

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> std::io::Result<()> {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
