//! Where a new project gets trimtab's crates from.

use std::path::Path;

use serde_json::{Value, json};

pub(super) enum Source {
    Git(String),
    /// As seen from the project's folder.
    Checkout(String),
}

impl Source {
    pub(super) fn new(given: &str) -> Result<Self, String> {
        let path = Path::new(given);
        if given.contains(char::is_control) {
            Err(format!("{given:?} has a control character; give --trimtab another path or URL"))
        } else if ["file", "git", "http", "https", "ssh"]
            .iter()
            .any(|it| given.starts_with(&format!("{it}://")))
        {
            Ok(Self::Git(given.to_owned()))
        } else if !path.join("crates/trimtab/Cargo.toml").is_file() {
            Err(format!(
                "{given:?} has no crates/trimtab/Cargo.toml; give --trimtab the top folder of a checkout, or a URL that starts with https:// or ssh://"
            ))
        } else {
            let path: std::path::PathBuf = Path::new("..").join(path).components().collect();
            Ok(Self::Checkout(path.to_string_lossy().into_owned()))
        }
    }

    /// What takes the place of the template's placeholders.
    pub(super) fn words(&self) -> [(&'static str, String); 4] {
        // A JSON string is a TOML string too.
        let dependency = |name: &str| match self {
            Self::Git(url) => format!("git = {}", Value::from(url.as_str())),
            Self::Checkout(path) => {
                format!("path = {}", Value::from(format!("{path}/crates/{name}")))
            }
        };
        let (mut copy, mut context) = (String::new(), ".".to_owned());
        if let Self::Checkout(path) = self {
            context = format!("--build-context 'trimtab={}' .", path.replace('\'', r"'\''"));
            let escape = |c: char| if r#"$\'""#.contains(c) { format!("\\{c}") } else { c.into() };
            let path = String::from_iter(path.chars().map(escape));
            for name in ["Cargo.toml", "crates", "xtask"] {
                copy +=
                    &format!("COPY --from=trimtab {}\n", json!([name, format!("{path}/{name}")]));
            }
        }
        [
            ("FACADE", dependency("trimtab")),
            ("TESTKIT", dependency("trimtab-testkit")),
            ("CHECKOUT\n", copy),
            ("CONTEXT", context),
        ]
    }
}
