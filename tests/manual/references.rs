//! Checks that what a page refers to exists: the files and headings of its links, and the paths that it names.

use std::path::Path;

use crate::ROOT;
use crate::page::Page;

/// A word that starts with one of these is a path in the checkout.
const FOLDERS: [&str; 10] = [
    ".ci/",
    "benches/",
    "compiler/",
    "docs/",
    "ir/",
    "lang-examples/",
    "runtime/",
    "scripts/",
    "src/",
    "tests/",
];

pub fn check(page: &Page) -> Result<(), String> {
    let mut missing =
        Vec::from_iter(page.links.iter().map(String::as_str).filter(|link| !leads_somewhere(page, link)));
    let scripts = page.blocks.iter().filter(|block| block.language == "sh").map(|block| &block.text);
    for code in page.code_spans.iter().chain(scripts) {
        let words = Vec::from_iter(code.split_whitespace());
        for (position, &word) in words.iter().enumerate() {
            let is_there = match words[..position] {
                [.., "--features"] => true,
                [.., "--test"] => is_target("tests", word),
                [.., "--bench"] => is_target("benches", word),
                _ => !FOLDERS.iter().any(|folder| word.starts_with(folder)) || exists(word),
            };
            if !is_there {
                missing.push(word);
            }
        }
    }
    if missing.is_empty() {
        Ok(())
    } else {
        Err(format!("{} refers to what is not there: {missing:?}", page.path))
    }
}

fn exists(path: &str) -> bool {
    Path::new(ROOT).join(path).exists()
}

/// Whether the root package has this test or benchmark.
fn is_target(folder: &str, name: &str) -> bool {
    exists(&format!("{folder}/{name}.rs")) || exists(&format!("{folder}/{name}/main.rs"))
}

fn leads_somewhere(page: &Page, link: &str) -> bool {
    if link.starts_with("https://") {
        return true;
    }
    let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
    let path = match file {
        "" => page.path.clone(),
        _ => Path::new(&page.path).with_file_name(file).display().to_string(),
    };
    exists(&path)
        && (fragment.is_empty() || Page::open(&path).headings.iter().any(|it| anchor(it) == fragment))
}

/// The name by which GitHub links to a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|&letter| letter.is_alphanumeric() || " -_".contains(letter));
    String::from_iter(kept).to_lowercase().replace(' ', "-")
}
