//! What the server respells, drops or adds is no change; and the proof's special cases.

use anyhow::Result;
use serde_json::json;
use trimtab_runtime::{Policy, internal::SharedMemory};
use trimtab_testkit::eventually;

use crate::fixtures::*;

const ONE_UPDATE: &str = "1 update, 0 unchanged";

/// A LimitRange is the admission that adds a request, which it does to Pods.
#[tokio::test]
async fn a_respelled_quantity_is_no_change_and_another_amount_is() -> Result<()> {
    let yard = Yard::new().await?;
    let limits = json!([{"type": "Container", "defaultRequest": {"ephemeral-storage": "1Gi"}}]);
    yard.they_apply(&object("v1 LimitRange", "disk", json!({"spec": {"limits": limits}}))).await?;
    let requests = format!("{CONTAINER}/resources/requests");
    let wren = with(&workload("Deployment", "wren"), &requests, "{cpu: 2000m, memory: 0.5Gi}");
    let pod = object("v1 Pod", "wren", json!({"spec": wren.value()["spec"]["template"]["spec"]}));
    let objects = [wren.clone(), pod.clone()];
    yard.apply(&objects).await?;

    let stored = json!({"cpu": "2", "memory": "512Mi"});
    assert_eq!(yard.live(&wren).await?.value().pointer(&requests), Some(&stored));
    let admitted = yard.live(&pod).await?.into_value()["spec"]["containers"][0].take();
    assert_eq!(admitted["resources"]["requests"]["ephemeral-storage"], "1Gi");
    yard.assert_settled(&Policy::default(), &objects).await?;

    let plan = yard.plan(&[with(&wren, &format!("{requests}/cpu"), "2100m")]).await?;
    assert_eq!(plan.tally(), ONE_UPDATE);
    Ok(())
}

#[tokio::test]
async fn a_dropped_empty_value_is_no_change_and_emptying_one_is() -> Result<()> {
    let yard = Yard::new().await?;
    let wren = with(&workload("Deployment", "wren"), &format!("{CONTAINER}/args"), "[]");
    let env = format!("{CONTAINER}/env");
    let suffix = |text: &str| [with(&wren, &env, &format!("[{{name: SUFFIX, value: '{text}'}}]"))];
    yard.apply(&suffix("")).await?;
    yard.assert_settled(&Policy::default(), &suffix("")).await?;

    yard.apply(&suffix("x")).await?;
    assert_eq!(yard.apply(&suffix("")).await?.tally(), ONE_UPDATE);
    assert_eq!(yard.live(&wren).await?.value().pointer(&env), Some(&json!([{"name": "SUFFIX"}])));
    Ok(())
}

#[tokio::test]
async fn defaults_in_a_claim_template_are_no_change() -> Result<()> {
    let yard = Yard::new().await?;
    let claims = "[{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]";
    let ledger = [with(&workload("StatefulSet", "ledger"), "/spec/volumeClaimTemplates", claims)];
    yard.apply(&ledger).await?;
    let live = yard.live(&ledger[0]).await?;
    assert_eq!(live.value()["spec"]["volumeClaimTemplates"][0]["spec"]["volumeMode"], "Filesystem");
    yard.assert_settled(&Policy::default(), &ledger).await?;
    assert_eq!(yard.plan(&[with(&ledger[0], "/spec/replicas", "2")]).await?.tally(), ONE_UPDATE);
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_proved_costs_one_request_and_not_one_in_each_pass() -> Result<()> {
    let yard = Yard { memory: Some(SharedMemory::default()), ..Yard::new().await? };
    let cpu = format!("{CONTAINER}/resources/requests/cpu");
    let rounded = [with(&workload("DaemonSet", "wren"), &cpu, "0.0000000001")];
    yard.apply(&rounded).await?;
    yard.assert_settled(&Policy::default(), &rounded).await?;

    let restarted = Yard { memory: Some(SharedMemory::default()), ..yard };
    assert!(!restarted.apply(&rounded).await?.has_changes());
    assert_eq!(restarted.tap.writes().len(), 1);
    restarted.assert_settled(&Policy::default(), &rounded).await
}

#[tokio::test]
async fn every_change_to_a_secrets_data_is_seen_although_the_stamp_leaves_it_out() -> Result<()> {
    let yard = Yard { memory: Some(SharedMemory::default()), ..Yard::new().await? };
    yard.apply(&[secret("till", json!({"a": "1"}))]).await?;
    for (case, theirs, ours, stored) in [
        ("we rotate it", json!({}), json!({"a": "2"}), json!({"a": "Mg=="})),
        ("they edit the only key", json!({"a": "eA=="}), json!({"a": "2"}), json!({"a": "Mg=="})),
        ("we empty it", json!({}), json!({"a": ""}), json!({"a": ""})),
        ("we add an empty key", json!({}), json!({"a": "", "b": ""}), json!({"a": "", "b": ""})),
        (
            "they remove an empty key",
            json!({"b": null}),
            json!({"a": "", "b": ""}),
            json!({"a": "", "b": ""}),
        ),
        ("we drop a key", json!({}), json!({"a": ""}), json!({"a": ""})),
        ("we drop the last", json!({}), json!({}), json!(null)),
    ] {
        let till = [secret("till", ours)];
        yard.they_patch(&till[0], json!({"data": theirs})).await?;
        assert_eq!(yard.apply(&till).await?.tally(), ONE_UPDATE, "{case}");
        assert_eq!(yard.live(&till[0]).await?.value()["data"], stored, "{case}");
        yard.assert_settled(&Policy::default(), &till).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_custom_resource_gets_none_of_the_tolerance_of_a_built_in_kind() -> Result<()> {
    let yard = Yard::new().await?;
    let spec = json!({"db": {"host": "a"}, "list": [{"a": 1}], "empty": "", "limits": {"cpu": "2000m"}, "none": []});
    let objects = [yard.kiln_definition(schemaless()), yard.kiln("small", spec.clone())];
    yard.apply(&objects).await?;
    for (case, theirs) in [
        ("the only key of a map is edited", json!({"db": {"host": "b"}})),
        ("the only key of a map is removed", json!({"db": {"host": null}})),
        ("an item of an atomic list gains a field", json!({"list": [{"a": 1, "b": 2}]})),
        ("an empty value is removed", json!({"empty": null})),
        ("an empty list is removed", json!({"none": null})),
        ("an empty list is filled", json!({"none": [1]})),
        ("text that looks like a quantity is respelled", json!({"limits": {"cpu": "2"}})),
    ] {
        yard.assert_settled(&Policy::default(), &objects).await?;
        yard.they_patch(&objects[1], json!({"spec": theirs})).await?;
        assert_eq!(yard.apply(&objects).await?.tally(), "1 update, 1 unchanged", "{case}");
        assert_eq!(yard.live(&objects[1]).await?.value()["spec"], spec, "{case}");
    }
    Ok(())
}

#[tokio::test]
async fn the_rules_of_an_aggregated_role_are_left_to_its_controller() -> Result<()> {
    let yard = Yard::new().await?;
    let selector = json!({"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}});
    let body = json!({"aggregationRule": {"clusterRoleSelectors": [selector]}, "rules": []});
    let role = [object("rbac.authorization.k8s.io/v1 ClusterRole", &yard.namespace, body)];
    yard.apply(&role).await?;
    eventually("the rules", || async {
        anyhow::ensure!(yard.live(&role[0]).await?.value()["rules"][0].is_object());
        Ok(())
    })
    .await;
    yard.assert_settled(&Policy::default(), &role).await
}

/// The server drops a map whose last fields an apply takes away, and the next apply puts it back.
#[tokio::test]
async fn an_emptied_struct_is_stored_as_empty_and_a_missing_one_is_a_change() -> Result<()> {
    let (yard, context) = (Yard::new().await?, format!("{CONTAINER}/securityContext"));
    let wren = |value: &str| [with(&workload("Deployment", "wren"), &context, value)];
    let (full, empty) = (wren("{runAsUser: 7}"), wren("{}"));
    yard.apply(&full).await?;
    assert_eq!(yard.apply(&empty).await?.tally(), ONE_UPDATE);
    assert_eq!(yard.live(&empty[0]).await?.value().pointer(&context), Some(&json!({})));
    yard.assert_settled(&Policy::default(), &empty).await?;

    // As after a crash between the two applies.
    let planned = yard.plan(&empty).await?;
    let body = planned.entries()[0].desired().unwrap().object();
    yard.apply(&full).await?;
    let params = kube::api::PatchParams::apply(yard.owner.manager()).force();
    yard.api(body).await?.patch("wren", &params, &kube::api::Patch::Apply(body)).await?;
    assert_eq!(yard.live(body).await?.value().pointer(&context), None);
    assert_eq!(yard.apply(&empty).await?.tally(), ONE_UPDATE);
    Ok(())
}
