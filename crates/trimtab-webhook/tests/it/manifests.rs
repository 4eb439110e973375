use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use trimtab_testkit::Cluster;
use trimtab_webhook::{Install, Operator, Review, Webhooks};

use crate::kiln::{Kiln, down, reconciler, rules, up};

fn printed(operator: Operator, install: &Install) -> Vec<Value> {
    operator.manifests(install).unwrap().into_iter().map(|it| it.into_value()).collect()
}

fn find<'a>(all: &'a [Value], kind: &str, name: &str) -> &'a Value {
    all.iter()
        .find(|it| it["kind"] == kind && it["metadata"]["name"] == name)
        .unwrap_or(&Value::Null)
}

#[test]
fn webhooks_add_only_rules_by_name_and_those_for_a_migration() {
    let install = Install::new("yard").image("kilns:1");
    let plain = printed(Operator::new("kilns").with(reconciler()), &install);
    assert!(!json!(plain).to_string().to_lowercase().contains("webhook"));

    let all = printed(
        Operator::new("kilns").with(reconciler()).with(rules().version(up, down)),
        &install,
    );
    let added = all.iter().filter(|it| !plain.contains(it));
    let unnamed = added
        .flat_map(|it| it["rules"].as_array())
        .flatten()
        .filter(|it| it["resourceNames"].is_null());
    let expected = json!({"apiGroups": ["test.trimtab.dev"], "resources": ["kilns"], "verbs": ["get", "list", "patch"]});
    assert_eq!(Vec::from_iter(unnamed), [&expected]);

    let versions =
        find(&all, "CustomResourceDefinition", "kilns.test.trimtab.dev")["spec"]["versions"]
            .as_array()
            .unwrap();
    assert_eq!(
        Value::from_iter(versions.iter().map(|it| json!([it["name"], it["storage"]]))),
        json!([["v1", true], ["v1alpha1", false]])
    );
    let pods = &find(&all, "Deployment", "kilns")["spec"]["template"]["metadata"]["labels"];
    assert_eq!(
        find(&all, "Service", "kilns-webhook")["spec"]["selector"],
        json!({"trimtab.dev/webhook": pods["trimtab.dev/webhook"]})
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn someone_elses_certificate_is_mounted_and_takes_no_permission() -> anyhow::Result<()> {
    let cluster = Cluster::shared().await?;
    let namespace = cluster.namespace().await?;
    let install = Install::new(&namespace).image("kilns:1").webhook_certificate("serving");
    let all = printed(Operator::new("kilns").namespaces([&namespace]).with(rules()), &install);
    cluster.install(&all).await?;
    let text = json!(all).to_string();
    for part in [
        r#""secretName":"serving""#,
        "--webhook-cert-dir=",
        &format!(r#"inject-ca-from":"{namespace}/serving""#),
    ] {
        assert!(text.contains(part), "{part}");
    }
    assert!(!text.contains("secrets") && !text.contains("webhookconfigurations"));
    Ok(())
}

#[test]
fn built_in_kinds_are_not_admitted_in_the_systems_namespaces() {
    let all = printed(
        Operator::new("kilns").with(Webhooks::new().validate(|_: &Pod, _, _: &mut Review| {})),
        &Install::new("yard"),
    );
    let selector = &find(&all, "ValidatingWebhookConfiguration", "kilns-yard")["webhooks"][0]["namespaceSelector"];
    let expected = json!([{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-node-lease", "kube-system"]}]);
    assert_eq!(selector["matchExpressions"], expected);
}

#[test]
fn a_mistake_is_named_with_its_remedy() {
    let with = |webhooks| Operator::new("kilns").with(webhooks);
    for (operator, text) in [
        (with(rules()).with(rules()), "one `Webhooks`"),
        (with(rules().timeout(Duration::from_millis(1500))), "whole seconds"),
        (with(rules().url("http://a")), "write it like https://"),
        (with(rules().certificate_lifetime(Duration::MAX)), "at most 100 years"),
        (with(rules().version(up, down).version(up, down)), "added twice"),
        (with(rules().version(up, down).version(down, up)), "two stored versions"),
        (
            with(rules().object_selector::<Kiln>([("a b", "c")].into_iter().collect())),
            "not a label requirement",
        ),
    ] {
        let error = operator.manifests(&Install::new("yard")).unwrap_err().to_string();
        assert!(error.contains(text), "{error}");
    }
}
