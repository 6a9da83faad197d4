//! Checks graphs in another process, so that a panic, a crash or a hang is a failure like any other.
//!
//! The worker is this program again, running the same test. Each question and each answer is a line of JSON on a
//! socket that is its standard input.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::trial::Tally;

const IS_WORKER: &str = "WAVEFUSE_TEST_WORKER";
const PATIENCE: Duration = Duration::from_secs(600);

pub type Verdict = Result<Tally, String>;

/// In a worker this answers every question, and then ends the process.
pub fn serve(check: impl Fn(&str) -> Verdict) {
    if std::env::var_os(IS_WORKER).is_none() {
        return;
    }
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap());
    for line in BufReader::new(&socket).lines() {
        let verdict = check(&serde_json::from_str::<String>(&line.unwrap()).unwrap());
        (&socket).write_all((serde_json::to_string(&verdict).unwrap() + "\n").as_bytes()).unwrap();
    }
    std::process::exit(0);
}

pub struct Worker<'a> {
    test: &'a str,
    /// Whether others share the cores, so that it should start no threads.
    has_company: bool,
    process: Option<Process>,
}

struct Process {
    child: Child,
    socket: UnixStream,
    errors: File,
}

impl<'a> Worker<'a> {
    pub fn new(test: &'a str, has_company: bool) -> Self {
        Self { test, has_company, process: None }
    }

    pub fn check(&mut self, text: &str) -> Verdict {
        let mut process = self.process.take().unwrap_or_else(|| self.start());
        let (question, mut answer) = (serde_json::to_string(text).unwrap() + "\n", String::new());
        let heard = (process.socket.write_all(question.as_bytes()))
            .and_then(|()| BufReader::new(&process.socket).read_line(&mut answer));
        let Ok(verdict) = serde_json::from_str::<Verdict>(&answer) else {
            process.child.kill().unwrap();
            let (status, mut errors) = (process.child.wait().unwrap(), String::new());
            process.errors.rewind().and_then(|()| process.errors.read_to_string(&mut errors)).unwrap();
            return Err(match heard {
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => "it hangs".into(),
                _ => format!("it crashes ({status}): {}", errors.trim()),
            });
        };
        // After a fault in a kernel, a GPU refuses all further work of the process.
        if !verdict.as_ref().is_err_and(|cause| cause.contains("the run failed")) {
            self.process = Some(process);
        }
        verdict
    }

    fn start(&self) -> Process {
        let ((socket, theirs), errors) = (UnixStream::pair().unwrap(), tempfile::tempfile().unwrap());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let child = Command::new(std::env::current_exe().unwrap())
            .args([self.test, "--exact", "--nocapture"])
            .env(IS_WORKER, "1")
            .envs(self.has_company.then_some(("RAYON_NUM_THREADS", "1")))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(errors.try_clone().unwrap())
            .spawn();
        Process { child: child.unwrap(), socket, errors }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.socket.shutdown(std::net::Shutdown::Both);
        _ = self.child.wait();
    }
}
