//! The expected values are what kubectl 1.34 makes of the same text.

use serde_json::{Value, json};
use trimtab_core::yaml;

fn read(bytes: impl AsRef<[u8]>) -> Vec<Value> {
    yaml::parse("in.yaml", bytes.as_ref()).unwrap().into_iter().map(|doc| doc.value).collect()
}

fn refusal(bytes: impl AsRef<[u8]>) -> String {
    yaml::parse("in.yaml", bytes.as_ref()).unwrap_err().to_string()
}

#[track_caller]
fn assert_values(cases: &[(&str, Value)]) {
    for (text, expected) in cases {
        assert_eq!(read(format!("v: {text}\n"))[0]["v"], *expected, "{text}");
    }
}

#[test]
fn s25_a_leading_zero_means_octal() {
    assert_values(&[
        ("0644", json!(420)),
        ("0o644", json!(420)),
        ("420", json!(420)),
        ("644", json!(644)),
        ("-0644", json!(-420)),
        ("'0644'", json!("0644")),
        ("089", json!(89)),
    ]);
}

#[test]
fn s26_boolean_words_are_booleans_in_values_and_keys() {
    assert_values(&[
        ("[yes, On, off, y, N, TRUE]", json!([true, true, false, true, false, true])),
        ("[yEs, oN, 'yes', \"no\"]", json!(["yEs", "oN", "yes", "no"])),
        ("{on: a, no: b}", json!({"true": "a", "false": "b"})),
    ]);
}

#[test]
fn s27_odd_plain_text_stays_text() {
    for text in ["=", "12:30", "2024-01-02", "<<", "0x", "._5", "0x1p4", "1e400", "+inf", "1.2.3"] {
        assert_values(&[(text, json!(text))]);
    }
}

#[test]
fn s28_the_later_of_a_merge_and_a_key_wins() {
    let anchors = "a: &base {tier: web, zone: east}\nb: &other {tier: db, size: 1}\n";
    for (text, expected) in [
        ("{<<: *base, zone: west}", json!({"tier": "web", "zone": "west"})),
        ("{zone: west, <<: *base}", json!({"tier": "web", "zone": "east"})),
        ("{<<: [*base, *other]}", json!({"tier": "web", "zone": "east", "size": 1})),
        ("{<<: *base, <<: *other}", json!({"tier": "db", "zone": "east", "size": 1})),
        ("{'<<': {a: b}}", json!({"<<": {"a": "b"}})),
    ] {
        assert_eq!(read(format!("{anchors}v: {text}"))[0]["v"], expected, "{text}");
    }
}

#[test]
fn s31_every_encoding_gives_the_same_documents() {
    let text = "a: |\n  ö\n  b\n---\nc: 😀\n";
    let expected = [json!({"a": "ö\nb\n"}), json!({"c": "😀"})];
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    };
    let marked = format!("\u{feff}{text}");
    assert_eq!(read(&marked), expected);
    assert_eq!(read(marked.replace("---\n", "---\n\u{feff}")), expected);
    assert_eq!(read(text.replace('\n', "\r\n")), expected);
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(read(utf16(&marked, order)), expected);
        let message = refusal(utf16(text, order));
        assert!(message.starts_with("in.yaml:") && message.contains("UTF-16 without"), "{message}");
    }
    assert!(refusal(b"a: b\nc: \xf6\n").starts_with("in.yaml:2: the text is not valid UTF-8"));
    assert!(refusal(b"\xff\xfea\x00b").contains("not valid UTF-16"));
}

#[test]
fn numbers_are_spelled_as_in_go() {
    assert_values(&[
        ("[0X1F, 0b11, -0b11, 0b-1, 0O7, 1_000, 1_, +1]", json!([31, 3, -3, -1, 7, 1000, 1, 1])),
        ("[1.0, 1e3, 1., -0.0, +.5e1]", json!([1, 1000, 1, 0, 5])),
        ("[.5, -.5, .5_0, 1e21]", json!([0.5, -0.5, 0.5, 1e21])),
        ("[-9223372036854775808, 18446744073709551615]", json!([i64::MIN, u64::MAX])),
    ]);
}

#[test]
fn keys_become_strings() {
    for (text, key) in [
        ("0x10", "16"),
        ("1.0", "1"),
        ("1e3", "1000"),
        ("1e6", "1e+06"),
        ("0.00001", "1e-05"),
        ("3.14159265358979", "3.1415927"),
        (".inf", ".inf"),
    ] {
        assert_values(&[(&format!("{{{text}: a}}"), json!({key: "a"}))]);
    }
}

#[test]
fn tags_choose_the_type() {
    assert_values(&[
        ("!!str 12", json!("12")),
        ("!!int '12'", json!(12)),
        ("!!float 1", json!(1)),
        ("!!binary aGk=", json!("hi")),
        ("!other 12", json!("12")),
        ("!!str", json!("")),
    ]);
}

#[test]
fn json_is_read_alone_in_streams_and_among_yaml() {
    let stream = "{\n\t\"a\": \"\\ud83d\\ude00\\/\u{7f}\"\n}{\"b\": [1.0, null, true]}\n\n{}";
    assert_eq!(read(stream), [json!({"a": "😀/\u{7f}"}), json!({"b": [1, null, true]}), json!({})]);
    let lines: Vec<_> =
        yaml::parse("", stream.as_bytes()).unwrap().iter().map(|d| d.line).collect();
    assert_eq!(lines, [1, 3, 5]);
    assert_eq!(read("{\"a\": 1}\n---\n{b: 2}"), [json!({"a": 1}), json!({"b": 2})]);
    assert!(refusal("[4]\u{c}").contains("control character"), "a form feed is no JSON space");
}

#[test]
fn a_repeated_key_is_harmless_only_with_the_same_value() {
    assert_eq!(read("a: 1\na: 1\n"), [json!({"a": 1})]);
    for text in
        ["a: 1\na: 2", "{\"a\": 1,\n\"a\": 2}", "on: 1\nyes: 2", "{<<: {a: 0}, a: 1,\na: 2}"]
    {
        let message = refusal(text);
        assert!(
            message.starts_with("in.yaml:2: the key") && message.contains("twice"),
            "{message}"
        );
    }
}

#[test]
fn refusals_name_the_line_and_the_cause_but_no_value() {
    for (text, cause) in [
        ("v: \"plum", "closing quote"),
        ("v: \"plum\\q\"", "backslash"),
        ("v:\u{a0}plum\nw: 1", "no-break space"),
        ("```yaml", "Markdown"),
        ("v: *plum", "anchor"),
        ("v: !plum", "quote it"),
        ("v: @plum", "quote the value"),
        ("v: plum: plum", "invalid YAML"),
        ("v: !!int plum", "!!int"),
        ("v: !!binary plum!", "base64"),
        ("v: {{ plum }}", "template"),
        ("v: {<<: plum}", "merge key"),
        ("v: &a [plum, *a]", "inside the value"),
        ("v: [plum, .inf]", "infinity"),
        ("v: plum\u{1b}", "control character"),
        ("v: plum\u{85}b: c", "line separator"),
        ("~: plum", "a key is null"),
    ] {
        let message = refusal(format!("first: 1\n{text}"));
        assert!(message.starts_with("in.yaml:2: ") && message.contains(cause), "{text}: {message}");
        assert!(!message.contains("plum"), "{message}");
    }
    assert!(refusal("// note\n{\n\"a\": 1}").contains("remove the // comment"));
    for text in ["{}\n{\"v\": plum}", "{}\n{\"v\": \"plum\\ud800\"}", "{}\n{\"plum\": 1e999}"] {
        let message = refusal(text);
        assert!(message.starts_with("in.yaml:2: invalid JSON"), "{message}");
        assert!(!message.contains("plum"), "{message}");
    }
}

#[test]
fn what_go_yaml_tolerates_is_read_and_values_stay_as_written() {
    assert_values(&[
        ("[apply, -f, -]", json!(["apply", "-f", "-"])),
        ("{é: -, b: -}", json!({"é": "-", "b": "-"})),
        ("\"b\"# note", json!("b")),
        ("[a,# note\n  'b']# note", json!(["a", "b"])),
        (">-# note\n  \"b\"# [-]", json!("\"b\"# [-]")),
        ("[\"a\\\\'\\'\", '[-]\"#', a\"#b, -]", json!(["a\\''", "[-]\"#", "a\"#b", "-"])),
    ]);
    for separator in ["---#note", "---\u{a0}", "--- \u{a0}# note"] {
        for end in ["\n", "\r\n"] {
            let text = ["a: [-]", separator, "b: |", "  ---#c", "---", "c: 'd'#"].join(end);
            assert_eq!(
                read(text),
                [json!({"a": ["-"]}), json!({"b": "---#c\n"}), json!({"c": "d"})]
            );
        }
    }
    assert!(refusal("a: [-]\n---#\nb: 'c'#\nd: e: f").starts_with("in.yaml:4: invalid YAML"));
}
