//! Neither users' state nor clients of the probes can stop an operator.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use tokio::{net::TcpStream, time::timeout};
use tokio_util::task::AbortOnDropHandle;
use trimtab::{
    Result,
    controller::{Controller, Pass, Reconcile},
};

use crate::world::{Kiln, World, kilns};

static HAS_PANICKED: AtomicBool = AtomicBool::new(false);

/// Its first `default` panics, and so does each drop.
struct Brittle;

impl Default for Brittle {
    fn default() -> Self {
        assert!(HAS_PANICKED.swap(true, Ordering::SeqCst), "a planted panic");
        Self
    }
}

impl Drop for Brittle {
    fn drop(&mut self) {
        panic!("a planted panic");
    }
}

struct Kilns;

impl Reconcile for Kilns {
    type Parent = Kiln;
    type State = Brittle;

    async fn reconcile(&self, _: Kiln, _: &Brittle, _: Pass) -> Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_state_that_panics_when_it_is_made_or_dropped_costs_one_pass() {
    let world = World::new().await;
    let stop = tokio_util::sync::CancellationToken::new();
    let operator = world.operator().with(Controller::new(Kilns));
    let running =
        AbortOnDropHandle::new(tokio::spawn(operator.run(stop.clone().cancelled_owned())));
    for _ in 0..2 {
        world.kiln("small", &[]).await;
        world.ready::<Kiln>("small").await;
        world.delete::<Kiln>("small").await;
        world.gone::<Kiln>("small").await;
    }
    assert!(world.events().await.iter().any(|it| it.contains("panicked: a planted panic")));
    for name in ["one", "two"] {
        world.kiln(name, &[]).await;
        world.ready::<Kiln>(name).await;
    }
    stop.cancel();
    running.await.unwrap().unwrap();
}

#[tokio::test]
async fn idle_connections_do_not_hold_up_a_probe() {
    let world = World::new().await;
    let running = world.start(kilns()).await;
    running.probes.answers("/healthz", 200).await;
    let mut idle = Vec::new();
    for _ in 0..190 {
        idle.push(TcpStream::connect(running.probes.0).await.unwrap());
    }
    // The answer must not wait for one of them to time out, which takes ten seconds.
    let answer = timeout(Duration::from_secs(8), running.probes.get("/healthz")).await;
    assert_eq!(answer.unwrap().0, 200);
}
