//! Attention on matrix instructions: a workgroup owns a tile of queries, and the keys and values pass through
//! shared memory.

use wavefuse_ir::index::{element_count, flatten};
use wavefuse_ir::target::Matrix;
use wavefuse_ir::{DType, Expr, Target};

use super::Attention;
use super::running::{Running, Statistics};
use crate::formula::{BATCH, COLUMN, DEPTH, INNER, ROW};
use crate::kernel::Value;
use crate::schedule::evaluate::point;
use crate::schedule::gemm::drain::{Drain, Waves};
use crate::schedule::gemm::outlet::{Product, Totals};
use crate::schedule::gemm::pipeline::Pipeline;
use crate::schedule::gemm::slab::Slab;
use crate::schedule::gemm::source::{Operand, Source, Span, is_plain};
use crate::schedule::gemm::tiling::STEP_BYTES;
use crate::schedule::gemm::unit::{Fragment, SIDE, Side, Unit};
use crate::schedule::gemm::{ENOUGH_WORKGROUPS, share_of_steps};
use crate::schedule::index::{fitting_width, vector_at};
use crate::schedule::long_depth::{LongDepth, Slot};
use crate::schedule::{Schedule, Writer, power_within};

const WAVES: i64 = 4;

pub(super) fn schedule(attention: Attention<'_>, target: &'static Target) -> Schedule {
    let unit = Unit::new(target, Product::operand_dtype(attention.fused, &attention.products));
    let [batch, rows, columns, _, inner] = &attention.fused.extents;
    let inner = (inner.high() as u64).next_multiple_of(unit.least_slab_depth() as u64) as i64;
    let width = (columns.high().min(if unit.matrix.is_some() { 128 } else { 64 }) + SIDE - 1) / SIDE;
    let with = |[count, height]: [i64; 2], attention: Attention<'_>| {
        let waves = Waves { counts: [count, 1, 1], units: [height, width] };
        Tiled { attention, unit, waves, inner }.schedule(target)
    };

    let tiles = |height: i64| batch * rows.div_ceil(height * WAVES * SIDE) * columns.div_ceil(width * SIDE);
    if rows.high() <= WAVES * SIDE || tiles(1).high() <= ENOUGH_WORKGROUPS / 2 {
        return attention.splitting(&tiles(1), 128, |attention| with([WAVES, 1], attention));
    }
    // Twice the rows halve the reads of keys and values, and if one wave has them, those of shared memory too.
    let has_room = matches!(unit.matrix, Some(Matrix::Mfma { .. } | Matrix::Mma))
        && inner.max(width * SIDE) * (unit.dtype.bytes() as i64) <= 128;
    let tall = if has_room { [WAVES, 2] } else { [2 * WAVES, 1] };
    let is_due = (tiles(2) - ENOUGH_WORKGROUPS).minimum(rows - WAVES * SIDE - 1);
    // A unit of each wave's sums leaves through shared memory at once, beside its rows' statistics.
    let sum_bytes = attention.fused.entries[attention.products[1].formula].dtype.bytes() as i64;
    let drained_bytes = tall[0] * SIDE * (width * SIDE * sum_bytes + tall[1] * 2 * DType::F32.bytes() as i64);
    let is_possible = unit.matrix.is_some() && drained_bytes <= target.shared_bytes.into();
    let is_due = if is_possible { is_due } else { (-1).into() };
    Schedule::choose(is_due, || with(tall, attention), || with([WAVES, 1], attention))
}

struct Tiled<'a> {
    attention: Attention<'a>,
    unit: Unit,
    waves: Waves,
    /// The length of a query, padded to whole fragments.
    inner: i64,
}

impl Tiled<'_> {
    fn schedule(&self, target: &'static Target) -> Schedule {
        let Self { attention: attention @ Attention { fused, softmax, products, splits }, waves, .. } = *self;
        let [down, across] =
            [ROW, COLUMN].map(|axis| fused.extents[axis].div_ceil(waves.extents()[axis - ROW]));
        let grid = [fused.extents[BATCH].clone(), splits.into(), down.clone(), across];
        let (lanes, long, mut scratch) =
            (waves.lanes(target.wave_width), LongDepth::of(fused), attention.scratch());
        let words = Running::words(self.unit, waves.units);
        scratch.extend(long.as_ref().map(|long| long.scratch(element_count(&grid), lanes, words)));
        let launch = Writer::new(fused, target, lanes, &scratch).launch(grid.each_ref(), |writer, index| {
            let long = long.map(|long| (long, Slot::new(writer, &scratch, &flatten(&index, &grid))));
            let [batch, split, row, column] = index;
            // Under a causal mask the last rows take longest, so they start first.
            let row = writer.index(&(&down - 1 - row));
            let tile = [&batch, &writer.bind(row, &down), &column];
            let mut running = self.stream(writer, tile, &split, long);
            let spare_bytes = writer.code.release_shared() as i64;
            let shared = writer.code.shared(DType::F32, 2 * waves.extents()[0] as usize);
            let rows =
                Vec::from_iter(self.rows(writer).into_iter().zip(running.statistics(writer, self.unit)));
            rows.iter().for_each(|(row, statistics)| statistics.store(writer, shared, &(row * 2)));
            let mut dtype = DType::F32;
            if splits == 1 {
                let weight = |(row, statistics): &(Expr, Statistics)| {
                    let (row, _) = writer.clamp(&(tile[1] * waves.extents()[0] + row), &fused.extents[ROW]);
                    statistics.settle(writer, softmax, &point([(BATCH, &batch), (ROW, &row)]))
                };
                let weights = Vec::from_iter(rows.iter().map(weight));
                running.weigh(writer, self.unit, &weights);
                dtype = fused.entries[products[1].formula].dtype;
            }
            let spare_bytes = spare_bytes.min(writer.code.spare_shared_bytes() as i64);
            let products = vec![(dtype, &running.sums[..])];
            Drain { unit: self.unit, waves, tile, products, spare_bytes }.write(writer, |writer, vectors| {
                for (row, Totals { at, exists, .. }) in &vectors {
                    let statistics = Statistics::load(writer, shared, &(row * 2));
                    match splits {
                        // For an epilogue that needs the row's reductions.
                        1 => _ = statistics.settle(writer, softmax, at),
                        _ => writer.when(*exists, |writer| {
                            statistics.store(writer, writer.scratch(1), &attention.statistics_at(&split, at))
                        }),
                    }
                }
                attention.outlet().take(
                    writer,
                    &split,
                    vectors.into_iter().map(|(_, totals)| totals).collect(),
                );
            });
        });
        attention.after(launch, target, scratch)
    }

    /// The rows of the tile in which this lane has sums.
    fn rows(&self, writer: &Writer<'_>) -> Vec<Expr> {
        let own = self.unit.rows(&writer.lane);
        let firsts = (0..self.waves.units[0]).map(|number| self.waves.line(writer, 0, number));
        firsts.flat_map(|first| own.iter().map(move |row| &first + row)).collect()
    }

    /// Takes a tile through its split's share of the keys.
    fn stream(
        &self,
        writer: &mut Writer<'_>,
        [batch, row, column]: [&Expr; 3],
        split: &Expr,
        long: Option<(LongDepth, Slot)>,
    ) -> Running {
        let Self { attention: Attention { fused, softmax, products, splits }, unit, waves, .. } = *self;
        let [[query, key], [_, value]] = products.map(|product| product.operands);
        let (target, [height, width]) = (writer.code.target(), waves.extents());
        let lanes = waves.lanes(target.wave_width);
        let is_direct = target.copies_asynchronously()
            && is_plain(fused, key, [DEPTH, INNER], unit)
            && is_plain(fused, value, [COLUMN, DEPTH], unit);
        let fitting =
            (STEP_BYTES << u32::from(is_direct)) / ((self.inner + width) * unit.dtype.bytes() as i64);
        let length = power_within(fitting as f64, if unit.matrix.is_some() { 64 } else { 32 })
            .max(unit.depth())
            .max(SIDE);
        let mut keys = fused.extents[DEPTH].clone();
        if let Some(visible) = fused.visible_keys(softmax.logit) {
            let last = visible.at(&point([(ROW, &(row * height + height - 1))]));
            keys = keys.minimum(last.maximum(0));
        }
        let (first, steps) = share_of_steps(&keys.div_ceil(length), split, splits);
        let span = |axis, number: &Expr, length| Span { axis, number: number.clone(), length };
        let inner = span(INNER, &0.into(), self.inner);
        let operand = |formula, side, lines, depth| Operand {
            formula,
            side,
            batch: batch.clone(),
            lines,
            depth,
            is_chained: false,
        };

        let queries = Source::new(
            writer,
            operand(query, Side::Left, span(ROW, row, height), inner.clone()),
            unit,
            lanes,
            1,
        );
        let fetched = queries.fetch(writer, &0.into());
        queries.put(writer, &0.into(), &0.into(), &mut fetched.into_iter());
        let read_queries =
            |writer: &mut Writer<'_>, depth: &Expr| queries.fragments(writer, &waves, [&0.into(), depth]);
        // A matrix instruction's fragments are small enough to keep, and leave their shared memory to the keys.
        let mut kept = Vec::new();
        if unit.matrix.is_some() {
            writer.code.barrier();
            kept.extend(
                (0..self.inner)
                    .step_by(unit.depth() as usize)
                    .map(|depth| read_queries(writer, &depth.into())),
            );
            writer.code.release_shared();
        }
        let weights =
            unit.matrix.is_none().then(|| Slab::new(writer, unit.dtype, [1, height, length], false));
        let rows = Vec::from_iter(
            self.rows(writer).iter().map(|own| writer.clamp(&(row * height + own), &fused.extents[ROW]).0),
        );

        let scoring = Waves { units: [waves.units[0], length / SIDE], ..waves };
        let start = Running::new(writer, unit, waves.units);
        let mut add_steps = |writer: &mut Writer<'_>, first: &Expr, steps: &Expr| {
            let along_keys = span(DEPTH, first, length);
            let operands = vec![
                Operand { is_chained: true, ..operand(key, Side::Right, along_keys.clone(), inner.clone()) },
                operand(value, Side::Right, span(COLUMN, column, width), along_keys),
            ];
            let pipeline = Pipeline::new(writer, operands, unit, lanes, is_direct);
            pipeline.run(writer, steps, start.values(), |writer, [step, copy], carried| {
                let zeros = vec![unit.zeros(writer); (scoring.units[0] * scoring.units[1]) as usize];
                let scores =
                    unit.over_depth(writer, self.inner / unit.depth(), zeros, |writer, round, scores| {
                        let depth = round * unit.depth();
                        let left = round.as_constant().and_then(|round| kept.get(round as usize).cloned());
                        let left = left.unwrap_or_else(|| read_queries(writer, &depth));
                        let right = pipeline.sources[0].fragments(writer, &scoring, [copy, &depth]);
                        unit.multiply_all(writer, [&left, &right], scores);
                    });
                let mut logits = Vec::new();
                for (rows, scores) in rows
                    .chunks(rows.len() / waves.units[0] as usize)
                    .zip(scores.chunks(scoring.units[1] as usize))
                {
                    let first_key = (first + step) * length;
                    logits.extend(scores.iter().zip(0..).map(|(&scores, number)| {
                        self.logits(writer, scores, batch, rows, &first_key, number)
                    }));
                }
                let mut running = start.with_values(carried);
                let exponentials = running.advance(writer, unit, softmax, &logits);
                let chained = self.hand_over(writer, &exponentials, weights.as_ref());
                running.sums =
                    unit.over_depth(writer, length / unit.depth(), running.sums, |writer, round, sums| {
                        let depth = round * unit.depth();
                        let left = |down: i64| match &weights {
                            Some(slab) => unit.fragment(
                                writer,
                                (slab, false),
                                Side::Left,
                                [&0.into(), &waves.line(writer, 0, down), &depth],
                            ),
                            None => chained[down as usize][round.constant_term() as usize].clone(),
                        };
                        let left = Vec::from_iter((0..waves.units[0]).map(left));
                        let right = pipeline.sources[1].fragments(writer, &waves, [copy, &depth]);
                        unit.multiply_all(writer, [&left, &right], sums);
                    });
                running.values()
            })
        };
        let merge = |writer: &mut Writer<'_>, both: [&[Value]; 2]| {
            Running::join(writer, unit, softmax, both.map(|values| start.with_values(values.to_vec())))
                .values()
        };
        start.with_values(match &long {
            Some((long, slot)) => {
                let steps = ([&first, &steps], length);
                long.through_scratch(writer, steps, (slot, start.values()), &merge, &mut add_steps)
            }
            None => add_steps(writer, &first, &steps),
        })
    }

    /// The logits for the scores of one unit along these rows.
    fn logits(
        &self,
        writer: &mut Writer<'_>,
        scores: Value,
        batch: &Expr,
        rows: &[Expr],
        first_key: &Expr,
        number: i64,
    ) -> Value {
        let keys = &self.attention.fused.extents[DEPTH];
        let (scores, mut logits) = (writer.code.elements(scores), Vec::new());
        for run in self.unit.chained_runs(&writer.lane, number) {
            let width = fitting_width(run.elements.len() as i64, keys);
            for (piece, first) in
                scores[run.elements].chunks(width as usize).zip((0..).step_by(width as usize))
            {
                let (chunk, exists) =
                    writer.clamp(&((first_key + &run.column + first) / width), &(keys / width));
                let at = point([(BATCH, batch), (ROW, &rows[run.row]), (DEPTH, &vector_at(&chunk, width))]);
                let scores = writer.code.build(piece);
                let value = self.attention.logits(writer, scores, &at, exists);
                logits.extend((0..width as usize).map(|element| writer.code.extract(value, element)));
            }
        }
        writer.code.build(&logits)
    }

    /// Makes the exponentials the left operand of the second product: as fragments for each unit down, or
    /// without matrix instructions, in a slab.
    fn hand_over(
        &self,
        writer: &mut Writer<'_>,
        exponentials: &[Value],
        slab: Option<&Slab>,
    ) -> Vec<Vec<Fragment>> {
        let rows = exponentials.chunks(exponentials.len() / self.waves.units[0] as usize);
        let Some(slab) = slab else { return rows.map(|row| self.unit.chain(writer, row)).collect() };
        for (row, down) in rows.zip(0..) {
            for (&sums, across) in row.iter().zip(0..) {
                let corner = [0.into(), self.waves.line(writer, 0, down), (across * SIDE).into()];
                self.unit.store(writer, slab, &corner, sums);
            }
        }
        writer.code.barrier();
        Vec::new()
    }
}
