//! Products by tiles. A workgroup owns a tile of the result, and each of its waves keeps the sums of some
//! units in registers while slabs of the operands pass through shared memory.

use wavefuse_ir::{Expr, Target};

use super::drain::Drain;
use super::outlet::{Outlet, Product};
use super::pipeline::Pipeline;
use super::source::{Operand, Span, is_plain};
use super::tiling::{STEP_BYTES, Tiling, distinct_operands};
use super::unit::{Side, Unit};
use crate::formula::{BATCH, COLUMN, DEPTH, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::{Schedule, Writer};

/// Workgroups go down this many rows of tiles before they go across, so that those which run together
/// share both operands in the cache.
const BAND_TILES: i64 = 8;

pub fn schedule(
    fused: &Fused,
    products: &[Product],
    unit: Unit,
    tiling: Tiling,
    target: &'static Target,
) -> Schedule {
    let Tiling { waves, splits, .. } = tiling;
    let (operands, pairs) = distinct_operands(products);
    let is_direct = target.copies_asynchronously()
        && operands
            .iter()
            .all(|&(side, formula)| is_plain(fused, formula, [[ROW, COLUMN][side as usize], DEPTH], unit));
    let depth = tiling.depth(fused, unit, if is_direct { 2 * STEP_BYTES } else { STEP_BYTES });
    let (extents, lanes) = (waves.extents(), waves.lanes(target.wave_width));
    let outlet = Outlet { fused, products, splits };
    let [down, across] =
        [(ROW, extents[0]), (COLUMN, extents[1])].map(|(axis, side)| fused.extents[axis].div_ceil(side));
    let bands = if across.high() > BAND_TILES { down.div_ceil(BAND_TILES) } else { down.clone() };
    let height = if bands == down { 1.into() } else { down.div_ceil(bands.maximum(1)) };
    let grid = [&fused.extents[BATCH], &splits.into(), &bands, &across, &height];

    let writer = Writer::new(fused, target, lanes, &outlet.scratch());
    let launch = writer.launch(grid, |writer, [batch, split, band, column, row]| {
        let (row, exists) = writer.clamp(&(band * &height + row), &down);
        writer.when(exists, |writer| {
            let (first, steps) = share_of_steps(&fused.extents[DEPTH].div_ceil(depth), &split, splits);
            let operand = |(side, formula)| {
                let (axis, number, length) =
                    if side == Side::Left { (ROW, &row, extents[0]) } else { (COLUMN, &column, extents[1]) };
                let lines = Span { axis, number: number.clone(), length };
                let depth = Span { axis: DEPTH, number: first.clone(), length: depth };
                Operand { formula, side, batch: batch.clone(), lines, depth, is_chained: false }
            };
            let pipeline =
                Pipeline::new(writer, operands.into_iter().map(operand).collect(), unit, lanes, is_direct);
            let per_product = (waves.units[0] * waves.units[1]) as usize;
            let zeros = vec![unit.zeros(writer); products.len() * per_product];
            let sums = pipeline.run(writer, &steps, zeros, |writer, [_, copy], mut sums| {
                let ([.., part], parts) = (waves.own(writer), waves.counts[2]);
                for round in 0..depth / unit.depth() / parts {
                    let depth = (&part + round * parts) * unit.depth();
                    let fragments = Vec::from_iter(pipeline.sources.iter().map(|source| {
                        let side = source.operand.side as usize;
                        let read = |number| {
                            source.fragment(writer, [copy, &waves.line(writer, side, number), &depth])
                        };
                        Vec::from_iter((0..waves.units[side]).map(read))
                    }));
                    for ([left, right], sums) in pairs.iter().zip(sums.chunks_mut(per_product)) {
                        unit.multiply_all(writer, [&fragments[*left], &fragments[*right]], sums);
                    }
                }
                sums
            });

            let spare_bytes = writer.code.release_shared() as i64;
            let kept = |(product, sums): (&Product, _)| {
                let dtype = fused.entries[product.formula].dtype;
                (if splits * waves.counts[2] == 1 { dtype } else { dtype.widened() }, sums)
            };
            let products: Vec<(_, &[Value])> =
                products.iter().zip(sums.chunks(per_product)).map(kept).collect();
            Drain { unit, waves, tile: [&batch, &row, &column], products, spare_bytes }.write(
                writer,
                |writer, vectors| {
                    outlet.take(writer, &split, vectors.into_iter().map(|(_, totals)| totals).collect());
                },
            );
        });
    });
    outlet.after(launch, target)
}

/// The first of the steps that one of the splits takes, and how many it takes.
pub fn share_of_steps(steps: &Expr, split: &Expr, splits: i64) -> (Expr, Expr) {
    let each = steps.div_ceil(splits);
    let first = split * &each;
    let count = if steps.is_multiple_of(splits) { each } else { (steps - &first).minimum(each) };
    (first, count)
}
