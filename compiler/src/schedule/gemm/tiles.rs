//! Products by tiles. A workgroup owns a tile of the result, and each of its waves keeps the sums of some
//! units in registers while slabs of the operands pass through shared memory.

use wavefuse_ir::index::{element_count, flatten};
use wavefuse_ir::{DType, Expr, Scalar, Target};

use super::drain::Drain;
use super::outlet::{Outlet, Product};
use super::pipeline::Pipeline;
use super::share_of_steps;
use super::source::{Operand, Span, is_plain};
use super::tiling::{STEP_BYTES, Tiling, distinct_operands};
use super::unit::{Fragment, Side, Unit};
use crate::formula::{BATCH, COLUMN, DEPTH, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::long_depth::{LongDepth, Slot, add_sums};
use crate::schedule::{Schedule, Writer};

/// Workgroups go down this many rows of tiles before they go across, so that those which run together
/// share both operands in the cache.
const BAND_TILES: i64 = 8;

pub fn schedule(fused: &Fused, unit: Unit, tiling: Tiling, target: &'static Target) -> Schedule {
    let (Tiling { waves, splits, .. }, parts) = (tiling, fused.by_width());
    let (outlets, [height, width]) = (Outlet::for_each(&parts, splits), waves.extents());
    let counts = Vec::from_iter(parts.iter().map(|part| part.extents[COLUMN].div_ceil(width)));
    let (down, across) = (fused.extents[ROW].div_ceil(height), counts.iter().cloned().sum::<Expr>());
    let bands = if across.high() > BAND_TILES { down.div_ceil(BAND_TILES) } else { down.clone() };
    let band_tiles = if bands == down { 1.into() } else { down.div_ceil(bands.maximum(1)) };
    let grid = [fused.extents[BATCH].clone(), splits.into(), bands, across, band_tiles.clone()];

    let (lanes, long) = (waves.lanes(target.wave_width), LongDepth::of(fused));
    let most_products = outlets.iter().map(|outlet| outlet.products.len()).fold(1, usize::max);
    let words = (most_products * unit.sums()) as i64 * waves.units[0] * waves.units[1];
    let mut scratch = Outlet::scratch(&outlets);
    scratch.extend(long.as_ref().map(|long| long.scratch(element_count(&grid), lanes, words)));
    let launch = Writer::new(fused, target, lanes, &scratch).launch(grid.each_ref(), |writer, index| {
        let long = long.map(|long| (long, Slot::new(writer, &scratch, &flatten(&index, &grid))));
        let [batch, split, band, column, row] = index;
        let (row, exists) = writer.clamp(&(band * &band_tiles + row), &down);
        writer.when(exists, |writer| {
            Outlet::share(writer, &outlets, &counts, &column, |writer, outlet, column| {
                let tile = [&batch, &row, &column];
                let sums =
                    MainLoop::new(writer, &outlet.products, unit, tiling, tile).run(writer, &split, &long);
                let spare_bytes = writer.code.release_shared() as i64;
                let kept = |product: &Product| {
                    let dtype = fused.entries[product.formula].dtype;
                    if splits * waves.counts[2] == 1 { dtype } else { dtype.widened() }
                };
                let products = outlet
                    .products
                    .iter()
                    .map(kept)
                    .zip(sums.chunks(sums.len() / outlet.products.len()))
                    .collect();
                Drain { unit, waves, tile, products, spare_bytes }.write(writer, |writer, vectors| {
                    outlet.take(writer, &split, vectors.into_iter().map(|(_, totals)| totals).collect());
                });
            });
        });
    });
    Outlet::after(&outlets, launch, target, scratch)
}

/// The loop over the depth for one tile.
struct MainLoop<'t> {
    products: &'t [Product],
    unit: Unit,
    tiling: Tiling,
    /// The batch, and the tile's number down and across.
    tile: [&'t Expr; 3],
    /// Whether slabs are copied straight to shared memory, and not through registers.
    is_direct: bool,
    /// The depth of a slab.
    depth: i64,
}

impl<'t> MainLoop<'t> {
    fn new(
        writer: &Writer<'_>,
        products: &'t [Product],
        unit: Unit,
        tiling: Tiling,
        tile: [&'t Expr; 3],
    ) -> Self {
        let (fused, target, (sides, _)) = (writer.fused, writer.code.target(), distinct_operands(products));
        let is_direct = target.copies_asynchronously()
            && sides
                .iter()
                .all(|&(side, formula)| is_plain(fused, formula, [ROW + side as usize, DEPTH], unit));
        let lanes = tiling.waves.lanes(target.wave_width);
        let step_bytes = match is_direct {
            true => (256 * lanes).clamp(2 * STEP_BYTES, i64::from(target.shared_bytes) / 3),
            false => STEP_BYTES,
        };
        Self { products, unit, tiling, tile, is_direct, depth: tiling.depth(fused, unit, step_bytes) }
    }

    /// The sums of each product's units, over one split's share of the depth.
    fn run(&self, writer: &mut Writer<'_>, split: &Expr, long: &Option<(LongDepth, Slot)>) -> Vec<Value> {
        let (fused, Tiling { waves, splits, .. }) = (writer.fused, self.tiling);
        if fused.extents[ROW].high() <= waves.extents()[0] {
            for product in self.products {
                writer.stream_operand(product.operands[1]);
            }
        }
        let (first, steps) = share_of_steps(&fused.extents[DEPTH].div_ceil(self.depth), split, splits);
        let Some((long, slot)) = long else { return self.add_steps(writer, &first, &steps) };
        let (steps, zeros) = (([&first, &steps], self.depth / waves.counts[2]), self.zeros(writer));
        long.through_scratch(writer, steps, (slot, zeros), &add_sums, &mut |writer, first, steps| {
            self.add_steps(writer, first, steps)
        })
    }

    fn zeros(&self, writer: &mut Writer<'_>) -> Vec<Value> {
        let [down, across] = self.tiling.waves.units;
        vec![self.unit.zeros(writer); self.products.len() * (down * across) as usize]
    }

    /// The sums over so many slabs, from number `first` on.
    fn add_steps(&self, writer: &mut Writer<'_>, first: &Expr, steps: &Expr) -> Vec<Value> {
        let Self { products, unit, tiling: Tiling { waves, .. }, tile, is_direct, depth } = *self;
        let ((sides, pairs), lanes) =
            (distinct_operands(products), waves.lanes(writer.code.target().wave_width));
        let operand = |&(side, formula): &(Side, _)| {
            let lines = Span {
                axis: ROW + side as usize,
                number: tile[1 + side as usize].clone(),
                length: waves.extents()[side as usize],
            };
            let depth = Span { axis: DEPTH, number: first.clone(), length: depth };
            Operand { formula, side, batch: tile[0].clone(), lines, depth, is_chained: false }
        };
        let operands = sides.iter().map(operand).collect();
        let mut pipeline = Pipeline::new(writer, operands, unit, lanes, is_direct);
        pipeline.is_unrolled = unit.matrix.is_some() && waves.extents().iter().product::<i64>() > 64 * 64;

        let (per_product, [.., part]) = ((waves.units[0] * waves.units[1]) as usize, waves.own(writer));
        let read = |writer: &mut Writer<'_>, copy: &Expr, round: &Expr| {
            let place = [copy, &((round * waves.counts[2] + &part) * unit.depth())];
            Vec::from_iter(pipeline.sources.iter().map(|source| source.fragments(writer, &waves, place)))
        };
        let add = |writer: &mut Writer<'_>, fragments: &[Vec<Fragment>], sums: &mut [Value]| {
            for ([left, right], sums) in pairs.iter().zip(sums.chunks_mut(per_product)) {
                unit.multiply_all(writer, [&fragments[*left], &fragments[*right]], sums);
            }
        };
        let (zeros, rounds) = (self.zeros(writer), depth / unit.depth() / waves.counts[2]);
        if !is_direct || unit.matrix.is_none() {
            return pipeline.run(writer, steps, zeros, |writer, [_, copy], sums| {
                unit.over_depth(writer, rounds, sums, |writer, round, sums| {
                    let fragments = read(writer, copy, round);
                    add(writer, &fragments, sums);
                })
            });
        }
        // No slab waits in registers, so there is room to read fragments a round ahead, across the barrier too.
        let (count, nothing) = (zeros.len(), writer.constant(Scalar::zero(DType::U32), 4));
        let lengths = Vec::from_iter(sides.iter().map(|&(side, _)| waves.units[side as usize] as usize));
        let held_in = |carried: &mut Vec<Value>| {
            let mut words = carried.split_off(count).into_iter().map(|words| vec![words]);
            Vec::from_iter(lengths.iter().map(|&length| Vec::from_iter(words.by_ref().take(length))))
        };
        let initial = [zeros, vec![nothing; lengths.iter().sum()]].concat();
        let mut sums = pipeline.run(writer, steps, initial, |writer, [_, copy], mut sums| {
            let mut held = held_in(&mut sums);
            for round in 0..rounds {
                let next = read(writer, copy, &round.into());
                add(writer, &std::mem::replace(&mut held, next), &mut sums);
            }
            [sums, held.concat().concat()].concat()
        });
        let held = held_in(&mut sums);
        add(writer, &held, &mut sums);
        sums
    }
}
