//! GEMMs and GEMVs suit AMD's chips, by the emulator's profile of a few workgroups at sizes that fill the chip.

use serde_json::Value;

use crate::sandbox::{Sandbox, npy};

/// The profile of a function's first launch, and the name of its route.
struct Profile {
    counts: Value,
    route: String,
}

impl Profile {
    /// If there are `free_rows`, the function's `a` is `f16[m, 520]`, and has so many rows only when it runs.
    fn of(chip: &str, function: &str, free_rows: Option<usize>) -> Self {
        let (sandbox, mut sizes) = (Sandbox::new(), "");
        sandbox.write("model.wf", format!("pub fn f{function}"));
        if let Some(rows) = free_rows {
            sandbox.write("a.npy", npy("<f2", false, &format!("{rows}, 520"), &vec![0; rows * 520 * 2]));
            sizes = "--input a=a.npy";
        }
        let options = "--tuning off --duration 0 --bandwidth 1 --report report.json";
        sandbox.succeeds(&format!("bench model.wf --device emu:{chip}:sample=1 {sizes} {options}"));
        let report = sandbox.json("report.json");
        let profile = Self {
            counts: report["kernels"][0]["profile"].clone(),
            route: report["gemms"][0]["solution"].as_str().unwrap().into(),
        };
        assert_eq!(profile.counts["occupancy"]["scratch_bytes"], 0, "{chip} spills");
        profile
    }

    fn waves(&self) -> f64 {
        self.counts["occupancy"]["waves_per_simd"].as_f64().unwrap()
    }

    fn cycles(&self, unit: &str) -> f64 {
        self.counts["issue_cycles"][unit].as_f64().unwrap()
    }

    /// For the loads of global memory in the main loop: the fewest cycles from one to its wait.
    fn least_prefetch(&self) -> f64 {
        let loads = self.counts["loads"].as_array().unwrap().iter();
        let global = Vec::from_iter(
            loads.filter(|load| load["instruction"].as_str().unwrap().starts_with("buffer_load")),
        );
        let most = global.iter().map(|load| load["executions"].as_u64()).max().expect("it has buffer loads");
        let in_loop = global.iter().filter(|load| load["executions"].as_u64() == most);
        in_loop.map(|load| load["cycles_to_wait"].as_f64().unwrap()).fold(f64::INFINITY, f64::min)
    }
}

#[test]
fn every_load_of_a_tile_stays_in_flight_for_a_step() {
    // With the waves that a SIMD has, and the cycles of a step's MMAs or FMAs.
    for (chip, rows, waves, step) in [
        ("gfx942", 4800, 2.0, 768.0),
        ("gfx1151", 1000, 6.0, 1024.0),
        ("gfx1201", 1000, 4.0, 512.0),
        ("gfx1032", 1000, 4.0, 1024.0),
        ("gfx90c", 1000, 2.0, 4096.0),
    ] {
        let profile = Profile::of(chip, "(a: f16[m, 520], b: f16[520, 2048]) { a @ b }", Some(rows));
        let (route, prefetch) = (&profile.route, profile.least_prefetch());
        assert!(profile.waves() >= waves, "{chip} has {} waves with {route}", profile.waves());
        assert!(prefetch >= 0.8 * step, "{chip} waits after {prefetch} cycles with {route}");
    }
}

#[test]
fn odd_sizes_keep_whole_vectors() {
    let memory = |function| Profile::of("gfx1151", function, None).counts["loads"].to_string();
    let loads = memory("(a: f16[999, 333], b: f16[333, 1111]) { a @ b }");
    assert!(loads.contains("buffer_load_b128") && !loads.contains("global_load"), "{loads}");
}

#[test]
fn fmas_of_f32_are_issued_in_pairs() {
    let profile = Profile::of("gfx1151", "(a: f32[1024, 512], b: f32[1280, 512]) { a @ b.T }", None);
    let fmas_of_waves = (1024 * 512 * 1280 / 32) as f64;
    assert!(profile.cycles("vector") < 0.56 * fmas_of_waves, "{}", profile.cycles("vector") / fmas_of_waves);
}

#[test]
fn the_tile_follows_the_compute_units() {
    let route = |chip, side: usize| {
        Profile::of(chip, &format!("(a: bf16[{side}, 512], b: bf16[{side}, 512]) {{ a @ b.T }}"), None).route
    };
    assert_eq!([route("gfx1152", 512), route("gfx942", 512)], ["128x128", "32x32"]);
    assert_eq!([route("gfx942", 2304), route("gfx942", 4096)], ["192x128", "256x256"]);
}

#[test]
fn a_gemv_reads_little_but_its_matrix() {
    for (chip, waves) in [("gfx942", 8.0), ("gfx1151", 16.0), ("gfx90c", 2.0)] {
        let profile = Profile::of(chip, "(x: f16[1, 2048], w: f16[5120, 2048]) { x @ w.T }", None);
        let of_matrix = (5120 * 2048 * 2 / 64) as f64;
        assert!(profile.waves() >= waves, "{chip} has {} waves", profile.waves());
        assert!(
            profile.cycles("memory") < 1.35 * of_matrix,
            "{chip}: {}",
            profile.cycles("memory") / of_matrix
        );
    }
}
