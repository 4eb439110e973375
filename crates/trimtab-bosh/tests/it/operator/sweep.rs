use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Secret, Service},
};
use serde_json::json;
use trimtab_bosh::{
    Vars,
    operator::{BOSHDeployment, Bosh, State},
};
use trimtab_testkit::{Seed, Sweep, until, until_gone};

use super::world::{User, cluster, operator};

const MANIFEST: &str = "
name: shop
releases: [{name: r, version: 1}]
instance_groups:
- name: db
  instances: 1
  persistent_disk: 1
  jobs: [{name: pg, release: r, properties: {port: 1, pass: ((pass)), tls: ((tls))}}]
- {name: cache, instances: 0, jobs: [{name: redis, release: r}]}
variables:
- {name: pass, type: password}
- {name: tls, type: certificate, options: {ca: supplied, common_name: db, key_length: 2048}}
";

/// The rotation is a part of this one edit: of two edits, a crash may rightly make one rollout.
const OPS: &str = "
- {type: replace, path: /instance_groups/name=db/jobs/0/properties/port, value: 2}
- {type: remove, path: /instance_groups/name=cache}
- type: replace
  path: /variables/-
  value: {name: ca, type: certificate, options: {is_ca: true, key_length: 2048}}
- {type: replace, path: /variables/name=tls/options/ca, value: ca}
";

#[tokio::test(flavor = "multi_thread")]
async fn a_deployment_survives_a_crash_in_its_creation_edit_and_deletion() {
    let root =
        "variables: [{name: ca, type: certificate, options: {is_ca: true, key_length: 2048}}]";
    let supplied = crate::template(root).generate(&Vars::new()).unwrap();
    let supplied = &json!({"stringData": supplied.get("ca")});
    let run = |client| async {
        operator(client, Bosh::new()).run(std::future::pending()).await.unwrap();
    };
    let report = Sweep::new(&cluster().await, run)
        .sample(3, Seed::from_env())
        .patience(Duration::from_secs(60))
        .then_delete::<BOSHDeployment>()
        .run(|run| async move {
            let user = User(run.client());
            user.create::<Secret>("shop.var-implicit-supplied", supplied.clone()).await;
            user.files(MANIFEST).await;
            user.deploy().await;
            user.reaches(State::Deployed, "").await;
            until(&user.api::<PersistentVolumeClaim>(), "store-shop-db-0", |_| true).await;
            let before = user.data("db").await["jobs"][0]["properties"].take();

            user.ops(OPS).await;
            until_gone(&user.api::<StatefulSet>(), "shop-cache").await;
            until_gone(&user.api::<Service>(), "shop-cache").await;
            until_gone(&user.api::<Secret>(), "shop-db.instance-group-1").await;
            user.reaches(State::Deployed, "").await;
            // The sweep masks generated values, and so cannot tell whether they fit together.
            let (ca, tls) = (user.secret("shop.var-ca").await, user.secret("shop.var-tls").await);
            assert!(before["tls"]["ca"] == supplied["stringData"]["certificate"]);
            assert!(tls["ca"] == ca["certificate"]);
            let expected = json!({"port": 2, "pass": before["pass"], "tls": tls});
            assert!(user.data("db").await["jobs"][0]["properties"] == expected);
            Ok(())
        })
        .await
        .unwrap();
    let is_followed = |name: &str| report.generated.iter().any(|(key, _)| key.ends_with(name));
    assert!(["var-pass", "var-ca", "var-tls"].into_iter().all(is_followed), "{report:?}");
    assert!(!report.crashes.is_empty());
}
