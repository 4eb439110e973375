use proptest::prelude::*;
use serde_json::json;
use trimtab_bosh::{Ops, VarFlags, Vars};

use crate::{SECRET, assert_refused, seeded, template, value, vars};

const VARS: &str = "{s: text, i: 7, f: 0.5, b: true, none: null, m: {k: plum, l: [p, q]}, \
                    again: ((s)), /dir/a-b_ö: deep}";

#[test]
fn placeholders_are_filled_in_keys_and_values() {
    for (text, expected) in [
        ("[((s)), ((i)), ((f)), ((b)), ((none)), ((m.l))]", "[text, 7, 0.5, true, null, [p, q]]"),
        ("[((!s)), (( s )), ((/dir/a-b_ö)), ((m.l.0)), ((m.l.-1))]", "[text, text, deep, p, q]"),
        ("'((s))-((i))((!m.k)) (((s)))'", "text-7plum (text)"),
        ("{((s)): 1, k((i)): 2, ((i)): 3}", "{text: 1, k7: 2, '7': 3}"),
        ("[((again)), a((again))((s))]", "[((s)), a((s))text]"),
        ("[((unknown)), ((unknown.k))-((s))]", "[((unknown)), ((unknown.k))-text]"),
        (
            "[$(( i )), (( grab s )), (()), ((s), (s))]",
            "[$(( i )), (( grab s )), (()), ((s), (s))]",
        ),
    ] {
        assert_eq!(
            *template(text).interpolate(&vars(VARS)).unwrap().value(),
            value(expected),
            "{text}"
        );
    }
}

#[test]
fn what_does_not_fit_is_refused_by_name() {
    for (text, cause) in [
        ("a((m))", r#"variable "m" holds a map"#),
        ("a((b))", "holds a boolean"),
        ("a((f))", "holds a fraction"),
        ("a((none))", "holds nothing"),
        ("((m.z))", r#"no field "z""#),
        ("((m.k.z))", "holds text"),
        ("{((m)): 1}", "becomes a map"),
        ("{((m.k)): 1, ((!m.k)): 2}", "equals another"),
        ("variables: [{name: a}, {name: a}]", r#""a" twice"#),
        ("variables: plum", "a list"),
    ] {
        assert_refused(template(text).interpolate(&vars(VARS)), &["m.yml: ", cause]);
    }
}

#[test]
fn variables_cannot_multiply_the_manifest_without_bound() {
    let mut large = Vars::new();
    large.insert("a", "x".repeat(1 << 20));
    assert_refused(template(&"((a))".repeat(65)).interpolate(&large), &["64 MiB"]);
}

#[test]
fn missing_and_unused_variables_are_all_listed() {
    let text =
        "{a: ((z.k)), ((key)): ((s)), variables: [{name: declared}, {name: i, options: {ca: b}}]}";
    let result =
        template(text).interpolate(&vars("{s: plum, i: 1, b: 2, spare: 3, extra: plum}")).unwrap();
    assert_refused(result.require_all_found(), &[r#"m.yml: no value for "declared", "key", "z";"#]);
    assert_refused(result.require_all_used(), &[r#"m.yml: nothing uses "extra", "spare";"#]);
    assert_eq!(result.value()["variables"], json!([{"name": "declared"}]));
}

#[test]
fn ops_come_first_then_variables_then_the_path() {
    let ops =
        Ops::parse("ops.yml", b"[{type: replace, path: '/k=((s))/v?', value: ((m))}]").unwrap();
    let result = template("[{k: ((s))}]").apply(&ops).unwrap().interpolate(&vars(VARS)).unwrap();
    let print = |path: &str| result.print(&path.parse().unwrap());
    assert_eq!(print("/k=text/v").unwrap(), "k: plum\nl:\n- p\n- q\n");
    assert_eq!(print("/0/other?").unwrap(), "null\n");
    assert_eq!(print("").unwrap(), result.to_yaml());
    assert_refused(print("/0/v/k/z"), &["m.yml: /0/v/k holds text"]);

    let key = template("key: \"yes\\n'no'\"").interpolate(&Vars::new()).unwrap();
    assert_eq!(key.print(&"/key".parse().unwrap()).unwrap(), "yes\n'no'\n");
}

#[test]
fn stronger_flags_win_whatever_their_order() {
    let environment =
        ["MY_b", "MY_c", "MY_d", "MY_e", "MYa"].map(|key| (key.to_owned(), "[env]".to_owned()));
    let mut flags = VarFlags::new();
    flags.var("e=first").unwrap().var("e=var").unwrap();
    flags.var_file("d", b"1\n").unwrap().var_file("e", b"file").unwrap();
    flags
        .vars_file("1.yml", b"{c: first, d: l, e: l, f.g: 1}")
        .unwrap()
        .vars_file("2.yml", b"c: l")
        .unwrap();
    flags.vars_env("MY", environment).unwrap().var("f.h.i=2").unwrap();
    let merged = flags.over(vars("{a: store, b: store, f: {stored: 0}}")).unwrap();
    assert_eq!(
        merged,
        vars(r#"{a: store, b: [env], c: l, d: "1\n", e: var, f: {g: 1, h: {i: 2}}}"#)
    );
}

#[test]
fn a_var_is_yaml_but_text_stays_as_typed() {
    for (text, expected) in [
        ("100", json!(100)),
        ("yes", json!(true)),
        ("[10.0.0.1,b]", json!(["10.0.0.1", "b"])),
        ("~", json!(null)),
        ("'100'", json!("100")),
        ("\"\"", json!("")),
        ("a=b #c", json!("a=b #c")),
        ("#x9", json!("#x9")),
        ("-----BEGIN\nAAAA\n-----END", json!("-----BEGIN\nAAAA\n-----END")),
    ] {
        let mut flags = VarFlags::new();
        flags.var(&format!("v={text}")).unwrap();
        assert_eq!(flags.over(Vars::new()).unwrap().get("v"), Some(&expected), "{text}");
    }
}

#[test]
fn bad_flags_are_refused_without_their_value() {
    for assignment in ["plum", "=plum", "plum=", "v=[plum", "v=*plum"] {
        assert_refused(VarFlags::new().var(assignment), &["--var"]);
    }
    assert_refused(VarFlags::new().var_file("v", b"plum\xff"), &["--var-file v", "UTF-8"]);
    assert_refused(VarFlags::new().vars_file("v.yml", b"a=plum"), &["v.yml", "a map"]);
    assert_refused(VarFlags::new().vars_env("MY", [("MY_a".into(), "[plum".into())]), &["$MY_a"]);
    let mut flags = VarFlags::new();
    flags.var("a=plum").unwrap().var("a.b=plum").unwrap();
    assert_refused(flags.over(Vars::new()), &["a.b", "a field of text"]);
}

#[test]
fn debug_output_holds_no_value() {
    let ops = Ops::parse("ops.yml", b"[{type: replace, path: /a, value: plum}]").unwrap();
    let (template, vars) = (template("a: plum"), vars(VARS));
    let mut flags = VarFlags::new();
    flags.var("a=plum").unwrap();
    let shown = format!("{:?}", (&ops, &template, &vars, flags, template.interpolate(&vars)));
    assert!(!shown.contains(SECRET), "{shown}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn text_changes_only_at_its_placeholders(text in r"x(\(\(|\)\)|[()!aö ]){0,12}") {
        let result = template(&json!([text]).to_string()).interpolate(&vars("a: Z")).unwrap();
        prop_assert_eq!(result.value(), &json!([text.replace("((a))", "Z").replace("((!a))", "Z")]));
    }
}
