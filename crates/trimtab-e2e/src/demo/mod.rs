//! Each demo runs an operator on a private control plane, and tells what happens.

mod bosh;
mod ingress;
mod postgres;
mod tenants;
mod upgrade;
mod valkey;
mod versions;
mod webapp;

use anyhow::{Result, bail};

pub use self::{upgrade::run as upgrade, versions::run as versions};

/// Runs an operator on a private control plane
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = "webapp")]
    name: Name,
    /// Leave `webapp` or `bosh` running until Ctrl-C
    #[arg(long)]
    keep: bool,
}

#[derive(Clone, clap::ValueEnum)]
enum Name {
    Webapp,
    Ingress,
    Tenants,
    Bosh,
    Valkey,
    Versions,
    Postgres,
    Upgrade,
}

pub async fn run(Args { name, keep }: Args) -> Result<()> {
    match name {
        Name::Webapp => webapp::run(keep).await,
        Name::Bosh => bosh::run(keep).await,
        _ if keep => bail!("only the demos webapp and bosh take --keep"),
        Name::Ingress => ingress::run().await,
        Name::Valkey => valkey::run().await,
        Name::Versions => versions().await,
        Name::Postgres => postgres::run().await,
        Name::Upgrade => upgrade().await,
        Name::Tenants => tenants::run().await,
    }
}
