//! Sorts rows on chip with a bitonic network, or keeps only their first few records.
//!
//! A team of lanes takes a row. Each lane sorts a *run* of records in its registers. Then each *level* merges the
//! sorted runs of two groups of lanes, until the team's runs are in order one after another:
//!
//! ```text
//! lane        0    1    2    3
//! level 0     └────┘    └────┘     each lane meets its mirror image, and keeps the lesser or the greater records
//! level 1     │    └────┘    │     the same for pairs of lanes,
//!             └──────────────┘
//!             └────┘    └────┘     and then lanes half as far apart meet
//! ```
//!
//! After each level a lane's run is bitonic (it rises and then falls, or the reverse), which takes few steps to sort.
//! The levels are a loop, so one small kernel serves teams of every size.
//!
//! If no more than a run is wanted, the network is *truncated*: a merge keeps only the lesser run. A lane can then
//! take any number of records, one batch after another.

use wavefuse_ir::{Expr, TensorType};

use super::record::{Packing, Record, Records, precedes, select};
use super::rows::{Rows, Write};
use super::runs::{least_in_order, lesser_run, sort_bitonic};
use crate::kernel::{KernelBuilder, Value};
use crate::schedule::words::bits_reached;
use crate::schedule::{Launch, WORKGROUP_LANES, Writer, power_above, power_below};

/// The largest team. Its records fill the 64 KiB of shared memory that every chip has.
const MAX_TEAM_LANES: i64 = 512;
/// Small workgroups spread a few short rows over more compute units.
const MIN_WORKGROUP_LANES: i64 = 128;
/// With shorter runs, nearly every step would be an exchange between lanes.
const MIN_RUN: i64 = 4;
/// The lanes that keep a compute unit busy. Where there are fewer, it pays to give each lane less.
const BUSY_LANES: i64 = 512;
/// So many lanes side by side read a whole cache line.
const COALESCED_LANES: i64 = 8;
/// The records that a lane of a truncated network loads at once, unless its run is longer.
const BATCH: i64 = 8;
/// From this length on, a lane has so many batches that their waits for memory decide the time, and it loads all it can.
const MIN_LENGTH_FOR_LONG_BATCH: i64 = 1 << 13;

/// The longest of these rows that a network sorts whole. One kernel for rows of any length has a usual workgroup.
pub fn capacity(packing: Packing, length: &Expr) -> i64 {
    let run = packing.most_in_a_lane();
    if length.high() <= MAX_TEAM_LANES * run { MAX_TEAM_LANES * run } else { WORKGROUP_LANES * run }
}

/// Whether the network for the first `kept` records of each row is truncated.
pub fn truncates(packing: Packing, kept: &Expr) -> bool {
    kept.high() <= packing.most_in_a_lane()
}

/// The kernel that writes the first `kept` records of each row. Unless it [`truncates`], the rows' length is proved to
/// be within the [`capacity`].
pub fn kernel(rows: &Rows<'_>, kept: &Expr, write: Write<'_>, scratch: &[TensorType]) -> Launch {
    let network = Network::new(rows, kept);
    let Network { run, lanes, ref team_lanes, .. } = network;
    let teams = Expr::from(lanes) / team_lanes;
    let workgroups = rows.count.div_ceil(&teams) * kept.minimum(1);
    rows.writer(lanes, scratch).launch([&workgroups], |writer, [workgroup]| {
        let shared = rows.packing.in_shared(writer, lanes * run);
        let [lane, levels] = [writer.lane.clone(), network.levels.clone()].map(|expr| writer.word(expr));
        let team = writer.code.compute([lane, levels], |[lane, levels]| lane >> levels);
        let member =
            writer.code.compute([lane, team, levels], |[lane, team, levels]| lane - (team << levels));
        let (team, member) = (writer.bind(team, &teams), writer.bind(member, team_lanes));
        let first_row = writer.named(&(workgroup * &teams), &rows.count);
        let (row, _) = writer.clamp(&(&first_row + team), &rows.count);

        let own = network.sorted_run(writer, rows, &row, &member);
        let merged = writer.repeat(&network.levels, own.concat(), |writer, level, own| {
            network.merge_level(writer, &shared, &level, own)
        });

        // The records go through shared memory, so that neighbouring lanes write neighbouring outputs. Each lane's
        // run is rotated there, or all lanes would store to the same bank.
        let slot = |lane: &Expr, item: &Expr| lane * run + (item + lane) % run;
        if network.spans_waves(writer) {
            writer.code.barrier();
        }
        for (item, record) in (0_i64..).zip(network.split(&merged)) {
            shared.store(writer, &slot(&writer.lane.clone(), &item.into()), &record);
        }
        writer.code.barrier();
        let outputs = ((&rows.count - &first_row).minimum(&teams) * kept).minimum(lanes * run);
        let outputs = writer.named(&outputs, &(lanes * run + 1).into());
        let kept = kept.minimum(lanes * run);
        let first = [&writer.lane / &kept, &writer.lane % &kept].map(|part| writer.word(part));
        writer.repeat(&(outputs - &writer.lane).div_ceil(lanes), first.into(), |writer, _, output| {
            let (team, place) = (writer.bind(output[0], &teams), writer.bind(output[1], &kept));
            let holder = writer.named(&(&team * team_lanes + &place / run), &lanes.into());
            let record = shared.load(writer, &slot(&holder, &(&place % run)));
            let row = writer.named(&(&first_row + team), &rows.count);
            write(writer, &row, &place, &record);
            step_through_rows(writer, [output[0], output[1]], lanes, &kept).into()
        });
    })
}

/// The row and the place that lie so many `steps` after these, in rows of a `length`. This spares a division.
fn step_through_rows(
    writer: &mut Writer<'_>,
    [row, place]: [Value; 2],
    steps: i64,
    length: &Expr,
) -> [Value; 2] {
    let [rows, places, length] = [Expr::from(steps) / length, Expr::from(steps) % length, length.clone()]
        .map(|expr| writer.word(expr));
    let code = &mut writer.code;
    let place = code.compute([place, places], |[place, places]| place + places);
    let wraps = code.compute([place, length], |[place, length]| !place.below(length));
    [
        code.compute([row, rows, wraps], |[row, rows, wraps]| row + rows.unless(wraps, rows + 1)),
        code.compute([place, length, wraps], |[place, length, wraps]| place.unless(wraps, place - length)),
    ]
}

struct Network {
    parts: usize,
    is_truncated: bool,
    run: i64,
    /// The records that a lane loads at once, a multiple of the run.
    batch: i64,
    /// The logarithm of `team_lanes`.
    levels: Expr,
    team_lanes: Expr,
    /// Those of a workgroup.
    lanes: i64,
}

impl Network {
    fn new(rows: &Rows<'_>, kept: &Expr) -> Self {
        let (longest, most) = (power_above(rows.length.high()), rows.packing.most_in_a_lane());
        let busy_lanes = rows.target.compute_units().high() * BUSY_LANES;
        let is_truncated = truncates(rows.packing, kept);
        let (run, batch, last_member) = if is_truncated {
            let run = power_above(kept.high());
            let batch = run.max(if longest < MIN_LENGTH_FOR_LONG_BATCH { BATCH.min(longest) } else { most });
            // A level costs about as much as a batch does, so a team is only as large as the chip needs.
            let wanted =
                (Expr::from(busy_lanes) / &rows.count).maximum(COALESCED_LANES).minimum(WORKGROUP_LANES);
            (run, batch, rows.length.div_ceil(batch).minimum(wanted) - 1)
        } else {
            let for_each_lane = power_below(rows.count.high().saturating_mul(longest) / busy_lanes);
            let run = for_each_lane.max(MIN_RUN).max(longest / MAX_TEAM_LANES).min(most).min(longest);
            (run, run, rows.length.div_ceil(run) - 1)
        };
        let has_level = Vec::from_iter(bits_reached(&last_member.maximum(0)));
        let team_lanes =
            has_level.iter().zip(0..).map(|(has, level)| has * (1_i64 << level)).sum::<Expr>() + 1;
        let (levels, lanes) = (has_level.into_iter().sum(), team_lanes.high().max(MIN_WORKGROUP_LANES));
        Self { parts: rows.packing.dtypes().len(), is_truncated, run, batch, levels, team_lanes, lanes }
    }

    fn spans_waves(&self, writer: &Writer<'_>) -> bool {
        self.team_lanes.high() > writer.wave_width()
    }

    fn split(&self, values: &[Value]) -> Vec<Record> {
        values.chunks(self.parts).map(Vec::from).collect()
    }

    /// The least records of those that this member takes, in order. Which ones it takes does not matter, so
    /// neighbouring members take neighbouring vectors.
    fn sorted_run(&self, writer: &mut Writer<'_>, rows: &Rows<'_>, row: &Expr, member: &Expr) -> Vec<Record> {
        let width = rows.width.min(self.batch);
        let (vectors, run) = (self.batch / width, self.run as usize);
        let least_of = |writer: &mut Writer<'_>, first: &Expr, stride: &Expr| {
            let numbers = Vec::from_iter((0..vectors).map(|vector| first + stride * vector));
            let records = rows.records(writer, row, &numbers, width);
            least_in_order(&mut writer.code, records, run)
        };
        let span = &self.team_lanes * vectors;
        let full_batches = match self.is_truncated {
            true => (&rows.length - 1).maximum(0) / (&self.team_lanes * self.batch),
            false => 0.into(),
        };
        // With a variable for a symbolic team's lanes, no multiple of them needs an argument of its own.
        let team_lanes = match self.team_lanes.as_constant() {
            Some(lanes) => lanes.into(),
            None => writer.named(&self.team_lanes, &(self.lanes + 1).into()),
        };
        let last = least_of(writer, &(&full_batches * &span + member), &team_lanes);

        // The batches before the last need no check of the row's end. A team that has any is no smaller than a group of
        // coalesced lanes, so its loads can be a constant distance apart, whatever its size.
        let group = self.team_lanes.as_constant().unwrap_or(COALESCED_LANES);
        let in_batch = member / group * (group * vectors) + member % group;
        let least = writer.repeat(&full_batches, last.concat(), |writer, number, least| {
            let first =
                writer.named(&(number * &span + in_batch), &(&rows.length / width - group * (vectors - 1)));
            let more = least_of(writer, &first, &group.into());
            lesser_run(&mut writer.code, &self.split(&least), &more).concat()
        });
        self.split(&least)
    }

    /// Merges the runs of each two groups of `2^level` lanes.
    fn merge_level(
        &self,
        writer: &mut Writer<'_>,
        shared: &Records,
        level: &Expr,
        own: Vec<Value>,
    ) -> Vec<Value> {
        let level_word = writer.word(level);
        let group = writer.code.compute([level_word], |[level]| level.like(1) << level);
        let mut own = self.meet(writer, shared, group, true, own);
        if !self.is_truncated {
            own = writer.repeat(level, own, |writer, step, own| {
                let step = writer.word(step);
                let distance = writer.code.compute([group, step], |[group, step]| group >> (step + 1));
                self.meet(writer, shared, distance, false, own)
            });
        }
        let mut records = self.split(&own);
        sort_bitonic(&mut writer.code, &mut records);
        records.concat()
    }

    /// Each lane compares its records with those of the lane `distance` away, or with those of its mirror image in a
    /// group of twice that many lanes, backwards. Of each pair, the earlier lane keeps the lesser.
    fn meet(
        &self,
        writer: &mut Writer<'_>,
        shared: &Records,
        distance: Value,
        is_mirrored: bool,
        own: Vec<Value>,
    ) -> Vec<Value> {
        let (lane, wave) = (writer.word(writer.lane.clone()), writer.wave_width());
        let partner = writer.code.compute([lane, distance], |[lane, distance]| {
            if is_mirrored { lane ^ (distance * 2 - 1) } else { lane ^ distance }
        });
        let is_later = writer.code.compute([lane, distance], |[lane, distance]| (lane & distance).differs(0));
        let keep = |code: &mut KernelBuilder, own: &[Value], mut others: Vec<Record>| -> Vec<Value> {
            if is_mirrored {
                others.reverse();
            }
            let kept = |(own, other): (Record, Record)| {
                let mut swaps = precedes(code, &other, &own);
                if !self.is_truncated {
                    swaps = code.compute([swaps, is_later], |[is_less, is_later]| is_less ^ is_later);
                }
                select(code, swaps, &other, &own)
            };
            self.split(own).into_iter().zip(others).flat_map(kept).collect()
        };
        let by_shuffles = |code: &mut KernelBuilder, own: &[Value]| {
            let others = Vec::from_iter(own.iter().map(|&part| code.shuffle(part, partner)));
            keep(code, own, self.split(&others))
        };
        if !self.spans_waves(writer) {
            return by_shuffles(&mut writer.code, &own);
        }

        let is_near = writer.code.compute([distance], |[distance]| distance.below(wave));
        writer.code.begin_if();
        let kept = by_shuffles(&mut writer.code, &own);
        let own = writer.code.end_if(is_near, &Vec::from_iter(kept.into_iter().zip(own)));

        let is_far = writer.code.compute([is_near], |[is_near]| !is_near);
        writer.code.begin_if();
        writer.code.barrier();
        for (item, record) in (0_i64..).zip(self.split(&own)) {
            shared.store(writer, &(&writer.lane + item * self.lanes), &record);
        }
        writer.code.barrier();
        let partner = writer.bind(partner, &self.lanes.into());
        let others = (0..self.run).map(|item| shared.load(writer, &(&partner + item * self.lanes))).collect();
        let kept = keep(&mut writer.code, &own, others);
        writer.code.end_if(is_far, &Vec::from_iter(kept.into_iter().zip(own)))
    }
}
