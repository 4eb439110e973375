//! What the server refuses, and what becomes of that.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use trimtab_core::{Action, Object};
use trimtab_runtime::{Depth, Error, Policy};
use trimtab_testkit::Verb;

use crate::fixtures::*;

fn replacing(depth: Depth) -> Policy {
    policy(|it| (it.depth, it.replace, it.patience) = (depth, true, Some(Duration::from_secs(60))))
}

fn reselected(workload: &Object) -> Object {
    let selected = with(workload, "/spec/selector/matchLabels/app", "books");
    with(&selected, "/spec/template/metadata/labels/app", "books")
}

#[tokio::test]
async fn a_schema_violation_is_permanent_although_the_server_says_500() -> Result<()> {
    let (yard, wren) = (Yard::new().await?, workload("Deployment", "wren"));
    for (pointer, value, expected) in [
        ("/spec/replica", "1", ".spec.replica: field not declared"),
        ("/spec/replicas", "many", ".spec.replicas: expected numeric"),
        (&format!("{CONTAINER}/env"), "[{name: A}, {name: A}]", "duplicate entries"),
    ] {
        yard.tap.clear();
        let error = failure(yard.apply(&[with(&wren, pointer, value)]).await);
        assert!(error.is_permanent() && error.to_string().contains(expected), "{error}");
        assert_eq!(Vec::from_iter(yard.tap.writes().iter().map(|it| it.status)), [Some(500)]);
    }
    Ok(())
}

#[tokio::test]
async fn an_unknown_field_is_refused_wherever_it_is() -> Result<()> {
    let yard = Yard::new().await?;
    let spec = json!({"type": "object", "properties": {"size": {"type": "integer"}}});
    let (definition, kiln) = (yard.kiln_definition(spec), yard.kiln("small", json!({"size": 1})));
    let all = [definition.clone(), kiln.clone(), config_map("knobs", json!({}))];
    yard.apply(&all).await?;
    for (object, pointer) in [
        (&definition, "/spec/typo"),
        (&kiln, "/typo"),
        (&kiln, "/spec/typo"),
        (&kiln, "/metadata/typo"),
        (&yard.kiln("new", json!({})), "/spec/typo"),
        (&all[2], "/metadata/typo"),
    ] {
        let error = failure(yard.plan(&[with(object, pointer, "1")]).await);
        assert!(error.to_string().contains("typo: field not declared"), "{pointer}: {error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_list_with_an_unreadable_object_fails_and_names_it() -> Result<()> {
    let yard = Yard::new().await?;
    yard.apply(&[yard.kiln_definition(schemaless()), yard.kiln("flat", json!({}))]).await?;
    let deep = yard.kiln("deep", (0..140).fold(json!({}), |inner, _| json!({"in": inner})));
    yard.kubectl_apply(&[], std::slice::from_ref(&deep))?;

    let listed = yard.ours.list(&(&deep).into(), None, &Default::default()).await;
    let error = listed.unwrap_err().to_string();
    assert!(error.contains("/deep: it is nested more than 128 levels deep"), "{error}");
    Ok(())
}

#[tokio::test]
async fn each_immutable_change_is_a_replacement_that_happens_only_where_allowed() -> Result<()> {
    let (wren, ledger) = (workload("Deployment", "wren"), workload("StatefulSet", "ledger"));
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "a"}]});
    let job = object("batch/v1 Job", "once", json!({"spec": {"template": {"spec": pod}}}));
    let pod = object("v1 Pod", "lone", json!({"spec": pod}));
    let fixed = with(&config_map("fixed", json!({"a": "b"})), "/immutable", "true");
    let role = json!({"roleRef": {"kind": "ClusterRole", "name": "view"}});
    let binding = object("rbac.authorization.k8s.io/v1 RoleBinding", "readers", role);
    let till = secret("till", json!({"a": "b"}));
    let cases = [
        (reselected(&wren), wren, "spec.selector"),
        (reselected(&ledger), ledger, "spec.selector"),
        (with(&job, &format!("{CONTAINER}/image"), "b"), job, "spec.template"),
        (with(&pod, "/spec/containers/0/args", "[b]"), pod, "spec.containers"),
        (with(&fixed, "/data/a", "c"), fixed, "data"),
        (
            with(&service("front"), "/spec/clusterIP", "None"),
            service("front"),
            "spec.clusterIPs[0]",
        ),
        (with(&binding, "/roleRef/name", "edit"), binding, "roleRef"),
        (with(&till, "/type", "example.com/other"), till, "type"),
    ];
    let yard = Yard::new().await?;
    for (after, before, field) in cases {
        let (after, before) = ([after], [before]);
        yard.apply(&before).await?;
        let first = yard.live(&before[0]).await?;

        let plan = yard.plan(&after).await?;
        let change = &plan.entries()[0];
        assert_eq!(change.action(), Action::Replace, "{change}");
        assert_eq!(change.immutable_fields(), [field], "{change}");

        let error = failure(yard.apply(&after).await);
        assert!(matches!(error, Error::Immutable { .. }) && error.is_permanent(), "{error}");
        assert_eq!(yard.live(&first).await?.uid(), first.uid());

        let done = yard.apply_with(&replacing(Depth::Quick), &after).await?;
        assert!(done.has(Action::Replace), "{done}");
        assert_ne!(yard.live(&first).await?.uid(), first.uid());
    }
    Ok(())
}

#[tokio::test]
async fn nothing_is_deleted_for_a_successor_that_would_be_refused() -> Result<()> {
    let (yard, wren) = (Yard::new().await?, workload("Deployment", "wren"));
    let fixed = with(&config_map("fixed", json!({"a": "b"})), "/immutable", "true");
    let ledger = workload("StatefulSet", "ledger");
    yard.apply(&[wren.clone(), fixed.clone(), ledger.clone()]).await?;
    let negative = with(&wren, "/spec/replicas", "-2");
    let mut cases = vec![
        (reselected(&negative), "greater than or equal to 0"),
        (negative, "greater than or equal to 0"),
        (with(&fixed, "/data/not a key", "c"), "a valid config key"),
    ];
    // An update is refused as immutable alone, and only a create shows the second fault. Older
    // servers take any name.
    if yard.cluster.client().apiserver_version().await?.minor.parse::<u8>()? >= 34 {
        cases.push((with(&ledger, "/spec/serviceName", "Not_A_Name"), "spec.serviceName"));
    }
    for (invalid, expected) in cases {
        for depth in [Depth::Quick, Depth::Review] {
            let objects = std::slice::from_ref(&invalid);
            let error = failure(yard.apply_with(&replacing(depth), objects).await);
            assert!(matches!(error, Error::Invalid { .. }), "{error}");
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
    assert_eq!(yard.tap.count(Verb::Delete), 0);
    Ok(())
}

#[tokio::test]
async fn a_protected_object_is_not_replaced() -> Result<()> {
    let yard = Yard::new().await?;
    let fixed = with(&config_map("fixed", json!({"a": "b"})), "/immutable", "true");
    let fixed = with(&fixed, "/metadata/annotations/trimtab.dev~1prune", "'false'");
    yard.apply(std::slice::from_ref(&fixed)).await?;
    let changed = [with(&fixed, "/data/a", "c")];
    let error = failure(yard.apply_with(&replacing(Depth::Quick), &changed).await);
    assert!(matches!(error, Error::Immutable { .. }), "{error}");
    assert_eq!(yard.tap.count(Verb::Delete), 0);
    Ok(())
}

#[tokio::test]
async fn a_volume_that_someone_swapped_is_blamed_on_them() -> Result<()> {
    let (yard, wren) = (Yard::new().await?, workload("Deployment", "wren"));
    let wren = [with(&wren, "/spec/template/spec/volumes", "[{name: tmp, emptyDir: {}}]")];
    yard.apply(&wren).await?;
    let volumes = json!({"volumes": [{"name": "tmp", "hostPath": {"path": "/tmp"}}]});
    yard.they_patch(&wren[0], json!({"spec": {"template": {"spec": volumes}}})).await?;

    let error = failure(yard.apply(&wren).await).to_string();
    assert!(error.contains("them has set spec.template.spec.volumes[0].hostPath"), "{error}");
    Ok(())
}

#[tokio::test]
async fn no_plan_and_no_error_shows_a_secret() -> Result<()> {
    let yard = Yard::new().await?;
    let (old, new) = (json!({"pin": "plum-4471"}), json!({"pin": "pear-9902"}));
    yard.kubectl_apply(&[], &[secret("till", old)])?;
    let till = secret("till", new);
    let mut shown = String::new();
    for depth in [Depth::Local, Depth::Preview] {
        let adopt = policy(|it| (it.adopt, it.depth) = (true, depth));
        let plan = yard.plan_with(&adopt, std::slice::from_ref(&till)).await?;
        assert!(plan.to_string().contains("+  pin: (hidden, after)"), "{plan}");
        shown += &format!("{plan} {plan:?}");
    }
    let done = yard.apply_with(&policy(|it| it.adopt = true), std::slice::from_ref(&till)).await?;
    shown += &format!("{done} {done:?}");

    for (pointer, value) in [
        ("/stringData/more", "99024471"),
        ("/immutable", "pear-9902"),
        ("/type", "kubernetes.io/dockerconfigjson"),
        ("/stringData", "[pear-9902]"),
    ] {
        let invalid = [with(&till, pointer, value)];
        for error in [failure(yard.plan(&invalid).await), failure(yard.apply(&invalid).await)] {
            assert!(error.is_permanent() && error.to_string().contains("till"), "{error}");
            shown += &format!("{error} {error:?}");
        }
    }
    let pruned = yard.apply(&[secret("other", json!({}))]).await?;
    assert!(pruned.has(Action::Delete));
    shown += &format!("{pruned} {pruned:?}");
    for value in ["plum-", "pear-", "99024471", "cGx1bS00", "cGVhci05"] {
        assert!(!shown.contains(value), "{value} in {shown}");
    }
    Ok(())
}
