//! The least that any operator has to ask of the server.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use kube::{
    Api, Client, Resource,
    api::{ListParams, PatchParams},
    core::{ListMeta, Request},
};
use serde::Deserialize;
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

/// A page of a list, without its items.
#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
}

/// Lists the four kinds at once, and keeps nothing. Pages cost the server less than one answer does.
pub(crate) async fn lists(client: Client, progress: Progress) -> Result<()> {
    let list = async |path: String| {
        let (request, mut params) = (Request::new(path), ListParams::default().limit(250));
        loop {
            let page: Page = client.request(request.list(&params)?).await?;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return anyhow::Ok(());
            }
        }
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
