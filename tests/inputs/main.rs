//! Files that are damaged, huge or oddly named. Each gets its result, or an error that names the cause.

#![cfg(feature = "cli")]

#[path = "../../ir/tests/common/fuzz.rs"]
mod common;
mod damaged;
mod fixed;
mod fuzz;
mod large;
mod limits;
mod names;
#[path = "../../ir/onnx/tests/import/support.rs"]
#[allow(dead_code, reason = "it serves the importer's own tests too")]
mod onnx;
#[path = "../cli/sandbox.rs"]
#[allow(dead_code, reason = "it serves the command's own tests too")]
mod sandbox;

use std::io::Error;
use std::os::unix::process::CommandExt;

use sandbox::Sandbox;
use wavefuse_onnx::proto::{self, Message};

impl Sandbox {
    /// Runs the command within 4 GiB and 10 seconds of processor time. Gives its error, if it refuses.
    #[track_caller]
    fn capped(&self, line: &str) -> Result<(), String> {
        let cap = |resource, most| {
            // SAFETY: the call only reads the limit, which outlives it.
            match unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most }) } {
                0 => Ok(()),
                _ => Err(Error::last_os_error()),
            }
        };
        let mut command = self.command(line);
        // SAFETY: between fork and exec, it makes two system calls and allocates nothing.
        unsafe { command.pre_exec(move || cap(libc::RLIMIT_AS, 4 << 30).and(cap(libc::RLIMIT_CPU, 10))) };
        // Each thread's allocator reserves address space.
        let output = command.env("RAYON_NUM_THREADS", "2").output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr).into_owned();
        match output.status.code() {
            Some(0) => Ok(()),
            Some(1) if !message.contains("panicked") => Err(message),
            _ => panic!("{line}: {}: {message:.2000}", output.status),
        }
    }

    #[track_caller]
    fn refuses(&self, line: &str, cause: &str) {
        let Err(message) = self.capped(line) else { panic!("{line} is accepted, despite: {cause}") };
        assert!(message.contains(cause), "{line}: expected `{cause}` in {message:.2000}");
    }

    fn write_model(&self, name: &str, graph: proto::Graph) {
        self.write(name, onnx::model(18, graph).encode_to_vec());
    }

    /// Has the model refused, as soon as it is read.
    #[track_caller]
    fn refuses_model(&self, model: &proto::Model, cause: &str) {
        self.write("model.onnx", model.encode_to_vec());
        self.refuses("compile model.onnx --emit graph", cause);
    }

    #[track_caller]
    fn refuses_text(&self, text: &str, cause: &str) {
        self.write("model.wf", text);
        self.refuses("compile model.wf --emit graph", cause);
    }
}

/// A model whose nodes may call functions, each of which takes `a` and gives `b`.
fn with_functions(lines: &str, functions: impl IntoIterator<Item = (String, String)>) -> proto::Model {
    let function = |(name, lines): (String, String)| proto::Function {
        name,
        input: vec!["a".into()],
        output: vec!["b".into()],
        node: onnx::graph("", &lines, "").node,
        ..Default::default()
    };
    let functions = functions.into_iter().map(function).collect();
    proto::Model { functions, ..onnx::model(18, onnx::graph("x:f32[2]", lines, "y")) }
}
