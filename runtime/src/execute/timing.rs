//! Times launches by the device's own clock, with the inputs in place and, on a GPU, a cold L2 cache.
//!
//! The method is that of Triton's `do_bench`, so that figures can stand beside PyTorch's: rounds are
//! queued without a wait between them, and each is a flush, a timestamp, the launches and a timestamp.

use std::time::{Duration, Instant};

use wavefuse_ir::target::Vendor;

use crate::device::Resource;
use crate::error::Result;
use crate::execute::run::Pass;

/// More than any GPU's L2 cache.
const FLUSH_BYTES: u64 = 256 << 20;
const WARM_UP: Duration = Duration::from_millis(25);
const MEASUREMENT: Duration = Duration::from_millis(200);
const MIN_ROUNDS: usize = 5;
const MAX_ROUNDS: usize = 10_000;

/// The median time of what `launch` queues.
pub fn median(pass: &mut Pass<'_>, launch: impl Fn(&mut Pass<'_>) -> Result<()>) -> Result<Duration> {
    Ok(medians(pass, 1, |pass, _| launch(pass))?[0])
}

/// The median time of each of the `parts` of a round, which `launch` queues by their number.
pub fn medians(
    pass: &mut Pass<'_>,
    parts: usize,
    launch: impl Fn(&mut Pass<'_>, usize) -> Result<()>,
) -> Result<Vec<Duration>> {
    let is_gpu = pass.device.description().isas[0].vendor != Vendor::Cpu;
    let flush = is_gpu.then(|| pass.device.allocate(FLUSH_BYTES)).transpose()?;
    let mut measure = |rounds: usize| {
        let queued: Result<Vec<_>> =
            (0..rounds).map(|_| queue_round(pass, flush.as_ref(), parts, &launch)).collect();
        let waited = pass.wait();
        let timestamps = queued.and_then(|timestamps| waited.map(|()| timestamps))?;
        // SAFETY: the timestamps are this device's, and were waited for.
        let elapsed = |pair: &[Resource]| unsafe { pass.device.elapsed(&pair[0], &pair[1]) };
        timestamps.iter().flat_map(|round| round.windows(2)).map(elapsed).collect::<Result<Vec<_>>>()
    };
    // The first round pays for page faults and for loading code, so the second sets the count.
    measure(1)?;
    let start = Instant::now();
    measure(1)?;
    let round = start.elapsed();
    let rounds_in =
        |budget: Duration| (budget.div_duration_f64(round) as usize).min(MAX_ROUNDS / parts.max(1));
    measure(rounds_in(WARM_UP))?;
    let times = measure(rounds_in(MEASUREMENT).max(MIN_ROUNDS))?;
    let median = |part: usize| {
        let mut times = Vec::from_iter(times[part..].iter().step_by(parts).copied());
        times.sort_unstable();
        times[times.len() / 2]
    };
    Ok((0..parts).map(median).collect())
}

fn queue_round(
    pass: &mut Pass<'_>,
    flush: Option<&Resource>,
    parts: usize,
    launch: impl Fn(&mut Pass<'_>, usize) -> Result<()>,
) -> Result<Vec<Resource>> {
    // SAFETY: the stream and the memory are this device's, and the caller waits before it frees that.
    unsafe {
        if let Some(flush) = flush {
            pass.device.zero(pass.stream(), flush.handle, FLUSH_BYTES)?;
        }
        let mut timestamps = vec![pass.device.timestamp(pass.stream())?];
        for part in 0..parts {
            launch(pass, part)?;
            timestamps.push(pass.device.timestamp(pass.stream())?);
        }
        Ok(timestamps)
    }
}
