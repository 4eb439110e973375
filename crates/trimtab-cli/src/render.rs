use std::{
    io::{IsTerminal, stdin},
    path::PathBuf,
};

use serde_json::json;
use trimtab::{core::yaml, runtime::Manifests};

use crate::{
    Result,
    output::{self, Format},
};

#[derive(clap::Args)]
pub(crate) struct Files {
    /// Files, folders (read at any depth), or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true, num_args = 1..)]
    paths: Vec<PathBuf>,
    /// Accepted for kubectl's sake: folders are always read at any depth.
    #[arg(short = 'R', long, hide = true)]
    recursive: bool,
}

impl Files {
    pub(crate) fn read(&self) -> Result<Manifests> {
        if self.paths.iter().any(|path| path.as_os_str() == "-") && stdin().is_terminal() {
            output::hint("reading from the terminal; end with Ctrl-D");
        }
        Ok(Manifests::read(&self.paths)?)
    }
}

#[derive(clap::Args)]
pub(crate) struct Render {
    #[command(flatten)]
    files: Files,
    /// YAML documents, or a JSON List
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

impl Render {
    pub(crate) fn run(self) -> Result {
        let manifests = self.files.read()?;
        if self.output == Format::Json {
            let list = json!({"apiVersion": "v1", "kind": "List", "items": manifests.objects()});
            return Ok(self.output.print(&list)?);
        }
        for (at, object) in manifests.objects().iter().enumerate() {
            let separator = if at > 0 { "---\n" } else { "" };
            output::data(&format!("{separator}{}", yaml::to_string(object.value())))?;
        }
        Ok(())
    }
}
