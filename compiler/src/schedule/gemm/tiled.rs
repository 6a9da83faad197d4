//! The tiled GEMM kernel. Each workgroup owns one tile of the result: it [finds](super::grouped_order) that tile, runs the
//! [main loop](super::main_loop) over the depth, and hands its accumulators to the [epilogue](super::epilogue).

use wavefuse_ir::index::{element_count, flatten};
use wavefuse_ir::{Expr, Target};

use super::FusedGemm;
use super::epilogue::Epilogue;
use super::grouped_order::GroupedOrder;
use super::halo::Halo;
use super::interleaving::Interleaving;
use super::main_loop::MainLoop;
use super::output::GemmOutput;
use super::tiling::Tiling;
use crate::formula::{BATCH, Fused, ROW};
use crate::schedule::long_depth::{LongDepth, Slot};
use crate::schedule::{Schedule, Writer};

/// Neighbouring workgroups take as many interleaved items of the batch as fill these bytes, which memory reads at once.
const INTERLEAVED_BYTES: i64 = 512;

/// So many `splits` share the depth of each tile.
pub fn schedule(fused: &Fused, mut tiling: Tiling, splits: &Expr, target: &'static Target) -> Schedule {
    // The group may have been simplified for aligned sizes since the tiling was chosen, so it is asked again.
    let halo = tiling.taps.and_then(|_| Halo::of(fused));
    tiling.taps = halo.as_ref().map(|halo| halo.taps);
    let (Tiling { grid, mma, .. }, widths) = (tiling, fused.by_width());
    let (outputs, tiles_across) = (GemmOutput::for_widths(&widths, splits), tiling.tiles_across(&widths));
    let (down, across) =
        (fused.extents[ROW].div_ceil(grid.extents()[0]), tiles_across.iter().cloned().sum::<Expr>());
    let order = GroupedOrder::new(down, across);
    let items = Interleaving::of(fused, INTERLEAVED_BYTES).items;
    let workgroups = [&fused.extents[BATCH] / items, splits.clone(), order.tiles(), items.into()];

    let (lanes, long) = (grid.lanes(target.wave_width), LongDepth::of(fused));
    let most_gemms = outputs.iter().map(|output| output.gemms.len()).fold(1, usize::max);
    let sums_per_lane = (most_gemms * mma.sums()) as i64 * grid.mma_tiles_per_wave();
    let mut scratch = GemmOutput::scratch(&outputs);
    scratch.extend(long.as_ref().map(|long| long.scratch(element_count(&workgroups), lanes, sums_per_lane)));

    let launch =
        Writer::new(fused, target, lanes, &scratch).launch_by_die(workgroups.each_ref(), |writer, index| {
            let long = long.map(|long| (long, Slot::new(writer, &scratch, &flatten(&index, &workgroups))));
            let [cluster, split, position, item] = index;
            let batch = cluster * items + item;
            let [row, column] = order.tile(writer, &position);
            GemmOutput::dispatch(writer, &outputs, &tiles_across, &column, |writer, output, column| {
                let tile = [&batch, &row, &column];
                let main_loop = MainLoop::new(writer, &output.gemms, (tiling, halo.as_ref(), splits), tile);
                let sums = main_loop.run(writer, &split, &long);
                let spare_bytes = writer.code.release_shared() as i64;
                // Sums that are only parts of a total must not be rounded to the result's type yet.
                let staged_dtype = |gemm: &FusedGemm| {
                    let dtype = fused.entries[gemm.formula].dtype;
                    if splits.high() * grid.slices == 1 { dtype } else { dtype.widened() }
                };
                let sums_of_each = sums.chunks(sums.len() / output.gemms.len());
                let accumulators = output.gemms.iter().map(staged_dtype).zip(sums_of_each).collect();
                Epilogue { mma, grid, tile, accumulators, spare_bytes }.write(writer, |writer, vectors| {
                    output.store(writer, &split, vectors.into_iter().map(|(_, vector)| vector).collect());
                });
            });
        });
    GemmOutput::with_split_k_sum(&outputs, launch, target, scratch)
}
