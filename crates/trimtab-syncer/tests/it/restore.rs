use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;
use trimtab_testkit::{eventually, until_gone};

use crate::rig::{FINALIZER, Rig};

#[tokio::test]
async fn a_restored_object_gets_new_things_and_those_of_its_old_uid_are_collected() -> Result<()> {
    let rig = Rig::new().await?;
    let operator = rig.start();
    rig.create("shop", "web").await?;
    rig.until_cloud(1, "web").await;
    operator.abort();
    operator.await.ok();

    let mut copy: ConfigMap = rig.sites.get("shop").await?;
    assert_eq!(copy.finalizers(), [FINALIZER]);
    rig.patch("shop", json!({"metadata": {"finalizers": null}})).await?;
    rig.delete("shop").await?;
    (copy.metadata.uid, copy.metadata.resource_version) = (None, None);
    let uid = rig.sites.create(&Default::default(), &copy).await?.uid();

    let _operator = rig.start();
    eventually("one balancer, of the new uid", || async {
        let owners: Vec<_> = rig.cloud.0.lock().balancers.keys().cloned().collect();
        ensure!(owners == uid.as_slice(), "{owners:?}");
        Ok(())
    })
    .await;
    rig.delete("shop").await?;
    until_gone(&rig.sites, "shop").await;
    assert_eq!(rig.cloud().0, 0);
    Ok(())
}
