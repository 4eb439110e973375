use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Secret};
use kube::api::DeleteParams;
use serde_json::json;
use trimtab_bosh::operator::{BOSHDeployment, State};
use trimtab_testkit::until_gone;

use super::world::World;

#[tokio::test]
async fn bad_input_is_named_and_leaves_what_runs_alone() {
    let (world, running) = World::deployed().await;
    let user = &world.user;
    user.create::<Secret>("shop.var-implicit-odd", json!({"stringData": {"text": "plum"}})).await;
    world.tap.clear();
    let replace =
        |path: &str, value: &str| format!("- {{type: replace, path: '{path}', value: {value}}}\n");
    let signed = |name: &str, ca: &str| {
        let options = format!("{{is_ca: true, common_name: x, ca: {ca}}}");
        replace("/variables/-", &format!("{{name: {name}, type: certificate, options: {options}}}"))
    };
    #[rustfmt::skip]
    let cases = [
        (replace("/instance_groups/name=nope/x", "plum"), State::Updated, "Secret ops:1: operation 1 (replace /instance_groups/name=nope/x)"),
        ("- {type: replace, value: 'plum".into(), State::Updated, "Secret ops:"),
        (replace("/x?", "((port))"), State::VariableGenerated, r#"no value for "port" (Secret shop.var-implicit-port)"#),
        (replace("/x?", "((odd))"), State::OpsApplied, r#"Secret shop.var-implicit-odd of variable "odd" has the keys "text""#),
        (signed("a", "b") + &signed("b", "a"), State::OpsApplied, r#"variable "a" depends on itself (a needs b needs a)"#),
        (replace("/instance_groups/2/jobs/0/provides?/sql/as", "main"), State::VariableInterpolated, r#"link "db" of web_ui/app has several providers"#),
        (replace("/instance_groups/0/jobs", "[]"), State::VariableInterpolated, r#"instance group "db" has no job"#),
    ];
    for (ops, state, text) in cases {
        // Each comes with a valid edit, which must not go out either.
        user.ops(&format!("{ops}\n{}", replace("/releases/0/version", "2"))).await;
        user.reaches(state, text).await;
    }
    user.delete::<Secret>("ops").await;
    user.reaches(State::Updated, "spec.ops[0]: Secret ops does not exist").await;
    for (type_, name, text) in [
        ("url", "https://plum@example.invalid", r#"spec.ops[0]: the type "url" is unknown"#),
        ("configmap", "manifest", r#"ConfigMap manifest has no key "ops""#),
    ] {
        let spec = json!({"spec": {"ops": [{"type": type_, "ref": name}]}});
        user.edit::<BOSHDeployment>("shop", spec).await;
        user.reaches(State::Updated, text).await;
    }

    user.edit::<BOSHDeployment>("shop", json!({"spec": {"ops": []}})).await;
    world.settled(&running).await;
    let written = world.written();
    assert!(written.iter().all(|name| name == "shop.desired-manifest"), "{written:?}");
    world.assert_hidden(&["plum", &user.secret("shop.var-db-pass").await["password"]]);
}

#[tokio::test]
async fn a_new_disk_size_stalls_until_the_remedy_is_followed() {
    let (world, running) = World::deployed().await;
    let secret = json!({"stringData": {"yaml": "2048"}});
    world.user.create::<Secret>("shop.var-implicit-size", secret).await;
    world
        .user
        .ops("- {type: replace, path: /instance_groups/0/persistent_disk, value: ((size))}")
        .await;
    let shop = world
        .user
        .reaches(State::DataGathered, "delete statefulset shop-db --cascade=orphan")
        .await;
    assert_eq!(shop.status.unwrap().common.condition("Stalled").unwrap().status, "True");
    world.user.rolled(&[1, 1]).await;

    let sets = world.user.api::<StatefulSet>();
    sets.delete("shop-db", &DeleteParams::orphan()).await.unwrap();
    world.settled(&running).await;
    let claim = &world.user.get::<StatefulSet>("shop-db").await["spec"]["volumeClaimTemplates"][0];
    assert_eq!(claim["spec"]["resources"]["requests"]["storage"], "2Gi");
}

#[tokio::test]
async fn a_migration_that_would_leave_a_disk_behind_stalls() {
    let (world, running) = World::deployed().await;
    let user = &world.user;
    let migrate = |index: u8, from: &str, to: &str| {
        let group = format!("type: replace, path: '/instance_groups/{index}");
        format!(
            "[{{{group}/name', value: {to}}}, {{{group}/migrated_from?', value: [{{name: {from}}}]}}]"
        )
    };
    user.ops(&migrate(0, "db", "sql")).await;
    user.reaches(State::DataGathered, r#""sql" is migrated_from "db", whose disks"#).await;
    assert_eq!(user.names::<StatefulSet>().await, ["shop-db", "shop-web-ui"]);

    user.ops(&migrate(1, "web_ui", "www")).await;
    until_gone(&user.api::<StatefulSet>(), "shop-web-ui").await;
    world.settled(&running).await;
    assert_eq!(user.names::<StatefulSet>().await, ["shop-db", "shop-www"]);
    user.rolled(&[1, 1]).await;
}
