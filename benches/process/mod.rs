//! Measures a child process.

use std::io::Read;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::common::Outcome;

pub struct Finished {
    /// The JSON that it printed.
    pub report: Value,
    pub peak_bytes: f64,
    /// On all cores, in its own code and in the kernel's.
    pub processor_s: f64,
}

pub fn child(command: &mut Command) -> Outcome<Finished> {
    let (mut child, mut text, mut status) = (command.stdout(Stdio::piped()).spawn()?, String::new(), -1);
    child.stdout.take().ok_or("no pipe")?.read_to_string(&mut text)?;
    // SAFETY: zeros are a valid `rusage`, and the call fills the locals.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    if status != 0 {
        return Err(format!("{command:?} failed").into());
    }
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok(Finished {
        report: serde_json::from_str(&text)?,
        peak_bytes: usage.ru_maxrss as f64 * 1024.0,
        processor_s: seconds(usage.ru_utime) + seconds(usage.ru_stime),
    })
}
