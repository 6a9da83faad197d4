//! Times launches by the device's own clock, with the inputs in place and, on a GPU, a cold L2 cache.
//!
//! The method is that of Triton's `do_bench`, so that figures can stand beside PyTorch's: rounds are
//! queued without a wait between them, and each is a flush, a timestamp, the launches and a timestamp.

use std::time::{Duration, Instant};

use wavefuse_ir::target::Vendor;

use crate::device::Resource;
use crate::error::Result;
use crate::pass::Pass;

/// More than any GPU's L2 cache.
const FLUSH_BYTES: u64 = 256 << 20;
const WARM_UP: Duration = Duration::from_millis(25);
const MEASUREMENT: Duration = Duration::from_millis(200);
const MIN_ROUNDS: usize = 5;
const MAX_ROUNDS: usize = 10_000;

/// The median time of what `launch` queues.
pub fn median(pass: &mut Pass<'_>, launch: impl Fn(&mut Pass<'_>) -> Result<()>) -> Result<Duration> {
    let is_gpu = pass.device.description().isas[0].vendor != Vendor::Cpu;
    let flush = is_gpu.then(|| pass.device.allocate(FLUSH_BYTES)).transpose()?;
    let mut measure = |rounds: usize| {
        let queued: Result<Vec<_>> =
            (0..rounds).map(|_| queue_round(pass, flush.as_ref(), &launch)).collect();
        let waited = pass.wait();
        let timestamps = queued.and_then(|timestamps| waited.map(|()| timestamps))?;
        // SAFETY: the timestamps are this device's, and were waited for.
        timestamps
            .iter()
            .map(|[start, end]| unsafe { pass.device.elapsed(start, end) })
            .collect::<Result<Vec<_>>>()
    };
    // The first round pays for page faults and for loading code, so the second sets the count.
    measure(1)?;
    let start = Instant::now();
    measure(1)?;
    let round = start.elapsed();
    let rounds_in = |budget: Duration| (budget.div_duration_f64(round) as usize).min(MAX_ROUNDS);
    measure(rounds_in(WARM_UP))?;
    let mut times = measure(rounds_in(MEASUREMENT).max(MIN_ROUNDS))?;
    times.sort_unstable();
    Ok(times[times.len() / 2])
}

fn queue_round(
    pass: &mut Pass<'_>,
    flush: Option<&Resource>,
    launch: impl Fn(&mut Pass<'_>) -> Result<()>,
) -> Result<[Resource; 2]> {
    // SAFETY: the stream and the memory are this device's, and the caller waits before it frees that.
    unsafe {
        if let Some(flush) = flush {
            pass.device.zero(pass.stream(), flush.handle, FLUSH_BYTES)?;
        }
        let start = pass.device.timestamp(pass.stream())?;
        launch(pass)?;
        Ok([start, pass.device.timestamp(pass.stream())?])
    }
}
