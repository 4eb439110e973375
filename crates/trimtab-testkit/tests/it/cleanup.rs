#![cfg(target_os = "linux")]

use std::{
    env, fs,
    io::{self, BufRead, BufReader, Read},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use trimtab_testkit::{Cluster, eventually};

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

/// Runs itself again as the process that is killed.
#[tokio::test]
async fn a_killed_test_leaves_no_process_and_no_file() -> Result<()> {
    if env::var_os(VICTIM).is_some() {
        let cluster = Cluster::shared().await?;
        println!("\n{VICTIM}={}", cluster.kubeconfig().display());
        io::stdin().read_to_end(&mut Vec::new())?;
        return Ok(());
    }

    let mut victim = Command::new(env::current_exe()?)
        .args(["--exact", "cleanup::a_killed_test_leaves_no_process_and_no_file", "--nocapture"])
        .env(VICTIM, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines().map_while(Result::ok);
    let kubeconfig = lines
        .find_map(|line| Some(line.strip_prefix(VICTIM)?.strip_prefix('=')?.to_owned()))
        .context("the victim started no cluster")?;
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
