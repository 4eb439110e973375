use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::Result;
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::api::DeleteParams;
use serde_json::{Value, json};
use trimtab_testkit::{Image, until, until_gone};

use super::{IDLE, Programs, exec, shell, with};

#[tokio::test]
async fn init_containers_run_in_order_and_a_job_completes() -> Result<()> {
    let test = Programs::new().await?;
    let mount =
        json!({"volumeMounts": [{"name": "work", "mountPath": "/work"}], "workingDir": "/work"});
    let init = |name: &str| {
        let mut container =
            with(shell(&format!("echo {name} >>order")), mount.clone())["containers"][0].take();
        container["name"] = json!(name);
        container
    };
    let mut spec = with(shell("test \"$(cat order | tr -d '\\n')\" = onetwo"), mount.clone());
    spec["initContainers"] = json!([init("one"), init("two")]);
    spec["volumes"] = json!([{"name": "work", "emptyDir": {}}]);
    spec["restartPolicy"] = json!("Never");
    test.create::<Job>("job", json!({"spec": {"backoffLimit": 0, "template": {"spec": spec}}}))
        .await?;
    until(&test.0.api::<Job>(), "job", |job| json!(job.status)["succeeded"] == 1).await;

    spec["initContainers"][0]["command"] = json!(["sh", "-c", "exit 7"]);
    test.pod("bad", spec).await?;
    let status = test.status("bad", "/phase", "Failed").await;
    assert_eq!(status["initContainerStatuses"][0]["state"]["terminated"]["exitCode"], 7);
    assert_eq!(status["containerStatuses"][0]["state"]["waiting"]["reason"], "PodInitializing");
    Ok(())
}

#[tokio::test]
async fn a_failed_container_restarts_on_failure_with_a_fresh_root() -> Result<()> {
    let test = Programs::new().await?;
    let script = "test -e /tmp/ran && echo stale; touch /tmp/ran
        test -e /w/ran || { touch /w/ran; exit 3; }";
    let mut spec = with(shell(script), json!({"volumeMounts": [{"name": "w", "mountPath": "/w"}]}));
    spec["volumes"] = json!([{"name": "w", "emptyDir": {}}]);
    spec["restartPolicy"] = json!("OnFailure");
    test.pod("app", spec).await?;
    let main = &test.status("app", "/phase", "Succeeded").await["containerStatuses"][0];
    assert_eq!(main["restartCount"], 1);
    assert_eq!(main["lastState"]["terminated"]["exitCode"], 3);
    assert_eq!(test.log("app"), "");
    Ok(())
}

#[tokio::test]
async fn a_pod_is_held_killed_failed_and_released() -> Result<()> {
    let test = Programs::new().await?;
    let (node, namespace) = (test.node(), test.namespace());
    node.hold(namespace, "app");
    test.pod("app", shell(&format!("echo run; {IDLE}"))).await?;
    test.pod("later", shell(IDLE)).await?;
    test.main("later", "/ready", true).await;
    test.main("app", "/state/waiting/reason", "ContainerCreating").await;
    assert_eq!(test.log("app"), "");
    node.release(namespace, "app");
    test.logged("app", "run\n").await;

    node.kill(namespace, "app");
    let main = test.main("app", "/restartCount", 1).await;
    assert_eq!(main["lastState"]["terminated"]["exitCode"], 137);
    test.logged("app", "run\nrun\n").await;

    node.fail(namespace, "app");
    let main = test.main("app", "/state/waiting/reason", "CrashLoopBackOff").await;
    assert_eq!(main["ready"], false);
    node.release(namespace, "app");
    assert_eq!(test.main("app", "/ready", true).await["restartCount"], 2);
    Ok(())
}

#[tokio::test]
async fn hooks_run_in_the_container_and_the_pod_goes_after_its_program() -> Result<()> {
    let test = Programs::new().await?;
    let script = "trap 'echo term; exit' TERM; trap 'touch /tmp/heard' USR1; touch /tmp/up
        sleep 600 & while :; do wait; done";
    let hooks = json!({"lifecycle": {
        "postStart": exec("until test -e /tmp/up; do sleep 0.02; done; echo post $HOSTNAME $PWD"),
        "preStop": exec("kill -USR1 1; until test -e /tmp/heard; do sleep 0.02; done; echo pre"),
    }, "workingDir": "/srv"});
    test.pod("app", with(shell(script), hooks)).await?;
    test.main("app", "/ready", true).await;
    test.pods().delete("app", &DeleteParams::default().grace_period(600)).await?;
    until_gone(&test.pods(), "app").await;
    assert_eq!(test.log("app"), "post app /srv\npre\nterm\n");

    test.pod("bad", with(shell(IDLE), json!({"lifecycle": {"postStart": exec("exit 1")}}))).await?;
    let message = "the postStart hook failed: exit status: 1";
    test.main("bad", "/lastState/terminated/message", message).await;
    Ok(())
}

#[tokio::test]
async fn a_program_that_stays_is_killed_after_the_grace_period() -> Result<()> {
    let test = Programs::new().await?;
    let spec = shell("trap 'echo term' TERM; echo up; sleep 600 & while :; do wait; done");
    let kept = json!({"metadata": {"finalizers": ["example.com/keep"]}, "spec": spec});
    test.create::<Pod>("app", kept).await?;
    test.logged("app", "up").await;
    let since = Instant::now();
    test.pods().delete("app", &DeleteParams::default().grace_period(600)).await?;
    test.logged("app", "term").await;
    test.pods().delete("app", &DeleteParams::default().grace_period(4)).await?;
    test.main("app", "/state/terminated/exitCode", 137).await;
    assert!(since.elapsed() >= Duration::from_secs(4));
    test.status("app", "/phase", "Failed").await;
    Ok(())
}

#[tokio::test]
async fn a_forced_deletion_stops_the_program() -> Result<()> {
    let test = Programs::new().await?;
    test.pod("app", shell("trap 'echo term; exit' TERM; echo up; sleep 600 & wait")).await?;
    test.logged("app", "up").await;
    test.pods().delete("app", &DeleteParams::default().grace_period(0)).await?;
    test.logged("app", "term").await;
    Ok(())
}

#[tokio::test]
async fn probes_decide_on_readiness_and_restarts() -> Result<()> {
    let test = Programs::new().await?;
    let switches = tempfile::tempdir()?;
    test.node().add_image("switches", Image::host().file("/switches", &switches)).await?;
    let probe = |switch: &str, failures: u32| {
        let mut probe = exec(&format!("test -e /switches/{switch}"));
        (probe["periodSeconds"], probe["failureThreshold"]) = (json!(1), json!(failures));
        probe["timeoutSeconds"] = json!(30);
        probe
    };
    let probes = json!({
        "image": "switches",
        "startupProbe": probe("started", 600),
        "readinessProbe": probe("ready", 1),
        "livenessProbe": probe("alive", 2),
    });
    let switch = |name| switches.path().join(name);
    test.pod("app", with(shell(IDLE), probes)).await?;
    let status = test.status("app", "/phase", "Running").await;
    assert_eq!(status["containerStatuses"][0]["started"], false);

    fs::write(switch("alive"), "")?;
    fs::write(switch("started"), "")?;
    assert_eq!(test.main("app", "/started", true).await["ready"], false);
    fs::write(switch("ready"), "")?;
    test.main("app", "/ready", true).await;
    fs::remove_file(switch("ready"))?;
    assert_eq!(test.main("app", "/ready", false).await["restartCount"], 0);
    fs::remove_file(switch("alive"))?;
    let message = "the container failed its liveness probe";
    test.main("app", "/lastState/terminated/message", message).await;

    let hangs =
        json!({"exec": {"command": ["sleep", "600"]}, "periodSeconds": 1, "failureThreshold": 2});
    test.pod("slow", with(shell(IDLE), json!({"startupProbe": hangs}))).await?;
    let message = "the container failed its startup probe";
    test.main("slow", "/lastState/terminated/message", message).await;
    Ok(())
}

#[tokio::test]
async fn an_image_brings_files_and_an_entrypoint_and_can_be_changed() -> Result<()> {
    let test = Programs::new().await?;
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("run"), format!("touch /app/data/x && echo \"v1 $1\"; {IDLE}"))?;
    let first = Image::host().file("/app", &folder).entrypoint(["sh", "/app/run"]);
    let second = Image::host().file("/usr/local/bin/say", "/bin/echo").entrypoint(["say", "v2"]);
    test.node().add_image("app:first", first).await?;
    test.node().add_image("app:second", second).await?;
    let spec = json!({
        "containers": [{
            "name": "main", "image": "app:first", "args": ["a; `b` $c"],
            "volumeMounts": [{"name": "data", "mountPath": "/app/data"}],
        }],
        "volumes": [{"name": "data", "emptyDir": {}}],
    });
    test.pod("app", spec).await?;
    test.logged("app", "v1 a; `b` $c\n").await;
    assert!(!folder.path().join("data").exists());

    let change = json!({"spec": {"containers": [{"name": "main", "image": "app:second"}]}});
    test.patch::<Pod>("app", change).await?;
    test.logged("app", "v2 a; `b` $c\n").await;

    let missing = Image::host().file("/app", folder.path().join("missing"));
    let error = test.node().add_image("app:missing", missing).await.unwrap_err();
    assert!(format!("{error:?}").contains("/missing: No such file"), "{error:?}");
    for spec in ["", "--help", "other::ruby", "../ruby"] {
        let error = Image::conda(spec).await.unwrap_err();
        assert!(format!("{error:?}").contains("invalid package name"), "{error:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_that_cannot_run_says_why() -> Result<()> {
    let test = Programs::new().await?;
    let idle = |fields| with(shell(IDLE), fields);
    let mut downward = shell(IDLE);
    downward["volumes"] = json!([{"name": "v", "downwardAPI": {}}]);
    let mut mixed = idle(json!({"image": "unknown"}));
    mixed["initContainers"] = json!([{"name": "init", "image": "shell", "command": ["true"]}]);
    let elsewhere = json!({"tcpSocket": {"host": "db.invalid", "port": 1}});
    for (name, spec, message) in [
        ("grpc", idle(json!({"readinessProbe": {"grpc": {"port": 1}}})), "not support gRPC"),
        ("host", idle(json!({"readinessProbe": elsewhere})), "outside loopback"),
        ("nul", idle(json!({"env": [{"name": "A", "value": "a\0b"}]})), "NUL byte"),
        ("empty", idle(json!({"command": null})), "no command specified"),
        ("downward", downward, "not support volumes other than"),
        ("mixed", mixed, "no image \"unknown\""),
    ] {
        test.pod(name, spec).await?;
        test.waits(name, message).await;
        test.pods().delete(name, &Default::default()).await?;
        until_gone(&test.pods(), name).await;
    }

    test.pod("typo", idle(json!({"command": ["no-such-program"]}))).await?;
    let main = test.main("typo", "/lastState/terminated/reason", "StartError").await;
    let message = main["lastState"]["terminated"]["message"].to_string();
    assert!(message.contains("no-such-program"), "{message}");

    test.pod("unmapped", idle(json!({"image": "unknown"}))).await?;
    assert_eq!(test.status("unmapped", "/phase", "Running").await["podIP"], Value::Null);
    Ok(())
}

#[tokio::test]
async fn the_user_and_a_read_only_root_hold_for_program_and_hook() -> Result<()> {
    let test = Programs::new().await?;
    let check = "touch /x 2>/dev/null || id -u";
    let fields = json!({
        "securityContext": {"runAsUser": 999, "readOnlyRootFilesystem": true},
        "lifecycle": {"postStart": exec(check)},
    });
    test.pod("app", with(shell(&format!("{check}; {IDLE}")), fields)).await?;
    test.logged("app", "999\n999\n").await;
    Ok(())
}

#[tokio::test]
async fn a_log_keeps_its_end() -> Result<()> {
    let test = Programs::new().await?;
    test.pod("app", shell(&format!("seq 100000; echo end >&2; {IDLE}"))).await?;
    assert_eq!(test.logged("app", "100000\nend\n").await.len(), 256 * 1024);
    Ok(())
}

#[tokio::test]
async fn the_end_of_a_termination_message_is_in_the_status() -> Result<()> {
    let test = Programs::new().await?;
    let mut spec = shell("printf 'lost%04095d!' 0 >/dev/termination-log");
    spec["restartPolicy"] = json!("Never");
    test.pod("last-words", spec).await?;
    let status = test.main("last-words", "/state/terminated/exitCode", 0).await;
    assert_eq!(status["state"]["terminated"]["message"], format!("{:04095}!", 0));
    Ok(())
}
