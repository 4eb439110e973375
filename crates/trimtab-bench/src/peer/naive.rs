//! The `webapp` operator as kube's examples would have it: each pass applies every child.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use kube::{
    Api, Client, ResourceExt,
    api::PatchParams,
    runtime::{
        Controller,
        controller::{Action, Config},
        watcher,
    },
};
use trimtab_examples::webapp::WebApp;

use crate::{
    Progress,
    writes::{LABEL, MANAGER, apply_children, apply_status, is_rolled_out},
};

struct Context {
    client: Client,
    progress: Progress,
}

pub(crate) async fn run(client: Client, concurrency: u16, progress: Progress) {
    let ours = watcher::Config::default().labels(&format!("{LABEL}={MANAGER}"));
    Controller::new(Api::<WebApp>::all(client.clone()), watcher::Config::default())
        .owns(Api::<ConfigMap>::all(client.clone()), ours.clone())
        .owns(Api::<Deployment>::all(client.clone()), ours.clone())
        .owns(Api::<Service>::all(client.clone()), ours)
        .with_config(Config::default().concurrency(concurrency))
        .run(reconcile, retry, Arc::new(Context { client, progress }))
        .for_each(|result| async move {
            if let Err(error) = result {
                tracing::warn!("{error:?}");
            }
        })
        .await;
}

async fn reconcile(app: Arc<WebApp>, cx: Arc<Context>) -> kube::Result<Action> {
    let params = PatchParams::apply(MANAGER).force();
    let workload = apply_children(&cx.client, &params, &app).await?;
    apply_status(&cx.client, &params, &app, is_rolled_out(&workload)).await?;
    cx.progress.checked(app.name_any());
    Ok(Action::requeue(Duration::from_secs(3600)))
}

fn retry(_: Arc<WebApp>, _: &kube::Error, _: Arc<Context>) -> Action {
    Action::requeue(Duration::from_secs(1))
}
