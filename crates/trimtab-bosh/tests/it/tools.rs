//! OpenSSL and OpenSSH, as independent judges of what is generated.

use std::io::Write;
use std::process::Command;

use serde_json::Value;
use tempfile::NamedTempFile;
use trimtab_bosh::Vars;

/// Runs `command` with each `{}` replaced by a private file that holds the next of `inputs`.
/// Returns its output, and fails the test unless it succeeds.
#[track_caller]
pub(crate) fn run(command: &str, inputs: &[&Value]) -> String {
    let write = |input: &&Value| {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(input.as_str().unwrap().as_bytes()).unwrap();
        file
    };
    let files: Vec<_> = inputs.iter().map(write).collect();
    let mut paths = files.iter().map(|file| file.path().to_str().unwrap());
    let mut words =
        command.split(' ').map(|word| if word == "{}" { paths.next().unwrap() } else { word });
    let output = Command::new(words.next().unwrap()).args(words).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Checks every certificate and SSH key in `vars`, and returns how many of each there are.
pub(crate) fn verify_all(vars: &Vars) -> (usize, usize) {
    let (mut certificates, mut ssh_keys) = (0, 0);
    for (name, value) in vars.iter() {
        let key = &value["private_key"];
        if let Some(certificate) = value.get("certificate") {
            let verify = "openssl verify -x509_strict -check_ss_sig -partial_chain -CAfile {} {}";
            run(verify, &[&value["ca"], certificate]);
            let certified = run("openssl x509 -noout -pubkey -in {}", &[certificate]);
            assert_eq!(certified, run("openssl rsa -pubout -in {}", &[key]), "{name}");
            certificates += 1;
        } else if let Some(fingerprint) = value["public_key_fingerprint"].as_str() {
            assert_eq!(run("ssh-keygen -y -f {}", &[key]), value["public_key"], "{name}");
            let listed = run("ssh-keygen -l -E md5 -f {}", &[&value["public_key"]]);
            assert!(listed.starts_with(&format!("2048 MD5:{fingerprint} ")), "{listed}");
            ssh_keys += 1;
        }
    }
    (certificates, ssh_keys)
}
