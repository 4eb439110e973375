use std::{env, net::SocketAddr, process::Command};

use anyhow::{Result, ensure};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Service};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};
use trimtab_testkit::{Image, eventually, until_gone};

use super::{IDLE, Programs, field, shell, with};

async fn with_valkey() -> Result<Programs> {
    let test = Programs::new().await?;
    let valkey = Image::conda("valkey-server=9").await?;
    test.node().add_image("valkey:9", valkey).await?;
    Ok(test)
}

fn valkey(bind: &str, args: &[&str]) -> Value {
    json!({"containers": [{
        "name": "main",
        "image": "valkey:9",
        "command": ["valkey-server", "--bind", bind, "--protected-mode", "no"],
        "args": args,
        "env": [field("POD_IP", "status.podIP")],
        "ports": [{"name": "valkey", "containerPort": 6379}],
        "readinessProbe": {"tcpSocket": {"port": "valkey"}},
    }]})
}

struct Connection(BufReader<TcpStream>);

impl Connection {
    async fn to(address: SocketAddr) -> Result<Self> {
        Ok(Self(BufReader::new(TcpStream::connect(address).await?)))
    }

    /// The first line of the answer.
    async fn ask(&mut self, command: &str) -> Result<String> {
        let mut answer = String::new();
        self.0.write_all(format!("{command}\r\n").as_bytes()).await?;
        ensure!(self.0.read_line(&mut answer).await? > 0, "closed");
        Ok(answer.trim().into())
    }
}

/// Waits for a new connection on which `command` has that answer, or fails if `None`.
async fn answers(address: SocketAddr, command: &str, expected: Option<&str>) -> Connection {
    eventually(&format!("{expected:?} for {command}"), || async {
        let mut connection = Connection::to(address).await?;
        let answer = connection.ask(command).await.ok();
        ensure!(answer.as_deref() == expected, "{answer:?}");
        Ok(connection)
    })
    .await
}

async fn address_of(test: &Programs, pod: &str) -> Result<SocketAddr> {
    let status = test.status(pod, "/containerStatuses/0/ready", true).await;
    Ok(SocketAddr::new(status["podIP"].as_str().unwrap_or_default().parse()?, 6379))
}

#[tokio::test]
async fn a_service_follows_its_selector_and_keeps_its_connections() -> Result<()> {
    let test = with_valkey().await?;
    for name in ["a", "b"] {
        test.pod(name, valkey("$(POD_IP)", &[])).await?;
    }
    for name in ["a", "b"] {
        answers(address_of(&test, name).await?, &format!("SET {name} 1"), Some("+OK")).await;
    }
    let ports = json!([{"port": 80, "targetPort": "valkey"}]);
    test.create::<Service>("db", json!({"spec": {"selector": {"pod": "a"}, "ports": ports}}))
        .await?;
    let service = test.node().service_address(test.namespace(), "db", 80).await?;
    let mut first = answers(service, "EXISTS a", Some(":1")).await;

    test.patch::<Service>("db", json!({"spec": {"selector": {"pod": "b"}}})).await?;
    answers(service, "EXISTS b", Some(":1")).await;
    assert_eq!(first.ask("EXISTS a").await?, ":1");

    test.pods().delete("b", &Default::default()).await?;
    answers(service, "PING", None).await;

    // It listens, but never becomes ready.
    let unready = json!({"readinessProbe": {"exec": {"command": ["false"]}}});
    until_gone(&test.pods(), "b").await;
    test.pod("b", with(valkey("$(POD_IP)", &[]), unready)).await?;
    test.logged("b", "ready to exit").await;
    let ip = test.status("b", "/phase", "Running").await["podIP"].as_str().unwrap().parse()?;
    answers(SocketAddr::new(ip, 6379), "PING", Some("+PONG")).await;
    assert!(Connection::to(service).await?.ask("PING").await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_replica_finds_its_primary_by_name_also_at_a_new_address() -> Result<()> {
    let test = with_valkey().await?;
    let labels = json!({"app": "db"});
    test.create::<Service>("db", json!({"spec": {"clusterIP": "None", "selector": labels}}))
        .await?;
    let primary = valkey("$(POD_IP)", &["--repl-diskless-sync-delay", "0"]);
    let set = json!({"spec": {
        "serviceName": "db",
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": primary},
    }});
    test.create::<StatefulSet>("db", set).await?;
    test.pod("replica", valkey("$(POD_IP)", &["--replicaof", "db-0.db", "6379"])).await?;
    let (old, replica) = (address_of(&test, "db-0").await?, address_of(&test, "replica").await?);
    answers(old, "SET first 1", Some("+OK")).await;
    answers(replica, "EXISTS first", Some(":1")).await;

    test.pods().delete("db-0", &Default::default()).await?;
    let new = eventually("a new address", || async {
        let address = address_of(&test, "db-0").await?;
        ensure!(address != old, "still {old}");
        Ok(address)
    })
    .await;
    answers(new, "SET second 1", Some("+OK")).await;
    answers(replica, "EXISTS second", Some(":1")).await;
    Ok(())
}

#[tokio::test]
async fn names_resolve_as_in_a_cluster() -> Result<()> {
    let (test, other) = (Programs::new().await?, Programs::new().await?);
    let namespace = test.namespace();
    let mut unready =
        with(shell(IDLE), json!({"readinessProbe": {"exec": {"command": ["false"]}}}));
    (unready["hostname"], unready["subdomain"]) = (json!("one"), json!("all"));
    test.pod("app", unready).await?;
    for (name, mut spec) in [
        ("ready", json!({"clusterIP": "None"})),
        ("all", json!({"clusterIP": "None", "publishNotReadyAddresses": true})),
        ("web", json!({"ports": [{"port": 8080}]})),
    ] {
        spec["selector"] = json!({"pod": "app"});
        test.create::<Service>(name, json!({"spec": spec})).await?;
    }
    let pod = test.status("app", "/phase", "Running").await["podIP"].as_str().unwrap().to_owned();
    let web = test.node().service_address(namespace, "web", 8080).await?.ip();

    let names = format!("web web.{namespace} one.all.{namespace}.svc.cluster.local all ready");
    let script = format!(
        "for name in {names}; do set -- `getent hosts $name`; printf '%s ' ${{1:-none}}; done
         echo; {IDLE}"
    );
    test.pod("client", shell(&script)).await?;
    other.pod("client", shell(&script)).await?;
    assert_eq!(test.logged("client", "\n").await, format!("{web} {web} {pod} {pod} none \n"));
    assert_eq!(other.logged("client", "\n").await, format!("none {web} {pod} none none \n"));
    Ok(())
}

#[tokio::test]
async fn an_http_probe_sends_its_path_and_headers_and_heeds_the_status() -> Result<()> {
    let test = Programs::new().await?;
    // The test answers in the container's place, so that it sees the requests.
    let server = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let get = json!({
        "host": "127.0.0.1", "port": server.local_addr()?.port(), "path": "/healthz?full",
        "httpHeaders": [{"name": "x-probe", "value": "yes"}],
    });
    let probe =
        json!({"httpGet": get, "periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 60});
    test.pod("app", with(shell(IDLE), json!({"readinessProbe": probe}))).await?;
    for (status, ready) in [(200, true), (503, false)] {
        let (mut client, mut request) = (BufReader::new(server.accept().await?.0), String::new());
        while client.read_line(&mut request).await? > 2 {}
        assert!(request.starts_with("GET /healthz?full ") && request.contains("x-probe: yes"));
        client
            .write_all(format!("HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n").as_bytes())
            .await?;
        test.main("app", "/ready", ready).await;
    }
    Ok(())
}

/// Runs itself again in a network namespace that has only loopback, so that nothing is exposed.
#[tokio::test]
async fn a_container_that_listens_on_every_address_is_stopped() -> Result<()> {
    const ISOLATED: &str = "TESTKIT_ISOLATED";
    // Before the isolation too, under which nothing can be installed.
    let test = with_valkey().await?;
    if env::var_os(ISOLATED).is_none() {
        let name = "programs::network::a_container_that_listens_on_every_address_is_stopped";
        let output = Command::new("unshare")
            .args([
                "--map-root-user",
                "--net",
                "sh",
                "-c",
                "ip link set lo up && exec \"$@\"",
                "sh",
            ])
            .arg(env::current_exe()?)
            .args(["--exact", name])
            .env(ISOLATED, "1")
            .output()?;
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
        return Ok(());
    }

    test.pod("good", valkey("$(POD_IP)", &[])).await?;
    test.pod("bad", valkey("0.0.0.0", &["--port", "6380"])).await?;
    assert_eq!(test.waits("bad", "listened on 0.0.0.0:6380").await, "RunContainerError");
    assert!(TcpStream::connect("127.0.0.1:6380").await.is_err());
    assert_eq!(test.main("good", "/ready", true).await["restartCount"], 0);
    Ok(())
}
