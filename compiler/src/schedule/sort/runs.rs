//! The sorting networks that a lane runs on the records in its own registers.

use super::record::{Record, in_order};
use crate::kernel::KernelBuilder;

fn order_pair(code: &mut KernelBuilder, records: &mut [Record], low: usize, high: usize) {
    [records[low], records[high]] = in_order(code, &records[low], &records[high]);
}

/// The least `count` of a lane's records, in order. Both numbers are powers of two.
pub fn least_in_order(code: &mut KernelBuilder, mut records: Vec<Record>, count: usize) -> Vec<Record> {
    if records.len() == 1 {
        return records;
    }
    let later = records.split_off(records.len() / 2);
    let [mut earlier, later] = [records, later].map(|half| least_in_order(code, half, count));
    if earlier.len() == count {
        return lesser_run(code, &earlier, &later);
    }
    earlier.extend(later);
    merge_halves(code, &mut earlier, 0, 1);
    earlier
}

/// Batcher's odd-even merge of the two sorted halves of the records at `first`, `first + step` and so on.
fn merge_halves(code: &mut KernelBuilder, records: &mut [Record], first: usize, step: usize) {
    if 2 * step == records.len() {
        return order_pair(code, records, first, first + step);
    }
    merge_halves(code, records, first, 2 * step);
    merge_halves(code, records, first + step, 2 * step);
    for low in (first + step..records.len() - step).step_by(2 * step) {
        order_pair(code, records, low, low + step);
    }
}

/// The lesser half of the records of two sorted runs, in order.
pub fn lesser_run(code: &mut KernelBuilder, a: &[Record], b: &[Record]) -> Vec<Record> {
    let lesser = |(a, b): (&Record, &Record)| {
        let [lesser, _] = in_order(code, a, b);
        lesser
    };
    let mut records = Vec::from_iter(a.iter().zip(b.iter().rev()).map(lesser));
    sort_bitonic(code, &mut records);
    records
}

pub fn sort_bitonic(code: &mut KernelBuilder, records: &mut [Record]) {
    for distance in (0..records.len().ilog2()).rev().map(|bit| 1 << bit) {
        for low in (0..records.len()).filter(|low| low & distance == 0) {
            order_pair(code, records, low, low + distance);
        }
    }
}
