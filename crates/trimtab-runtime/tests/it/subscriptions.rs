use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use anyhow::Result;
use serde_json::json;
use trimtab_core::Object;
use trimtab_runtime::{Cache, Kind, Query, Subscription, parse_selector};
use trimtab_testkit::{Fault, Match, Verb, eventually};

use crate::{cache::watching, fixtures::*};

struct Reader {
    subscription: Subscription,
    wakes: Arc<AtomicUsize>,
}

impl Reader {
    fn new(cache: &Cache, query: Query) -> Self {
        let wakes = Arc::<AtomicUsize>::default();
        let counter = wakes.clone();
        let wake = Arc::new(move || _ = counter.fetch_add(1, SeqCst));
        Self { subscription: cache.subscribe(query, wake), wakes }
    }

    fn of(yard: &Yard, cache: &Cache, name: &str) -> Self {
        Self::new(cache, Query::get(Kind::new("v1", "ConfigMap"), Some(&yard.namespace), name))
    }

    async fn read(&self) -> Result<Vec<Object>> {
        Ok(self.subscription.read().await?)
    }

    async fn woken(&self) -> Result<Vec<Object>> {
        let woken = || async { (self.wakes.swap(0, SeqCst) > 0).then_some(()).ok_or("asleep") };
        eventually("the reader to be woken", woken).await;
        self.read().await
    }
}

#[tokio::test]
async fn a_read_is_woken_by_creation_change_and_deletion_and_by_nothing_else() -> Result<()> {
    let yard = Yard::new().await?;
    let cache = Cache::new(yard.ours.clone(), yard.scope());
    let (reader, bystander) = (Reader::of(&yard, &cache, "knobs"), Reader::of(&yard, &cache, "b"));
    assert_eq!((reader.read().await?, bystander.read().await?), (vec![], vec![]));

    for colour in ["red", "blue"] {
        yard.they_apply(&config_map("knobs", json!({"colour": colour}))).await?;
        assert_eq!(reader.woken().await?[0].value()["data"]["colour"], colour);
    }
    yard.tap.clear();
    assert_eq!(Reader::of(&yard, &cache, "knobs").read().await?, reader.read().await?);
    assert_eq!(yard.tap.requests(), []);

    yard.they_delete(&config_map("knobs", json!({}))).await?;
    assert_eq!(reader.woken().await?, []);
    assert_eq!((bystander.wakes.load(SeqCst), yard.tap.open_watches().len()), (0, 1));
    Ok(())
}

#[tokio::test]
async fn a_list_is_woken_by_objects_that_enter_and_leave_its_selector() -> Result<()> {
    let yard = Yard::new().await?;
    let cache = Cache::new(yard.ours.clone(), yard.scope());
    let query = Query::list(Kind::new("v1", "ConfigMap"), None, parse_selector("tier=web")?);
    let reader = Reader::new(&cache, query);
    let knobs = yard.they_apply(&config_map("knobs", json!({}))).await?;
    assert_eq!(reader.read().await?, []);
    for (tier, matches) in [("web", 1), ("db", 0)] {
        yard.they_patch(&knobs, json!({"metadata": {"labels": {"tier": tier}}})).await?;
        assert_eq!(reader.woken().await?.len(), matches);
    }
    Ok(())
}

#[tokio::test]
async fn a_change_that_overtakes_the_fetch_is_not_lost() -> Result<()> {
    let yard = Yard::new().await?;
    let cache = Cache::new(yard.ours.clone(), yard.scope());
    let (reader, witness) = (Reader::of(&yard, &cache, "knobs"), Reader::of(&yard, &cache, "b"));
    witness.read().await?;
    let held = yard.tap.inject(Match::verb(Verb::Get).nth(1), Fault::HoldAnswer);
    let overtake = async {
        held.hit().await;
        yard.they_apply(&config_map("knobs", json!({}))).await?;
        yard.they_apply(&config_map("b", json!({}))).await?;
        witness.woken().await?;
        held.remove();
        Ok(())
    };
    assert_eq!(tokio::try_join!(reader.read(), overtake)?.0, []);
    assert_eq!(reader.woken().await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_new_list_wakes_only_the_readers_of_what_changed_in_the_gap() -> Result<()> {
    let yard = Yard::new().await?;
    let cache = Cache::new(yard.ours.clone(), yard.scope());
    let [ash, elm] = ["ash", "elm"].map(|name| config_map(name, json!({})));
    yard.they_apply(&ash).await?;
    yard.they_apply(&elm).await?;
    let readers = ["ash", "elm"].map(|name| Reader::of(&yard, &cache, name));
    for reader in &readers {
        assert_eq!(reader.read().await?.len(), 1);
    }
    watching(&yard).await;

    let pause = yard.tap.pause_watches(Match::any());
    yard.they_delete(&elm).await?;
    assert_eq!(yard.tap.expire_watches(Match::any()), 1);
    pause.remove();
    assert_eq!(readers[1].woken().await?, []);
    assert_eq!(readers[0].wakes.load(SeqCst), 0);
    Ok(())
}
