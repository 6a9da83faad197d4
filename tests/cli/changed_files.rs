//! A file that is changed in place while the command runs is named, and no result comes of it.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Stdio;
use std::time::Duration;

use crate::sandbox::{Sandbox, floats, npz};

/// Far more than a pipe holds.
const ELEMENTS: usize = 1 << 18;

/// The command writes its result to a pipe, and so waits in the middle of its work until the test reads on.
#[test]
fn a_file_that_is_cut_short_under_the_command_is_named() {
    for (line, name) in [
        ("compile stored.wfp --target cpu -o pipe.wfp", "stored.wfp"),
        ("compile add.wf --weights w.safetensors --target cpu -o pipe.wfp", "w.safetensors"),
        ("run stored.wfp --device cpu --input x=long.npy --outputs pipe.npy", "stored.wfp"),
        ("run stored.wfp --device cpu --input x=long.npy --outputs pipe.npy", "long.npy"),
    ] {
        let (sandbox, ones) = (Sandbox::new(), floats(&format!("{ELEMENTS},"), &vec![1.0; ELEMENTS]));
        sandbox.write("long.npy", &ones);
        sandbox.write("w.npz", npz(&[("w", ones)]));
        sandbox.write("add.wf", "pub fn add(x: f32[n], weight w: f32[n]) -> (w: f32[n]) { x + w }");
        sandbox.succeeds("compile add.wf --weights w.npz --target cpu -o stored.wfp");
        sandbox.succeeds("run stored.wfp --device cpu --input x=long.npy --outputs w.safetensors");
        let pipe = sandbox.0.path().join(line.rsplit(' ').next().unwrap());
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let mut pipe = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(pipe).unwrap();

        let mut child = sandbox.command(line).stderr(Stdio::piped()).spawn().unwrap();
        let (mut piece, mut is_cut) = ([0; 4096], false);
        while child.try_wait().unwrap().is_none() {
            match pipe.read(&mut piece) {
                Ok(1..) if !is_cut => {
                    sandbox.write(name, "");
                    is_cut = true;
                }
                Ok(1..) => {}
                Err(error) if error.kind() != ErrorKind::WouldBlock => panic!("{error}"),
                _ => std::thread::sleep(Duration::from_millis(2)),
            }
        }
        let output = child.wait_with_output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(is_cut && output.status.code() == Some(1), "{line}: {}: {message}", output.status);
        assert!(message.contains(&format!("{name}: it was changed in place")), "{line}: {message}");
    }
}
