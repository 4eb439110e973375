//! Builds the manual, and checks what mdBook lets pass.

mod includes;
mod links;
mod text;

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};

use crate::cargo;

pub(crate) fn run(args: &[&str]) -> Result<()> {
    ensure!(args.is_empty(), "usage: cargo xtask docs");
    let root = cargo::root();
    let status = Command::new("mdbook").arg("build").arg(root.join("docs")).status().context(
        "cannot run mdbook; get version 0.5 from conda-forge, or by `cargo install --locked mdbook`",
    )?;
    ensure!(status.success(), "`mdbook build` failed ({status})");

    let (source, book) = (root.join("docs/src"), root.join("target/book"));
    let mut faults = Vec::new();
    for page in pages(&source)?.iter().filter(|page| *page != "SUMMARY.md") {
        let text = fs::read_to_string(source.join(page))?;
        let mut found = includes::check(&text, |path| read(&source, path));
        match read(&book, &page.replace(".md", ".html")) {
            Some(html) => found.extend(links::check_page(&html, |path| read(&book, path))),
            None => found.push("it is not listed in SUMMARY.md".into()),
        }
        faults.extend(found.iter().map(|fault| format!("docs/src/{page}: {fault}")));
    }
    for page in pages(root)? {
        let open = |path: &str| match path.strip_prefix("docs/src/") {
            Some(page) => read(&book, &page.replace(".md", ".html")),
            None => root.join(path).exists().then(String::new),
        };
        let found = links::check_markdown(&fs::read_to_string(root.join(&page))?, open);
        faults.extend(found.iter().map(|fault| format!("{page}: {fault}")));
    }
    ensure!(faults.is_empty(), "the manual has faults:\n  {}", faults.join("\n  "));
    println!("The manual is in {}", book.join("index.html").display());
    Ok(())
}

fn pages(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        names.extend(entry?.file_name().into_string().ok().filter(|name| name.ends_with(".md")));
    }
    names.sort();
    Ok(names)
}

fn read(folder: &Path, path: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(folder.join(path)).ok()?).into_owned())
}
