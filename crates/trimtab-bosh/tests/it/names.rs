use proptest::prelude::*;
use serde_json::json;
use trimtab_bosh::names;
use trimtab_core::names::is_domain;

use crate::{assert_refused, seeded, template, typed};

/// The names of a variable and a group that are both called `name`.
fn legal(deployment: &str, name: &str) -> [String; 2] {
    let declared = template(&json!({"variables": [{"name": name}]}).to_string());
    let groups = json!([{"name": name, "instances": 1}]);
    let manifest = typed(&format!("instance_groups: {groups}")).unwrap();
    [names::variables(deployment, &declared), names::groups(deployment, &manifest)]
        .map(|names| names.unwrap().remove(name).unwrap())
}

/// A change here orphans the credentials and disks in every cluster.
#[test]
fn names_never_change() {
    assert_eq!(legal("cf", "diego_cell"), ["cf.var-diego-cell", "cf-diego-cell"]);
    assert_eq!(legal("cf", "Web"), ["cf.var-web-4ee83d7b4c", "cf-web-0af0791b15"]);
    assert_eq!(legal("9.a", "b"), ["9.a.var-b", "x9-a-b-46cc2e24d4"]);
    assert_eq!(legal("cf", &"a".repeat(50))[1], format!("cf-{}-1b2802c536", "a".repeat(38)));
}

#[test]
fn two_names_never_share_one_object() {
    for text in
        ["variables: [{name: a_b}, {name: a-b}]", "{a: ((b)), variables: [{name: implicit_b}]}"]
    {
        assert_refused(names::variables("cf", &template(text)), &["m.yml", "would both be named"]);
    }
    let manifest = typed("instance_groups: [{name: a_b, instances: 1}, {name: a-b, instances: 1}]");
    assert_refused(names::groups("cf", &manifest.unwrap()), &[r#""a_b" and "a-b""#]);
}

#[test]
fn an_undeclared_ca_is_an_implicit_variable() {
    let text = "variables: [{name: a, options: {ca: own}}, {name: b, options: {ca: a, common_name: ((cn))}}]";
    assert_eq!(Vec::from_iter(template(text).undeclared().unwrap()), ["cn", "own"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_name_becomes_legal_and_stays_distinct(
        deployment in "[a9][a.-]{0,3}a{1,250}|cf",
        name in "[aZ9_./ö-]{0,6}|[a_]{40,300}",
    ) {
        let [secret, workload] = legal(&deployment, &name);
        prop_assert!(is_domain(&secret) && is_domain(&workload) && !workload.contains('.'));
        prop_assert!(workload.len() <= 52 && workload.starts_with(char::is_alphabetic));
        let other = legal(&deployment, &format!("{name}."));
        prop_assert!(secret != other[0] && workload != other[1]);
    }
}
