use std::time::Duration;

use anyhow::Result;
use kube::core::Selector;
use serde_json::json;
use tokio::sync::mpsc;
use trimtab_core::Object;
use trimtab_runtime::{
    Cache, Convergence, Error, Kind, Kubernetes, Listening, Store,
    internal::{Writer, known_to, with_memory},
};
use trimtab_testkit::{Fault, Match, Verb, eventually};

use crate::fixtures::*;

/// What a store tells its listeners, as `+name`, `~name` or `-name`; echoes are in brackets.
struct News(mpsc::UnboundedReceiver<String>, #[expect(dead_code)] Listening);

impl News {
    fn of(store: &Store) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        let listening = store.listen(move |event| {
            let line = match (&event.before, &event.after) {
                (None, Some(it)) => format!("+{}", it.key().name),
                (Some(_), Some(it)) => format!("~{}", it.key().name),
                (it, None) => {
                    format!("-{}", it.as_ref().map(|it| it.key().name).unwrap_or_default())
                }
            };
            let _ = sender.send(if known_to(event).is_some() { format!("[{line}]") } else { line });
        });
        Self(receiver, listening)
    }

    async fn next(&mut self) -> String {
        let next = tokio::time::timeout(Duration::from_secs(60), self.0.recv()).await;
        next.ok().flatten().expect("an event")
    }
}

async fn watched(yard: &Yard) -> Result<Store> {
    let cache = Cache::new(yard.ours.clone(), yard.scope());
    let store = cache.store(&Kind::new("v1", "Secret"), &Selector::default());
    assert!(store.synced().await?);
    watching(yard).await;
    Ok(store)
}

pub(crate) async fn watching(yard: &Yard) {
    eventually("the watch", || async { yard.tap.open_watches().pop().ok_or("none") }).await;
}

fn named(name: &str) -> Object {
    secret(name, json!({}))
}

#[tokio::test]
async fn a_lagging_watch_causes_no_second_create_and_its_echo_is_no_news() -> Result<()> {
    let yard = Yard::new().await?;
    let store = watched(&yard).await?;
    let mut news = News::of(&store);
    let policy = policy(|it| it.namespace = Some(yard.namespace.clone()));
    let convergence = Convergence::new(yard.ours.clone(), yard.owner.clone(), vec![store], policy);
    let convergence = with_memory(convergence, Default::default(), Some(Writer(1)));

    let pause = yard.tap.pause_watches(Match::any());
    for _ in 0..2 {
        let plan = convergence.plan(convergence.locate(vec![named("ash")]).await?).await?;
        convergence.apply(plan).await.result?;
    }
    for _ in 0..2 {
        convergence.prune(convergence.unwanted(|_| false).await?).await.result?;
    }
    let verbs = Vec::from_iter(yard.tap.writes().iter().map(|it| it.verb));
    assert_eq!(verbs, [Verb::Apply, Verb::Delete]);

    pause.remove();
    yard.they_apply(&named("elm")).await?;
    assert_eq!(
        [news.next().await, news.next().await, news.next().await],
        ["[+ash]", "[-ash]", "+elm"]
    );
    Ok(())
}

#[tokio::test]
async fn what_vanished_during_a_gap_is_reported_once_and_the_watch_goes_on() -> Result<()> {
    let yard = Yard::new().await?;
    for name in ["ash", "elm"] {
        yard.they_apply(&named(name)).await?;
    }
    let store = watched(&yard).await?;
    let mut news = News::of(&store);

    let pause = yard.tap.pause_watches(Match::any());
    yard.they_delete(&named("elm")).await?;
    assert_eq!(yard.tap.expire_watches(Match::any()), 1);
    pause.remove();
    assert_eq!(news.next().await, "-elm");
    yard.they_apply(&secret("ash", json!({"a": "b"}))).await?;
    assert_eq!(news.next().await, "~ash");
    assert_eq!(yard.tap.count(Verb::List), 2);
    Ok(())
}

#[tokio::test]
async fn a_dropped_connection_is_resumed_without_a_list() -> Result<()> {
    let yard = Yard::new().await?;
    let store = watched(&yard).await?;
    let mut news = News::of(&store);
    yard.tap.inject(Match::verb(Verb::Watch).times(2), Fault::Timeout);
    assert_eq!(yard.tap.drop_watches(Match::any()), 1);
    yard.they_apply(&named("ash")).await?;
    assert_eq!(news.next().await, "+ash");
    let lists = yard.tap.requests().into_iter().filter(|it| it.verb == Verb::List);
    // The server's version comes from a list of one name.
    assert_eq!(lists.filter(|it| !it.uri.contains("fieldSelector=metadata.name")).count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_failed_list_never_reads_as_nothing_there() -> Result<()> {
    let yard = Yard::new().await?;
    yard.they_apply(&named("ash")).await?;
    let fault = yard.tap.inject(Match::verb(Verb::List), Fault::Status(500));
    let cache = Cache::new(yard.ours.clone(), yard.scope());
    let store = cache.store(&Kind::new("v1", "Secret"), &Selector::default());
    assert!(store.synced().await.is_err());
    fault.remove();
    store.listed().await;
    assert_eq!(store.all().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_forbidden_list_names_the_missing_rule() -> Result<()> {
    let yard = Yard::new().await?;
    let nobody = yard.cluster.service_account(&yard.namespace, "nobody").await?;
    let cache = Cache::new(Kubernetes::new(nobody.client()), yard.scope());
    let store = cache.store(&Kind::new("v1", "Secret"), &Selector::default());
    let error = store.synced().await.unwrap_err();
    assert!(matches!(error, Error::Forbidden { .. }), "{error}");
    assert!(error.to_string().contains(r#"resources: ["secrets"], verbs: ["list"]"#), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_kind_is_watched_from_when_it_is_served_until_it_no_longer_is() -> Result<()> {
    let yard = Yard::new().await?;
    let (definition, kiln) = (yard.kiln_definition(schemaless()), yard.kiln("small", json!({})));
    let store =
        Cache::new(yard.ours.clone(), yard.scope()).store(&(&kiln).into(), &Selector::default());
    let mut news = News::of(&store);
    assert!(!store.synced().await?);
    yard.apply(&[definition.clone(), kiln]).await?;
    assert_eq!(news.next().await, "+small");
    store.listed().await;
    yard.they_delete(&definition).await?;
    assert_eq!(news.next().await, "-small");
    eventually("the kind to go", || async {
        anyhow::ensure!(!store.synced().await?);
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_watch_is_shared_and_ends_with_its_last_user() -> Result<()> {
    let yard = Yard::new().await?;
    let cache = Cache::new(yard.ours.clone(), yard.scope());
    let stores = [(); 2].map(|()| cache.store(&Kind::new("v1", "Secret"), &Selector::default()));
    stores[1].synced().await?;
    watching(&yard).await;
    assert_eq!((yard.tap.count(Verb::List), yard.tap.open_watches().len()), (1, 1));
    drop((cache, stores));
    eventually("the watch to end", || async { yard.tap.open_watches().pop().map_or(Ok(()), Err) })
        .await;
    Ok(())
}
