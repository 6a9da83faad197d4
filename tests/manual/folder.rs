//! The folder in which a page's examples run, with the files that the manual takes its reader to have.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use test_support::onnx;
use test_support::sandbox::{Sandbox, floats, npy, npz};
use wavefuse::f16;
use wavefuse_onnx::proto::Message;

use crate::ROOT;

pub struct Folder(Sandbox);

impl Folder {
    pub fn empty() -> Self {
        Self(Sandbox(tempfile::tempdir().unwrap()))
    }

    pub fn with_example_files() -> Self {
        let folder = Self::empty();
        let examples = Path::new(ROOT).join("lang-examples");
        std::os::unix::fs::symlink(&examples, folder.path().join("lang-examples")).unwrap();

        // The files that docs/cli.md introduces.
        folder.write("mlp.wf", fs::read(examples.join("mlp.wf")).unwrap());
        let weights = [("w", vec![768, 3072], halves(768 * 3072)), ("b", vec![3072], halves(3072))];
        folder.write("weights.safetensors", safetensors(safetensors::Dtype::F16, &weights));
        folder.write("x.npy", npy("<f2", false, "2, 768", &halves(2 * 768)));

        // Any model, as ONNX and in the language, with its input in two formats.
        let model = onnx::graph("x:f32[batch,3]", "w := f32[3,2]; h = MatMul x w; y = Relu h", "y");
        folder.write("model.onnx", onnx::model(20, model).encode_to_vec());
        folder.write("model.wf", "pub fn model(x: f32[batch, 3]) { softmax(x) }");
        let x = [1_f32, 2.0, 3.0];
        let inputs = [("x", vec![1, 3], bytemuck::cast_slice(&x).to_vec())];
        folder.write("in.safetensors", safetensors(safetensors::Dtype::F32, &inputs));
        folder.write("tokens.npz", npz(&[("x", floats("1, 3", &x))]));

        let nodes = "ids = Unique x; labels = Unique x; act = Gelu x approximate=fast";
        let unsupported = onnx::graph("x:f32[3]", nodes, "ids labels act");
        folder.write("unsupported.onnx", onnx::model(20, unsupported).encode_to_vec());
        folder.write("tunableop_results0.csv", TUNABLEOP);
        folder
    }

    fn path(&self) -> &Path {
        self.0.0.path()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        self.0.write(name, bytes);
    }

    /// Runs a script, which must succeed, with `wavefuse` on the path. Gives what a terminal would show.
    pub fn run(&self, script: &str, input: &str) -> Result<String, String> {
        let programs = Path::new(env!("CARGO_BIN_EXE_wavefuse")).parent().unwrap();
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap_or_default());
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", &format!("exec 2>&1\n{script}")]).env("PATH", path);
        self.write(".input", input);
        bash.stdin(File::open(self.path().join(".input")).unwrap());
        self.output(&mut bash).map_err(|cause| format!("{script}\n{cause}"))
    }

    /// The standard output of a command that must succeed.
    pub fn output(&self, command: &mut Command) -> Result<String, String> {
        command.current_dir(self.path()).env("XDG_CACHE_HOME", self.path().join("cache"));
        let output = command.output().unwrap();
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        match output.status.success() {
            true => Ok(stdout.into()),
            false => Err(format!("ended with {}:\n{stdout}{stderr}", output.status)),
        }
    }
}

const TUNABLEOP: &str = "\
Validator,PT_VERSION,2.7.0
Validator,ROCBLAS_VERSION,4.3.0.8ebd6c11
Validator,GCN_ARCH_NAME,gfx1151
GemmTunableOp_Half_NN,nn_3072_64_768,Gemm_Rocblas_1216,0.02
";

/// The bytes of so many small f16 numbers. They repeat after a prime count, so that no two rows are alike.
fn halves(count: usize) -> Vec<u8> {
    const PERIOD: usize = 1009;
    let mut random = fastrand::Rng::with_seed(0);
    let period = Vec::from_iter((0..PERIOD).map(|_| f16::from_f32((random.f32() - 0.5) / 4.0)));
    bytemuck::cast_slice(&period.repeat(count.div_ceil(PERIOD))[..count]).to_vec()
}

fn safetensors(dtype: safetensors::Dtype, tensors: &[(&str, Vec<usize>, Vec<u8>)]) -> Vec<u8> {
    let views = tensors.iter().map(|(name, shape, bytes)| {
        (*name, safetensors::tensor::TensorView::new(dtype, shape.clone(), bytes).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}
