//! Running the programs of one build.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use tokio::{io::AsyncWriteExt, process::Command};

/// A folder such as `target/debug`, with `trimtab` and the examples.
pub(crate) struct Programs(PathBuf);

impl Programs {
    pub(crate) fn new(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    /// `line` is a program and its arguments. It knows no cluster but that of `kubeconfig`.
    pub(crate) fn command(&self, line: &str, kubeconfig: Option<&Path>) -> Result<Command> {
        let mut words = line.split_whitespace();
        let path = match words.next().context("no program is named")? {
            "trimtab" => self.0.join("trimtab"),
            example => self.0.join("examples").join(example),
        };
        ensure!(path.exists(), "{} is not built; run `cargo xtask test`", path.display());
        let mut command = Command::new(path);
        command.args(words).env_clear().kill_on_drop(true);
        command.env("KUBECONFIG", kubeconfig.unwrap_or(Path::new("/dev/null")));
        Ok(command)
    }

    /// What a command that needs no cluster prints.
    pub(crate) async fn print(&self, line: &str) -> Result<String> {
        run(self.command(line, None)?, "", &[0]).await
    }
}

/// Gives the command its input, and returns its output if it exits with one of `codes`.
pub(crate) async fn run(mut command: Command, input: &str, codes: &[i32]) -> Result<String> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn()?;
    let mut pipe = child.stdin.take().context("the program has no standard input")?;
    // A program that ends without reading its input is judged by its exit code.
    let write = async move { pipe.write_all(input.as_bytes()).await.ok() };
    let output = tokio::join!(write, child.wait_with_output()).1?;
    let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let (program, args) = (command.as_std().get_program(), command.as_std().get_args());
    ensure!(
        output.status.code().is_some_and(|code| codes.contains(&code)),
        "{program:?} {:?} ended with {}, not with one of {codes:?}:\n{out}{errors}",
        Vec::from_iter(args),
        output.status
    );
    Ok(out.into_owned())
}
