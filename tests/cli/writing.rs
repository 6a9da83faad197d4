//! No command loses a file: one that it reads, one that it is writing twice, a log, or a file's protection.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;

use rustix::fs::{CWD, Mode, XattrFlags, getxattr, mkfifoat, setxattr};
use wavefuse::Program;

use crate::FILES;
use crate::sandbox::Sandbox;

const EMIT: &str = "compile affine.wf --emit graph";

/// Each entry of the sandbox, with its contents if it is a file.
fn contents(sandbox: &Sandbox) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let paths = fs::read_dir(&sandbox.0).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
}

#[test]
fn a_file_that_is_read_or_written_twice_is_refused_before_any_work() {
    let sandbox = Sandbox::new();
    let path = |name: &str| sandbox.0.path().join(name);
    sandbox.succeeds("compile affine.wf --target cpu -o affine.wfp");
    sandbox.write("table.json", "");
    symlink("weights.npz", path("soft.npz")).unwrap();
    symlink("new.npz", path("dangling.npz")).unwrap();
    symlink(".", path("here")).unwrap();
    fs::hard_link(path("x.npy"), path("hard.npy")).unwrap();
    let (before, model) = (contents(&sandbox), "affine.wf --device cpu --inputs weights.npz --input x=x.npy");
    for (line, cause) in [
        (format!("run {model} --outputs soft.npz"), "--outputs would replace weights.npz, which is read"),
        (format!("run {model} --outputs hard.npy"), "would replace x.npy"),
        (format!("run {model} --outputs y.npz --report here/affine.wf"), "would replace affine.wf"),
        (format!("check {model} --table table.json --report table.json"), "would replace table.json"),
        (format!("bench {model} --trace x.npy"), "--trace would replace x.npy"),
        (format!("tune {model} --table weights.npz"), "the tuning table would replace weights.npz"),
        ("compile affine.wfp --target cpu --no-graph -o affine.wfp".into(), "would replace affine.wfp"),
        (format!("run {model} --outputs new.npz --report here/./new.npz"), "would both be written"),
        (format!("run {model} --outputs dangling.npz --report new.npz"), "would both be written"),
        (format!("bench {model} --report - --trace /dev/fd/1"), "both be written to standard output"),
        (format!("tune {model} --table new.json --report new.json"), "would both be written"),
        (format!("{EMIT} --report -"), "both be written to standard output"),
    ] {
        sandbox.fails(&line, 2, cause);
        assert!(contents(&sandbox) == before, "{line}");
    }
    for (line, file) in [(EMIT, "affine.wf"), ("tune affine.wf --table table.json", "table.json")] {
        let appending = File::options().append(true).open(path(file)).unwrap();
        assert_eq!(sandbox.command(line).stdout(appending).output().unwrap().status.code(), Some(2));
        assert!(contents(&sandbox) == before);
    }
    sandbox.fails(&format!("{EMIT} -o absent/."), 1, "Is a directory");
    sandbox.succeeds(&format!("{EMIT} -o /dev/null --report /dev/null"));
}

#[test]
fn a_file_that_is_no_tuning_table_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "rows.csv",
        "Validator,ROCBLAS_VERSION,4\nGemmTunableOp_Half_TN,tn_8_4_16,Gemm_Rocblas_5,0.1\n",
    );
    for text in ["my notes", r#"{"hidden_size": 3}"#, r#"{"version": 1, "packages": []}"#] {
        sandbox.write("other.json", text);
        let before = contents(&sandbox);
        for line in ["tune affine.wf", "tune rows.csv", &format!("run affine.wf {FILES}")] {
            sandbox.fails(&format!("{line} --device cpu --table other.json"), 1, "it is no tuning table");
            assert!(contents(&sandbox) == before, "{line}: {text}");
        }
    }
    sandbox.fails("tune rows.csv --device cpu --table /dev/stderr", 1, "not a regular file");
}

#[test]
fn descriptors_and_fifos_are_written_to() {
    let sandbox = Sandbox::new();
    let (log, graph) = (sandbox.0.path().join("log"), sandbox.succeeds(EMIT));
    symlink("/dev/stdout", sandbox.0.path().join("link")).unwrap();
    for name in
        ["/dev/stdout", "/dev/stderr", "/dev/fd/1", "/proc/self/fd/2", "/proc/thread-self/fd/1", "link"]
    {
        // As in `{ echo before; wavefuse ...; echo after; } > log`, where all share one position.
        let mut file = File::create(&log).unwrap();
        file.write_all(b"before\n").unwrap();
        let mut command = sandbox.command(&format!("{EMIT} -o {name}"));
        assert!(
            command
                .stdout(file.try_clone().unwrap())
                .stderr(file.try_clone().unwrap())
                .status()
                .unwrap()
                .success()
        );
        file.write_all(b"after\n").unwrap();
        assert_eq!(fs::read_to_string(&log).unwrap(), format!("before\n{graph}after\n"), "{name}");
    }
    let report = sandbox.succeeds("check affine.wf --device cpu --dim rows=1 --report /dev/stdout");
    assert!(serde_json::from_str::<serde_json::Value>(&report).is_ok(), "{report}");
    sandbox.fails(&format!("{EMIT} -o /dev/fd/999"), 1, "cannot be written");

    let fifo = sandbox.0.path().join("fifo");
    mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    let mut child = sandbox.command(&format!("{EMIT} -o fifo")).spawn().unwrap();
    assert_eq!(fs::read_to_string(&fifo).unwrap(), graph);
    assert!(child.wait().unwrap().success() && fifo.metadata().unwrap().file_type().is_fifo());
}

#[test]
fn a_read_only_file_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.succeeds("compile affine.wf --target cpu -o affine.wfp");
    let locked = sandbox.0.path().join("locked.npz");
    sandbox.write("locked.npz", "");
    fs::set_permissions(&locked, Permissions::from_mode(0o444)).unwrap();
    let before = contents(&sandbox);
    for line in [&format!("{EMIT} -o"), &format!("run affine.wf {FILES} --report"), "tune affine.wf --table"]
    {
        sandbox.fails(&format!("{line} locked.npz"), 1, "locked.npz: cannot be written: it is read-only");
    }
    assert!(Program::open(sandbox.0.path().join("affine.wfp")).unwrap().save(&locked).is_err());
    assert!(contents(&sandbox) == before);
}

/// An ACL as Linux stores it, by which the owner and user 4321 may read and write, and the group may not.
fn acl() -> Vec<u8> {
    let [owner, user, group, mask, others] = [1_u16, 2, 4, 16, 32];
    let entries = [(owner, 6_u16, !0), (user, 6, 4321_u32), (group, 0, !0), (mask, 6, !0), (others, 0, !0)];
    let bytes = entries
        .map(|(tag, rights, id)| [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    [&2_u32.to_le_bytes()[..], &bytes.concat()].concat()
}

#[test]
fn a_replaced_file_keeps_its_protection() {
    const ACL: &str = "system.posix_acl_access";
    let sandbox = Sandbox::new();
    let [plain, shared] = ["plain", "shared"].map(|name| sandbox.0.path().join(name));
    for path in [&plain, &shared] {
        fs::write(path, "old").unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o640)).unwrap();
    }
    let set = |path: &std::path::Path, name: &str, value: &[u8]| {
        Ok(setxattr(path, name, value, XattrFlags::empty())?)
    };
    for (what, outcome) in [
        ("another owner", chown(&shared, Some(1234), Some(5678))),
        ("an ACL", set(&shared, ACL, &acl())),
        ("an attribute", set(&shared, "user.origin", b"lab")),
        ("a folder's default ACL", set(sandbox.0.path(), "system.posix_acl_default", &acl())),
    ] {
        if let Err(error) = outcome {
            eprintln!("skipped: {what}, as this user or file system cannot set it: {error}");
        }
    }
    for path in [&plain, &shared] {
        let protection = || {
            let (found, mut value) = (path.metadata().unwrap(), [0; 256]);
            let attributes = [ACL, "user.origin"]
                .map(|name| getxattr(path, name, &mut value[..]).map(|length| value[..length].to_vec()));
            (found.uid(), found.gid(), found.mode(), attributes)
        };
        let before = protection();
        sandbox.succeeds(&format!("{EMIT} -o {}", path.display()));
        assert!(fs::read(path).unwrap().starts_with(b"fn affine"));
        assert_eq!(protection(), before);
    }
}

#[test]
fn a_signal_during_a_write_leaves_no_file() {
    let sandbox = Sandbox::new();
    sandbox.write("large.wf", "pub fn large(x: f32[2, 3]) { broadcast(x, [1 << 22, 2, 3]) }");
    let line = "run large.wf --device cpu --no-cache --input x=x.npy --outputs y.npz";
    let (before, folder) = (contents(&sandbox), sandbox.0.path().canonicalize().unwrap());
    for signal in [libc::SIGTERM, libc::SIGINT] {
        let mut command = sandbox.command(line);
        // SAFETY: between fork and exec it makes one system call. A job in the background inherits SIGINT ignored.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut command, move || {
                libc::signal(signal, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut child = command.stderr(Stdio::null()).spawn().unwrap();
        let descriptors = format!("/proc/{}/fd", child.id());
        let is_writing = || {
            let is_output = |link: PathBuf| {
                let is_here = link
                    .read_link()
                    .is_ok_and(|file| file.starts_with(&folder) && !before.contains_key(&file));
                is_here && link.metadata().is_ok_and(|file| file.len() > 0)
            };
            fs::read_dir(&descriptors).into_iter().flatten().flatten().any(|entry| is_output(entry.path()))
        };
        while !is_writing() {
            assert!(child.try_wait().unwrap().is_none(), "it ended before its write was seen");
        }
        // SAFETY: the call takes only numbers, and the child has not been waited for, so its id is still its own.
        unsafe { libc::kill(child.id() as i32, signal) };
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert!(contents(&sandbox) == before);
    }
}
