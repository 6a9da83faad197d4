//! The sanitizer's checks of waits, of races between workgroups and of neighbouring buffers, each with a kernel
//! that is broken on purpose and a sound one beside it.

use wavefuse_emulator::{Cause, Fault};

use emulator_test_support::{FAMILIES, Geometry, Gpu, assemble, compile, hip, linear};

fn run_assembly(chip: &str, lanes: u32, body: &str) -> Result<(), Box<Fault>> {
    let gpu = Gpu::new(chip);
    let kernel = gpu.kernel(&assemble(chip, lanes, "", &format!("v_mov_b32 v1, 0\n{body}")));
    let geometry = Geometry { shared_bytes: 64, ..linear(1, lanes) };
    gpu.try_run(kernel, geometry, &[gpu.allocate(64)]).map_err(|(_, fault)| fault)
}

#[test]
fn a_register_must_not_be_used_before_a_wait_covers_its_load() {
    let global = "global_load_dword v2, v1, s[0:1]\nglobal_load_dword v3, v1, s[0:1]\nWAIT\nv_mov_b32 v4, v2";
    let stored =
        "global_load_dword v2, v1, s[0:1]\nglobal_store_dword v1, v1, s[0:1]\nWAIT\nv_mov_b32 v4, v2";
    let shared = "ds_read_b64 v[2:3], v1\nds_read_b32 v4, v1\nWAIT\nv_mov_b32 v5, v3";
    let scalar = "s_load_dword s4, s[0:1], 0\ns_load_dword s5, s[0:1], 0\nWAIT\nv_mov_b32 v2, s4";
    for (chip, lanes, body, enough, too_little) in [
        ("gfx942", 64, global, "s_waitcnt vmcnt(1)", "s_waitcnt vmcnt(2) lgkmcnt(0)"),
        ("gfx942", 64, stored, "s_waitcnt vmcnt(1)", ""),
        // Here stores are not counted with loads.
        ("gfx1032", 32, stored, "s_waitcnt vmcnt(0)", "s_waitcnt vmcnt(1)"),
        ("gfx90c", 64, shared, "s_waitcnt lgkmcnt(1)", "s_waitcnt vmcnt(0)"),
        ("gfx1152", 32, scalar, "s_waitcnt lgkmcnt(0)", "s_waitcnt lgkmcnt(1)"),
        ("gfx1201", 32, global, "s_wait_loadcnt_dscnt 0x102", "s_wait_loadcnt_dscnt 0x201"),
        ("gfx1201", 32, shared, "s_wait_dscnt 1", "s_wait_kmcnt 0"),
        ("gfx1201", 32, scalar, "s_wait_kmcnt 0", "s_wait_dscnt 0"),
    ] {
        assert_eq!(run_assembly(chip, lanes, &body.replace("WAIT", enough)), Ok(()), "{chip}: {enough}");
        let fault = run_assembly(chip, lanes, &body.replace("WAIT", too_little)).unwrap_err();
        assert!(
            matches!(&fault.cause, Cause::MissingWait { load } if load.starts_with(&body[..3])),
            "{fault}"
        );
        assert!(fault.instruction.starts_with("v_mov_b32"), "{fault}");
    }
}

/// hipBLASLt's kernels do this.
#[test]
fn one_half_of_a_register_may_be_stored_while_the_other_is_loaded() {
    let loads =
        "global_load_d16_b16 v2, v1, s[0:1]\nglobal_load_d16_hi_b16 v2, v1, s[0:1]\ns_waitcnt vmcnt(1)";
    assert_eq!(run_assembly("gfx1152", 32, &format!("{loads}\nds_store_b16 v1, v2")), Ok(()));
    for too_early in ["ds_store_b16_d16_hi v1, v2", "ds_store_b32 v1, v2", "ds_store_b16 v2, v1"] {
        let fault = run_assembly("gfx1152", 32, &format!("{loads}\n{too_early}")).unwrap_err();
        assert!(matches!(&fault.cause, Cause::MissingWait { load } if load.contains("d16_hi")), "{fault}");
    }
}

/// Workgroup `%group` copies a word from index `FROM` to index `TO`, and adds `ADDED`.
const MOVE: &str = "
define amdgpu_kernel void @test(ptr addrspace(1) %from, ptr addrspace(1) %to) {
  %group = call i32 @llvm.amdgcn.workgroup.id.x()
  %next = add i32 %group, 1
  %source = getelementptr i32, ptr addrspace(1) %from, i32 FROM
  %target = getelementptr i32, ptr addrspace(1) %to, i32 TO
  FIRST
  %word = load volatile i32, ptr addrspace(1) %source
  %sum = add i32 %word, ADDED
  store i32 %sum, ptr addrspace(1) %target
  ret void
}";

fn mover(chip: &str, lanes: u32, [first, from, to, added]: [&str; 4]) -> Vec<u8> {
    let source = MOVE.replace("FIRST", first).replace("FROM", from).replace("TO", to).replace("ADDED", added);
    compile(chip, lanes, &source)
}

#[test]
fn workgroups_race_if_one_writes_what_another_uses() {
    let atomic = "%old = atomicrmw add ptr addrspace(1) %from, i32 1 monotonic";
    for (chip, lanes) in FAMILIES {
        let gpu = Gpu::new(chip);
        let race = |parts| {
            let words = gpu.upload(&[0u32; 10]);
            let outcome = gpu.try_run(gpu.kernel(&mover(chip, lanes, parts)), linear(8, 1), &[words, words]);
            outcome.err().map(|(_, fault)| match fault.cause {
                Cause::GlobalRace { access, writer, .. } => (access, fault.workgroup[0], writer[0]),
                _ => panic!("{fault}"),
            })
        };
        assert_eq!(race(["", "%group", "%group", "1"]), None);
        // In the order of the grid, the first of these would read the old value and the second the new one.
        assert_eq!(race(["", "%next", "%group", "1"]), Some(("read", 0, 1)));
        assert_eq!(race(["", "%group", "%next", "1"]), Some(("read", 1, 0)));
        assert_eq!(race(["", "9", "0", "%group"]), Some(("write", 1, 0)));
        assert_eq!(race(["", "9", "0", "1"]), None);
        assert_eq!(race([atomic, "%group", "%next", "1"]), None);
    }
}

#[test]
fn a_buffer_whose_size_is_known_cannot_overrun_into_its_neighbour() {
    let gpu = Gpu::new("gfx1152");
    let kernel = gpu.kernel(&mover("gfx1152", 32, ["", "%group", "%group", "1"]));
    let both = gpu.upload(&[5u32; 8]);
    let run = |workgroups| {
        let sizes = [16u64, 16];
        hip!(emulatorBufferBytes(sizes.as_ptr(), sizes.len()));
        gpu.try_run(kernel, linear(workgroups, 1), &[both, both + 16])
    };
    assert_eq!((run(4), gpu.download::<u32>(both, 8)), (Ok(()), vec![5, 5, 5, 5, 6, 6, 6, 6]));
    let (status, fault) = run(5).unwrap_err();
    assert!(
        status == 700 && matches!(fault.cause, Cause::OutsideAllocation { below: Some((_, 16)), .. }),
        "{fault}"
    );
}
