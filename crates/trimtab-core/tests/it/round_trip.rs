use std::io::Write;
use std::process::Stdio;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};
use trimtab_core::{manifest, yaml};

pub(crate) fn seeded() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases: 1000, rng_seed, failure_persistence: None, ..Default::default() }
}

/// Text made of the pieces that mean something to YAML.
fn text(pieces: usize) -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        " ",
        "  ",
        "\n",
        "\n",
        "\n\n",
        "\t",
        "\r",
        "a",
        "ö",
        "😀",
        "-",
        "- ",
        "---",
        "...",
        ":",
        ": ",
        "?",
        "#",
        ",",
        "[",
        "]",
        "{",
        "}",
        "&a",
        "*a",
        "!",
        "|",
        ">",
        "'",
        "\"",
        "\\",
        "%",
        "@",
        "`",
        "<<",
        "~",
        "=",
        "0",
        "1",
        "8",
        ".",
        "e",
        "_",
        "+",
        "0x",
        "y",
        "null",
        ".inf",
        "\0",
        "\u{7f}",
        "\u{85}",
        "\u{a0}",
        "\u{2028}",
        "\u{feff}",
        "2024-01-02",
    ];
    prop::collection::vec(prop::sample::select(PIECES), 0..pieces).prop_map(|all| all.concat())
}

fn value() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        8 => text(6).prop_map(Value::from),
        1 => any::<Option<bool>>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => any::<f64>().prop_filter("whole", |f| f.fract() != 0.0).prop_map(Value::from),
    ];
    scalar.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(4), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn read(text: &str) -> Value {
    let documents = yaml::parse("out.yaml", text.as_bytes());
    documents.unwrap().pop().map_or(Value::Null, |document| document.value)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_is_written_reads_back(value in value()) {
        prop_assert_eq!(read(&yaml::to_string(&value)), value);
    }

    #[test]
    fn json_reads_as_serde_json_reads_it(value in value()) {
        let value = json!([value]);
        prop_assert_eq!(read(&format!("{value:#}")), value);
    }

    #[test]
    fn any_text_is_read_or_refused_by_name(text in text(24)) {
        if let Err(error) = manifest::parse("in.yaml", text.as_bytes()) {
            prop_assert!(error.to_string().starts_with("in.yaml:"));
        }
    }
}

#[test]
fn output_is_block_style_with_sorted_keys() {
    let value = json!({"b": [{"y": [], "x": {}}, [1, " a\nb"]], "a": {"k": "a: b", "t": "12:30"}});
    let expected = "a:\n  k: 'a: b'\n  t: \"12:30\"\nb:\n- x: {}\n  \"y\": []\n- - 1\n  - |2-\n     a\n    b\n";
    assert_eq!(yaml::to_string(&value), expected);
}

#[test]
fn long_keys_read_back() {
    let value =
        json!([{"k".repeat(2000): {"a": [1]}, "m".repeat(1024): [1], "z".repeat(999): "a\n"}]);
    assert_eq!(read(&yaml::to_string(&value)), value);
}

#[tokio::test]
async fn kubectl_reads_back_what_is_written() {
    let mut runner = TestRunner::new(seeded());
    let strategy = value();
    let mut values: Vec<_> =
        (0..2000).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect();
    values.push(json!({"k".repeat(2000): [1]}));
    let object = json!({"apiVersion": "v1", "kind": "X", "metadata": {"name": "x"}, "v": values});

    let cluster = trimtab_testkit::Cluster::shared().await.unwrap();
    let mut kubectl = cluster
        .kubectl()
        .args(["label", "--local", "--filename=-", "--output=json", "a=b"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    kubectl.stdin.take().unwrap().write_all(yaml::to_string(&object).as_bytes()).unwrap();
    let seen: Value = serde_json::from_slice(&kubectl.wait_with_output().unwrap().stdout).unwrap();
    for (position, value) in values.iter().enumerate() {
        assert_eq!(seen["v"][position], *value, "{}", yaml::to_string(value));
    }
}
