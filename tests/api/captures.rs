//! A model is loaded, run and dropped while the application captures a stream of its own. Neither harms the other.

#![cfg(feature = "llvm")]

use std::ffi::c_void;

use wavefuse::{Device, Options, Placement, Program, Tensor, Weights};

const NON_BLOCKING: usize = 1;
/// The mode in which a capture forbids calls on every thread.
const GLOBAL: usize = 0;
/// Too many to be staged on an APU, so that they are registered.
const ELEMENTS: usize = 100_000;

wavefuse::graph! {
    fn negate(x: i32[n]) -> i32[n] {
        -x
    }
}

fn run_during_a_capture(device: &Device, symbol: impl Fn(&str) -> *const c_void) {
    let call = |name: &str, [first, second]: [usize; 2]| {
        // SAFETY: each of these takes at most two whole numbers or pointers, which the calls below give it.
        let function =
            unsafe { std::mem::transmute::<*const c_void, extern "C" fn(usize, usize) -> i32>(symbol(name)) };
        assert_eq!(function(first, second), 0, "{name} on {device}");
    };
    let program = Program::compile(&negate(), &Vec::from_iter(device.targets().take(1)), &Options::default());
    let program = &program.unwrap();
    let run = || {
        let x = Tensor::new(&[ELEMENTS], &vec![7; ELEMENTS]).unwrap();
        for placement in [Placement::Alias, Placement::Copy] {
            let model = device.clone().with_placement(placement).load(program, &Weights::default()).unwrap();
            assert!(model.run([&x]).unwrap()[0].as_slice::<i32>().unwrap() == vec![-7; ELEMENTS]);
        }
    };
    let (mut stream, mut graph) = (0_usize, 0_usize);
    call("hipStreamCreateWithFlags", [(&raw mut stream).expose_provenance(), NON_BLOCKING]);
    call("hipStreamBeginCapture", [stream, GLOBAL]);
    std::thread::scope(|scope| scope.spawn(run).join().unwrap());
    run();
    call("hipStreamEndCapture", [stream, (&raw mut graph).expose_provenance()]);
    call("hipGraphDestroy", [graph, 0]);
    call("hipStreamDestroy", [stream, 0]);
}

#[test]
#[cfg(feature = "emulator")]
fn on_an_emulated_apu() {
    let device = Device::open("emu:gfx1152").unwrap();
    run_during_a_capture(&device, |name| wavefuse_emulator::symbol(name).unwrap());
}

#[test]
#[ignore = "other tests' calls would spoil its capture, so tests/real_hip/run runs it alone"]
fn on_hip() {
    let Some(device) = test_support::runner::gpu_or_skip("hip", Device::open("hip")) else { return };
    let hip = wavefuse_runtime::device::hip::load().unwrap();
    run_during_a_capture(&device, |name| hip(name).unwrap());
}
