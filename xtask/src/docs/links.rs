//! Follows links to files and headings. Links to other sites are not followed.

use super::text::between;

/// The broken links in the content of a built page.
pub(super) fn check_page(html: &str, open: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let content: String = between(html, "<main>", "</main>").collect();
    if content.is_empty() {
        return vec!["the built page has no <main>".into()];
    }
    let open = |path: &str| if path.is_empty() { Some(html.into()) } else { open(path) };
    let links = between(&content, "<a href=\"", "\"").chain(between(&content, "<img src=\"", "\""));
    links.filter_map(|link| fault(link, open)).collect()
}

/// The broken inline links of a Markdown file outside the book.
pub(super) fn check_markdown(text: &str, open: impl Fn(&str) -> Option<String>) -> Vec<String> {
    between(text, "](", ")").filter_map(|link| fault(link, &open)).collect()
}

fn fault(link: &str, open: impl Fn(&str) -> Option<String>) -> Option<String> {
    if link.contains("://") {
        return None;
    }
    let (path, heading) = link.split_once('#').unwrap_or((link, ""));
    if path.starts_with('/') || path.contains("..") {
        return Some(format!("{link} leads out of what is published"));
    }
    let Some(html) = open(path) else { return Some(format!("{link} leads to no file")) };
    let is_there = heading.is_empty() || html.contains(&format!(" id=\"{heading}\""));
    (!is_there).then(|| format!("{link} leads to no heading"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_link_must_reach_a_file_and_a_heading_in_the_book() {
        let open = |path: &str| path.ends_with("a.html").then(|| r#"<h2 id="there">"#.into());
        for (link, faults) in [
            ("a.html#there", 0),
            ("#here", 0),
            ("https://example.com/b.html", 0),
            ("a.html#here", 1),
            ("#there", 1),
            ("b.html", 1),
            ("../a.html", 1),
        ] {
            let page = format!(r#"<main><h2 id="here"><a href="{link}"></main>"#);
            assert_eq!(super::check_page(&page, open).len(), faults, "{link}");
        }
    }
}
