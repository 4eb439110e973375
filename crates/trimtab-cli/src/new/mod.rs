//! `trimtab new`: a project for an operator, from the folder `template`.

mod names;
mod source;

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use self::{names::Names, source::Source};
use crate::{Failure, Result, output};

/// The Rust files are the example `tutorial`, so they are compiled and tested as they are.
const FILES: [(&str, &str); 12] = [
    ("Cargo.toml", include_str!("../../template/Cargo.toml.in")),
    ("src/main.rs", include_str!("../../template/src/main.rs")),
    ("src/resource.rs", include_str!("../../template/src/resource.rs")),
    ("src/children.rs", include_str!("../../template/src/children.rs")),
    ("src/tests.rs", include_str!("../../template/src/tests.rs")),
    ("sample.yaml", include_str!("../../template/sample.yaml")),
    ("README.md", include_str!("../../template/README.md")),
    ("Dockerfile", include_str!("../../template/Dockerfile")),
    ("rustfmt.toml", include_str!("../../template/rustfmt.toml")),
    (".dockerignore", include_str!("../../template/dockerignore")),
    (".gitignore", include_str!("../../template/gitignore")),
    (".github/workflows/ci.yml", include_str!("../../template/ci.yml")),
];

#[derive(clap::Args)]
pub(crate) struct New {
    /// The name of the operator, of its package and of its folder, such as kilns
    name: String,
    /// Where trimtab's crates come from: a checkout, or the URL of a git repository
    #[arg(long, value_name = "PATH|URL")]
    trimtab: String,
    /// The kind of its custom resource [default: from the name, such as Kiln]
    #[arg(long)]
    kind: Option<String>,
    /// The API group of that kind
    #[arg(long, default_value = names::GROUP)]
    group: String,
}

impl New {
    pub(crate) fn run(self) -> Result {
        let code = FILES.iter().filter(|(path, _)| path.ends_with(".rs")).map(|(_, text)| *text);
        let names = Names::new(&self.name, self.kind, &self.group, &String::from_iter(code));
        let names = names.map_err(Failure::Other)?;
        let source = Source::new(&self.trimtab).map_err(Failure::Other)?;
        let words = Vec::from_iter(names.words().into_iter().chain(source.words()));

        let folder = Path::new(&self.name);
        let files = FILES.map(|(path, text)| (folder.join(path), fill(text, &words)));
        if let Some((path, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
            return Err(Failure::Other(format!(
                "{} exists, so nothing is written; choose another name, or move it away",
                path.display()
            )));
        }
        for (path, text) in &files {
            create(path, text).map_err(|error| {
                let path = path.display();
                Failure::Other(format!("cannot write {path}: {error}; run this in a folder that you may write, and that has no file called {}", self.name))
            })?;
        }
        let Names { operator, kind, group } = &names;
        let made = format!("Made {operator}, an operator for the kind {kind} in {group}.");
        Ok(output::data(&format!("{made} Next:\n\n  cd {operator}\n  cargo test\n"))?)
    }
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create_new(path)?.write_all(text.as_bytes())
}

/// Replaces `words` in one pass, so that no replacement is read again, and drops the manual's anchors.
fn fill(template: &str, words: &[(&str, String)]) -> String {
    let lines = template.split_inclusive('\n').filter(|line| !line.starts_with("// ANCHOR"));
    let (template, mut filled) = (String::from_iter(lines), String::new());
    let mut rest = template.as_str();
    // Of two that start at one place, the earlier in `words`.
    while let Some((at, (word, with))) =
        words.iter().filter_map(|it| Some((rest.find(it.0)?, it))).min_by_key(|(at, _)| *at)
    {
        filled.extend([&rest[..at], with]);
        rest = &rest[at + word.len()..];
    }
    filled + rest
}
