//! Each folder of a crate imports only those that are listed before it, so that it can be read without the rest.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// The folders of each crate, in order. They may all import the other files at the top of the crate.
const CRATES: &[(&str, &[&str])] = &[
    ("compiler/src", &["kernel", "codegen", "formula", "schedule", "fuse", "optimize"]),
    ("runtime/src", &["replace", "device", "memory", "blas", "plan", "tune", "execute", "diagnosis"]),
];
/// Files at the top of a crate that put its folders together, so that no folder may import them.
const ABOVE_ALL: &[&str] = &["notes", "lower", "pipeline", "emit", "explain", "fingerprint"];

fn entries(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match path.is_dir() {
        true => entries(path).iter().flat_map(|entry| rust_files(entry)).collect(),
        false => Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then(|| path.into())),
    }
}

fn is_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The names at the top of the crate that a module refers to, outside comments. `depth` is how many modules below
/// the top it is, and so how many `super`s lead there.
fn top_level_names(source: &str, depth: usize) -> BTreeSet<String> {
    let code =
        String::from_iter(source.lines().map(|line| line.split("//").next().unwrap().to_owned() + " "));
    // The `super` of an inline test module is the file's own module.
    let before_tests = code.split("mod tests {").next().unwrap();
    let mut names = BTreeSet::new();
    for (text, prefix) in [(&*code, "crate::".into()), (before_tests, "super::".repeat(depth))] {
        for (start, _) in text.match_indices(&prefix) {
            // Of `{a::{b, c}, d}`, the names are `a` and `d`.
            let (mut rest, mut braces) = (&text[start + prefix.len()..], 0);
            loop {
                if braces == 0 && rest.starts_with('{') {
                    (rest, braces) = (&rest[1..], 1);
                }
                names.insert(rest.trim_start().chars().take_while(|&letter| is_name(letter)).collect());
                let next = rest.find(|letter| {
                    braces += i32::from(letter == '{' && braces > 0) - i32::from(letter == '}');
                    braces <= 0 || braces == 1 && letter == ','
                });
                match next {
                    Some(comma) if braces == 1 => rest = &rest[comma + 1..],
                    _ => break,
                }
            }
        }
    }
    names
}

/// The folder itself, and the names that the crate's `lib.rs` re-exports from it.
fn names_of(folder: &str, library: &str) -> Vec<String> {
    let statements = library.split(';').filter_map(|it| Some(it.split_once(&format!("use {folder}::"))?.1));
    let items = statements
        .flat_map(|it| it.split(','))
        .filter_map(|item| item.split(|letter| !is_name(letter)).rfind(|word| !word.is_empty()));
    items.chain([folder]).map(String::from).collect()
}

#[test]
fn each_folder_imports_only_those_before_it() {
    let mut faults = Vec::new();
    for (source, folders) in CRATES {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
        let found = entries(&source).into_iter().filter(|entry| entry.is_dir());
        let listed = folders.iter().map(|folder| source.join(folder));
        assert_eq!(BTreeSet::from_iter(found), BTreeSet::from_iter(listed), "each folder must be listed");

        let library = fs::read_to_string(source.join("lib.rs")).unwrap();
        for (position, folder) in folders.iter().enumerate() {
            let later = folders[position + 1..].iter().chain(ABOVE_ALL);
            let later = Vec::from_iter(later.flat_map(|it| names_of(it, &library)));
            for file in rust_files(&source.join(folder)) {
                let path = file.strip_prefix(&source).unwrap();
                // The math functions can only be tested by compiling and running them.
                if path.starts_with("kernel/math/tests") {
                    continue;
                }
                let parts = path.components().count();
                let depth = parts - usize::from(file.ends_with("mod.rs"));
                let names = top_level_names(&fs::read_to_string(&file).unwrap(), depth);
                let imported = later.iter().filter(|&name| names.contains(name));
                faults.extend(imported.map(|name| format!("{} imports `{name}`", file.display())));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_way_to_import_is_seen() {
    let source = "
        use crate::a::b;
        use crate::{c::{d, e}, F};
        use super::super::g; // Not crate::h.
        use super::i;
        fn j() { crate::k::l(m, n) }
        mod tests { use super::super::o; }";
    assert_eq!(Vec::from_iter(top_level_names(source, 2)), ["F", "a", "c", "g", "k"]);
    assert_eq!(names_of("a", "pub use a::{B, c::D};\npub use e::F;"), ["B", "D", "a"]);
}
