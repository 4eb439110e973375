use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Service};
use kube::{Api, ResourceExt, api::DeleteParams};
use serde_json::json;
use trimtab::{Result, prelude::*};
use trimtab_testkit::{Match, Verb, eventually_within};

use crate::world::{Burner, Kiln, Running, World, kilns, map, maps, typed};

/// Leaves a farewell note.
struct Farewell;

impl Hooks<Kiln> for Farewell {
    async fn read(&self, cx: &Context<Kiln>) -> Result<()> {
        cx.get::<ConfigMap>("input").await.map(drop)
    }

    async fn delete(&self, cx: &Context<Kiln>) -> Result<()> {
        cx.ensure(vec![map("farewell", "")]).await.map(drop)
    }
}

/// Three steps in a row, which need an input.
fn chain() -> Reconciler<Kiln> {
    let mut kilns = Reconciler::new();
    let first = kilns.add(step("first", |_: &Kiln| map("first", "")));
    let second = kilns.add(step("second", |_: &Kiln| map("second", "")).after(first));
    kilns.add(step("third", |_: &Kiln| map("third", "")).after(second));
    kilns.hooks(Farewell).reads::<ConfigMap>();
    kilns
}

async fn ready_chain() -> (World, Running) {
    let world = World::new().await;
    let running = world.start(chain()).await;
    world.create(&map("input", "")).await;
    world.kiln("small", &[]).await;
    world.ready::<Kiln>("small").await;
    running.idle_after(1).await;
    world.tap.clear();
    (world, running)
}

#[tokio::test]
async fn teardown_runs_the_hook_then_the_steps_in_reverse_without_their_inputs() {
    let (world, _running) = ready_chain().await;
    world
        .edit::<ConfigMap>("second", json!({"metadata": {"finalizers": ["test.trimtab.dev/slow"]}}))
        .await;
    world.delete::<ConfigMap>("input").await;
    world.delete::<Kiln>("small").await;
    world.reports::<Kiln>("small", "Ready", "second is still being deleted").await;
    assert_eq!(world.writes("configmaps"), ["apply farewell", "delete third", "delete second"]);

    world.edit::<ConfigMap>("second", json!({"metadata": {"finalizers": null}})).await;
    world.gone::<Kiln>("small").await;
    assert_eq!(world.writes("configmaps")[3..], ["delete first"]);
    world.gone::<ConfigMap>("farewell").await;
}

#[tokio::test]
async fn foreground_deletion_ends_and_makes_the_hooks_objects_once() {
    let (world, _running) = ready_chain().await;
    world.api::<Kiln>().delete("small", &DeleteParams::foreground()).await.unwrap();
    world.gone::<Kiln>("small").await;
    assert_eq!(world.writes("configmaps").iter().filter(|it| *it == "apply farewell").count(), 1);
    world.gone::<ConfigMap>("first").await;
}

#[tokio::test]
async fn orphaning_deletes_no_child_even_if_nobody_saw_it_happen() {
    for is_running in [true, false] {
        let (world, mut running) = ready_chain().await;
        if !is_running {
            running.stop().await;
            world.api::<Kiln>().delete("small", &DeleteParams::orphan()).await.unwrap();
            world.until::<Kiln>("small", |kiln| kiln.finalizers().len() == 1).await;
            running = world.start(chain()).await;
        } else {
            world.api::<Kiln>().delete("small", &DeleteParams::orphan()).await.unwrap();
        }
        world.gone::<Kiln>("small").await;
        running.stop().await;
        assert_eq!(world.tap.count(Verb::Delete), 0);
        assert!(world.get::<ConfigMap>("third").await.owner_references().is_empty());
    }
}

#[tokio::test]
async fn a_reference_that_orphaning_stripped_is_not_put_back_from_a_stale_parent() {
    let world = World::new().await;
    let running = world.start(kilns()).await;
    world.kiln("small", &["front"]).await;
    running.idle_after(1).await;
    let _lag = world.tap.pause_watches(Match::any().resource("kilns"));
    world.api::<Kiln>().delete("small", &DeleteParams::orphan()).await.unwrap();
    world.gone::<Kiln>("small").await;
    running.idle_after(2).await;
    assert_eq!(world.writes("configmaps"), ["apply front"]);
}

#[tokio::test]
async fn a_parent_first_seen_terminating_is_left_alone() {
    let world = World::new().await;
    let held = json!({"metadata": {"name": "small", "finalizers": ["test.trimtab.dev/theirs"]}, "spec": {}});
    world.create::<Kiln>(&typed(held)).await;
    world.delete::<Kiln>("small").await;
    let running = world.start(chain()).await;
    running.idle_after(1).await;
    world.tap.assert_quiet();
    assert_eq!(running.passes().await, 1);
    assert_eq!(world.get::<Kiln>("small").await.finalizers(), ["test.trimtab.dev/theirs"]);
}

#[tokio::test]
async fn a_namespace_can_go_although_the_hook_cannot_create_in_it() {
    let (world, _running) = ready_chain().await;
    let namespaces = Api::<Namespace>::all(world.cluster.client());
    namespaces.delete(&world.namespace, &Default::default()).await.unwrap();
    let gone = || async {
        namespaces
            .get_opt(&world.namespace)
            .await
            .unwrap()
            .map_or(Ok(()), |it| Err(format!("{:?}", it.status)))
    };
    eventually_within(std::time::Duration::from_secs(180), "the namespace to go", gone).await;
    let applies =
        world.tap.writes().into_iter().filter(|it| it.name.as_deref() == Some("farewell"));
    assert_eq!(applies.map(|it| it.status).max(), Some(Some(403)));
}

#[tokio::test]
async fn a_finalizer_stays_ours_after_another_name_is_chosen() {
    let (world, running) = ready_chain().await;
    running.stop().await;
    let mut renamed = Reconciler::<Kiln>::new();
    renamed.add(step("maps", maps));
    renamed.finalizer("test.trimtab.dev/new");
    let _running = world.start(renamed).await;
    world.until::<Kiln>("small", |kiln| kiln.finalizers().len() == 2).await;
    world.delete::<Kiln>("small").await;
    world.gone::<Kiln>("small").await;
}

#[tokio::test]
async fn a_child_that_was_released_by_hand_stays_and_the_others_go() {
    let (world, running) = ready_chain().await;
    running.stop().await;
    world.edit::<ConfigMap>("second", json!({"metadata": {"ownerReferences": null}})).await;
    world.delete::<Kiln>("small").await;
    let _running = world.start(chain()).await;
    world.gone::<Kiln>("small").await;
    assert_eq!(world.writes("configmaps"), ["apply farewell", "delete third", "delete first"]);
}

#[tokio::test]
async fn a_deleted_custom_resource_is_waited_for_before_its_operator_goes() {
    let burner = |kiln: &Kiln| {
        let held = json!({"name": "burner", "finalizers": ["test.trimtab.dev/slow"]});
        (!kiln.spec.maps.is_empty())
            .then(|| typed::<Burner>(json!({"metadata": held, "spec": {"note": ""}})))
    };
    let service = |kiln: &Kiln| {
        let service = json!({"metadata": {"name": "burners"}, "spec": {"clusterIP": "None"}});
        (!kiln.spec.maps.is_empty()).then(|| typed::<Service>(service))
    };
    for is_teardown in [false, true] {
        let (world, mut kilns) = (World::new().await, Reconciler::<Kiln>::new());
        kilns.add(step("burner", burner).ready_when_exists());
        kilns.add(step("operator", service));
        kilns.finalizer("test.trimtab.dev/in-order");
        let running = world.start(kilns).await;
        world.kiln("small", &["on"]).await;
        world.ready::<Kiln>("small").await;

        match is_teardown {
            true => world.delete::<Kiln>("small").await,
            false => drop(world.edit::<Kiln>("small", json!({"spec": {"maps": []}})).await),
        }
        world.reports::<Kiln>("small", "Ready", "burner is still being deleted").await;
        running.recheck(1).await;
        assert!(world.has::<Service>("burners").await);

        world.edit::<Burner>("burner", json!({"metadata": {"finalizers": null}})).await;
        world.gone::<Service>("burners").await;
    }
}

/// Leaves a note in another namespace, which someone holds on to.
struct Afar(String);

impl Hooks<Kiln> for Afar {
    async fn delete(&self, cx: &Context<Kiln>) -> Result<()> {
        let metadata =
            json!({"name": "note", "namespace": self.0, "finalizers": ["test.trimtab.dev/slow"]});
        cx.ensure(vec![typed::<ConfigMap>(json!({"metadata": metadata}))]).await.map(drop)
    }
}

#[tokio::test]
async fn what_the_hook_made_is_deleted_and_not_waited_for() {
    let (world, afar, mut kilns) = (World::new().await, World::new().await, kilns());
    kilns.hooks(Afar(afar.namespace.clone()));
    let operator = world.operator().namespaces([&world.namespace, &afar.namespace]);
    let _running = Running::start(operator, kilns).await;
    world.kiln("small", &[]).await;
    world.ready::<Kiln>("small").await;
    world.delete::<Kiln>("small").await;
    world.gone::<Kiln>("small").await;
    assert_eq!(world.writes("configmaps"), ["apply note", "delete note"]);
}
