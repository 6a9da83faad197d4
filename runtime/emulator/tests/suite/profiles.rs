//! The counts by which a kernel is judged, against kernels whose answers can be worked out by hand.

use wavefuse_emulator::{Profile, main_loop, profile};

use emulator_test_support::{Geometry, Gpu, assemble, linear};

fn profile_of(chip: &str, lanes: u32, geometry: Geometry, body: &str) -> Profile {
    let gpu = Gpu::new(chip);
    let (kernel, memory) = (gpu.kernel(&assemble(chip, lanes, "", body)), gpu.allocate(1 << 16));
    let ((), mut profiles) = profile(gpu.ordinal, || gpu.run(kernel, geometry, &[memory])).unwrap();
    assert_eq!(profiles.len(), 1);
    profiles.remove(0)
}

#[test]
fn occupancy_is_set_by_the_scarcest_resource() {
    // The kernels take 128 vector registers.
    for (chip, lanes, shared_bytes, waves, limit) in [
        ("gfx90c", 64, 0, 2.0, "vector registers"),
        ("gfx942", 64, 16 << 10, 4.0, "vector registers"),
        ("gfx942", 64, 33 << 10, 1.0, "shared memory"),
        ("gfx1032", 32, 0, 8.0, "vector registers"),
        ("gfx1032", 64, 0, 4.0, "vector registers"),
        ("gfx1151", 32, 0, 10.0, "vector registers"),
        ("gfx1151", 32, 40 << 10, 6.0, "shared memory"),
    ] {
        let occupancy = profile_of(chip, lanes, Geometry { shared_bytes, ..linear(1, 256) }, "").occupancy;
        assert_eq!((occupancy.waves_per_simd, occupancy.limited_by), (waves, limit), "{chip}");
    }
}

#[test]
fn each_unit_has_its_own_cycles() {
    for (chip, lanes, matrix, cycles) in [
        ("gfx90a", 64, "v_mfma_f32_16x16x16f16 v[8:11], v[2:3], v[2:3], 0", [20, 32]),
        ("gfx942", 64, "v_mfma_f32_16x16x16_f16 v[8:11], v[2:3], v[2:3], 0", [20, 16]),
        ("gfx942", 64, "v_mfma_f32_32x32x8_f16 v[8:23], v[2:3], v[2:3], 0", [20, 32]),
        ("gfx942", 64, "v_mfma_i32_16x16x32_i8 v[8:11], v[2:3], v[2:3], 0", [20, 16]),
        ("gfx942", 64, "v_mfma_f64_16x16x4_f64 v[8:15], v[2:3], v[2:3], 0", [20, 32]),
        ("gfx942", 64, "v_mfma_f64_4x4x4_4b_f64 v[8:9], v[2:3], v[2:3], 0", [20, 16]),
        ("gfx942", 64, "v_mfma_f32_16x16x4_4b_f16 v[8:23], v[2:3], v[2:3], 0", [20, 32]),
        ("gfx942", 64, "v_mfma_i32_4x4x4_16b_i8 v[8:11], v2, v2, 0", [20, 8]),
        ("gfx950", 64, "v_mfma_f32_16x16x32_f16 v[8:11], v[4:7], v[4:7], 0", [20, 16]),
        ("gfx1151", 32, "v_wmma_f32_16x16x16_f16 v[8:15], v[16:23], v[16:23], v[8:15]", [5, 32]),
        ("gfx1201", 32, "v_wmma_f32_16x16x16_f16 v[8:15], v[16:19], v[16:19], v[8:15]", [5, 16]),
    ] {
        let body = format!("v_add_f32 v1, v0, v0\nv_exp_f32 v1, v1\n{matrix}");
        let found = profile_of(chip, lanes, linear(3, lanes), &body).issue_cycles;
        assert_eq!([found.vector, found.matrix], cycles.map(|cycles| 3 * cycles), "{chip}: {matrix}");
    }
}

#[test]
fn a_load_has_its_distance_its_lines_and_its_conflicts() {
    let body = "v_lshlrev_b32 v1, 2, v0\nv_lshlrev_b32 v2, 7, v0
        global_load_b32 v3, v1, s[0:1]\nglobal_load_b32 v4, v2, s[0:1]\ns_waitcnt vmcnt(1)
        v_mov_b32 v5, v3\nv_mov_b32 v5, v3\nv_mov_b32 v5, v3\ns_waitcnt vmcnt(0)\nds_store_b32 v2, v4";
    let found = profile_of("gfx1151", 32, Geometry { shared_bytes: 4096, ..linear(2, 32) }, body);
    // The first load is followed by two cycles of the second, and the second by a wait and three moves.
    let loads = Vec::from_iter(found.loads.iter().map(|load| (load.executions, load.cycles_to_wait)));
    assert_eq!((&loads[..], found.prefetch_cycles), (&[(2, 2.0), (2, 4.0)][..], Some(3.0)));
    assert_eq!((found.cache_lines, found.cache_line_use), (2 * 33, Some(2.0 / 33.0)));
    assert_eq!((found.bank_conflict_cycles, found.issue_cycles.memory), (2 * 31, 2 * 4));
}

#[test]
fn a_sample_runs_a_few_workgroups_and_counts_for_all() {
    // Each workgroup writes 1 to its own word.
    let body = "v_lshlrev_b32 v1, 2, s2\nv_mov_b32 v2, 1\nglobal_store_b32 v1, v2, s[0:1]";
    let code = assemble("gfx1151", 32, "", body);
    let run = |device: &str| {
        let gpu = Gpu::new(device);
        let (kernel, words) = (gpu.kernel(&code), gpu.upload(&[0u32; 6]));
        let ((), profiles) = profile(gpu.ordinal, || gpu.run(kernel, linear(6, 32), &[words])).unwrap();
        (gpu.download::<u32>(words, 6), (profiles, gpu.counters()))
    };
    let [whole, sample, larger] = ["gfx1151", "gfx1151:sample=2", "gfx1151:sample=7"].map(run);
    assert_eq!((&whole.0[..], &sample.0[..]), (&[1; 6][..], &[1, 0, 0, 1, 0, 0][..]));
    assert_eq!(sample.1, whole.1);
    assert_eq!(larger, whole);
}

#[test]
fn the_main_loop_is_the_innermost_with_the_most_matrix_cycles() {
    let matrix = "v_mfma_f32_16x16x16_f16 v[8:11], v[2:3], v[2:3], 0";
    let body = format!(
        "outer:\n{matrix}\nmain:\n{matrix}\n{matrix}\nv_mov_b32 v1, v0\nds_read_b128 v[4:7], v1\ns_cbranch_scc1 main
        tail:\n{matrix}\ns_cbranch_scc1 tail\ns_cbranch_scc1 outer"
    );
    let gpu = Gpu::new("gfx942");
    let cycles = |body: &str| main_loop(gpu.kernel(&assemble("gfx942", 64, "", body)).cast());
    let found = cycles(&body).unwrap();
    assert_eq!([found.scalar, found.vector, found.matrix, found.memory, found.shared], [4, 4, 32, 0, 8]);
    assert_eq!(cycles(matrix), None);
}
