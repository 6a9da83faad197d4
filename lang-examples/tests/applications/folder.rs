//! A checkpoint in a temporary folder, and runs of an application on it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use lang_examples::save_tensors;
use serde_json::{Value, json};
use tempfile::TempDir;
use wavefuse::Tensor;

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn name(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn write(&self, file: &str, text: impl ToString) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text.to_string()).unwrap();
    }

    /// The words a, b and c are the tokens 0, 1 and 2. The file asks to cut a text to one token and pad it to five.
    pub fn write_tokenizer(&self) {
        let tokenizer = json!({
            "model": { "type": "WordLevel", "vocab": { "a": 0, "b": 1, "c": 2 }, "unk_token": "a" },
            "pre_tokenizer": { "type": "Whitespace" },
            "truncation": { "max_length": 1, "strategy": "LongestFirst", "stride": 0 },
            "padding": { "strategy": { "Fixed": 5 }, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "a" },
        });
        self.write("tokenizer.json", tokenizer);
    }

    pub fn write_tensors(&self, tensors: &[(String, Tensor)]) {
        let views = Vec::from_iter(tensors.iter().map(|(name, tensor)| (name.as_str(), tensor.view())));
        save_tensors(&views, &self.path("model.safetensors")).unwrap();
    }

    /// Writes weights of these names and shapes, which are zeros until `fill` changes them.
    pub fn write_weights(&self, shapes: &[(String, Vec<usize>)], fill: impl Fn(&str, &mut [f32])) {
        let tensors = shapes.iter().map(|(name, shape)| {
            let mut values = vec![0.0; shape.iter().product()];
            fill(name, &mut values);
            (name.clone(), Tensor::new(shape, &values).unwrap())
        });
        self.write_tensors(&Vec::from_iter(tensors));
    }

    /// The program in this folder and on the CPU, with nothing of the user's cache or settings for the hub.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        command.env("HOME", self.path("home")).current_dir(self.name()).args(["--device", "cpu"]);
        command
    }

    /// What the program prints for the checkpoint in this folder, or its error.
    pub fn run(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        outcome(self.command(program).args(["--model", "."]).args(arguments))
    }

    /// Each of the `changes` to a file's `usual` settings must be refused by name.
    pub fn assert_refused(&self, program: &str, file: &str, usual: &Value, changes: &Value) {
        for (name, value) in changes.as_object().unwrap() {
            let mut settings = usual.clone();
            settings[name] = value.clone();
            self.write(file, settings);
            let error = self.run(program, &["input"]).unwrap_err();
            assert!(error.contains(&format!("{file} sets {name} to {value}")), "{error}");
        }
        self.write(file, usual);
    }
}

/// What the command prints, or its error.
pub fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
        _ => panic!("{output:?}"),
    }
}
