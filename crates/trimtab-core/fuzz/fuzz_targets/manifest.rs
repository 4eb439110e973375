//! Any bytes are read or refused by name, and what is read survives being written again.
#![no_main]

use trimtab_core::{manifest, yaml};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = manifest::parse("input", bytes) {
        assert!(error.to_string().starts_with("input:"));
    }
    for document in yaml::parse("input", bytes).unwrap_or_default() {
        let text = yaml::to_string(&document.value);
        let again = yaml::parse("output", text.as_bytes()).expect("our own output");
        assert_eq!(again[0].value, document.value, "{text}");
    }
});
