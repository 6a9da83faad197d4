//! Runs in a loop: launches that are replayed as a graph.

#![cfg(all(feature = "emulator", feature = "llvm"))]

use wavefuse::{Device, DeviceTensor, Graph, Input, Model, Tensor};
use wavefuse_emulator::{Live, current, fail_calls, live, stop_failing, take_calls};

const UNKNOWN_ERROR: i32 = 999;

pub fn compile(device: &Device, body: &str) -> Model {
    let source = format!("pub fn f(x: i32[n], other: i32[n], at: i32[m]) {{ {body} }}");
    device.compile(&Graph::parse(&source, None).unwrap()).unwrap()
}

pub fn resident(device: &Device, elements: &[i32]) -> DeviceTensor {
    DeviceTensor::new(device, &Tensor::new(&[elements.len()], elements).unwrap()).unwrap()
}

pub fn elements(tensor: &DeviceTensor) -> Vec<i32> {
    tensor.to_tensor().unwrap().as_slice().unwrap().into()
}

/// Each step adds the sum of `other` to one element in place, by several launches.
struct Counter {
    model: Model,
    counts: DeviceTensor,
    other: DeviceTensor,
    expected: Vec<i32>,
}

impl Counter {
    fn new(device: &Device) -> Self {
        Self::with(device, compile(device, "scatter_add(x, at, sum(other))"), 40)
    }

    fn with(device: &Device, model: Model, length: usize) -> Self {
        let expected = vec![0; length];
        Self {
            model,
            counts: resident(device, &expected),
            other: resident(device, &vec![1; length]),
            expected,
        }
    }

    fn step(&mut self, at: &DeviceTensor) -> Result<(), wavefuse::Error> {
        self.model.run_into([Input::output(0), (&self.other).into(), at.into()], [&mut self.counts])?;
        self.expected[0] += self.expected.len() as i32;
        Ok(())
    }

    #[track_caller]
    fn check(&self) {
        assert_eq!(elements(&self.counts), self.expected);
    }
}

#[test]
fn a_steady_run_is_one_replay_and_allocates_nothing() {
    for chip in ["emu:gfx1152", "emu:gfx942"] {
        let (device, ordinal) = (Device::open(chip).unwrap(), current().unwrap());
        let (mut counter, places) =
            (Counter::new(&device), [resident(&device, &[0]), resident(&device, &[0])]);
        places.iter().cycle().take(4).for_each(|at| counter.step(at).unwrap());
        take_calls(ordinal).unwrap();
        places.iter().cycle().take(4).for_each(|at| counter.step(at).unwrap());
        let mut calls = take_calls(ordinal).unwrap();
        calls.retain(|&call| call != "hipSetDevice");
        let run = ["hipMemsetAsync", "hipGraphLaunch", "hipMemcpyAsync", "hipStreamSynchronize"];
        assert_eq!(calls, run.repeat(4), "{chip}");
        counter.check();

        // Other sizes and addresses get graphs of their own, and a replay still finds a bad index.
        let (mut counter, bad) = (Counter::with(&device, counter.model, 77), resident(&device, &[77]));
        for _ in 0..3 {
            counter.step(&places[0]).unwrap();
        }
        counter.check();
        assert!((0..3).all(|_| counter.step(&bad).unwrap_err().to_string().contains("out of range")));
    }
}

#[test]
fn a_hip_whose_graphs_are_in_doubt_gets_only_the_launches() {
    for version in ["6.4", "7.2", "7.13"] {
        let (device, ordinal) =
            (Device::open(&format!("emu:gfx942:hip={version}")).unwrap(), current().unwrap());
        let (mut counter, at) = (Counter::new(&device), resident(&device, &[0]));
        (0..2).for_each(|_| counter.step(&at).unwrap());
        assert!(!take_calls(ordinal).unwrap().iter().any(|call| call.contains("Graph")), "{version}");
        counter.step(&at).unwrap();
        let calls = take_calls(ordinal).unwrap();
        let launches = vec!["hipModuleLaunchKernel"; counter.model.report().launches as usize];
        assert!(
            launches.len() > 1 && calls.windows(launches.len()).any(|some| some == launches),
            "{calls:?}"
        );
        counter.check();
    }
}

#[test]
fn a_graph_that_cannot_be_built_leaves_plain_launches() {
    let failures = [
        ("hipGraphCreate", 1..=u64::MAX, false),
        ("hipGraphAddKernelNode", 2..=2, false),
        ("hipGraphInstantiate", 1..=u64::MAX, false),
        ("hipGraphDestroy", 1..=1, true),
    ];
    for (function, numbers, is_replayed) in failures {
        let (device, ordinal) = (Device::open("emu:gfx1152").unwrap(), current().unwrap());
        let (at, before) = (resident(&device, &[0]), live(ordinal).unwrap());
        let mut counter = Counter::new(&device);
        counter.step(&at).unwrap();
        fail_calls(ordinal, function, numbers, UNKNOWN_ERROR).unwrap();
        (0..3).for_each(|_| counter.step(&at).expect(function));
        counter.check();
        assert_eq!(stop_failing(ordinal).unwrap(), 1, "{function} fails once, as no graph is tried again");
        assert_eq!(take_calls(ordinal).unwrap().contains(&"hipGraphLaunch"), is_replayed, "{function}");
        drop(counter);
        assert_eq!(live(ordinal).unwrap(), before, "{function}");
    }
}

#[test]
fn sizes_and_addresses_that_keep_changing_hold_no_more_than_the_latest() {
    for chip in ["emu:gfx1152", "emu:gfx942"] {
        let (device, ordinal) = (Device::open(chip).unwrap(), current().unwrap());
        let (mut counter, at) = (Counter::new(&device), resident(&device, &[0]));
        let mut held = Vec::new();
        for length in (1..=80).rev() {
            counter = Counter::with(&device, counter.model, length);
            (0..2).for_each(|_| counter.step(&at).unwrap());
            counter.check();
            let Live { allocations, host_allocations, streams, events, graphs, .. } = live(ordinal).unwrap();
            held.push([allocations, host_allocations, streams, events, graphs]);
        }
        assert!(held[10][4] == 8 && held[10..].iter().all(|later| *later == held[10]), "{chip}: {held:?}");
    }
}
