use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{CustomResourceExt, core::Expression};
use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab_core::Object;
use trimtab_runtime::{ApplyOptions, Kubernetes, Runtime};
use trimtab_testkit::{Cluster, eventually, until, until_gone};
use trimtab_webhook::{Review, Webhooks};

use crate::{
    kiln::{Kiln, reconciler, rules},
    world::{World, heat, operator, refusal},
};

#[tokio::test(flavor = "multi_thread")]
async fn all_errors_come_at_once_with_their_fields() -> Result<()> {
    let (world, running) = World::serving(rules()).await?;
    assert_eq!(
        world.apply::<Kiln>("a", "user", heat(900)).await?["spec"],
        json!({"heat": {"celsius": 900, "fuel": "gas"}})
    );

    let result =
        world.merge("a", json!({"spec": {"heat": {"celsius": 2000, "fuel": "wood"}}})).await;
    let Err(kube::Error::Api(status)) = result else { panic!("{result:?}") };
    let causes = Vec::from_iter(
        status.details.unwrap().causes.into_iter().map(|it| format!("{} {}", it.field, it.reason)),
    );
    assert_eq!(
        causes,
        ["spec.heat.celsius FieldValueInvalid", "spec.heat.fuel FieldValueForbidden"]
    );
    assert_eq!(status.code, 422);
    running
        .until_metric(
            &["controller_runtime_webhook_requests_total", "200", "/validate/kilns.v1.test"],
            2,
        )
        .await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_sees_the_user_and_a_dry_run_and_its_warning_reaches_the_client() -> Result<()> {
    let tell = |_: &Kiln, _: Option<&Kiln>, review: &mut Review| {
        let is_known = review.user().is_some_and(|user| user.username.is_some());
        review.warn(format!("known: {is_known},\ndry: {}", review.is_dry_run()));
    };
    let (world, _running) = World::serving(Webhooks::new().validate(tell)).await?;
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let seen = warnings.clone();
    let cluster =
        Kubernetes::new(world.client.clone()).on_warning(move |it| seen.lock().push(it.to_owned()));
    let kiln =
        Object::from_typed(&Kiln::new("a", serde_json::from_value(heat(1)["spec"].take())?))?;
    for is_dry in [true, false] {
        cluster.apply(kiln.clone(), &ApplyOptions::new("user").dry_run(is_dry)).await?;
        let warning = warnings.lock().pop().unwrap();
        assert!(
            warning.contains("known: true") && warning.ends_with(&format!("dry: {is_dry}")),
            "{warning}"
        );
        assert_eq!(world.get::<Kiln>("a").await.is_ok(), !is_dry);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_default_keeps_the_fields_that_its_type_does_not_know() -> Result<()> {
    #[derive(kube::Resource, Clone, serde::Deserialize, serde::Serialize)]
    #[resource(inherit = Pod)]
    struct BarePod {
        metadata: kube::core::ObjectMeta,
        spec: Spec,
    }
    #[derive(Clone, serde::Deserialize, serde::Serialize)]
    struct Spec {
        containers: Vec<Container>,
    }
    #[derive(Clone, serde::Deserialize, serde::Serialize)]
    struct Container {
        name: String,
        image: String,
    }
    let add_sidecar = |pod: &mut BarePod, _: Option<&BarePod>, _: &mut Review| {
        pod.spec.containers[0].image += ":1";
        pod.spec.containers.insert(0, Container { name: "sidecar".into(), image: "proxy".into() });
    };
    let (world, _running) = World::serving(Webhooks::new().defaults(add_sidecar)).await?;
    let pod = json!({"metadata": {"generateName": "web-"}, "spec": {"hostname": "web", "containers": [{"name": "web", "image": "web", "args": ["-v"]}]}});
    let pods = kube::Api::<Pod>::default_namespaced(world.client.clone());
    let pod = json!(pods.create(&Default::default(), &serde_json::from_value(pod)?).await?);
    let (spec, web) = (&pod["spec"], &pod["spec"]["containers"][1]);
    assert_eq!(
        json!([spec["hostname"], web["image"], web["args"]]),
        json!(["web", "web:1", ["-v"]])
    );
    assert_eq!(spec["containers"][0]["args"], Value::Null);

    // The containers of a Pod cannot change, so this would fail if they were patched again.
    let label = kube::api::Patch::Merge(json!({"metadata": {"labels": {"a": "b"}}}));
    pods.patch(pod["metadata"]["name"].as_str().unwrap(), &Default::default(), &label).await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn what_was_stored_unchecked_stalls_and_can_be_labelled_repaired_and_deleted() -> Result<()> {
    let mut world = World::new(&Cluster::shared().await?).await?;
    world.cluster.install_crd(Kiln::crd()).await?;
    for name in ["a", "b", "c"] {
        world.apply::<Kiln>(name, "user", heat(2000)).await?;
        world.merge(name, json!({"metadata": {"finalizers": ["example.com/hold"]}})).await?;
    }
    let running = world
        .deploy(operator(&world.namespace, &rules().on_loopback()?).with(reconciler()))
        .await?;
    let holds = |type_: &'static str| {
        move |kiln: &kube::api::DynamicObject| {
            Object::from_typed(kiln)
                .unwrap()
                .condition(type_)
                .is_some_and(|it| it["status"] == "True")
        }
    };
    let stalled = Object::from_typed(&until(&world.api::<Kiln>(), "a", holds("Stalled")).await)?;
    let message = stalled.condition("Stalled").unwrap()["message"].as_str().unwrap();
    assert_eq!(
        message,
        r#"Kiln.test.trimtab.dev "a" is invalid: spec.heat.celsius: Invalid value: at most 1300"#
    );
    assert!(refusal(world.merge("a", heat(1999)).await).ends_with(message));
    assert_eq!(rules().check(&stalled.parse::<Kiln>()?).unwrap_err().to_string(), message);
    assert!(world.get::<ConfigMap>("a").await.is_err());

    let labelled = world.merge("a", json!({"metadata": {"labels": {"a": "b"}}})).await?;
    assert_eq!(labelled["spec"], heat(2000)["spec"]);
    world.merge("a", heat(900)).await?;
    until(&world.api::<Kiln>(), "a", holds("Ready")).await;

    // Without an operator, an edit fails, and finalizers still go, even along with an edit.
    running.stop().await;
    assert!(refusal(world.merge("a", heat(800)).await).contains("failed calling webhook"));
    assert!(
        refusal(world.merge("a", json!({"metadata": {"labels": null}})).await)
            .contains("failed calling webhook")
    );
    world.merge("b", json!({"metadata": {"finalizers": null}})).await?;
    world.api::<Kiln>().delete("c", &Default::default()).await?;
    world.merge("c", json!({"metadata": {"finalizers": null}, "spec": {"note": "gone"}})).await?;
    until_gone(&world.api::<Kiln>(), "c").await;
    Ok(())
}

fn refuse<K>(_: &K, _: Option<&K>, review: &mut Review) {
    review.forbid("metadata.name", "never");
}

#[tokio::test(flavor = "multi_thread")]
async fn selectors_choose_the_objects_and_the_operators_own_are_exempt() -> Result<()> {
    let strict = Expression::Exists("strict".into());
    let webhooks = Webhooks::new().validate(refuse::<Pod>).validate(refuse::<Secret>);
    let webhooks = webhooks.validate(refuse::<Kiln>).object_selector::<Kiln>(strict.clone().into());
    let webhooks =
        webhooks.validate(refuse::<ConfigMap>).namespace_selector::<ConfigMap>(strict.into());
    // It is ready, so its own Secret was admitted.
    let (world, _running) = World::serving(webhooks).await?;
    assert!(refusal(world.apply::<Secret>("a", "user", json!({})).await).ends_with("never"));

    let pod = |value: &str| json!({"metadata": {"labels": {"trimtab.dev/webhook": value}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    assert!(refusal(world.apply::<Pod>("a", "user", pod("other")).await).ends_with("never"));
    world.apply::<Pod>("a", "user", pod(&world.secret_name())).await?;

    world.apply::<Kiln>("a", "user", heat(1)).await?;
    assert!(
        refusal(
            world
                .merge("a", json!({"metadata": {"labels": {"strict": ""}}, "spec": {"note": "b"}}))
                .await
        )
        .ends_with("never")
    );

    world.apply::<ConfigMap>("a", "user", json!({})).await?;
    let namespaces = kube::Api::<k8s_openapi::api::core::v1::Namespace>::all(world.client.clone());
    let label = kube::api::Patch::Merge(json!({"metadata": {"labels": {"strict": ""}}}));
    namespaces.patch(&world.namespace, &Default::default(), &label).await?;
    eventually("the namespace to be selected", || async {
        let result = world
            .apply::<ConfigMap>("a", "user", json!({"data": {"a": fastrand::u64(..).to_string()}}))
            .await;
        ensure!(result.is_err_and(|it| it.to_string().contains("never")), "it is admitted");
        Ok(())
    })
    .await;
    Ok(())
}
