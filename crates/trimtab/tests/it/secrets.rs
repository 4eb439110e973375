use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, core::DynamicObject};
use serde_json::{Value, json};
use tracing::instrument::WithSubscriber;
use trimtab::prelude::*;

use crate::world::{Diary, Kiln, World, typed};

const VALUES: [&str; 3] = ["plum-4471", "pear-9902", "77314159"];

/// A Secret whose content follows the parent's note, without the parent holding a value.
fn tills() -> Reconciler<Kiln> {
    let till = |kiln: &Kiln| -> DynamicObject {
        let (value, extra): (Value, _) = match kiln.spec.note.as_str() {
            "numeric" => (VALUES[2].parse::<u32>().unwrap().into(), json!({})),
            "mistyped" => (VALUES[1].into(), json!({"immutable": VALUES[1]})),
            "frozen" => (VALUES[1].into(), json!({"type": VALUES[0]})),
            _ => (VALUES[1].into(), json!({})),
        };
        let mut till = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "till"}, "stringData": {"pin": value}});
        till.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        typed(till)
    };
    let mut kilns = Reconciler::new();
    kilns.add(step("till", till).kinds([Kind::of::<Secret>()]).adopt());
    kilns
}

impl std::io::Write for Diary {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.add(String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn no_plan_log_event_status_or_annotation_shows_a_secrets_value() {
    let world = World::new().await;
    let shown = Diary::default();
    let log = shown.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(move || log.clone())
        .finish();
    // While there is only one subscriber, tracing asks the thread that first reaches a log statement
    // whether it is wanted, and remembers the answer. That may be the thread of another test.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _here = tracing::subscriber::set_default(subscriber);
    let copy = json!({"kubectl.kubernetes.io/last-applied-configuration": json!({"stringData": {"pin": VALUES[0]}}).to_string()});
    world.create::<Secret>(&typed(json!({"metadata": {"name": "till", "annotations": copy}, "stringData": {"pin": VALUES[0]}}))).await;
    world.kiln("small", &[]).await;

    let previews =
        world.operator().with(tills()).plan(None).with_current_subscriber().await.unwrap();
    assert!(
        previews[0].plan.to_string().contains("+  pin: (hidden, after)"),
        "{}",
        previews[0].plan
    );
    shown.add(format!("{previews:?} {}", previews[0].plan));
    let running = world.start(tills()).await;
    world.ready::<Kiln>("small").await;
    shown.add(format!("{:?}", world.get::<Secret>("till").await.annotations()));
    for (note, expected) in [
        ("numeric", "stringData.pin is not a string"),
        ("mistyped", "withheld"),
        ("frozen", "type cannot change"),
    ] {
        world.edit::<Kiln>("small", json!({"spec": {"note": note}})).await;
        world.reports::<Kiln>("small", "Stalled", expected).await;
        shown.add(json!(world.get::<Kiln>("small").await).to_string());
    }
    running.idle_after(4).await;
    shown.add(running.probes.get("/metrics").await.1);
    shown.add(world.events().await.join("\n"));

    let shown = shown.read().concat();
    assert!(
        shown.contains("-  pin: (hidden, before)\n+  pin: (hidden, after)")
            && shown.contains("INFO"),
        "the log was captured"
    );
    for value in VALUES.into_iter().flat_map(|value| [value.to_owned(), STANDARD.encode(value)]) {
        assert_eq!(shown.lines().find(|line| line.contains(&value)), None);
    }
}
