use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Pod, Secret},
};
use serde_json::json;
use trimtab_bosh::operator::{BOSHDeployment, Bosh, State};
use trimtab_testkit::{Image, Seed, Sweep, eventually, until, until_gone};

use super::Release;
use crate::operator::world::{User, cluster, operator};

const MANIFEST: &str = "
name: shop
releases: [{name: r, version: 1}]
instance_groups: [{name: db, instances: 2, jobs: [{name: app, release: r, properties: {port: 1}}]}]
";

const OPS: &str = "
- {type: replace, path: /instance_groups/0/jobs/0/properties/port, value: 2}
- {type: replace, path: /instance_groups/0/instances, value: 1}
";

async fn has_only(user: &User, expected: &[&str]) {
    eventually(&format!("only the Pods {expected:?}"), || async {
        let pods = user.names::<Pod>().await;
        if pods == expected { Ok(()) } else { Err(pods.join(" ")) }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn reading_specs_trying_templates_and_scaling_down_survive_a_crash() {
    let (cluster, files) = (cluster().await, [("config/port", "<%= p('port') %>")]);
    let release = Release::new().job("app", "properties: {port: {}}", &files);
    let image = Image::conda("ruby=3").await.unwrap().file("/var/vcap/jobs-src", release.0.path());
    cluster.node().add_image("swept/r", image).await.unwrap();
    let run = |client| async {
        operator(client, Bosh::new()).run(std::future::pending()).await.unwrap();
    };
    let report = Sweep::new(&cluster, run)
        .sample(2, Seed::from_env())
        .patience(Duration::from_secs(60))
        .then_delete::<BOSHDeployment>()
        .run(|run| async move {
            let user = User(run.client());
            user.files(MANIFEST).await;
            user.deploy_with(json!({"runtime": "Builtin", "imageTemplate": "swept/{release}"}))
                .await;
            user.reaches(State::Deployed, "").await;
            has_only(&user, &["shop-db-0", "shop-db-1"]).await;

            user.ops(OPS).await;
            until(&user.api(), "shop-db", |it: &StatefulSet| json!(it.spec)["replicas"] == 1).await;
            until_gone(&user.api::<Secret>(), "shop-db.instance-group-1").await;
            user.reaches(State::Deployed, "").await;
            has_only(&user, &["shop-db-0"]).await;
            assert_eq!(user.data("db").await["jobs"][0]["properties"]["port"], 2);
            Ok(())
        })
        .await
        .unwrap();
    assert!(!report.crashes.is_empty());
}
