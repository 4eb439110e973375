//! What `--wait` and `watch` do about objects that will not become ready.

use anyhow::{Result, ensure};
use trimtab_testkit::eventually;

use crate::shell::{Shell, config_map, deployment};

const APPLY: &str = "apply -f - --set shop --wait --prune";

#[tokio::test]
async fn what_is_suspended_is_named_and_not_waited_for() -> Result<()> {
    let shell = Shell::new().await?;
    shell.run(APPLY, config_map("old", "{}"))?.expect(0, "1 create");
    let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: later}, spec: {suspend: true, \
               template: {spec: {restartPolicy: Never, containers: [{name: main, image: a}]}}}}\n";
    let input =
        job.to_owned() + &deployment("web", "").replacen("spec:\n", "spec:\n  paused: true\n", 1);
    let ran = shell.run(&format!("{APPLY} --timeout 30s"), input)?.expect(0, "1 delete");
    for warning in
        ["later, which is suspended: spec.suspend", "web, which is suspended: spec.paused"]
    {
        assert!(ran.err.contains(warning), "{ran:#?}");
    }
    let row = shell.run("watch job/later -o json --timeout 30s", "")?.expect(0, "not waiting");
    assert_eq!(row.json()?["state"], "suspended");
    Ok(())
}

#[tokio::test]
async fn a_timeout_names_the_annotation_that_ends_the_wait() -> Result<()> {
    let shell = Shell::new().await?;
    let door = |annotations: &str| {
        format!(
            "{{apiVersion: v1, kind: Service, metadata: {{name: door, annotations: {{{annotations}}}}}, \
             spec: {{type: LoadBalancer, ports: [{{port: 80}}]}}}}"
        )
    };
    // On a busy machine the time can run out before the watch has started.
    let ran = eventually("a timeout that names the Service", || async {
        let ran = shell.run(&format!("{APPLY} --timeout 1s"), door(""))?;
        ensure!(ran.err.contains("door (no load balancer yet)"), "{ran:#?}");
        Ok(ran)
    });
    ran.await.expect(2, "to skip an object, annotate it with trimtab.dev/ready-when=exists");
    shell
        .run(APPLY, door("trimtab.dev/ready-when: soon"))?
        .expect(2, "write exists or condition=TYPE");
    shell.run(APPLY, door("trimtab.dev/ready-when: exists"))?.expect(0, "door: ready");
    Ok(())
}
