//! `--fail-on`.

use anyhow::Result;

use crate::shell::{Shell, config_map, deployment, document};

#[tokio::test]
async fn a_restart_or_a_loss_exits_with_3_before_any_write() -> Result<()> {
    let shell = Shell::new().await?;
    let spec = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    let (claim, web) = (document("v1 PersistentVolumeClaim", "data", spec), deployment("web", ""));
    let line =
        |verb: &str, impacts: &str| format!("{verb} -f - --set shop --prune --fail-on {impacts}");
    shell.run(&line("apply", "restart,destroy"), format!("{claim}{web}"))?.expect(0, "2 create");

    let scaled = claim.clone() + &web.replacen("spec:\n", "spec:\n  replicas: 2\n", 1);
    shell.run(&line("plan", "restart,destroy"), &scaled)?.expect(1, "1 update");
    let rolled = claim + &deployment("web", "hostname: new") + &config_map("new", "{}");
    let refusal = format!("refusing to update Deployment {}/web (restarts 1 Pod)", shell.namespace);
    let report =
        shell.run(&(line("plan", "restart") + " -o json"), &rolled)?.expect(3, &refusal).json()?;
    assert_eq!(
        (&report["changes"][2]["impact"], &report["changes"][2]["restartedPods"]),
        (&"restart".into(), &1.into())
    );
    shell.run(&line("plan", "destroy"), &rolled)?.expect(1, "restarts 1 Pod");
    shell.run(&line("apply", "restart"), &rolled)?.expect(3, &refusal);
    shell
        .run(&line("apply", "destroy"), &web)?
        .expect(3, "refusing to delete PersistentVolumeClaim");
    assert!(
        shell.live("cm/new")?.is_null()
            && shell.live("pvc/data")?["metadata"]["deletionTimestamp"].is_null()
    );
    assert_eq!(shell.live("deploy/web")?["metadata"]["generation"], 1);
    // The apply would take over what kubectl has added to the template, and remove it.
    shell.here_reading("apply -f -", &deployment("web", "hostname: theirs"))?;
    shell.run(&line("plan", "restart"), &web)?.expect(3, &refusal);
    shell
        .run(&line("plan", "reboot"), &web)?
        .expect(2, "write restart, destroy or restart,destroy");
    Ok(())
}
