use kube::{
    Api, CustomResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use trimtab::{Operator, controller::Install};
use trimtab_examples::versions::{reconciler, v1alpha1, webhooks};
use trimtab_testkit::{Cluster, until};

#[tokio::test(flavor = "multi_thread")]
async fn a_version_comes_and_goes_without_a_lost_field_or_a_written_child() -> anyhow::Result<()> {
    trimtab_e2e::demo::versions().await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_apply_that_drops_a_field_gets_its_default_back_beside_a_manager_of_another_version()
-> anyhow::Result<()> {
    let cluster = Cluster::builder().without_node().start().await?;
    let operator = Operator::new("redirects").client(cluster.client()).leader_election(false);
    let operator = operator.with(reconciler()).with(webhooks().on_loopback()?);
    let manifests = operator.manifests(&Install::new("default")).unwrap();
    cluster.install(&manifests).await?;
    let _running = AbortOnDropHandle::new(tokio::spawn(operator.run(std::future::pending())));
    cluster.until_webhooks_ready(&manifests).await?;

    let old = Api::<DynamicObject>::default_namespaced_with(
        cluster.client(),
        &v1alpha1::Redirect::api_resource(),
    );
    let apply = async |spec| {
        let redirect = json!({"apiVersion": "example.trimtab.dev/v1alpha1", "kind": "Redirect", "metadata": {"name": "a"}, "spec": spec});
        old.patch("a", &PatchParams::apply("user"), &Patch::Apply(redirect)).await
    };
    apply(json!({"host": "1", "target": "u", "permanent": true})).await?;
    until(&old, "a", |it| it.data["status"].is_object()).await;
    let stored = apply(json!({"host": "1", "target": "u"})).await?;
    assert_eq!(stored.data["spec"], json!({"host": "1", "target": "u", "permanent": false}));
    Ok(())
}
