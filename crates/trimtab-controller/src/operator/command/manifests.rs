//! `manifests`.

use std::path::PathBuf;

use clap::Args;
use kube::core::Selector;
use trimtab_core::{internal::text::printable, yaml};
use trimtab_runtime::parse_selector;

use super::{InstallationArg, ScopeArgs, WEBHOOKS, print};
use crate::{Install, Operator, Result};

#[derive(Debug, Args)]
pub(super) struct ManifestsArgs {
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
    #[command(flatten)]
    installation: InstallationArg,
    /// Write a Helm chart into this folder, in place of printing
    #[arg(long, value_name = "DIR", requires = "image", conflicts_with_all = ["namespace", "installation"])]
    helm: Option<PathBuf>,
    /// Write nothing, and exit with 1 if that chart is out of date
    #[arg(long, requires = "helm")]
    check: bool,
    /// Have the API server call the webhooks here, and not through a Service
    #[arg(long, env = "TRIMTAB_WEBHOOK_URL", value_name = "URL", help_heading = WEBHOOKS)]
    webhook_url: Option<String>,
    /// Serve the certificate in this Secret, such as cert-manager's, and make none
    #[arg(long, value_name = "SECRET", help_heading = WEBHOOKS)]
    webhook_certificate: Option<String>,
}

impl Operator {
    pub(super) fn manifests_command(mut self, args: ManifestsArgs, words: &[&str]) -> Result<u8> {
        self.webhook_flags.url = args.webhook_url;
        let (namespace, selector, installation) = (args.watch, args.selector, args.installation);
        let operator = self.scoped(ScopeArgs { namespace, selector, installation });
        let install = |namespace: &str| {
            let install = Install::new(namespace).command(words.iter().copied());
            let install = args.image.iter().fold(install, |install, image| install.image(image));
            args.webhook_certificate
                .iter()
                .fold(install, |install, it| install.webhook_certificate(it))
        };
        let Some((folder, image)) = args.helm.zip(args.image.as_ref()) else {
            let objects = operator.manifests(&install(&args.namespace))?;
            let documents =
                objects.iter().map(|it| format!("---\n{}", yaml::to_string(it.value())));
            print(&String::from_iter(documents))?;
            return Ok(0);
        };

        let chart = operator.chart(install, image)?;
        let (paths, what) = match args.check {
            true => (chart.outdated(&folder)?, "out of date:"),
            false => (chart.write(&folder)?, "wrote"),
        };
        for path in &paths {
            print(&format!("{what} {}\n", printable(&path.to_string_lossy())))?;
        }
        print(match (paths.is_empty(), args.check) {
            (true, _) => "the chart is up to date\n",
            (false, true) => "run this command without --check, and commit the result\n",
            (false, false) => "",
        })?;
        Ok(u8::from(args.check && !paths.is_empty()))
    }
}
