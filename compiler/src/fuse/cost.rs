//! About how long a kernel takes: a launch, and then its bytes or its instructions, whichever is slower.
//!
//! The figures only rank merges, so one middling machine of each kind serves all targets.

use wavefuse_ir::{Expr, Target};

use crate::formula::patch::unshared_work;
use crate::formula::{BATCH, COLUMN, DEPTH, Domain, Formula, FormulaId, Fused, INNER, ROW, Softmax};

struct Machine {
    launch_ns: f64,
    bytes_per_ns: f64,
    instructions_per_ns: f64,
    /// The side of a GEMM's tile: an operand's element is evaluated once for each tile that it meets.
    tile: f64,
}

const GPU: Machine =
    Machine { launch_ns: 3000.0, bytes_per_ns: 1000.0, instructions_per_ns: 10_000.0, tile: 64.0 };
const CPU: Machine = Machine { launch_ns: 1000.0, bytes_per_ns: 30.0, instructions_per_ns: 100.0, tile: 6.0 };

/// A map's instructions are only counted exactly if they take more than one part in this many of a launch.
const NEGLIGIBLE_PARTS_OF_LAUNCH: f64 = 10.0;

/// An access across the lanes' direction moves a sector of the cache for a few bytes, and takes so many times as long.
const UNCOALESCED_SLOWDOWN: f64 = 4.0;
/// A GPU's cache serves loads about so many times as fast as its memory.
const CACHE_SPEED_UP: f64 = 3.0;
/// An operand with more loads of one tensor than a rotary embedding has is a stencil.
const MAX_PROLOGUE_LOADS: usize = 3;
/// Windows that are only loaded are copied without address arithmetic, and share a tile among taps. To lose that costs
/// about so many instructions for each of their elements. Fitted on an NVIDIA H100.
const WINDOW_PROLOGUE_INSTRUCTIONS: f64 = 16.0;

pub fn time_ns(fused: &Fused, target: &Target) -> f64 {
    let machine = if target.has_lanes() { GPU } else { CPU };
    let memory_ns = bytes(fused) / machine.bytes_per_ns;
    let mut work_ns = instructions(fused, &machine) / machine.instructions_per_ns;
    // The points of a stencil share work. How much is slow to find out, so it is only asked where it matters.
    if fused.domain == Domain::Map && work_ns > memory_ns.max(machine.launch_ns / NEGLIGIBLE_PARTS_OF_LAUNCH)
    {
        work_ns *= unshared_work(fused, target);
    }
    let wasted_bytes = match fused.domain {
        Domain::Reduce if target.has_lanes() => {
            (UNCOALESCED_SLOWDOWN - 1.0) * uncoalesced_bytes(fused) + reloaded_bytes(fused) / CACHE_SPEED_UP
        }
        _ => 0.0,
    };
    machine.launch_ns
        + memory_ns.max(work_ns)
        + wasted_bytes / machine.bytes_per_ns
        + serial_ns(fused, target, &machine)
        + worked_window_elements(fused, target) * WINDOW_PROLOGUE_INSTRUCTIONS / machine.instructions_per_ns
}

/// Whether a GPU's tiled GEMM would work out a stencil for each element of an operand. A map shares those loads among
/// neighbours, while here the matrix units would wait for every one.
pub fn has_stencil_prologue(fused: &Fused, target: &Target) -> bool {
    let is_stencil = |operand: FormulaId| {
        let mut loads = vec![0; fused.reads.len()];
        fused.walk(&[operand], &mut |entry| {
            if let Formula::Load { read, .. } = entry.formula {
                loads[read] += 1;
            }
            true
        });
        loads.into_iter().any(|count| count > MAX_PROLOGUE_LOADS)
    };
    target.has_lanes()
        && fused.domain == Domain::Contract
        && !fused.has_one_row()
        && fused.operands_of_contractions().any(is_stencil)
}

/// The elements of a convolution's windows, if a GPU's tiles must work each of them out.
fn worked_window_elements(fused: &Fused, target: &Target) -> f64 {
    let Some([left, right, _]) = fused.contraction().filter(|_| target.has_lanes()) else { return 0.0 };
    let of_operand = |(operand, lines): (FormulaId, usize)| {
        let Formula::Padded { margins, inside, .. } = &fused.entries[operand].formula else { return 0.0 };
        let slides = |margin: &Expr| [lines, DEPTH].iter().all(|&axis| margin.uses_variable(axis as u32));
        let is_loaded = fused.walk(&[*inside], &mut |entry| !matches!(entry.formula, Formula::Map(..)));
        let elements = [BATCH, lines, DEPTH].map(|axis| fused.extents[axis].estimate()).iter().product();
        if margins.iter().any(slides) && !is_loaded { elements } else { 0.0 }
    };
    fused.narrowed([left, right]).into_iter().zip([ROW, COLUMN]).map(of_operand).sum()
}

/// A reduction's lanes run along its rows or across them. This gives the bytes of the tensors that lie the other way.
fn uncoalesced_bytes(fused: &Fused) -> f64 {
    let writes = fused.writes.iter().map(|write| (&write.ty, &write.offset));
    let (mut along, mut across) = (0.0_f64, 0.0);
    for (ty, offset) in fused.loads_using(&[ROW, COLUMN]).chain(writes).filter(|(ty, _)| fused.is_large(ty)) {
        match [ROW, COLUMN].map(|variable| Fused::first_step(offset, variable)) {
            [(2..), 1] => along += ty.bytes().estimate(),
            [1, (2..)] => across += ty.bytes().estimate(),
            _ => {}
        }
    }
    along.min(across)
}

/// What a reduction loads again of its large tensors. Unlike a map, it shares no loads between a stencil's points.
fn reloaded_bytes(fused: &Fused) -> f64 {
    let mut loads = vec![0.0; fused.reads.len()];
    for entry in fused.entries.iter().filter(|entry| entry.uses(COLUMN)) {
        if let Formula::Load { read, .. } = entry.formula {
            loads[read] += points(fused);
        }
    }
    let large = fused.reads.iter().zip(loads).filter(|(ty, _)| fused.is_large(ty));
    large.map(|(ty, loads)| (loads - ty.elements().estimate()).max(0.0) * ty.dtype.bytes() as f64).sum()
}

/// The batch, rows, columns and depth, with each symbol at its estimate.
fn extents(fused: &Fused) -> [f64; 4] {
    [BATCH, ROW, COLUMN, DEPTH].map(|axis| fused.extents[axis].estimate())
}

/// The number of indices at which the outputs' formulas are evaluated.
fn points(fused: &Fused) -> f64 {
    let [batch, rows, columns, _] = extents(fused);
    if let Domain::Scatter { .. } = fused.domain { batch } else { batch * rows * columns }
}

/// The instructions of all lanes together.
fn instructions(fused: &Fused, machine: &Machine) -> f64 {
    let ([batch, rows, _, depth], points) = (extents(fused), points(fused));
    let tiles = |extent: f64| (extent / machine.tile).ceil();
    let per_element = |id: FormulaId| fused.instructions(&[id]) as f64;

    let mut total = 0.0;
    fused.walk(&fused.roots(), &mut |entry| {
        let is_per_row = fused.domain == Domain::Reduce && entry.variables & !(1 << ROW) == 0;
        total += entry.instructions() as f64 * if is_per_row { rows } else { points };
        true
    });
    if fused.contraction().is_some() {
        for part in fused.by_width().iter() {
            let columns = part.extents[COLUMN].estimate();
            for [left, right, _] in part.contractions() {
                let multiply_adds = rows * columns;
                let left_prologue = per_element(left) * rows * tiles(columns);
                let right_prologue = per_element(right) * columns * tiles(rows);
                total += batch * depth * (multiply_adds + left_prologue + right_prologue);
            }
        }
    }
    if let Some(Softmax { score: [query, key, _], .. }) = fused.softmax() {
        // Each query is evaluated once, and each key once for each tile of queries.
        let (queries, keys) = (per_element(query) * rows, per_element(key) * depth * tiles(rows));
        total += batch * fused.extents[INNER].estimate() * (queries + keys);
    }
    total
}

/// The traffic to and from memory, if caches serve every repeated read.
fn bytes(fused: &Fused) -> f64 {
    // A kernel that picks a few elements from a large tensor does not read all of it.
    let evaluations = points(fused) * fused.extents[DEPTH].estimate() * fused.extents[INNER].estimate();
    let mut loads = vec![0.0; fused.reads.len()];
    for entry in &fused.entries {
        if let Formula::Load { read, .. } = entry.formula {
            loads[read] += evaluations;
        }
    }
    let writes = fused.writes.iter().map(|write| (&write.ty, f64::INFINITY));
    let tensors = fused.reads.iter().zip(loads).chain(writes);
    tensors.map(|(ty, most)| ty.elements().estimate().min(most) * ty.dtype.bytes() as f64).sum()
}

/// Work that nothing else overlaps.
fn serial_ns(fused: &Fused, target: &Target, machine: &Machine) -> f64 {
    let [batch, rows, columns, depth] = extents(fused);
    match (&fused.domain, fused.contraction()) {
        // A GPU spreads the updates over all its lanes. A CPU takes a row's in turn, at about an instruction a
        // nanosecond, and with more rows than it has lanes, the rows take turns too.
        (&Domain::Scatter { index, update, .. }, _) => {
            let shared_turns = rows / machine.instructions_per_ns;
            let turns = if target.has_lanes() { shared_turns } else { shared_turns.max(1.0) };
            fused.instructions(&[index, update]) as f64 * columns * turns
        }
        // A GEMV has a norm in its prologue. Before it multiplies, each wave works out the norm's statistics from
        // the whole row, and there is about one wave for each column.
        (_, Some([left, ..])) if fused.has_statistics() => {
            fused.instructions(&[left]) as f64 * batch * columns * depth / machine.instructions_per_ns
        }
        _ => 0.0,
    }
}
