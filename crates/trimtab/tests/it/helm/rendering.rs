//! What a chart renders, and its files.

use clap::Parser;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::{
    Object, Operator, Reconciler,
    controller::{Install, OperatorArgs},
    step,
};

use super::{Desk, IMAGE, objects};
use crate::world::{World, map};

/// Without what the chart adds to the objects of `manifests`.
fn bare(mut objects: Vec<Object>) -> Vec<Value> {
    objects.retain(|object| !object.key().name.ends_with("-metrics"));
    let strip = |object: Object| {
        let mut value = object.into_value();
        for (at, key) in [
            ("/metadata/labels", "helm.sh/chart"),
            ("/metadata/labels", "app.kubernetes.io/managed-by"),
            ("/metadata/annotations", "helm.sh/resource-policy"),
            ("/spec/template/spec/containers/0", "imagePullPolicy"),
        ] {
            value.pointer_mut(at).and_then(Value::as_object_mut).map(|it| it.remove(key));
        }
        value["metadata"].as_object_mut().unwrap().retain(|_, it| *it != json!({}));
        value
    };
    objects.into_iter().map(strip).collect()
}

#[tokio::test]
async fn it_has_the_objects_that_manifests_prints_and_takes_the_values() {
    let desk = Desk::new(World::new().await);
    desk.valkey(&format!("manifests --helm chart {IMAGE} -l tier=gold")).await.unwrap();
    desk.helm("lint --strict chart").await.unwrap();
    let home = &desk.world.namespace;
    for (values, flags) in [
        ("", "--installation valkey"),
        (
            "--set fullnameOverride=kv --set-string watchNamespaces={1,b}",
            "--installation kv --watch 1,b",
        ),
    ] {
        let printed =
            desk.valkey(&format!("manifests {IMAGE} -l tier=gold -n {home} {flags}")).await;
        assert_eq!(bare(desk.rendered(values).await), bare(objects(&printed.unwrap())));
    }

    let pod = json!({
        "imagePullSecrets": [{"name": "pull"}], "nodeSelector": {"disk": "true"}, "priorityClassName": "high",
        "tolerations": [{"operator": "Exists"}], "volumes": [{"name": "tmp", "emptyDir": {}}],
        "affinity": {"podAntiAffinity": {}}, "topologySpreadConstraints": [{"maxSkew": 1}],
    });
    let (mut values, on, note) = (pod.clone(), json!({"enabled": true}), "{{ a }}\n: b");
    values.as_object_mut().unwrap().extend(json!({
        "image": {"tag": 20_270_101}, "replicas": 3, "resources": {"limits": {"memory": "1Gi"}},
        "env": [{"name": "RUST_LOG", "value": "debug"}], "podDisruptionBudget": on,
        "commonLabels": {"team": "7"}, "podLabels": {"team": "8"}, "commonAnnotations": {"note": note},
        "metrics": {"serviceMonitor": on, "prometheusRule": on, "dashboard": on},
    }).as_object().unwrap().clone());
    desk.write("values.json", values.to_string());
    let all = desk.rendered("-f values.json").await;
    for object in &all {
        assert_eq!(
            (object.label("team"), object.annotation("note")),
            (Some("7"), Some(note)),
            "{object:?}"
        );
    }
    let spec = |kind: &str| &all.iter().find(|it| it.key().kind == kind).unwrap().value()["spec"];
    let (deployment, template) = (spec("Deployment"), &spec("Deployment")["template"]);
    pod.as_object().unwrap().iter().for_each(|(key, it)| assert_eq!(&template["spec"][key], it));
    let container = &template["spec"]["containers"][0];
    assert_eq!(container["image"], "registry.example/valkey-operator:20270101");
    assert_eq!(container["env"][1]["name"], "RUST_LOG");
    assert_eq!(container["resources"]["limits"]["memory"], "1Gi");
    assert_eq!(
        (&deployment["replicas"], &template["metadata"]["labels"]["team"]),
        (&json!(3), &json!("8"))
    );
    assert_eq!(spec("PodDisruptionBudget")["selector"], deployment["selector"]);
    assert_eq!(spec("ServiceMonitor")["selector"], deployment["selector"]);
    let rule = &spec("PrometheusRule")["groups"][0]["rules"][0]["expr"];
    assert_eq!(*rule, format!("absent(up{{job=\"valkey-metrics\",namespace=\"{home}\"}} == 1)"));

    for bad in [
        "replica=2",
        "fullnameOverride=a\"b",
        "watchNamespaces={A}",
        r"podLabels.app\.kubernetes\.io/name=x",
    ] {
        let error = desk.helm(&format!("template chart --set {bad}")).await.unwrap_err();
        assert!(error.contains("schema"), "{bad}: {error}");
    }
}

/// Write `{{ .Name }}` or {{- fail "it" }} for <no value>.
///
/// ---
/// Ünïcode 🔥, a "quote" and a \ too.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "test.trimtab.dev", version = "v1", kind = "Yard", status = "trimtab::Status")]
struct YardSpec {
    /// {{
    #[serde(rename = "{{ key }}")]
    note: String,
}

#[tokio::test]
async fn text_stays_text_and_a_cluster_scoped_parent_keeps_its_events() {
    #[derive(Parser)]
    struct Args {
        #[command(flatten)]
        operator: OperatorArgs,
    }
    let operator = || {
        let mut yards = Reconciler::<Yard>::new();
        yards.add(step("map", |yard: &Yard| map("map", &yard.spec.note)));
        Operator::new("9-yards").with(yards)
    };
    let desk = Desk::new(World::new().await);
    let chart = desk.folder.path().join("chart");
    let args = ["yards", "manifests", "--image=yards", "--helm", chart.to_str().unwrap()];
    operator().execute(Args::parse_from(args).operator, &["--greeting={{ hello }}"]).await;
    desk.helm("lint --strict chart").await.unwrap();

    let crd = operator().manifests(&Install::new("default")).unwrap().remove(0);
    assert!(crd.value().to_string().contains("<no value>"));
    for (namespaces, expected) in [("a", "a default"), ("a,default", "a default")] {
        let all = desk.rendered(&format!("--set watchNamespaces={{{namespaces}}}")).await;
        let of = |kind| all.iter().filter(move |it| it.key().kind == kind);
        assert_eq!(
            of("CustomResourceDefinition").next().unwrap().value()["spec"],
            crd.value()["spec"]
        );
        let pod = &of("Deployment").next().unwrap().value()["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["args"][0], "--greeting={{ hello }}");
        let roles = of("Role").filter(|it| !it.key().name.ends_with(":lease"));
        assert_eq!(
            Vec::from_iter(roles.map(|it| it.key().namespace.clone().unwrap())).join(" "),
            expected
        );
    }
}

#[tokio::test]
async fn check_finds_an_outdated_file_and_no_file_of_someone_elses_is_overwritten() {
    let desk = Desk::new(World::new().await);
    let manifests =
        async |more: &str| desk.valkey(&format!("manifests --helm chart {IMAGE} {more}")).await;
    desk.write("chart/values.yaml", "mine: true");
    assert!(
        manifests("")
            .await
            .unwrap_err()
            .contains("chart/values.yaml was not written by this command")
    );
    assert_eq!(std::fs::read_dir(desk.folder.path().join("chart")).unwrap().count(), 1);

    std::fs::remove_file(desk.folder.path().join("chart/values.yaml")).unwrap();
    desk.write("chart/templates/mine.yaml", "# mine");
    manifests("").await.unwrap();
    let windows = format!("\u{feff}{}", desk.read("chart/values.yaml").replace('\n', "\r\n"));
    desk.write(
        "chart/values.yaml",
        Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes)),
    );
    assert_eq!(manifests("--check").await.unwrap(), "the chart is up to date\n");

    let outdated = desk.read("chart/templates/rbac.yaml").replace("- watch\n", "- update\n");
    desk.write("chart/templates/rbac.yaml", &outdated);
    assert!(
        manifests("--check")
            .await
            .unwrap_err()
            .starts_with("out of date: chart/templates/rbac.yaml\nrun ")
    );
    assert_eq!(desk.read("chart/templates/rbac.yaml"), outdated);
    assert_eq!(manifests("").await.unwrap(), "wrote chart/templates/rbac.yaml\n");
    assert_eq!(desk.read("chart/templates/mine.yaml"), "# mine");
}
