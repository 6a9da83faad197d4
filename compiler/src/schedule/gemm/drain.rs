//! Takes the sums out of the registers. They pass through shared memory, so that the epilogue is a short
//! loop over whole vectors, whichever lanes the matrix instruction left them in.

use wavefuse_ir::{DType, Expr, ReduceOp};

use super::outlet::Totals;
use super::slab::{Slab, cell_elements};
use super::unit::{SIDE, Unit};
use crate::formula::{BATCH, COLUMN, ROW};
use crate::kernel::Value;
use crate::schedule::evaluate::point;
use crate::schedule::index::vector_at;
use crate::schedule::{Writer, power_below, unroll_limit};

/// How a workgroup's waves share a tile.
#[derive(Clone, Copy)]
pub struct Waves {
    /// The waves down and across the tile, and along the depth, whose sums are parts of the same totals.
    pub counts: [i64; 3],
    /// The units down and across that each wave has.
    pub units: [i64; 2],
}

impl Waves {
    /// The tile's rows and columns.
    pub fn extents(&self) -> [i64; 2] {
        [0, 1].map(|side| self.counts[side] * self.units[side] * SIDE)
    }

    pub fn lanes(&self, wave_width: u32) -> i64 {
        self.counts.iter().product::<i64>() * i64::from(wave_width)
    }

    /// This lane's wave: down, across and along the depth.
    pub fn own(&self, writer: &Writer<'_>) -> [Expr; 3] {
        let (wave, [down, across, _]) =
            (&writer.lane / i64::from(writer.code.target().wave_width), self.counts);
        [&wave / across % down, &wave % across, wave / (down * across)]
    }

    /// The first line of one of this wave's units, on the left (0) or right (1). The waves take turns down
    /// the tile, so that any part of their units is a whole band of it.
    pub fn line(&self, writer: &Writer<'_>, side: usize, unit: i64) -> Expr {
        let wave = &self.own(writer)[side];
        (if side == 0 { wave + unit * self.counts[0] } else { wave * self.units[1] + unit }) * SIDE
    }
}

/// A workgroup's sums.
pub struct Drain<'a> {
    pub unit: Unit,
    pub waves: Waves,
    /// The batch, and the tile's number down and across.
    pub tile: [&'a Expr; 3],
    /// For each product: a type that is precise enough for its sums, and those of each unit, row by row.
    pub products: Vec<(DType, &'a [Value])>,
    /// The shared memory that it may take, if that holds one unit of each wave.
    pub spare_bytes: i64,
}

impl Drain<'_> {
    /// Writes `finish` for all of the tile, a few vectors at a time, given with their rows in the tile.
    pub fn write(&self, writer: &mut Writer<'_>, finish: impl Fn(&mut Writer<'_>, Vec<(Expr, Totals)>)) {
        let (fused, Waves { counts: [down, _, parts], units }) = (writer.fused, self.waves);
        let ([rows, columns], lanes) =
            (self.waves.extents(), self.waves.lanes(writer.code.target().wave_width));
        let dtypes = || self.products.iter().map(|(dtype, _)| *dtype);
        let band_bytes = parts * down * SIDE * columns * dtypes().map(DType::bytes).sum::<usize>() as i64;
        let bands = power_below(self.spare_bytes / band_bytes).min(units[0]);
        let height = bands * down * SIDE;
        let slabs =
            Vec::from_iter(dtypes().map(|dtype| Slab::new(writer, dtype, [parts, height, columns], false)));

        let widest = dtypes().map(cell_elements).fold(8, i64::min).min((height * columns / lanes).max(1));
        let width = writer.dividing_width(power_below(widest), &fused.extents[COLUMN]);
        let (across, count) = (columns / width, height * columns / width);
        let rounds = (count + lanes - 1) / lanes;
        let unroll = unroll_limit(fused, width).min(1 << rounds.trailing_zeros());
        for first in (0..units[0]).step_by(bands as usize) {
            if first > 0 {
                writer.code.barrier();
            }
            self.store(writer, &slabs, first..first + bands);
            writer.code.barrier();
            writer.repeat(&(rounds / unroll).into(), Vec::new(), |writer, round, _| {
                let vector = |number: i64| {
                    let slot = (&round * unroll + number) * lanes + &writer.lane;
                    let (slot, has_slot) = writer.clamp(&slot, &count.into());
                    let (line, chunk) = (&slot / across, &slot % across);
                    let total = |slab: &Slab| {
                        let part = |part: i64| {
                            let offset = slab.offset(writer, [&part.into(), &line, &(&chunk * width)], width);
                            let stored = writer.load(slab.array, &offset);
                            writer.code.widen(stored)
                        };
                        let parts = Vec::from_iter((0..parts).map(part));
                        writer.combine_all(ReduceOp::Sum, &parts)
                    };
                    let values = slabs.iter().map(total).collect();
                    let line = line + first * down * SIDE;
                    let (row, has_row) = writer.clamp(&(self.tile[1] * rows + &line), &fused.extents[ROW]);
                    let (chunk, has_chunk) =
                        writer.clamp(&(self.tile[2] * across + chunk), &(&fused.extents[COLUMN] / width));
                    let exists =
                        [has_row, has_chunk].into_iter().fold(has_slot, |all, one| writer.both(all, one));
                    let at = point([(BATCH, self.tile[0]), (ROW, &row), (COLUMN, &vector_at(&chunk, width))]);
                    (line, Totals { at, exists, values })
                };
                let vectors = (0..unroll).map(vector).collect();
                finish(writer, vectors);
                Vec::new()
            });
        }
    }

    /// Stores these rows of each wave's units.
    fn store(&self, writer: &mut Writer<'_>, slabs: &[Slab], bands: std::ops::Range<i64>) {
        let ([.., part], across) = (self.waves.own(writer), self.waves.units[1]);
        for (slab, (_, sums)) in slabs.iter().zip(&self.products) {
            for (down, unit) in bands.clone().flat_map(|down| (0..across).map(move |unit| (down, unit))) {
                let corner = [
                    part.clone(),
                    self.waves.line(writer, 0, down - bands.start),
                    self.waves.line(writer, 1, unit),
                ];
                self.unit.store(writer, slab, &corner, sums[(down * across + unit) as usize]);
            }
        }
    }
}
