//! The HIP calls that a device has had, and those that it is to fail.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

/// How many of the latest calls are remembered.
const LOG_LENGTH: usize = 1 << 16;

pub struct Failure {
    function: &'static str,
    /// Which calls of the function fail, counted from 1.
    calls: RangeInclusive<u64>,
    status: i32,
    seen: u64,
}

impl Failure {
    pub fn new(function: &'static str, calls: RangeInclusive<u64>, status: i32) -> Failure {
        Failure { function, calls, status, seen: 0 }
    }
}

#[derive(Default)]
pub struct Calls {
    pub log: VecDeque<&'static str>,
    pub failures: Vec<Failure>,
    pub failed: u64,
}

impl Calls {
    /// Records a call, and gives the status with which it must fail, if it must.
    pub fn note(&mut self, function: &'static str) -> Option<i32> {
        if self.log.len() == LOG_LENGTH {
            self.log.pop_front();
        }
        self.log.push_back(function);
        let mut status = None;
        for failure in self.failures.iter_mut().filter(|failure| failure.function == function) {
            failure.seen += 1;
            status = status.or(failure.calls.contains(&failure.seen).then_some(failure.status));
        }
        self.failed += u64::from(status.is_some());
        status
    }
}
