//! Runs ONNX's test folders: a `model.onnx`, and `test_data_set_N/` with `input_K.pb` and `output_K.pb`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Deserialize;

use super::{deliver, progress, run};
use crate::graph::onnx::OnnxFile;
use crate::{DType, Device, Error, Options, Tensor, Weights, files};

const MODEL: &str = "model.onnx";
const DATA_SET: &str = "test_data_set_";

/// Why a test did not pass, and the details.
enum Verdict {
    /// The model or its data cannot be imported.
    Refused(Error),
    Wrong(String),
    /// It was imported, but could not be compiled or run.
    Crashed(String),
}

impl Verdict {
    const NAMES: [&str; 3] = ["refused", "wrong", "crashed"];

    fn describe(&self) -> (&'static str, String) {
        match self {
            Verdict::Refused(error) => (Self::NAMES[0], error.to_string()),
            Verdict::Wrong(difference) => (Self::NAMES[1], difference.clone()),
            Verdict::Crashed(cause) => (Self::NAMES[2], cause.clone()),
        }
    }
}

/// A folder's `data.json`. The defaults are those of ONNX's own runner.
#[derive(Deserialize)]
#[serde(default)]
struct Tolerance {
    rtol: f64,
    atol: f64,
}

impl Default for Tolerance {
    fn default() -> Self {
        Self { rtol: 1e-3, atol: 1e-7 }
    }
}

/// Runs the test in `folder`, or else each one in the folders within it, and succeeds if all pass.
pub fn check(folder: &Path, device: &Device, options: &Options) -> Result<(), Error> {
    let mut tests = if folder.join(MODEL).exists() { vec![folder.into()] } else { entries(folder, "")? };
    tests.retain(|test| test.join(MODEL).exists());
    if tests.is_empty() {
        return Err(Error::file(folder, format!("neither it nor a folder in it has a {MODEL}")));
    }
    let (mut lines, mut failures) = (String::new(), Vec::new());
    for (test, outcome) in tests.iter().zip(run_all(&tests, device, options)) {
        let name = test.file_name().unwrap_or(test.as_os_str()).display();
        lines += &match outcome.map_err(|verdict| verdict.describe()) {
            Ok(()) => format!("passed  {name}\n"),
            Err((verdict, details)) => {
                failures.push(verdict);
                format!("{verdict:7} {name}: {details}\n")
            }
        };
    }
    let counts =
        Verdict::NAMES.map(|name| format!("{} {name}", failures.iter().filter(|it| **it == name).count()));
    lines += &format!("{}: {} passed, {}\n", device.name(), tests.len() - failures.len(), counts.join(", "));
    deliver(Path::new("-"), lines.as_bytes())?;
    match failures.len() {
        0 => Ok(()),
        count => Err(Error::Run(format!("{count} of {} tests did not pass", tests.len()))),
    }
}

fn run_all(tests: &[PathBuf], device: &Device, options: &Options) -> Vec<Result<(), Verdict>> {
    let (next, bar) = (AtomicUsize::new(0), progress::bar("running tests", tests.len()));
    let outcomes = Vec::from_iter(tests.iter().map(|_| OnceLock::new()));
    let work = || {
        while let Some((test, outcome)) =
            tests.iter().zip(&outcomes).nth(next.fetch_add(1, Ordering::Relaxed))
        {
            let result = catch_unwind(AssertUnwindSafe(|| run_test(test, device, options)));
            outcome
                .get_or_init(|| result.unwrap_or_else(|_| Err(Verdict::Crashed("wavefuse panicked".into()))));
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

fn run_test(folder: &Path, device: &Device, options: &Options) -> Result<(), Verdict> {
    let path = folder.join(MODEL);
    let file = OnnxFile::open(&path).map_err(Verdict::Refused)?;
    let tolerance = tolerance(&folder.join("data.json")).map_err(Verdict::Refused)?;
    let data_sets = entries(folder, DATA_SET).map_err(Verdict::Refused)?;
    if data_sets.is_empty() {
        return Err(Verdict::Refused(Error::file(folder, format!("it has no {DATA_SET}0"))));
    }
    for data_set in data_sets {
        // If a tensor cannot be read, the model's own obstacles say more.
        let refused = |error| {
            Verdict::Refused(file.import(&Default::default(), &Weights::new()).err().unwrap_or(error))
        };
        let inputs = inputs(&file, &data_set).map_err(refused)?;
        let graph = file.import(&Default::default(), &inputs).map_err(Verdict::Refused)?;
        let expected = tensors(&data_set, "output").map_err(Verdict::Refused)?;
        let failed = |error| match error {
            Error::Input(_) => Verdict::Refused(error),
            _ => Verdict::Crashed(error.to_string()),
        };
        let model = device.compile_with(&graph, &inputs, options).map_err(failed)?;
        let found =
            run::arguments(&model, &inputs).and_then(|arguments| model.run(arguments)).map_err(failed)?;
        if found.len() != expected.len() {
            let cause = format!("it has {} outputs, but the model has {}", expected.len(), found.len());
            return Err(Verdict::Refused(Error::file(&data_set, cause)));
        }
        for ((output, found), (_, expected)) in model.outputs().iter().zip(&found).zip(&expected) {
            if let Some(difference) = difference(found, expected, &tolerance) {
                let data_set = data_set.file_name().unwrap_or_default().display();
                return Err(Verdict::Wrong(format!("`{}` in {data_set} {difference}", output.name())));
            }
        }
    }
    Ok(())
}

/// What a folder holds whose name starts with `prefix`, in order.
fn entries(folder: &Path, prefix: &str) -> Result<Vec<PathBuf>, Error> {
    let listed = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let listed = listed.map_err(|error| Error::file(folder, error))?.into_iter();
    let chosen = listed.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths = Vec::from_iter(chosen.map(|entry| entry.path()).filter(|path| path.is_dir()));
    paths.sort();
    Ok(paths)
}

fn tolerance(path: &Path) -> Result<Tolerance, Error> {
    if !path.exists() {
        return Ok(Tolerance::default());
    }
    serde_json::from_slice(&files::map(path)?).map_err(|error| Error::file(path, error))
}

/// The tensors in `KIND_0.pb`, `KIND_1.pb` and so on, with the names that they have there.
fn tensors(data_set: &Path, kind: &str) -> Result<Vec<(String, Tensor)>, Error> {
    let paths =
        (0..).map(|number| data_set.join(format!("{kind}_{number}.pb"))).take_while(|path| path.exists());
    paths.map(|path| wavefuse_onnx::read_tensor(&path).map_err(|cause| Error::file(&path, cause))).collect()
}

/// The files go by the inputs' names if all have one, and else by the order of those without an initializer.
fn inputs(file: &OnnxFile<'_>, data_set: &Path) -> Result<Weights, Error> {
    let tensors = tensors(data_set, "input")?;
    if tensors.iter().all(|(name, _)| file.model.inputs().any(|(input, _)| input == name)) {
        return Ok(tensors.into_iter().collect());
    }
    let names = file.model.inputs().filter(|(_, has_default)| !has_default).map(|(name, _)| name);
    Ok(names.zip(tensors.into_iter().map(|(_, tensor)| tensor)).collect())
}

/// How `found` differs from `expected`, if it does. Integers must be equal.
fn difference(found: &Tensor, expected: &Tensor, Tolerance { rtol, atol }: &Tolerance) -> Option<String> {
    if (found.dtype(), found.shape()) != (expected.dtype(), expected.shape()) {
        return Some(format!("is {:?}, not {:?}", found.view(), expected.view()));
    }
    // ONNX's runner allows bf16 two units in the last place.
    let rtol = if found.dtype() == DType::BF16 { rtol.max(1.0 / 64.0) } else { *rtol };
    let differs = |&position: &usize| {
        let (found, expected) = (found.get(position), expected.get(position));
        let (a, b) = (found.to_f64(), expected.to_f64());
        let is_near = (a.is_nan() && b.is_nan()) || (b.is_finite() && (a - b).abs() <= atol + rtol * b.abs());
        found != expected && !(found.dtype().is_float() && is_near)
    };
    let mut positions = (0..found.len()).filter(differs);
    let (first, count) = (positions.next()?, 1 + positions.count());
    let (length, found, expected) = (found.len(), found.get(first), expected.get(first));
    Some(format!("differs in {count} of {length} elements, first at {first}: {found}, not {expected}"))
}
