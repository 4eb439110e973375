//! cf-deployment, and the test cases that it ships for its ops files.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::Value;
use trimtab_bosh::{
    Error, Interpolated, JobSpecs, Links, Manifest, Ops, Template, VarFlags, Vars, names,
};

use crate::tools::verify_all;

const SUITES: [(&str, &str); 6] = [
    ("standard_test", "operations"),
    ("addons_test", "operations/addons"),
    ("backup_and_restore_test", "operations/backup-and-restore"),
    ("experimental_test", "operations/experimental"),
    ("test_test", "operations/test"),
    ("iaas_test", "iaas-support/softlayer"),
];

/// Cases that interpolate but cannot be deployed: two use a release that they do not list, and
/// one gives two stemcells the same alias.
const INCOMPLETE: [&str; 3] =
    ["enable-nfs-test-server.yml", "enable-smb-test-server.yml", "fips-stemcell.yml"];

static BASE: LazyLock<Template> = LazyLock::new(|| {
    Template::parse("cf-deployment.yml", &fs::read(corpus("cf-deployment.yml")).unwrap()).unwrap()
});

static STORE: LazyLock<Vars> =
    LazyLock::new(|| BASE.generate(&flags().over(Vars::new()).unwrap()).unwrap());

fn corpus(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("TRIMTAB_CORPUS").unwrap()).join("cf-deployment").join(path)
}

fn flags() -> VarFlags {
    let mut flags = VarFlags::new();
    flags.var("system_domain=foo.bar.com").unwrap();
    flags
}

fn interpolate(folder: &Path, name: &str, case: &Value) -> Result<Interpolated, Error> {
    let list =
        |key: &str| case[key].as_array().into_iter().flatten().map(|item| item.as_str().unwrap());
    let read = |file: &str| fs::read(folder.join(file)).unwrap();
    let mut template = BASE.clone();
    for file in list("ops").chain(case["ops"].is_null().then_some(name)) {
        template = template.apply(&Ops::parse(file, &read(file))?)?;
    }
    let mut flags = flags();
    for assignment in list("vars") {
        flags.var(assignment)?;
    }
    for file in list("varsfiles") {
        flags.vars_file(file, &read(file))?;
    }
    let mut vars = flags.over(STORE.clone())?;
    vars.merge(template.generate(&vars)?);
    let result = template.interpolate(&vars)?;
    result.require_all_found()?;
    names::variables("cf", &template)?;
    if INCOMPLETE.contains(&name) {
        assert!(Manifest::new(&result).is_err(), "{name}");
    } else {
        Links::resolve(&Manifest::new(&result)?, &JobSpecs::new(), "cf", "default")?;
    }
    Ok(result)
}

#[test]
#[ignore = "needs TRIMTAB_CORPUS"]
fn all_138_cases_of_cf_deployment_pass() {
    let (mut passed, mut validated, mut failures) = (0, 0, Vec::new());
    for (suite, folder) in SUITES {
        let cases =
            fs::read_to_string(corpus(&format!("units/tests/{suite}/operations.yml"))).unwrap();
        for (name, case) in crate::value(&cases).as_object().unwrap() {
            let result = match interpolate(&corpus(folder), name, case) {
                Ok(result) => result,
                Err(error) => {
                    failures.push(format!("{suite}/{name}: {error}"));
                    continue;
                }
            };
            if let Some(path) = case["pathvalidator"]["path"].as_str() {
                let printed = result.print(&path.parse().unwrap()).unwrap();
                assert_eq!(printed.trim_end(), case["pathvalidator"]["expectedvalue"], "{name}");
                validated += 1;
            }
            passed += 1;
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert_eq!((passed, validated), (138, 5));
}

#[test]
#[ignore = "needs TRIMTAB_CORPUS"]
fn cf_deployment_has_15_services_and_2_errands() {
    let result = BASE.interpolate(&flags().over(STORE.clone()).unwrap()).unwrap();
    assert!(crate::value(&result.to_yaml()) == *result.value());
    let manifest = Manifest::new(&result).unwrap();
    assert_eq!((manifest.groups.len(), manifest.stages().concat().len()), (17, 15));
    let has_agent = |group: &&trimtab_bosh::InstanceGroup| {
        group.jobs.iter().any(|job| job.name == "loggregator_agent")
    };
    assert_eq!(manifest.groups.iter().filter(has_agent).count(), 16);

    let links = Links::resolve(&manifest, &JobSpecs::new(), "cf", "default").unwrap();
    let (_, doppler) =
        links.consumed_by("log-api", "loggregator_trafficcontroller").next().unwrap();
    assert_eq!(
        (doppler.address.as_deref(), doppler.instances.len()),
        (Some("cf-doppler.default.svc"), 3)
    );
}

#[test]
#[ignore = "needs TRIMTAB_CORPUS, openssl and ssh-keygen"]
fn every_credential_of_cf_deployment_verifies() {
    assert_eq!(STORE.iter().count(), 132);
    assert_eq!(verify_all(&STORE), (92, 1));
}
