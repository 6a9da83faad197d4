//! Attention for a few queries, as in decoding. It waits for memory and not for arithmetic, so a workgroup
//! takes one query, and has as many keys and values on their way at once as its registers hold.
//!
//! A team of neighbouring lanes shares each key. Each wave keeps a running softmax over its own keys, and
//! the waves' are joined at the end.

use wavefuse_ir::{DType, Expr, ReduceOp, Scalar, Target};

use super::Attention;
use super::running::Statistics;
use crate::formula::{BATCH, COLUMN, DEPTH, INNER, ROW};
use crate::kernel::{Binary, Value};
use crate::schedule::combine::Team;
use crate::schedule::evaluate::point;
use crate::schedule::gemm::outlet::Totals;
use crate::schedule::gemm::slab::cell_elements;
use crate::schedule::gemm::{ENOUGH_WORKGROUPS, share_of_steps};
use crate::schedule::index::{fitting_width, vector_at};
use crate::schedule::long_depth::LongDepth;
use crate::schedule::{Schedule, WORKGROUP_LANES, Writer, power_above, power_below};

/// The vectors of keys that a lane reads in each step, beside as many of values.
const MAX_READS: i64 = 8;

#[derive(Clone, Copy)]
struct Layout {
    /// The elements of a vector of a key, and of a value.
    widths: [i64; 2],
    /// The lanes that share a key.
    team: i64,
    lanes: i64,
    /// The keys that a team takes in each step.
    unroll: i64,
}

pub(super) fn schedule(attention: Attention<'_>, target: &'static Target) -> Schedule {
    let Attention { fused, products: [scores, weighted], .. } = attention;
    let [batch, rows, columns, keys, inner] = &fused.extents;
    let wave = i64::from(target.wave_width);
    let [key_cell, value_cell] =
        [scores, weighted].map(|product| cell_elements(fused.entries[product.operands[1]].dtype));
    let key_width = fitting_width(key_cell, inner);
    let team = power_above(inner.high() / key_width).min(wave);
    // With compute units to spare, two workgroups read the same keys, and half of the values each.
    let has_few_workgroups = (batch * rows).high() <= ENOUGH_WORKGROUPS / 2;
    let value_width = fitting_width(if has_few_workgroups { value_cell / 2 } else { value_cell }, columns);
    let is_light =
        fused.instructions(&[scores.operands[1], weighted.operands[1], attention.softmax.logit]) <= 32;
    let pieces = (inner.high() / key_width + team - 1) / team;
    let most_unrolled = power_below(if is_light { MAX_READS } else { 2 } / pieces.max(1));
    let most_lanes = if has_few_workgroups { 2 * WORKGROUP_LANES } else { WORKGROUP_LANES };
    let sharers = power_above(keys.high().min(1 << 20)) * team;
    let lanes = sharers.clamp(wave, most_lanes);
    let unroll = (sharers / lanes).clamp(1, most_unrolled);
    let layout = Layout { widths: [key_width, value_width], team, lanes, unroll };
    let tiles = columns.div_ceil(team * value_width);
    attention.splitting(&(batch * rows * &tiles), 256, |attention| {
        let writer = Writer::new(fused, target, lanes, &attention.scratch());
        let grid = [batch, &attention.splits.into(), &tiles, rows];
        let launch = writer.launch(grid, |writer, [batch, split, tile, row]| {
            let part = layout.stream(writer, &attention, [&batch, &row, &tile], &split);
            layout.join_waves(writer, &attention, part, [&batch, &row, &tile], &split);
        });
        attention.after(launch, target, attention.scratch())
    })
}

impl Layout {
    /// The statistics of this wave's keys, and its sums for this lane's vector of columns.
    fn stream(
        &self,
        writer: &mut Writer<'_>,
        attention: &Attention<'_>,
        [batch, row, tile]: [&Expr; 3],
        split: &Expr,
    ) -> (Statistics, Value) {
        let Self { widths: [key_width, value_width], team, lanes, unroll } = *self;
        let (extents, [[query, key], [_, value]]) =
            (&attention.fused.extents, attention.products.map(|product| product.operands));
        let mut sharers = Team::new(team, 1, lanes);
        let mut teams = Team::new(i64::from(writer.code.target().wave_width) / team, team, lanes);
        let (member, number) = (sharers.member(&writer.lane), sharers.number(&writer.lane));
        let (column, _) = writer.clamp(&(tile * team + &member), &(&extents[COLUMN] / value_width));
        let vectors = &extents[INNER] / key_width;
        let pieces = (0..vectors.high()).step_by(team as usize);
        let pieces = Vec::from_iter(pieces.map(|first| writer.clamp(&(&member + first), &vectors)));
        let at = |key: &Expr, piece: &Expr| {
            let (column, inner) = (vector_at(&column, value_width), vector_at(piece, key_width));
            point([(BATCH, batch), (ROW, row), (COLUMN, &column), (DEPTH, key), (INNER, &inner)])
        };
        let (first, steps) =
            share_of_steps(&extents[DEPTH].div_ceil(lanes / team * unroll), split, attention.splits);
        if steps.high() > 1 {
            pieces.iter().for_each(|(piece, _)| _ = writer.value(query, &at(&0.into(), piece)));
        }

        let zero = writer.constant(Scalar::zero(DType::F32), 1);
        let start = Statistics::empty(writer);
        let start = vec![start.peak, start.total, writer.code.splat(zero, value_width as usize)];
        let mut add_steps = |writer: &mut Writer<'_>, first: &Expr, steps: &Expr| {
            writer.repeat(steps, start.clone(), |writer, step, carried| {
                let position = |turn: i64| ((first + &step) * unroll + turn) * (lanes / team) + &number;
                let keys =
                    Vec::from_iter((0..unroll).map(|turn| writer.clamp(&position(turn), &extents[DEPTH])));
                for (position, _) in &keys {
                    pieces.iter().for_each(|(piece, _)| writer.request(&[key], &at(position, piece)));
                    writer.request(&[attention.softmax.logit], &at(position, &0.into()));
                }
                keys.iter().for_each(|(position, _)| writer.request(&[value], &at(position, &0.into())));
                let mut logits = Vec::new();
                for (position, exists) in &keys {
                    let score = pieces.iter().fold(zero, |score, (piece, counts)| {
                        let factors = [query, key].map(|operand| writer.value(operand, &at(position, piece)));
                        let added = writer.add_products(score, factors, key_width);
                        counts.map_or(added, |counts| writer.code.select(counts, added, score))
                    });
                    let score = sharers.combine(writer, ReduceOp::Sum, score);
                    logits.push(attention.logits(writer, score, &at(position, &0.into()), *exists));
                }
                let mut statistics = Statistics { peak: carried[0], total: carried[1] };
                let masks = Vec::from_iter((0..teams.lanes.ilog2()).map(|bit| (team as u32) << bit));
                let (decay, weights) = statistics.advance(writer, attention.softmax, &logits, &masks);
                let mut sums = writer.code.binary(Binary::Mul, carried[2], decay);
                for ((position, exists), weight) in keys.iter().zip(weights) {
                    let values = writer.value(value, &at(position, &0.into()));
                    let added = writer.code.multiply_add(weight, values, sums);
                    // Its weight is 0, but the last key's value, which it has read, may be infinite.
                    sums = exists.map_or(added, |exists| writer.code.select(exists, added, sums));
                }
                vec![statistics.peak, statistics.total, sums]
            })
        };
        let merge = |writer: &mut Writer<'_>, both: [&[Value]; 2]| {
            let parts = both.map(|part| (Statistics { peak: part[0], total: part[1] }, part[2]));
            let (statistics, sums) = Statistics::join(writer, attention.softmax, &parts);
            vec![statistics.peak, statistics.total, sums]
        };
        let end = match LongDepth::of(attention.fused) {
            Some(long) => {
                long.in_registers(writer, ([&first, &steps], unroll), start.clone(), &merge, &mut add_steps)
            }
            None => add_steps(writer, &first, &steps),
        };
        let totals = teams.combine_each(writer, &[(ReduceOp::Sum, end[1]), (ReduceOp::Sum, end[2])]);
        (Statistics { peak: end[0], total: totals[0] }, totals[1])
    }

    /// Hands each wave's part over in shared memory, to one lane for each column.
    fn join_waves(
        &self,
        writer: &mut Writer<'_>,
        attention: &Attention<'_>,
        (statistics, sums): (Statistics, Value),
        [batch, row, tile]: [&Expr; 3],
        split: &Expr,
    ) {
        let Self { widths: [_, width], team, lanes, .. } = *self;
        let (wave_width, lane) = (i64::from(writer.code.target().wave_width), writer.lane.clone());
        let (waves, span) = (lanes / wave_width, team * width);
        let [all_statistics, all_sums] =
            [2, span].map(|each| writer.code.shared(DType::F32, (waves * each) as usize));
        let (wave, member) = (&lane / wave_width, &lane % wave_width);
        let [is_first, is_in_first_team] = [1, team].map(|count| writer.is_below(&member, &count.into()));
        writer.when(is_first, |writer| statistics.store(writer, all_statistics, &(&wave * 2)));
        writer.when(is_in_first_team, |writer| {
            writer.store(all_sums, &(&wave * span + vector_at(&(&lane % team), width)), sums)
        });
        writer.code.barrier();

        let each = (span / lanes).max(1);
        let columns = &attention.fused.extents[COLUMN] / each;
        let own = &lane % (span / each);
        let (column, exists) = writer.clamp(&(tile * (span / each) + &own), &columns);
        let is_own = writer.is_below(&lane, &(span / each).into());
        let writes = writer.both(exists, is_own);
        writer.when(writes, |writer| {
            let part = |wave: i64| {
                let sums = writer.load(all_sums, &(vector_at(&own, each) + wave * span));
                (Statistics::load(writer, all_statistics, &(wave * 2).into()), sums)
            };
            let parts = Vec::from_iter((0..waves).map(part));
            let (statistics, sums) = Statistics::join(writer, attention.softmax, &parts);
            let at = point([(BATCH, batch), (ROW, row), (COLUMN, &vector_at(&column, each))]);
            if attention.splits == 1 {
                return attention.finish(writer, (statistics, sums), at);
            }
            let is_first = writer.is_below(&column, &1.into());
            writer.when(is_first, |writer| {
                statistics.store(writer, writer.scratch(1), &attention.statistics_at(split, &at))
            });
            attention.outlet().take(writer, split, vec![Totals { at, exists: None, values: vec![sums] }]);
        });
    }
}
