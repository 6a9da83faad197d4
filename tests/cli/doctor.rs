//! `wavefuse doctor` on whatever machine this is. The findings are tested on fixtures, in the runtime.

use serde_json::Value;

use crate::sandbox::Sandbox;

#[test]
fn the_self_check_passes_on_each_kind_of_device() {
    let emulated = cfg!(all(feature = "emulator", feature = "llvm")).then_some(("emu:gfx1152", "67 x 67"));
    for (device, size) in [("cpu", "2048 x 2048"), ("reference", "67 x 67")].into_iter().chain(emulated) {
        let text = Sandbox::new().succeeds(&format!("doctor --device {device}"));
        assert!(text.contains(&format!("Self-check on {device}")), "{text}");
        assert!(text.contains(&format!("passed  {size} product: exact")), "{text}");
        assert!(text.contains("passed  13 x 4099 fused reduction"), "{text}");
    }
}

#[test]
fn a_failed_self_check_still_gives_a_whole_report() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("doctor --json --device hip");
    let output = command.env("WAVEFUSE_HIP_LIBRARY", "/absent.so").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(
        report["gpus"].is_array() && report["findings"].is_array() && report["hip"].is_null(),
        "{report}"
    );
    assert_eq!(report["self_check"]["passed"], false);
    assert!(report["self_check"]["checks"][0]["detail"].as_str().unwrap().contains("/absent.so"), "{report}");
}
