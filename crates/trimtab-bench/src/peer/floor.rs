//! The least that any operator has to ask of the server.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future::try_join_all, io, stream};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use kube::{
    Api, Client, Resource,
    api::{ListParams, PatchParams},
    core::Request,
};
use trimtab_examples::webapp::WebApp;

use crate::{
    Progress,
    writes::{MANAGER, apply_children, apply_status},
};

/// Three children and one status for each parent. It watches nothing, so it awaits no rollout.
pub(crate) async fn writes(client: Client, concurrency: u16) -> Result<()> {
    let apps = Api::<WebApp>::all(client.clone()).list(&Default::default()).await?;
    // As trimtab's are, since that is the cheapest for the server.
    let params = PatchParams::apply(MANAGER).force().validation_ignore();
    let write = async |app: WebApp| {
        apply_children(&client, &params, &app).await?;
        apply_status(&client, &params, &app, true).await
    };
    Ok(stream::iter(apps).map(Ok).try_for_each_concurrent(usize::from(concurrency), write).await?)
}

/// Lists the four kinds at once from the server's watch cache, and throws the bytes away.
pub(crate) async fn lists(client: Client, progress: Progress) -> Result<()> {
    let list = async |path: String| {
        let request = Request::new(path).list(&ListParams::default().match_any())?;
        anyhow::Ok(io::copy_buf(client.request_stream(request).await?, &mut io::sink()).await?)
    };
    let paths = [
        WebApp::url_path(&(), None),
        ConfigMap::url_path(&(), None),
        Deployment::url_path(&(), None),
        Service::url_path(&(), None),
    ];
    try_join_all(paths.map(list)).await?;
    progress.checked("the lists".into());
    Ok(())
}
