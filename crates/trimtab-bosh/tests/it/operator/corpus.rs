use std::{fs, path::PathBuf, time::Duration};

use k8s_openapi::api::{apps::v1::StatefulSet, batch::v1::CronJob, core::v1::Secret};
use serde_json::json;
use trimtab_bosh::{
    Vars,
    operator::{BOSHDeployment, Bosh},
};
use trimtab_testkit::eventually_within;

use super::world::World;
use crate::tools::verify_all;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs TRIMTAB_CORPUS, openssl and ssh-keygen"]
async fn cf_deployment_reaches_deployed_and_a_restart_writes_nothing() {
    let corpus = PathBuf::from(std::env::var_os("TRIMTAB_CORPUS").unwrap());
    let world = World::new().await;
    let user = &world.user;
    user.files(&fs::read_to_string(corpus.join("cf-deployment/cf-deployment.yml")).unwrap()).await;
    user.set("shop.var-implicit-system-domain", "foo.bar.com").await;
    user.deploy().await;
    let running = world.start(Bosh::new()).await;
    // The operator is idle between stages too, and a busy machine takes minutes for them all.
    eventually_within(Duration::from_secs(600), "the state Deployed", || async {
        let status = user.get::<BOSHDeployment>("shop").await["status"].take();
        if status["state"] == "Deployed" { Ok(()) } else { Err(status.to_string()) }
    })
    .await;
    world.settled(&running).await;
    user.rolled(&[1; 15]).await;
    assert_eq!(user.names::<CronJob>().await.len(), 2);

    let mut vars = Vars::new();
    for name in user.names::<Secret>().await {
        if name.starts_with("shop.var-") && !name.starts_with("shop.var-implicit-") {
            vars.insert(&name, json!(user.secret(&name).await));
        }
    }
    assert_eq!((vars.iter().count(), verify_all(&vars)), (132, (92, 1)));
    assert_eq!(world.written().iter().filter(|name| name.contains(".var-")).count(), 132);
    let passwords = vars.iter().filter_map(|(_, value)| value["password"].as_str());
    world.assert_hidden(&passwords.chain(["PRIVATE KEY"]).collect::<Vec<_>>());
    let ready = |it: &StatefulSet| it.status.as_ref()?.ready_replicas;
    let instances: i32 = user.all().await.iter().filter_map(ready).sum();
    let bytes = user.secret("shop.desired-manifest").await["manifest"].len();
    println!("{instances} instances are ready; the full manifest has {bytes} bytes");
    world.assert_quiet_restart(running).await;
}
