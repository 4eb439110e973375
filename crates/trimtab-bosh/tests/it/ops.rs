use proptest::prelude::*;
use serde_json::{Value, json};
use trimtab_bosh::{Error, Ops, Path, Vars};

use crate::{assert_refused, seeded, template, value};

fn apply(document: &str, ops: &str) -> Result<Value, Error> {
    let edited = template(document).apply(&Ops::parse("ops.yml", ops.as_bytes())?)?;
    Ok(edited.interpolate(&Vars::new())?.value().clone())
}

fn op(kind: &str, path: &str, rest: &str) -> String {
    format!("- {{type: {kind}, path: {}, {rest}}}\n", json!(path))
}

#[test]
fn replace_follows_every_kind_of_part() {
    let items = "[{k: a}, {k: b}]";
    for (document, path, expected) in [
        ("{a: 1}", "", "X"),
        ("{a: 1}", "/a", "{a: X}"),
        ("{a: 1}", "/b?/c/d", "{a: 1, b: {c: {d: X}}}"),
        ("{}", "/a?/-", "{a: [X]}"),
        ("{}", "/a?/k=v/b", "{a: [{k: v, b: X}]}"),
        ("{}", "/a~1b~7c~01?", "{'a/b:c~1': X}"),
        ("[1, 2]", "/0", "[X, 2]"),
        ("[1, 2]", "/-1", "[1, X]"),
        ("[1, 2]", "/-", "[1, 2, X]"),
        ("[1, 2]", "/0:next", "[1, X]"),
        ("[1, 2]", "/0:prev", "[1, X]"),
        ("[1, 2]", "/0:before", "[X, 1, 2]"),
        ("[1, 2]", "/-1:after", "[1, 2, X]"),
        ("[1, 2]", "/1:prev:after", "[1, X, 2]"),
        (items, "/k=b", "[{k: a}, X]"),
        (items, "/k=b:prev/k", "[{k: X}, {k: b}]"),
        (items, "/k=a:after", "[{k: a}, X, {k: b}]"),
        (items, "/k=a?", "[X, {k: b}]"),
        (items, "/k=c?", "[{k: a}, {k: b}, X]"),
        (items, "/k=c?:before", "[{k: a}, {k: b}, X]"),
        ("[1, {k: 'a=b/c'}]", "/k=a=b~1c", "[1, X]"),
    ] {
        assert_eq!(
            apply(document, &op("replace", path, "value: X")).unwrap(),
            value(expected),
            "{path}"
        );
    }
}

#[test]
fn remove_takes_one_thing_out_or_nothing_where_optional() {
    let document = "{a: [{k: x}, {k: z}], b: 1}";
    for (path, expected) in [
        ("/a", "{b: 1}"),
        ("/a/-1", "{a: [{k: x}], b: 1}"),
        ("/a/k=x:next", "{a: [{k: x}], b: 1}"),
        ("/a/k=x/k", "{a: [{}, {k: z}], b: 1}"),
        ("/c?/d/0", document),
        ("/a/k=w?/k", document),
        ("/a?/k=x/other", document),
    ] {
        assert_eq!(apply(document, &op("remove", path, "")).unwrap(), value(expected), "{path}");
    }
}

#[test]
fn a_test_holds_or_stops_the_file() {
    let document = "{a: [{k: plum}], b: null}";
    for (path, rest, holds) in [
        ("/a", "value: [{k: plum}]", true),
        ("/a/0/k", "value: plum2", false),
        ("/b", "value: null", true),
        ("/c", "absent: true", true),
        ("/c?/d", "absent: true", true),
        ("/a/1", "absent: true", true),
        ("/a/k=z", "absent: true", true),
        ("/b", "absent: true", false),
        ("/c/d", "absent: true", false),
    ] {
        let result = apply(document, &op("test", path, rest));
        if holds {
            assert_eq!(result.unwrap(), value(document));
        } else {
            assert_refused(result, &["ops.yml:1: operation 1 (test"]);
        }
    }
}

#[test]
fn operations_run_in_order_on_copies_of_aliases() {
    let ops = "- {type: replace, path: '/c?', value: &v {k: 1}}\n\
               - {type: replace, path: '/d?', value: *v}\n\
               - {type: replace, path: /c/k, value: 2}\n\
               - {type: remove, path: /a/k}";
    let expected = value("{a: {}, b: {k: 0}, c: {k: 2}, d: {k: 1}}");
    assert_eq!(apply("{a: &a {k: 0}, b: *a}", ops).unwrap(), expected);
}

#[test]
fn an_empty_file_is_no_operations() {
    for ops in ["", "---\n# later\n", "[]"] {
        assert_eq!(apply("a: 1", ops).unwrap(), json!({"a": 1}));
    }
}

#[test]
fn a_failure_names_the_file_the_operation_and_the_cause() {
    let document = "{a: [{k: x}, {k: x}, {k: z}], s: plum}";
    let v = "value: plum";
    for (kind, path, rest, cause) in [
        ("replace", "/b/c", v, r#"has no key "b" (it has "a", "s")"#),
        ("replace", "/a/3", v, "/a is a list of 3"),
        ("replace", "/a/-4", v, "/a is a list of 3"),
        ("replace", "/a/k=z:next", v, "/a is a list of 3"),
        ("replace", "/a/k=x?", v, "several items"),
        ("replace", "/a/k=w", v, "no item"),
        ("replace", "/s/b", v, "/s holds text"),
        ("replace", "/a/b", v, "needs a map"),
        ("replace", "/0", v, "needs a list"),
        ("replace", "/a/-/k", v, "end it there"),
        ("replace", "/a/0:before:next", v, "end it there"),
        ("replace", "/a/0:last", v, "unknown modifier"),
        ("replace", "/a:b", v, "~7"),
        ("replace", "a", v, "start with /"),
        ("replace", &"/b?".repeat(101), v, "100 parts"),
        ("replace", "/s", "vaule: plum", "needs a value"),
        ("replace", "/b", "value: plum, error: Add b first", "Add b first (the document has no"),
        ("remove", "", "", "whole document"),
        ("remove", "/a/-", "", "only replace"),
        ("remove", "/s", v, "takes no value"),
        ("test", "/s", "", "either a value"),
        ("move", "/s", v, "type is missing or unknown"),
    ] {
        let ops = format!("# note\n{}{}", op("remove", "/z?", ""), op(kind, path, rest));
        assert_refused(apply(document, &ops), &["ops.yml:3: operation 2", cause]);
    }
    assert_refused(
        apply(document, "{type: replace, value: plum}"),
        &["ops.yml:1", "list of operations"],
    );
    assert_refused(apply(document, "- plum"), &["ops.yml:1: operation 1", "a map"]);
    assert_refused(apply(document, "[]\n---\n[]"), &["ops.yml:3", "second YAML document"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_path_prints_as_written_and_finds_what_replace_put(
        text in r"(/(a|b|0|-1|7|-|k=x|k=w|~1)\??(:prev|:next|:before|:after){0,1}|/a|/b\?){0,4}",
    ) {
        let Ok(path) = text.parse::<Path>() else { return Ok(()) };
        prop_assert_eq!(path.to_string(), text.as_str());
        let document = "{a: [{k: x, a: [1]}, [2]], b: {}}";
        let Ok(edited) = apply(document, &op("replace", &text, "value: X")) else { return Ok(()) };
        prop_assert!(edited.to_string().contains("\"X\""));
        if !text.contains(['=', ':']) && !text.ends_with('-') {
            let edited = template(&edited.to_string()).interpolate(&Vars::new()).unwrap();
            prop_assert_eq!(edited.print(&path).unwrap(), "X\n");
        }
    }
}
