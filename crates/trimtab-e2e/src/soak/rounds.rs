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
use trimtab::provider::ProviderConfig;
use trimtab_testkit::{Cluster, Request, Seed, Tap};

use super::{
    admin::Admin,
    compare::{Comparison, check_deletes},
    faults::Faults,
    journal::{Journal, Reader},
    kiosk::Kiosk,
    memory::{self, Sample},
    model::Model,
    observer::Observer,
    proxy,
    replicas::{Replica, Replicas},
    shop::Shop,
    store::Store,
    user::User,
};

/// The time between two actions of the user.
const PACE: Duration = Duration::from_millis(250);
/// The administrator acts once in this many actions of the user.
const ADMIN_EVERY: usize = 4;
/// How long the operator has to put everything right, once it is left alone.
const TIMEOUT: Duration = Duration::from_secs(240);
const POLL: Duration = Duration::from_secs(1);
/// How long the operator must write nothing at the end.
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Disruption {
    KillLeader,
    TerminateLeader,
    RestartServer,
    KillStandby,
    TerminateStandby,
}

const SEVERE: [Disruption; 3] =
    [Disruption::KillLeader, Disruption::RestartServer, Disruption::TerminateLeader];
const MILD: [Disruption; 2] = [Disruption::KillStandby, Disruption::TerminateStandby];

struct Soak {
    replicas: Replicas,
    cluster: Cluster,
    tap: Tap,
    store: Store,
    user: User,
    admin: Admin,
    faults: Faults,
    observer: Observer,
    comparison: Comparison,
    reader: Reader,
    actions: Journal,
    requests: Journal,
    logs: PathBuf,
    disruptions: BTreeMap<Disruption, usize>,
}

pub(crate) async fn run(duration: Duration, parents: usize, seed: Seed, logs: &Path) -> Result<()> {
    let mut soak = Soak::new(seed, logs).await?;
    let client = soak.tap.client_in(&soak.user.model.home);
    let _proxy = proxy::serve(client, &logs.join("kubeconfig")).await?;
    let result = soak.play(duration, parents).await;
    soak.log_requests()?;
    result
}

impl Soak {
    async fn new(seed: Seed, logs: &Path) -> Result<Self> {
        let cluster = Cluster::start().await?;
        for crd in [Shop::crd(), Kiosk::crd(), ProviderConfig::crd()] {
            cluster.install_crd(crd).await?;
        }
        cluster.refresh_garbage_collector().await?;
        let (home, far) = (cluster.namespace().await?, cluster.namespace().await?);
        let (tap, store) = (cluster.tap(), Store(cluster.client()));
        let actions = Journal::create(logs, "actions")?;
        Ok(Self {
            replicas: Replicas::new(Api::namespaced(cluster.client(), &home), logs),
            observer: Observer::start(&store, &home, logs)?,
            faults: Faults::new(tap.clone(), actions.clone(), seed),
            user: User::new(
                Model { home, far, ..Model::default() },
                store.clone(),
                actions.clone(),
                Rng::with_seed(seed.0),
            ),
            admin: Admin::new(store.clone(), actions.clone(), Rng::with_seed(!seed.0)),
            comparison: Comparison::default(),
            reader: Reader::default(),
            requests: Journal::create(logs, "requests")?,
            logs: logs.to_owned(),
            disruptions: BTreeMap::new(),
            cluster,
            tap,
            store,
            actions,
        })
    }

    async fn play(&mut self, duration: Duration, parents: usize) -> Result<()> {
        self.replicas.supervise()?;
        self.user.populate(parents).await?;
        self.admin.populate(&mut self.user.model).await?;
        self.settle().await?;

        let actions = (duration / 12).min(Duration::from_secs(30)).div_duration_f64(PACE) as usize;
        let (start, mut memory, mut round) = (Instant::now(), Vec::new(), 0);
        while start.elapsed() < duration || memory.len() < memory::ROUNDS {
            let is_severe = round < SEVERE.len() || start.elapsed() < duration * 2 / 5;
            let disruptions = if is_severe { &SEVERE[..] } else { &MILD };
            let disruption = disruptions[round % disruptions.len()];
            round += 1;
            self.actions.note(format_args!("round {round}"))?;
            self.act_under_faults(actions, disruption)
                .await
                .with_context(|| format!("in round {round}"))?;
            let recovery = Instant::now();
            self.settle().await.with_context(|| format!("after round {round}"))?;
            let recovery = recovery.elapsed().as_secs();

            let leader = self.leader().await?;
            let resident = memory::resident(leader.id)?;
            println!(
                "{:>5} s  round {round}, {disruption:?}: {} objects in order after {recovery} s; {} has {:.1} MiB",
                start.elapsed().as_secs(),
                self.comparison.keys().count(),
                leader.name,
                memory::mebibytes(resident),
            );
            if !is_severe {
                let tenants_deleted = self.admin.tenants_deleted;
                memory.push(Sample { leader: leader.name, resident, tenants_deleted });
            }
        }
        self.check_silence().await.context("at the end")?;
        let memory = memory::check(&memory)?;

        println!("Passed: {} actions in {round} rounds.", round * actions);
        println!(
            "  Signals and restarts: {:?}; {} replicas started",
            self.disruptions, self.replicas.started
        );
        println!(
            "  Tenants: {} deleted, {} moves of a Kiosk",
            self.admin.tenants_deleted, self.admin.kiosks_moved
        );
        println!("  Faults:  {}", self.faults.summary());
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

    async fn act_under_faults(&mut self, actions: usize, disruption: Disruption) -> Result<()> {
        let mut pace = interval(PACE);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for action in 0..actions {
            self.faults.inject()?;
            // Without a pause, so that the disruption finds passes under way.
            if !(actions / 2 - 5..=actions / 2).contains(&action) {
                pace.tick().await;
            }
            self.user.act().await?;
            if action % ADMIN_EVERY == 0 {
                self.admin.act(&mut self.user.model).await?;
            }
            if action == actions / 2 {
                self.disruption(disruption).await?;
            }
            self.supervise()?;
        }
        self.user.fix_invalid().await?;
        self.faults.clear()
    }

    async fn disruption(&mut self, disruption: Disruption) -> Result<()> {
        self.actions.note(format_args!("{disruption:?}"))?;
        *self.disruptions.entry(disruption).or_default() += 1;
        let leader = self.leader().await?;
        let (target, signal) = match disruption {
            Disruption::KillLeader => (leader, "KILL"),
            Disruption::TerminateLeader => (leader, "TERM"),
            Disruption::KillStandby => (self.replicas.standby(&leader)?, "KILL"),
            Disruption::TerminateStandby => (self.replicas.standby(&leader)?, "TERM"),
            Disruption::RestartServer => {
                self.cluster.restart_apiserver().await?;
                // Until it has reconnected, it would miss a parent that a namesake replaces.
                return Ok(self.cluster.refresh_garbage_collector().await?);
            }
        };
        let end = self.replicas.kill(&target, signal).await?;
        // A standby may be too young to handle the signal.
        ensure!(
            end.success() || disruption != Disruption::TerminateLeader,
            "{} failed: {end}",
            target.name
        );
        Ok(self.actions.note(format_args!("{} has ended: {end}", target.name))?)
    }

    /// Waits until the cluster is as the model says, and begins the next round.
    async fn settle(&mut self) -> Result<()> {
        self.await_order().await?;
        check_deletes(&self.user.model, &self.log_requests()?)?;
        self.reader.check(&self.logs)?;
        let orphaned = self.comparison.keys().filter(|it| self.user.model.orphaned.contains(it));
        self.user.tidy(orphaned.cloned().collect()).await
    }

    async fn await_order(&mut self) -> Result<()> {
        let start = Instant::now();
        loop {
            sleep(POLL.max(start.elapsed() / 5)).await;
            self.supervise()?;
            self.user.create_postponed().await?;
            let mut left = self.comparison.run(&self.store, &self.user.model).await?;
            if left.is_empty() {
                let (held, wanted) =
                    (self.leader().await?.tenants()?, self.user.model.tenants.len());
                left.extend(
                    (held != wanted).then(|| {
                        format!("the leader holds {held} reconcilers for {wanted} tenants")
                    }),
                );
            }
            if left.is_empty() {
                return Ok(());
            }
            ensure!(
                start.elapsed() < TIMEOUT,
                "{} differences remain after {TIMEOUT:?}:\n  {}",
                left.len(),
                left[..left.len().min(20)].join("\n  ")
            );
        }
    }

    /// Nothing may be written by the leader, nor by a successor that passes over every parent.
    async fn check_silence(&mut self) -> Result<()> {
        // A watch that backs off may yet bring old news, and a pass its event.
        sleep(SILENCE).await;
        self.settle().await?;
        sleep(SILENCE).await;
        self.disruption(Disruption::TerminateLeader).await?;
        let start = Instant::now();
        let parents = self.user.model.shops.len() + self.user.model.kiosks.len();
        while self.leader().await?.passes()? < parents {
            ensure!(start.elapsed() < TIMEOUT, "the new leader has not passed over each parent");
            sleep(POLL).await;
        }
        self.await_order().await?;
        let writes: Vec<_> = self.log_requests()?.into_iter().filter(Request::is_write).collect();
        if let Some(first) = writes.first() {
            bail!("the operator is not quiet: {} writes, first `{first}`", writes.len());
        }
        self.reader.check(&self.logs)
    }

    fn supervise(&mut self) -> Result<()> {
        self.observer.check()?;
        self.replicas.supervise()
    }

    /// Waits for a leader.
    async fn leader(&mut self) -> Result<Replica> {
        let start = Instant::now();
        loop {
            self.supervise()?;
            if let Some(leader) = self.replicas.leader().await {
                return Ok(leader);
            }
            ensure!(start.elapsed() < TIMEOUT, "no replica leads");
            sleep(POLL).await;
        }
    }

    /// Moves the replicas' requests from the tap to the logs.
    fn log_requests(&self) -> Result<Vec<Request>> {
        let requests = self.tap.requests();
        self.tap.clear();
        for request in requests.iter().filter(|it| it.resource != "leases") {
            self.requests.note(request)?;
        }
        Ok(requests)
    }
}
