//! The contract schedule for GPUs. A workgroup owns a tile of the result. It stages a slab of each operand
//! in shared memory, evaluating the prologue on the way, and each lane keeps a block of sums in registers.

use wavefuse_ir::{Expr, Scalar, Target};

use super::evaluate::point;
use super::index::{VECTOR_BYTES, vector_at};
use super::{Launch, MAX_UNROLLED_INSTRUCTIONS, Writer};
use crate::formula::{BATCH, COLUMN, DEPTH, FormulaId, Fused, ROW};
use crate::kernel::{Memory, Value};

/// A lane reads shared memory in runs of this many elements.
const RUN: i64 = 4;
/// The lanes along each side of a tile, at most.
const SIDE_LANES: i64 = 16;
/// Smaller tiles are chosen until there are this many.
const ENOUGH_TILES: f64 = 128.0;

/// How one side of the tile is shared out: each of `lanes` lanes has `runs` runs of `run` elements.
#[derive(Clone, Copy)]
struct Side {
    axis: usize,
    lanes: i64,
    runs: i64,
    run: i64,
}

impl Side {
    fn extent(self) -> i64 {
        self.lanes * self.runs * self.run
    }

    /// A run of padding spreads the transposing stores over the banks, and keeps runs aligned.
    fn pitch(self) -> i64 {
        self.extent() + RUN
    }

    /// Where in the tile each of a lane's runs starts, counted in runs.
    fn chunks(self, lane: &Expr) -> impl Iterator<Item = Expr> {
        (0..self.runs).map(move |run| lane + run * self.lanes)
    }
}

fn choose_sides(fused: &Fused, sum_bytes: usize) -> [Side; 2] {
    let [batch, rows, columns] = [BATCH, ROW, COLUMN].map(|axis| &fused.extents[axis]);
    let is_static = [batch, rows, columns].iter().all(|extent| extent.as_constant().is_some());
    let tiles = |side: i64| (batch * rows.div_ceil(side) * columns.div_ceil(side)).estimate();
    let is_light = 64 * fused.instructions(&fused.roots()) as i64 <= 2 * MAX_UNROLLED_INSTRUCTIONS
        && fused.reads.len() <= 6;
    let side = match () {
        _ if tiles(128) >= ENOUGH_TILES && sum_bytes == 4 && is_light && columns.is_multiple_of(RUN) => 128,
        _ if tiles(64) >= ENOUGH_TILES || !is_static => 64,
        _ => 32,
    };
    let fit = |extent: &Expr| (extent.high().clamp(SIDE_LANES, side) as u64).next_power_of_two() as i64;
    let (height, width) = (fit(rows) / SIDE_LANES, fit(columns) / RUN);
    [
        Side { axis: ROW, lanes: SIDE_LANES, runs: (height / RUN).max(1), run: height.min(RUN) },
        Side { axis: COLUMN, lanes: width.min(SIDE_LANES), runs: (width / SIDE_LANES).max(1), run: RUN },
    ]
}

pub fn schedule(fused: &Fused, target: &'static Target) -> Launch {
    let [left, right, product] = fused.contraction().expect("the domain has a contraction");
    let operand_dtype = fused.entries[left].dtype;
    let dtype = operand_dtype.widened();
    let sides @ [down, across] = choose_sides(fused, dtype.bytes());
    let lanes = down.lanes * across.lanes;
    let slab = match fused.extents[DEPTH].high() {
        ..=8 => 8,
        // A deeper slab gives every lane a whole vector of narrow elements to load.
        17.. if operand_dtype.bytes() < 4 && down.runs * across.runs == 1 => 32,
        _ => 16,
    };
    let tiles = sides.map(|side| fused.extents[side.axis].div_ceil(side.extent()));

    let writer = Writer::new(fused, target, lanes, &[]);
    writer.launch([&fused.extents[BATCH], &tiles[0], &tiles[1]], |writer, [batch, tile_row, tile_column]| {
        let arrays = sides.map(|side| writer.code.shared(dtype, (slab * side.pitch()) as usize));
        let (lane_row, lane_column) = (&writer.lane / across.lanes, &writer.lane % across.lanes);
        let zero = writer.constant(Scalar::zero(dtype), RUN as usize);
        let sums = vec![zero; (down.runs * down.run * across.runs) as usize];

        let sums = writer.repeat(&fused.extents[DEPTH].div_ceil(slab), sums, |writer, step, mut sums| {
            let mut staged = Vec::new();
            for (operand, formula, tile) in [(0, left, &tile_row), (1, right, &tile_column)] {
                let source =
                    Source { formula, side: sides[operand], array: arrays[operand], batch: &batch, tile };
                staged.extend(source.fetch(writer, &step, slab, lanes));
            }
            staged.into_iter().for_each(|(array, offset, value, holds)| {
                writer.when(holds, |w| w.store(array, &offset, value))
            });
            writer.code.barrier();
            for k in 0..slab {
                let [lefts, rights] = [(0, &lane_row), (1, &lane_column)].map(|(operand, lane)| {
                    let side = sides[operand];
                    let load = |chunk| {
                        writer.load(arrays[operand], &(vector_at(&chunk, side.run) + k * side.pitch()))
                    };
                    side.chunks(lane).map(load).collect::<Vec<Value>>()
                });
                let rows =
                    lefts.iter().flat_map(|&run| (0..down.run as usize).map(move |element| (run, element)));
                for ((run, element), sums) in rows.zip(sums.chunks_mut(rights.len())) {
                    let left = writer.code.extract(run, element);
                    sums.iter_mut()
                        .zip(&rights)
                        .for_each(|(sum, &right)| *sum = writer.add_product(*sum, left, right));
                }
            }
            writer.code.barrier();
            sums
        });

        let width = writer.dividing_width(RUN, &fused.extents[COLUMN]);
        let rows = down
            .chunks(&lane_row)
            .flat_map(|chunk| (0..down.run).map(move |element| &chunk * down.run + element));
        for (row, sums) in rows.zip(sums.chunks(across.runs as usize)) {
            let row = &tile_row * down.extent() + row;
            for (chunk, &sum) in across.chunks(&lane_column).zip(sums) {
                for first in (0..RUN).step_by(width as usize) {
                    let chunk = (&tile_column * across.extent() + &chunk * RUN + first) / width;
                    let row_exists = writer.is_below(&row, &fused.extents[ROW]);
                    let column_exists = writer.is_below(&chunk, &(&fused.extents[COLUMN] / width));
                    let exists = writer.both(row_exists, column_exists);
                    writer.when(exists, |writer| {
                        let elements: Vec<Value> =
                            (first..first + width).map(|k| writer.code.extract(sum, k as usize)).collect();
                        let sum = if width == RUN { sum } else { writer.code.build(&elements) };
                        let at = point([(BATCH, &batch), (ROW, &row), (COLUMN, &vector_at(&chunk, width))]);
                        writer.provide(product, &at, sum);
                        writer.write_outputs(|_| true, &[(at, None)]);
                    });
                }
            }
        }
    })
}

/// One operand of a tile.
struct Source<'a> {
    formula: FormulaId,
    side: Side,
    array: Memory,
    batch: &'a Expr,
    tile: &'a Expr,
}

impl Source<'_> {
    /// This lane's share of slab number `step`, each part with its place in shared memory and the
    /// condition under which it has one. Vectors run the way that the operand's memory does.
    fn fetch(
        &self,
        writer: &mut Writer<'_>,
        step: &Expr,
        slab: i64,
        lanes: i64,
    ) -> Vec<(Memory, Expr, Value, Option<Value>)> {
        let (fused, side) = (writer.fused, self.side);
        let is_along_depth = !fused.is_denser_along(side.axis, DEPTH);
        let mut axes = [(side.axis, side.extent(), self.tile), (DEPTH, slab, step)];
        axes.rotate_left(usize::from(!is_along_depth));
        let [(outer, outer_extent, outer_tile), (inner, inner_extent, inner_tile)] = axes;

        let dtype = fused.entries[self.formula].dtype;
        let width =
            writer.dividing_width((VECTOR_BYTES / dtype.bytes()).min(8) as i64, &fused.extents[inner]);
        let per_line = inner_extent / width;
        let vectors = outer_extent * per_line;
        let part = |round: i64| {
            let slot = &writer.lane + round * lanes;
            let has_slot = writer.is_below(&slot, &vectors.into());
            let (line, chunk) = (&slot / per_line % outer_extent, &slot % per_line);
            let (global_line, line_exists) =
                writer.clamp(&(outer_tile * outer_extent + &line), &fused.extents[outer]);
            let (global_chunk, chunk_exists) =
                writer.clamp(&(inner_tile * per_line + &chunk), &(&fused.extents[inner] / width));
            let at = point([
                (BATCH, self.batch),
                (outer, &global_line),
                (inner, &vector_at(&global_chunk, width)),
            ]);
            let value = writer.value(self.formula, &at);

            // Past the depth both operands are zero. Past the other edges any value does: it is never stored.
            let zero = writer.constant(Scalar::zero(dtype), 1);
            let counts = if is_along_depth { chunk_exists } else { line_exists };
            let value = counts.map_or(value, |counts| writer.code.select(counts, value, zero));
            let along = vector_at(&chunk, width);
            let offset =
                if is_along_depth { along * side.pitch() + line } else { line * side.pitch() + along };
            (self.array, offset, value, has_slot)
        };
        (0..(vectors / lanes).max(1)).map(part).collect()
    }
}
