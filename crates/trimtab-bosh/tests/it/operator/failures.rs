use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use trimtab_bosh::operator::{BOSHDeployment, State};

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
        (replace("/instance_groups/0/jobs/0/properties/quarks?", "{ports: [{name: sql, internal: plum}]}"), State::VariableInterpolated, "/quarks/ports/name=sql/internal holds text; change it to a port"),
    ];
    for (ops, state, text) in cases {
        // Each comes with a valid edit, which must not go out either.
        user.ops(&format!("{ops}\n{}", replace("/releases/0/version", "2"))).await;
        user.reaches(state, text).await;
    }
    user.delete::<Secret>("ops").await;
    user.reaches(State::Updated, "spec.ops[0]: Secret ops does not exist").await;
    for (type_, name, text) in [
        ("git", "plum", r#"spec.ops[0]: the type "git" is unknown"#),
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
