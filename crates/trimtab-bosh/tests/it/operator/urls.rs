use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;
use trimtab_bosh::operator::{BOSHDeployment, Bosh, State};

use super::world::World;

async fn answer(stream: TcpStream) -> std::io::Result<()> {
    let (mut stream, mut request) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut request).await? > 2 {}
    let whole = |body: &str| format!("200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let answer = match request.split(['/', '?']).nth(1).unwrap_or_default() {
        "ops" => whole("[{type: replace, path: /releases/0/version, value: 2}]"),
        "large" => whole(&"#".repeat(5 << 20)),
        "short" => "200 OK\r\ncontent-length: 9\r\n\r\n[]".into(),
        "moved" => "302 Found\r\nlocation: /ops\r\n\r\n".into(),
        "silent" => return stream.read_line(&mut request).await.map(drop),
        _ => "404 Not Found\r\n\r\n".into(),
    };
    stream.write_all(format!("HTTP/1.1 {answer}").as_bytes()).await
}

#[tokio::test]
async fn a_url_is_fetched_only_from_an_allowed_host_and_within_limits() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (host, requests) =
        (listener.local_addr().unwrap().to_string(), Arc::new(AtomicUsize::new(0)));
    let counted = requests.clone();
    let _server = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            counted.fetch_add(1, Ordering::SeqCst);
            tokio::spawn(answer(stream));
        }
    }));
    let (world, running) = World::deployed().await;
    let user = &world.user;
    let refer = async |path: &str| {
        let ops = json!([{"type": "url", "ref": format!("http://{host}/{path}?token=plum")}]);
        user.edit::<BOSHDeployment>("shop", json!({"spec": {"ops": ops}})).await;
    };
    refer("gone").await;
    user.stalls(&format!("spec.ops[0]: the host {host} is not allowed")).await;
    assert_eq!(requests.load(Ordering::SeqCst), 0);

    running.stop().await;
    let running = world.start(Bosh::new().allow_url_hosts([&host])).await;
    for (path, text) in [
        ("gone", "host 127.0.0.1: it answers 404"),
        ("large", "larger than 4 MiB"),
        ("short", "check the URL and the server"),
        ("moved", "give the URL that it redirects to"),
        ("silent", "no whole answer within 10 s"),
    ] {
        refer(path).await;
        let status = user.reaches(State::Updated, text).await.status;
        assert!(!format!("{status:?}").contains("plum"));
    }
    user.rolled(&[1, 1]).await;

    refer("ops").await;
    user.rolled(&[2, 2]).await;
    world.settled(&running).await;
}
