//! The addresses of one shared memory access in, the cycles that it loses to bank conflicts out.
//!
//! The model is 32 banks of 4 bytes, which serve consecutive lanes 128 bytes at a time. A bank gives one word
//! a cycle, to any number of lanes.

use crate::simd::active;

const BANKS: usize = 32;
const WORD_BYTES: usize = 4;

pub fn conflicts(addresses: &[u64], mask: u64, bytes: usize) -> u64 {
    let slot_bytes = bytes.next_power_of_two().max(WORD_BYTES);
    let (lanes, shift) = (BANKS * WORD_BYTES / slot_bytes, slot_bytes.trailing_zeros());
    let mut total = 0;
    for (number, group) in addresses.chunks(lanes).enumerate() {
        let mask = mask >> (number * lanes) & ((1 << lanes) - 1);
        let starts = || active(mask).map(|lane| group[lane] as u32 as usize);
        // Most accesses are aligned and have no conflict, which shows without counting words.
        let mut slots = [None; BANKS];
        let is_clear = |start: usize| {
            let slot = (start >> shift) as u32;
            (start & (slot_bytes - 1)) + bytes <= slot_bytes
                && *slots[slot as usize & (lanes - 1)].get_or_insert(slot) == slot
        };
        if !starts().all(is_clear) {
            total += cycles(starts(), bytes) - 1;
        }
    }
    total
}

fn cycles(starts: impl Iterator<Item = usize>, bytes: usize) -> u64 {
    let mut words = Vec::with_capacity(2 * BANKS);
    starts.for_each(|start| words.extend(start / WORD_BYTES..(start + bytes).div_ceil(WORD_BYTES)));
    words.sort_unstable();
    words.dedup();
    let mut loads = [0; BANKS];
    words.iter().for_each(|word| loads[word % BANKS] += 1);
    loads.into_iter().fold(1, u64::max)
}
