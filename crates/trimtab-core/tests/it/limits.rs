use trimtab_core::yaml::{self, MAX_BYTES, MAX_DEPTH};

fn refusal(text: &str) -> String {
    yaml::parse("in.yaml", text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn oversized_input_is_refused() {
    assert!(refusal(&" ".repeat(MAX_BYTES + 1)).contains("64 MiB"));
    assert!(refusal(&format!("[{}[]]", "[],".repeat(1_100_000))).contains("1100000 keys"));
    assert!(refusal(&"- &a\n".repeat(100_002)).contains("100000 anchors"));
}

#[test]
fn nesting_is_read_up_to_the_limit_in_every_style() {
    let styles: [fn(usize) -> String; 4] = [
        |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth)),
        |depth| format!("{}a{}", "{a: ".repeat(depth), "}".repeat(depth)),
        |depth| format!("{}a", "- ".repeat(depth)),
        |depth| format!("- &a [[a]]\n{}*a", "- ".repeat(depth - 2)),
    ];
    for nested in styles {
        assert_eq!(yaml::parse("", nested(MAX_DEPTH).as_bytes()).unwrap().len(), 1);
        for depth in [MAX_DEPTH + 1, 100_000] {
            assert!(refusal(&nested(depth)).contains("nest deeper"));
        }
    }
}

#[test]
fn aliases_cannot_multiply_the_input() {
    let mut laughs = String::from("a0: &a0 [x, x]\n");
    for level in 1..60 {
        laughs += &format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
    }
    let long_text = format!("- &a {}\n{}", "x".repeat(100_000), "- *a\n".repeat(200));
    let many_documents = format!("---\n- &a [{}]\n{}", "x,".repeat(500), "- *a\n".repeat(100));
    for text in [laughs, long_text, many_documents.repeat(6)] {
        assert!(refusal(&text).contains("aliases expand"));
    }
}

#[test]
fn inputs_that_share_a_budget_share_the_limits() {
    let head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
    let text = format!("{head}v:\n- &a {}\n{}", "x".repeat(100_000), "- *a\n".repeat(100));
    let budget = yaml::Budget::default();
    let read = |name| trimtab_core::manifest::parse_within(name, text.as_bytes(), &budget);
    assert_eq!(read("a.yaml").unwrap().len(), 1);
    let error = read("b.yaml").unwrap_err().to_string();
    assert!(error.starts_with("b.yaml:1: counting the other files too, aliases expand"), "{error}");
}

#[test]
fn a_document_is_not_parsed_again_without_end() {
    let text = format!("{}# {}", "- 'a'#\n".repeat(100), "x".repeat(1 << 20));
    assert!(refusal(&text).contains("put a space before the #"));
}
