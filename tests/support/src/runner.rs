//! Runs tests as Rust's own harness does, but lets a test find at run time that it must be skipped. It is then
//! counted as ignored, where Rust's harness could only count it as passed. Output is not captured.
//!
//! A test program that uses this has `harness = false` in `Cargo.toml`, and these lines in its root:
//!
//! ```ignore
//! #[macro_use]
//! extern crate test_macros; // Replaces `#[test]` in every module.
//! use test_support::runner::main;
//! ```

use std::cell::Cell;
use std::fmt::Display;
use std::process::ExitCode;

use clap::Parser;
pub use inventory::submit;
use libtest_mimic::{Arguments, Completion, Failed, Trial};

/// What `#[test]` registers.
pub struct Test {
    /// The function's path, which starts with its crate.
    pub path: &'static str,
    pub why_ignored: Option<&'static str>,
    pub run: fn() -> ExitCode,
}

inventory::collect!(Test);

thread_local! {
    static WHY_SKIPPED: Cell<Option<String>> = const { Cell::new(None) };
}

/// The GPU of this kind, `cuda` or `hip`, if it could be opened. If not, the test that calls this is skipped and
/// should return; it fails instead if `WAVEFUSE_TEST_REQUIRE` lists the kind.
pub fn gpu_or_skip<T>(kind: &str, opened: Result<T, impl Display>) -> Option<T> {
    if let Err(error) = &opened {
        let required = std::env::var("WAVEFUSE_TEST_REQUIRE").unwrap_or_default();
        assert!(!required.split(',').any(|name| name.trim() == kind), "{kind} is required, but {error}");
        WHY_SKIPPED.set(Some(format!("there is no {kind} device")));
    }
    opened.ok()
}

#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    arguments: Arguments,
    /// Further filters. A test runs if it matches any.
    more_filters: Vec<String>,
}

/// Runs the tests that the command line selects.
pub fn main() -> ExitCode {
    run(|runs_ignored| {
        let mut trials = Vec::from_iter(inventory::iter::<Test>().map(|test| test.trial(runs_ignored)));
        trials.sort_by(|a, b| a.name().cmp(b.name()));
        trials
    })
}

/// As [`main`], for a program that makes its tests at run time. `trials` is told whether ignored ones are to run.
pub fn run(trials: impl FnOnce(bool) -> Vec<Trial>) -> ExitCode {
    let CommandLine { mut arguments, more_filters } = CommandLine::parse();
    let trials = trials(arguments.ignored || arguments.include_ignored);
    if !more_filters.is_empty() {
        // libtest-mimic takes one filter, but any number of names to skip.
        let filters = arguments.filter.take().into_iter().chain(more_filters);
        let each =
            Vec::from_iter(filters.map(|filter| Arguments { filter: Some(filter), ..arguments.clone() }));
        let unwanted = trials.iter().filter(|trial| each.iter().all(|one| one.is_filtered_out(trial)));
        arguments.skip = unwanted.map(|trial| trial.name().into()).collect();
        arguments.exact = true;
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

impl Test {
    fn name(&self) -> &'static str {
        self.path.split_once("::").expect("a path starts with its crate").1
    }

    fn trial(&'static self, runs_ignored: bool) -> Trial {
        match self.why_ignored {
            // libtest-mimic's flag has no room for the reason.
            Some(reason) if !runs_ignored => {
                Trial::ignorable_test(self.name(), move || Ok(Completion::ignored_with(reason)))
            }
            why => Trial::ignorable_test(self.name(), || self.complete()).with_ignored_flag(why.is_some()),
        }
    }

    /// As in Rust's harness, a test has a thread of its own, which bears its name.
    fn complete(&self) -> Result<Completion, Failed> {
        let run = self.run;
        let thread = std::thread::Builder::new().name(self.name().into());
        match thread.spawn(move || (run(), WHY_SKIPPED.take()))?.join() {
            Ok((status, _)) if status != ExitCode::SUCCESS => Err("it returned an error".into()),
            Ok((_, Some(reason))) => Ok(Completion::ignored_with(reason)),
            Ok((_, None)) => Ok(Completion::Completed),
            Err(panic) => std::panic::resume_unwind(panic),
        }
    }
}
