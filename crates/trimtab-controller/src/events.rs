use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use kube::{Api, api::PostParams};
use trimtab_core::{Object, names::is_domain};
use trimtab_runtime::internal::explain;

use crate::{env::Env, report::clip};

const LONGEST_NOTE: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(10);
/// No later pass sends an event again, but more than one retry would hold up the worker.
const AFTER_429: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(1);

/// Emits an event of the type `Normal` or `Warning` about `parent`. A failure is only logged.
///
/// kube's `Recorder` folds events with one reason into a series, which would drop the note that
/// names each pass's changes, and it cannot name an event about an object with a long name.
pub async fn emit(env: &Env, parent: &Object, type_: &str, reason: &str, note: &str) {
    // Boxed, or every pass would carry the large state of the request, several times over.
    Box::pin(create(env, parent, type_, reason, note)).await;
}

async fn create(env: &Env, parent: &Object, type_: &str, reason: &str, note: &str) {
    let (key, now) = (parent.key(), Timestamp::now());
    let prefix = key.name[..key.name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
    let prefix = if is_domain(prefix) { prefix } else { &env.operator };
    let event = Event {
        metadata: ObjectMeta {
            name: Some(format!("{prefix}.{:x}", now.as_nanosecond())),
            ..ObjectMeta::default()
        },
        type_: Some(type_.to_owned()),
        reason: Some(clip(reason, 128)),
        note: Some(clip(note, LONGEST_NOTE)),
        action: Some("Reconcile".to_owned()),
        event_time: Some(MicroTime(now)),
        reporting_controller: Some(env.operator.to_string()),
        reporting_instance: Some(clip(&env.instance, 128)),
        regarding: Some(ObjectReference {
            api_version: Some(parent.api_version().to_owned()),
            kind: Some(key.kind.clone()),
            namespace: key.namespace.clone(),
            name: Some(key.name.clone()),
            uid: parent.uid().map(str::to_owned),
            ..ObjectReference::default()
        }),
        ..Event::default()
    };
    let events = Api::namespaced(
        env.cluster.client().clone(),
        key.namespace.as_deref().unwrap_or("default"),
    );
    let params = PostParams::default();
    let create = (|| events.create(&params, &event))
        .retry(AFTER_429)
        .when(|error| matches!(error, kube::Error::Api(status) if status.code == 429));
    match tokio::time::timeout(TIMEOUT, create).await {
        Ok(Ok(_)) => {}
        Ok(Err(kube::Error::Api(status))) if status.message.contains("being terminated") => {}
        Ok(Err(error)) => tracing::warn!("{}", explain(&env.cluster, "emit an event", error)),
        Err(_) => tracing::warn!("cannot emit an event: the server did not answer in time"),
    }
}
