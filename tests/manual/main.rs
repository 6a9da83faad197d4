//! Runs the examples of the manual, and checks its links and paths. docs/testing.md says how blocks are marked.
//!
//! The blocks of a page run in order in one folder, as a reader would run them, so each page is one test. Each
//! block that cannot run here is a test of its own, which counts as ignored.

mod folder;
mod output;
mod page;
mod programs;
mod references;

use std::path::Path;
use std::process::ExitCode;

use libtest_mimic::{Completion, Trial};
use wavefuse::{Graph, Options, Program};

use crate::folder::Folder;
use crate::page::{Block, Mark, Page};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn main() -> ExitCode {
    if let Some(status) = programs::run_if_asked() {
        return status;
    }
    let mut trials = vec![
        Trial::test("wrong_output_is_found", || Ok(output::finds_wrong_output()?)),
        Trial::test("an_unmarked_block_fails", || Ok(unmarked_blocks_fail()?)),
    ];
    for page in Page::all() {
        for block in &page.blocks {
            let Some(Mark::Skip(reason)) = block.mark.clone() else { continue };
            let (name, block) = (format!("skipped::{}:{}", page.path, block.line), block.clone());
            trials.push(Trial::ignorable_test(name, move || {
                check_skipped(&block)?;
                Ok(Completion::ignored_with(reason))
            }));
        }
        let copy = page.clone();
        trials.push(Trial::test(format!("references::{}", page.path), move || Ok(references::check(&copy)?)));
        if page.blocks.iter().any(|block| !matches!(block.mark, Some(Mark::Skip(_)))) {
            trials.push(Trial::test(format!("examples::{}", page.path), move || Ok(run_page(&page)?)));
        }
    }
    test_support::runner::run(|_| trials)
}

fn run_page(page: &Page) -> Result<(), String> {
    let folder = Folder::with_example_files();
    let mut latest_output = String::new();
    for block in &page.blocks {
        latest_output = run_block(page, block, &folder, &latest_output)
            .map_err(|cause| format!("{}:{}: {cause}", page.path, block.line))?;
    }
    Ok(())
}

/// Gives what the block printed, which the next one may show.
fn run_block(page: &Page, block: &Block, folder: &Folder, latest_output: &str) -> Result<String, String> {
    let text = block.text.as_str();
    match (block.language.as_str(), &block.mark) {
        (_, Some(Mark::Skip(_))) => {}
        (_, Some(Mark::Excerpt(path))) => is_excerpt(text, path)?,
        (_, Some(Mark::InputOf(script))) => return folder.run(script, text),
        ("text", Some(Mark::Output)) => output::compare(text, latest_output)?,
        ("text", Some(Mark::OutputOf(script))) => output::compare(text, &folder.run(script, "")?)?,
        ("wf", None) => compile(text)?,
        // A file may have several entries, or a mistake on purpose. The commands that follow it tell.
        ("wf", Some(Mark::File(name))) => folder.write(name, text),
        ("sh", None) => return folder.run(text, ""),
        ("console", None) => run_session(text, folder, output::compare)?,
        ("console", Some(Mark::NumbersVary)) => run_session(text, folder, output::compare_words)?,
        ("rust", None) => is_doctest(page)?,
        ("rust,no_run", None) => return programs::run(text, folder),
        // This is a figure.
        ("text", None)
            if !text.lines().any(|line| line.starts_with("$ ") || line.starts_with("wavefuse ")) => {}
        (language, _) => return Err(format!("nothing runs this `{language}` block; see docs/testing.md")),
    }
    Ok(String::new())
}

/// Runs each line that starts with `$`, and holds its output against the lines that follow.
fn run_session(
    session: &str,
    folder: &Folder,
    compare: fn(&str, &str) -> Result<(), String>,
) -> Result<(), String> {
    let session = session.strip_prefix("$ ").ok_or("a session starts with `$ `")?;
    for exchange in session.split("\n$ ") {
        let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
        // A command that is shown with an error must fail, and any other must succeed.
        let fails = shown.lines().any(|line| line.starts_with("error: "));
        compare(shown, &folder.run(&format!("{}{command}", if fails { "! " } else { "" }), "")?)?;
    }
    Ok(())
}

fn compile(source: &str) -> Result<(), String> {
    let program = Graph::parse(source, None)
        .and_then(|graph| Program::compile(&graph, &["cpu", "gfx1152"], &Options::default()));
    program.map(drop).map_err(|error| error.to_string())
}

fn is_doctest(page: &Page) -> Result<(), String> {
    match include_str!("../../src/lib.rs").contains(&format!("include_str!(\"../{}\")", page.path)) {
        true => Ok(()),
        false => Err("src/lib.rs does not include this page among its doctests".into()),
    }
}

fn is_excerpt(text: &str, path: &str) -> Result<(), String> {
    let source =
        std::fs::read_to_string(Path::new(ROOT).join(path)).map_err(|error| format!("{path}: {error}"))?;
    output::compare(&format!("...\n{text}..."), &source)
}

/// Checks what can be checked without running the block: the shell's syntax, and the command's arguments.
fn check_skipped(block: &Block) -> Result<(), String> {
    if block.language != "sh" {
        return Ok(());
    }
    let folder = Folder::empty();
    folder.run("bash -n", &block.text)?;
    for line in block.text.replace("\\\n", " ").lines().filter(|line| line.starts_with("wavefuse ")) {
        // In an empty folder, a command with right arguments soon ends with the status 1. Wrong ones give 2.
        folder.run(&format!("{{ {line}\n}} || (($? == 1))"), "")?;
    }
    Ok(())
}

fn unmarked_blocks_fail() -> Result<(), String> {
    for block in
        ["python\nprint(1)", "text\n$ wavefuse doctor", "sh\nwavefuse run --nothing", "rust\nlet x = 1;"]
    {
        if run_page(&Page::parse("docs/new.md", &format!("```{block}\n```\n"))).is_ok() {
            return Err(format!("this block passed: {block}"));
        }
    }
    let skipped = Page::parse("docs/new.md", "<!-- skip: why -->\n```sh\nwavefuse run --nothing\n```\n");
    match check_skipped(&skipped.blocks[0]) {
        Ok(()) => Err("a skipped block with wrong arguments passed".into()),
        Err(_) => Ok(()),
    }
}
