//! Runs a kernel's workgroups on all cores.
//!
//! The calling thread starts on them at once, and rayon's threads take chunks as they wake. The caller
//! waits only for chunks that were taken, so a small grid never waits for another thread to be scheduled.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, Thread};

/// More chunks than threads even out threads that start late or run slowly.
const CHUNKS_PER_THREAD: u64 = 8;
/// The last chunks often end within microseconds of each other, which is sooner than a thread wakes.
const SPINS_BEFORE_SLEEP: u32 = 2000;

/// The helpers that no thread has started yet. When all threads are busy, more would only pile up.
static WAITING: AtomicU64 = AtomicU64::new(0);

pub type Kernel = unsafe extern "C" fn(arguments: *const u64, first: i64, end: i64);

struct Grid {
    kernel: Kernel,
    arguments: Box<[u64]>,
    workgroups: u64,
    chunk: u64,
    next: AtomicU64,
    unfinished: AtomicU64,
    caller: Thread,
}

impl Grid {
    /// Runs chunks until none is left, and tells whether it finished the last.
    fn work(&self) -> bool {
        loop {
            let first = self.next.fetch_add(self.chunk, Ordering::Relaxed);
            if first >= self.workgroups {
                return false;
            }
            let count = self.chunk.min(self.workgroups - first);
            // SAFETY: `run` has not returned while a chunk is unfinished, so its caller's promise holds.
            unsafe { (self.kernel)(self.arguments.as_ptr(), first as i64, (first + count) as i64) };
            if self.unfinished.fetch_sub(count, Ordering::AcqRel) == count {
                return true;
            }
        }
    }
}

/// # Safety
/// It must be safe to run the kernel's workgroups with these arguments, in any order and at once.
pub unsafe fn run(kernel: Kernel, arguments: &[u64], workgroups: u64) {
    let threads = if workgroups == 1 { 1 } else { workgroups.min(rayon::current_num_threads() as u64) };
    if threads == 1 {
        // SAFETY: the caller's promise.
        return unsafe { kernel(arguments.as_ptr(), 0, workgroups as i64) };
    }
    let grid = Arc::new(Grid {
        kernel,
        arguments: arguments.into(),
        workgroups,
        chunk: workgroups.div_ceil(threads * CHUNKS_PER_THREAD),
        next: AtomicU64::new(0),
        unfinished: AtomicU64::new(workgroups),
        caller: thread::current(),
    });
    let room = (2 * rayon::current_num_threads() as u64).saturating_sub(WAITING.load(Ordering::Relaxed));
    for _ in 0..room.min(threads - 1) {
        let grid = grid.clone();
        WAITING.fetch_add(1, Ordering::Relaxed);
        rayon::spawn(move || {
            WAITING.fetch_sub(1, Ordering::Relaxed);
            if grid.work() {
                grid.caller.unpark();
            }
        });
    }
    grid.work();
    let mut spins = 0..SPINS_BEFORE_SLEEP;
    while grid.unfinished.load(Ordering::Acquire) > 0 {
        if spins.next().is_some() { std::hint::spin_loop() } else { thread::park() }
    }
}
