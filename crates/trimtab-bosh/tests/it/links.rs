use serde_json::json;
use trimtab_bosh::{Error, JobSpecs, Link, Links};

use crate::{SECRET, assert_refused, typed};

const PG: &str = "
name: pg
provides: [{name: sql, type: database, properties: [db.port, db.password]}]
properties: {db.port: {default: 5432}, db.password: {}, db.root_password: {}}";
const APP: &str = "
name: app
consumes: [{name: db, type: database}, {name: cache, type: redis, optional: true}]";

/// The links of job `app`, beside one group of job `pg` for each of `provides`.
fn resolve(
    consumes: &str,
    provides: &[&str],
    specs: &[&str],
) -> Result<Vec<(String, Link)>, Error> {
    let mut text = format!(
        "instance_groups:\n- {{name: web, instances: 1, jobs: [{{name: app, release: r, consumes: {consumes}}}]}}\n"
    );
    for (number, provides) in provides.iter().enumerate() {
        let properties = "{db: {password: plum, root_password: other}}";
        let job =
            format!("{{name: pg, release: r, provides: {provides}, properties: {properties}}}");
        text += &format!("- {{name: db_{number}, instances: 2, jobs: [{job}]}}\n");
    }
    let mut known = JobSpecs::new();
    for spec in specs {
        known.add("r", "spec", spec.as_bytes())?;
    }
    let links = Links::resolve(&typed(&text)?, &known, "shop", "prod")?;
    assert_eq!(links.instances("web")[0].address, "shop-web-0.shop-web.prod.svc");
    assert!(!format!("{links:?}").contains(SECRET));
    Ok(links
        .consumed_by("web", "app")
        .map(|(name, link)| (name.to_owned(), link.clone()))
        .collect())
}

#[test]
fn a_link_goes_to_its_one_provider() {
    let (from_main, from_sql) = ("{db: {from: main}}", "{db: {from: sql}}");
    let (main, sql) = ("{sql: {as: main}}", "{sql: {shared: true}}");
    for (consumes, provides, specs, expected) in [
        (from_main, &[sql, main][..], &[][..], "db=db_1"),
        (from_sql, &[sql, main], &[], "db=db_0"),
        (from_sql, &[main], &[], "db=db_0"),
        (from_sql, &["{}"], &[PG], "db=db_0"),
        (from_main, &["{}"], &[], ""),
        ("{}", &[main], &[], ""),
        ("{}", &["{}"], &[PG, APP], "db=db_0"),
        ("{}", &["{sql: nil}", main], &[PG, APP], "db=db_1"),
        ("{db: nil}", &["{}"], &[PG, APP], ""),
        ("{db: {from: main, deployment: shop}}", &[main], &[APP], "db=db_0"),
    ] {
        let links = resolve(consumes, provides, specs).unwrap().into_iter();
        let found: String =
            links.map(|(name, link)| format!("{name}={}", link.provider.unwrap().0)).collect();
        assert_eq!(found, expected, "{consumes} {provides:?}");
    }
}

#[test]
fn a_link_gives_addresses_and_only_the_shared_properties() {
    let (_, link) = resolve("{}", &["{}"], &[PG, APP]).unwrap().remove(0);
    assert_eq!(link.address.unwrap(), "shop-db-0.prod.svc");
    let instances: Vec<_> = link.instances.iter().map(|one| (one.index, &*one.address)).collect();
    assert_eq!(
        instances,
        [(0, "shop-db-0-0.shop-db-0.prod.svc"), (1, "shop-db-0-1.shop-db-0.prod.svc")]
    );
    assert_eq!(*link.properties.value(), json!({"db": {"port": 5432, "password": "plum"}}));
}

#[test]
fn a_link_can_be_written_out() {
    let consumes = "{db: {instances: [{address: plum.example}], properties: {port: 1}}}";
    let (_, link) = resolve(consumes, &[], &[APP]).unwrap().remove(0);
    assert_eq!((link.provider, &*link.instances[0].address), (None, "plum.example"));
    assert_eq!(*link.properties.value(), json!({"port": 1}));
}

#[test]
fn an_unresolvable_link_names_its_job() {
    let main = "{sql: {as: main}}";
    for (consumes, provides, specs, cause) in [
        ("{db: {from: main}}", &[main, main][..], &[][..], r#""db_0/pg", "db_1/pg""#),
        ("{}", &["{}", main], &[PG, APP], "several providers"),
        ("{}", &[], &[APP], r#"no provider of type "database""#),
        ("{cache: {from: main}}", &[main], &[PG, APP], r#"type "redis" named "main""#),
        ("{bd: {from: main}}", &[main], &[APP], "not in the job's spec"),
        ("{db: {from: main, deployment: other}}", &[main], &[], "another deployment"),
    ] {
        assert_refused(resolve(consumes, provides, specs), &["m.yml: link", "of web/app", cause]);
    }
    assert_refused(resolve("{}", &[], &[PG, PG]), &["spec: ", "already has a spec"]);
}
