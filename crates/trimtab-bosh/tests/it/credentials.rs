use std::sync::LazyLock;

use serde_json::{Value, json};
use trimtab_bosh::Vars;

use crate::tools::{run, verify_all};
use crate::{assert_refused, template, vars};

/// Each entry comes before what it needs.
const MANIFEST: &str = "
variables:
- name: leaf
  type: certificate
  options:
    ca: middle
    common_name: api.((domain))
    organization: Shop, Inc.
    alternative_names: ['*.((domain))', 10.0.0.1, '::1', ((short))]
    extended_key_usage: [client_auth]
    duration: 2
    key_length: 2048
- {name: namesake, type: certificate, options: {ca: root, common_name: root, key_length: 2048}}
- {name: middle, type: certificate, options: {ca: root, is_ca: true, common_name: middle, key_length: 2048}}
- {name: root, type: certificate, options: {is_ca: true, common_name: root}}
- {name: password, type: password}
- {name: short, type: password, options: {length: 6}}
- {name: signing, type: rsa}
- {name: login, type: ssh}
";

static GENERATED: LazyLock<Vars> =
    LazyLock::new(|| template(MANIFEST).generate(&vars("domain: shop.example")).unwrap());

fn generated(name: &str) -> &'static Value {
    GENERATED.get(name).unwrap()
}

fn leaf_of(ca: Value) -> Result<Vars, trimtab_bosh::Error> {
    let mut known = Vars::new();
    known.insert("own", ca);
    template("variables: [{name: leaf, type: certificate, options: {ca: own, key_length: 2048}}]")
        .generate(&known)
}

#[test]
fn passwords_have_their_length_and_alphabet() {
    let password = generated("password").as_str().unwrap();
    assert_eq!((password.len(), generated("short").as_str().unwrap().len()), (20, 6));
    assert!(password.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit()));
    let again = template("variables: [{name: password, type: password}]").generate(&Vars::new());
    assert_ne!(again.unwrap().get("password").unwrap(), password);
}

#[test]
fn a_store_is_read_back_and_nothing_is_generated_twice() {
    let mut store = vars(&GENERATED.to_yaml());
    assert_eq!(store, *GENERATED);
    store.insert("domain", "other.example");
    assert!(template(MANIFEST).generate(&store).unwrap().is_empty());
    assert_eq!(template(MANIFEST).interpolate(&store).unwrap().to_yaml(), "variables: []\n");
}

#[test]
fn each_certificate_carries_its_ca() {
    for (name, ca) in [("root", "root"), ("middle", "root"), ("leaf", "middle")] {
        assert_eq!(generated(name)["ca"], generated(ca)["certificate"]);
        let key = generated(name)["private_key"].as_str().unwrap();
        assert!(key.starts_with("-----BEGIN RSA PRIVATE KEY-----\n"));
    }
}

#[test]
#[ignore = "needs openssl and ssh-keygen"]
fn openssl_and_ssh_keygen_accept_what_is_generated() {
    assert_eq!(verify_all(&GENERATED), (4, 1));
    let certificate = |name| &generated(name)["certificate"];
    let chain = [certificate("root"), certificate("middle"), certificate("leaf")];
    let verify = "openssl verify -purpose sslclient -verify_hostname a.shop.example -CAfile {} -untrusted {} {}";
    run(verify, &chain);

    let short = format!("DNS:{}", generated("short").as_str().unwrap());
    for (name, days, parts) in [
        ("root", 365, &["3072 bit", "CA:TRUE", "Certificate Sign", "Cloud Foundry"][..]),
        ("namesake", 365, &["CA:FALSE", "Web Server Authentication"]),
        ("leaf", 2, &["2048 bit", "api.shop.example", "Shop, Inc.", "IP Address:10.0.0.1", &short]),
    ] {
        let text = run("openssl x509 -noout -text -in {}", &[certificate(name)]);
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
        let last_hour = days * 86_400 - 3600;
        run(&format!("openssl x509 -noout -checkend {last_hour} -in {{}}"), &[certificate(name)]);
    }

    let signing = generated("signing");
    assert_eq!(
        run("openssl rsa -pubout -in {}", &[&signing["private_key"]]),
        signing["public_key"]
    );
    assert!(
        run("openssl rsa -check -text -noout -in {}", &[&signing["private_key"]])
            .contains("2048 bit")
    );
}

#[test]
#[ignore = "needs openssl"]
fn a_ca_made_by_another_tool_can_sign() {
    let key = Value::from(run("openssl genpkey -algorithm RSA", &[]));
    let request =
        "openssl req -x509 -subj /DC=a/DC=b/OU=x/OU=y/CN=own -addext keyUsage=keyCertSign -key {}";
    let certificate = run(request, &[&key]).replace('\n', "\r\n");
    let chain = format!("# own\n{certificate}{}", generated("root")["ca"].as_str().unwrap());
    assert_eq!(
        verify_all(&leaf_of(json!({"certificate": chain, "private_key": key})).unwrap()),
        (1, 0)
    );
}

#[test]
fn an_unusable_ca_is_refused() {
    let certificate = &generated("root")["certificate"];
    for (ca, cause) in [
        (json!("plum"), "field certificate"),
        (json!({"certificate": certificate, "private_key": "plum"}), "field private_key"),
        (
            json!({"certificate": certificate, "private_key": generated("leaf")["private_key"]}),
            "not that of",
        ),
        (generated("leaf").clone(), "is no CA"),
    ] {
        assert_refused(
            leaf_of(ca),
            &[r#"m.yml: variable "leaf" cannot be signed by "own""#, cause],
        );
    }
}

#[test]
fn a_bad_declaration_is_refused_by_name() {
    for (entry, cause) in [
        ("type: user", r#"type "user""#),
        ("type: password, options: {length: plum}", "/options/length"),
        ("type: password, options: {lenght: 9}", "/options/lenght is unknown"),
        ("type: password, options: {length: ((a))}", "(a needs a)"),
        ("type: rsa, options: {key_length: 512}", "2048, 3072 or 4096"),
        ("type: certificate", "names no CA"),
        ("type: certificate, options: {ca: nowhere}", r#"needs the CA "nowhere""#),
        ("type: certificate, options: {ca: b, is_ca: true}", "(a needs b needs a)"),
        ("type: certificate, options: {ca: b, extended_key_usage: [plum]}", "client_auth"),
        ("type: certificate, options: {ca: b, alternative_names: [plumö]}", "Punycode"),
    ] {
        let text = format!(
            "variables: [{{name: a, {entry}}}, {{name: b, type: certificate, options: {{ca: a}}}}]"
        );
        assert_refused(template(&text).generate(&Vars::new()), &[r#"m.yml: variable "a""#, cause]);
    }
}

#[test]
fn what_needs_a_missing_variable_waits_for_it() {
    let template = template(
        "variables:
         - {name: ca, type: certificate, options: {is_ca: true, common_name: ((domain))}}
         - {name: leaf, type: certificate, options: {ca: ca}}
         - {name: password, type: password}",
    );
    let generated = template.generate(&Vars::new()).unwrap();
    assert_eq!(generated.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["password"]);
    assert_refused(
        template.interpolate(&generated).unwrap().require_all_found(),
        &[r#""ca", "domain", "leaf""#],
    );
}

#[test]
fn certificates_are_outdated_down_the_chain_from_a_changed_ca() {
    let outdated = |known: &Vars, users: &str| {
        Vec::from_iter(template(MANIFEST).outdated(known, |name| name != users).unwrap())
    };
    let mut known = GENERATED.clone();
    assert!(outdated(&known, "").is_empty());
    known.insert("root", generated("middle").clone());
    assert_eq!(outdated(&known, ""), ["leaf", "middle", "namesake"]);
    assert_eq!(outdated(&known, "middle"), ["namesake"]);
    known.remove("root");
    assert_eq!(outdated(&known, ""), ["leaf", "middle", "namesake"]);
    known.insert("root", "damaged");
    assert!(outdated(&known, "").is_empty());
}
