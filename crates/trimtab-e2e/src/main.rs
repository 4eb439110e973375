//! The program behind `cargo xtask demo` and `cargo xtask soak`.

use std::process::ExitCode;

use clap::Parser;
use trimtab_e2e::{demo, soak};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Demo(demo::Args),
    Soak(soak::Args),
}

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<ExitCode> {
    if soak::is_replica() {
        return Ok(soak::run_replica().await);
    }
    match Task::parse() {
        Task::Demo(args) => demo::run(args).await?,
        Task::Soak(args) => soak::run(args).await?,
    }
    Ok(ExitCode::SUCCESS)
}
