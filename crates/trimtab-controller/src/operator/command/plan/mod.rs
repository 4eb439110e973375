//! `plan`.

mod account;
mod crds;
mod json;
mod schema;
mod text;

use std::path::PathBuf;

use clap::Args;
use trimtab_core::{
    Impact, ObjectKey,
    internal::{impact::parse_impact, text::printable},
};
use trimtab_runtime::Manifests;

use super::{
    FAILED, Format, ScopeArgs,
    logging::{self, LogFormat},
    print,
};
use crate::{Error, Operator, Preview, Result, env::Env};

const REFUSED: u8 = 3;

#[derive(Debug, Args)]
pub(super) struct PlanArgs {
    /// Only this parent: NAME or NAMESPACE/NAME
    parent: Option<String>,
    /// Preview these parents and inputs as if they were applied: a file, a folder or -; repeatable
    #[arg(long, short, value_name = "PATH", conflicts_with = "parent")]
    filename: Vec<PathBuf>,
    /// Exit with 3 if a change would `restart` Pods or `destroy` data
    #[arg(long, value_name = "IMPACTS", value_delimiter = ',', value_parser = parse_impact)]
    fail_on: Vec<Impact>,
    /// How to print the plan
    #[arg(long, short, value_enum, default_value = "text")]
    output: Format,
    #[command(flatten)]
    scope: ScopeArgs,
}

/// Something in the installed objects that does not fit this build.
struct Finding {
    object: ObjectKey,
    message: String,
    /// `None` if the check could not be made.
    impact: Option<Impact>,
}

#[derive(Default)]
struct Report {
    previews: Vec<Preview>,
    findings: Vec<Finding>,
    /// Why there are no previews.
    error: Option<Error>,
}

impl Operator {
    pub(super) async fn plan_command(self, args: PlanArgs) -> Result<u8> {
        logging::start(LogFormat::Text, "warn", None);
        let manifests = (!args.filename.is_empty()).then(|| Manifests::read(&args.filename));
        let (manifests, operator) = (manifests.transpose()?, self.scoped(args.scope));
        let (env, mut report) = (operator.connect_to_read().await?, Report::default());
        if manifests.is_none() && args.parent.is_none() {
            report.findings = operator.check_installation(&env).await?;
        }
        let previews = match &manifests {
            Some(manifests) => operator.plan_given(&env, manifests).await,
            None => operator.plan_stored(&env, args.parent.as_deref()).await,
        };
        match previews {
            Ok(previews) => report.previews = previews,
            Err(error) => report.error = Some(error),
        }
        print(&match args.output {
            Format::Text => text::render(&report),
            Format::Json => format!("{:#}\n", json::render(&report)),
        })?;
        let refused = report.refused(&args.fail_on);
        refused.iter().for_each(|line| eprintln!("error: {}", printable(line)));
        let code = match report.failures() {
            1.. => FAILED,
            0 if !refused.is_empty() => REFUSED,
            0 => report.has_changes().into(),
        };
        report.error.map_or(Ok(code), Err)
    }

    async fn check_installation(&self, env: &Env) -> Result<Vec<Finding>> {
        let (mut findings, account) =
            tokio::try_join!(self.check_crds(env), self.check_account(env))?;
        findings.extend(account);
        Ok(findings)
    }
}

impl Report {
    fn failures(&self) -> usize {
        self.previews.iter().filter(|it| it.stop.as_ref().is_some_and(|it| !it.is_wait())).count()
    }

    fn has_changes(&self) -> bool {
        self.previews.iter().any(|it| it.plan.has_changes() || !it.operations.is_empty())
            || self.findings.iter().any(|finding| finding.impact.is_some())
    }

    /// Names all that has one of these impacts.
    fn refused(&self, impacts: &[Impact]) -> Vec<String> {
        let mut lines = Vec::new();
        for preview in &self.previews {
            let changes = preview.plan.changed();
            let changes = changes.filter(|change| impacts.iter().any(|it| change.has_impact(*it)));
            let operations = preview.operations.iter();
            let operations = operations.filter(|_| impacts.contains(&preview.operation_impact));
            let all = changes.map(ToString::to_string).chain(operations.cloned());
            lines.extend(all.map(|line| format!("{} would {line}", preview.parent)));
        }
        let findings = self.findings.iter();
        let findings = findings.filter(|it| it.impact.is_some_and(|it| impacts.contains(&it)));
        lines.extend(findings.map(|it| format!("{}: {}", it.object, it.message)));
        lines
    }
}
