use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use trimtab_bosh::operator::{BOSHDeployment, Bosh, State};
use trimtab_testkit::{Match, Seed, Sweep, until_gone};

use super::world::{SHOP, User, World, cluster, operator};

/// `TRIMTAB_CRASHES` raises the sample.
#[tokio::test(flavor = "multi_thread")]
async fn no_crash_regenerates_a_credential() {
    let crashes = std::env::var("TRIMTAB_CRASHES").map_or(6, |count| count.parse().unwrap());
    let run = |client| async {
        operator(client, Bosh::new()).run(std::future::pending()).await.unwrap();
    };
    let report = Sweep::new(&cluster().await, run)
        .sample(crashes, Seed::from_env())
        .run(|run| async move {
            let user = User(run.client());
            user.files(SHOP).await;
            user.deploy().await;
            user.reaches(State::Deployed, "").await;
            assert_eq!(
                user.secret("shop.var-tls").await["ca"],
                user.secret("shop.var-ca").await["certificate"]
            );
            Ok(())
        })
        .await
        .unwrap();
    println!("{} crashes, {} missed", report.crashes.len(), report.missed.len());
    let is_followed = |name: &str| report.generated.iter().any(|(key, _)| key.ends_with(name));
    assert!(["var-db-pass", "var-ca", "var-tls"].into_iter().all(is_followed), "{report:?}");
    assert!(!report.crashes.is_empty());
}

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
