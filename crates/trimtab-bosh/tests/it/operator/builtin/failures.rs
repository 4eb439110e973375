use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use serde_json::json;
use trimtab_bosh::operator::State;
use trimtab_testkit::eventually;

use super::{BPM_MONIT, Release, World};

/// The property `fault` chooses how it fails.
fn app() -> Release {
    let config = "<% case p('fault') when 'missing' then p('tls.key')
when 'raises' then abort(\"bad password: #{p('password')}\")
when 'loops' then loop { begin; nil while true; rescue Exception; end }
end %>";
    let monit = format!(
        "<% if p('fault') == 'matching' %>check process app matching app\n start program '/bin/true'
<% elsif p('fault') == 'daemon' %>check process d with pidfile /tmp/pid
 start program \"/bin/sh -c 'echo $$ >/tmp/pid; sleep 0.5'\"<% else %>{BPM_MONIT}<% end %>"
    );
    let bpm = "processes:
- name: app
  executable: /bin/<%= p('fault') == 'program' ? p('password') : 'sh' %>
  args: [-c, <%= p('fault') == 'exits' ? 'exit 3' : 'exec sleep 600' %>]
  persistent_disk: <%= p('fault') == 'disk' %>";
    let script = |fault| format!("#!/bin/sh\ntest <%= p('fault') %> != {fault}");
    let spec = "properties: {fault: {default: none}, password: {default: x}, tls.key: {}}";
    Release::new().job(
        "app",
        spec,
        &[
            ("monit", &monit),
            ("config/app.conf", config),
            ("config/bpm.yml", bpm),
            ("bin/pre-start", &script("pre-start")),
            ("bin/post-start", &script("post-start")),
        ],
    )
}

const GROUPS: &str = "
- {name: db, instances: 1, jobs: [{name: app, release: r}]}
- {name: web, instances: 1, jobs: [{name: app, release: r}]}";

/// Gives the first group this fault, and the second an edit that is fine.
fn ops(fault: &str) -> String {
    let set = |group, properties| {
        format!(
            "- {{type: replace, path: '/instance_groups/{group}/jobs/0/properties?', value: {properties}}}\n"
        )
    };
    set(0, json!({"fault": fault, "password": "plum"})) + &set(1, json!({"password": "new"}))
}

#[tokio::test]
async fn a_template_that_fails_is_named_and_no_pod_is_touched() {
    let (world, release) = (World::new().await, app());
    world.push("r:1", &release).await;
    let running = world.run_groups(GROUPS).await;
    world.settled(&running).await;
    for (fault, text) in [
        ("missing", "job app: template app.conf.erb, line 1: the property tls.key is missing"),
        (
            "raises",
            r#"job app: template app.conf.erb, line 2: it raised SystemExit "bad password: ...""#,
        ),
        ("loops", "job app: template app.conf.erb, line 3: it did not end within 10 s"),
        ("matching", "job app: monit, process app: it has no pidfile"),
        ("disk", "job app: config/bpm.yml, process app: it needs a persistent disk"),
    ] {
        world.user.ops(&ops(fault)).await;
        world.user.stalls(text).await;
        world.user.reaches(State::DataGathered, text).await;
        world.assert_hidden(&["plum"]);
    }
    world.user.ops("").await;
    world.settled(&running).await;
    world.user.rolled(&[1, 1]).await;
}

#[tokio::test]
async fn a_job_that_does_not_start_is_named_and_the_groups_after_it_do_not_roll() {
    let (world, release) = (World::new().await, app());
    world.push("r:1", &release).await;
    let running = world.run_groups(GROUPS).await;
    world.settled(&running).await;
    for (generation, (fault, text)) in (2..).zip([
        ("exits", "process app exited with code 3"),
        ("pre-start", "bin/pre-start exited with code 1"),
        ("post-start", "bin/post-start exited with code 1"),
        ("program", "cannot run the executable of process app: No such file"),
        ("daemon", "process d, which its pidfile named, has ended"),
    ]) {
        world.user.ops(&ops(fault)).await;
        world.user.stalls(&format!("Pod shop-db-0: job app: {text}")).await;
        world.user.rolled(&[generation, 1]).await;
        world.assert_hidden(&["plum"]);
    }
    world.user.ops(&ops("none")).await;
    world.user.rolled(&[7, 2]).await;
    world.settled(&running).await;
}

#[tokio::test]
async fn a_release_that_cannot_be_read_stalls_and_rolls_nothing() {
    let world = World::new().await;
    let releases = [
        app(),
        Release::new().job("app", "properties: [", &[]),
        Release::new().job("ape", "", &[]),
    ];
    for (version, release) in (1..).zip(&releases) {
        world.push(&format!("r:{version}"), release).await;
    }
    let bare = trimtab_testkit::Image::conda("ruby=3").await.unwrap();
    world.cluster.node().add_image(&format!("{}/r:4", world.namespace), bare).await.unwrap();
    let running = world.run_groups(GROUPS).await;
    world.settled(&running).await;
    for (version, text) in [
        (2, "/r:2, job app: job.MF, line 4: it is not YAML"),
        (3, r#"/r:3: it has no job "app" (it has "ape")"#),
        (4, "/var/vcap/jobs-src is missing"),
    ] {
        world
            .user
            .ops(&format!("[{{type: replace, path: /releases/0/version, value: {version}}}]"))
            .await;
        world.user.stalls(text).await;
        world.user.reaches(State::VariableInterpolated, text).await;
    }
    world.user.rolled(&[1, 1]).await;
}

#[tokio::test]
async fn a_reader_that_its_node_has_stopped_is_made_anew() {
    let (world, release) = (World::new().await, app());
    let (user, node) = (&world.user, world.cluster.node());
    world.push("r:1", &release).await;
    node.hold(&world.namespace, "shop-read-specs");
    let running = world.run_groups(GROUPS).await;
    user.reaches(State::VariableInterpolated, "shop-read-specs").await;
    let reader = user.names::<Pod>().await.remove(0);
    let uid = user.get::<Pod>(&reader).await["metadata"]["uid"].take();
    assert!(user.names::<StatefulSet>().await.is_empty());

    node.fail(&world.namespace, "shop-read-specs");
    trimtab_testkit::until(&user.api::<Pod>(), &reader, |pod| json!(pod.metadata.uid) != uid).await;
    node.release(&world.namespace, "shop-read-specs");
    world.settled(&running).await;
}

#[tokio::test]
async fn a_script_that_hangs_is_named_and_its_pod_can_be_ended() {
    let hang = "#!/bin/sh\n<%= p('hang') ? 'exec sleep 600' : 'echo 0' %>";
    let files = [("bin/post-start", hang), ("bin/drain", hang)];
    let release = Release::new().job("app", "properties: {hang: {default: false}}", &files);
    let world = World::new().await;
    let user = &world.user;
    world.push("r:1", &release).await;
    let running = world.run_groups(GROUPS).await;
    world.settled(&running).await;
    user.ops("[{type: replace, path: '/instance_groups/0/jobs/0/properties?/hang', value: true}]")
        .await;
    user.reaches(State::Deploying, "Pod shop-db-0 is starting app").await;
    eventually("the second post-start", || async {
        let log = world.logged("shop-db-0", "app", "").await;
        if log.matches("running bin/post-start").count() == 2 { Ok(()) } else { Err(log) }
    })
    .await;
    user.ops("").await;
    user.reaches(State::Deploying, "Pod shop-db-0 is draining app").await;
    let now = kube::api::DeleteParams::default().grace_period(1);
    user.api::<Pod>().delete("shop-db-0", &now).await.unwrap();
    world.settled(&running).await;
}
