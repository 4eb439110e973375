use serde_json::json;

use crate::{SECRET, assert_refused, typed};

#[test]
fn a_disk_is_a_size_in_either_form() {
    for (field, mib) in [
        ("persistent_disk: 500", Some(500)),
        ("persistent_disk: 0", None),
        ("persistent_disk_type: 10GB", Some(10_240)),
        ("persistent_disk_type: 1TiB", Some(1 << 20)),
        ("persistent_disk_type: 5120", Some(5120)),
        ("vm_type: small", None),
    ] {
        let manifest = typed(&format!("instance_groups: [{{name: a, instances: 1, {field}}}]"));
        assert_eq!(manifest.unwrap().groups[0].disk_mib, mib, "{field}");
    }
}

#[test]
fn serial_groups_divide_the_rollout_into_stages() {
    let groups = "instance_groups:
        - {name: a, instances: 1}
        - {name: e, instances: 1, lifecycle: errand}
        - {name: b, instances: 1}
        - {name: c, instances: 1, update: {serial: true}}
        - {name: d, instances: 1, update: {serial: false}}";
    for (update, expected) in [("", "a b c d"), ("update: {serial: false}\n", "ab c d")] {
        let manifest = typed(&format!("{update}{groups}")).unwrap();
        let stages = manifest.stages().into_iter();
        let stages: Vec<String> =
            stages.map(|stage| stage.iter().map(|group| &*group.name).collect()).collect();
        assert_eq!(stages.join(" "), expected);
    }
}

#[test]
fn an_addon_joins_the_groups_that_meet_all_its_rules() {
    let groups = "instance_groups:
        - {name: a, instances: 1, stemcell: linux, azs: [z1], jobs: [{name: web, release: r}]}
        - {name: b, instances: 1, stemcell: linux, lifecycle: errand, networks: [{name: dmz}]}
        - {name: c, instances: 1, stemcell: windows, azs: [z1, z2]}";
    for (rules, expected) in [
        ("", "abc"),
        ("include: {}, exclude: {}", "abc"),
        ("include: {stemcell: [{os: other}, {os: noble}]}", "ab"),
        ("include: {stemcell: [{os: noble}], azs: [z1]}", "a"),
        ("include: {networks: [dmz]}", "b"),
        ("include: {instance_groups: [c], deployments: [shop]}", "c"),
        ("include: {deployments: [other]}", ""),
        ("exclude: {lifecycle: errand}", "ac"),
        ("include: {azs: [z1]}, exclude: {jobs: [{name: web, release: r}]}", "c"),
        ("exclude: {jobs: [{name: web, release: other}]}", "abc"),
    ] {
        let addons = format!("addons: [{{name: x, jobs: [{{name: agent, release: r}}], {rules}}}]");
        let manifest = typed(&format!("{addons}\n{groups}")).unwrap();
        let joined =
            manifest.groups.iter().filter(|group| group.jobs.iter().any(|job| job.name == "agent"));
        assert_eq!(joined.map(|group| &*group.name).collect::<String>(), expected, "{rules}");
    }
}

#[test]
fn only_a_job_without_properties_inherits_them() {
    let manifest = typed(
        "properties: {db: {host: a, password: plum}}\n\
         addons: [{name: x, properties: {port: 1}, jobs: [{name: agent, release: r}]}]\n\
         instance_groups:
         - name: a
           instances: 1
           properties: {db: {host: b}}
           jobs: [{name: old, release: r}, {name: new, release: r, properties: {}}]",
    )
    .unwrap();
    let properties: Vec<_> =
        manifest.groups[0].jobs.iter().map(|job| job.properties.value()).collect();
    assert_eq!(
        json!(properties),
        json!([{"db": {"host": "b", "password": "plum"}}, {}, {"port": 1}])
    );
    assert!(!format!("{manifest:?}").contains(SECRET));
}

#[test]
fn a_bad_manifest_is_refused_with_the_path() {
    let job = "{name: j, release: r}";
    for (fields, cause) in [
        ("", "name=a/instances is missing"),
        ("instances: plum", "name=a/instances holds text"),
        ("instances: -1", "from 0 to 5000"),
        ("instances: 1, lifecycle: plum", "service or errand"),
        ("instances: 1, stemcell: plum", "nothing under /stemcells"),
        ("instances: 1, persistent_disk_type: plum", "does not read as a size"),
        ("instances: 1, persistent_disk_type: 1GB, persistent_disk: 9", "has both"),
        ("instances: 1, persistent_disks: []", "not supported"),
        ("instances: 1, jobs: [{name: j, release: plum}]", "name=j/release names nothing"),
        ("instances: 1, jobs: [{name: j, release: r, properties: plum}]", "a map"),
        (
            "instances: 1, jobs: [{name: j, release: r, consumes: {db: {form: plum}}}]",
            "db/form is unknown",
        ),
        (&format!("instances: 1, jobs: [{job}, {job}]"), r#""j" twice"#),
        ("instances: 1}, {name: a, instances: 1", r#""a" twice"#),
    ] {
        let manifest = typed(&format!("instance_groups: [{{name: a, {fields}}}]"));
        assert_refused(manifest, &["m.yml: /instance_groups", cause]);
    }
    assert_refused(typed("instance-groups: []"), &["/instance_groups is missing"]);
    assert_refused(typed("addons: [{include: {stemcells: []}}]"), &["/addons/0/include/stemcells"]);
}
