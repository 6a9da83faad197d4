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
        let has_memory = ["passed  aliased round trip: exact, with 40024 bytes aliased", "passed  bandwidth"];
        assert_eq!(has_memory.map(|line| text.contains(line)), [device != "reference"; 2], "{text}");
    }
}

#[test]
#[cfg(all(feature = "emulator", feature = "llvm"))]
fn an_apu_that_cannot_alias_fails_the_round_trip_with_the_cause() {
    let output = Sandbox::new().command("doctor --device emu:gfx1152:fail=hipHostRegister").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("FAILED  aliased round trip: exact, but `x` was copied"), "{text}");
    assert!(text.contains("aliased memory never (it could not be aliased: hipHostRegister failed"), "{text}");
    assert_eq!(output.status.code(), Some(1));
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
