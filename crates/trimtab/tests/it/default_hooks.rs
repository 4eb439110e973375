//! Only a hook that was written costs a finalizer or a dry-run, however it was written.

use std::{
    future::{poll_fn, ready},
    task::Poll,
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Object, Plan, Result, prelude::*};

use crate::world::{Kiln, World, kilns, maps};

type Cx = Context<Kiln>;

/// Implements `Step` and `Hooks` with `on_diff` and both `delete`s, as `fn` or `async fn`. `$body`
/// sees the future of each default as `$default`.
macro_rules! written {
    ($name:ident, [$($async:tt)?] -> $output:ty, |$default:ident| $body:expr) => {
        #[derive(Clone)]
        struct $name;

        impl Step<Kiln> for $name {
            type Child = ConfigMap;

            async fn desired(&self, cx: &Cx) -> Result<Vec<ConfigMap>> {
                Ok(maps(cx.parent()))
            }

            $($async)? fn on_diff(&self, cx: &Cx, plan: &mut Plan) -> $output {
                let $default = Defaults.on_diff(cx, plan);
                $body
            }

            $($async)? fn delete(&self, cx: &Cx, child: &Object) -> $output {
                let $default = Step::delete(&Defaults, cx, child);
                $body
            }
        }

        impl Hooks<Kiln> for $name {
            $($async)? fn delete(&self, cx: &Cx) -> $output {
                let $default = Hooks::delete(&Defaults, cx);
                $body
            }
        }
    };
}

#[derive(Clone)]
struct Defaults;

impl Step<Kiln> for Defaults {
    type Child = ConfigMap;

    async fn desired(&self, cx: &Cx) -> Result<Vec<ConfigMap>> {
        Ok(maps(cx.parent()))
    }
}

impl Hooks<Kiln> for Defaults {}

written!(AsyncFn, [async] -> Result<()>, |_default| Ok(()));
written!(PlainFn, [] -> impl Future<Output = Result<()>>, |_default| ready(Ok(())));
written!(Stateless, [] -> impl Future<Output = Result<()>>, |_default| poll_fn(|_| Poll::Ready(Ok(()))));
written!(Awaiting, [async] -> Result<()>, |default| default.await);
written!(HandingOn, [] -> impl Future<Output = Result<()>>, |default| default);

/// Whether the step gives a finalizer, dry-runs and prunes, and whether the hooks give a finalizer.
async fn effects(hooks: impl Step<Kiln> + Hooks<Kiln> + Clone) -> [bool; 4] {
    let (world, mut with_step) = (World::new().await, Reconciler::<Kiln>::new());
    with_step.add(step("maps", hooks.clone()));
    let _running = world.start(with_step).await;
    world.kiln("small", &["a", "b"]).await;
    world.ready::<Kiln>("small").await;
    world.edit::<Kiln>("small", json!({"spec": {"maps": ["a"], "note": "new"}})).await;
    let of_step = world.ready::<Kiln>("small").await;
    let dry_runs = world.writes("configmaps").contains(&"dry-run a".to_owned());
    let prunes = !world.has::<ConfigMap>("b").await;

    let (world, mut with_hooks) = (World::new().await, kilns());
    with_hooks.hooks(hooks);
    let _running = world.start(with_hooks).await;
    world.kiln("small", &[]).await;
    let of_hooks = world.ready::<Kiln>("small").await;
    [!of_step.finalizers().is_empty(), dry_runs, prunes, !of_hooks.finalizers().is_empty()]
}

#[tokio::test]
async fn a_default_hook_costs_nothing_even_when_it_is_handed_on() {
    assert_eq!(effects(Defaults).await, [false, false, true, false]);
    assert_eq!(effects(HandingOn).await, [false, false, true, false]);
}

#[tokio::test]
async fn any_other_hook_counts_as_written() {
    assert_eq!(effects(AsyncFn).await, [true, true, false, true]);
    assert_eq!(effects(PlainFn).await, [true, true, false, true]);
    assert_eq!(effects(Stateless).await, [true, true, false, true]);
    assert_eq!(effects(Awaiting).await, [true, true, true, true]);
}
