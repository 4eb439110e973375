//! Checks that code is shared through crates, and that few items are hidden from the API.

use std::{fs, path::Path};

use anyhow::{Result, ensure};

use crate::cargo;

const MOST_HIDDEN: usize = 15;

pub(crate) fn check() -> Result<()> {
    let mut files = Vec::new();
    for folder in ["crates", "xtask"] {
        read(Path::new(folder), &mut files)?;
    }
    let faults = faults(&files);
    ensure!(faults.is_empty(), "the sources break the rules:\n  {}", faults.join("\n  "));
    Ok(())
}

/// Adds the path and the text of each Rust file below `folder`, which is relative to the root.
fn read(folder: &Path, files: &mut Vec<(String, String)>) -> Result<()> {
    for entry in fs::read_dir(cargo::root().join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if entry.file_type()?.is_dir() && !path.ends_with("target") {
            read(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push((path.display().to_string(), fs::read_to_string(entry.path())?));
        }
    }
    Ok(())
}

fn faults(files: &[(String, String)]) -> Vec<String> {
    let (mut faults, mut hidden) = (Vec::new(), Vec::new());
    for (path, text) in files {
        let mut is_under_comment = false;
        for (number, line) in (1..).zip(text.lines().map(str::trim_start)) {
            let is_attribute = line.starts_with("#[") || line.starts_with("#![");
            if line.starts_with("#[path") {
                faults.push(format!("{path}:{number}: no #[path]; share code through a library"));
            } else if is_attribute && line.contains("doc(hidden)") {
                hidden.push(format!("{path}:{number}"));
                if !is_under_comment {
                    faults.push(format!(
                        "{path}:{number}: give the reason for doc(hidden) in a comment above"
                    ));
                }
            }
            is_under_comment = line.starts_with("//") || (is_under_comment && is_attribute);
        }
    }
    if hidden.len() > MOST_HIDDEN {
        faults.push(format!("more than {MOST_HIDDEN} doc(hidden): {}", hidden.join(", ")));
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_attribute_and_unexplained_or_too_many_hidden_items_are_found() {
        let explained = "// A reason.\n#[doc(hidden)]\npub mod internal;\n";
        for (text, expected) in [
            (explained.repeat(MOST_HIDDEN), None),
            ("/// A reason.\n#[cfg(test)]\n#[doc(hidden)]".into(), None),
            ("// It has no #[path] and no #[doc(hidden)].".into(), None),
            (explained.repeat(MOST_HIDDEN + 1), Some("more than 15")),
            ("// A header.\n\n    #[doc(hidden)]".into(), Some("a.rs:3: give the reason")),
            ("#[cfg_attr(docsrs, doc(hidden))]".into(), Some("a.rs:1: give the reason")),
            ("#[path = \"b.rs\"]\nmod b;".into(), Some("a.rs:1: no #[path]")),
        ] {
            let found = faults(&[("a.rs".into(), text.clone())]);
            assert_eq!(found.len(), usize::from(expected.is_some()), "{text}: {found:?}");
            assert!(found.concat().starts_with(expected.unwrap_or("")), "{text}: {found:?}");
        }
    }
}
