//! Copies between the host and a GPU, in chunks through a pinned buffer that later copies use again.
//!
//! The driver never sees pageable memory: it would refuse a range that shares a page with a registered one.

use std::ops::Range;
use std::{ptr, slice};

use super::pages::Pinning;
use crate::device::cpu;
use crate::device::{Device, Resource};
use crate::error::Result;

/// The device moves one chunk while the host fills the next.
const CHUNK_BYTES: usize = 2 << 20;
/// One core copies far more slowly than the bus, so threads share a chunk in pieces of this size.
const PIECE_BYTES: usize = 256 << 10;
/// The buffer starts small, as pinning is slow, and ends at a few chunks, which keep the bus busy.
const CAPACITY_BYTES: Range<usize> = 64 << 10..8 << 20;
/// Each staged chunk is aligned as the device's own allocations are.
const ALIGNMENT: usize = 256;

/// The copies of one stream.
#[derive(Default)]
pub struct Staging {
    memory: Option<Resource>,
    capacity: usize,
    used: usize,
    /// For each chunk on its way to the host: where it is staged, and where it belongs.
    arriving: Vec<(usize, Range<usize>)>,
}

impl Staging {
    /// Queues a copy to the device.
    ///
    /// # Safety
    /// Both ends must be valid for the size of `from`, and left alone, until [`Self::finish`].
    pub unsafe fn upload(
        &mut self,
        device: &dyn Device,
        stream: &Resource,
        to: u64,
        from: Range<usize>,
    ) -> Result<()> {
        // SAFETY: the caller's promise. A staged chunk is left alone until the next wait.
        unsafe {
            let bytes = |range: Range<usize>| slice::from_raw_parts(range.start as *const u8, range.len());
            if is_direct(device, &from) {
                return device.upload(stream, to, bytes(from));
            }
            chunks(&from).try_for_each(|(offset, chunk)| {
                let staged = self.reserve(device, stream, chunk.len())?;
                copy_on_host(staged, chunk.start, chunk.len());
                device.upload(stream, to + offset, bytes(staged..staged + chunk.len()))
            })
        }
    }

    /// Queues a copy to the host.
    ///
    /// # Safety
    /// As for [`Self::upload`]. If that or this fails, only a wait and the drop of `self` may follow.
    pub unsafe fn download(
        &mut self,
        device: &dyn Device,
        stream: &Resource,
        to: Range<usize>,
        from: u64,
    ) -> Result<()> {
        let bytes = |start: usize, length| ptr::slice_from_raw_parts_mut(start as *mut u8, length);
        // SAFETY: the caller's promise. A staged chunk is left alone until the next wait.
        unsafe {
            if is_direct(device, &to) {
                return device.download(stream, bytes(to.start, to.len()), from);
            }
            chunks(&to).try_for_each(|(offset, chunk)| {
                let staged = self.reserve(device, stream, chunk.len())?;
                device.download(stream, bytes(staged, chunk.len()), from + offset)?;
                self.arriving.push((staged, chunk));
                Ok(())
            })
        }
    }

    /// Waits for the stream, and completes the copies to the host.
    ///
    /// # Safety
    /// The stream must be the device's, and the one that the copies were queued on.
    pub unsafe fn finish(&mut self, device: &dyn Device, stream: &Resource) -> Result<()> {
        // SAFETY: the caller's promise, and that of `download`.
        unsafe {
            device.settle(stream)?;
            for (staged, to) in self.arriving.drain(..) {
                copy_on_host(to.start, staged, to.len());
            }
        }
        self.used = 0;
        Ok(())
    }

    /// The address of room for a chunk. The buffer grows until a run's copies fit, or it has its full size.
    unsafe fn reserve(&mut self, device: &dyn Device, stream: &Resource, bytes: usize) -> Result<usize> {
        let needed = self.used + bytes;
        if needed > self.capacity {
            if self.used > 0 {
                // SAFETY: the caller's promise.
                unsafe { self.finish(device, stream)? };
            }
            let capacity = needed.next_power_of_two().clamp(CAPACITY_BYTES.start, CAPACITY_BYTES.end);
            if capacity > self.capacity {
                // Pages of its own are slower than pinned ones, but are no part of any registration either.
                let pinned = Pinning::of(device).and_then(|pinning| pinning.allocate(capacity).ok());
                self.memory = Some(pinned.map_or_else(|| cpu::allocate(capacity as u64), Ok)?);
                self.capacity = capacity;
            }
        }
        let start = self.memory.as_ref().expect("a capacity has its memory").handle as usize + self.used;
        self.used += bytes.next_multiple_of(ALIGNMENT);
        Ok(start)
    }
}

/// # Safety
/// Both ends must be valid for `bytes`, and apart.
unsafe fn copy_on_host(to: usize, from: usize, bytes: usize) {
    unsafe extern "C" fn copy_pieces(arguments: *const u64, first: i64, end: i64) {
        // SAFETY: these are the three arguments below, and each piece lies within the ends' bytes.
        unsafe {
            let [to, from, bytes] = arguments.cast::<[u64; 3]>().read().map(|argument| argument as usize);
            let [start, end] = [first, end].map(|piece| bytes.min(piece as usize * PIECE_BYTES));
            ptr::copy_nonoverlapping((from + start) as *const u8, (to + start) as *mut u8, end - start);
        }
    }
    // A parallel iterator could wait for ever, as rayon's threads may all be waiting for this run. The CPU's grid
    // needs none of them to be free.
    let (arguments, pieces) =
        ([to, from, bytes].map(|argument| argument as u64), bytes.div_ceil(PIECE_BYTES));
    if pieces > 0 {
        // SAFETY: the caller's promise, and the pieces do not overlap.
        unsafe { cpu::grid::run(copy_pieces, &arguments, pieces as u64) }
    }
}

fn is_direct(device: &dyn Device, host: &Range<usize>) -> bool {
    Pinning::of(device).is_none_or(|pinning| pinning.is_buffer(host))
}

/// Each chunk, with its offset.
fn chunks(whole: &Range<usize>) -> impl Iterator<Item = (u64, Range<usize>)> {
    let starts = whole.clone().step_by(CHUNK_BYTES);
    starts.map(|start| ((start - whole.start) as u64, start..whole.end.min(start + CHUNK_BYTES)))
}

#[test]
fn a_copy_needs_no_free_thread() {
    use std::sync::{Arc, Barrier, mpsc};

    let turns = Arc::new(Barrier::new(rayon::current_num_threads() + 1));
    let theirs = turns.clone();
    rayon::spawn_broadcast(move |_| (0..2).for_each(|_| _ = theirs.wait()));
    turns.wait();
    let (sender, verdict) = mpsc::channel();
    std::thread::spawn(move || {
        let from = Vec::from_iter((0..3 * PIECE_BYTES + 5).map(|at| (at % 251) as u8));
        let mut to = vec![0_u8; from.len()];
        // SAFETY: the two vectors have this length.
        unsafe { copy_on_host(to.as_mut_ptr() as usize, from.as_ptr() as usize, from.len()) };
        sender.send(to == from)
    });
    let is_copied = verdict.recv_timeout(std::time::Duration::from_secs(60));
    turns.wait();
    assert_eq!(is_copied, Ok(true));
}
