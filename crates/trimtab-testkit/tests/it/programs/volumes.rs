use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Secret};
use serde_json::json;
use trimtab_testkit::until_gone;

use super::{IDLE, Programs, field, shell, with};

#[tokio::test]
async fn variables_come_from_the_pod_config_maps_and_secrets() -> Result<()> {
    let test = Programs::new().await?;
    let key = |name: &str, key: &str, optional: bool| {
        let selector = json!({"name": "login", "key": key, "optional": optional});
        json!({"name": name, "valueFrom": {"secretKeyRef": selector}})
    };
    let fields = json!({
        "command": ["env"],
        "args": ["ARG=$(BOTH) $$(NAME)"],
        "envFrom": [{"prefix": "app.", "configMapRef": {"name": "settings"}}],
        "env": [
            field("NAME", "metadata.name"),
            field("LABEL", "metadata.labels['pod']"),
            field("IP", "status.podIP"),
            key("PASSWORD", "password", false),
            key("ABSENT", "absent", true),
            {"name": "BOTH", "value": "$(NAME)-$(app.size)"},
        ],
    });
    let mut spec = with(shell(""), fields);
    spec["restartPolicy"] = json!("Never");
    test.create::<ConfigMap>("settings", json!({"data": {"size": "3"}})).await?;
    test.pod("app", spec).await?;
    assert_eq!(test.waits("app", "secret \"login\" not found").await, "CreateContainerConfigError");

    test.create::<Secret>("login", json!({"stringData": {"password": "a'\"$(NAME)"}})).await?;
    let status = test.status("app", "/phase", "Succeeded").await;
    let (log, ip) = (test.log("app"), format!("IP={}", status["podIP"].as_str().unwrap()));
    for line in ["ARG=app-3 $(NAME)", "app.size=3", "LABEL=app", "PASSWORD=a'\"$(NAME)", &ip] {
        assert!(log.lines().any(|it| it == line), "no {line} in {log}");
    }
    assert!(!log.contains("ABSENT"), "{log}");
    Ok(())
}

#[tokio::test]
async fn mounted_files_follow_their_source_except_through_a_sub_path() -> Result<()> {
    let test = Programs::new().await?;
    let script = format!(
        "stat -c %a /conf/tls/private/key; cat /conf/tls/private/key
         touch /conf/x 2>/dev/null || echo ro
         while test -e /conf/old; do sleep 0.02; done; cat /conf/size /etc/size; {IDLE}"
    );
    let mounts = json!({"volumeMounts": [
        {"name": "tls", "mountPath": "/conf/tls"},
        {"name": "conf", "mountPath": "/conf"},
        {"name": "conf", "mountPath": "/etc/size", "subPath": "size"},
    ]});
    let mut spec = with(shell(&script), mounts);
    spec["volumes"] = json!([
        {"name": "conf", "configMap": {"name": "conf"}},
        {"name": "tls", "secret": {
            "secretName": "tls", "defaultMode": 0o440,
            "items": [{"key": "k", "path": "private/key"}],
        }},
    ]);
    test.create::<Secret>("tls", json!({"stringData": {"k": "key\n"}})).await?;
    test.pod("app", spec).await?;
    assert_eq!(test.waits("app", "configmap \"conf\" not found").await, "ContainerCreating");

    test.create::<ConfigMap>("conf", json!({"data": {"size": "1\n", "old": ""}})).await?;
    test.logged("app", "440\nkey\nro\n").await;
    test.patch::<ConfigMap>("conf", json!({"data": {"size": "2\n", "old": null}})).await?;
    test.logged("app", "ro\n2\n1\n").await;
    Ok(())
}

#[tokio::test]
async fn data_on_a_claim_outlives_the_pod_but_not_the_claim() -> Result<()> {
    let test = Programs::new().await?;
    let mount = json!({"volumeMounts": [{"name": "data", "mountPath": "/data", "subPath": "a/b"}]});
    let mut spec = with(shell(&format!("echo >>/data/runs; wc -l </data/runs; {IDLE}")), mount);
    spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let claim = json!({"spec": {
        "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}},
    }});
    let claims = test.0.api::<PersistentVolumeClaim>();

    for (new_claim, log) in [(true, "1\n"), (false, "1\n2\n"), (true, "1\n2\n1\n")] {
        if new_claim && claims.get_opt("data").await?.is_some() {
            claims.delete("data", &Default::default()).await?;
            until_gone(&claims, "data").await;
        }
        test.pod("app", spec.clone()).await?;
        if new_claim {
            test.waits("app", "persistentvolumeclaim \"data\" not found").await;
            test.create::<PersistentVolumeClaim>("data", claim.clone()).await?;
        }
        test.logged("app", log).await;
        test.pods().delete("app", &Default::default()).await?;
        until_gone(&test.pods(), "app").await;
    }
    Ok(())
}

#[tokio::test]
async fn a_mount_does_not_lead_out_of_the_pod() -> Result<()> {
    let test = Programs::new().await?;
    let outside = tempfile::tempdir()?;
    let link = json!([{
        "name": "link", "image": "shell", "command": ["ln", "-s", outside.path(), "/v/link"],
        "volumeMounts": [{"name": "v", "mountPath": "/v"}],
    }]);
    let up = format!("/..{}/new", outside.path().display());
    for (name, mount, message) in [
        ("sub-path", json!({"mountPath": "/w", "subPath": "link/new"}), "crosses a link"),
        ("expression", json!({"mountPath": "/w", "subPathExpr": "$(UP)/new"}), "leaves its volume"),
        ("nested", json!({"mountPath": "/v/link/new"}), "crosses a link"),
        ("parent", json!({"mountPath": up}), "must not contain `..`"),
    ] {
        let mut mounts = json!([{"name": "v", "mountPath": "/v"}, mount]);
        mounts[1]["name"] = json!("v");
        let fields = json!({"volumeMounts": mounts, "env": [{"name": "UP", "value": ".."}]});
        let mut spec = with(shell(IDLE), fields);
        spec["initContainers"] = link.clone();
        spec["volumes"] = json!([{"name": "v", "emptyDir": {}}]);
        test.pod(name, spec).await?;
        test.waits(name, message).await;
        test.pods().delete(name, &Default::default()).await?;
    }
    assert_eq!(outside.path().read_dir()?.count(), 0);
    Ok(())
}
