//! Seeded random graphs against the reference interpreter. One that fails is shrunk and printed as a `.wf` file,
//! and the run goes on.

mod draft;
mod generate;
mod shrink;
mod steps;
mod trial;
mod worker;

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;
use std::sync::Mutex;

use generate::{TRYING_DATA, generate};
use trial::{Mode, Tally};
use wavefuse::{Options, RuleSet};
use wavefuse_ir::{DType, Op};
use worker::{Verdict, Worker};

use crate::harness::{Rig, parse, seeded, test_name};

/// One fault can fail thousands of graphs, and shrinking each would take far longer than the run.
const MAX_SHRUNK: usize = 25;
const GRAPHS_PER_WORKER: u64 = 100;
const GRAPHS_PER_REPORT: usize = 500;

pub fn random_graphs(on: &Rig) {
    let check = |text: &str| trial::check(on, text);
    if let Ok(path) = std::env::var("WAVEFUSE_TEST_FILE") {
        check(&std::fs::read_to_string(path).unwrap()).unwrap_or_else(|cause| panic!("{cause}"));
        return;
    }
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().expect(name));
    // Each device has graphs of its own.
    let first = setting("WAVEFUSE_TEST_SEED", seeded(test_name()).u64(..10_000) * 100_000);
    let count = setting("WAVEFUSE_TEST_GRAPHS", if on.is_cpu() { 150 } else { 12 });
    let (tally, failures) = campaign(first..first + count, check);
    assert!(failures.is_empty(), "{tally}, but {} failed:\n\n{}", failures.len(), failures.join("\n"));
    assert!(!tally.is_vacuous(), "too few results were checked: {tally}");
}

/// Checks the graph of each seed, on all cores if there are many. Gives a report of each failure.
fn campaign(seeds: Range<u64>, check: impl Fn(&str) -> Verdict) -> (Tally, Vec<String>) {
    worker::serve(check);
    let (test, count) = (test_name(), seeds.end - seeds.start);
    let cores = std::thread::available_parallelism().unwrap().get();
    let workers = ((count / GRAPHS_PER_WORKER) as usize).clamp(1, cores);
    // `eprintln!` would be hidden until a long run ends.
    let say = |news: String| {
        if count as usize >= GRAPHS_PER_REPORT {
            _ = std::io::stderr().write_all(format!("{test} {seeds:?}: {news}\n").as_bytes());
        }
    };
    let (waiting, tally, failures) =
        (Mutex::new(seeds.clone()), Mutex::new(Tally::default()), Mutex::new(vec![]));
    let work = || {
        let mut worker = Worker::new(&test, workers > 1);
        for seed in std::iter::from_fn(|| waiting.lock().unwrap().next()) {
            let draft = generate(seed);
            match worker.check(&draft.text()) {
                Ok(more) => {
                    let mut tally = tally.lock().unwrap();
                    *tally += more;
                    if tally.graphs.is_multiple_of(GRAPHS_PER_REPORT) {
                        say(format!("so far {tally}"));
                    }
                }
                Err(cause) => {
                    let may_shrink = failures.lock().unwrap().len() < MAX_SHRUNK;
                    let (draft, cause) = match may_shrink {
                        true => shrink::shrink(draft, cause, |smaller| worker.check(&smaller.text()).err()),
                        false => (draft, cause),
                    };
                    let report = format!("WAVEFUSE_TEST_SEED={seed} fails: {cause}\n{}", draft.text());
                    say(report.clone());
                    failures.lock().unwrap().push(report);
                }
            }
        }
    };
    std::thread::scope(|scope| (0..workers).for_each(|_| _ = scope.spawn(work)));
    let (tally, failures) = (tally.into_inner().unwrap(), failures.into_inner().unwrap());
    say(format!("{} failed, {tally}", failures.len()));
    (tally, failures)
}

#[test]
fn no_function_node_or_type_is_left_out() {
    let mut functions = BTreeSet::from_iter(wavefuse_lang::library::names());
    let mut dtypes = BTreeSet::from_iter(DType::ALL);
    let mut kinds = BTreeSet::new();
    for draft in (0..3000).map(generate) {
        draft.values.iter().flat_map(|value| value.words()).for_each(|word| _ = functions.remove(word));
        for (_, node) in parse(&draft.text()).nodes() {
            dtypes.remove(&node.ty.dtype);
            kinds.insert(match node.op {
                Op::Input(_) => 0,
                Op::Const(_) => 1,
                Op::Fill(_) => 2,
                Op::Iota(_) => 3,
                Op::Map(..) => 4,
                Op::View { .. } => 5,
                Op::Reduce { .. } => 6,
                Op::Contract { .. } => 7,
                Op::Gather { .. } => 8,
                Op::Scatter { .. } => 9,
                Op::Scan { .. } => 10,
                Op::Sort { .. } => 11,
            });
        }
        if functions.is_empty() && dtypes.is_empty() && kinds.len() == 12 {
            return;
        }
    }
    panic!("no graph has {functions:?} or {dtypes:?}, and the kinds of node are {kinds:?}");
}

/// Only graphs with GEMMs count, as any data shows a multiply that is fused into an add.
#[test]
fn each_kind_of_data_finds_what_reassociation_breaks() {
    let (default, free) = (Rig::open("cpu"), Options::default().rules(RuleSet::Reassociate));
    let free = default.clone().with(free);
    let mut untried = TRYING_DATA.to_vec();
    for draft in (0..3000).map(generate) {
        let (setup, text) = (&draft.setup, &draft.text());
        if !untried.contains(&setup.data) || setup.mode != Mode::Default || !text.contains(" @ ") {
            continue;
        }
        if trial::check_against(&free, setup, text, text, default.rules()).is_err() {
            trial::check(&default, text).unwrap_or_else(|cause| panic!("{cause}\n{text}"));
            untried.retain(|&data| data != setup.data);
        }
        if untried.is_empty() {
            return;
        }
    }
    panic!("`reassociate` keeps the default's bounds on {untried:?}");
}

#[test]
fn a_crash_is_shrunk_and_the_run_goes_on() {
    let (tally, failures) = campaign(0..6, |text| {
        if parse(text).nodes().any(|(_, node)| matches!(node.op, Op::Reduce { .. })) {
            eprintln!("no reductions here");
            std::process::exit(70);
        }
        Ok(Tally { graphs: 1, ..Tally::default() })
    });
    assert!(!failures.is_empty() && tally.graphs + failures.len() == 6, "{tally}");
    for report in failures {
        let (cause, text) = report.split_once('\n').unwrap();
        assert!(cause.contains("crashes") && cause.contains("no reductions here"), "{report}");
        let is_tiny = parse(text).nodes().all(|(_, node)| node.ty.elements().evaluate_with(&|_| 1) <= 16);
        assert!(is_tiny && text.matches("let ").count() == 1, "{report}");
    }
}
