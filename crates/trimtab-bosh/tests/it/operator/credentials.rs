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
