use anyhow::{Result, ensure};
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use trimtab_e2e::rig::{backend, get, get_tls, path, rule};
use trimtab_testkit::{eventually, until};

use super::Test;

/// Each path with its type.
type Rules = &'static [(&'static str, &'static str)];

/// The table of paths in Kubernetes' documentation of Ingress, in its order: the rules, a request,
/// and which rule takes it. A row with two requests is two rows here.
#[rustfmt::skip]
const PATHS: &[(Rules, &str, &str)] = &[
    (&[("Prefix", "/")], "/any/path", "a"),
    (&[("Exact", "/foo")], "/foo", "a"),
    (&[("Exact", "/foo")], "/bar", "default"),
    (&[("Exact", "/foo")], "/foo/", "default"),
    (&[("Exact", "/foo/")], "/foo", "default"),
    (&[("Prefix", "/foo")], "/foo", "a"),
    (&[("Prefix", "/foo")], "/foo/", "a"),
    (&[("Prefix", "/foo/")], "/foo", "a"),
    (&[("Prefix", "/foo/")], "/foo/", "a"),
    (&[("Prefix", "/aaa/bb")], "/aaa/bbb", "default"),
    (&[("Prefix", "/aaa/bbb")], "/aaa/bbb", "a"),
    (&[("Prefix", "/aaa/bbb/")], "/aaa/bbb", "a"),
    (&[("Prefix", "/aaa/bbb")], "/aaa/bbb/", "a"),
    (&[("Prefix", "/aaa/bbb")], "/aaa/bbb/ccc", "a"),
    (&[("Prefix", "/aaa/bbb")], "/aaa/bbbxyz", "default"),
    (&[("Prefix", "/"), ("Prefix", "/aaa")], "/aaa/ccc", "b"),
    (&[("Prefix", "/"), ("Prefix", "/aaa"), ("Prefix", "/aaa/bbb")], "/aaa/bbb", "c"),
    (&[("Prefix", "/"), ("Prefix", "/aaa"), ("Prefix", "/aaa/bbb")], "/ccc", "a"),
    (&[("Prefix", "/aaa")], "/ccc", "default"),
    (&[("Prefix", "/foo"), ("Exact", "/foo")], "/foo", "b"),
    // The text above the table: matching is case-sensitive.
    (&[("Prefix", "/foo")], "/FOO", "default"),
];

/// Its table of hosts, for the rule `*.foo.com`, and an exact host that goes before that.
const HOSTS: &[(&str, &str)] = &[
    ("bar.foo.com", "a"),
    ("baz.bar.foo.com", "default"),
    ("foo.com", "default"),
    ("x.foo.com", "b"),
];

fn paths(host: &str, paths: &[(&str, &str)]) -> Value {
    let paths = paths.iter().zip(["a", "b", "c"]).map(|((kind, text), to)| path(kind, text, to));
    json!({"host": host, "http": {"paths": paths.collect::<Vec<_>>()}})
}

#[tokio::test]
async fn every_row_of_the_documented_tables_holds_over_http_and_https() -> Result<()> {
    let test = Test::new().await?;
    let (objects, caddy) = (&test.objects, &test.caddy);
    let _backends =
        futures::future::try_join_all(["a", "b", "c", "default"].map(|it| objects.service(it)))
            .await?;
    let names = ["*.rows.test", "*.foo.com", "foo.com", "baz.bar.foo.com"];
    let certificate = objects.certificate("tls", &names).await?;
    let host = |row| format!("row-{row}.rows.test");
    let mut rules: Vec<_> =
        PATHS.iter().enumerate().map(|(row, it)| paths(&host(row), it.0)).collect();
    rules.extend([rule("*.foo.com", "a"), rule("x.foo.com", "b")]);
    let named = json!({"service": {"name": "default", "port": {"name": "http"}}});
    let tls = json!([{"hosts": names, "secretName": "tls"}]);
    objects.ingress("tables", json!({"rules": rules, "defaultBackend": named, "tls": tls})).await?;
    let _operator = test.start();

    let address = |it: &Ingress| json!(it.status)["loadBalancer"]["ingress"].clone();
    until(&objects.api(), "tables", |it| address(it) == json!([{"ip": "127.0.0.1"}])).await;
    let rows = PATHS.iter().enumerate().map(|(row, (_, path, to))| (host(row), *path, *to));
    for (host, path, to) in rows.chain(HOSTS.iter().map(|(host, to)| ((*host).into(), "/", *to))) {
        assert_eq!(get(caddy.http, &host, path).await?, to, "http://{host}{path}");
        assert_eq!(
            get_tls(caddy.https, &certificate, &host, path).await?,
            to,
            "https://{host}{path}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_longest_path_wins_across_ingresses() -> Result<()> {
    let test = Test::new().await?;
    let _up = (test.start(), test.objects.service("a").await?, test.objects.service("b").await?);
    test.objects.ingress("all", json!({"rules": [rule("shop.test", "b")]})).await?;
    test.caddy.until("shop.test", "/cart", "b").await;
    test.objects
        .ingress("cart", json!({"rules": [paths("shop.test", &[("Prefix", "/cart")])]}))
        .await?;
    test.caddy.until("shop.test", "/cart", "a").await;
    test.caddy.until("shop.test", "/", "b").await;
    test.caddy.until("other.test", "/", "404").await;
    Ok(())
}

#[tokio::test]
async fn special_characters_stay_text() -> Result<()> {
    let test = Test::new().await?;
    let _up = (test.start(), test.objects.service("a").await?);
    let cases = [
        ("/{http.request.host}", "/%7Bhttp.request.host%7D", "/shop.test"),
        ("/{env.UNSET}x", "/%7Benv.UNSET%7Dx", "/x"),
        ("/a*", "/a*", "/ab"),
        ("/b.(c|d", "/b.(c%7Cd", "/bxc"),
        ("/\"@id\":\"é\\", "/%22@id%22:%22%C3%A9%5C", "/"),
    ];
    let all: Vec<_> =
        cases.iter().map(|case| path("ImplementationSpecific", case.0, "a")).collect();
    test.objects
        .ingress("odd", json!({"rules": [{"host": "shop.test", "http": {"paths": all}}]}))
        .await?;
    for (_, literal, expanded) in cases {
        test.caddy.until("shop.test", literal, "a").await;
        test.caddy.until("shop.test", expanded, "404").await;
    }
    // Such a host does not get as far as the controller.
    assert!(
        test.objects.ingress("host", json!({"rules": [rule("{env.X}.test", "a")]})).await.is_err()
    );

    let pair = rcgen::generate_simple_self_signed(["shop.test".to_owned()])?;
    let text = format!("{{env.UNSET}}\n{}", pair.cert.pem());
    test.objects.tls_secret("tls", &text, &pair.signing_key.serialize_pem()).await?;
    let tls = json!([{"hosts": ["shop.test"], "secretName": "tls"}]);
    test.objects.ingress("tls", json!({"rules": [rule("shop.test", "a")], "tls": tls})).await?;
    eventually("HTTPS", || get_tls(test.caddy.https, &text, "shop.test", "/")).await;
    assert!(!test.caddy.config().await.to_string().contains("{env"));
    Ok(())
}

#[tokio::test]
async fn a_missing_service_or_a_broken_certificate_affects_that_ingress_alone() -> Result<()> {
    let test = Test::new().await?;
    let (objects, caddy) = (&test.objects, &test.caddy);
    let _up = (test.start(), objects.service("web").await?);
    let good = objects.certificate("good", &["good.test"]).await?;
    let stranger = rcgen::KeyPair::generate()?.serialize_pem();
    objects.tls_secret("garbled", "plum-4471", "plum-4471").await?;
    objects.tls_secret("mismatched", &good, &stranger).await?;
    for name in ["garbled", "mismatched", "absent", "good"] {
        let host = format!("{name}.test");
        let tls = json!([{"hosts": [host], "secretName": name}]);
        objects.ingress(name, json!({"rules": [rule(&host, "web")], "tls": tls})).await?;
    }
    objects
        .ingress("lost", json!({"rules": [rule("lost.test", "late"), rule("half.test", "web")]}))
        .await?;

    objects.until_warning("lost", "the Service late does not exist").await;
    objects.until_warning("garbled", "no valid certificate").await;
    objects.until_warning("mismatched", "not its certificate's").await;
    objects.until_warning("absent", "does not exist").await;
    for (host, answer) in [("lost.test", "503"), ("half.test", "web"), ("garbled.test", "web")] {
        caddy.until(host, "/", answer).await;
    }
    assert_eq!(eventually("HTTPS", || get_tls(caddy.https, &good, "good.test", "/")).await, "web");
    let warnings = objects.warnings().await?.join("\n");
    assert!(!warnings.contains("good:") && !warnings.contains("plum"), "{warnings}");

    let _late = objects.service("late").await?;
    caddy.until("lost.test", "/", "late").await;
    for name in ["garbled", "good"] {
        let host = format!("{name}.test");
        let renewed = objects.certificate(name, &[&host]).await?;
        eventually("the new certificate", || get_tls(caddy.https, &renewed, &host, "/")).await;
    }
    Ok(())
}

#[tokio::test]
async fn an_ingress_without_a_class_is_ours_only_while_our_class_is_the_default() -> Result<()> {
    let test = Test::new().await?;
    let mut settings = test.settings();
    settings.class = test.objects.namespace.clone();
    let _up = (test.run(test.driver("edge", settings)), test.objects.service("web").await?);
    test.objects
        .apply::<Ingress>("plain", json!({"spec": {"defaultBackend": backend("web")}}))
        .await?;

    let classes = Api::<IngressClass>::all(test.objects.client.clone());
    let annotations = json!({"ingressclass.kubernetes.io/is-default-class": "true"});
    let metadata = json!({"name": test.objects.namespace, "annotations": annotations});
    let class = json!({"metadata": metadata, "spec": {"controller": "trimtab.dev/caddy"}});
    classes.create(&Default::default(), &serde_json::from_value(class)?).await?;
    test.caddy.until("any.test", "/", "web").await;
    classes.delete(&test.objects.namespace, &Default::default()).await?;
    until(&test.objects.api::<Ingress>(), "plain", |it| it.finalizers().is_empty()).await;
    ensure!(get(test.caddy.http, "any.test", "/").await.is_err());
    Ok(())
}
