//! The executor, on a mock device that either copies as a GPU does or works in place as the CPU does.

mod mock;
mod programs;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use mock::Mock;
use wavefuse_ir::{DType, Program, Tensor, TensorView};
use wavefuse_runtime::device::cpu::Cpu;
use wavefuse_runtime::memory::Placer;
use wavefuse_runtime::{Device, Model, RuntimeError, Usage};

fn vector(elements: impl IntoIterator<Item = i32>) -> Tensor {
    let elements = Vec::from_iter(elements);
    Tensor::new(&[elements.len()], &elements).unwrap()
}

fn load(device: &Arc<Mock>, program: &Program, weights: &[Tensor]) -> Result<Model, RuntimeError> {
    let weights: Vec<_> = weights.iter().map(|weight| Arc::new(weight.clone())).collect();
    // SAFETY: the mock's kernel does what these programs say.
    unsafe {
        Model::load(Placer::new(device.clone()), Arc::default(), program, &program.executables[0], &weights)
    }
}

fn check_chain(model: &Model, length: i32) -> Usage {
    assert_eq!(model.run(&[vector(0..length).view()]), Ok(vec![vector(111..111 + length)]));
    model.latest_run().0
}

#[test]
fn sizes_decide_the_steps_and_the_arena() {
    for shares_memory in [false, true] {
        let model = load(&Mock::new(shares_memory), &programs::chain(), &[]).unwrap();
        for (length, launches, arena_bytes) in
            [(0, 0, 0), (3, 1, 256), (4, 4, 768), (1021, 4, 8448), (1, 1, 256)]
        {
            let (usage, moved) = (check_chain(&model, length), 8 * length as u64);
            assert_eq!((usage.launches, usage.arena_bytes), (launches, arena_bytes));
            let expected = if shares_memory { (0, moved) } else { (moved, 0) };
            assert_eq!((usage.copied_bytes, usage.aliased_bytes), expected);
        }
    }
}

#[test]
fn memory_is_reused_from_run_to_run() {
    let device = Mock::new(false);
    let model = load(&device, &programs::chain(), &[]).unwrap();
    let held = check_chain(&model, 200).device_bytes;
    (0..=200).for_each(|length| _ = check_chain(&model, length));
    assert_eq!((device.counts.allocations.load(SeqCst), device.counts.live_bytes.load(SeqCst)), (3, held));
}

#[test]
fn a_misaligned_input_is_copied() {
    let model = load(&Mock::new(true), &programs::chain(), &[]).unwrap();
    let storage = vector([0x0500, 0]);
    let view = TensorView::from_bytes(DType::I32, &[1], &storage.bytes()[1..5]).unwrap();
    assert_eq!(model.run(&[view]), Ok(vec![vector([116])]));
    assert_eq!(model.latest_run().0.copied_bytes, 4);
}

#[test]
fn a_fault_fails_its_own_run_only() {
    let model = load(&Mock::new(false), &programs::chain(), &[]).unwrap();
    assert_eq!(model.run(&[vector([1, -200]).view()]), Err(RuntimeError::Fault("a sum is negative".into())));
    check_chain(&model, 2);
    let at_load = load(&Mock::new(false), &programs::weighted(), &[vector([-5]), vector([0])]);
    assert!(matches!(at_load, Err(RuntimeError::Fault(_))));
}

#[test]
fn weights_are_prepared_once_and_leave_the_device_when_used() {
    let device = Mock::new(false);
    let model = load(&device, &programs::weighted(), &[vector(0..1000), vector(5..1005)]).unwrap();
    assert_eq!(device.counts.peak_bytes.load(SeqCst), 3 * 4000 + 256, "one weight at a time");
    assert_eq!(device.counts.live_bytes.load(SeqCst), 8008);
    let expected = Usage { launches: 2, copied_bytes: 8008, device_bytes: 8008, ..Usage::default() };
    assert_eq!(model.load_usage(), expected);
    for _ in 0..2 {
        assert_eq!(model.run(&[]), Ok(vec![vector(1..1001), vector(7..1007), vector([73, 83])]));
        assert_eq!(model.latest_run().0.launches, 3);
    }
}

#[test]
fn a_weight_is_checked_against_sizes_that_come_later() {
    let model = load(&Mock::new(true), &programs::dependent_weight(), &[vector(0..3)]).unwrap();
    assert_eq!(model.run(&[vector(0..2).view()]), Ok(vec![vector(0..3)]));
    for length in [1, 3] {
        let message = model.run(&[vector(0..length).view()]).unwrap_err().to_string();
        assert_eq!(
            message,
            format!("the weight `w` is i32[3], which must be i32[n + 1], but here n = {length}")
        );
    }
}

#[test]
fn too_large_a_run_is_refused_and_the_device_stays_usable() {
    let model = load(&Mock::new(false), &programs::chain(), &[]).unwrap();
    let run = |length: u64| model.run(&[vector(0..length as i32).view()]).unwrap_err();
    assert!(matches!(
        run(mock::MAX_WORKGROUPS + 1),
        RuntimeError::Grid { limit: [mock::MAX_WORKGROUPS, 1], .. }
    ));
    let free_bytes = Some(mock::CAPACITY_BYTES - 2 * 409_600 - 256);
    assert_eq!(run(102_400), RuntimeError::OutOfMemory { requested_bytes: 409_600, free_bytes });
    check_chain(&model, 60_000);
}

#[test]
fn a_failure_or_a_panic_in_any_call_frees_everything_and_only_after_a_wait() {
    for panics in [false, true] {
        let succeeds = |failing_call: &i64| {
            let device = Mock::new(false);
            let counts = &device.counts;
            counts.calls_to_failure.store(*failing_call, SeqCst);
            counts.panics.store(panics, SeqCst);
            let run = || load(&device, &programs::weighted(), &[vector(0..9), vector(0..9)])?.run(&[]);
            let is_ok = matches!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)), Ok(Ok(_)));
            assert_eq!(is_ok, counts.calls_to_failure.load(SeqCst) > 0, "call {failing_call}");
            assert_eq!([&counts.live_bytes, &counts.early_frees].map(|count| count.load(SeqCst)), [0, 0]);
            is_ok
        };
        assert!((1..100).find(succeeds).unwrap() > 20);
    }
}

#[test]
fn many_threads_share_a_model() {
    let model = load(&Mock::new(false), &programs::chain(), &[]).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..16 {
            let model = &model;
            scope.spawn(move || (0..100).for_each(|run| _ = check_chain(model, thread * 31 + run)));
        }
    });
}

#[test]
fn timing_gives_the_outputs_too() {
    let model = load(&Mock::new(true), &programs::chain(), &[]).unwrap();
    let (outputs, time) = model.time(&[vector(0..999).view()]).unwrap();
    assert_eq!(outputs, [vector(111..1110)]);
    assert!(!time.is_zero());
}

#[test]
fn code_for_another_processor_is_not_chosen() {
    let cpu: &dyn Device = &Cpu::default();
    let mut program = programs::chain();
    assert!(cpu.select(&program).is_some());
    program.executables[0].cpu_features.push("an extension of the future".into());
    assert!(cpu.select(&program).is_none());
}
