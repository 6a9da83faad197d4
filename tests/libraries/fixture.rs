//! A ROCm in a temporary folder: the emulator as its HIP, and stand-ins beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use wavefuse::{DType, Tensor, Weights};

use test_support::emulator_library;

pub const CHIP: &str = "gfx942";
/// Each library's name in files and reports, and in messages.
pub const LIBRARIES: [(&str, &str); 2] = [("rocblas", "rocBLAS"), ("hipblaslt", "hipBLASLt")];

pub struct Rocm(tempfile::TempDir);

/// What a program did, which ended well and used the stand-ins as their headers ask.
pub struct Run {
    pub output: String,
    pub errors: String,
    /// The lines that it added to the log, without the process's number.
    pub own: Vec<String>,
    /// The same for its children.
    pub children: Vec<String>,
}

impl Run {
    pub fn trials(&self) -> usize {
        self.children.iter().filter(|line| line.ends_with(" load")).count()
    }

    pub fn products(&self) -> BTreeSet<&str> {
        self.own.iter().filter_map(|line| Some(line.split_once(" product ")?.1)).collect()
    }
}

/// Runs `cc` on a file of this folder.
pub fn compile_c(source: &str, to: &Path, options: impl IntoIterator<Item: AsRef<OsStr>>) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/libraries").join(source);
    let status = Command::new("cc").arg(source).arg("-o").arg(to).args(options).status().unwrap();
    assert!(status.success());
}

impl Rocm {
    /// One with only HIP.
    pub fn new() -> Self {
        let rocm = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::create_dir(rocm.path("lib")).unwrap();
        fs::hard_link(emulator_library(), rocm.path("lib/libamdhip64.so.7")).unwrap();
        rocm
    }

    /// Adds or replaces a stand-in, with the macros that standins/product.h lists.
    pub fn install(&self, library: &str, macros: &[&str]) -> &Self {
        let fixed =
            ["-shared", "-fPIC", "-O1", "-l:libamdhip64.so.7", "-lm", "-Wl,-rpath,$ORIGIN"].map(String::from);
        let options = macros.iter().map(|setting| format!("-D{setting}"));
        let folder = format!("-L{}", self.path("lib").display());
        let file = self.path(&format!("lib/lib{library}.so.1"));
        compile_c(&format!("standins/{library}.c"), &file, options.chain([folder]).chain(fixed));
        if !self.kernels(library).exists() {
            fs::create_dir_all(self.kernels(library).parent().unwrap()).unwrap();
            fs::write(self.kernels(library), "").unwrap();
        }
        self
    }

    pub fn kernels(&self, library: &str) -> PathBuf {
        self.path(&format!("lib/{library}/library/TensileLibrary_lazy_{CHIP}.dat"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let steers =
            |name: &str| ["WAVEFUSE_", "ROCBLAS_", "HIPBLASLT_"].iter().any(|start| name.starts_with(start));
        for (name, _) in std::env::vars_os().filter(|(name, _)| steers(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        command.current_dir(&self.0).env("ROCM_PATH", self.0.path()).env("WAVEFUSE_EMULATED_GPUS", CHIP);
        command.env("XDG_CACHE_HOME", self.path("cache")).env("STANDIN_LOG", self.path("log"));
        // However busy the machine is, only a test that asks for it meets the limit.
        command.env("WAVEFUSE_TRIAL_SECONDS", "3000");
        command
    }

    pub fn wavefuse(&self, line: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_wavefuse"));
        command.args(line.split_whitespace());
        command
    }

    #[track_caller]
    pub fn run(&self, command: &mut Command) -> Run {
        fs::write(self.path("log"), "").unwrap();
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (id, ended) = (child.id().to_string(), child.wait_with_output().unwrap());
        let [output, errors] = [ended.stdout, ended.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let log = fs::read_to_string(self.path("log")).unwrap();
        assert!(ended.status.success() && !log.contains("misuse"), "{}: {errors}\n{log}", ended.status);
        let lines = |is_own| {
            let lines = log.lines().filter_map(|line| line.split_once(' '));
            lines.filter(|(process, _)| (*process == id) == is_own).map(|(_, line)| line.into()).collect()
        };
        Run { output, errors, own: lines(true), children: lines(false) }
    }

    /// Writes `model.wf`, inputs for it, and the outputs that the reference interpreter gives. The inputs are
    /// small integers, so that sums are exact in any order.
    pub fn model(&self, inputs: &[(&str, DType, &[usize])], body: &str) {
        let parameters =
            Vec::from_iter(inputs.iter().map(|(name, dtype, shape)| format!("{name}: {dtype}{shape:?}")));
        fs::write(self.path("model.wf"), format!("pub fn model({}) {{ {body} }}", parameters.join(", ")))
            .unwrap();
        let mut random = fastrand::Rng::with_seed(5);
        let tensors = inputs.iter().map(|&(name, dtype, shape)| {
            let values = Vec::from_iter((0..shape.iter().product()).map(|_: usize| random.i32(-2..=2)));
            (name, Tensor::new(shape, &values).unwrap().cast(dtype).unwrap())
        });
        let tensors = Vec::from_iter(tensors);
        let views = tensors.iter().map(|(name, tensor)| {
            let dtype = serde_json::from_value(tensor.dtype().name().to_uppercase().into()).unwrap();
            (
                name,
                safetensors::tensor::TensorView::new(dtype, tensor.shape().into(), tensor.bytes()).unwrap(),
            )
        });
        safetensors::serialize_to_file(views, None, &self.path("inputs.safetensors")).unwrap();
        self.run(&mut self.wavefuse(
            "run model.wf --device reference --inputs inputs.safetensors --outputs right.safetensors",
        ));
    }

    /// Runs the model on the GPU, and checks its outputs. Gives the route and solution of each product too,
    /// by its number of columns.
    #[track_caller]
    pub fn run_model(&self, options: &str, variables: &[(&str, &str)]) -> (Run, BTreeMap<u64, String>) {
        let line = "run model.wf --device hip --inputs inputs.safetensors --outputs got.safetensors --report report.json";
        let run = self.run(self.wavefuse(&format!("{line} {options}")).envs(variables.iter().copied()));
        let [got, right] =
            ["got", "right"].map(|name| Weights::open(self.path(&format!("{name}.safetensors"))).unwrap());
        for name in right.names() {
            let [got, right] = [&got, &right]
                .map(|file| file.get(name).unwrap().to_tensor().unwrap().cast(DType::F64).unwrap());
            let mut pairs = got.as_slice::<f64>().unwrap().iter().zip(right.as_slice::<f64>().unwrap());
            // Only an activation's results, in f16, are not small integers.
            assert!(
                pairs.all(|(got, right)| (got - right).abs() < (1.0 + right.abs()) / 1024.0),
                "{name} is wrong: {:#?}",
                run.products()
            );
        }
        let report: Value = serde_json::from_slice(&fs::read(self.path("report.json")).unwrap()).unwrap();
        let route = |gemm: &Value| {
            let [route, solution] =
                ["route", "solution"].map(|field| gemm[field].as_str().unwrap_or_default());
            let is_library = LIBRARIES.iter().any(|(library, _)| route == *library);
            let index = solution.split_once(' ').map_or("default", |(_, index)| index);
            (gemm["n"].as_u64().unwrap(), if is_library { format!("{route} {index}") } else { "ours".into() })
        };
        (run, report["gemms"].as_array().unwrap().iter().map(route).collect())
    }
}
