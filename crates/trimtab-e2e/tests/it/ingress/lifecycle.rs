use std::{cell::RefCell, collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use k8s_openapi::api::{discovery::v1::EndpointSlice, networking::v1::Ingress};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use trimtab_e2e::rig::{Backend, Connection, free_address, get, get_tls, rule, send};
use trimtab_examples::ingress::Settings;
use trimtab_testkit::{Fault, Match, Verb, eventually, eventually_within, until, until_gone};

use super::{OFTEN, Test, has_address};

impl Test {
    /// An Ingress with TLS that sends `NAME.test` to the Service `web`. Returns its certificate.
    async fn site(&self, name: &str, class: &str) -> Result<String> {
        let host = format!("{name}.test");
        let certificate = self.objects.certificate(name, &[&host]).await?;
        let tls = json!([{"hosts": [host], "secretName": name}]);
        let spec = json!({"ingressClassName": class, "rules": [rule(&host, "web")], "tls": tls});
        self.objects.ingress(name, spec).await?;
        Ok(certificate)
    }

    async fn until_address(&self, name: &str) -> Ingress {
        until(&self.objects.api(), name, has_address).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.objects.api::<Ingress>().delete(name, &Default::default()).await?;
        until_gone(&self.objects.api::<Ingress>(), name).await;
        Ok(())
    }

    async fn has_our_things(&self) -> bool {
        self.caddy.config().await.to_string().contains("edge-")
            || self.caddy.endpoints().read_dir().unwrap().next().is_some()
    }
}

#[tokio::test]
async fn endpoints_change_under_load_and_no_request_fails() -> Result<()> {
    let test = Test::new().await?;
    let _up = (test.start(), test.objects.service("web").await?);
    let certificate = test.site("shop", "caddy").await?;
    test.until_address("shop").await;
    let (caddy, slices) = (&test.caddy, test.objects.api::<EndpointSlice>());
    // The servers that the last reload replaced have no route, and may still be closing.
    eventually("the old servers to close", || async {
        for _ in 0..20 {
            ensure!(get(caddy.http, "shop.test", "/").await? == "web");
            ensure!(get_tls(caddy.https, &certificate, "shop.test", "/").await? == "web");
        }
        Ok(())
    })
    .await;
    let reloads = caddy.requests("POST");

    // Whether each visitor uses TLS, and keeps its connection.
    let visitors = [(false, false), (false, true), (true, false), (true, true)];
    let answers = visitors.map(|_| RefCell::new(Vec::new()));
    let visit = async |((tls, keeps), answers): (_, &RefCell<Vec<String>>)| -> Result<()> {
        loop {
            let mut visitor = match tls {
                true => Connection::connect_tls(caddy.https, &certificate, "shop.test").await?,
                false => Connection::connect(caddy.http).await?,
            };
            for _ in 0..if keeps { usize::MAX } else { 1 } {
                let answer = visitor.get("shop.test", "/").await?;
                ensure!(answer.starts_with("web"), "the answer {answer}");
                answers.borrow_mut().push(answer);
            }
        }
    };
    let until_answers_are = async |names: &[&str]| {
        eventually(&format!("answers from {names:?}"), || async {
            for answers in &answers {
                let last: BTreeSet<_> = answers.borrow().iter().rev().take(20).cloned().collect();
                ensure!(last.iter().eq(names), "{last:?}");
            }
            Ok(())
        })
        .await;
    };
    let roll = async {
        until_answers_are(&["web"]).await;
        let (mut old, mut _serving) = ("web".to_owned(), None);
        for new in (1..=5).map(|n| format!("web-{n}")) {
            let backend = Backend::start(&new).await?;
            test.objects.slice(&new, "web", &backend).await?;
            until_answers_are(&[&old, &new]).await;
            slices.delete(&old, &Default::default()).await?;
            until_answers_are(&[&new]).await;
            (old, _serving) = (new, Some(backend));
        }
        anyhow::Ok(())
    };
    let load = try_join_all(visitors.into_iter().zip(&answers).map(visit));
    tokio::select! { load = load => drop(load?), rolled = roll => rolled? }
    println!("{} requests", answers.iter().map(|it| it.borrow().len()).sum::<usize>());

    slices.delete("web-5", &Default::default()).await?;
    caddy.until("shop.test", "/", "503").await;
    let _back = test.objects.service("web").await?;
    caddy.until("shop.test", "/", "web").await;
    assert_eq!(caddy.requests("POST"), reloads);
    Ok(())
}

#[tokio::test]
async fn an_unchanged_ingress_causes_no_write_even_after_a_restart() -> Result<()> {
    let test = Test::new().await?;
    let _web = test.objects.service("web").await?;
    test.site("shop", "caddy").await?;
    let operator = test.start();
    test.until_address("shop").await;
    drop(operator);

    test.tap.clear();
    let writes = test.caddy.requests("POST");
    let _operator = test.run(test.driver("edge", test.settings()).resync(OFTEN).gc_period(OFTEN));
    test.until_reads(20).await;
    assert_eq!((writes, test.caddy.requests("POST")), (2, 2));
    test.tap.assert_quiet();
    Ok(())
}

#[tokio::test]
async fn a_shared_backend_outlives_the_first_ingress() -> Result<()> {
    let test = Test::new().await?;
    let _up = (test.start(), test.objects.service("web").await?);
    for name in ["shop", "blog"] {
        test.site(name, "caddy").await?;
        test.until_address(name).await;
    }
    test.delete("shop").await?;
    assert_eq!(get(test.caddy.http, "shop.test", "/").await?, "404");
    assert_eq!(get(test.caddy.http, "blog.test", "/").await?, "web");
    test.delete("blog").await?;
    assert!(!test.has_our_things().await);
    Ok(())
}

#[tokio::test]
async fn what_this_instance_did_not_make_is_never_touched() -> Result<()> {
    let test = Test::new().await?;
    let (http, https) = (free_address()?, free_address()?);
    // Its name begins with ours.
    let other =
        test.driver("edge-2", Settings { class: "other".into(), http, https, ..test.settings() });
    let _up = (test.start(), test.run(other.resync(OFTEN)), test.objects.service("web").await?);
    let certificate = test.site("theirs", "other").await?;
    test.until_address("theirs").await;
    let before = test.caddy.config().await;

    test.site("shop", "caddy").await?;
    test.until_address("shop").await;
    let writes = test.caddy.requests("POST");
    test.until_reads(6).await;
    assert_eq!(test.caddy.requests("POST"), writes);

    let servers = |config: &Value| config["apps"]["http"]["servers"].as_object().cloned().unwrap();
    let is_ours = |name: &String| !servers(&before).contains_key(name) && name.ends_with("-http");
    let (ours, _) =
        servers(&test.caddy.config().await).into_iter().find(|it| is_ours(&it.0)).unwrap();
    let handle = json!([{"handler": "static_response", "body": "by hand"}]);
    let route = json!({"match": [{"host": ["hand.test"]}], "handle": handle, "terminal": true});
    test.caddy.put(&format!("/config/apps/http/servers/{ours}/routes/0"), &route).await?;
    test.delete("shop").await?;

    let mut after = test.caddy.config().await;
    let server = after["apps"]["http"]["servers"].as_object_mut().unwrap().remove(&ours).unwrap();
    assert_eq!((&server["routes"][0], &after), (&route, &before));
    assert_eq!(get(test.caddy.http, "hand.test", "/").await?, "by hand");
    assert_eq!(get_tls(https, &certificate, "theirs.test", "/").await?, "web");
    Ok(())
}

#[tokio::test]
async fn a_caddy_that_restarts_empty_is_filled_again() -> Result<()> {
    let mut test = Test::new().await?;
    let _web = test.objects.service("web").await?;
    let _operator = test.run(test.driver("edge", test.settings()).resync(OFTEN));
    let certificate = test.site("shop", "caddy").await?;
    test.until_address("shop").await;
    test.caddy.restart().await?;
    test.caddy.until("shop.test", "/", "web").await;
    eventually("HTTPS", || get_tls(test.caddy.https, &certificate, "shop.test", "/")).await;
    Ok(())
}

#[tokio::test]
async fn an_ingress_deleted_while_offline_is_cleaned_up_and_its_finalizer_goes_last() -> Result<()>
{
    let test = Test::new().await?;
    let (operator, _web) = (test.start(), test.objects.service("web").await?);
    test.site("shop", "caddy").await?;
    test.until_address("shop").await;
    drop(operator);
    test.objects.api::<Ingress>().delete("shop", &Default::default()).await?;
    assert!(test.has_our_things().await);

    let release = test.tap.inject(Match::writes().resource("ingresses"), Fault::Hang);
    let _operator = test.start();
    release.hit().await;
    assert!(!test.has_our_things().await);
    release.remove();
    until_gone(&test.objects.api::<Ingress>(), "shop").await;
    Ok(())
}

#[tokio::test]
async fn an_ingress_that_changes_class_is_released_and_remains() -> Result<()> {
    let test = Test::new().await?;
    let _up = (test.start(), test.objects.service("web").await?);
    test.site("shop", "caddy").await?;
    test.until_address("shop").await;
    test.site("shop", "other").await?;
    let shop = until(&test.objects.api::<Ingress>(), "shop", |it| it.finalizers().is_empty()).await;
    assert!(!has_address(&shop) && !test.has_our_things().await);
    // One write gave the address, and one withdrew it.
    assert_eq!(test.tap.count(Verb::Apply), 2);
    Ok(())
}

#[tokio::test]
async fn what_is_stored_in_caddy_never_changes() -> Result<()> {
    let test = Test::new().await?;
    let (_operator, web) = (test.start(), test.objects.service("web").await?);
    test.site("shop", "caddy").await?;
    let shop = test.until_address("shop").await;
    let apps = test.caddy.config().await["apps"].take();
    let name = apps["http"]["servers"].as_object().unwrap().keys().min().unwrap();
    let (mark, uid) = (name.trim_end_matches("-http"), shop.uid().unwrap());
    let age = format!("{:012}", shop.creation_timestamp().unwrap().0.as_second());
    let (server, backend) =
        (&apps["http"]["servers"][name], format!("{mark}/{}/web/80", test.objects.namespace));

    let route = json!({
        "@id": format!("{mark}/http/{uid}/0099999991.{age}.00000"),
        "match": [{"host": ["shop.test"], "path_regexp": {"pattern": "^(?:/|$)"}}],
        "handle": [{"handler": "invoke", "name": backend}],
        "terminal": true,
    });
    assert_eq!(
        (&server["routes"][0], &server["routes"][1]["@id"]),
        (&route, &json!(format!("{mark}/http")))
    );
    let proxy = &server["named_routes"][backend]["handle"][0]["routes"][0]["handle"][0];
    let slot = test.caddy.endpoints().join(format!("{mark}/{}_web_80/59", test.objects.namespace));
    assert_eq!(proxy["upstreams"][59]["dial"], format!("{{file.{}}}", slot.display()));
    assert_eq!(std::fs::read_to_string(slot)?, format!("127.0.0.1:{}", web.port));
    let policy = &apps["http"]["servers"][format!("{mark}-https")]["tls_connection_policies"][0];
    assert_eq!(policy["@id"], format!("{mark}/tls/{uid}/0.{age}.00000"));
    assert_eq!(
        apps["tls"]["certificates"]["load_pem"][0]["@id"],
        format!("{mark}/pem/{uid}/0.{age}.00000")
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_500_ingresses_causes_a_handful_of_sweeps() -> Result<()> {
    let test = &Test::new().await?;
    let _web = test.objects.service("web").await?;
    let probes = TcpListener::bind("127.0.0.1:0").await?;
    let metrics = probes.local_addr()?;
    let operator = test.operator().serve(probes).with(test.driver("edge", test.settings()));
    let _operator = AbortOnDropHandle::new(tokio::spawn(operator.run(std::future::pending())));

    let create = |n| async move {
        let spec = json!({"rules": [rule(&format!("site-{n}.test"), "web")]});
        test.objects.ingress(&format!("site-{n}"), spec).await.map(drop)
    };
    stream::iter(0..500).map(create).buffer_unordered(16).try_collect::<()>().await?;
    let count = async |series: &str| -> Result<usize> {
        let text = send(metrics, "GET", "/metrics", "").await?;
        let line = text.lines().find(|line| line.starts_with(series)).context("no such series")?;
        Ok(line.rsplit(' ').next().unwrap().parse()?)
    };
    eventually_within(Duration::from_secs(300), "500 syncs", || async {
        let syncs = count(r#"trimtab_syncs_total{syncer="edge",result="synced"}"#).await?;
        ensure!(syncs >= 500, "{syncs}");
        Ok(())
    })
    .await;
    test.caddy.until("site-499.test", "/", "web").await;
    test.delete("site-0").await?;
    let sweeps = count("trimtab_gc_runs_total").await?;
    println!("{sweeps} sweeps, {} writes to Caddy", test.caddy.requests("POST"));
    assert!(sweeps <= 10);
    Ok(())
}

#[tokio::test]
async fn a_plan_shows_the_routes_and_writes_nothing() -> Result<()> {
    let test = Test::new().await?;
    let plan = async || {
        let previews =
            test.operator().with(test.driver("edge", test.settings())).plan(None).await.unwrap();
        assert!(previews.iter().all(|it| it.stop.is_none()), "{previews:?}");
        let lines = previews.into_iter().flat_map(|it| it.operations);
        Vec::from_iter(lines.map(|it| it.replace(&format!("{}/", test.objects.namespace), "")))
    };
    let _backends = (test.objects.service("old").await?, test.objects.service("new").await?);
    test.objects.ingress("shop", json!({"rules": [rule("shop.test", "old")]})).await?;
    assert_eq!(plan().await, ["route shop.test/* to old/80"]);
    assert!(
        test.tap.writes().is_empty()
            && test.caddy.requests("POST") == 0
            && !test.has_our_things().await
    );

    let running = test.start();
    until(&test.objects.api(), "shop", has_address).await;
    drop(running);
    assert_eq!(plan().await, [""; 0]);
    test.objects.ingress("shop", json!({"rules": [rule("shop.test", "new")]})).await?;
    assert_eq!(plan().await, ["stop routing shop.test/* to old/80", "route shop.test/* to new/80"]);
    test.objects.api::<Ingress>().delete("shop", &Default::default()).await?;
    assert_eq!(plan().await, ["collect what was made for it"]);
    Ok(())
}
