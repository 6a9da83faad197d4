//! HIP's functions for devices, memory, streams, events and launches.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

use emulator_test_support::{Geometry, Gpu, Handle, NULL_STREAM, compile, hip, linear};

/// Stores `first + second` at the lane's index. It allows at most 64 lanes.
const SUM: &str = r#"
define amdgpu_kernel void @test(ptr addrspace(1) %out, i32 %first, i64 %second) "amdgpu-flat-work-group-size"="1,64" {
  %lane = call i32 @llvm.amdgcn.workitem.id.x()
  %wide = zext i32 %first to i64
  %sum = add i64 %wide, %second
  %to = getelementptr i64, ptr addrspace(1) %out, i32 %lane
  store i64 %sum, ptr addrspace(1) %to
  ret void
}"#;

fn pinned(bytes: usize) -> *mut u64 {
    let mut pointer = null_mut();
    assert_eq!(hip!(hipHostMalloc(&raw mut pointer, bytes, 0u32)), 0);
    pointer
}

fn read(pointer: *mut u64) -> u64 {
    // SAFETY: the pointer is from `pinned`, and no kernel runs outside a call of HIP.
    unsafe { pointer.read() }
}

#[test]
fn an_unknown_chip_is_refused_with_the_known_ones() {
    let message = wavefuse_emulator::attach("gfx9000").unwrap_err().to_string();
    assert!(
        ["gfx9000", "gfx90c", "mi300a", "gfx1201"].iter().all(|name| message.contains(name)),
        "{message}"
    );
    assert!(wavefuse_emulator::symbol("hipNothing").is_none());
}

#[test]
fn properties_describe_the_chip() {
    let chips = [
        ("gfx942", "gfx942:sramecc+:xnack-", 64, 0),
        ("MI300A", "gfx942:sramecc+:xnack-", 64, 1),
        ("gfx90C", "gfx90c:xnack-", 64, 1),
        ("gfx1032", "gfx1032", 32, 0),
        ("gfx1152", "gfx1152", 32, 1),
    ];
    for (chip, architecture, lanes, integrated) in chips {
        let gpu = Gpu::new(chip);
        let mut words = [0i32; 1472 / 4];
        assert_eq!(hip!(hipGetDevicePropertiesR0600(words.as_mut_ptr(), gpu.ordinal)), 0);
        let name = CStr::from_bytes_until_nul(&bytemuck::cast_slice(&words)[1160..]).unwrap();
        assert_eq!((name.to_str(), words[308 / 4], words[396 / 4]), (Ok(architecture), lanes, integrated));
        for (attribute, expected) in [(87, lanes), (16, integrated), (74, 65536)] {
            let mut value = -1;
            assert_eq!(
                (hip!(hipDeviceGetAttribute(&raw mut value, attribute, gpu.ordinal)), value),
                (0, expected)
            );
        }
    }
}

#[test]
fn the_current_device_and_the_last_error_belong_to_the_thread() {
    let gpu = Gpu::new("gfx1100");
    assert_eq!(hip!(hipSetDevice(i32::MAX)), 101);
    std::thread::spawn(|| assert_eq!((Gpu::new("gfx900").ordinal > 0, hip!(hipGetLastError())), (true, 0)))
        .join()
        .unwrap();
    let mut current = -1;
    assert_eq!((hip!(hipGetDevice(&raw mut current)), current), (0, gpu.ordinal));
    assert_eq!([hip!(hipGetLastError()), hip!(hipGetLastError())], [101, 0]);
    assert_eq!(hip!(hipGetDeviceCount(null_mut::<i32>())), 1);
}

#[test]
fn errors_have_names() {
    let address = wavefuse_emulator::symbol("hipGetErrorName").unwrap();
    // SAFETY: HIP's signature, which returns a static string.
    let name = |code| unsafe {
        CStr::from_ptr(std::mem::transmute::<*const c_void, extern "C" fn(i32) -> *const c_char>(address)(
            code,
        ))
    };
    assert_eq!([name(700), name(-5)], [c"hipErrorIllegalAddress", c"hipErrorUnknown"]);
}

#[test]
fn fresh_memory_is_poison_throughout() {
    let gpu = Gpu::new("gfx942");
    let bytes = (6 << 30) + 100;
    let (first, second) = (gpu.allocate(bytes), gpu.allocate(bytes));
    assert_eq!(hip!(hipMemsetAsync(first + 4, 7, 4usize, NULL_STREAM)), 0);
    assert_eq!(gpu.download::<u32>(first, 3), [!0, 0x0707_0707, !0]);
    for offset in [4, (4 << 20) + 4, 5 << 30, bytes as u64 - 4] {
        assert!(gpu.download::<f32>(second + offset, 1)[0].is_nan());
    }
}

#[test]
fn memory_runs_out_and_comes_back() {
    let gpu = Gpu::new("gfx1034");
    let held = gpu.allocate(3 << 30);
    let (mut free, mut total, mut address) = (0usize, 0usize, 0u64);
    assert_eq!((hip!(hipMemGetInfo(&raw mut free, &raw mut total)), free, total), (0, 1 << 30, 4 << 30));
    assert_eq!([2usize << 30, usize::MAX].map(|bytes| hip!(hipMalloc(&raw mut address, bytes))), [2, 2]);
    assert_eq!(
        [hip!(hipFree(held + 1)), hip!(hipHostFree(held)), hip!(hipFree(held)), hip!(hipFree(held))],
        [1, 1, 0, 1]
    );
    gpu.free(gpu.allocate(4 << 30));
}

#[test]
fn copies_stay_inside_the_devices_own_allocations() {
    let foreign = Gpu::new("gfx1032").allocate(16);
    let (own, mut host) = (Gpu::new("gfx1032").allocate(16), [0u8; 32]);
    let host = host.as_mut_ptr() as u64;
    let copy = |to: u64, from: u64, bytes: usize, kind: i32| {
        hip!(hipMemcpyAsync(to, from, bytes, kind, NULL_STREAM))
    };
    assert_eq!(copy(own, host, 16, 4), 0);
    assert_eq!([copy(own + 1, host, 16, 1), copy(host, foreign, 1, 4), copy(host, own, 1, 1)], [1; 3]);
    assert_eq!(copy(own, host, 16, 9), 21);
    assert_eq!(hip!(hipMemsetAsync(own, 0, 17usize, NULL_STREAM)), 1);
}

#[test]
fn work_is_not_done_until_it_is_waited_for() {
    Gpu::new("gfx1152");
    let (mut stream, mut events): (Handle, [Handle; 2]) = (null_mut(), [null_mut(); 2]);
    assert_eq!(hip!(hipStreamCreateWithFlags(&raw mut stream, 1u32)), 0);
    let memory = pinned(8);
    for (value, event) in (1..).zip(&mut events) {
        assert_eq!(hip!(hipEventCreateWithFlags(&raw mut *event, 0u32)), 0);
        assert_eq!(
            [hip!(hipMemsetAsync(memory, value, 8usize, stream)), hip!(hipEventRecord(*event, stream))],
            [0, 0]
        );
    }
    let mut milliseconds = -1f32;
    assert_eq!((hip!(hipStreamSynchronize(NULL_STREAM)), read(memory)), (0, !0));
    assert_eq!((hip!(hipEventSynchronize(events[0])), read(memory)), (0, 0x0101_0101_0101_0101));
    assert_eq!(hip!(hipEventElapsedTime(&raw mut milliseconds, events[0], events[1])), 600);
    assert_eq!((hip!(hipStreamSynchronize(stream)), read(memory)), (0, 0x0202_0202_0202_0202));
    assert_eq!(
        (hip!(hipEventElapsedTime(&raw mut milliseconds, events[0], events[1])), milliseconds >= 0.0),
        (0, true)
    );
    assert_eq!([hip!(hipStreamDestroy(stream)), hip!(hipStreamSynchronize(stream))], [0, 400]);
    assert_eq!([hip!(hipEventDestroy(events[0])), hip!(hipEventSynchronize(events[0]))], [0, 400]);
}

#[test]
fn freeing_waits_for_every_stream() {
    let gpu = Gpu::new("gfx1032");
    let (mut stream, source, memory): (Handle, _, _) = (null_mut(), gpu.upload(&[42u64]), pinned(8));
    assert_eq!(hip!(hipStreamCreateWithFlags(&raw mut stream, 1u32)), 0);
    assert_eq!((hip!(hipMemcpyAsync(memory, source, 8usize, 2, stream)), read(memory)), (0, !0));
    gpu.free(source);
    assert_eq!(read(memory), 42);
}

#[test]
fn arguments_come_as_a_buffer_or_as_pointers() {
    let gpu = Gpu::new("gfx942");
    let (kernel, output) = (gpu.kernel(&compile("gfx942", 64, SUM)), pinned(8));
    gpu.run(kernel, linear(1, 1), &[output as u64, 5, 1 << 40]);
    assert_eq!(read(output), (1 << 40) + 5);

    let (first, second) = (3u32, 4u64);
    let parameters: [*const c_void; 3] =
        [(&raw const output).cast(), (&raw const first).cast(), (&raw const second).cast()];
    let launch = |parameters: *const *const c_void, extra: *const *const c_void| {
        hip!(hipModuleLaunchKernel(
            kernel,
            1u32,
            1u32,
            1u32,
            1u32,
            1u32,
            1u32,
            0u32,
            NULL_STREAM,
            parameters,
            extra
        ))
    };
    assert_eq!([launch(parameters.as_ptr(), null()), hip!(hipStreamSynchronize(NULL_STREAM))], [0, 0]);
    assert_eq!(read(output), 7);
    assert_eq!([launch(null(), null()), launch(parameters.as_ptr(), parameters.as_ptr())], [1, 1]);
    assert_eq!(gpu.launch(kernel, linear(1, 1), &[output as u64, 5]), 1, "the buffer is too short");
}

#[test]
fn launches_beyond_the_limits_are_refused() {
    let gpu = Gpu::new("gfx1152");
    let kernel = gpu.kernel(&compile("gfx1152", 32, SUM));
    let status = |geometry| gpu.launch(kernel, geometry, &[0; 3]);
    let too_tall = Geometry { grid: [1, 65536, 1], ..linear(1, 1) };
    assert_eq!(
        [linear(0, 1), linear(1, 0), linear(1 << 31, 1), linear(1 << 26, 64), linear(1, 1025), too_tall]
            .map(status),
        [9; 6]
    );
    assert_eq!(status(linear(1, 65)), 719);
    assert_eq!(status(Geometry { shared_bytes: 65537, ..linear(1, 1) }), 1);
    assert_eq!(Gpu::new("gfx1152").launch(kernel, linear(1, 1), &[0; 3]), 400, "it is another device's");
}
