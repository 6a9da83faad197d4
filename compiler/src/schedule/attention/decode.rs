//! Decode attention: the form for a few queries, as when a language model generates a token.
//!
//! It waits for memory and not for arithmetic, so it has no tiles and no MMAs. A workgroup takes one query, and has as
//! many keys and values on their way at once as its registers hold. A [team](Team) of neighbouring lanes shares each
//! key. For a head of 64 f16, this is the lane that reads each vector of the keys, and likewise of the values:
//!
//! ```text
//!            head dimension →
//!   key 0     0  1  2  3  4  5  6  7    team 0  ╮
//!   key 1     8  9 10 11 12 13 14 15    team 1  │ wave 0
//!    ...                                        ╯
//! ```
//!
//! A team adds up its key's score by shuffles. Each wave keeps an [online softmax](super::online_softmax) over the keys
//! of its teams. At the end the teams of a wave add their sums, and the waves join theirs through shared memory.

use wavefuse_ir::{DType, Expr, ReduceOp, Scalar, Target};

use super::online_softmax::Statistics;
use super::split_kv::Splits;
use super::{Attention, masked_unless};
use crate::formula::{BATCH, COLUMN, DEPTH, FormulaId, INNER, ROW};
use crate::kernel::{Binary, Value};
use crate::schedule::combine::Team;
use crate::schedule::evaluate::point;
use crate::schedule::gemm::output::ResultVector;
use crate::schedule::index::{fitting_width, full_vector, vector_at};
use crate::schedule::long_depth::LongDepth;
use crate::schedule::{Schedule, WORKGROUP_LANES, Writer, power_above, power_below};

/// The vectors of keys that a lane reads in each step, beside as many of values.
const KEY_LOADS: i64 = 8;
/// The same where the work on a key, a value and a logit takes more than so many instructions, and their registers.
const HEAVY_KEY_LOADS: i64 = 2;
const MAX_LIGHT_INSTRUCTIONS: usize = 32;
/// More keys than this change no choice, and the bound of a symbolic number would overflow.
const MANY_KEYS: i64 = 1 << 20;

/// How decode attention is shared among lanes.
#[derive(Clone, Copy)]
struct DecodeConfig {
    /// The elements in a vector of a key, and in one of a value.
    key_width: i64,
    value_width: i64,
    /// The lanes that share a key. Each has one vector of the output's columns.
    team_lanes: i64,
    workgroup_lanes: i64,
    /// The keys that a team takes in each step.
    unroll: i64,
}

pub(super) fn schedule(attention: &Attention<'_>, target: &'static Target) -> Schedule {
    let (fused, config) = (attention.fused, DecodeConfig::new(attention, target));
    let [batch, rows, columns, ..] = &fused.extents;
    let column_tiles = columns.div_ceil(config.columns());
    let splits = Splits::to_fill(attention, &(batch * rows * &column_tiles), target);
    let scratch = splits.scratch(attention);
    let mut writer = Writer::new(fused, target, config.workgroup_lanes, &scratch);
    writer.keep_loads_together(2);
    if rows.high() == 1 && column_tiles.high() == 1 {
        attention.mark_cache_non_temporal(&mut writer);
    }
    let launch =
        writer.launch([batch, &splits.count, &column_tiles, rows], |writer, [batch, split, tile, row]| {
            let of_wave = config.main_loop(writer, attention, [&batch, &row, &tile], (&splits, &split));
            config.join_waves(writer, attention, of_wave, [&batch, &row, &tile], (&splits, &split));
        });
    let launches = [launch].into_iter().chain(splits.join(attention, target, &scratch)).collect();
    Schedule::Launches { launches, scratch }
}

impl DecodeConfig {
    fn new(attention: &Attention<'_>, target: &Target) -> Self {
        let (fused, wave) = (attention.fused, i64::from(target.wave_width));
        let [batch, rows, columns, keys, inner] = &fused.extents;
        let [key, value] = attention.keys_and_values();
        let [full_key, full_value] = [key, value].map(|operand| full_vector(fused.entries[operand].dtype));
        let key_width = fitting_width(full_key, inner);
        let key_vectors = inner.high() / key_width;
        let team_lanes = power_above(key_vectors).min(wave);

        // With compute units to spare, two large workgroups read the same keys, and half of the values each.
        let has_few_workgroups = (batch * rows).high() <= target.compute_units().high() / 2;
        let value_width =
            fitting_width(if has_few_workgroups { full_value / 2 } else { full_value }, columns);
        let most_lanes = if has_few_workgroups { 2 * WORKGROUP_LANES } else { WORKGROUP_LANES };

        let is_light =
            fused.instructions(&[&[key, value], &of_logit(attention)[..]].concat()) <= MAX_LIGHT_INSTRUCTIONS;
        let loads = if is_light { KEY_LOADS } else { HEAVY_KEY_LOADS };
        let loads_per_key = ((key_vectors + team_lanes - 1) / team_lanes).max(1);
        // A team for every key would take so many lanes. What a workgroup lacks of them, unrolling makes up for.
        let lanes_for_all = power_above(keys.high().min(MANY_KEYS)) * team_lanes;
        let workgroup_lanes = lanes_for_all.clamp(wave, most_lanes);
        let unroll = (lanes_for_all / workgroup_lanes).clamp(1, power_below(loads / loads_per_key));
        Self { key_width, value_width, team_lanes, workgroup_lanes, unroll }
    }

    /// The columns of the output that one workgroup has.
    fn columns(&self) -> i64 {
        self.team_lanes * self.value_width
    }

    /// Goes through a split's share of the keys. Gives the statistics of this wave's keys, and its weighted sum of
    /// their values in this lane's vector of columns.
    fn main_loop(
        &self,
        writer: &mut Writer<'_>,
        attention: &Attention<'_>,
        [batch, row, tile]: [&Expr; 3],
        (splits, split): (&Splits, &Expr),
    ) -> (Statistics, Value) {
        let Self { key_width, value_width, team_lanes, workgroup_lanes, unroll } = *self;
        let (extents, [[query, key], [_, value]]) =
            (&attention.fused.extents, attention.gemms.map(|gemm| gemm.operands));
        let teams = workgroup_lanes / team_lanes;
        let mut team = Team::new(team_lanes, 1, workgroup_lanes);
        // The lanes of a wave that have the same columns, one from each of its teams.
        let teams_in_wave = i64::from(writer.code.target().wave_width) / team_lanes;
        let mut same_columns = Team::new(teams_in_wave, team_lanes, workgroup_lanes);
        let (member, own_team) = (team.member(&writer.lane), team.number(&writer.lane));
        let (column, _) = writer.clamp(&(tile * team_lanes + &member), &(&extents[COLUMN] / value_width));
        // This lane's vectors of the head dimension, each with the condition that it exists.
        let key_vectors = &extents[INNER] / key_width;
        let firsts = (0..key_vectors.high()).step_by(team_lanes as usize);
        let own_vectors = Vec::from_iter(firsts.map(|first| writer.clamp(&(&member + first), &key_vectors)));
        let at = |key: &Expr, vector: &Expr| {
            let (column, inner) = (vector_at(&column, value_width), vector_at(vector, key_width));
            point([(BATCH, batch), (ROW, row), (COLUMN, &column), (DEPTH, key), (INNER, &inner)])
        };
        let live = attention.positions.of_row(batch, row);
        let (first, steps) = splits.steps(writer, split, &live, teams * unroll);
        if steps.high() > 1 {
            // The evaluator remembers the query, so it is read here once and not in every step.
            for (vector, _) in &own_vectors {
                writer.value(query, &at(&0.into(), vector));
            }
        }

        let zero = writer.constant(Scalar::zero(DType::F32), 1);
        let start = Statistics::empty(writer).carried(writer.code.splat(zero, value_width as usize));
        let mut add_steps = |writer: &mut Writer<'_>, first: &Expr, steps: &Expr| {
            writer.repeat(steps, start.clone(), |writer, step, before| {
                let position = |turn: i64| ((first + &step) * unroll + turn) * teams + &own_team;
                let keys =
                    Vec::from_iter((0..unroll).map(|turn| writer.clamp(&position(turn), &extents[DEPTH])));
                // All loads of the step start before any is waited for.
                for (position, _) in &keys {
                    for (vector, _) in &own_vectors {
                        writer.request(&[key], &at(position, vector));
                    }
                    writer.request(&of_logit(attention), &at(position, &0.into()));
                }
                for (position, _) in &keys {
                    writer.request(&[value], &at(position, &0.into()));
                }

                let mut logits = Vec::new();
                for (position, exists) in &keys {
                    let mut score = zero;
                    for (vector, has_vector) in &own_vectors {
                        let factors =
                            [query, key].map(|operand| writer.value(operand, &at(position, vector)));
                        let added = writer.dot_accumulate(score, factors, key_width);
                        score = has_vector
                            .map_or(added, |has_vector| writer.code.select(has_vector, added, score));
                    }
                    let score = team.combine(writer, ReduceOp::Sum, score);
                    let masks = (attention.softmax.logit, &attention.softmax.tests[..]);
                    let logit = attention.logits(writer, masks, score, &at(position, &0.into()));
                    logits.push(masked_unless(writer, *exists, logit));
                }

                let (mut statistics, sums) = Statistics::from_carried(&before);
                let masks = Vec::from_iter((0..teams_in_wave.ilog2()).map(|bit| (team_lanes as u32) << bit));
                let (correction, weights) = statistics.update(writer, attention.softmax, &logits, &masks);
                let mut sums = writer.code.binary(Binary::Mul, sums, correction);
                for ((position, exists), weight) in keys.iter().zip(weights) {
                    let values = writer.value(value, &at(position, &0.into()));
                    let added = writer.code.multiply_add(weight, values, sums);
                    // A key past the end has a weight of 0, but it read the last key's value, which may be infinite.
                    sums = exists.map_or(added, |exists| writer.code.select(exists, added, sums));
                }
                statistics.carried(sums)
            })
        };
        let merge = |writer: &mut Writer<'_>, both: [&[Value]; 2]| {
            let (statistics, sums) =
                Statistics::join(writer, attention.softmax, &both.map(Statistics::from_carried));
            statistics.carried(sums)
        };
        let (Statistics { max, sum }, sums) =
            Statistics::from_carried(&match LongDepth::of(attention.fused) {
                Some(long) => long.in_registers(
                    writer,
                    ([&first, &steps], unroll),
                    start.clone(),
                    &merge,
                    &mut add_steps,
                ),
                None => add_steps(writer, &first, &steps),
            });
        let totals = same_columns.combine_each(writer, &[(ReduceOp::Sum, sum), (ReduceOp::Sum, sums)]);
        (Statistics { max, sum: totals[0] }, totals[1])
    }

    /// Each wave leaves its statistics and sums in shared memory. Then one lane for each column, or each few, joins
    /// them and stores the result.
    fn join_waves(
        &self,
        writer: &mut Writer<'_>,
        attention: &Attention<'_>,
        (statistics, sums): (Statistics, Value),
        [batch, row, tile]: [&Expr; 3],
        (splits, split): (&Splits, &Expr),
    ) {
        let Self { value_width, team_lanes, workgroup_lanes, .. } = *self;
        let (wave_width, lane) = (i64::from(writer.code.target().wave_width), writer.lane.clone());
        let (waves, columns) = (workgroup_lanes / wave_width, self.columns());
        let [all_statistics, all_sums] =
            [Statistics::WORDS, columns].map(|each| writer.code.shared(DType::F32, (waves * each) as usize));
        let (wave, in_wave) = (&lane / wave_width, &lane % wave_width);
        let [is_first, is_in_first_team] =
            [1, team_lanes].map(|count| writer.is_below(&in_wave, &count.into()));
        writer
            .when(is_first, |writer| statistics.store(writer, all_statistics, &(&wave * Statistics::WORDS)));
        writer.when(is_in_first_team, |writer| {
            writer.store(all_sums, &(&wave * columns + vector_at(&(&lane % team_lanes), value_width)), sums)
        });
        writer.code.barrier();

        let width = (columns / workgroup_lanes).max(1);
        let vectors = columns / width;
        let own = &lane % vectors;
        let (vector, exists) =
            writer.clamp(&(tile * vectors + &own), &(&attention.fused.extents[COLUMN] / width));
        let has_vector = writer.is_below(&lane, &vectors.into());
        let writes = writer.both(exists, has_vector);
        writer.when(writes, |writer| {
            let mut parts = Vec::new();
            for wave in 0..waves {
                let sums = writer.load(all_sums, &(vector_at(&own, width) + wave * columns));
                parts.push((
                    Statistics::load(writer, all_statistics, &(wave * Statistics::WORDS).into()),
                    sums,
                ));
            }
            let (statistics, sums) = Statistics::join(writer, attention.softmax, &parts);
            let at = point([(BATCH, batch), (ROW, row), (COLUMN, &vector_at(&vector, width))]);
            splits.branch(writer, |writer, is_split| {
                if is_split {
                    let vector = ResultVector { at: at.clone(), exists: None, sums: vec![sums] };
                    splits.store_sums(writer, attention, split, &vector);
                    splits.store_statistics(writer, attention, split, (statistics, &at));
                } else {
                    attention.finish(writer, (statistics, sums), at.clone());
                }
            });
        });
    }
}

/// The formulas that turn a score into a logit.
fn of_logit(attention: &Attention<'_>) -> Vec<FormulaId> {
    attention.softmax.tests.iter().map(|test| test.formula).chain([attention.softmax.logit]).collect()
}
