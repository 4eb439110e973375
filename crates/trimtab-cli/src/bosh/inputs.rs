//! A manifest with its ops files and variables, as `bosh interpolate` takes them.

use std::path::PathBuf;

use trimtab::bosh::{Interpolated, Ops, Template, VarFlags, Vars};

use super::{files::Files, store::Store};
use crate::{Result, failure::Failure};

#[derive(clap::Args)]
pub(super) struct Inputs {
    /// The manifest, or - for standard input
    manifest: PathBuf,
    /// Apply this ops file; repeatable, in order
    #[arg(short, long, value_name = "PATH")]
    ops_file: Vec<PathBuf>,
    /// Set a variable; the value is read as YAML
    #[arg(short, long, value_name = "NAME=VALUE")]
    var: Vec<String>,
    /// Set a variable to the content of a file
    #[arg(long, value_name = "NAME=PATH")]
    var_file: Vec<String>,
    /// Load variables from a YAML file
    #[arg(short = 'l', long, value_name = "PATH")]
    vars_file: Vec<PathBuf>,
    /// Load variables from the environment: MY reads MY_name
    #[arg(long, value_name = "PREFIX")]
    vars_env: Vec<String>,
    /// Load variables from this file, and add to it the declared ones that are missing
    #[arg(long, value_name = "PATH")]
    pub(super) vars_store: Option<PathBuf>,
}

impl Inputs {
    pub(super) fn interpolate(&self) -> Result<Interpolated> {
        let mut files = Files::default();
        let (source, bytes) = files.read(&self.manifest)?;
        let mut template = Template::parse(&source, &bytes)?;
        for file in &self.ops_file {
            let (source, bytes) = files.read(file)?;
            template = template.apply(&Ops::parse(&source, &bytes)?)?;
        }

        let flags = self.flags(&mut files)?;
        let vars = match &self.vars_store {
            None => flags.over(Vars::new())?,
            Some(file) => {
                let store = Store::open(file)?;
                let mut vars = flags.over(store.vars().clone())?;
                let generated = template.generate(&vars)?;
                // Before anything is printed: a credential in use must be one that is kept.
                store.add(generated.clone())?;
                vars.merge(generated);
                vars
            }
        };

        Ok(template.interpolate(&vars)?)
    }

    fn flags(&self, files: &mut Files) -> Result<VarFlags> {
        let mut flags = VarFlags::new();
        for prefix in &self.vars_env {
            flags.vars_env(prefix, environment(prefix)?)?;
        }
        for file in &self.vars_file {
            let (source, bytes) = files.read(file)?;
            flags.vars_file(&source, &bytes)?;
        }
        for assignment in &self.var_file {
            let parts = assignment.split_once('=');
            let Some((name, file)) = parts.filter(|it| !it.0.is_empty() && !it.1.is_empty()) else {
                let problem = "--var-file: a name or a path is missing; write NAME=PATH";
                return Err(Failure::Other(problem.into()));
            };
            // No shell expands the `~` of `--var-file=key=~/key`, so bosh does.
            let at_home = file.strip_prefix("~/").zip(std::env::home_dir());
            let file = at_home.map_or_else(|| file.into(), |(rest, home)| home.join(rest));
            flags.var_file(name, &files.read(&file)?.1)?;
        }
        for assignment in &self.var {
            flags.var(assignment)?;
        }
        Ok(flags)
    }
}

fn environment(prefix: &str) -> Result<Vec<(String, String)>> {
    let prefix = format!("{prefix}_");
    let all = std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into_owned(), value));
    let text = |(name, value): (String, std::ffi::OsString)| match value.into_string() {
        Ok(value) => Ok((name, value)),
        Err(_) => Err(Failure::Other(format!("${name} is not UTF-8 text; encode it in base64"))),
    };
    all.filter(|(name, _)| name.starts_with(&prefix)).map(text).collect()
}
