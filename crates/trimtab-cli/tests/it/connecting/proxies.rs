use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::TcpStream,
};

use super::{
    FOUND, Home, SECRET,
    servers::{Authority, Io, Server},
};

/// The password is `hunter2@/`.
const LOGIN: &str = "me:hunter2%40/";

/// Those that a proxy was asked for.
type Hosts = Arc<Mutex<BTreeSet<String>>>;

/// An HTTP and SOCKS5 proxy that demands the login, and leads every tunnel to the test's cluster.
async fn proxy(home: &Home, tls: Option<&Authority>) -> Result<(Server, Hosts)> {
    let port = home.cluster.config().cluster_url.port_u16().unwrap_or_default();
    let asked = Hosts::default();
    let hosts = asked.clone();
    let serve = move |mut client: Box<dyn Io>| {
        let hosts = hosts.clone();
        async move {
            let host = match client.read_u8().await? {
                5 => accept_socks(&mut client).await?,
                _ => accept_connect(&mut client).await?,
            };
            hosts.lock().insert(host);
            client.flush().await?;
            copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", port)).await?)
                .await?;
            Ok(())
        }
    };
    Ok((Server::start(tls, serve).await?, asked))
}

async fn accept_connect(client: &mut Box<dyn Io>) -> Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    let is_known = head.contains(&STANDARD.encode(format!("me:{SECRET}@/")));
    let code = if is_known { 200 } else { 407 };
    client.write_all(format!("HTTP/1.1 {code} -\r\n\r\n").as_bytes()).await?;
    ensure!(is_known);
    Ok(head.split([' ', ':']).nth(1).unwrap_or_default().to_owned())
}

async fn accept_socks(client: &mut Box<dyn Io>) -> Result<String> {
    async fn counted(client: &mut Box<dyn Io>) -> Result<String> {
        let mut bytes = vec![0; client.read_u8().await?.into()];
        client.read_exact(&mut bytes).await?;
        Ok(String::from_utf8(bytes)?)
    }
    let _methods = counted(client).await?;
    client.write_all(&[5, 2]).await?;
    let _version = client.read_u8().await?;
    ensure!(counted(client).await? == "me" && counted(client).await? == format!("{SECRET}@/"));
    client.write_all(&[1, 0]).await?;
    ensure!(client.read_u32().await?.to_be_bytes() == [5, 1, 0, 3], "not a tunnel to a name");
    let (host, _port) = (counted(client).await?, client.read_u16().await?);
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(host)
}

#[tokio::test]
async fn a_server_is_reached_through_the_proxy_that_the_environment_names() -> Result<()> {
    let mut home = Home::new().await?;
    let (proxy, asked) = proxy(&home, None).await?;
    // Only the proxy knows this name.
    home.server()["server"] = "https://api.test:6443".into();
    home.server()["tls-server-name"] = "kubernetes".into();
    for (variable, scheme) in
        [("HTTPS_PROXY", "http://"), ("https_proxy", ""), ("HTTPS_PROXY", "socks5://")]
    {
        let url = format!("{scheme}{LOGIN}@{}", proxy.address);
        let variables = [(variable, &*url), ("NO_PROXY", "10.0.0.0/8,,api.test:443")];
        home.get(&variables).await?.expect(0, FOUND);
        assert_eq!(std::mem::take(&mut *asked.lock()), ["api.test".into()].into(), "{url}");
    }
    Ok(())
}

#[tokio::test]
async fn an_exempt_server_is_reached_directly_unless_it_has_a_proxy_url() -> Result<()> {
    let (mut home, authority) = (Home::new().await?, Authority::new()?);
    let (proxy, asked) = proxy(&home, Some(&authority)).await?;
    let url = format!("https://{LOGIN}@{}", proxy.address);
    let variables = [("HTTPS_PROXY", &*url), ("NO_PROXY", "127.0.0.1")];
    home.get(&variables).await?.expect(0, FOUND);
    assert!(asked.lock().is_empty());

    let bundle = std::fs::read_to_string(
        home.server()["certificate-authority"].as_str().unwrap_or_default(),
    )?;
    home.server()["certificate-authority"] =
        home.write("both", bundle + &authority.0.pem())?.into();
    home.server()["proxy-url"] = url.clone().into();
    home.get(&variables).await?.expect(0, FOUND);
    assert_eq!(*asked.lock(), ["127.0.0.1".into()].into());
    Ok(())
}

#[tokio::test]
async fn a_proxy_that_refuses_is_named_without_its_password() -> Result<()> {
    let mut home = Home::new().await?;
    let (proxy, _) = proxy(&home, None).await?;
    for (scheme, expected) in [
        ("http", format!("through the proxy at http://{}", proxy.address)),
        ("socks5", format!("through the proxy at socks5://{}", proxy.address)),
        ("ftp", "proxy-url is not a valid proxy URL".into()),
    ] {
        home.server()["proxy-url"] = format!("{scheme}://you:{SECRET}@{}", proxy.address).into();
        home.get(&[]).await?.expect(2, &expected);
    }
    Ok(())
}
