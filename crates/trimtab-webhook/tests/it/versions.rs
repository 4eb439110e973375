use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResourceExt, ResourceExt, api::Patch};
use serde_json::{Value, json};
use trimtab_core::Object;
use trimtab_runtime::{Error, Kubernetes, Manifests, Set, internal::patch};
use trimtab_testkit::{Fault, Match, RoundTrip, Seed, eventually, until, until_gone};
use trimtab_webhook::{Operator, Webhooks};

use crate::{
    kiln::{Kiln, OldKiln, down, reconciler, rules, up},
    world::{World, heat, log, operator, own_cluster, refusal},
};

/// The version and the fields of the spec that each manager holds.
pub(crate) fn owners(kiln: &Value) -> Value {
    let entries = kiln["metadata"]["managedFields"].as_array().into_iter().flatten();
    let entries = entries.filter(|it| it["fieldsV1"]["f:spec"].is_object());
    entries
        .map(|it| {
            (it["manager"].as_str().unwrap(), json!([it["apiVersion"], it["fieldsV1"]["f:spec"]]))
        })
        .collect()
}

#[test]
fn a_round_trip_names_the_field_that_is_lost() {
    RoundTrip::new(up, down).check(Seed::from_env()).unwrap();
    type Loss = fn(&mut OldKiln);
    let losses: [(Loss, &str); 4] = [
        (|old| old.spec.note = None, "spec.note was"),
        (|old| old.spec.shelves.iter_mut().flatten().for_each(|it| it.kilos = None), "].kilos was"),
        (|old| old.status = None, "status was"),
        (|old| old.metadata.labels = None, "metadata.labels was"),
    ];
    for (lose, field) in losses {
        let lossy = move |kiln| {
            let mut old = down(kiln);
            lose(&mut old);
            old
        };
        let error = RoundTrip::new(up, lossy).check(Seed::from_env()).unwrap_err().to_string();
        assert!(
            error.starts_with("Kiln v1alpha1 does not come back from v1: ")
                && error.contains(field),
            "{error}"
        );
    }
    let clamped = |old| {
        up(OldKiln {
            spec: crate::kiln::OldSpec {
                degrees: OldKiln::clone(&old).spec.degrees.max(0),
                ..old.spec
            },
            ..old
        })
    };
    assert!(RoundTrip::new(clamped, down).check(Seed::from_env()).is_err());
    let possible = RoundTrip::new(clamped, down)
        .adjust(|it| it.spec.degrees = 1)
        .adjust_stored(|it| it.spec.heat.celsius = 1);
    possible.check(Seed::from_env()).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cold_start_migrates_every_object_with_its_owners_and_then_writes_nothing() -> Result<()>
{
    let mut world = World::new(&own_cluster().await?).await?;
    let outside = World::new(&world.cluster).await?;
    world.store_old(&["a", "b"]).await?;
    outside.store_old(&["c"]).await?;
    let (webhooks, namespace) = (rules().version(up, down).on_loopback()?, world.namespace.clone());
    let build = || operator(&namespace, &webhooks).with(reconciler());
    world.install(&build()).await?;

    // One object that cannot be written holds back the CRD's status, and no other object.
    let running = world.start(build()).await?;
    let refused = running.tap.inject(Match::writes().name("c"), Fault::Status(403));
    until(&world.api::<ConfigMap>(), "a", |it| it.data["data"]["heat"] == "900").await;
    eventually("a second attempt", || async {
        (refused.hits().len() > 1).then_some(()).ok_or("none")
    })
    .await;
    running.until_metric(&["trimtab_crd_version_needed", "v1alpha1"], 1).await;
    let planned = build().client(world.client.clone()).plan(None).await.unwrap();
    let operations = Vec::from_iter(planned.into_iter().flat_map(|it| it.operations));
    assert_eq!(operations, ["migrate the objects that are stored as v1alpha1 to v1"]);
    refused.remove();
    world.until_migrated().await;

    let (top, low, key) =
        (r#"k:{"name":"top"}"#, r#"k:{"name":"low"}"#, json!({".": {}, "f:name": {}}));
    let loaded = json!({".": {}, "f:name": {}, "f:kilos": {}});
    let expected = json!({
        "main": ["test.trimtab.dev/v1", {"f:heat": {"f:celsius": {}}, "f:note": {}, "f:racks": {top: loaded}}],
        "other": ["test.trimtab.dev/v1", {"f:heat": {"f:fuel": {}}, "f:racks": {low: key, top: key}}],
    });
    for (world, name) in [(&world, "a"), (&world, "b"), (&outside, "c")] {
        assert_eq!(owners(&world.get::<Kiln>(name).await?), expected, "{name}");
    }

    // The managers go on in either version: what one drops goes, and another's field conflicts.
    let kiln = world.apply::<OldKiln>("a", "main", json!({"spec": {"degrees": 800}})).await?;
    assert_eq!(
        kiln["spec"],
        json!({"degrees": 800, "fuel": "wood", "shelves": [{"name": "low"}, {"name": "top"}]})
    );
    let kiln = world.apply::<Kiln>("a", "main", heat(700)).await?;
    assert_eq!(
        kiln["spec"],
        json!({"heat": {"celsius": 700, "fuel": "wood"}, "racks": [{"name": "low"}, {"name": "top"}]})
    );
    assert!(
        refusal(world.apply::<OldKiln>("b", "other", json!({"spec": {"degrees": 1}})).await)
            .contains("conflict with \"main\"")
    );
    // No placeholder takes the place of a required field.
    assert!(
        refusal(world.apply::<OldKiln>("d", "main", json!({"spec": {"note": "a"}})).await)
            .contains("degrees: Required")
    );

    until(&world.api::<Kiln>(), "a", |it| {
        it.data["status"]["observedGeneration"] == json!(it.metadata.generation)
    })
    .await;
    running.stop().await;
    let running = world.start(build()).await?;
    running.until_metric(&["controller_runtime_reconcile_total", "success"], 2).await;
    running.until_metric(&["trimtab_crd_version_needed", "v1alpha1"], 1).await;
    let tap = running.tap.clone();
    running.stop().await;
    assert!(tap.writes().is_empty(), "{:?}", tap.writes());

    // Without an operator, this works only if nothing is stored as v1alpha1.
    world.cluster.install_crd(Kiln::crd()).await?;
    assert_eq!(outside.get::<Kiln>("c").await?["spec"]["heat"]["celsius"], 900);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn while_conversion_is_down_no_write_erases_the_managed_fields() -> Result<()> {
    let mut world = World::new(&own_cluster().await?).await?;
    // How many more conversions to v1alpha1 work.
    let budget = Arc::new(AtomicI64::new(i64::MAX));
    let left = budget.clone();
    let failing = move |kiln: Kiln| {
        let mut old = down(kiln);
        old.metadata.uid = old.metadata.uid.filter(|_| left.fetch_sub(1, Ordering::Relaxed) > 0);
        old
    };
    let _webhooks = world
        .deploy(operator(&world.namespace, &Webhooks::new().version(up, failing).on_loopback()?))
        .await?;
    let (cluster, mut outcomes) = (Kubernetes::new(world.client.clone()), Vec::new());
    for calls in 0.. {
        let name = &format!("kiln-{calls}");
        budget.store(i64::MAX, Ordering::Relaxed);
        world.apply::<OldKiln>(name, "old", json!({"spec": {"degrees": 1, "note": "a"}})).await?;
        let live = Object::new(world.get::<Kiln>(name).await?)?;
        budget.store(calls, Ordering::Relaxed);
        let operation = json!({"op": "add", "path": "/metadata/labels", "value": {"a": "b"}});
        let result = patch(&cluster, &live, "test", vec![operation], false).await;
        let after = owners(&world.get::<Kiln>(name).await?);
        assert!(
            after["old"][1]["f:note"].is_object(),
            "conversion failed after {calls} calls: {after}"
        );
        outcomes.push(match (result, after["old"][0] == "test.trimtab.dev/v1") {
            (Err(Error::ConversionDown(_)), false) => "held back",
            (Ok(_), true) => "restored",
            (Ok(_), false) => break,
            other => panic!("{other:?}"),
        });
    }
    // The server's caches also convert, so the two do not come in one order.
    outcomes.sort_unstable();
    outcomes.dedup();
    assert_eq!(outcomes, ["held back", "restored"]);

    // A reconciler's finalizer is such a write.
    budget.store(0, Ordering::Relaxed);
    let mut kilns = reconciler();
    kilns.finalizer("example.com/cleanup");
    let reconciling =
        Operator::new("plain").client(world.client.clone()).leader_election(false).with(kilns);
    let _running = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(
        reconciling.run(std::future::pending()),
    ));
    let problem =
        format!("not updating Kiln {}/kiln-0 while the conversion webhook", world.namespace);
    eventually("the write to be held back", || async {
        log().contains(&problem).then_some(()).ok_or("it is not")
    })
    .await;
    budget.store(i64::MAX, Ordering::Relaxed);
    let kiln = until(&world.api::<Kiln>(), "kiln-0", |it| !it.finalizers().is_empty()).await;
    assert_eq!(owners(&json!(kiln))["old"][0], "test.trimtab.dev/v1alpha1");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn entries_in_a_removed_version_stop_neither_a_set_nor_a_status_nor_a_finalizer() -> Result<()>
{
    let mut world = World::new(&own_cluster().await?).await?;
    let running = world
        .deploy(operator(&world.namespace, &Webhooks::new().version(up, down).on_loopback()?))
        .await?;
    for name in ["set", "status", "finalizer"] {
        world.apply::<OldKiln>(name, "old", json!({"spec": {"degrees": 1, "note": "a"}})).await?;
    }
    let hold = json!({"metadata": {"finalizers": ["example.com/other", "trimtab.dev/plain"]}});
    world.api::<OldKiln>().patch("finalizer", &Default::default(), &Patch::Merge(hold)).await?;
    world.api::<Kiln>().delete("finalizer", &Default::default()).await?;
    world.until_settled().await;
    running.stop().await;
    world.cluster.install_crd(Kiln::crd()).await?;
    eventually("the version to be gone", || async {
        let dry_run = kube::api::PatchParams::apply("other").dry_run();
        let label = json!({"apiVersion": "test.trimtab.dev/v1", "kind": "Kiln", "metadata": {"name": "set", "labels": {"a": "b"}}});
        let result = world.api::<Kiln>().patch("set", &dry_run, &Patch::Apply(label)).await;
        ensure!(result.as_ref().is_err_and(|it| it.to_string().contains("invalid group/version")), "{result:?}");
        Ok(())
    })
    .await;

    let kiln = Object::new(json!({
        "apiVersion": "test.trimtab.dev/v1", "kind": "Kiln", "metadata": {"name": "set"}, "spec": heat(2)["spec"],
    }))?;
    let set = Set::new(Kubernetes::new(world.client.clone()), Some(&world.namespace), "kilns")?
        .adopt(true);
    let before = world.get::<Kiln>("set").await?;
    assert!(
        set.plan(Manifests::from_iter([kiln.clone()]))
            .await?
            .to_string()
            .contains("+    celsius: 2")
    );
    assert_eq!(world.get::<Kiln>("set").await?, before);
    set.apply(Manifests::from_iter([kiln])).await.result?;

    let reconciling = Operator::new("plain")
        .client(world.client.clone())
        .leader_election(false)
        .with(reconciler());
    let _running = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(
        reconciling.run(std::future::pending()),
    ));
    until(&world.api::<Kiln>(), "status", |it| it.data["status"]["observedGeneration"] == 1).await;
    until(&world.api::<Kiln>(), "finalizer", |it| it.finalizers() == ["example.com/other"]).await;
    for name in ["set", "status", "finalizer"] {
        let kiln = world.get::<Kiln>(name).await?;
        assert!(
            owners(&kiln)["old"][1]["f:note"].is_object() && kiln["spec"]["note"] == "a",
            "{kiln}"
        );
    }
    world.merge("finalizer", json!({"metadata": {"finalizers": null}})).await?;
    until_gone(&world.api::<Kiln>(), "finalizer").await;
    Ok(())
}
