//! Runs two replicas of an operator under faults, and checks what they leave in the cluster.
//!
//! The soak goes in rounds. In each, a user edits, damages and deletes objects, and an administrator
//! replaces tenants, while requests fail and a process is killed. Then the cluster must become
//! exactly what the model says. In the first rounds the leader and the API server are killed. After
//! that only the standby is, so that one process leads for long enough to show a leak.

mod admin;
mod compare;
mod faults;
mod journal;
mod kiosk;
mod log_lines;
mod memory;
mod model;
mod observer;
mod operator;
mod proxy;
mod replicas;
mod rounds;
mod shop;
mod store;
mod user;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::value_parser;
use trimtab_testkit::Seed;

pub use self::operator::run_replica;

/// Runs two replicas of an operator under faults; TRIMTAB_SEED repeats the user's actions
#[derive(clap::Args)]
pub struct Args {
    /// How long to go on, at least
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u16).range(1..))]
    minutes: u16,
    /// How many parents there are at any time; a fifth as many more belong to tenants
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u16).range(1..))]
    parents: u16,
}

/// Whether the soak started this process, as a replica of its operator.
pub fn is_replica() -> bool {
    std::env::var_os(replicas::ROLE).is_some()
}

pub async fn run(args: Args) -> Result<()> {
    let seed = Seed::from_env();
    let logs = tempfile::Builder::new().prefix("trimtab-soak-").tempdir()?.keep();
    let context = format!("TRIMTAB_SEED={}, logs in {}", seed.0, logs.display());
    println!("Soaking {} parents for {} min; {context}", args.parents, args.minutes);

    let duration = Duration::from_secs(u64::from(args.minutes) * 60);
    let result = rounds::run(duration, args.parents.into(), seed, &logs).await;
    result.with_context(|| format!("the soak failed; {context}"))?;
    Ok(std::fs::remove_dir_all(logs)?)
}
