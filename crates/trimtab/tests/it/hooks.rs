use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use trimtab::{Error, Fixture, Result, prelude::*};

use crate::world::{Diary, Kiln, World, condition, kilns, map, maps, note, typed};

#[derive(Default)]
struct Shared {
    glaze: String,
}

type Cx = Context<Kiln, Shared>;

/// Overrides every hook, notes the call, and does what the default does.
struct Everything(Diary);

impl Hooks<Kiln, Shared> for Everything {
    async fn configure(&self, _: &Cx) -> Result<()> {
        self.0.add("parent configure");
        Ok(())
    }

    async fn read(&self, cx: &Cx) -> Result<()> {
        self.0.add("parent read");
        cx.data(|shared| shared.glaze += "celadon");
        cx.set_condition("Glazed", true, "Dipped", "")
    }

    async fn on_success(&self, _: &Cx) -> Result<()> {
        self.0.add("parent on_success");
        Ok(())
    }

    async fn on_error(&self, _: &Cx, error: Error) -> Result<()> {
        self.0.add("parent on_error");
        Err(error.context("in the kiln"))
    }

    async fn delete(&self, _: &Cx) -> Result<()> {
        self.0.add("parent delete");
        Ok(())
    }
}

impl Step<Kiln, Shared> for Everything {
    type Child = ConfigMap;

    async fn configure(&self, _: &Cx) -> Result<()> {
        self.0.add("configure");
        Ok(())
    }

    async fn desired(&self, cx: &Cx) -> Result<Vec<ConfigMap>> {
        self.0.add("desired");
        match cx.parent().spec.note.as_str() {
            "" => Ok(cx
                .parent()
                .spec
                .maps
                .iter()
                .map(|name| map(name, &cx.data(|it| it.glaze.clone())))
                .collect()),
            problem => Err(Error::retry(problem)),
        }
    }

    async fn diff(&self, cx: &Cx, desired: Vec<Object>) -> Result<Plan> {
        self.0.add("diff");
        cx.plan(desired).await
    }

    async fn on_diff(&self, _: &Cx, plan: &mut Plan) -> Result<()> {
        self.0.add(format!("on_diff {}", plan.tally()));
        Ok(())
    }

    async fn apply(&self, cx: &Cx, plan: Plan) -> Result<Plan> {
        self.0.add("apply");
        cx.apply(plan).await
    }

    async fn readiness(&self, cx: &Cx, child: &Object) -> Result<Readiness> {
        self.0.add("readiness");
        cx.readiness(child).await
    }

    async fn on_success(&self, _: &Cx, done: &Plan) -> Result<()> {
        self.0.add(format!("on_success {}", done.tally()));
        Ok(())
    }

    async fn on_error(&self, _: &Cx, error: Error) -> Result<()> {
        self.0.add("on_error");
        if error.to_string() == "harmless" { Ok(()) } else { Err(Error::permanent("replaced")) }
    }

    async fn delete(&self, cx: &Cx, child: &Object) -> Result<()> {
        self.0.add(format!("delete {}", child.key().name));
        cx.delete(child).await
    }
}

#[tokio::test]
async fn every_hook_runs_in_its_place_and_can_call_its_default() {
    let world = World::new().await;
    let (mut kilns, diary) = (Reconciler::<Kiln, Shared>::new(), Diary::default());
    kilns.add(step("maps", Everything(diary.clone())));
    kilns.hooks(Everything(diary.clone()));
    let running = world.start(kilns).await;
    let pass = async |count: u64, expected: &str| {
        running.idle_after(count).await;
        assert_eq!(
            diary.take().join("; "),
            format!("parent configure; parent read; configure; desired; {expected}")
        );
    };

    world.kiln("small", &["a"]).await;
    pass(1, "diff; on_diff 1 create, 0 unchanged; apply; readiness; on_success 1 create, 0 unchanged; parent on_success").await;
    world.edit::<Kiln>("small", json!({"spec": {"maps": ["b"]}})).await;
    let tally = "1 create, 1 delete, 0 unchanged";
    pass(2, &format!("diff; on_diff {tally}; apply; readiness; on_success 1 create, 0 unchanged; delete a; parent on_success")).await;
    assert_eq!(note(&world.get("b").await), "celadon", "each pass starts with fresh data");

    world.edit::<Kiln>("small", json!({"spec": {"note": "harmless"}})).await;
    pass(3, "on_error; parent on_success").await;
    assert!(world.has::<ConfigMap>("b").await, "a swallowed failure prunes nothing");
    world.edit::<Kiln>("small", json!({"spec": {"note": "grave"}})).await;
    pass(4, "on_error; parent on_error").await;
    let parent = world.get::<Kiln>("small").await;
    assert_eq!(condition(&parent, "Ready"), "False Failed: in the kiln: step maps: replaced");
    assert_eq!(condition(&parent, "Glazed"), "True Dipped: ");

    world.delete::<Kiln>("small").await;
    world.gone::<Kiln>("small").await;
    assert_eq!(diary.take()[..2], ["parent delete", "delete b"]);
}

/// Forwards to a step that has no hooks, and swallows every failure.
struct Lenient<S>(S);

impl<S: Step<Kiln>> Step<Kiln> for Lenient<S> {
    type Child = S::Child;

    async fn desired(&self, cx: &Context<Kiln>) -> Result<Vec<S::Child>> {
        self.0.desired(cx).await
    }

    async fn readiness(&self, cx: &Context<Kiln>, child: &Object) -> Result<Readiness> {
        match child.key().name.as_str() {
            "cracked" => Ok(Readiness::Failed("cracked".into())),
            _ => self.0.readiness(cx, child).await,
        }
    }

    async fn on_error(&self, _: &Context<Kiln>, _: Error) -> Result<()> {
        Ok(())
    }

    async fn delete(&self, cx: &Context<Kiln>, child: &Object) -> Result<()> {
        self.0.delete(cx, child).await
    }
}

impl Hooks<Kiln> for Lenient<()> {
    async fn on_error(&self, _: &Context<Kiln>, _: Error) -> Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_forwarded_default_deletes_but_not_after_a_swallowed_failure() {
    let world = World::new().await;
    let mut kilns = Reconciler::<Kiln>::new();
    kilns.add(step("maps", Lenient(Frozen)));
    let _running = world.start(kilns).await;
    world.kiln("small", &["old"]).await;
    world.ready::<Kiln>("small").await;
    for (successor, old_stays) in [("cracked", true), ("sound", false)] {
        world.edit::<Kiln>("small", json!({"spec": {"maps": [successor]}})).await;
        world.ready::<Kiln>("small").await;
        assert_eq!(world.has::<ConfigMap>("old").await, old_stays);
    }
}

#[tokio::test]
async fn swallowing_one_steps_failure_does_not_hide_anothers_wait() {
    let world = World::new().await;
    let mut kilns = Reconciler::<Kiln>::new();
    kilns.add(step("fails", |_: &Kiln| Result::<ConfigMap>::Err(Error::retry("cracked"))));
    kilns.add(step("waits", |_: &Kiln| Result::<ConfigMap>::Err(Error::wait("cooling"))));
    kilns.hooks(Lenient(()));
    let _running = world.start(kilns).await;
    world.kiln("small", &[]).await;
    world.reports::<Kiln>("small", "Ready", "False Waiting: step waits: cooling").await;
}

/// Reads its live objects itself, and never updates.
struct Frozen;

impl Step<Kiln> for Frozen {
    type Child = ConfigMap;

    async fn desired(&self, cx: &Context<Kiln>) -> Result<Vec<ConfigMap>> {
        Ok(maps(cx.parent()))
    }

    async fn diff(&self, cx: &Context<Kiln>, desired: Vec<Object>) -> Result<Plan> {
        let live =
            kube::Api::<ConfigMap>::default_namespaced(cx.client().clone()).get_opt("a").await?;
        let live = Vec::from_iter(live.as_ref().map(Object::from_typed).transpose()?);
        let mut plan = cx.plan_against(desired, &live).await?;
        plan.entries_mut()
            .iter_mut()
            .filter(|it| it.action() == trimtab::Action::Update)
            .for_each(|it| it.skip());
        Ok(plan)
    }
}

#[tokio::test]
async fn a_custom_diff_supplies_live_objects_and_edits_the_plan() {
    let world = World::new().await;
    let mut kilns = Reconciler::<Kiln>::new();
    kilns.add(step("maps", Frozen));
    let _running = world.start(kilns).await;
    world.create(&map("a", "theirs")).await;
    world.kiln("small", &["a"]).await;
    world.reports::<Kiln>("small", "Ready", "False Conflict").await;
    assert!(world.writes("configmaps").is_empty(), "the supplied object was seen, and is not ours");

    world.delete::<ConfigMap>("a").await;
    world.ready::<Kiln>("small").await;
    world.edit::<Kiln>("small", json!({"spec": {"note": "new"}})).await;
    world.ready::<Kiln>("small").await;
    assert_eq!(world.writes("configmaps"), ["apply a"]);
}

#[tokio::test]
async fn what_client_side_apply_left_on_a_child_is_cleaned_up() {
    let world = World::new().await;
    let running = world.start(kilns()).await;
    world.kiln("small", &["a"]).await;
    world.ready::<Kiln>("small").await;
    let annotation = "kubectl.kubernetes.io/last-applied-configuration";
    let params = PatchParams {
        field_manager: Some("kubectl-client-side-apply".into()),
        ..Default::default()
    };
    let patch = Patch::Merge(
        json!({"metadata": {"annotations": {annotation: "{}"}}, "data": {"stale": "1"}}),
    );
    world.api::<ConfigMap>().patch("a", &params, &patch).await.unwrap();
    world
        .until::<ConfigMap>("a", |map| {
            !map.annotations().contains_key(annotation) && map.data.as_ref().unwrap().len() == 1
        })
        .await;
    world.assert_quiet(running, 1, kilns()).await;
}

#[tokio::test]
async fn a_step_is_tested_without_a_cluster() -> Result<()> {
    let mut fixture = Fixture::<Kiln>::new(Kiln::new("small", typed(json!({}))));
    let earlier = fixture.input(&map("input", "red"))?.step(&[map("earlier", "blue")])?;
    let cx = fixture.context()?;
    assert_eq!(note(&cx.get("input").await?), "red");
    assert_eq!(note(&cx.child(earlier).await?), "blue");
    assert!(cx.get::<ConfigMap>("missing").await.unwrap_err().is_wait());
    cx.set_status(|status| status.theirs = Some("set".into()))?;
    assert_eq!(cx.status()?.theirs.as_deref(), Some("set"));
    assert!(
        Frozen
            .diff(&cx, Vec::new())
            .await
            .unwrap_err()
            .to_string()
            .contains("this test has no cluster")
    );
    Ok(())
}

#[test]
fn an_operator_that_is_put_together_wrongly_does_not_start() {
    let problem = |build: fn(&mut Reconciler<Kiln>)| {
        let mut app = kilns();
        build(&mut app);
        let operator = Operator::new("kilns").with(app).with(kilns());
        operator.manifests(&trimtab::controller::Install::new("default")).unwrap_err().to_string()
    };
    assert!(problem(|app| _ = app.add(step("maps", maps))).contains("two steps are called"));
    assert!(problem(|app| _ = app.add(step("a b", maps))).contains("cannot name a step"));
    assert!(
        problem(|app| _ = app.add(step("b", maps).condition("Ready")))
            .contains("cannot have the condition")
    );
    assert!(
        problem(|app| _ = app.add(step("b", maps).after(kilns().add(step("c", maps)))))
            .contains("another reconciler")
    );
    assert!(problem(|app| _ = app.finalizer("bare")).contains("cannot be a finalizer"));
    assert!(problem(|_| ()).contains("would fight over the conditions"));
}
