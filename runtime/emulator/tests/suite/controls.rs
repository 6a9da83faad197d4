//! What tests may ask of a device beyond HIP: settings, failures, accounts, and work on the host.

use std::ptr::null_mut;

use wavefuse_emulator::{Error, Live, attach, current, fail_calls, live, stop_failing, take_calls};

use emulator_test_support::{Gpu, Handle, NULL_STREAM, hip};

fn allocate() -> i32 {
    hip!(hipMalloc(&mut 0u64, 8usize))
}

#[test]
fn settings_follow_the_chips_name() {
    let gpu = Gpu::new("GFX1152:HIP=6.3:fail=hipmalloc@2");
    let mut version = 0;
    assert_eq!((hip!(hipRuntimeGetVersion(&raw mut version)), version), (0, 60_300_000));
    assert_eq!(([allocate(), allocate(), allocate()], current()), ([0, 2, 0], Some(gpu.ordinal)));
    for bad in
        ["", "memory", "memory=1TB", "memory=99999999999GiB", "hip=6", "fail=hipNothing", "fail=hipFree@0"]
    {
        assert_eq!(attach(&format!("gfx1152:{bad}")), Err(Error::UnknownSetting(bad.into())));
    }
}

#[test]
fn a_failed_call_does_nothing_and_concerns_one_device() {
    let gpu = Gpu::new("gfx1032");
    let address = gpu.allocate(8);
    fail_calls(gpu.ordinal, "hipFree", 1..=2, 999).unwrap();
    assert_eq!([hip!(hipFree(address)), hip!(hipFree(address)), hip!(hipGetLastError())], [999; 3]);
    assert_eq!(live(gpu.ordinal).unwrap().allocations, 1);
    assert_eq!((hip!(hipFree(address)), live(gpu.ordinal)), (0, Ok(Live::default())));
    fail_calls(gpu.ordinal, "hipMalloc", 1..=u64::MAX, 2).unwrap();
    Gpu::new("gfx1032");
    assert_eq!((allocate(), stop_failing(gpu.ordinal)), (0, Ok(2)));
    assert_eq!(
        take_calls(gpu.ordinal).unwrap(),
        ["hipSetDevice", "hipMalloc", "hipFree", "hipFree", "hipFree"]
    );
    assert!(
        take_calls(gpu.ordinal).unwrap().is_empty() && fail_calls(gpu.ordinal, "hipFre", 1..=1, 1).is_err()
    );
}

#[test]
fn host_work_takes_its_turn_and_its_time_on_a_stream() {
    extern "C" fn double(number: &mut u32) {
        *number *= 2;
    }
    let gpu = Gpu::new("gfx1032");
    let (address, mut events, mut time_ms): (_, [Handle; 2], _) =
        (gpu.upload(&[0u32]), [null_mut(); 2], 0f32);
    let reach = wavefuse_emulator::symbol("emulatorReach").unwrap();
    // SAFETY: this is its signature.
    let reach: extern "C" fn(u64, usize, i32) -> *mut u32 = unsafe { std::mem::transmute(reach) };
    assert!(reach(address, 5, 1).is_null());
    events.iter_mut().for_each(|event| assert_eq!(hip!(hipEventCreateWithFlags(&raw mut *event, 0u32)), 0));
    let statuses = [
        hip!(hipEventRecord(events[0], NULL_STREAM)),
        hip!(hipMemsetAsync(address, 3, 1usize, NULL_STREAM)),
        hip!(emulatorQueueWork(NULL_STREAM, double as *const (), reach(address, 4, 1), 498_000u64)),
        hip!(hipEventRecord(events[1], NULL_STREAM)),
        hip!(hipDeviceSynchronize()),
        hip!(hipEventElapsedTime(&raw mut time_ms, events[0], events[1])),
    ];
    assert_eq!((statuses, time_ms, gpu.download::<u32>(address, 1)), ([0; 6], 0.5, vec![6]));
    assert_eq!(live(gpu.ordinal).unwrap().events, 2);
}
