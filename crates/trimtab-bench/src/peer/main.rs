//! What trimtab's operator is measured against. It shares only the builders and the status type.

mod careful;
mod floor;
mod naive;
mod progress;
mod writes;

use anyhow::{Result, bail};
use kube::Client;

use self::progress::Progress;

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [role, address, concurrency] = args.as_slice() else {
        bail!("usage: bench-peer careful|naive|writes|lists IP:PORT CONCURRENCY");
    };
    let (progress, concurrency) = (Progress::serve(address).await?, concurrency.parse()?);
    let client = Client::try_default().await?;
    match role.as_str() {
        "careful" => careful::run(client, concurrency, progress).await,
        "naive" => naive::run(client, concurrency, progress).await,
        "writes" => floor::writes(client, concurrency).await?,
        "lists" => floor::lists(client, progress).await?,
        _ => bail!("{role:?} is not one of careful, naive, writes and lists"),
    }
    // The benchmark reads its figures from the live process.
    std::future::pending().await
}
