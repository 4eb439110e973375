use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::{CronJob, Job},
    core::v1::{ConfigMap, PersistentVolumeClaim, Secret, Service},
};
use serde_json::json;
use trimtab_bosh::operator::{BOSHDeployment, Bosh, State};
use trimtab_testkit::{until, until_gone};

use super::world::{SHOP, World};

#[tokio::test]
async fn what_is_stored_is_pinned_and_a_restart_writes_nothing() {
    let (world, running) = World::deployed().await;
    let user = &world.user;
    #[rustfmt::skip]
    assert_eq!(user.names::<Secret>().await, [
        "ops", "shop-db.instance-group-1", "shop-smoke.instance-group", "shop-web-ui.instance-group-1",
        "shop.desired-manifest", "shop.var-ca", "shop.var-db-pass", "shop.var-implicit-domain", "shop.var-tls",
    ]);
    let (tls, pass) = (user.secret("shop.var-tls").await, user.secret("shop.var-db-pass").await);
    assert_eq!(tls.keys().collect::<Vec<_>>(), ["ca", "certificate", "private_key"]);
    assert!(user.secret("shop.desired-manifest").await["manifest"].contains(&pass["password"]));
    world.assert_hidden(&[&pass["password"], tls["private_key"].lines().nth(2).unwrap()]);

    let host = |name: &str| format!("{name}.{}.svc", world.namespace);
    let first = |name: &str| json!([{"address": host(&format!("{name}-0.{name}")), "bootstrap": true, "index": 0}]);
    let link = json!({"address": host("shop-db"), "instances": first("shop-db"), "properties": {}});
    let job = json!({
        "links": {"db": link}, "name": "app",
        "properties": {"domain": "shop.example", "tls": tls["certificate"]},
        "release": {"name": "r", "version": "1"},
    });
    let data = json!({"deployment": "shop", "instances": first("shop-web-ui"), "jobs": [job], "name": "web_ui"});
    assert_eq!(user.secret("shop-web-ui.instance-group-1").await["group.json"], data.to_string());

    let db = user.get::<StatefulSet>("shop-db").await;
    let labels = json!({"bosh.trimtab.dev/deployment": "shop", "bosh.trimtab.dev/instance-group": "shop-db"});
    assert_eq!(db["spec"]["selector"]["matchLabels"], labels);
    let pod = &db["spec"]["template"]["spec"];
    let index =
        json!({"apiVersion": "v1", "fieldPath": "metadata.labels['apps.kubernetes.io/pod-index']"});
    let container = json!({
        "name": "pg", "image": "localhost/bosh/r:1", "imagePullPolicy": "IfNotPresent", "resources": {},
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
        "env": [
            {"name": "BOSH_JOB", "value": "pg"},
            {"name": "BOSH_LIFECYCLE", "value": "service"},
            {"name": "BOSH_INDEX", "valueFrom": {"fieldRef": index}},
        ],
        "volumeMounts": [
            {"name": "group", "mountPath": "/var/vcap/bosh/group.json", "subPath": "group.json", "readOnly": true},
            {"name": "data", "mountPath": "/var/vcap/data"},
            {"name": "sys", "mountPath": "/var/vcap/sys"},
            {"name": "store", "mountPath": "/var/vcap/store"},
        ],
    });
    assert_eq!(pod["containers"], json!([container]));
    assert_eq!(pod["volumes"][0]["secret"]["secretName"], "shop-db.instance-group-1");
    let disk = user.get::<PersistentVolumeClaim>("store-shop-db-0").await;
    assert_eq!(disk["spec"]["resources"]["requests"]["storage"], "1Gi");
    let web = user.get::<StatefulSet>("shop-web-ui").await;
    let spread = &web["spec"]["template"]["spec"]["topologySpreadConstraints"][0];
    assert_eq!(spread["topologyKey"], "topology.kubernetes.io/zone");
    assert_eq!(user.get::<Service>("shop-db").await["spec"]["clusterIP"], "None");
    let shop = user.get::<BOSHDeployment>("shop").await;
    assert_eq!(shop["metadata"]["finalizers"], json!(["trimtab.dev/trimtab-bosh"]));

    let states =
        "Created, OpsApplied, VariableGenerated, VariableInterpolated, DataGathered, Deploying";
    assert_eq!(user.states().await, [states, "Deployed"]);
    let kubectl = |line: &str| {
        let mut kubectl = world.cluster.kubectl();
        let output = kubectl.args(line.split(' ')).args(["-n", &world.namespace]).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(kubectl("get bdpl").contains("shop   Deployed   True"));
    assert_eq!(user.get::<CronJob>("shop-smoke").await["spec"]["suspend"], true);
    world.assert_quiet_restart(running).await;

    kubectl("create job once --from cronjob/shop-smoke");
    until(&user.api(), "once", |job: &Job| json!(job.status)["succeeded"] == 1).await;
}

#[tokio::test]
async fn an_edit_rolls_only_the_groups_that_it_affects() {
    let (world, running) = World::deployed().await;
    world.tap.clear();
    world
        .user
        .ops("- {type: replace, path: /instance_groups/1/jobs/0/properties/x?, value: 1}")
        .await;
    world.user.rolled(&[1, 2]).await;
    world.settled(&running).await;
    assert_eq!(
        world.written(),
        [
            "shop-web-ui",
            "shop-web-ui.instance-group-1",
            "shop-web-ui.instance-group-2",
            "shop.desired-manifest"
        ]
    );
    assert!(world.user.states().await[2].starts_with("Updated, OpsApplied"));

    world.tap.clear();
    world
        .user
        .edit::<Secret>("shop.var-db-pass", json!({"stringData": {"password": "0123"}}))
        .await;
    world.user.rolled(&[2, 2]).await;
    world.settled(&running).await;
    assert_eq!(
        world.written(),
        [
            "shop-db",
            "shop-db.instance-group-1",
            "shop-db.instance-group-2",
            "shop.desired-manifest"
        ]
    );
    assert_eq!(world.user.data("db").await["jobs"][0]["properties"]["pass"], "0123");
}

#[tokio::test]
async fn a_serial_group_waits_also_with_an_edit_in_the_middle() {
    let world = World::new().await;
    let (user, node) = (&world.user, world.cluster.node());
    node.hold(&world.namespace, "shop-db");
    user.files(SHOP).await;
    user.deploy().await;
    let running = world.start(Bosh::new()).await;
    user.reaches(State::Deploying, "shop-db").await;
    user.edit::<Secret>("shop.var-implicit-domain", json!({"stringData": {"value": "b"}})).await;
    let is_edited = |it: &Secret| {
        String::from_utf8_lossy(&it.data.as_ref().unwrap()["group.json"].0)
            .contains(r#""domain":"b""#)
    };
    until(&user.api(), "shop-web-ui.instance-group-2", is_edited).await;
    running.idle().await;
    assert_eq!(user.names::<StatefulSet>().await, ["shop-db"]);
    node.release(&world.namespace, "shop-db");
    world.settled(&running).await;
    user.rolled(&[1, 1]).await;

    // An update of both waits in the same way, until the groups are no longer serial.
    node.hold(&world.namespace, "shop-db");
    let upgrade = "- {type: replace, path: /releases/0/version, value: 2}";
    user.ops(upgrade).await;
    user.reaches(State::Deploying, "shop-db").await;
    running.idle().await;
    user.rolled(&[2, 1]).await;
    user.ops(&format!("{upgrade}\n- {{type: replace, path: '/update?/serial', value: false}}"))
        .await;
    user.rolled(&[2, 2]).await;
    node.release(&world.namespace, "shop-db");
    world.settled(&running).await;
}

#[tokio::test]
async fn new_data_reaches_no_pod_before_its_turn() {
    let (world, running) = World::deployed().await;
    let (user, node) = (&world.user, world.cluster.node());
    let before = user.data("web-ui").await;
    let db = user.secret("shop-db.instance-group-1").await;
    node.hold(&world.namespace, "shop-db");
    user.ops("- {type: replace, path: /name, value: store}").await;
    user.reaches(State::Deploying, "shop-db").await;
    running.idle().await;
    assert_eq!(user.data("db").await["deployment"], "store");
    assert!(user.data("web-ui").await == before);
    // The Pods that a rollout has not reached yet are made again from the old template.
    assert!(user.secret("shop-db.instance-group-1").await == db);

    // An edit that is taken back rolls no group that it had not reached.
    user.ops("").await;
    user.rolled(&[3, 1]).await;
    node.release(&world.namespace, "shop-db");
    world.settled(&running).await;
    user.rolled(&[3, 1]).await;
    let mut secrets = user.names::<Secret>().await;
    secrets.retain(|name| name.contains(".instance-group-"));
    assert_eq!(secrets, ["shop-db.instance-group-1", "shop-web-ui.instance-group-1"]);
}

#[tokio::test]
async fn a_removed_group_goes_but_its_disk_and_credential_stay() {
    let (world, running) = World::deployed().await;
    let user = &world.user;
    let removal =
        "[{type: remove, path: /instance_groups/name=db}, {type: remove, path: /variables/0}]";
    user.ops(removal).await;
    until_gone(&user.api::<Secret>(), "shop-db.instance-group-1").await;
    world.settled(&running).await;
    assert_eq!(user.names::<StatefulSet>().await, ["shop-web-ui"]);
    assert_eq!(user.names::<Service>().await, ["shop-web-ui"]);
    assert_eq!(user.names::<PersistentVolumeClaim>().await, ["store-shop-db-0"]);
    assert_eq!(user.secret("shop.var-db-pass").await["password"].len(), 20);
}

#[tokio::test]
async fn job_specs_give_implicit_links_and_the_spec_names_the_images() {
    let (world, _running) = World::deployed().await;
    let specs = json!({
        "pg": "{name: pg, provides: [{name: sql, type: sql, properties: [pass]}]}",
        "check": "{name: check, consumes: [{name: target, type: sql}]}",
    });
    world.user.create::<ConfigMap>("specs", json!({"data": specs})).await;
    let spec = json!({"jobSpecs": [{"release": "r", "configMap": "specs"}], "imageTemplate": "x/{release}"});
    world.user.edit::<BOSHDeployment>("shop", json!({"spec": spec})).await;
    world.user.rolled(&[2, 2]).await;
    let link = &world.user.data("smoke").await["jobs"][0]["links"]["target"];
    assert_eq!(link["properties"]["pass"], world.user.secret("shop.var-db-pass").await["password"]);
    let db = world.user.get::<StatefulSet>("shop-db").await;
    assert_eq!(db["spec"]["template"]["spec"]["containers"][0]["image"], "x/r");
}

#[tokio::test]
async fn a_manifest_too_large_for_one_secret_continues_in_the_next() {
    let (world, running) = World::deployed().await;
    let (user, large) = (&world.user, "é".repeat(300_000));
    user.set("shop.var-implicit-large", &large).await;
    user.ops("- {type: replace, path: '/tags?', value: [((large)), ((large))]}").await;
    until(&user.api::<Secret>(), "shop.desired-manifest-2", |_| true).await;
    world.settled(&running).await;
    let mut text = user.secret("shop.desired-manifest").await.remove("manifest").unwrap();
    text += &user.secret("shop.desired-manifest-2").await["manifest"];
    assert!(crate::value(&text)["tags"] == json!([large, large]));

    user.ops("").await;
    until_gone(&user.api::<Secret>(), "shop.desired-manifest-2").await;
}

#[tokio::test]
async fn a_jobs_ports_give_its_group_a_service_for_clients() {
    let (world, running) = World::deployed().await;
    let user = &world.user;
    let ports = "[{name: sql, internal: 5432}, {name: gossip, protocol: udp, internal: 5432}]";
    let path = "/instance_groups/0/jobs/0/properties/quarks?/ports";
    user.ops(&format!("[{{type: replace, path: '{path}', value: {ports}}}]")).await;
    user.rolled(&[2, 1]).await;
    world.settled(&running).await;
    let port = |name, protocol| json!({"name": name, "protocol": protocol, "port": 5432, "targetPort": 5432});
    for (name, is_headless) in [("shop-db", true), ("shop-db-ready", false)] {
        let spec = user.get::<Service>(name).await["spec"].take();
        assert_eq!(spec["ports"], json!([port("sql", "TCP"), port("gossip", "UDP")]));
        assert_eq!(spec["publishNotReadyAddresses"] == true, is_headless);
        assert_eq!(spec["clusterIP"] == "None", is_headless);
    }
    user.ops("").await;
    until_gone(&user.api::<Service>(), "shop-db-ready").await;
}
