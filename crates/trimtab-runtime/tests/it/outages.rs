//! Caches that outlive a restore of etcd, and a connection that goes silent.

use std::{
    fs,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use kube::{Client, core::Selector};
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;
use trimtab_core::Object;
use trimtab_runtime::{Cache, Kind, Kubernetes, Query, Runtime, Sighting, Store, internal::record};
use trimtab_testkit::{Cluster, Match, back_up_etcd, eventually, eventually_within, restore_etcd};

use crate::fixtures::*;

fn noted(name: &str, note: &str) -> Object {
    with(&secret(name, json!({})), "/metadata/annotations/note", note)
}

/// The store's objects as `name=note`.
fn contents(store: &Store) -> String {
    let line = |it: Object| format!("{}={}", it.key().name, it.annotation("note").unwrap_or(""));
    let mut lines = Vec::from_iter(store.all().iter().map(|it| line(it.object())));
    lines.sort();
    lines.join(" ")
}

async fn holds(store: &Store, expected: &str) -> Result<()> {
    let found = contents(store);
    ensure!(found == expected, "it holds {found:?}");
    Ok(())
}

#[tokio::test]
async fn after_a_restore_of_etcd_stores_inputs_and_watches_believe_the_older_state() -> Result<()> {
    let yard = Yard::on(Cluster::builder().without_node().start().await?).await?;
    let ash = yard.they_apply(&noted("ash", "old")).await?;
    let elm = yard.they_apply(&noted("elm", "old")).await?;
    let fir = yard.they_apply(&noted("fir", "old")).await?;
    back_up_etcd(&yard.cluster).await?;
    // So many that the restored server stays behind the watches, which it then accepts in silence.
    for count in 0..200 {
        yard.they_apply(&noted("ash", &format!("v{count}"))).await?;
    }
    yard.they_apply(&noted("ash", "lost")).await?;
    yard.they_apply(&noted("oak", "lost")).await?;

    let (cache, kind) = (Cache::new(yard.ours.clone(), yard.scope()), Kind::from(&ash));
    let store = cache.store(&kind, &Selector::default());
    let woken = Arc::new(AtomicBool::new(false));
    let flag = woken.clone();
    let query = Query::get(kind.clone(), Some(&yard.namespace), "ash");
    let input = cache.subscribe(query, Arc::new(move || flag.store(true, SeqCst)));
    assert_eq!(input.read().await?[0].annotation("note"), Some("lost"));
    let (sender, watched) = watch::channel(None);
    let mut sightings = yard.ours.watch(&kind, None, "ash").await?;
    let _reader = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok(Some(sighting)) = sightings.try_next().await {
            if let Sighting::Present { object, .. } = sighting {
                sender.send_replace(object.annotation("note").map(str::to_owned));
            }
        }
    }));
    eventually("three watches", || async {
        (yard.tap.open_watches().len() == 3).then_some(()).ok_or("fewer")
    })
    .await;

    // The store knows of these writes only from their responses.
    let pause = yard.tap.pause_watches(Match::any());
    record(&store, elm.key(), None, async {
        Ok(yard.they_apply(&noted("elm", "lost")).await.unwrap())
    })
    .await?;
    yard.they_delete(&fir).await?;
    record(&store, fir.key(), None, yard.ours.read(&kind, None, "fir")).await?;
    holds(&store, "ash=lost elm=lost oak=lost").await?;
    assert!(!woken.load(SeqCst));

    // The events that were held back are lost with the server.
    let outage = async {
        let client = yard.cluster.client();
        let is_down = || async { client.apiserver_version().await.err().ok_or("it answers") };
        eventually("the server to stop", is_down).await;
        assert_eq!(yard.tap.drop_watches(Match::any()), 3);
        pause.remove();
    };
    tokio::join!(restore_etcd(&yard.cluster), outage).0?;
    yard.they_apply(&noted("yew", "new")).await?;
    eventually("the older state", || async {
        holds(&store, "ash=old elm=old fir=old yew=new").await?;
        ensure!(woken.load(SeqCst), "the input's reader sleeps");
        ensure!(watched.borrow().as_deref() == Some("old"), "the watch is ahead");
        Ok(())
    })
    .await;
    assert_eq!(input.read().await?[0].annotation("note"), Some("old"));
    Ok(())
}

#[tokio::test]
async fn a_restore_is_noticed_by_a_process_that_did_not_see_the_outage() -> Result<()> {
    let yard = Yard::on(Cluster::builder().without_node().start().await?).await?;
    let ash = yard.they_apply(&noted("ash", "old")).await?;
    back_up_etcd(&yard.cluster).await?;
    for count in 0..200 {
        yard.they_apply(&noted("ash", &format!("v{count}"))).await?;
    }
    let cache = Cache::new(yard.ours.clone(), yard.scope());
    let store = cache.store(&Kind::from(&ash), &Selector::default());
    eventually("the watch", || async { yard.tap.open_watches().pop().ok_or("none") }).await;

    let pause = yard.tap.pause_watches(Match::any());
    restore_etcd(&yard.cluster).await?;
    yard.they_apply(&noted("yew", "new")).await?;
    assert_eq!(yard.tap.drop_watches(Match::any()), 1);
    pause.remove();
    eventually("the older state", || holds(&store, "ash=old yew=new")).await;
    Ok(())
}

/// A TCP proxy that can stop relaying on the connections that it has, without closing them.
struct Proxy {
    address: SocketAddr,
    silence: watch::Sender<()>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    async fn to(server: String) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, silence) = (listener.local_addr()?, watch::Sender::new(()));
        let signal = silence.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut client, _)) = listener.accept().await {
                let mut server = TcpStream::connect(&server).await.expect("the server listens");
                let mut silence = signal.subscribe();
                connections.spawn(async move {
                    tokio::select! {
                        biased;
                        _ = silence.changed() => std::future::pending().await,
                        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                    }
                });
            }
        });
        Ok(Self { address, silence, _task: AbortOnDropHandle::new(task) })
    }
}

/// kube's own client speaks HTTP/1.1, and so has no pings.
#[tokio::test]
async fn a_connection_that_goes_silent_is_replaced_within_90_seconds_and_logged() -> Result<()> {
    let log = tempfile::NamedTempFile::new()?;
    tracing_subscriber::fmt().with_env_filter("warn").with_writer(log.reopen()?).init();
    let yard = Yard::new().await?;
    let mut config = yard.cluster.config();
    let proxy = Proxy::to(config.cluster_url.authority().context("a host")?.to_string()).await?;
    config.cluster_url = format!("https://{}", proxy.address).parse()?;
    let client = Client::try_from(config)?;
    let cache = Cache::new(Kubernetes::new(client.clone()), yard.scope());
    let store = cache.store(&Kind::new("v1", "Secret"), &Selector::default());
    store.synced().await?;
    yard.they_apply(&noted("ash", "before")).await?;
    eventually("the watch to work", || holds(&store, "ash=before")).await;
    // These leave idle connections in the client's pool, which go silent too.
    tokio::try_join!(client.apiserver_version(), client.apiserver_version())?;

    proxy.silence.send_replace(());
    yard.they_apply(&noted("ash", "after")).await?;
    holds(&store, "ash=before").await?;
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(55)).await;
    tokio::time::resume();
    eventually_within(Duration::from_secs(35), "the change", || holds(&store, "ash=after")).await;
    let log = fs::read_to_string(log.path())?;
    assert!(
        log.lines().any(|it| it.contains("Secret (v1)") && it.contains("went silent")),
        "{log}"
    );
    Ok(())
}
