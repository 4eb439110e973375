//! The rows of operators that do more than the example.

use anyhow::Result;

use super::turn::Turn;
use crate::{
    options::SCALE,
    report::Report,
    rig::{Role, Shape, timed},
    sample::{Side, Work},
};

pub(crate) const CHILDREN: usize = 100;

/// One parent, with few children and with many.
pub(super) async fn children(report: &mut Report) -> Result<()> {
    for (children, [create, restart, delete]) in [
        (CHILDREN, [Work::CreateChildren, Work::RestartChildren, Work::DeleteChildren]),
        (
            CHILDREN * SCALE,
            [Work::LargeCreateChildren, Work::LargeRestartChildren, Work::LargeDeleteChildren],
        ),
    ] {
        let shape = Shape::OneParent { children };
        let mut turn = Turn::new(Side::Trimtab, Role::ManyChildren, shape, report).await?;
        turn.create(create).await?;
        turn.restart(restart).await?;
        turn.delete(delete).await?;
    }
    Ok(())
}

/// Restarts of an operator with an external step and a webhook.
pub(super) async fn external(parents: usize, runs: usize, report: &mut Report) -> Result<()> {
    let role = Role::external()?;
    let shape = Shape::Parents { count: parents, namespaces: 1 };
    let mut turn = Turn::new(Side::Trimtab, role, shape, report).await?;
    let manifests = turn.plane.dir.path().join("manifests.yaml");
    std::fs::write(&manifests, role.command(&turn.plane, "manifests")?.output()?.stdout)?;
    let kubectl = turn.plane.cluster.kubectl().get_program().to_owned();
    let line = [kubectl, "apply".into(), "--server-side".into(), "--force-conflicts".into()];
    timed::run(&turn.plane, [&line[..], &["-f".into(), manifests.into()]].concat()).await?;

    turn.create(Work::ExternalCreate).await?;
    for _ in 0..runs {
        turn.restart(Work::ExternalRestart).await?;
    }
    Ok(())
}
