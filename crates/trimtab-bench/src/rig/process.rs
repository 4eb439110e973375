//! Finding programs, and what Linux knows about their processes.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// `USER_HZ`, which is part of Linux's ABI.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) cpu_seconds: f64,
    pub(crate) peak_bytes: u64,
}

impl Usage {
    pub(super) fn of(pid: u32) -> Result<Self> {
        let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
        let usage = || {
            let (stat, status) = (read("stat")?, read("status")?);
            // The name before these fields may hold spaces.
            let fields = stat.rsplit_once(')')?.1.split_whitespace();
            let ticks: Option<f64> = fields.skip(11).take(2).map(|it| it.parse::<f64>().ok()).sum();
            let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
            let kibibytes: u64 = peak.split_whitespace().next()?.parse().ok()?;
            // Each thread's time is known to the nanosecond, but only while the thread lives.
            let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?;
            let nanoseconds = threads.filter_map(|thread| {
                let times = fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
                times.split(' ').next()?.parse::<f64>().ok()
            });
            let cpu_seconds = (ticks? / TICKS_PER_SECOND).max(nanoseconds.sum::<f64>() / 1e9);
            Some(Self { cpu_seconds, peak_bytes: kibibytes * 1024 })
        };
        usage().with_context(|| format!("cannot read /proc/{pid}; has that process ended?"))
    }
}

/// The process that runs `program` in `dir`, a directory that is private to one control plane.
pub(super) fn find(program: &str, dir: &Path) -> Result<u32> {
    let dir = dir.canonicalize()?;
    let pids = fs::read_dir("/proc").context("the benchmark needs Linux's /proc")?;
    pids.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .find(|pid: &u32| {
            let link = |name: &str| fs::read_link(format!("/proc/{pid}/{name}"));
            link("cwd").is_ok_and(|cwd| cwd == dir)
                && link("exe").is_ok_and(|exe| exe.ends_with(program))
        })
        .with_context(|| format!("no {program} runs in {}", dir.display()))
}

/// A program that was built along with this one.
pub(crate) fn program(name: &str) -> Result<PathBuf> {
    let path = env::current_exe()?.with_file_name(name);
    ensure!(path.exists(), "{} is missing; `cargo xtask bench` builds it", path.display());
    Ok(path)
}
