//! The order of events.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use kube::{Api, CustomResourceExt};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use trimtab_testkit::{Cluster, Request, Seed, Tap};

use super::{
    census::{Census, check_deletes},
    journal::{Journal, Reader},
    memory::{self, Memory},
    model::Model,
    proxy,
    replicas::{Replica, Replicas},
    shop::Shop,
    store::Store,
    user::User,
    weather::Weather,
    witness::Witness,
};

/// The time between two actions of the user.
const PACE: Duration = Duration::from_millis(250);
/// How long the operator has to put everything right, once it is left alone.
const PATIENCE: Duration = Duration::from_secs(240);
const POLL: Duration = Duration::from_secs(1);
/// How long the operator must write nothing at the end.
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Upset {
    KillLeader,
    TerminateLeader,
    RestartServer,
    KillStandby,
    TerminateStandby,
}

const SEVERE: [Upset; 3] = [Upset::KillLeader, Upset::RestartServer, Upset::TerminateLeader];
const MILD: [Upset; 2] = [Upset::KillStandby, Upset::TerminateStandby];

struct Soak {
    replicas: Replicas,
    cluster: Cluster,
    tap: Tap,
    store: Store,
    user: User,
    weather: Weather,
    witness: Witness,
    census: Census,
    reader: Reader,
    actions: Journal,
    requests: Journal,
    logs: PathBuf,
    upsets: BTreeMap<Upset, usize>,
}

pub(crate) async fn run(duration: Duration, parents: usize, seed: Seed, logs: &Path) -> Result<()> {
    let mut soak = Soak::new(seed, logs).await?;
    let client = soak.tap.client_in(&soak.user.model.home);
    let _proxy = proxy::serve(client, &logs.join("kubeconfig")).await?;
    let result = soak.play(duration, parents).await;
    soak.drain()?;
    result
}

impl Soak {
    async fn new(seed: Seed, logs: &Path) -> Result<Self> {
        let cluster = Cluster::start().await?;
        cluster.install_crd(Shop::crd()).await?;
        cluster.refresh_garbage_collector().await?;
        let (home, far) = (cluster.namespace().await?, cluster.namespace().await?);
        let (tap, store) = (cluster.tap(), Store(cluster.client()));
        let actions = Journal::create(logs, "actions")?;
        Ok(Self {
            replicas: Replicas::new(Api::namespaced(cluster.client(), &home), logs),
            witness: Witness::start(&cluster.client(), &home, logs)?,
            weather: Weather::new(tap.clone(), actions.clone(), seed),
            user: User::new(
                Model { home, far, ..Model::default() },
                store.clone(),
                actions.clone(),
                Rng::with_seed(seed.0),
            ),
            census: Census::default(),
            reader: Reader::default(),
            requests: Journal::create(logs, "requests")?,
            logs: logs.to_owned(),
            upsets: BTreeMap::new(),
            cluster,
            tap,
            store,
            actions,
        })
    }

    async fn play(&mut self, duration: Duration, parents: usize) -> Result<()> {
        self.replicas.supervise()?;
        self.user.populate(parents).await?;
        self.settle().await?;

        let actions = (duration / 12).min(Duration::from_secs(30)).div_duration_f64(PACE) as usize;
        let (start, mut memory, mut round) = (Instant::now(), Memory::default(), 0);
        while start.elapsed() < duration || memory.rounds() < memory::ROUNDS {
            let is_severe = round < SEVERE.len() || start.elapsed() < duration * 2 / 5;
            let upsets = if is_severe { &SEVERE[..] } else { &MILD };
            let upset = upsets[round % upsets.len()];
            round += 1;
            self.actions.note(format_args!("round {round}"))?;
            self.torment(actions, upset).await.with_context(|| format!("in round {round}"))?;
            let calm = Instant::now();
            self.settle().await.with_context(|| format!("after round {round}"))?;
            let calm = calm.elapsed().as_secs();

            let leader = self.leader().await?;
            println!(
                "{:>5} s  round {round}, {upset:?}: {} objects in order after {calm} s; {} has {:.1} MiB",
                start.elapsed().as_secs(),
                self.census.keys().count(),
                leader.name,
                memory::mebibytes(memory::resident(&leader)?),
            );
            if !is_severe {
                memory.record(&leader)?;
            }
        }
        self.check_silence(parents).await.context("at the end")?;
        let memory = memory.judge()?;

        println!("Passed: {} actions in {round} rounds.", round * actions);
        println!("  Upsets:  {:?}; {} replicas started", self.upsets, self.replicas.started);
        println!("  Faults:  {}", self.weather.summary());
        println!(
            "  Secrets: none in {} KiB of logs, events and status",
            self.reader.bytes() / 1024
        );
        println!("  Memory:  {memory}");
        println!(
            "  Quiet:   no write in {SILENCE:?}, nor from a new leader's pass over each parent"
        );
        Ok(())
    }

    async fn torment(&mut self, actions: usize, upset: Upset) -> Result<()> {
        let mut pace = interval(PACE);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for action in 0..actions {
            self.weather.worsen()?;
            // Without a pause, so that the upset finds passes under way.
            if !(actions / 2 - 5..=actions / 2).contains(&action) {
                pace.tick().await;
            }
            self.user.act().await?;
            if action == actions / 2 {
                self.upset(upset).await?;
            }
            self.keep_watch()?;
        }
        self.user.mend().await?;
        self.weather.clear()
    }

    async fn upset(&mut self, upset: Upset) -> Result<()> {
        self.actions.note(format_args!("{upset:?}"))?;
        *self.upsets.entry(upset).or_default() += 1;
        let leader = self.leader().await?;
        let (victim, signal) = match upset {
            Upset::KillLeader => (leader, "KILL"),
            Upset::TerminateLeader => (leader, "TERM"),
            Upset::KillStandby => (self.replicas.standby(&leader)?, "KILL"),
            Upset::TerminateStandby => (self.replicas.standby(&leader)?, "TERM"),
            Upset::RestartServer => {
                self.cluster.restart_apiserver().await?;
                // Until it has reconnected, it would miss a parent that a namesake replaces.
                return Ok(self.cluster.refresh_garbage_collector().await?);
            }
        };
        let end = self.replicas.kill(&victim, signal).await?;
        // A standby may be too young to handle the signal.
        ensure!(end.success() || upset != Upset::TerminateLeader, "{} failed: {end}", victim.name);
        Ok(self.actions.note(format_args!("{} has ended: {end}", victim.name))?)
    }

    /// Waits until the cluster is as the model says, and begins the next round.
    async fn settle(&mut self) -> Result<()> {
        self.await_order().await?;
        check_deletes(&self.user.model, &self.drain()?)?;
        self.reader.check(&self.logs)?;
        let bequeathed = self.census.keys().filter(|it| self.user.model.bequeathed.contains(it));
        self.user.tidy(bequeathed.cloned().collect()).await
    }

    async fn await_order(&mut self) -> Result<()> {
        let start = Instant::now();
        loop {
            sleep(POLL.max(start.elapsed() / 5)).await;
            self.keep_watch()?;
            self.user.catch_up().await?;
            let left = self.census.take(&self.store, &self.user.model).await?;
            if left.is_empty() {
                return Ok(());
            }
            ensure!(
                start.elapsed() < PATIENCE,
                "{} things are still wrong after {PATIENCE:?}:\n  {}",
                left.len(),
                left[..left.len().min(20)].join("\n  ")
            );
        }
    }

    /// Nothing may be written by the leader, nor by a successor that passes over every parent.
    async fn check_silence(&mut self, parents: usize) -> Result<()> {
        // A watch that backs off may yet bring old news, and a pass its event.
        sleep(SILENCE).await;
        self.settle().await?;
        sleep(SILENCE).await;
        self.upset(Upset::TerminateLeader).await?;
        let start = Instant::now();
        while self.leader().await?.passes()? < parents {
            ensure!(start.elapsed() < PATIENCE, "the new leader has not passed over each parent");
            sleep(POLL).await;
        }
        self.await_order().await?;
        let writes: Vec<_> = self.drain()?.into_iter().filter(Request::is_write).collect();
        if let Some(first) = writes.first() {
            bail!("the operator is not quiet: {} writes, first `{first}`", writes.len());
        }
        self.reader.check(&self.logs)
    }

    fn keep_watch(&mut self) -> Result<()> {
        self.witness.check()?;
        self.replicas.supervise()
    }

    /// Waits for a leader.
    async fn leader(&mut self) -> Result<Replica> {
        let start = Instant::now();
        loop {
            self.keep_watch()?;
            if let Some(leader) = self.replicas.leader().await {
                return Ok(leader);
            }
            ensure!(start.elapsed() < PATIENCE, "no replica leads");
            sleep(POLL).await;
        }
    }

    /// Moves the replicas' requests from the tap to the logs.
    fn drain(&self) -> Result<Vec<Request>> {
        let requests = self.tap.requests();
        self.tap.clear();
        for request in requests.iter().filter(|it| it.resource != "leases") {
            self.requests.note(request)?;
        }
        Ok(requests)
    }
}
