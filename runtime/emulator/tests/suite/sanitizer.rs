//! Each check of the sanitizer, with a kernel that is broken on purpose and a sound one beside it.

use wavefuse_emulator::{Cause, Fault};

use emulator_test_support::{FAMILIES, Geometry, Gpu, assemble, compile, linear, run_on_registers};

/// Lane `i` of the grid copies word `i`.
const COPY: &str = "
define amdgpu_kernel void @test(ptr addrspace(1) %from, ptr addrspace(1) %to) {
  %lane = call i32 @llvm.amdgcn.workitem.id.x()
  %group = call i32 @llvm.amdgcn.workgroup.id.x()
  %first = mul i32 %group, 128
  %index = add i32 %first, %lane
  %source = getelementptr i32, ptr addrspace(1) %from, i32 %index
  %target = getelementptr i32, ptr addrspace(1) %to, i32 %index
  %word = load i32, ptr addrspace(1) %source
  store i32 %word, ptr addrspace(1) %target
  ret void
}";

/// Reverses 128 words through shared memory, then overwrites them. `FIRST` and `SECOND` are the barriers.
const REVERSE: &str = "
@tile = internal addrspace(3) global [128 x i32] poison
define amdgpu_kernel void @test(ptr addrspace(1) %out) {
  %lane = call i32 @llvm.amdgcn.workitem.id.x()
  %mirror = sub i32 127, %lane
  %own = getelementptr i32, ptr addrspace(3) @tile, i32 %lane
  %other = getelementptr i32, ptr addrspace(3) @tile, i32 %mirror
  store volatile i32 %lane, ptr addrspace(3) %own
  FIRST
  %word = load volatile i32, ptr addrspace(3) %other
  SECOND
  store volatile i32 -1, ptr addrspace(3) %own
  %target = getelementptr i32, ptr addrspace(1) %out, i32 %lane
  store i32 %word, ptr addrspace(1) %target
  ret void
}";

const BARRIER: &str = "call void @llvm.amdgcn.s.barrier()";

/// Runs assembly in two waves of gfx1152, with 64 bytes each of global and of shared memory.
fn run_assembly(directives: &str, body: &str) -> Result<(), Box<Fault>> {
    let gpu = Gpu::new("gfx1152");
    let kernel = gpu.kernel(&assemble("gfx1152", 32, directives, body));
    let geometry = Geometry { shared_bytes: 64, ..linear(1, 64) };
    gpu.try_run(kernel, geometry, &[gpu.allocate(64)]).map_err(|(_, fault)| fault)
}

fn cause(body: &str) -> Cause {
    run_assembly("", body).unwrap_err().cause
}

#[test]
fn an_access_one_byte_outside_an_allocation_names_its_lane() {
    for (chip, lanes) in FAMILIES {
        let gpu = Gpu::new(chip);
        let kernel = gpu.kernel(&compile(chip, lanes, COPY));
        let (whole, short) = (gpu.allocate(4 * 1280), gpu.allocate(4 * (3 * 128 + 70) + 3));
        for (arguments, expected, mnemonic) in
            [([short, whole], "read", "global_load"), ([whole, short], "write", "global_store")]
        {
            let (status, fault) = gpu.try_run(kernel, linear(10, 128), &arguments).unwrap_err();
            assert_eq!(
                (status, fault.workgroup, fault.wave, fault.lane),
                (700, [3, 0, 0], 70 / lanes, 70 % lanes)
            );
            assert!(
                matches!(fault.cause, Cause::OutsideAllocation { access, .. } if access == expected),
                "{fault}"
            );
            let message = fault.to_string();
            assert!(["`test`", mnemonic, "lane 6 "].iter().all(|part| message.contains(part)), "{message}");
        }
        gpu.run(kernel, linear(10, 128), &[whole, whole]);
    }
}

#[test]
fn freed_foreign_and_unpinned_memory_is_out_of_reach() {
    let (code, foreign, pageable) = (compile("gfx1032", 32, COPY), Gpu::new("gfx1032").allocate(4), [0u32]);
    let gpu = Gpu::new("gfx1032");
    let (freed, own) = (gpu.allocate(4), gpu.allocate(4));
    gpu.free(freed);
    for address in [freed, foreign, pageable.as_ptr() as u64, own - 4, 0, u64::MAX - 1] {
        let (status, fault) = gpu.try_run(gpu.kernel(&code), linear(1, 1), &[address, own]).unwrap_err();
        assert!(status == 700 && matches!(fault.cause, Cause::OutsideAllocation { .. }), "{fault}");
    }
}

#[test]
fn work_after_a_fault_is_dropped_and_the_device_lives_on() {
    let gpu = Gpu::new("gfx942");
    let kernel = gpu.kernel(&compile("gfx942", 64, COPY));
    let (from, to) = (gpu.upload(&[5u32]), gpu.upload(&[0u32]));
    assert_eq!(gpu.launch(kernel, linear(1, 1), &[0, to]), 0);
    assert_eq!(gpu.try_run(kernel, linear(1, 1), &[from, to]).unwrap_err().0, 700);
    assert_eq!((gpu.download::<u32>(to, 1), wavefuse_emulator::take_fault(gpu.ordinal)), (vec![0], None));
    gpu.run(kernel, linear(1, 1), &[from, to]);
    assert_eq!(gpu.download::<u32>(to, 1), [5]);
}

#[test]
fn each_missing_barrier_is_a_race() {
    for (chip, lanes) in FAMILIES {
        let gpu = Gpu::new(chip);
        let output = gpu.allocate(4 * 128);
        let run = |first, second| {
            let code = compile(chip, lanes, &REVERSE.replace("FIRST", first).replace("SECOND", second));
            gpu.try_run(gpu.kernel(&code), linear(1, 128), &[output])
        };
        run(BARRIER, BARRIER).unwrap();
        assert!(gpu.download::<u32>(output, 128).into_iter().eq((0..128).rev()));
        for (status, fault) in [run("", BARRIER).unwrap_err(), run(BARRIER, "").unwrap_err()] {
            assert!(status == 719 && matches!(fault.cause, Cause::SharedRace { .. }), "{fault}");
            assert!(fault.instruction.starts_with("ds_") && fault.wave * lanes == 64, "{fault}");
        }
    }
}

#[test]
fn races_are_told_by_byte_and_by_kind() {
    // v1 is the wave's number and v2 zero. `first` runs in wave 0 and `second` in wave 1.
    let race = |first: &str, second: &str| {
        let body = format!(
            "v_lshrrev_b32 v1, 5, v0\nv_mov_b32 v2, 0\nv_cmp_eq_u32 vcc_lo, 0, v1\ns_cbranch_vccz second
            {first}\ns_endpgm\nsecond:\n{second}"
        );
        run_assembly("", &body).err().map(|fault| match fault.cause {
            Cause::SharedRace { access, earlier, .. } => (earlier, access),
            _ => panic!("{fault}"),
        })
    };
    let (read, write, atomic) = ("ds_load_b32 v3, v2", "ds_store_b32 v2, v1", "ds_add_u32 v2, v1");
    assert_eq!(race(write, write), Some(("write", "write")));
    assert_eq!(race(write, read), Some(("write", "read")));
    assert_eq!(race(read, write), Some(("read", "write")));
    assert_eq!(race(atomic, read), Some(("atomic update", "read")));
    assert_eq!(race(write, atomic), Some(("write", "atomic update")));
    assert_eq!(race(write, "ds_load_u8 v3, v2 offset:3"), Some(("write", "read")));
    assert_eq!([race(read, read), race(atomic, atomic)], [None; 2]);
    assert_eq!(race("ds_store_b8 v2, v1", "ds_store_b8 v2, v1 offset:1"), None);
    let same_value = "ds_store_b32 v2, v2\nds_load_b32 v3, v2";
    assert_eq!(race(same_value, same_value), None);
}

#[test]
fn shared_and_scratch_memory_have_bounds() {
    let shared = run_assembly("", "v_lshlrev_b32 v1, 2, v0\nds_load_b32 v2, v1 offset:1").unwrap_err();
    assert_eq!((shared.lane, shared.cause), (15, Cause::OutsideShared { address: 61, bytes: 4, size: 64 }));
    let directives = ".amdhsa_enable_private_segment 1\n.amdhsa_private_segment_fixed_size 16";
    let scratch = run_assembly(directives, "scratch_store_b8 v0, v0, off").unwrap_err();
    assert_eq!(
        (scratch.lane, scratch.cause),
        (16, Cause::OutsideScratch { address: 16, bytes: 1, size: 16 })
    );
}

#[test]
fn shared_memory_gives_zeros_where_tensile_reads_them() {
    let read = "v_mov_b32 v2, 0xf00000\nds_read_b32 v4, v2\ns_waitcnt lgkmcnt(0)";
    assert_eq!(run_on_registers("gfx90a", 64, "", read, &[vec![7; 64]]), [vec![0; 64]]);
    let write = run_assembly("", "v_mov_b32 v2, 0xf00000\nds_store_b32 v2, v0").unwrap_err();
    assert_eq!(write.cause, Cause::OutsideShared { address: 0xf0_0000, bytes: 4, size: 64 });
}

#[test]
fn scalar_loads_are_checked() {
    run_assembly("", "s_load_b64 s[2:3], s[0:1], 56").unwrap();
    assert!(matches!(cause("s_load_b64 s[2:3], s[0:1], 60"), Cause::OutsideAllocation { .. }));
    assert!(matches!(cause("s_load_b32 s2, s[0:1], 2"), Cause::Misaligned { alignment: 4, .. }));
}

#[test]
fn code_is_read_only() {
    let body = "s_getpc_b64 s[2:3]\nglobal_store_b8 v0, v0, s[2:3]";
    assert!(matches!(cause(body), Cause::ReadOnly { .. }));
}

#[test]
fn an_unknown_instruction_stops_the_wave_that_reaches_it() {
    let unknown = [
        ".long 0xffffffff",
        "v_cubeid_f32 v1, v2, v3, v4",
        "v_mul_i32_i24_e64 v1, v2, v3 clamp",
        "ds_load_b32 v1, v2 gds",
        "v_mov_b32_e32 v128, 0",
    ];
    for instruction in unknown {
        let fault = run_assembly("", &format!("s_mov_b32 exec_lo, 8\n{instruction}")).unwrap_err();
        assert!(matches!(fault.cause, Cause::UnknownInstruction { .. }), "{fault}");
        assert_eq!(
            (&*fault.kernel, &*fault.instruction, fault.offset_bytes, fault.lane),
            ("test", instruction, 16, 3)
        );
        run_assembly("", &format!("s_endpgm\n{instruction}")).unwrap();
    }
}

#[test]
fn a_runaway_loop_is_stopped() {
    // Steps of two never reach an odd end.
    let ir = "
    define amdgpu_kernel void @test(ptr addrspace(1) %out, i32 %end) {
    entry:
      %lane = call i32 @llvm.amdgcn.workitem.id.x()
      %is_chosen = icmp eq i32 %lane, 5
      %own_end = select i1 %is_chosen, i32 %end, i32 2
      br label %loop
    loop:
      %count = phi i32 [0, %entry], [%next, %loop]
      %old = atomicrmw volatile xchg ptr addrspace(1) %out, i32 %count monotonic
      %next = add i32 %count, 2
      %is_done = icmp eq i32 %next, %own_end
      br i1 %is_done, label %exit, label %loop
    exit:
      ret void
    }";
    for (chip, lanes) in FAMILIES {
        let gpu = Gpu::new(chip);
        wavefuse_emulator::configure(gpu.ordinal, |settings| settings.instruction_limit = 100_000).unwrap();
        let (kernel, output) = (gpu.kernel(&compile(chip, lanes, ir)), gpu.allocate(4));
        gpu.run(kernel, linear(100, 8), &[output, 1000]);
        let (status, fault) = gpu.try_run(kernel, linear(100, 8), &[output, 1001]).unwrap_err();
        assert_eq!((status, fault.lane, fault.cause), (719, 5, Cause::RunawayLoop { limit: 100_000 }));
    }
}

#[test]
fn traps_and_wild_jumps_stop_the_kernel() {
    assert_eq!(
        [cause("s_trap 2"), cause("s_branch 1000"), cause("s_setpc_b64 s[0:1]")],
        [Cause::Trap, Cause::LeftCode, Cause::LeftCode]
    );
}

#[test]
fn gfx11_wmma_needs_its_inputs_repeated() {
    let fault = run_assembly("", "v_wmma_f32_16x16x16_f16 v[16:23], v[0:7], v[8:15], 0").unwrap_err();
    assert!(matches!(fault.cause, Cause::Undefined { .. }) && fault.lane == 16, "{fault}");
}
