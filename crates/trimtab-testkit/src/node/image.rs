//! What stands in for a container image.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::{Result, binaries::in_background, error::Action};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Local programs and files that stand in for a container image. See [`Node::add_image`].
///
/// Every image has this machine's `/usr`, and so its shell and core utilities. An image's files
/// are read-only in the container.
///
/// ```no_run
/// # use trimtab_testkit::Image;
/// # async fn test() -> trimtab_testkit::Result<()> {
/// let valkey = Image::conda("valkey-server=9").await?;
/// let broken = Image::host().file("/usr/local/bin/valkey-server", "/bin/false");
/// let app = Image::conda("ruby").await?.file("/app", "tests/app").entrypoint(["/app/run"]);
/// # Ok(())
/// # }
/// ```
///
/// [`Node::add_image`]: crate::Node::add_image
#[derive(Clone, Debug)]
#[must_use]
pub struct Image {
    /// Each path in the container, and its source on this machine.
    pub(super) files: Vec<(PathBuf, PathBuf)>,
    pub(super) entrypoint: Vec<String>,
    /// The default of the variable `PATH`.
    pub(super) path: String,
}

impl Image {
    /// An image with nothing but this machine's shell and utilities.
    pub fn host() -> Self {
        Self { files: Vec::new(), entrypoint: Vec::new(), path: PATH.into() }
    }

    /// An image with a conda-forge package, such as `valkey-server=9`, first on its `PATH`.
    ///
    /// The package is installed once, into the testkit's cache.
    ///
    /// # Errors
    ///
    /// If `spec` is not a package name with an optional version, or cannot be installed.
    pub async fn conda(spec: &str) -> Result<Self> {
        let prefix = install(spec).await?;
        let path = format!("{}:{PATH}", prefix.join("bin").display());
        // Installed programs have their prefix written into them.
        Ok(Self { path, ..Self::host().file(&prefix, &prefix) })
    }

    /// Shows one more conda-forge package at `path`, with its programs in `bin` there.
    ///
    /// # Errors
    ///
    /// As [`conda`](Self::conda).
    pub async fn package(self, path: impl AsRef<Path>, spec: &str) -> Result<Self> {
        let prefix = install(spec).await?;
        Ok(self.file(&prefix, &prefix).file(path, &prefix))
    }

    /// Shows the file or directory `source` of this machine at `path` in the container.
    pub fn file(mut self, path: impl AsRef<Path>, source: impl AsRef<Path>) -> Self {
        self.files.push((path.as_ref().into(), source.as_ref().into()));
        self
    }

    /// Sets the program and first arguments of a container that has no `command`.
    pub fn entrypoint(mut self, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.entrypoint = command.into_iter().map(Into::into).collect();
        self
    }

    /// Fails for a missing source, and makes the others independent of the working directory.
    pub(super) fn resolved(mut self) -> io::Result<Self> {
        for (_, source) in &mut self.files {
            *source = fs::canonicalize(&source).map_err(|why| {
                io::Error::new(why.kind(), format!("{}: {why}", source.display()))
            })?;
        }
        Ok(self)
    }
}

/// Returns the package's prefix.
async fn install(spec: &str) -> Result<PathBuf> {
    let package = spec.to_owned();
    (in_background(move |sources| sources.locate_package(&package)).await)
        .action(format_args!("install {spec:?} from conda-forge"))
}
