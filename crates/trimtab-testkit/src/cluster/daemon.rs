use std::path::PathBuf;

use crate::{
    Result,
    binaries::in_background,
    error::Action,
    process::{Server, Workdir},
};

/// A server that the operator under test talks to, such as a proxy or a database.
///
/// It runs in a temporary directory with an empty environment. Like a control plane, it and its
/// files go when this is dropped or the test process ends, even by `SIGKILL`.
///
/// ```no_run
/// # async fn test() -> trimtab_testkit::Result<()> {
/// let mut caddy = trimtab_testkit::Daemon::install("caddy").await?;
/// caddy.write("caddy.json", r#"{"admin": {"listen": "127.0.0.1:20190"}}"#)?;
/// caddy.start(&["run", "--config", "caddy.json"])?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Daemon {
    // Dropped before its directory.
    server: Server,
    dir: Workdir,
}

impl Daemon {
    /// Finds the program on `PATH` or in the cache, or installs conda-forge's package of that name.
    ///
    /// # Errors
    ///
    /// If it is not there and cannot be installed.
    pub async fn install(name: &'static str) -> Result<Self> {
        Self::install_from(name, name).await
    }

    /// The same, for a program whose package has another name.
    ///
    /// # Errors
    ///
    /// If it is not there and cannot be installed.
    pub async fn install_from(name: &'static str, package: &'static str) -> Result<Self> {
        let program = (in_background(move |sources| sources.locate_program(name, package)).await)
            .action(format_args!("find or install {name}; put it on PATH"))?;
        let dir = Workdir::new().action("make a temporary directory")?;
        Ok(Self { server: Server::new(name, &program, Vec::new(), &dir), dir })
    }

    /// Where the program is.
    pub fn program(&self) -> &std::path::Path {
        &self.server.program
    }

    /// Writes a file into its working directory.
    ///
    /// # Errors
    ///
    /// If the file cannot be written.
    pub fn write(&self, name: &str, contents: &str) -> Result<PathBuf> {
        self.dir.write(name, contents)
    }

    /// Starts it, after killing it if it runs. It does not wait for it to be ready.
    ///
    /// # Errors
    ///
    /// If it cannot be started.
    pub fn start(&mut self, args: &[&str]) -> Result<()> {
        self.server.args = args.iter().map(|arg| (*arg).to_owned()).collect();
        self.server.start(&self.dir)
    }

    /// Kills it.
    pub fn stop(&mut self) {
        self.server.stop();
    }

    /// What it has printed since it was last started.
    pub fn log(&self) -> String {
        self.server.log()
    }
}
