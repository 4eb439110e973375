//! The `ingress` controller as a program, with flags of its own.

use std::{net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration};

use clap::Parser;
use trimtab::{Operator, controller::OperatorArgs};
use trimtab_examples::ingress::{Caddy, Settings, driver};

/// Programs Caddy from Ingresses
#[derive(Parser)]
struct Args {
    /// Caddy's admin API
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:2019")]
    caddy: String,
    /// Where Caddy is to serve HTTP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9080")]
    listen: SocketAddr,
    /// Where Caddy is to serve HTTPS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9443")]
    listen_tls: SocketAddr,
    /// The IP address or host name for the Ingresses' status [default: that of --listen]
    #[arg(long)]
    address: Option<String>,
    /// A directory that Caddy sees under the same path, for endpoints to change without a reload
    #[arg(long, value_name = "DIR")]
    endpoints: Option<PathBuf>,
    /// The IngressClass to serve
    #[arg(long, value_name = "NAME", default_value = "caddy")]
    class: String,
    /// Tells this controller from others that share the cluster or the Caddy
    #[arg(long, value_name = "NAME", default_value = "caddy")]
    instance: String,
    #[command(flatten)]
    operator: OperatorArgs,
}

#[tokio::main]
async fn main() -> trimtab::Result<ExitCode> {
    let args = Args::parse();
    let mut settings = Settings::new(&args.class, args.listen, args.listen_tls);
    settings.address = args.address.unwrap_or(settings.address);
    settings.endpoints = args.endpoints;
    let driver = driver(&args.instance, Caddy::new(&args.caddy, None)?, settings)?;
    // The flags in front of the subcommand, for the Deployment that `manifests` prints.
    let words: Vec<_> = std::env::args().skip(1).take_while(|word| word != "manifests").collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let operator = Operator::new(&format!("ingress-{}", args.instance));
    Ok(operator.with(driver.resync(Duration::from_secs(30))).execute(args.operator, &words).await)
}
