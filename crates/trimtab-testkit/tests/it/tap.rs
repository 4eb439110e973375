use std::{panic::AssertUnwindSafe, time::Duration};

use anyhow::Result;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Namespace},
};
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams},
};
use serde_json::json;
use trimtab_testkit::{Fault, Match, Seed, Tap, Verb};

use crate::fixtures::{Sandbox, code, create};

/// A tap, ConfigMaps through it, and the same ConfigMaps beside it.
pub(crate) async fn tapped() -> Result<(Tap, Api<ConfigMap>, Api<ConfigMap>)> {
    let sandbox = Sandbox::new().await?;
    let tap = sandbox.cluster.tap();
    Ok((tap.clone(), Api::namespaced(tap.client(), &sandbox.namespace), sandbox.api()))
}

#[tokio::test]
async fn requests_are_recorded_as_kubernetes_sees_them() -> Result<()> {
    let (tap, maps, _) = tapped().await?;
    let namespace = maps.namespace().unwrap();
    let map = create(&maps, "a", json!({})).await?;
    maps.replace("a", &Default::default(), &map).await?;
    maps.patch("a", &Default::default(), &Patch::Merge(json!({}))).await?;
    let applied = Patch::Apply(json!({"apiVersion": "v1", "kind": "ConfigMap"}));
    maps.patch("a", &PatchParams::apply("test").dry_run(), &applied).await?;
    maps.delete("a", &DeleteParams::default().dry_run()).await?;
    maps.get_opt("b").await?;
    maps.list(&Default::default()).await?;
    drop(maps.watch(&Default::default(), "0").await?);
    Api::<Namespace>::all(tap.client()).get_status(namespace).await?;
    create(&Api::<Lease>::namespaced(tap.client(), namespace), "leader", json!({})).await?;
    tap.client().list_api_group_resources("apps/v1").await?;

    let seen: Vec<_> =
        tap.requests().iter().map(|r| r.to_string().replace(namespace, "ns")).collect();
    let expected = [
        "create configmaps ns/a -> 201",
        "update configmaps ns/a -> 200",
        "patch configmaps ns/a -> 200",
        "apply configmaps ns/a (dry-run) -> 200",
        "delete configmaps ns/a (dry-run) -> 200",
        "get configmaps ns/b -> 404",
        "list configmaps in ns -> 200",
        "watch configmaps in ns -> 200",
        "get namespaces/status ns -> 200",
        "create leases.coordination.k8s.io ns/leader -> 201",
        "discover /apis/apps/v1 -> 200",
    ];
    assert_eq!(seen, expected);
    assert_eq!(tap.writes(), tap.requests()[..5]);
    assert_eq!(tap.count(Verb::Get), 2);
    assert_eq!(tap.open_watches(), []);
    Ok(())
}

#[tokio::test]
async fn assert_quiet_names_the_writes_since_the_last_clear() -> Result<()> {
    let (tap, maps, _) = tapped().await?;
    create(&maps, "forgotten", json!({})).await?;
    tap.clear();
    maps.get("forgotten").await?;
    tap.assert_quiet();

    create(&maps, "noisy", json!({})).await?;
    let panic = std::panic::catch_unwind(AssertUnwindSafe(|| tap.assert_quiet())).unwrap_err();
    let message = panic.downcast_ref::<String>().unwrap();
    assert!(message.ends_with("/noisy -> 201") && !message.contains("forgotten"), "{message}");
    Ok(())
}

#[tokio::test]
async fn only_the_nth_match_fails_and_it_never_reaches_the_server() -> Result<()> {
    let (tap, maps, direct) = tapped().await?;
    let fault = tap.inject(Match::writes().resource("configmaps").nth(2), Fault::Status(409));
    create(&maps, "first", json!({})).await?;
    maps.get("first").await?;
    assert_eq!(code(create(&maps, "second", json!({})).await), Some(409));
    create(&maps, "third", json!({})).await?;

    assert!(direct.get_opt("second").await?.is_none());
    assert_eq!(fault.hits().len(), 1);
    Ok(())
}

#[tokio::test]
async fn each_match_fails_until_the_fault_is_removed() -> Result<()> {
    let (tap, maps, _) = tapped().await?;
    let fault = tap.inject(Match::verb(Verb::Create).name("a"), Fault::Status(500));
    for _ in 0..2 {
        assert_eq!(code(create(&maps, "a", json!({})).await), Some(500));
    }
    create(&maps, "b", json!({})).await?;
    fault.remove();
    create(&maps, "a", json!({})).await?;
    Ok(())
}

#[tokio::test]
async fn a_429_says_when_to_retry_and_is_not_retried() -> Result<()> {
    let (tap, _, _) = tapped().await?;
    tap.inject(Match::any().times(1), Fault::Status(429));
    let request = http::Request::get("/version").body(Vec::new().into())?;
    let response = tap.client().send(request).await?;
    assert_eq!(response.status(), 429);
    assert_eq!(response.headers()["retry-after"], "1");
    assert_eq!(tap.requests().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_timeout_writes_nothing_and_a_lost_answer_writes() -> Result<()> {
    let (tap, maps, direct) = tapped().await?;
    for (name, fault, stored) in [("a", Fault::Timeout, false), ("b", Fault::LoseAnswer, true)] {
        tap.inject(Match::writes().name(name), fault);
        let error = create(&maps, name, json!({})).await.unwrap_err();
        assert!(matches!(error, kube::Error::Service(_)), "{error}");
        assert_eq!(direct.get_opt(name).await?.is_some(), stored, "{fault:?}");
    }
    assert!(tap.writes().iter().all(|write| write.status.is_none()));
    Ok(())
}

#[tokio::test]
async fn a_hung_request_and_a_held_answer_go_on_when_healed() -> Result<()> {
    let (tap, maps, direct) = tapped().await?;
    for (name, fault, stored) in [("a", Fault::Hang, false), ("b", Fault::HoldAnswer, true)] {
        let injected = tap.inject(Match::writes(), fault);
        let maps = maps.clone();
        let write = tokio::spawn(async move { create(&maps, name, json!({})).await });
        injected.hit().await;
        assert_eq!(direct.get_opt(name).await?.is_some(), stored, "{fault:?}");
        assert!(!write.is_finished());
        tap.heal();
        write.await??;
    }
    Ok(())
}

#[tokio::test]
async fn a_delayed_request_is_late_but_succeeds() -> Result<()> {
    let (tap, maps, _) = tapped().await?;
    let (start, delay) = (std::time::Instant::now(), Duration::from_millis(200));
    tap.inject(Match::any(), Fault::Delay(delay));
    create(&maps, "a", json!({})).await?;
    assert!(start.elapsed() >= delay);
    Ok(())
}

#[tokio::test]
async fn a_seed_replays_its_faults_in_any_order_of_requests() -> Result<()> {
    async fn struck(seed: u64, names: Vec<u32>) -> Result<Vec<(Option<String>, Option<u16>)>> {
        let (tap, maps, _) = tapped().await?;
        tap.inject_random(Match::any(), 0.5, Seed(seed));
        let names: Vec<_> = names.iter().map(u32::to_string).collect();
        futures::future::join_all(names.iter().map(|name| maps.get(name))).await;
        let mut fates: Vec<_> = tap.requests().into_iter().map(|r| (r.name, r.status)).collect();
        fates.retain(|(_, status)| *status != Some(404));
        fates.sort();
        Ok(fates)
    }
    let (first, again, other) = tokio::try_join!(
        struck(1, (0..30).collect()),
        struck(1, (0..30).rev().collect()),
        struck(2, (0..30).collect()),
    )?;
    assert!((1..30).contains(&first.len()), "{first:?}");
    assert_eq!(first, again);
    assert_ne!(first, other);
    Ok(())
}
