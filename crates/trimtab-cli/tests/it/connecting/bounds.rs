use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use anyhow::Result;
use http::Request;
use kube::client::Body;
use serde_json::json;
use tokio::{io::copy_bidirectional, net::TcpStream, task::JoinSet};
use trimtab::runtime::Kubernetes;
use trimtab_testkit::Cluster;

use super::{
    Home,
    servers::{Authority, Io, Server},
};

fn in_namespaces(count: usize) -> String {
    let objects = |nth| {
        format!(
            "---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: n{nth}}}}}\n---\n\
             {{apiVersion: v1, kind: ConfigMap, metadata: {{name: a, namespace: n{nth}}}}}\n---\n\
             {{apiVersion: v1, kind: Secret, metadata: {{name: a, namespace: n{nth}}}}}\n"
        )
    };
    (0..count).map(objects).collect()
}

#[tokio::test]
async fn a_wait_over_150_namespaces_fits_in_256_descriptors() -> Result<()> {
    // Fewer streams than by default, which the client must find out.
    let builder = Cluster::builder().apiserver_flag("--http2-max-streams-per-connection=40");
    let mut home = Home::on(builder.without_node().start().await?)?;
    let (line, input) = ("apply -f - --set shop --wait --timeout 60s", in_namespaces(150));
    home.save()?;
    let ran = home.run(line, &[], &input).await?.expect(0, "450 create");
    assert!(!ran.err.contains("open files"), "{ran:?}");

    // Behind a front without HTTP/2, each watch takes a connection.
    let authority = Authority::new()?;
    let front = Server::http(Some(&authority), home.cluster.client(), |_| None).await?;
    home.write("ca", authority.0.pem())?;
    *home.server() =
        json!({"server": format!("https://{}", front.address), "certificate-authority": "ca"});
    home.save()?;
    home.run("apply -f - --set shop --wait", &[], &in_namespaces(3))
        .await?
        .expect(0, "ConfigMap n2/a: ready");
    let ran = home.run_within(16, "plan -f - --set shop", &[], &input).await?;
    assert!(!ran.expect(2, "raise the limit with `ulimit -n`").err.contains("cannot reach"));
    Ok(())
}

#[tokio::test]
async fn requests_are_bounded_and_hold_up_neither_a_watch_nor_a_lease() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (mut config, connections) = (cluster.config(), Arc::new(AtomicUsize::new(0)));
    let (port, count) = (config.cluster_url.port_u16().unwrap_or_default(), connections.clone());
    let relay = Server::start(None, move |mut client: Box<dyn Io>| {
        count.fetch_add(1, SeqCst);
        async move {
            copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", port)).await?)
                .await?;
            Ok(())
        }
    })
    .await?;
    config.cluster_url = format!("https://{}", relay.address).parse()?;
    let client = Kubernetes::from_config(config)?.client().clone();
    let get = |path: &'static str| {
        let client = client.clone();
        async move { anyhow::Ok(client.send(Request::get(path).body(Body::empty())?).await?) }
    };
    let many = |count, path| JoinSet::from_iter((0..count).map(|_| get(path)));

    // A request is in flight until its answer has been dropped.
    let unread = Result::<Vec<_>>::from_iter(many(64, "/version").join_all().await)?;
    let mut waiting = many(100, "/version");
    let watch = "/api/v1/namespaces/none/configmaps?watch=true";
    let watches = Result::<Vec<_>>::from_iter(many(250, watch).join_all().await)?;
    assert!(watches.iter().all(|watch| watch.status() == 200));
    let lease = get("/apis/coordination.k8s.io/v1/namespaces/none/leases/none").await?;
    assert_eq!(lease.status(), 404);
    assert!(waiting.try_join_next().is_none());
    assert!(connections.load(SeqCst) <= 64 + 3 + 1, "{connections:?}");

    drop(unread);
    while let Some(answer) = waiting.join_next().await {
        assert_eq!(answer??.status(), 200);
    }
    Ok(())
}

#[tokio::test]
async fn a_watch_that_is_no_longer_polled_holds_up_no_other() -> Result<()> {
    let client = Kubernetes::from_config(Cluster::shared().await?.config())?.client().clone();
    let watch =
        || Request::get("/api/v1/namespaces/none/configmaps?watch=true").body(Body::empty());
    let mut idle = Box::pin(client.send(watch()?));
    // A few turns take it as far as opening the connection that watches share.
    for _ in 0..3 {
        tokio::select! { biased; _ = &mut idle => break, () = tokio::task::yield_now() => {} }
    }
    let other = tokio::time::timeout(std::time::Duration::from_secs(30), client.send(watch()?));
    assert_eq!(other.await??.status(), 200);
    Ok(())
}
