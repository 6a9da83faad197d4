//! A library ends the process if HIP fails it while it makes or destroys a handle. That must never come about.

use wavefuse::DType::F32;

use crate::fixture::{CHIP, LIBRARIES, Rocm};

/// A ROCm in which the library has passed its trial on a sound GPU.
fn tried(library: &str) -> Rocm {
    let rocm = Rocm::new();
    rocm.install(library, &[]).model(&[("a", F32, &[5, 7]), ("b", F32, &[7, 3])], "a @ b");
    assert_eq!(rocm.run_model(&format!("--provider {library}"), &[]).0.trials(), 1);
    rocm
}

#[test]
fn none_is_destroyed_once_hip_fails() {
    for (library, _) in LIBRARIES {
        let failing = format!("{CHIP}:fail=hipFree");
        let (_, routes) = tried(library)
            .run_model(&format!("--provider {library}"), &[("WAVEFUSE_EMULATED_GPUS", &failing)]);
        assert_eq!(routes[&3], format!("{library} default"));
    }
}

#[test]
fn none_is_made_without_room_or_while_hip_memset_fails() {
    for (library, _) in LIBRARIES {
        // Any thread's capture has one of these calls fail. The memory is just too little for hipBLASLt's 33 MiB.
        for setting in ["fail=hipStreamIsCapturing", "fail=hipMemset", "memory=33280KiB"] {
            let (run, routes) =
                tried(library).run_model("", &[("WAVEFUSE_EMULATED_GPUS", &format!("{CHIP}:{setting}"))]);
            assert_eq!((&*routes[&3], run.products().len()), ("ours", 0), "{library} with {setting}");
            assert!(run.own.iter().any(|line| line.ends_with(" load")), "{library} was not asked");
        }
    }
}
