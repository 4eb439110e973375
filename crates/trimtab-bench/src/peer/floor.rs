//! The least that any operator has to ask of the server.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use kube::{Api, Client, Resource};

use crate::{
    Progress,
    app::WebApp,
    writes::{apply_children, apply_status},
};

/// Three children and one status for each parent. It watches nothing, so it awaits no rollout.
pub(crate) async fn writes(client: Client, concurrency: u16) -> Result<()> {
    let apps = Api::<WebApp>::all(client.clone()).list(&Default::default()).await?;
    let write = async |app: WebApp| {
        apply_children(&client, &app).await?;
        apply_status(&client, &app, true).await
    };
    Ok(stream::iter(apps).map(Ok).try_for_each_concurrent(usize::from(concurrency), write).await?)
}

/// Lists the four kinds at once, and throws the bytes away.
pub(crate) async fn lists(client: Client, progress: Progress) -> Result<()> {
    let list = async |path: String| {
        let body = client.request_stream(http::Request::get(path).body(Vec::new())?).await?;
        anyhow::Ok(futures::io::copy_buf(body, &mut futures::io::sink()).await?)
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
