//! A folder of files in which the command runs. Tensor files are written here as NumPy documents them.

use std::io::Write;
use std::process::{Command, Output};

use safetensors::SafeTensors;
use wavefuse_ir::{DType, Tensor, TensorView};
use zip::write::SimpleFileOptions;

pub const AFFINE: &str = "
pub fn affine(x: f32[rows, 3], weight w: f32[3, 2], weight b: f32[2]) -> (y: f32[rows, 2]) {
    x @ w + b
}";

pub struct Sandbox(pub tempfile::TempDir);

impl Sandbox {
    /// Has `affine.wf`, its `weights.npz` and `x.npy`.
    #[expect(clippy::new_without_default, reason = "it writes files")]
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        sandbox.write("affine.wf", AFFINE);
        let weights = [("w", floats("3, 2", &[1., 0., 0., 1., 1., 1.])), ("b", floats("2,", &[100., 200.]))];
        sandbox.write("weights.npz", npz(&weights));
        sandbox.write("x.npy", floats("2, 3", &[1., 2., 3., 4., 5., 6.]));
        sandbox
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    pub fn tensor(&self, file: &str, name: &str) -> Tensor {
        let bytes = self.read(file);
        let stored = SafeTensors::deserialize(&bytes).unwrap().tensor(name).unwrap();
        let dtype = DType::from_name(&format!("{:?}", stored.dtype()).to_lowercase()).unwrap();
        TensorView::from_bytes(dtype, stored.shape(), stored.data()).unwrap().to_tensor().unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        let program = std::env::var_os("CARGO_BIN_EXE_wavefuse").expect("cargo sets this for tests");
        let mut command = Command::new(program);
        command.args(line.split_whitespace()).current_dir(&self.0);
        command.env("XDG_CACHE_HOME", self.0.path().join("cache"));
        command
    }

    #[track_caller]
    fn exits(&self, line: &str, status: i32) -> Output {
        let output = self.command(line).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        output
    }

    /// Gives the standard output.
    #[track_caller]
    pub fn succeeds(&self, line: &str) -> String {
        String::from_utf8(self.exits(line, 0).stdout).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, status: i32, cause: &str) {
        let message = String::from_utf8(self.exits(line, status).stderr).unwrap();
        assert!(message.contains(cause) && !message.contains("panicked"), "{line}: {message}");
    }
}

pub fn npy(descr: &str, is_fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if is_fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), data].concat()
}

pub fn floats(shape: &str, elements: &[f32]) -> Vec<u8> {
    npy("<f4", false, shape, bytemuck::cast_slice(elements))
}

/// As `numpy.savez_compressed` writes it.
pub fn npz(arrays: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
    for (name, bytes) in arrays {
        archive.start_file(format!("{name}.npy"), options).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}
