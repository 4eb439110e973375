use std::sync::Arc;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Event, watcher},
};
use parking_lot::Mutex;
use serde_json::json;
use trimtab_testkit::{Fault, Match, Tap, Verb, eventually};

use crate::{fixtures::create, tap::tapped};

/// What a kube watcher has reported about the ConfigMap `a`.
#[derive(Clone, Default)]
struct Seen(Arc<Mutex<Vec<String>>>);

impl Seen {
    async fn watch(maps: &Api<ConfigMap>, tap: &Tap) -> Self {
        let seen = Self::default();
        let record = seen.clone();
        let events = watcher(maps.clone(), watcher::Config::default().fields("metadata.name=a"));
        tokio::spawn(events.for_each(move |event| {
            record.0.lock().extend(match event {
                Ok(Event::InitDone) => Some("listed".to_owned()),
                Ok(Event::InitApply(map)) => Some(format!("found {}", map.name_any())),
                Ok(Event::Apply(map)) => Some(format!("applied {}", map.name_any())),
                Ok(Event::Delete(map)) => Some(format!("deleted {}", map.name_any())),
                _ => None,
            });
            async {}
        }));
        eventually("the watch", || async { tap.open_watches().pop().ok_or("none is open") }).await;
        seen
    }

    async fn becomes(&self, expected: &[&str]) {
        eventually(&format!("{expected:?}"), || async {
            let seen = self.0.lock();
            if *seen == expected { Ok(()) } else { Err(format!("{seen:?}")) }
        })
        .await;
    }
}

#[tokio::test]
async fn a_paused_watch_delivers_its_events_when_resumed() -> Result<()> {
    let (tap, maps, direct) = tapped().await?;
    let other_tap = trimtab_testkit::Cluster::shared().await?.tap();
    let unpaused = Api::namespaced(other_tap.client(), maps.namespace().unwrap());
    let (seen, witness) =
        (Seen::watch(&maps, &tap).await, Seen::watch(&unpaused, &other_tap).await);

    let pause = tap.pause_watches(Match::any().resource("configmaps"));
    create(&direct, "a", json!({})).await?;
    direct.delete("a", &Default::default()).await?;
    witness.becomes(&["listed", "applied a", "deleted a"]).await;
    assert_eq!(*seen.0.lock(), ["listed"]);

    pause.remove();
    seen.becomes(&["listed", "applied a", "deleted a"]).await;
    Ok(())
}

#[tokio::test]
async fn a_dropped_watch_resumes_without_a_list() -> Result<()> {
    let (tap, maps, direct) = tapped().await?;
    let seen = Seen::watch(&maps, &tap).await;
    assert_eq!(tap.drop_watches(Match::any().resource("secrets")), 0);
    assert_eq!(tap.drop_watches(Match::any()), 1);
    create(&direct, "a", json!({})).await?;
    seen.becomes(&["listed", "applied a"]).await;
    assert_eq!((tap.count(Verb::List), tap.count(Verb::Watch)), (1, 2));
    Ok(())
}

#[tokio::test]
async fn an_expired_watch_loses_its_held_events_and_lists_again() -> Result<()> {
    let (tap, maps, direct) = tapped().await?;
    let pause = tap.pause_watches(Match::any());
    let seen = Seen::watch(&maps, &tap).await;
    create(&direct, "a", json!({})).await?;
    assert_eq!(tap.expire_watches(Match::any()), 1);
    pause.remove();
    seen.becomes(&["listed", "found a", "listed"]).await;
    Ok(())
}

#[tokio::test]
async fn a_410_on_opening_a_watch_makes_the_watcher_list_again() -> Result<()> {
    let (tap, maps, _) = tapped().await?;
    tap.inject(Match::verb(Verb::Watch).nth(1), Fault::Status(410));
    Seen::watch(&maps, &tap).await.becomes(&["listed", "listed"]).await;
    Ok(())
}
