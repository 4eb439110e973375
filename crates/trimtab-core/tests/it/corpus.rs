use std::fs;
use std::path::{Path, PathBuf};

use trimtab_core::{manifest, yaml};

fn corpus(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("TRIMTAB_CORPUS").unwrap()).join(path)
}

/// Counts the objects below `path`, and checks that each file survives being written again.
fn count_objects(path: &Path) -> usize {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .map(|entry| count_objects(&entry.unwrap().path()))
            .sum();
    }
    let (name, bytes) = (path.display().to_string(), fs::read(path).unwrap());
    for document in yaml::parse(&name, &bytes).unwrap() {
        let again = yaml::parse(&name, yaml::to_string(&document.value).as_bytes()).unwrap();
        assert!(again[0].value == document.value, "{name}:{}", document.line);
    }
    manifest::parse(&name, &bytes).unwrap().len()
}

#[test]
#[ignore = "needs TRIMTAB_CORPUS"]
fn kube_prometheus_holds_131_objects() {
    assert_eq!(count_objects(&corpus("kube-prometheus/manifests")), 131);
}

#[test]
#[ignore = "needs TRIMTAB_CORPUS"]
fn online_boutique_holds_35_objects() {
    assert_eq!(count_objects(&corpus("online-boutique/release")), 35);
}
