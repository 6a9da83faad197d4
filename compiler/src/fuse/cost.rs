//! About how long a kernel takes: a launch, and then its bytes or its instructions, whichever is slower.
//!
//! The figures only rank merges, so one middling machine of each kind serves all targets.

use wavefuse_ir::Target;

use crate::formula::patch::unshared_work;
use crate::formula::{BATCH, COLUMN, DEPTH, Domain, Formula, Fused, INNER, ROW, Softmax};

struct Machine {
    launch_ns: f64,
    bytes_per_ns: f64,
    instructions_per_ns: f64,
    /// The side of a product's tile: an operand's element is evaluated once for each tile that it meets.
    tile: f64,
}

const GPU: Machine =
    Machine { launch_ns: 3000.0, bytes_per_ns: 1000.0, instructions_per_ns: 10_000.0, tile: 64.0 };
const CPU: Machine = Machine { launch_ns: 1000.0, bytes_per_ns: 30.0, instructions_per_ns: 100.0, tile: 6.0 };

pub fn time_ns(fused: &Fused, target: &Target) -> f64 {
    let machine = if target.has_lanes() { GPU } else { CPU };
    let [batch, rows, columns, depth] =
        [BATCH, ROW, COLUMN, DEPTH].map(|axis| fused.extents[axis].estimate());
    let points = if let Domain::Scatter { .. } = fused.domain { batch } else { batch * rows * columns };

    let mut instructions = 0.0;
    fused.walk(&fused.roots(), &mut |entry| {
        let is_per_row = fused.domain == Domain::Reduce && entry.variables & !(1 << ROW) == 0;
        instructions += entry.instructions() as f64 * if is_per_row { rows } else { points };
        true
    });
    let parts = if fused.contraction().is_some() { fused.by_width() } else { Default::default() };
    for (part, [left, right, _]) in
        parts.iter().flat_map(|part| part.contractions().map(move |ids| (part, ids)))
    {
        let columns = part.extents[COLUMN].estimate();
        let operand =
            |id, own: f64, other: f64| fused.instructions(&[id]) as f64 * own * (other / machine.tile).ceil();
        instructions +=
            batch * depth * (rows * columns + operand(left, rows, columns) + operand(right, columns, rows));
    }

    if let Some(Softmax { score: [query, key, _], .. }) = fused.softmax() {
        let keys = fused.instructions(&[key]) as f64 * depth * (rows / machine.tile).ceil();
        instructions +=
            batch * fused.extents[INNER].estimate() * (fused.instructions(&[query]) as f64 * rows + keys);
    }

    // A kernel that picks a few elements from a large tensor does not read all of it.
    let mut loads = vec![0.0; fused.reads.len()];
    for entry in &fused.entries {
        if let Formula::Load { read, .. } = entry.formula {
            loads[read] += points * depth * fused.extents[INNER].estimate();
        }
    }
    let writes = fused.writes.iter().map(|write| (&write.ty, f64::INFINITY));
    let tensors = fused.reads.iter().zip(loads).chain(writes);
    let bytes: f64 =
        tensors.map(|(ty, most)| ty.elements().estimate().min(most) * ty.dtype.bytes() as f64).sum();
    let (memory_ns, mut work_ns) = (bytes / machine.bytes_per_ns, instructions / machine.instructions_per_ns);
    // This is slow to find out, so it is only asked where it matters.
    if fused.domain == Domain::Map && work_ns > memory_ns.max(machine.launch_ns / 10.0) {
        work_ns *= unshared_work(fused, target);
    }
    machine.launch_ns + memory_ns.max(work_ns) + serial_ns(fused, &machine)
}

/// Work that nothing else overlaps.
fn serial_ns(fused: &Fused, machine: &Machine) -> f64 {
    let [batch, rows, columns, depth] =
        [BATCH, ROW, COLUMN, DEPTH].map(|axis| fused.extents[axis].estimate());
    match (&fused.domain, fused.contraction()) {
        // A lane takes its row's updates in turn, at about an instruction a nanosecond.
        (&Domain::Scatter { index, update, .. }, _) => {
            fused.instructions(&[index, update]) as f64
                * columns
                * (rows / machine.instructions_per_ns).max(1.0)
        }
        // About each column's wave goes through the row first.
        (_, Some([left, ..])) if fused.has_statistics() => {
            fused.instructions(&[left]) as f64 * batch * columns * depth / machine.instructions_per_ns
        }
        _ => 0.0,
    }
}
