//! A process that is killed while it writes leaves the old file or the new one, and the next run works.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::sandbox::{Sandbox, floats, npz};
use crate::{FILES, check_affine};

#[derive(Clone, Copy, Debug)]
enum Death {
    /// By the kernel's limit on a file's size, in the middle of a write and with no chance to clean up.
    AtByte(u64),
    /// By SIGKILL, so long after the folder has begun to change. The process may be faster.
    After(Duration),
}

/// Seeded deaths of a process that writes a file of this size.
fn deaths(file_bytes: usize) -> [Death; 7] {
    let mut random = fastrand::Rng::with_seed(9);
    std::array::from_fn(|number| match number {
        0 => Death::AtByte(0),
        1 => Death::AtByte(file_bytes as u64 - 1),
        2 | 3 => Death::AtByte(random.u64(..file_bytes as u64)),
        _ => Death::After(Duration::from_micros(random.u64(..1 << (2 * number - 2)))),
    })
}

fn kill(sandbox: &Sandbox, line: &str, folder: &Path, death: Death) {
    let listing = || {
        let files = fs::read_dir(folder).unwrap().flatten();
        BTreeMap::from_iter(files.map(|file| (file.path(), file.metadata().map(|it| it.len()).ok())))
    };
    let (before, mut command) = (listing(), sandbox.command(line));
    command.stdout(Stdio::null());
    match death {
        Death::AtByte(bytes) => {
            let limit = |value| libc::rlimit { rlim_cur: value, rlim_max: value };
            // SAFETY: between fork and exec it makes only system calls, on locals.
            unsafe {
                command.pre_exec(move || {
                    libc::setrlimit(libc::RLIMIT_CORE, &limit(0));
                    libc::setrlimit(libc::RLIMIT_FSIZE, &limit(bytes));
                    libc::signal(libc::SIGXFSZ, libc::SIG_DFL);
                    Ok(())
                })
            };
            assert_eq!(command.output().unwrap().status.signal(), Some(libc::SIGXFSZ), "{line}: {death:?}");
        }
        Death::After(delay) => {
            let mut child = command.spawn().unwrap();
            while listing() == before && child.try_wait().unwrap().is_none() {
                std::thread::yield_now();
            }
            let start = Instant::now();
            while start.elapsed() < delay {}
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }
}

/// Kills `line` as it replaces the file, and calls `check` on what is left each time.
fn kill_while_replacing(sandbox: &Sandbox, line: &str, file: &str, check: impl Fn()) {
    let (old, path) = (sandbox.read(file), sandbox.0.path().join(file));
    sandbox.succeeds(line);
    let new = sandbox.read(file);
    assert!(old != new);
    for death in deaths(new.len()) {
        sandbox.write(file, &old);
        kill(sandbox, line, path.parent().unwrap(), death);
        let left = sandbox.read(file);
        assert!(left == old || left == new && matches!(death, Death::After(_)), "{line}: {death:?}");
        check();
    }
    sandbox.write(file, &old);
    sandbox.succeeds(line);
    assert!(sandbox.read(file) == new);
}

#[test]
fn a_program() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "last.wf",
        "pub fn last(x: f32[2, 3], weight table: f32[n]) -> (y: f32[2, 3]) { x + table[-1] }",
    );
    for (name, value) in [("old.npz", 0.0), ("new.npz", 10.0)] {
        sandbox.write(name, npz(&[("table", floats("100000,", &vec![value; 100_000]))]));
    }
    sandbox.succeeds("compile last.wf --weights old.npz --target cpu -o last.wfp");
    kill_while_replacing(
        &sandbox,
        "compile last.wf --weights new.npz --target cpu -o last.wfp",
        "last.wfp",
        || {
            sandbox.succeeds("run last.wfp --device cpu --input x=x.npy --outputs y.safetensors");
            let first = sandbox.tensor("y.safetensors", "y").as_slice::<f32>().unwrap()[0];
            assert!([1.0, 11.0].contains(&first));
        },
    );
}

#[test]
fn a_tuning_table() {
    let sandbox = Sandbox::new();
    sandbox.succeeds("tune affine.wf --device cpu --each rows=2");
    // An import gives the same bytes each time, which a timing does not.
    sandbox.write(
        "new.csv",
        "Validator,ROCBLAS_VERSION,4.3\nGemmTunableOp_Half_TN,tn_8_4_16,Gemm_Rocblas_5,0.1",
    );
    kill_while_replacing(&sandbox, "tune new.csv --device cpu", "cache/wavefuse/tuning.json", || {
        let run = sandbox.command(&format!("run affine.wf --device cpu {FILES}")).output().unwrap();
        assert!(run.status.success() && run.stderr.is_empty(), "{run:?}");
        check_affine(&sandbox);
    });
}

#[test]
fn an_entry_of_the_cache() {
    let sandbox = Sandbox::new();
    let (line, folder) =
        (format!("run affine.wf --device cpu {FILES}"), sandbox.0.path().join("cache/wavefuse/programs"));
    sandbox.succeeds(&line);
    let entry = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let whole = fs::read(&entry).unwrap();
    for death in deaths(whole.len()) {
        fs::remove_file(&entry).unwrap();
        kill(&sandbox, &line, &folder, death);
        assert!(fs::read(&entry).ok().is_none_or(|left| left == whole), "{death:?}");
        sandbox.succeeds(&line);
        check_affine(&sandbox);
    }
}
