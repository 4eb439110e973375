//! `trimtab bosh`.

mod files;
mod inputs;
mod interpolate;
mod render;
mod store;

use std::process::ExitCode;

use trimtab::{Operator, bosh::operator::Bosh, controller::OperatorArgs};

use crate::{Result, access::Access, failure::Failure};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Apply ops files and variables to a manifest, as `bosh interpolate` does; needs no cluster
    #[command(visible_alias = "int")]
    Interpolate(interpolate::Interpolate),
    /// Render the templates of every instance, as its Pod would; needs Ruby and no cluster
    Render(render::Render),
    /// The operator that runs BOSHDeployments
    Operator {
        /// Allow references of the type url to this host, on any port or one; repeatable
        #[arg(long, global = true, value_name = "HOST[:PORT]", value_delimiter = ',')]
        allow_url_host: Vec<String>,
        #[command(flatten)]
        arguments: OperatorArgs,
    },
}

impl Command {
    pub(crate) async fn run(self, access: &Access) -> Result<ExitCode> {
        match self {
            Self::Interpolate(arguments) => arguments.run().map(|()| ExitCode::SUCCESS),
            Self::Render(arguments) => {
                arguments.run(access.namespace()).map(|()| ExitCode::SUCCESS)
            }
            Self::Operator { allow_url_host, arguments } => {
                let bosh = Bosh::new().allow_url_hosts(&allow_url_host);
                let mut operator = Operator::new("trimtab-bosh").with(bosh);
                // Otherwise it connects by itself, and for `manifests` not at all.
                if access.names_a_cluster() {
                    operator = operator.client(access.connect().await?.client().clone());
                }
                // The Deployment that `manifests` prints allows the same hosts.
                let hosts = allow_url_host.iter().flat_map(|host| ["--allow-url-host", host]);
                let words = Vec::from_iter(["bosh", "operator"].into_iter().chain(hosts));
                Ok(operator.execute(arguments, &words).await)
            }
        }
    }
}

impl From<trimtab::bosh::Error> for Failure {
    fn from(error: trimtab::bosh::Error) -> Self {
        Self::Other(error.to_string())
    }
}
