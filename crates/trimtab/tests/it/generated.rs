//! Children whose content is made once.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Error, core::names, prelude::*};
use trimtab_testkit::{Fault, Match};

use crate::world::{Diary, Kiln, World, typed};

/// The Secret `login`, whose value counts the generator's calls. The note asks for a rotation.
fn generating(step_name: &str, calls: &Diary) -> Reconciler<Kiln> {
    let blank = |kiln: &Kiln| {
        let mut secret: Secret = typed(json!({"metadata": {"name": "login"}}));
        let token = Some(kiln.spec.note.clone()).filter(|note| !note.is_empty());
        secret.annotations_mut().extend(token.map(|token| (names::ROTATION.into(), token)));
        secret
    };
    let (calls, mut kilns) = (calls.clone(), Reconciler::new());
    let generate = move |cx: Context<Kiln>, secret: Secret| {
        calls.add("call");
        let pin = [("pin".to_owned(), calls.read().len().to_string())];
        async move {
            match cx.parent().spec.note.as_str() {
                "fail" => Err(Error::permanent("no entropy")),
                _ => Ok(Secret { string_data: Some(pin.into()), ..secret }),
            }
        }
    };
    kilns.add(step(step_name, blank).generate(generate).adopt());
    kilns
}

async fn pin(world: &World) -> String {
    String::from_utf8(world.get::<Secret>("login").await.data.unwrap()["pin"].0.clone()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_generator_runs_only_for_a_missing_child_and_never_in_a_plan() {
    let (world, calls) = (World::new().await, Diary::default());
    world.kiln("k", &[]).await;
    let previews = world.operator().with(generating("login", &calls)).plan(None).await.unwrap();
    assert!(
        previews[0].plan.summary().ends_with("login (its content is generated)"),
        "{previews:?}"
    );
    assert!(calls.read().is_empty());

    let running = world.start(generating("login", &calls)).await;
    world.ready::<Kiln>("k").await;
    let running = world.assert_quiet(running, 1, generating("login", &calls)).await;
    world.edit::<Secret>("login", json!({"metadata": {"labels": null}})).await;
    world.until::<Secret>("login", |it| it.labels().contains_key(names::OWNER)).await;
    running.stop().await;
    let _renamed = world.start(generating("renamed", &calls)).await;
    world.until::<Secret>("login", |it| it.labels()[names::STEP] == "renamed").await;
    assert_eq!((pin(&world).await, calls.read().len()), ("1".into(), 1));

    world.delete::<Secret>("login").await;
    world.until::<Secret>("login", |it| it.data.as_ref().unwrap()["pin"].0 == b"2").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_secret_that_the_user_has_made_is_adopted_with_its_content() {
    let (world, calls) = (World::new().await, Diary::default());
    let given = json!({"metadata": {"name": "login"}, "stringData": {"pin": "mine"}});
    world.create::<Secret>(&typed(given)).await;
    let _running = world.start(generating("login", &calls)).await;
    world.kiln("k", &[]).await;
    world.ready::<Kiln>("k").await;
    assert_eq!((pin(&world).await, calls.read().len()), ("mine".into(), 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_request_rotates_once_also_when_the_answer_is_lost() {
    let (world, calls) = (World::new().await, Diary::default());
    let running = world.start(generating("login", &calls)).await;
    world.kiln("k", &[]).await;
    world.ready::<Kiln>("k").await;

    let secrets = || Match::any().resource("secrets");
    let lag = world.tap.pause_watches(secrets());
    let apply = secrets().when(|it| it.is_write() && !it.dry_run).times(1);
    let lost = world.tap.inject(apply, Fault::LoseAnswer);
    world.set_note("spring").await;
    lost.hit().await;
    running.idle_after(running.passes().await + 2).await;
    lag.remove();
    world.ready::<Kiln>("k").await;
    assert_eq!(pin(&world).await, "2");

    world.set_note("").await;
    world.ready::<Kiln>("k").await;
    world.assert_quiet(running, 1, generating("login", &calls)).await;
    assert_eq!((pin(&world).await, calls.read().len()), ("2".into(), 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_generator_that_fails_stores_nothing() {
    let (world, calls) = (World::new().await, Diary::default());
    world.kiln("k", &[]).await;
    world.set_note("fail").await;
    let _running = world.start(generating("login", &calls)).await;
    world.reports::<Kiln>("k", "Stalled", "login: no entropy").await;
    assert!(!world.has::<Secret>("login").await);

    world.set_note("").await;
    world.ready::<Kiln>("k").await;
    let before = world.get::<Secret>("login").await;
    world.set_note("fail").await;
    world.reports::<Kiln>("k", "Stalled", "login: no entropy").await;
    assert_eq!(world.get::<Secret>("login").await, before);
}
