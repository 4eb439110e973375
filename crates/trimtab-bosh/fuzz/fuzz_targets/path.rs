//! Any text is refused as a path, or prints as written and can be used by every operation.
#![no_main]

use serde_json::json;
use trimtab_bosh::{Ops, Path, Template, Vars};

const DOCUMENT: &[u8] =
    br#"{"a": [{"k": "x", "a": [1]}, {"k": "y"}, {"k": "y"}, [], 2], "b": {"": null}}"#;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(path) = text.parse::<Path>() else { return };
    assert_eq!(path.to_string(), text);
    let template = Template::parse("manifest", DOCUMENT).expect("a fixed document");
    for operation in [
        json!({"type": "replace", "path": text, "value": "new"}),
        json!({"type": "remove", "path": text}),
        json!({"type": "test", "path": text, "absent": true}),
    ] {
        let ops =
            Ops::parse("ops", json!([operation]).to_string().as_bytes()).expect("a valid path");
        let Ok(edited) = template.clone().apply(&ops) else { continue };
        // An operation may have made `variables` something other than a list.
        let Ok(result) = edited.interpolate(&Vars::new()) else { continue };
        assert!(operation["type"] != "replace" || result.value().to_string().contains("\"new\""));
        let _ = result.print(&path);
    }
});
