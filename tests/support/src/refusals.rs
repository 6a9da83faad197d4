//! Runs the command on hostile files, under caps on its memory and time.

use std::io::Error;
use std::os::unix::process::CommandExt;

use wavefuse_onnx::proto::{self, Message};

use crate::onnx;
use crate::sandbox::Sandbox;

impl Sandbox {
    /// Runs the command within 4 GiB and 10 seconds of processor time. Gives its error, if it refuses.
    #[track_caller]
    pub fn capped(&self, line: &str) -> Result<(), String> {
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
    pub fn refuses(&self, line: &str, cause: &str) {
        let Err(message) = self.capped(line) else { panic!("{line} is accepted, despite: {cause}") };
        assert!(message.contains(cause), "{line}: expected `{cause}` in {message:.2000}");
    }

    pub fn write_model(&self, name: &str, graph: proto::Graph) {
        self.write(name, onnx::model(18, graph).encode_to_vec());
    }

    /// Has the model refused, as soon as it is read.
    #[track_caller]
    pub fn refuses_model(&self, model: &proto::Model, cause: &str) {
        self.write("model.onnx", model.encode_to_vec());
        self.refuses("compile model.onnx --emit graph", cause);
    }

    #[track_caller]
    pub fn refuses_text(&self, text: &str, cause: &str) {
        self.write("model.wf", text);
        self.refuses("compile model.wf --emit graph", cause);
    }
}
