//! Packs buffers with known sizes and lifetimes into one allocation, in `n log n` time.
//!
//! It plays the steps in order against a best-fit allocator, so two buffers that are alive in the same
//! step never overlap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Every buffer starts at a multiple of this, as one from the drivers' own allocators would. Libraries rely on it.
pub const ALIGNMENT: u64 = 256;

/// A buffer that is not empty, and the steps that first and last use it.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    /// Its size.
    pub bytes: u64,
    /// The number of the first step that uses it.
    pub first: usize,
    /// That of the last.
    pub last: usize,
}

/// The offset of each buffer and the size of the arena, or `None` if that is beyond 64 bits.
pub fn pack(buffers: &[Lifetime]) -> Option<(Vec<u64>, u64)> {
    let sizes: Vec<u64> = buffers
        .iter()
        .map(|buffer| buffer.bytes.checked_next_multiple_of(ALIGNMENT))
        .collect::<Option<_>>()?;
    // In each step the new buffers come first, from the largest; then those that end are freed.
    let mut events: Vec<_> = (buffers.iter().enumerate())
        .flat_map(|(index, buffer)| {
            [(buffer.first, false), (buffer.last, true)].map(|when| (when, Reverse(sizes[index]), index))
        })
        .collect();
    events.sort_unstable();
    let (mut space, mut offsets, mut peak) = (Space::default(), vec![0; buffers.len()], 0);
    for ((_, ends), Reverse(bytes), index) in events {
        if ends {
            space.free(offsets[index], bytes);
        } else {
            offsets[index] = space.take(bytes)?;
            peak = peak.max(space.top);
        }
    }
    Some((offsets, peak))
}

/// All is free from `top` up, and in the gaps below it. No two free ranges touch.
#[derive(Default)]
struct Space {
    top: u64,
    gap_sizes: BTreeMap<u64, u64>,
    gaps_by_size: BTreeSet<(u64, u64)>,
}

impl Space {
    fn take(&mut self, bytes: u64) -> Option<u64> {
        let Some(&(size, offset)) = self.gaps_by_size.range((bytes, 0)..).next() else {
            self.top = self.top.checked_add(bytes)?;
            return Some(self.top - bytes);
        };
        self.remove_gap(offset);
        if size > bytes {
            self.insert_gap(offset + bytes, size - bytes);
        }
        Some(offset)
    }

    fn free(&mut self, mut start: u64, bytes: u64) {
        let end = start + bytes + self.remove_gap(start + bytes);
        if let Some((&before, &size)) = self.gap_sizes.range(..start).next_back()
            && before + size == start
        {
            start -= self.remove_gap(before);
        }
        if end == self.top { self.top = start } else { self.insert_gap(start, end - start) }
    }

    fn insert_gap(&mut self, offset: u64, size: u64) {
        self.gap_sizes.insert(offset, size);
        self.gaps_by_size.insert((size, offset));
    }

    /// Gives the size of the gap that started there, or 0.
    fn remove_gap(&mut self, offset: u64) -> u64 {
        let size = self.gap_sizes.remove(&offset).unwrap_or(0);
        self.gaps_by_size.remove(&(size, offset));
        size
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn live_buffers_never_overlap(drawn in prop::collection::vec((1..3000_u64, 0..24_usize, 0..8_usize), 0..60)) {
            let buffers: Vec<_> =
                drawn.iter().map(|&(bytes, first, span)| Lifetime { bytes, first, last: first + span }).collect();
            let (offsets, size) = pack(&buffers).unwrap();
            for (index, (a, &a_offset)) in buffers.iter().zip(&offsets).enumerate() {
                prop_assert!(a_offset % ALIGNMENT == 0 && a_offset + a.bytes <= size);
                for (b, &b_offset) in buffers.iter().zip(&offsets).take(index) {
                    let apart_in_time = a.last < b.first || b.last < a.first;
                    prop_assert!(apart_in_time || a_offset + a.bytes <= b_offset || b_offset + b.bytes <= a_offset);
                }
            }
        }
    }

    #[test]
    fn a_long_chain_takes_turns_in_two_places() {
        let chain: Vec<_> =
            (0..100_000).map(|first| Lifetime { bytes: 1000, first, last: first + 1 }).collect();
        assert_eq!(pack(&chain).unwrap().1, 2048);
    }

    #[test]
    fn neighbouring_gaps_merge() {
        let buffers = [(512, 0, 1), (512, 0, 2), (256, 0, 9), (1024, 3, 4)];
        let packed = pack(&buffers.map(|(bytes, first, last)| Lifetime { bytes, first, last }));
        assert_eq!(packed, Some((vec![0, 512, 1024, 0], 1280)));
    }

    #[test]
    fn sizes_do_not_wrap() {
        assert_eq!(pack(&[Lifetime { bytes: 1 << 63, first: 0, last: 0 }; 2]), None);
    }
}
