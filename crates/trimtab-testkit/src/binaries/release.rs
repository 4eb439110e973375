//! Installing the official releases, verified against their published checksums.

use std::{
    env::consts::{ARCH, OS},
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use sha2::{Digest, Sha256};

use super::{
    Version,
    program::{APISERVER, CONTROLLER_MANAGER, ETCD, KUBECTL, run},
};

pub(super) const ETCD_VERSION: &str = "v3.5.21";

/// The base URLs of the two projects' downloads.
#[derive(Debug)]
pub(super) struct Releases {
    pub(super) kubernetes: String,
    pub(super) etcd: String,
}

impl Releases {
    pub(super) fn official() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io/release".to_owned(),
            etcd: "https://github.com/etcd-io/etcd/releases/download".to_owned(),
        }
    }

    pub(super) fn install(&self, version: Version, prefix: &Path) -> io::Result<()> {
        let arch = architecture()?;
        let bin = prefix.join("bin");
        fs::create_dir_all(&bin)?;
        self.install_kubernetes(version, arch, &bin)?;
        self.install_etcd(arch, &bin)
    }

    fn install_kubernetes(&self, mut version: Version, arch: &str, bin: &Path) -> io::Result<()> {
        if !version.is_exact() {
            let newest = run(&mut curl(&format!("{}/stable-{version}.txt", self.kubernetes)))?;
            version = newest.parse().map_err(io::Error::other)?;
        }
        for program in [APISERVER, CONTROLLER_MANAGER, KUBECTL] {
            let url = format!("{}/v{version}/bin/linux/{arch}/{program}", self.kubernetes);
            let checksum = run(&mut curl(&format!("{url}.sha256")))?;
            download(&url, &checksum, &bin.join(program))?;
            fs::set_permissions(bin.join(program), Permissions::from_mode(0o755))?;
        }
        Ok(())
    }

    fn install_etcd(&self, arch: &str, bin: &Path) -> io::Result<()> {
        let release = format!("{}/{ETCD_VERSION}", self.etcd);
        let directory = format!("etcd-{ETCD_VERSION}-linux-{arch}");
        let name = format!("{directory}.tar.gz");
        let checksums = run(&mut curl(&format!("{release}/SHA256SUMS")))?;
        let checksum = checksums
            .lines()
            .find(|line| line.ends_with(&name))
            .ok_or_else(|| io::Error::other(format!("{release}/SHA256SUMS omits {name}")))?;
        let archive = bin.join(&name);
        download(&format!("{release}/{name}"), checksum, &archive)?;
        run(Command::new("tar")
            .arg("-xzf")
            .arg(&archive)
            .arg("-C")
            .arg(bin)
            .args(["--strip-components=1", &format!("{directory}/{ETCD}")]))?;
        fs::remove_file(archive)
    }
}

pub(super) fn architecture() -> io::Result<&'static str> {
    match (OS, ARCH) {
        ("linux", "x86_64") => Ok("amd64"),
        ("linux", "aarch64") => Ok("arm64"),
        _ => Err(io::Error::other(format!("Kubernetes releases no servers for {OS} on {ARCH}"))),
    }
}

/// curl knows this machine's proxies and certificates, which a client of our own would not.
fn curl(url: &str) -> Command {
    let mut command = Command::new("curl");
    command.args(["--fail", "--silent", "--show-error", "--location", "--proto-redir", "=https"]);
    command.args(["--retry", "2", "--connect-timeout", "20"]);
    command.args(["--speed-limit", "1024", "--speed-time", "60", url]);
    command
}

/// `checksum` is a line as `sha256sum` prints it, with or without the file name.
fn download(url: &str, checksum: &str, to: &Path) -> io::Result<()> {
    run(curl(url).arg("--output").arg(to))?;
    let published = checksum.split_whitespace().next().unwrap_or_default();
    let actual: String =
        Sha256::digest(fs::read(to)?).iter().map(|byte| format!("{byte:02x}")).collect();
    if !actual.eq_ignore_ascii_case(published) {
        let mismatch = format!("{url} has the checksum {actual}, not the published {published}");
        return Err(io::Error::other(mismatch));
    }
    Ok(())
}
