//! The programs here are shell scripts, and the releases come from a file server on loopback.

use std::{
    fs::Permissions,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    thread,
};

use tempfile::TempDir;

use super::{release::Releases, *};

const ALL: [&str; 4] = [ETCD, APISERVER, CONTROLLER_MANAGER, KUBECTL];

/// Files in a directory, served as releases, and sources that know only that directory.
struct Machine {
    root: TempDir,
    sources: Sources,
}

impl Machine {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let url = serve(root.path().join("www"));
        let sources = Sources {
            assets: Some(root.path().join("assets")),
            path: vec![root.path().join("path")],
            cache: root.path().join("cache"),
            releases: Releases { kubernetes: url.clone(), etcd: url },
        };
        Self { root, sources }
    }

    fn join(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn script(&self, path: &str, text: &str) -> PathBuf {
        let path = self.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // Written by a child, since a file that this process has had open for writing may still be
        // open in a fork made by another test, and cannot be run until that is closed.
        let write = ["-c", r#"printf '#!/bin/sh\n%s\n' "$0" >"$1""#, text];
        run(Command::new("/bin/sh").args(write).arg(&path)).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        path
    }

    fn programs(&self, directory: &str, version: &str) {
        for program in ALL {
            self.script(&format!("{directory}/{program}"), &format!("echo Kubernetes v{version}"));
        }
    }

    /// Returns the directory of the Kubernetes programs.
    fn publish(&self, version: &str) -> String {
        let arch = release::architecture().unwrap();
        let directory = format!("www/v{version}/bin/linux/{arch}");
        self.programs(&directory, version);
        for program in ALL {
            let path = self.join(&format!("{directory}/{program}"));
            fs::write(path.with_extension("sha256"), sha256sum(&path)).unwrap();
        }
        let etcd = format!("etcd-{}-linux-{arch}", release::ETCD_VERSION);
        let release = self.join(&format!("www/{}", release::ETCD_VERSION));
        self.script(&format!("www/{}/{etcd}/etcd", release::ETCD_VERSION), "echo etcd");
        let archive = format!("{etcd}.tar.gz");
        run(Command::new("tar").args(["-czf", &archive, &etcd]).current_dir(&release)).unwrap();
        let sums = format!("00  other.zip\n{}  {archive}\n", sha256sum(&release.join(&archive)));
        fs::write(release.join("SHA256SUMS"), sums).unwrap();
        directory
    }

    fn locate(&self, version: &str) -> Result<Binaries> {
        self.sources.locate(Some(version.parse()?))
    }
}

fn sha256sum(path: &Path) -> String {
    run(Command::new("sha256sum").arg(path)).unwrap()[..64].to_owned()
}

fn serve(root: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let file = fs::read(root.join(&head[0].split(' ').nth(1).unwrap()[1..]));
            let (status, body) = file.map_or((404, Vec::new()), |body| (200, body));
            write!(stream, "HTTP/1.0 {status} X\r\nContent-Length: {}\r\n\r\n", body.len())
                .unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    url
}

#[test]
fn assets_come_first_and_path_fills_their_gaps() {
    let machine = Machine::new();
    machine.programs("assets", "1.31.2");
    machine.programs("path", "1.31.2");
    fs::remove_file(machine.join("assets/kube-controller-manager")).unwrap();
    for binaries in [machine.sources.locate(None).unwrap(), machine.locate("1.31").unwrap()] {
        assert_eq!(binaries.apiserver, machine.join("assets/kube-apiserver"));
        assert_eq!(binaries.controller_manager, machine.join("path/kube-controller-manager"));
    }
}

#[test]
fn the_error_names_every_source_and_what_to_install() {
    let machine = Machine::new();
    machine.programs("assets", "1.31.2");
    let error = machine.locate("1.32.0").unwrap_err().to_string();
    for part in ["kube-apiserver is v1.31.2", "no micromamba", "404", "KUBEBUILDER_ASSETS"] {
        assert!(error.contains(part), "{part:?} is not in {error}");
    }
}

#[test]
fn conda_installs_the_chosen_version_once_however_many_ask() {
    let machine = Machine::new();
    machine.publish("1.32.0");
    machine.programs("packages", "1.32.0");
    let (calls, packages) = (machine.join("calls"), machine.join("packages"));
    let install = format!(r#"echo "$@" >>{calls:?}; mkdir "$8"; cp -R {packages:?} "$8/bin""#);
    machine.script("path/micromamba", &install);

    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| machine.locate("1.32.0").unwrap());
        }
    });
    let calls = fs::read_to_string(calls).unwrap();
    assert_eq!(calls.lines().count(), 1, "{calls}");
    assert!(calls.contains("-c conda-forge") && calls.contains("kubernetes-server=1.32.0"));
}

#[cfg(target_os = "linux")]
#[test]
fn the_newest_official_release_is_installed_where_conda_fails_and_is_then_cached() {
    let machine = Machine::new();
    machine.script("path/conda", "exit 1");
    machine.publish("1.32.7");
    fs::write(machine.join("www/stable-1.32.txt"), "v1.32.7").unwrap();

    let binaries = machine.locate("1.32").unwrap();
    assert_eq!(run(&mut Command::new(&binaries.apiserver)).unwrap(), "Kubernetes v1.32.7\n");
    assert_eq!(run(&mut Command::new(&binaries.etcd)).unwrap(), "etcd\n");
    fs::remove_dir_all(machine.join("www")).unwrap();
    assert_eq!(machine.locate("1.32").unwrap().apiserver, binaries.apiserver);
}

#[cfg(target_os = "linux")]
#[test]
fn a_download_that_does_not_match_its_checksum_is_refused_and_removed() {
    let arch = release::architecture().unwrap();
    let etcd = format!("www/{0}/etcd-{0}-linux-{arch}.tar.gz", release::ETCD_VERSION);
    for corrupt_etcd in [false, true] {
        let machine = Machine::new();
        let kubectl = format!("{}/kubectl", machine.publish("1.32.0"));
        fs::write(machine.join(if corrupt_etcd { &etcd } else { &kubectl }), "corrupt").unwrap();

        let error = machine.locate("1.32.0").unwrap_err().to_string();
        assert!(error.contains("not the published"), "{error}");
        assert!(!machine.join("cache/kubernetes-1.32.0").exists());
    }
}

#[test]
fn an_interrupted_installation_is_not_used() {
    let machine = Machine::new();
    machine.programs("cache/kubernetes-1.32.0/bin", "1.32.0");
    assert!(matches!(machine.locate("1.32.0"), Err(Error::NoBinaries { .. })));
}

#[test]
fn only_release_numbers_are_versions() {
    for (text, version) in [("1.34", "1.34"), ("v1.34.3", "1.34.3"), ("v1.30.1+abc\n", "1.30.1")] {
        assert_eq!(text.parse::<Version>().unwrap().to_string(), version);
    }
    for text in ["", "latest", "1", "2.0", "1.34.3.1", "../1.34"] {
        assert!(matches!(text.parse::<Version>(), Err(Error::Version(_))), "{text}");
    }
}
