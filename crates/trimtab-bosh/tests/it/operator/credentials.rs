use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use trimtab_bosh::operator::{BOSHDeployment, Bosh};
use trimtab_testkit::{Fault, Match, Verb, until_gone};

use super::world::{SHOP, World};

#[tokio::test]
async fn a_watch_that_lags_regenerates_nothing() {
    let world = World::new().await;
    world.user.files(SHOP).await;
    let running = world.start(Bosh::new()).await;
    let _paused = world.tap.pause_watches(Match::any().resource("secrets"));
    world.user.deploy().await;
    world.settled(&running).await;
    let mut written = world.written();
    written.retain(|name| name.contains(".var-"));
    assert_eq!(written, ["shop.var-ca", "shop.var-db-pass", "shop.var-tls"]);
    world.user.rolled(&[1, 1]).await;
}

#[tokio::test]
async fn a_new_ca_signs_only_our_own_certificates_anew() {
    let (world, running) = World::deployed().await;
    let user = &world.user;
    let old = user.secret("shop.var-tls").await;
    user.create::<Secret>("shop.var-theirs", json!({"stringData": old})).await;
    let declare = |name| {
        let options = "{ca: ca, common_name: x, key_length: 2048}";
        format!(
            "- {{type: replace, path: /variables/-, value: {{name: {name}, type: certificate, options: {options}}}}}\n"
        )
    };
    user.ops(&["theirs", "edited"].map(declare).concat()).await;
    trimtab_testkit::until(&user.api::<Secret>(), "shop.var-edited", |_| true).await;
    user.edit::<Secret>("shop.var-edited", json!({"stringData": old})).await;
    running.stop().await;

    user.delete::<Secret>("shop.var-ca").await;
    let previews = world.operator(Bosh::new()).plan(None).await.unwrap();
    let planned: String = previews.iter().map(|preview| preview.plan.summary()).collect();
    assert!(
        planned.contains(&format!("update Secret {}/shop.var-tls", world.namespace)),
        "{planned}"
    );
    assert!(!user.names::<Secret>().await.contains(&"shop.var-ca".into()));

    let running = world.start(Bosh::new()).await;
    user.rolled(&[1, 2]).await;
    world.settled(&running).await;
    let (ca, tls) = (user.secret("shop.var-ca").await, user.secret("shop.var-tls").await);
    assert!(tls["ca"] == ca["certificate"] && tls["ca"] != old["ca"]);
    assert!(user.secret("shop.var-theirs").await == old);
    assert!(user.secret("shop.var-edited").await == old);
    world.assert_quiet_restart(running).await;
}

#[tokio::test]
async fn a_certificate_whose_trusted_cas_were_edited_is_used_as_it_is() {
    let (world, running) = World::deployed().await;
    let user = &world.user;
    let mut tls = user.secret("shop.var-tls").await;
    // Any other certificate at the head of a bundle reads as a CA that has changed.
    tls.insert("ca".into(), format!("{}{}", tls["certificate"], tls["ca"]));
    user.edit::<Secret>("shop.var-tls", json!({"stringData": {"ca": tls["ca"]}})).await;
    running.stop().await;
    world.settled(&world.start(Bosh::new()).await).await;
    assert!(user.secret("shop.var-tls").await == tls);
}

#[tokio::test]
async fn a_certificate_that_is_supplied_during_its_renewal_stays() {
    let (world, running) = World::deployed().await;
    let (user, tap) = (&world.user, &world.tap);
    let new_ca = tap.inject(Match::verb(Verb::Apply).name("shop.var-ca"), Fault::Hang);
    user.delete::<Secret>("shop.var-ca").await;
    new_ca.hit().await;
    let read = tap.inject(Match::verb(Verb::Get).name("shop.var-tls"), Fault::HoldAnswer);
    new_ca.remove();
    read.hit().await;
    user.edit::<Secret>("shop.var-tls", json!({"stringData": {"certificate": "mine"}})).await;
    read.remove();
    user.rolled(&[1, 2]).await;
    world.settled(&running).await;
    assert!(user.secret("shop.var-tls").await["certificate"] == "mine");
}

#[tokio::test]
async fn an_edit_that_lands_just_before_the_renewals_write_stays() {
    let (world, running) = World::deployed().await;
    let (user, tap) = (&world.user, &world.tap);
    let renewal = Match::verb(Verb::Apply).name("shop.var-tls").when(|it| !it.dry_run);
    let write = tap.inject(renewal, Fault::Hang);
    user.delete::<Secret>("shop.var-ca").await;
    write.hit().await;
    user.edit::<Secret>("shop.var-tls", json!({"stringData": {"certificate": "mine"}})).await;
    write.remove();
    user.rolled(&[1, 2]).await;
    world.settled(&running).await;
    assert!(user.secret("shop.var-tls").await["certificate"] == "mine");
}

fn set(path: &str, value: &str) -> String {
    format!("- {{type: replace, path: '{path}', value: {value}}}\n")
}

#[tokio::test]
async fn a_variable_that_converges_follows_its_options_with_what_it_signs() {
    let (world, running) = World::deployed().await;
    let user = &world.user;
    let (pass, tls) = (user.secret("shop.var-db-pass").await, user.secret("shop.var-tls").await);
    let options = set("/variables/name=db_pass/options?/length", "30")
        + &set("/variables/name=ca/options/common_name", "other");
    user.ops(&(options.clone() + &set("/variables/name=ca/update_mode?", "converge"))).await;
    user.rolled(&[1, 2]).await;
    world.settled(&running).await;
    let (ca, renewed) = (user.secret("shop.var-ca").await, user.secret("shop.var-tls").await);
    assert!(renewed["ca"] == ca["certificate"] && renewed["ca"] != tls["ca"]);
    assert!(user.secret("shop.var-db-pass").await == pass);

    let everywhere = set("/features?/converge_variables", "true");
    user.ops(&(options + &everywhere)).await;
    user.rolled(&[2, 2]).await;
    world.settled(&running).await;
    assert_eq!(user.secret("shop.var-db-pass").await["password"].len(), 30);

    user.edit::<Secret>("shop.var-db-pass", json!({"stringData": {"password": "mine"}})).await;
    user.rolled(&[3, 2]).await;
    user.ops(&everywhere).await;
    user.rolled(&[3, 3]).await;
    world.settled(&running).await;
    assert!(user.secret("shop.var-db-pass").await["password"] == "mine");
    world.assert_quiet_restart(running).await;
}

#[tokio::test]
async fn a_variable_without_recorded_options_keeps_its_value_until_they_change_again() {
    let (world, running) = World::deployed().await;
    let (user, name) = (&world.user, "shop.var-db-pass");
    running.stop().await;
    let pass = user.secret(name).await;
    user.edit::<Secret>(
        name,
        json!({"metadata": {"annotations": {"bosh.trimtab.dev/options": null}}}),
    )
    .await;
    let ops = |length| {
        set("/variables/name=db_pass/options?/length", length)
            + &set("/variables/name=db_pass/update_mode?", "converge")
    };
    user.ops(&ops("30")).await;
    let running = world.start(Bosh::new()).await;
    world.settled(&running).await;
    assert!(user.secret(name).await == pass);

    user.ops(&ops("40")).await;
    user.rolled(&[2, 1]).await;
    assert_eq!(user.secret(name).await["password"].len(), 40);
}

#[tokio::test]
async fn a_deployment_made_again_takes_its_credentials_back() {
    let (world, running) = World::deployed().await;
    let before = world.user.data("web-ui").await;
    world.user.delete::<BOSHDeployment>("shop").await;
    until_gone(&world.user.api::<BOSHDeployment>(), "shop").await;
    world.tap.clear();
    world.user.deploy().await;
    world.settled(&running).await;
    assert!(world.user.data("web-ui").await == before);
    assert!(!world.written().iter().any(|name| name.contains(".var-")));
}
