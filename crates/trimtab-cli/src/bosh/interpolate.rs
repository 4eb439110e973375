use trimtab::bosh;

use super::inputs::Inputs;
use crate::{Result, output};

#[derive(clap::Args)]
pub(crate) struct Interpolate {
    #[command(flatten)]
    inputs: Inputs,
    /// Fail if a variable has no value
    #[arg(long)]
    var_errs: bool,
    /// Fail if a variable is not used
    #[arg(long)]
    var_errs_unused: bool,
    /// Print only the value at this path, such as /instance_groups/name=web/instances
    #[arg(long, value_name = "OP-PATH")]
    path: Option<String>,
}

impl Interpolate {
    pub(crate) fn run(self) -> Result {
        let path: Option<bosh::Path> = self.path.as_deref().map(str::parse).transpose()?;
        let result = self.inputs.interpolate()?;
        if self.var_errs {
            result.require_all_found()?;
        }
        if self.var_errs_unused {
            result.require_all_used()?;
        }
        let text = path.map_or_else(|| Ok(result.to_yaml()), |path| result.print(&path))?;
        Ok(output::data(&text)?)
    }
}
