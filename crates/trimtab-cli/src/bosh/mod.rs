//! `trimtab bosh`.

mod files;
mod interpolate;
mod store;

use std::process::ExitCode;

use trimtab::{Operator, bosh::operator::Bosh, controller::OperatorArgs};

use crate::{Result, access::Access, failure::Failure};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Apply ops files and variables to a manifest, as `bosh interpolate` does; needs no cluster
    #[command(visible_alias = "int")]
    Interpolate(interpolate::Interpolate),
    /// The operator that runs BOSHDeployments
    Operator(OperatorArgs),
}

impl Command {
    pub(crate) async fn run(self, access: &Access) -> Result<ExitCode> {
        match self {
            Self::Interpolate(arguments) => arguments.run().map(|()| ExitCode::SUCCESS),
            Self::Operator(arguments) => {
                let mut operator = Operator::new("trimtab-bosh").with(Bosh::new());
                // Otherwise it connects by itself, and for `manifests` not at all.
                if access.names_a_cluster() {
                    operator = operator.client(access.connect().await?.client().clone());
                }
                Ok(operator.execute(arguments, &["bosh", "operator"]).await)
            }
        }
    }
}

impl From<trimtab::bosh::Error> for Failure {
    fn from(error: trimtab::bosh::Error) -> Self {
        Self::Other(error.to_string())
    }
}
