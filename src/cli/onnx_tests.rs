//! Runs ONNX's test folders: a `model.onnx`, and `test_data_set_N/` with `input_K.pb` and `output_K.pb`.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};
use wavefuse_ir::text::printable;

use super::difference::{Tolerance, first_kernel_that_differs};
use super::execution::{Execution, arguments};
use super::{Failure, deliver_report, deliver_summary, progress};
use crate::graph::onnx::OnnxFile;
use crate::{DType, Device, Error, Options, Tensor, Weights, files};

const MODEL: &str = "model.onnx";
const SETTINGS: &str = "data.json";
const DATA_SET: &str = "test_data_set_";

/// The relative and absolute tolerance of ONNX's own runner, and the least relative one for bf16.
const RTOL: f64 = 1e-3;
const ATOL: f64 = 1e-7;
const BF16_RTOL: f64 = 1.0 / 64.0;

const PASSED: &str = "passed";
/// The model or its data cannot be imported.
const REFUSED: &str = "refused";
const WRONG: &str = "wrong";
/// It was imported, but could not be compiled or run.
const CRASHED: &str = "crashed";

#[derive(Serialize)]
struct Outcome {
    verdict: &'static str,
    cause: Option<String>,
}

impl Outcome {
    fn failed(verdict: &'static str, cause: impl ToString) -> Self {
        Self { verdict, cause: Some(cause.to_string()) }
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self::failed(
            if matches!(error, Error::File { .. } | Error::Input(_)) { REFUSED } else { CRASHED },
            error,
        )
    }
}

/// A folder's `data.json`.
#[derive(Default, Deserialize)]
struct Settings {
    rtol: Option<f64>,
    atol: Option<f64>,
}

struct Runner {
    device: Device,
    options: Options,
    tolerance: Tolerance,
}

/// Runs the test in the folder that is the MODEL, or else each one in the folders within it.
pub fn check(execution: &Execution, tolerance: Tolerance) -> Result<(), Failure> {
    let Execution { model, inputs, input, report, .. } = execution;
    if !(inputs.is_empty() && input.is_empty() && model.dim.is_empty() && model.entry.is_none()) {
        return Err(Failure::Usage(
            "a test folder has its own inputs: drop --inputs, --input, --dim and --entry".into(),
        ));
    }
    let folder = &model.path;
    let tests = tests_in(folder)?;
    if tests.is_empty() {
        return Err(Error::file(folder, format!("neither it nor a folder in it has a {MODEL}")).into());
    }
    let runner =
        Runner { device: execution.open_device()?, options: model.options(Options::default()), tolerance };
    let names = tests.iter().map(|test| test.file_name().unwrap_or(test.as_os_str()).to_string_lossy());
    let outcomes = BTreeMap::from_iter(names.zip(runner.run_all(&tests)));

    let line = |(name, Outcome { verdict, cause }): (_, &Outcome)| match cause {
        Some(cause) => format!("{verdict:7} {}: {cause}\n", printable(name)),
        None => format!("{verdict:7} {}\n", printable(name)),
    };
    let count = |verdict| outcomes.values().filter(|outcome| outcome.verdict == verdict).count();
    let tally = [PASSED, REFUSED, WRONG, CRASHED].map(|verdict| format!("{} {verdict}", count(verdict)));
    let (device, failures) = (runner.device.name(), tests.len() - count(PASSED));
    deliver_summary(
        [report],
        &format!("{}{device}: {}\n", String::from_iter(outcomes.iter().map(line)), tally.join(", ")),
    )?;
    deliver_report(
        report.as_deref(),
        &serde_json::json!({ "device": device, "passed": failures == 0, "tests": outcomes }),
    )?;
    let cause = match outcomes.values().find_map(|outcome| outcome.cause.clone()) {
        None => return Ok(()),
        Some(cause) if tests.len() == 1 => cause,
        Some(_) => format!("{failures} of {} tests did not pass", tests.len()),
    };
    Err(Failure::Tests(cause))
}

impl Runner {
    fn run_all(&self, tests: &[PathBuf]) -> Vec<Outcome> {
        let (next, bar) = (AtomicUsize::new(0), progress::bar("running tests", tests.len()));
        let outcomes = Vec::from_iter(tests.iter().map(|_| OnceLock::new()));
        let work = || {
            while let Some((test, slot)) =
                tests.iter().zip(&outcomes).nth(next.fetch_add(1, Ordering::Relaxed))
            {
                slot.get_or_init(|| match catch_unwind(AssertUnwindSafe(|| self.run(test))) {
                    Ok(result) => result.err().unwrap_or(Outcome { verdict: PASSED, cause: None }),
                    Err(_) => Outcome::failed(CRASHED, "wavefuse panicked"),
                });
                bar.inc(1);
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(tests.len());
        std::thread::scope(|scope| {
            (1..threads).for_each(|_| drop(scope.spawn(work)));
            work();
        });
        outcomes.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    fn run(&self, folder: &Path) -> Result<(), Outcome> {
        let path = folder.join(MODEL);
        let (file, settings) = (OnnxFile::open(&path)?, settings(&folder.join(SETTINGS))?);
        let data_sets = subfolders(folder, DATA_SET)?;
        if data_sets.is_empty() {
            return Err(Error::file(folder, format!("it has no {DATA_SET}0")).into());
        }
        data_sets.iter().try_for_each(|data_set| self.run_data_set(&file, data_set, &settings))
    }

    fn run_data_set(&self, file: &OnnxFile, data_set: &Path, settings: &Settings) -> Result<(), Outcome> {
        let import = |inputs: &Weights| file.import(&Default::default(), inputs);
        // If a tensor cannot be read, the model's own obstacles say more.
        let inputs =
            inputs(file, data_set).map_err(|error| import(&Weights::new()).err().unwrap_or(error))?;
        let (graph, stored) = (import(&inputs)?, tensors(data_set, "output")?);
        let model = self.device.compile_with(&graph, &inputs, &self.options)?;
        let found = model.run(arguments(&model, &inputs)?)?;
        if found.len() != stored.len() {
            let cause = format!("it has {} outputs, but the model has {}", stored.len(), found.len());
            return Err(Error::file(data_set, cause).into());
        }
        for ((output, found), (_, stored)) in model.outputs().iter().zip(&found).zip(&stored) {
            let least = if found.dtype() == DType::BF16 { BF16_RTOL } else { 0.0 };
            let tolerance = Tolerance {
                rtol: self.tolerance.rtol.or(Some(settings.rtol.unwrap_or(RTOL).max(least))),
                atol: self.tolerance.atol.or(settings.atol).or(Some(ATOL)),
            };
            let what = printable(format!(
                "`{}` in {}",
                output.name(),
                data_set.file_name().unwrap_or_default().display()
            ));
            if (found.dtype(), found.shape()) != (stored.dtype(), stored.shape()) {
                return Err(Outcome::failed(
                    WRONG,
                    format!("{what} is {:?}, not {:?}", found.view(), stored.view()),
                ));
            }
            let difference = tolerance.compare(found, stored);
            if difference.wrong_elements > 0 {
                let origin =
                    match first_kernel_that_differs(&model, &graph, &self.options, &inputs, self.tolerance) {
                        Ok(Some(culprit)) => culprit.to_string(),
                        Ok(None) => "no kernel differs from the reference interpreter".into(),
                        Err(error) => error.to_string(),
                    };
                return Err(Outcome::failed(WRONG, format!("{what}: {difference}; {origin}")));
            }
        }
        Ok(())
    }
}

/// The folders within `folder` whose names start with `prefix`, in order.
fn subfolders(folder: &Path, prefix: &str) -> Result<Vec<PathBuf>, Error> {
    let mut paths = files::list(folder)?;
    paths.retain(|path| {
        path.file_name().unwrap_or_default().to_string_lossy().starts_with(prefix) && path.is_dir()
    });
    Ok(paths)
}

/// The folder if it is a test, or else the tests within it.
fn tests_in(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut tests = if folder.join(MODEL).exists() { vec![folder.into()] } else { subfolders(folder, "")? };
    tests.retain(|test| test.join(MODEL).exists());
    Ok(tests)
}

/// The files of the tests in a folder, short of their models' external data.
pub fn files_read(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for test in tests_in(folder).unwrap_or_default() {
        paths.extend([test.join(MODEL), test.join(SETTINGS)]);
        for data_set in subfolders(&test, DATA_SET).unwrap_or_default() {
            paths.extend(["input", "output"].into_iter().flat_map(|kind| tensor_files(&data_set, kind)));
        }
    }
    paths
}

fn settings(path: &Path) -> Result<Settings, Error> {
    if !path.exists() {
        return Ok(Settings::default());
    }
    files::read_json(path, "file of tolerances")
}

/// `KIND_0.pb`, `KIND_1.pb` and so on.
fn tensor_files(data_set: &Path, kind: &str) -> impl Iterator<Item = PathBuf> {
    (0..).map(move |number| data_set.join(format!("{kind}_{number}.pb"))).take_while(|path| path.exists())
}

/// The tensors in those files, with the names that they have there.
fn tensors(data_set: &Path, kind: &str) -> Result<Vec<(String, Tensor)>, Error> {
    let read = |path: PathBuf| wavefuse_onnx::read_tensor(&path).map_err(|cause| Error::file(&path, cause));
    tensor_files(data_set, kind).map(read).collect()
}

/// The files go by the inputs' names if all have one, and else by the order of those without an initializer.
fn inputs(file: &OnnxFile, data_set: &Path) -> Result<Weights, Error> {
    let tensors = tensors(data_set, "input")?;
    if tensors.iter().all(|(name, _)| file.model.inputs().any(|(input, _)| input == name)) {
        return Ok(tensors.into_iter().collect());
    }
    let names = file.model.inputs().filter(|(_, has_default)| !has_default).map(|(name, _)| name);
    Ok(names.zip(tensors.into_iter().map(|(_, tensor)| tensor)).collect())
}
