//! mdBook shows an empty block for a missing anchor, and succeeds.

use super::text::between;

/// The includes of a page that do not give a whole file, or the lines between a pair of anchors.
pub(super) fn check(page: &str, open: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let fault = |include: &str| {
        let mut parts = include.trim().splitn(2, ':');
        let path = parts.next()?;
        let Some(code) = open(path) else { return Some(format!("{path} does not exist")) };
        let anchor = parts.next()?;
        let marks = ["ANCHOR", "ANCHOR_END"].map(|mark| format!("{mark}: {anchor}"));
        let missing = marks.iter().find(|it| !code.lines().any(|line| line.ends_with(*it)))?;
        Some(format!("{path} has no line `{missing}`"))
    };
    between(page, "{{#include ", "}}").filter_map(fault).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_missing_file_or_anchor_is_found() {
        let code = "// ANCHOR: whole\n// ANCHOR_END: whole\n// ANCHOR: open\n";
        for (include, faults) in
            [("a.rs", 0), ("a.rs:whole", 0), ("a.rs:who", 1), ("a.rs:open", 1), ("b.rs", 1)]
        {
            let page = format!("{{{{#include {include}}}}}");
            let found = super::check(&page, |path| (path == "a.rs").then(|| code.into()));
            assert_eq!(found.len(), faults, "{include}");
        }
    }
}
