//! The `trimtab` command. Each subcommand is a module with its arguments and a `run`.

mod access;
mod bosh;
mod changes;
mod failure;
mod new;
mod object;
mod output;
mod progress;
mod render;
mod set;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::{
    access::Access,
    failure::{Failure, Result},
};

/// Plans, applies, prunes and watches Kubernetes manifests.
#[derive(Parser)]
#[command(name = "trimtab", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    access: Access,
}

const EXAMPLES: &str = "Examples:
  trimtab plan  -f deploy/ --set shop --prune
  trimtab apply -f deploy/ --set shop --prune --wait
  trimtab watch deploy/web";

#[derive(Subcommand)]
enum Command {
    /// Make the cluster match the manifests
    Apply(set::Converge),
    /// Show what apply would change; exit with 0 for nothing, 1 for changes, 2 for an error
    Plan(set::Converge),
    /// Delete a set's objects, in reverse order
    Delete(set::Delete),
    /// Follow an object or a set until it is ready or has failed
    Watch(watch::Watch),
    /// Print a live object
    Get(object::Get),
    /// Print a live object as a manifest, ready to commit
    Import(object::Read),
    /// Print the manifests as they are read; needs no cluster
    Render(render::Render),
    /// Start the project of an operator in a new folder
    New(new::New),
    /// Interpolate BOSH manifests, and run them
    #[command(subcommand)]
    Bosh(Box<bosh::Command>),
    /// Print the script that completes this command in a shell
    Completion {
        /// The shell
        shell: clap_complete::Shell,
    },
}

async fn run(Cli { command, access }: Cli) -> Result<ExitCode> {
    match command {
        Command::Apply(arguments) => arguments.apply(&access).await?,
        Command::Plan(arguments) => return arguments.plan(&access).await,
        Command::Delete(arguments) => arguments.run(&access).await?,
        Command::Watch(arguments) => arguments.run(&access).await?,
        Command::Get(arguments) => arguments.run(&access).await?,
        Command::Import(arguments) => arguments.import(&access).await?,
        Command::Render(arguments) => arguments.run()?,
        Command::New(arguments) => arguments.run()?,
        Command::Bosh(command) => return command.run(&access).await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "trimtab", &mut script);
            output::data(&String::from_utf8_lossy(&script))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return Failure::Other(format!("cannot start: {error}")).report(),
    };
    let code = runtime.block_on(run(cli)).unwrap_or_else(|failure| failure.report());
    // An operator's pass that was cut off may still be busy on its thread.
    runtime.shutdown_background();
    code
}
