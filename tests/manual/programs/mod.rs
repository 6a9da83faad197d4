//! The manual's Rust programs that need the files of their page, and so cannot run as doctests.
//!
//! Each is a module here, with the same text as its block. It runs in a child process, which is this test
//! program again, so that it can have the page's folder as its working directory.

mod ahead_of_time;
mod tutorial;

use std::process::{Command, ExitCode, Termination};

use crate::folder::Folder;

/// Tells the child the number of its program.
const VARIABLE: &str = "WAVEFUSE_TEST_MANUAL_PROGRAM";

type Main = fn() -> ExitCode;

const PROGRAMS: [(&str, Main); 2] = [
    (include_str!("ahead_of_time.rs"), || ahead_of_time::main().report()),
    (include_str!("tutorial.rs"), || tutorial::main().report()),
];

/// Runs the program with this text, and gives what it prints.
pub fn run(text: &str, folder: &Folder) -> Result<String, String> {
    let number = PROGRAMS.iter().position(|(source, _)| source.replace("pub fn main", "fn main") == text);
    let number = number.ok_or("no file in tests/manual/programs has this text")?;
    folder.output(Command::new(std::env::current_exe().unwrap()).env(VARIABLE, number.to_string()))
}

/// In the child, runs its program.
pub fn run_if_asked() -> Option<ExitCode> {
    let number: usize = std::env::var(VARIABLE).ok()?.parse().unwrap();
    Some(PROGRAMS[number].1())
}
