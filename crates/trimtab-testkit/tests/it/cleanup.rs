#![cfg(target_os = "linux")]

use std::{
    env, fs,
    io::{self, BufRead, BufReader, Read},
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use serde_json::json;
use trimtab_testkit::{Cluster, eventually};

use crate::programs::{Programs, shell};

const VICTIM: &str = "TESTKIT_VICTIM";

/// The processes that work in `directory`: the servers and their supervisors.
fn processes_in(directory: &Path) -> Vec<String> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path());
    // The link of a removed directory has a suffix, so this compares text.
    let inside = |cwd: &Path| cwd.to_string_lossy().starts_with(&*directory.to_string_lossy());
    processes
        .filter(|process| fs::read_link(process.join("cwd")).is_ok_and(|cwd| inside(&cwd)))
        .filter_map(|process| fs::read_to_string(process.join("comm")).ok())
        .collect()
}

/// The processes with `word` in their command line.
fn processes_with(word: &str) -> Vec<String> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let lines = processes.filter_map(|it| fs::read_to_string(it.path().join("cmdline")).ok());
    lines.filter(|line| line.contains(word)).collect()
}

/// Runs a test again as the process to be killed, and returns what that prints after `VICTIM=`.
fn start_victim(test: &str, value: &str, tmp: &Path) -> Result<(Child, String)> {
    let mut victim = Command::new(env::current_exe()?)
        .args(["--exact", test, "--nocapture"])
        .env(VICTIM, value)
        .env("TMPDIR", tmp)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines =
        BufReader::new(victim.stdout.take().context("no pipe")?).lines().map_while(Result::ok);
    let printed = lines
        .find_map(|line| Some(line.strip_prefix(VICTIM)?.strip_prefix('=')?.to_owned()))
        .context("the victim started no cluster")?;
    Ok((victim, printed))
}

#[tokio::test]
async fn a_killed_test_leaves_nothing_of_its_containers() -> Result<()> {
    if let Ok(marker) = env::var(VICTIM) {
        let test = Programs::new().await?;
        // It ignores SIGTERM, leaves its session, and makes a read-only directory.
        let script = format!(
            "trap '' TERM; mkdir -p /data/a/b; chmod 500 /data/a
             setsid sh -c 'while :; do sleep 1; done' {marker} & echo up; wait"
        );
        let mut spec = shell(&script);
        spec["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
        spec["volumes"] = json!([{"name": "data", "emptyDir": {}}]);
        test.pod("running", spec.clone()).await?;
        test.logged("running", "up").await;
        // The kill finds these in the middle of their start.
        for index in 0..20 {
            test.pod(&format!("starting-{index}"), spec.clone()).await?;
        }
        println!("\n{VICTIM}=");
        io::stdin().read_to_end(&mut Vec::new())?;
        return Ok(());
    }

    let (marker, tmp) = (format!("marker-{:x}", fastrand::u64(..)), tempfile::tempdir()?);
    let test = "cleanup::a_killed_test_leaves_nothing_of_its_containers";
    let (mut victim, _) = start_victim(test, &marker, tmp.path())?;
    assert!(!processes_with(&marker).is_empty());

    victim.kill()?;
    victim.wait()?;
    eventually("the clean-up", || async {
        match (processes_with(&marker), fs::read_dir(&tmp).unwrap().count()) {
            (processes, 0) if processes.is_empty() => Ok(()),
            left => Err(format!("{left:?}")),
        }
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_dropped_cluster_takes_its_containers_along() -> Result<()> {
    let marker = format!("marker-{:x}", fastrand::u64(..));
    let test = Programs::on(Cluster::start().await?).await?;
    test.pod("app", shell(&format!("echo {marker}; sleep 600; :"))).await?;
    test.logged("app", &marker).await;
    assert!(!processes_with(&marker).is_empty());

    drop(test);
    eventually("the clean-up", || async { processes_with(&marker).pop().map_or(Ok(()), Err) })
        .await;
    Ok(())
}

/// Runs itself again as the process that is killed.
#[tokio::test]
async fn a_killed_test_leaves_no_process_and_no_file() -> Result<()> {
    if env::var_os(VICTIM).is_some() {
        let cluster = Cluster::shared().await?;
        println!("\n{VICTIM}={}", cluster.kubeconfig().display());
        io::stdin().read_to_end(&mut Vec::new())?;
        return Ok(());
    }

    let test = "cleanup::a_killed_test_leaves_no_process_and_no_file";
    let (mut victim, kubeconfig) = start_victim(test, "1", &env::temp_dir())?;
    let directory = Path::new(&kubeconfig).parent().unwrap().canonicalize()?;
    let running = processes_in(&directory).concat();
    for server in ["etcd", "kube-apiserver", "kube-controller"] {
        assert!(running.contains(server), "{server} is not among {running}");
    }

    victim.kill()?;
    victim.wait()?;
    eventually("the clean-up", || async {
        match (processes_in(&directory), directory.exists()) {
            (processes, false) if processes.is_empty() => Ok(()),
            left => Err(format!("{left:?}")),
        }
    })
    .await;
    Ok(())
}
