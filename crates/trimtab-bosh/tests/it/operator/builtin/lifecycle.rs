use k8s_openapi::api::{
    batch::v1::{CronJob, Job},
    core::v1::{ConfigMap, Pod},
};
use serde_json::json;
use trimtab_bosh::{Vars, operator::State};
use trimtab_testkit::{eventually, until};

use super::{BPM_MONIT, Release, World};

/// A script that adds a line to the history on the instance's disk.
fn noting(line: &str, then: &str) -> String {
    format!("#!/bin/sh\necho \"{line}\" >>/var/vcap/store/history\n{then}\n")
}

const SERVE: &str =
    "trap 'echo \"$1 stops\" >>/var/vcap/store/history; exit' TERM; sleep 600 & wait";

const TWO_PROCESSES: &str = "
processes:
- name: app
  executable: /var/vcap/jobs/app/bin/serve
  args: [app, 0123, <%= p('word').to_json %>]
  env: {MODE: no}
  workdir: /var/vcap/store/app
  persistent_disk: true
  additional_volumes: [{path: /var/vcap/data/shared}]
  limits: {open_files: 100.0}
  hooks: {pre_start: /var/vcap/jobs/app/bin/hook}
- {name: worker, executable: /bin/sleep, args: [600]}
";

const DAEMON: &str = "
# check process commented matching nothing
check process daemon with pidfile /var/vcap/sys/run/daemon/pid
  start program = \"/bin/sh -c '/var/vcap/jobs/daemon/bin/serve daemon & echo $! >/var/vcap/sys/run/daemon/pid'\"
    as uid vcap and gid vcap with timeout 20 seconds
  stop program \"/var/vcap/jobs/daemon/bin/stop\"
check file ignored with path /nowhere
";

#[tokio::test]
async fn the_jobs_of_an_instance_go_through_boshs_life_cycle_together() {
    let world = World::new().await;
    let serve = "$2 $3 $MODE $PWD $(ulimit -n) $(ls -d ../../data/shared) ${BOSH_IP:-clean}";
    let drain = "[ $1 = job_shutdown ] && echo -1 || echo 0";
    let app = Release::new().job(
        "app",
        "properties: {word: {default: 'a;b $c'}}",
        &[
            ("config/bpm.yml", TWO_PROCESSES),
            ("bin/pre-start", &noting("pre-start", "cat /var/vcap/store/history")),
            ("bin/hook", &noting("hook $MODE", "")),
            ("bin/serve", &noting(serve, SERVE)),
            (
                "bin/post-start",
                &noting("post-start", "test -d /proc/$(cat /var/vcap/sys/run/bpm/app/worker.pid)"),
            ),
            ("bin/drain", &noting("drain $* $BOSH_JOB_NEXT_STATE", drain)),
        ],
    );
    let daemon = Release::new().job(
        "daemon",
        "",
        &[
            ("monit", DAEMON),
            ("bin/pre-start", &noting("pre-start", "")),
            ("bin/serve", &format!("#!/bin/sh\n{SERVE}")),
            ("bin/stop", "#!/bin/sh\nkill $(cat /var/vcap/sys/run/daemon/pid)"),
        ],
    );
    world.push("r:1", &app).await;
    world.push("other:1", &daemon).await;
    let jobs =
        "[{name: app, release: r}, {name: daemon, release: other}, {name: bpm, release: bpm}]";
    let running = world
        .run_groups(&format!("\n- {{name: db, instances: 1, persistent_disk: 5, jobs: {jobs}}}"))
        .await;
    world.settled(&running).await;

    world.user.delete::<Pod>("shop-db-0").await;
    let log = world.logged("shop-db-0", "app", "daemon stops\n").await;
    let history: Vec<_> =
        log.lines().skip_while(|line| !line.starts_with("hook")).take(5).collect();
    assert_eq!(
        history,
        [
            "hook no",
            "0123 a;b $c no /var/vcap/store/app 100 ../../data/shared clean",
            "post-start",
            r#"drain job_shutdown hash_unchanged {"persistent_disk":5}"#,
            r#"drain job_check_status hash_unchanged {"persistent_disk":5}"#,
        ],
        "{log}"
    );
    assert!(log.contains("pre-start\npre-start\nhook") && log.contains("app stops"), "{log}");
}

#[tokio::test]
async fn specs_are_read_once_and_give_links_their_properties_and_ids() {
    let world = World::new().await;
    // Random text does not compress, so these specs take several pages.
    let random = "variables: [{name: text, type: password, options: {length: 9000}}]";
    let random = crate::template(random).generate(&Vars::new()).unwrap();
    let filler = random.get("text").unwrap();
    let provides = "provides: [{name: db, type: sql, properties: [port, filler]}]";
    let spec = format!(
        "{provides}\nproperties: {{port: {{default: 5432}}, filler: {{default: {filler}}}}}"
    );
    let release = Release::new()
        .job("pg", &spec, &[("bin/pre-start", "#!/bin/sh\necho <%= spec.id %> <%= spec.az %>.")])
        .job("app", "consumes: [{name: db, type: sql}]", &[(
            "bin/pre-start",
            "#!/bin/sh\n<% db = link('db') %>echo <%= db.instances[1].id %> <%= db.instances[1].az %>. <%= db.p('port') %>",
        )])
        .job("unused", "consumes: [", &[]);
    world.push("r:1", &release).await;
    let running = world
        .run_groups(
            "
- {name: db, instances: 2, azs: [z1, z2], jobs: [{name: pg, release: r}]}
- {name: web, instances: 1, jobs: [{name: app, release: r}]}",
        )
        .await;
    world.settled(&running).await;
    let id = "835994fa-ac86-4fc9-8c1b-bd548a19f249";
    world.logged("shop-db-1", "pg", &format!("{id} z2.")).await;
    world.logged("shop-web-0", "app", &format!("{id} z2. 5432")).await;
    let readers = || {
        let mut names = world.written();
        names.retain(|name| name.contains("read-specs"));
        names.dedup();
        names.len()
    };
    assert!(readers() > 1);

    let only_instances = || async {
        let pods = world.user.names::<Pod>().await;
        if pods == ["shop-db-0", "shop-db-1", "shop-web-0"] { Ok(()) } else { Err(pods.join(" ")) }
    };
    eventually("the other Pods to go", only_instances).await;
    world.tap.clear();
    world
        .user
        .ops("[{type: replace, path: '/instance_groups/0/jobs/0/properties?/port', value: 6}]")
        .await;
    world.logged("shop-web-0", "app", " z2. 6").await;
    world.settled(&running).await;
    eventually("the other Pods to go", only_instances).await;
    assert_eq!(readers(), 0);

    // As an earlier version of the operator would have left it.
    running.stop().await;
    world.user.edit::<ConfigMap>("shop.runtime", json!({"data": {"main.rb": "# old"}})).await;
    world.tap.clear();
    let running = world.start(Default::default()).await;
    world.settled(&running).await;
    assert_eq!(world.written(), ["shop.runtime"]);
    world.assert_quiet_restart(running).await;
}

#[tokio::test]
async fn an_errand_runs_beside_its_other_jobs_and_its_result_is_the_jobs() {
    let world = World::new().await;
    let check = "#!/bin/sh\ntest -e /var/vcap/data/helper/up && exit <%= p('code') %>; exit 9";
    let release = Release::new()
        .job("helper", "", &[
            ("monit", BPM_MONIT),
            ("config/bpm.yml", "processes: [{name: helper, executable: /bin/sh, args: [-c, 'touch ~/up; exec sleep 600']}]"),
        ])
        .job("smoke", "properties: {code: {default: 0}}", &[
            ("monit", ""),
            ("bin/run", "#!/bin/sh\nexec /var/vcap/jobs/bpm/bin/bpm run smoke -p check"),
            ("bin/check", check),
            ("config/bpm.yml", "processes: [{name: check, executable: /var/vcap/jobs/smoke/bin/check}]"),
        ]);
    world.push("r:1", &release).await;
    let jobs = "[{name: helper, release: r}, {name: smoke, release: r}]";
    let _running = world
        .run_groups(&format!("\n- {{name: smoke, lifecycle: errand, instances: 1, jobs: {jobs}}}"))
        .await;
    let user = &world.user;
    let run = async |name: &str, result: &str| {
        let template = user.get::<CronJob>("shop-smoke").await["spec"]["jobTemplate"].take();
        user.create::<Job>(name, template).await;
        until(&user.api::<Job>(), name, |job| json!(job.status)[result] == 1).await;
    };
    user.reaches(State::Deployed, "").await;
    run("passes", "succeeded").await;

    user.ops("[{type: replace, path: '/instance_groups/0/jobs/1/properties?/code', value: 3}]")
        .await;
    eventually("the new data", || async {
        (user.data("smoke").await["jobs"][1]["properties"]["code"] == 3).then_some(()).ok_or("old")
    })
    .await;
    run("fails", "failed").await;
    let pods = json!(user.all::<Pod>().await).to_string();
    assert!(pods.contains("job smoke: bin/run exited with code 3"), "{pods}");
}
