//! A replacement happens only where it must, keeps what it can, and is reported.

use anyhow::Result;
use serde_json::json;

use crate::shell::{Shell, config_map, deployment, document};

const APPLY: &str = "apply -f - --set shop --replace --timeout 1m";
const PLAN: &str = "plan -f - --set shop --replace";
const SIZE: &str = "accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}";

fn ledger(service: &str, app: &str) -> String {
    let spec = format!(
        "spec:
  serviceName: {service}
  selector: {{matchLabels: {{app: {app}}}}}
  persistentVolumeClaimRetentionPolicy: {{whenDeleted: Delete, whenScaled: Delete}}
  volumeClaimTemplates: [{{metadata: {{name: data}}, spec: {{{SIZE}}}}}]
  template:
    metadata: {{labels: {{app: {app}}}}}
    spec: {{containers: [{{name: main, image: example.com/main}}]}}"
    );
    document("apps/v1 StatefulSet", "ledger", &spec)
}

fn service(name: &str, spec: &str) -> String {
    document("v1 Service", name, &format!("spec: {{{spec}}}"))
}

#[tokio::test]
async fn an_empty_value_that_the_cluster_has_filled_in_is_no_change() -> Result<()> {
    let shell = Shell::new().await?;
    shell.until("serviceaccount/default", |it| !it.is_null()).await;
    let input = |labels: &str| {
        let pod = "spec: {nodeName: '', serviceAccountName: '', tolerations: [], containers: [{name: a, image: a}]}";
        let claim = format!("spec: {{volumeName: '', {SIZE}}}");
        document("v1 PersistentVolumeClaim", &format!("data, labels: {labels}"), &claim)
            + &document("v1 Pod", &format!("lone, labels: {labels}"), pod)
    };
    shell.run(&format!("{APPLY} --wait"), input("{a: b}"))?.expect(0, "2 create");
    let uids = [shell.uid("pvc/data")?, shell.uid("pod/lone")?];

    shell.run(PLAN, input("{a: b}"))?.expect(0, "2 unchanged");
    shell.run(APPLY, input("{a: c}"))?.expect(0, "2 update");
    shell.run(PLAN, input("{a: c}"))?.expect(0, "2 unchanged");
    assert_eq!([shell.uid("pvc/data")?, shell.uid("pod/lone")?], uids);
    Ok(())
}

#[tokio::test]
async fn an_empty_value_that_someone_filled_in_is_repaired_unless_it_cannot_change() -> Result<()> {
    let shell = Shell::new().await?;
    let input =
        document("v1 PersistentVolumeClaim", "data", &format!("spec: {{volumeName: '', {SIZE}}}"))
            + &document("rbac.authorization.k8s.io/v1 Role", "nothing", "rules: []");
    shell.run(&format!("{APPLY} --wait"), &input)?.expect(0, "2 create");
    // As if another program had bound the claim.
    let mut managers = shell.live("pvc/data")?["metadata"]["managedFields"].take();
    for entry in
        managers.as_array_mut().into_iter().flatten().filter(|it| it["operation"] == "Update")
    {
        entry["manager"] = "binder".into();
    }
    let patch = json!({"metadata": {"managedFields": managers}});
    shell.here(&format!("patch pvc/data --type merge -p {patch}"))?;
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    shell.here(&format!("patch role/nothing -p {rules}"))?;

    shell.run(APPLY, &input)?.expect(0, "1 update, 1 unchanged");
    assert!(shell.live("role/nothing")?["rules"].is_null());
    Ok(())
}

#[tokio::test]
async fn a_replaced_stateful_set_keeps_its_claims_and_where_it_can_its_pods() -> Result<()> {
    let (shell, apply) = (Shell::new().await?, format!("{APPLY} --wait"));
    shell.run(&apply, ledger("one", "a"))?.expect(0, "1 create");
    shell.until("pvc/data-ledger-0", |it| it["metadata"]["ownerReferences"].is_array()).await;
    let (claim, pod) = (shell.uid("pvc/data-ledger-0")?, shell.uid("pod/ledger-0")?);

    shell.run(&apply, ledger("two", "a"))?.expect(0, "keeps its Pods and claims");
    assert_eq!(shell.uid("pod/ledger-0")?, pod);

    let plan =
        shell.run(&format!("{PLAN} -o json"), ledger("two", "b"))?.expect(1, "keeps its claims");
    assert_eq!(plan.json()?["changes"][0]["destroys"], json!(["pods"]));
    shell.run(&apply, ledger("two", "b"))?.expect(0, "1 replace");
    assert_ne!(shell.uid("pod/ledger-0")?, pod);
    let kept = shell.live("pvc/data-ledger-0")?["metadata"].take();
    assert_eq!((&kept["uid"], &kept["deletionTimestamp"]), (&json!(claim), &json!(null)));

    let plan = shell.run("plan -f - --set shop --prune -o json", config_map("other", "{}"))?;
    let changes = plan.expect(1, "its claims with their data").json()?["changes"].take();
    assert_eq!(changes[1]["destroys"], json!(["pods", "claims"]));
    Ok(())
}

#[tokio::test]
async fn a_deployment_whose_new_selector_still_matches_keeps_its_pods() -> Result<()> {
    let (shell, apply) = (Shell::new().await?, format!("{APPLY} --wait"));
    let web =
        deployment("web", "").replace("{labels: {app: web}}", "{labels: {app: web, tier: a}}");
    let pods = || shell.here("get pods -o jsonpath={..metadata.uid}");
    shell.run(&apply, &web)?.expect(0, "1 create");
    let before = pods()?;
    let reselected = web.replace("matchLabels: {app: web}", "matchLabels: {tier: a}");
    shell.run(&apply, reselected)?.expect(0, "keeps its Pods");
    assert_eq!(pods()?, before);
    Ok(())
}

#[tokio::test]
async fn nothing_is_deleted_for_an_address_that_another_service_has() -> Result<()> {
    let shell = Shell::new().await?;
    shell.here("create service clusterip other --tcp=80")?;
    shell.run(APPLY, service("front", "ports: [{port: 80}]"))?.expect(0, "1 create");
    let (uid, address) =
        (shell.uid("svc/front")?, shell.live("svc/other")?["spec"]["clusterIP"].take());
    for command in [PLAN, APPLY] {
        let moved = service("front", &format!("clusterIP: {address}, ports: [{{port: 80}}]"));
        shell.run(command, moved)?.expect(2, "/other has 127.");
    }
    assert_eq!(shell.uid("svc/front")?, uid);
    Ok(())
}

#[tokio::test]
async fn the_delete_of_a_replacement_that_fails_halfway_is_reported() -> Result<()> {
    for (format, reported) in [("", "\ndelete ConfigMap "), (" -o json", r#""action": "delete""#)] {
        let shell = Shell::new().await?;
        let held =
            |data: &str| config_map("held, finalizers: [a.io/hold]", data) + "immutable: true\n";
        shell.run(APPLY, held("{a: b}"))?.expect(0, "1 create");
        let line = format!("apply -f - --set shop --replace --timeout 0s{format}");
        let ran = shell.run(&line, held("{a: c}"))?.expect(2, "its successor is not created yet");
        assert!(format!("\n{}", ran.out).contains(reported), "{ran:?}");
        assert!(shell.live("cm/held")?["metadata"]["deletionTimestamp"].is_string());
    }
    Ok(())
}

#[tokio::test]
async fn a_delete_whose_wait_runs_out_is_reported() -> Result<()> {
    let shell = Shell::new().await?;
    let held = document("v1 ConfigMap", "held, finalizers: [a.io/hold]", "");
    shell.run(APPLY, held)?.expect(0, "1 create");
    shell.run("delete --set shop --timeout 0s", "")?.expect(2, "/held (it is still being deleted)");
    Ok(())
}

#[tokio::test]
async fn a_successor_may_need_what_its_predecessor_frees() -> Result<()> {
    let shell = Shell::new().await?;
    shell
        .run(APPLY, service("front", "type: NodePort, ports: [{port: 80}]"))?
        .expect(0, "1 create");
    shell.here("create service clusterip other --tcp=80")?;
    let free = shell.live("svc/other")?["spec"]["clusterIP"].take();
    shell.here("delete svc/other")?;
    shell.here("create quota full --hard=services=1,services.nodeports=1")?;
    shell.until("quota/full", |it| it["status"]["used"]["services"] == "1").await;

    let port = shell.live("svc/front")?["spec"]["ports"][0]["nodePort"].take();
    let moved =
        format!("type: NodePort, clusterIP: {free}, ports: [{{port: 80, nodePort: {port}}}]");
    shell.run(APPLY, service("front", &moved))?.expect(0, "1 replace");
    assert_eq!(shell.live("svc/front")?["spec"]["clusterIP"], free);
    Ok(())
}

#[tokio::test]
async fn each_wording_of_an_immutable_field_is_known() -> Result<()> {
    let shell = Shell::new().await?;
    shell.until("serviceaccount/default", |it| !it.is_null()).await;
    let (name, main) = (shell.namespace.as_str(), "containers: [{name: a, image: a}");
    #[rustfmt::skip]
    let cases = [
        ("scheduling.k8s.io/v1 PriorityClass", "value: 1", "value: 2"),
        ("storage.k8s.io/v1 StorageClass", "provisioner: a.io/a", "provisioner: a.io/b"),
        ("node.k8s.io/v1 RuntimeClass", "handler: a", "handler: b"),
        ("v1 Pod", &format!("spec: {{{main}]}}"), &format!("spec: {{{main}, {{name: b, image: b}}]}}")),
        // The server would keep it headless without a word.
        ("v1 Service", "spec: {clusterIP: None, ports: [{port: 1}]}", "spec: {ports: [{port: 1}]}"),
    ];
    let before: String = cases.iter().map(|(kind, body, _)| document(kind, name, body)).collect();
    let after: String = cases.iter().map(|(kind, _, body)| document(kind, name, body)).collect();
    shell.run(APPLY, before)?.expect(0, "5 create");
    shell.run(APPLY, &after)?.expect(0, "5 replace");
    shell.run(PLAN, &after)?.expect(0, "5 unchanged");
    shell.run("delete --set shop", "")?.expect(0, "5 delete");
    Ok(())
}

#[tokio::test]
async fn a_replacement_that_is_called_off_halfway_is_undone() -> Result<()> {
    let (shell, apply) = (Shell::new().await?, format!("{APPLY} --wait"));
    shell.run(&apply, ledger("one", "a"))?.expect(0, "1 create");
    let claim = shell.uid("pvc/data-ledger-0")?;
    shell.here(r#"patch pod/ledger-0 -p {"metadata":{"finalizers":["a.io/hold"]}}"#)?;
    let hasty = "apply -f - --set shop --replace --timeout 0s";
    shell.run(hasty, ledger("one", "b"))?.expect(2, "; scaled to zero, to be replaced)");

    shell.run(APPLY, ledger("one", "a"))?.expect(0, "1 update");
    assert_eq!(shell.live("sts/ledger")?["spec"]["replicas"], 1);
    shell.here(r#"patch pod/ledger-0 --type merge -p {"metadata":{"finalizers":null}}"#)?;
    shell.run(&apply, ledger("one", "a"))?.expect(0, "1 unchanged");
    assert_eq!(shell.uid("pvc/data-ledger-0")?, claim);
    Ok(())
}

#[tokio::test]
async fn fewer_replicas_delete_claims_only_in_an_update_that_says_so() -> Result<()> {
    let shell = Shell::new().await?;
    shell.run(APPLY, ledger("one", "a"))?.expect(0, "1 create");
    shell.here("scale sts/ledger --replicas 3")?;
    shell.run(APPLY, ledger("two", "a"))?.expect(2, "give it the same spec.replicas");

    let two = ledger("one", "a").replace("\nspec:\n", "\nspec:\n  replicas: 2\n");
    shell.run(PLAN, &two)?.expect(1, "(destroys the Pods ledger-2, and their claims and data)");
    shell.until("pvc/data-ledger-2", |it| !it.is_null()).await;
    let claim = document("v1 PersistentVolumeClaim", "data-ledger-2", &format!("spec: {{{SIZE}}}"));
    shell
        .here(r#"patch pvc/data-ledger-2 --type merge -p {"metadata":{"ownerReferences":null}}"#)?;
    shell
        .run(&format!("{APPLY} --adopt"), two + &claim)?
        .expect(2, "/data-ledger-2, which is to stay");
    Ok(())
}

#[tokio::test]
async fn a_replacement_names_the_keys_of_others_that_it_destroys() -> Result<()> {
    let shell = Shell::new().await?;
    let till = |type_: &str| {
        document("v1 Secret", "till", &format!("type: {type_}\nstringData: {{a: b}}"))
    };
    shell.run(APPLY, till("Opaque"))?.expect(0, "1 create");
    shell.here(r#"patch secret/till -p {"stringData":{"pin":"plum-4471"}}"#)?;
    let plan =
        shell.run(PLAN, till("a.io/b"))?.expect(1, "destroys the keys that others added: pin");
    assert!(!plan.expect(1, "-  pin: (hidden)").out.contains("plum"));
    Ok(())
}

#[tokio::test]
async fn a_claim_or_volume_in_use_is_neither_replaced_nor_pruned() -> Result<()> {
    let shell = Shell::new().await?;
    let name = &shell.namespace;
    let volume = |path: &str| {
        let spec = format!(
            "spec: {{accessModes: [ReadWriteOnce], capacity: {{storage: 1Gi}}, hostPath: {{path: {path}}}, claimRef: {{name: data, namespace: {name}}}}}"
        );
        document("v1 PersistentVolume", name, &spec)
    };
    let claim = |more: &str| {
        document("v1 PersistentVolumeClaim", "data", &format!("spec: {{{SIZE}, {more}}}"))
    };
    let web =
        deployment("web", "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]");
    let pinned = claim(&format!("volumeName: {name}"));
    shell.run(&format!("{APPLY} --wait"), volume("/a") + &pinned + &web)?.expect(0, "3 create");

    shell.run(APPLY, volume("/b") + &pinned + &web)?.expect(2, "in use by PersistentVolumeClaim");
    shell
        .run(APPLY, volume("/a") + &claim("volumeMode: Block") + &web)?
        .expect(2, "in use by Deployment");
    // Without the volume's name it is still the same claim.
    shell.run(APPLY, volume("/a") + &claim("") + &web)?.expect(0, "1 update, 2 unchanged");
    shell.run(PLAN, volume("/a") + &claim("") + &web)?.expect(0, "3 unchanged");
    (shell.run(&format!("{APPLY} --prune"), &web)?.expect(0, "3 unchanged"))
        .expect(0, "/data (not desired, but in use by Deployment")
        .expect(0, "(not desired, but in use by PersistentVolumeClaim");
    shell.run("delete --set shop", "")?.expect(0, "3 delete");
    Ok(())
}
