use std::{
    net::{SocketAddr, TcpListener},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::{CustomResourceExt, api::Patch};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use trimtab_testkit::{Cluster, eventually, probe};
use trimtab_webhook::Operator;

use crate::{
    bounds::send,
    kiln::{Kiln, OldKiln, down, reconciler, rules, up},
    world::{DELAY, World, heat, log, operator},
};

/// The probes and the webhooks of each replica.
type Replicas = Arc<Mutex<Vec<(SocketAddr, SocketAddr)>>>;

/// Does what kube-proxy does for a Service: it hands each connection to a replica that is ready.
async fn proxy(listener: tokio::net::TcpListener, replicas: Replicas) -> Result<()> {
    loop {
        let (mut client, _) = listener.accept().await?;
        let mut candidates = replicas.lock().clone();
        fastrand::shuffle(&mut candidates);
        for (probes, webhooks) in candidates {
            if matches!(probe(probes, "/readyz").await, Ok((200, _))) {
                let mut server = TcpStream::connect(webhooks).await?;
                server.set_nodelay(true).and(client.set_nodelay(true))?;
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
                break;
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_replicas_behind_their_service_fail_no_request_through_rotation_restarts_and_repairs()
-> Result<()> {
    // The API server then dials the Service's own address, which is on loopback.
    let cluster = Cluster::builder()
        .without_node()
        .apiserver_flag("--enable-aggregator-routing=false")
        .start()
        .await?;
    let mut world = World::new(&cluster).await?;
    let (webhooks, replicas) =
        (rules().version(up, down).propagation_delay(2 * DELAY), Replicas::default());
    let build = |webhooks| Operator::new("kilns").with(reconciler()).with(webhooks);
    world.install(&build(webhooks.clone())).await?;
    let service = world.get::<Service>(world.name_of("Service")).await?;
    let listener =
        tokio::net::TcpListener::bind((service["spec"]["clusterIP"].as_str().unwrap(), 9443))
            .await?;
    let start = async || {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let running = world.start(build(webhooks.clone().listener(listener))).await?;
        replicas.lock().push((running.probes, address));
        anyhow::Ok(running)
    };
    let (one, two) = tokio::try_join!(start(), start())?;
    let first_ca = world.until_settled().await;
    cluster.until_webhooks_ready(&world.manifests).await?;

    // Each is defaulted, validated and converted.
    let answered = AtomicUsize::new(0);
    let requests = async |name: &str| {
        for degrees in (0..1000).cycle() {
            world.apply::<OldKiln>(name, "user", json!({"spec": {"degrees": degrees}})).await?;
            answered.fetch_add(1, Ordering::Relaxed);
        }
        anyhow::Ok(())
    };
    let more_requests = async || {
        let goal = answered.load(Ordering::Relaxed) + 20;
        eventually("more requests", || async {
            (answered.load(Ordering::Relaxed) >= goal).then_some(()).ok_or("too few")
        })
        .await;
    };
    let changes = async {
        more_requests().await;
        world.rotate().await?;
        let second_ca = world.until_settled().await;
        assert_ne!(first_ca, second_ca);
        let mut restarted = Vec::new();
        for replica in [one, two] {
            more_requests().await;
            let gone = replica.probes;
            replica.stop().await;
            replicas.lock().retain(|(probes, _)| *probes != gone);
            restarted.push(start().await?);
        }
        world.api::<Secret>().delete(&world.secret_name(), &Default::default()).await?;
        assert_eq!(world.until_settled().await, second_ca);
        more_requests().await;
        anyhow::Ok(restarted)
    };
    let proxy =
        tokio_util::task::AbortOnDropHandle::new(tokio::spawn(proxy(listener, replicas.clone())));
    let _running = tokio::select! {
        failed = async { tokio::try_join!(requests("a"), requests("b")) } => panic!("{failed:?}"),
        changed = changes => changed?,
    };
    println!("{} requests", answered.into_inner());

    let kind = "ValidatingWebhookConfiguration";
    let (api, name) = (world.configurations(kind), world.name_of(kind));
    let wipe = json!({"webhooks": [{"name": "kilns.kilns.v1.test.trimtab.dev", "clientConfig": {"caBundle": null}}]});
    api.patch(name, &Default::default(), &Patch::Strategic(wipe)).await?;
    let wipe = json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": null}}}}});
    world.crds().patch(Kiln::crd_name(), &Default::default(), &Patch::Merge(wipe)).await?;
    world.until_settled().await;
    let managers = Vec::from_iter(
        api.get(name)
            .await?
            .metadata
            .managed_fields
            .unwrap()
            .into_iter()
            .filter_map(|it| it.manager),
    );
    assert!(managers.contains(&"kilns-webhook".into()), "{managers:?}");
    eventually("a request to pass", || {
        world.apply::<OldKiln>("a", "user", json!({"spec": {"degrees": 1001}}))
    })
    .await;
    assert!(!proxy.is_finished());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_is_rotated_before_it_expires() -> Result<()> {
    let (world, _running) =
        World::serving(rules().certificate_lifetime(Duration::from_secs(10))).await?;
    let first = world.until_settled().await;
    eventually("another CA", || async {
        (world.until_settled().await != first).then_some(()).ok_or("the same")
    })
    .await;
    eventually("a request to pass", || world.apply::<Kiln>("a", "user", heat(1))).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn someone_elses_secret_is_left_alone_and_a_dropped_rule_leaves_no_webhook() -> Result<()> {
    let (mut world, running) = World::serving(rules()).await?;
    let theirs =
        Patch::Merge(json!({"metadata": {"labels": null}, "stringData": {"tls.crt": "theirs"}}));
    running.tap.clear();
    world.api::<Secret>().patch(&world.secret_name(), &Default::default(), &theirs).await?;
    let reads = || running.tap.requests().iter().filter(|it| it.resource == "secrets").count();
    eventually("the operator to look twice", || async {
        (reads() > 2).then_some(()).ok_or(reads())
    })
    .await;
    assert!(running.tap.writes().is_empty(), "{:?}", running.tap.writes());
    world.apply::<Kiln>("a", "user", heat(1)).await?;

    running.stop().await;
    world
        .install(&operator(&world.namespace, &trimtab_webhook::Webhooks::new().on_loopback()?))
        .await?;
    eventually("a request to pass", || world.merge("a", heat(2000))).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn files_are_reloaded_and_a_broken_pair_changes_nothing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let pair = || {
        rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])
            .map(|it| (it.cert.pem(), it.signing_key.serialize_pem()))
    };
    let (first, second) = (pair()?, pair()?);
    std::fs::write(folder.path().join("tls.crt"), &first.0)?;
    std::fs::write(folder.path().join("tls.key"), &first.1)?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let mut world = World::new(&Cluster::shared().await?).await?;
    let operator = operator(&world.namespace, &rules().listener(listener).cert_dir(folder.path()));
    world.install(&operator).await?;
    let running = world.start(operator).await?;
    let is_served = async |ca: &str| {
        ensure!(
            send(address, ca.as_bytes(), "GET / HTTP/1.1\r\nHost: a\r\n\r\n").await? == "404",
            "another status"
        );
        Ok(())
    };
    is_served(&first.0).await?;

    // As an editor on Windows leaves it.
    let utf16 = format!("\u{feff}{}", second.0.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect::<Vec<_>>();
    std::fs::write(folder.path().join("tls.crt"), utf16)?;
    let problem = format!("{}: tls.key cannot be used with tls.crt", folder.path().display());
    eventually("the mismatch to be logged", || async {
        log().contains(&problem).then_some(()).ok_or("it is not")
    })
    .await;
    is_served(&first.0).await?;
    std::fs::write(folder.path().join("tls.key"), &second.1)?;
    eventually("the second certificate", || is_served(&second.0)).await;
    assert!(running.tap.writes().is_empty());
    assert_eq!(world.get::<Secret>(&world.secret_name()).await.ok(), None::<Value>);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_with_another_url_leaves_the_certificate_alone() -> Result<()> {
    let (world, _running) = World::serving(rules()).await?;
    let before = world.until_settled().await;
    let tap = world.cluster.tap();
    let stray = operator(&world.namespace, &rules().on_loopback()?.url("https://localhost:1"));
    let problem = format!(
        "{} does not lead to these webhooks",
        world.name_of("ValidatingWebhookConfiguration")
    );
    let is_logged = eventually("the warning", || async {
        log().contains(&problem).then_some(()).ok_or("there is none")
    });
    stray.client(tap.client_in(&world.namespace)).run(is_logged).await.unwrap();
    tap.assert_quiet();
    assert_eq!(world.until_settled().await, before);
    Ok(())
}
