//! For each `NAME.json` that is given, writes its public items to `NAME.txt`, sorted, one to a line.

use std::{collections::HashSet, env, error::Error, fs, path::PathBuf};

/// Auto traits other than `Send` and `Sync`, and the like. They follow from private fields.
const UNPROMISED: &[&str] =
    &["Freeze", "RefUnwindSafe", "StructuralPartialEq", "Unpin", "UnsafeUnpin", "UnwindSafe"];

fn main() -> Result<(), Box<dyn Error>> {
    for json in env::args_os().skip(1).map(PathBuf::from) {
        let api = public_api::Builder::from_rustdoc_json(&json).omit_blanket_impls(true).build()?;
        let is_trait_impl = |line: &str| line.starts_with("impl") && line.contains(" for ");
        let trait_impls: HashSet<_> =
            api.items().filter(|it| is_trait_impl(&it.to_string())).map(|it| it.id()).collect();
        let mut text = String::new();
        for item in api.items() {
            let line = item.to_string();
            // The trait already fixes the signatures of an implementation's methods.
            let is_implied = item.parent_id().is_some_and(|id| trait_impls.contains(&id))
                && !line.starts_with("pub type");
            if !is_implied && !UNPROMISED.iter().any(|it| line.contains(&format!("::{it} for "))) {
                text += &line;
                text += "\n";
            }
        }
        fs::write(json.with_extension("txt"), text)?;
    }
    Ok(())
}
