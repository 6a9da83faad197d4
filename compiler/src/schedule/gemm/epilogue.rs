//! The start of a tiled kernel's epilogue: it takes the sums out of the accumulators, and stages them in shared memory.
//!
//! A matrix instruction leaves a lane with short segments of several rows. After the staging, neighbouring lanes
//! have neighbouring vectors of one row, whatever the instruction was. So the rest of the epilogue is a short loop,
//! and its loads and stores are coalesced. A lane keeps its columns in all rounds of that loop, though a few lanes may
//! then be idle. The staging also adds up the slices of sliced-K.
//!
//! It reuses the main loop's shared memory. If the whole tile does not fit there, it goes a few
//! [bands](super::wave_grid) at a time.

use std::collections::BTreeSet;
use std::ops::Range;

use wavefuse_ir::{DType, Expr, ReduceOp};

use super::mma::{MMA_SIDE, Side, WaveMma};
use super::output::ResultVector;
use super::shared_tile::SharedTile;
use super::wave_grid::WaveGrid;
use crate::formula::vectors::MAX_UNROLLED_INSTRUCTIONS;
use crate::formula::{BATCH, COLUMN, Formula, FormulaId, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::evaluate::point;
use crate::schedule::index::{full_vector, vector_at};
use crate::schedule::{Writer, power_below, unroll_limit};

/// The most sums in one vector: a full one of 16-bit results.
const MAX_VECTOR_WIDTH: i64 = 8;
/// So many vectors are held beside the accumulators, in the registers that the main loop has left.
const MAX_COLUMN_LOADS: usize = 2;

pub struct Epilogue<'a> {
    pub mma: WaveMma,
    pub grid: WaveGrid,
    /// The batch, and the tile's number down and across.
    pub tile: [&'a Expr; 3],
    /// For each GEMM: the type in which its sums are staged, and the accumulator of each MMA tile, row by row.
    pub accumulators: Vec<(DType, &'a [Value])>,
    /// The shared memory that it may take. It takes one band even if that needs more.
    pub spare_bytes: i64,
}

/// The part of the workgroup tile that is in shared memory at one time.
struct Staged<'s> {
    /// One for each GEMM. Its stages are the slices of the depth.
    tiles: &'s [SharedTile],
    /// The row of the workgroup tile at which it starts.
    first_row: i64,
    rows: i64,
    /// The sums in each vector that is read from it.
    width: i64,
}

/// A vector of each row.
struct Columns {
    /// Its number within a row of the tile, and its columns in the result.
    in_tile: Expr,
    at: Expr,
    exists: Option<Value>,
}

impl Epilogue<'_> {
    /// Writes `finish` for the whole tile, a few vectors at a time. Each comes with its row in the tile.
    pub fn write(
        &self,
        writer: &mut Writer<'_>,
        finish: impl Fn(&mut Writer<'_>, Vec<(Expr, ResultVector)>),
    ) {
        let (fused, WaveGrid { waves: [waves_down, _], slices, mma_tiles: [bands, _] }) =
            (writer.fused, self.grid);
        let ([_, columns], lanes) = (self.grid.extents(), self.grid.lanes(writer.code.target().wave_width));
        let dtypes = || self.accumulators.iter().map(|(dtype, _)| *dtype);
        let band_rows = waves_down * MMA_SIDE;
        let tile_bytes = |dtype| SharedTile::bytes(dtype, [slices, band_rows, columns]);
        let band_bytes: i64 = dtypes().map(tile_bytes).sum();
        let fitting = self.spare_bytes / band_bytes;
        let bands_at_once = (1..=bands.min(fitting)).rfind(|count| bands % count == 0).unwrap_or(1);
        let rows = bands_at_once * band_rows;
        let tiles = Vec::from_iter(dtypes().map(|dtype| {
            let tile = SharedTile::new(writer, dtype, [slices, rows, columns], false);
            if dtype.bytes() == 4 { tile.paired() } else { tile }
        }));

        // A vector is a full one of the outputs, even if the sums that it comes from are wider and take two.
        let sums_per_lane = (rows * columns / lanes).max(1);
        let of_outputs = fused.writes.iter().map(|write| full_vector(write.ty.dtype)).fold(1, i64::max);
        let widest = dtypes().map(|dtype| of_outputs.clamp(full_vector(dtype), 2 * full_vector(dtype)));
        let widest = widest.fold(MAX_VECTOR_WIDTH, i64::min).min(sums_per_lane);
        let width = writer.dividing_width(power_below(widest), &fused.extents[COLUMN]);
        let lanes_across = (columns / width).min(lanes);
        let (own_columns, rows_in_round) =
            (self.own_columns(writer, width, lanes_across), lanes / lanes_across);
        let (own_row, is_busy) = writer.clamp(&(&writer.lane / lanes_across), &rows_in_round.into());
        let mut most_unrolled = unroll_limit(fused, width);
        if bands_at_once == bands {
            most_unrolled = most_unrolled.max(unroll_for_loads(fused, width, sums_per_lane));
        }
        let rounds = (rows + rows_in_round - 1) / rows_in_round;
        let iterations = (rounds + most_unrolled - 1) / most_unrolled;
        let unroll = (rounds + iterations - 1) / iterations;
        for first_band in (0..bands).step_by(bands_at_once as usize) {
            if first_band > 0 {
                writer.code.barrier();
            }
            self.stage(writer, &tiles, first_band..first_band + bands_at_once);
            writer.code.barrier();
            let staged = Staged { tiles: &tiles, first_row: first_band * band_rows, rows, width };
            for columns in &own_columns {
                writer.repeat(&iterations.into(), Vec::new(), |writer, iteration, nothing| {
                    let mut results = Vec::new();
                    for turn in 0..unroll {
                        let row = (&iteration * unroll + turn) * rows_in_round + &own_row;
                        results.push(self.read(writer, &staged, (&row, is_busy), columns));
                    }
                    finish(writer, results);
                    nothing
                });
            }
        }
    }

    /// The vectors that this lane takes of each of its rows: one, unless a row has more than `lanes_across`. It also
    /// starts the loads that all those rows share, such as a bias, which then arrive during the staging.
    fn own_columns(&self, writer: &mut Writer<'_>, width: i64, lanes_across: i64) -> Vec<Columns> {
        let (fused, [batch, _, tile_column]) = (writer.fused, self.tile);
        let (row_vectors, mut own) = (self.grid.extents()[1] / width, Vec::new());
        for first in (0..row_vectors).step_by(lanes_across as usize) {
            let (in_tile, is_in_tile) =
                writer.clamp(&(&writer.lane % lanes_across + first), &row_vectors.into());
            let (vector, is_in_result) =
                writer.clamp(&(tile_column * row_vectors + &in_tile), &(&fused.extents[COLUMN] / width));
            let (at, exists) = (vector_at(&vector, width), writer.both(is_in_tile, is_in_result));
            writer.request(&column_loads(fused), &point([(BATCH, batch), (COLUMN, &at)]));
            own.push(Columns { in_tile, at, exists });
        }
        own
    }

    /// Stores this wave's accumulators in these bands to the shared tiles.
    fn stage(&self, writer: &mut Writer<'_>, tiles: &[SharedTile], bands: Range<i64>) {
        let (slice, across) = (self.grid.own_slice(writer), self.grid.mma_tiles[1]);
        for (tile, (_, sums)) in tiles.iter().zip(&self.accumulators) {
            for band in bands.clone() {
                for number in 0..across {
                    let row = self.grid.first_line(writer, Side::Left, band - bands.start);
                    let corner = [slice.clone(), row, self.grid.first_line(writer, Side::Right, number)];
                    self.mma.store(writer, tile, &corner, sums[(band * across + number) as usize]);
                }
            }
        }
    }

    /// Reads a vector of a staged row, and adds up its slices. Also gives its row in the workgroup tile.
    fn read(
        &self,
        writer: &mut Writer<'_>,
        staged: &Staged<'_>,
        (row, is_busy): (&Expr, Option<Value>),
        columns: &Columns,
    ) -> (Expr, ResultVector) {
        let (fused, [batch, tile_row, _]) = (writer.fused, self.tile);
        let (height, width) = (self.grid.extents()[0], staged.width);
        let (staged_row, is_staged) = writer.clamp(row, &staged.rows.into());
        let mut sums = Vec::new();
        for tile in staged.tiles {
            let mut parts = Vec::new();
            for slice in 0..self.grid.slices {
                let (piece, mut pieces) = (width.min(full_vector(tile.dtype)), Vec::new());
                for first in (0..width).step_by(piece as usize) {
                    let offset = tile.offset(
                        writer,
                        [&slice.into(), &staged_row, &(&columns.in_tile * width + first)],
                        piece,
                    );
                    pieces.push(writer.load(tile.array, &offset));
                }
                let stored = match pieces[..] {
                    [whole] => whole,
                    _ => {
                        let elements = Vec::from_iter(pieces.iter().flat_map(|&it| writer.code.elements(it)));
                        writer.code.build(&elements)
                    }
                };
                parts.push(writer.code.widen(stored));
            }
            sums.push(writer.combine_all(ReduceOp::Sum, &parts));
        }

        let row_in_tile = staged_row + staged.first_row;
        let (row, has_row) = writer.clamp(&(tile_row * height + &row_in_tile), &fused.extents[ROW]);
        let exists =
            [is_busy, is_staged, has_row].into_iter().fold(columns.exists, |all, one| writer.both(all, one));
        let at = point([(BATCH, batch), (ROW, &row), (COLUMN, &columns.at)]);
        (row_in_tile, ResultVector { at, exists, sums })
    }
}

/// The first few loads that the outputs always need, and that differ from column to column but not from row to row.
fn column_loads(fused: &Fused) -> Vec<FormulaId> {
    let (mut pending, mut loads) = (BTreeSet::from_iter(fused.roots()), Vec::new());
    while let Some(id) = pending.pop_last().filter(|_| loads.len() < MAX_COLUMN_LOADS) {
        let entry = &fused.entries[id];
        match entry.formula {
            Formula::Load { .. } if entry.uses(COLUMN) && !entry.uses(ROW) => loads.push(id),
            Formula::Map(..) | Formula::MultiplyAdd(_) => pending.extend(entry.formula.operands()),
            _ => {}
        }
    }
    loads
}

/// How far to unroll an epilogue that loads whole tensors, such as a residual. Each round of its loop waits for memory
/// once, so it keeps as many loads in flight as fit the registers that the staged sums have left.
fn unroll_for_loads(fused: &Fused, width: i64, sums_per_lane: i64) -> i64 {
    let tensors = fused.loads_using(&[ROW, COLUMN]).count() as i64;
    if tensors == 0 {
        return 1;
    }
    let by_size = MAX_UNROLLED_INSTRUCTIONS / (width * fused.instructions(&fused.roots()) as i64).max(1);
    power_below(by_size.min(sums_per_lane / (width * (tensors + 1))))
}
