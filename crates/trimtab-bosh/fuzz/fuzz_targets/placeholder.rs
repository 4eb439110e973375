//! Text changes only where it names a known variable, and no error shows a value.
#![no_main]

use serde_json::json;
use trimtab_bosh::{Template, Vars};

libfuzzer_sys::fuzz_target!(|text: &str| {
    const SECRET: &str = "plum";
    let document = json!([text, {text: 1}]);
    let template = Template::parse("manifest", document.to_string().as_bytes()).expect("JSON");
    let untouched = template.interpolate(&Vars::new()).expect("nothing to fill in");
    assert_eq!(*untouched.value(), document);

    let mut vars = Vars::new();
    vars.insert("a", SECRET);
    vars.insert("b", json!({"a": [SECRET, 1, 0.5], "b": "((a))", "": null}));
    let names = template.undeclared().expect("no declarations");
    match template.interpolate(&vars) {
        Ok(result) => {
            let is_known = names.contains("a") || names.contains("b");
            assert!(is_known || *result.value() == document);
        }
        Err(error) => assert!(text.contains(SECRET) || !error.to_string().contains(SECRET)),
    }
});
