//! Trials in applications that have wavefuse as a library. Their `main` runs once, whatever happens.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::fixture::{Rocm, Run, compile_c};

/// `cargo test` builds the examples unless it is asked for one test target.
fn example(file: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_BIN_EXE_wavefuse")).with_file_name("examples").join(file);
    if !path.exists() {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--examples"]).args((!cfg!(debug_assertions)).then_some("--release"));
        assert!(cargo.current_dir(env!("CARGO_MANIFEST_DIR")).status().unwrap().success());
    }
    path
}

#[track_caller]
fn run(rocm: &Rocm, command: &mut Command) -> Run {
    let run = rocm.run(command);
    assert_eq!(run.own[0], "application main");
    assert!(!run.children.contains(&run.own[0]), "main ran twice");
    run
}

/// rocBLAS aborts, and hipBLASLt works.
fn rocm() -> Rocm {
    let rocm = Rocm::new();
    rocm.install("rocblas", &["FAULT=ABORTS"]).install("hipblaslt", &[]);
    rocm
}

/// The command for a C program that loads a copy of the plugin from `folder`.
fn host(rocm: &Rocm, folder: &str) -> Command {
    let plugin = rocm.path(folder).join("plugin.so");
    std::fs::create_dir(rocm.path(folder)).unwrap();
    std::fs::hard_link(example("libtest_plugin.so"), &plugin).unwrap();
    compile_c("applications/host.c", &rocm.path("host"), ["-rdynamic", "-ldl"]);
    let mut command = rocm.command(rocm.path("host"));
    command.env("PLUGIN", plugin);
    command
}

#[test]
fn in_a_program() {
    let rocm = rocm();
    let [first, second] = [(); 2].map(|()| run(&rocm, &mut rocm.command(example("test_program"))));
    assert_eq!((&*first.output, first.trials(), first.errors.lines().count()), ("hipblaslt\n", 2, 1));
    assert_eq!((&*second.output, second.trials(), &*second.errors), ("hipblaslt\n", 0, ""));
}

#[test]
fn in_a_library_that_a_program_loads() {
    // The loader splits its list of preloads at spaces and colons.
    for folder in ["plain", "My Plugins: $LIB2"] {
        let rocm = rocm();
        let run = run(&rocm, &mut host(&rocm, folder));
        assert_eq!((&*run.output, run.trials()), ("hipblaslt\n", 2));
        assert!(run.errors.contains("rocBLAS is not used, as it"), "{}", run.errors);
    }
}

#[test]
fn in_a_library_whose_file_is_gone_there_is_no_trial() {
    let rocm = rocm();
    let run = run(&rocm, host(&rocm, "plain").env("UPGRADE", ""));
    assert!(run.errors.contains("its trial could not be started"), "{}", run.errors);
    assert_eq!((run.own.len(), run.children.len()), (1, 0));
}
