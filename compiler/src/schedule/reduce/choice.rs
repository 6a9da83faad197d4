//! Chooses the form of a reduction from its sizes: held, streamed by small or large teams, deep or split.

use wavefuse_ir::{DType, Expr, Target};

use super::config::{MAX_LANES, ReduceConfig, enough_lanes};
use super::held::HeldForm;
use super::partial::Reduction;
use super::streaming::MIN_SMALL_TEAM_LANES;
use super::sub_rows::SubRows;
use super::{kernel, split};
use crate::formula::{COLUMN, Fused, ROW};
use crate::schedule::long_depth::F32_BLOCK_DEPTH;
use crate::schedule::{Launch, Schedule, WORKGROUP_LANES, vector_width};

/// A streamed row of symbolic length up to this gets one wave, and a longer one a workgroup.
const SHORT_ROW: i64 = 1024;
/// Where memory runs across rows of symbolic length up to this, each has a lane to itself.
const SHORT_ROW_ACROSS: i64 = 16;
/// A longer row that is read twice gets the largest workgroup, so that fewer rows share the cache meanwhile.
pub const LONG_ROW: i64 = 1 << 14;
/// Each round of a GPU's loop waits for memory once. Rows are split if there are few workgroups and these would take
/// so many rounds, which is longer than another launch takes. A part has enough rounds to make up for its partials.
const MIN_ROUNDS_TO_SPLIT: i64 = 8;
const MIN_ROUNDS_IN_PART: i64 = 2;
/// The same for the CPU, in elements.
const CPU_MIN_ELEMENTS_TO_SPLIT: i64 = 1 << 17;
const CPU_MIN_ELEMENTS_IN_PART: i64 = 1 << 14;
/// Splitting aims at so many workgroups for each compute unit, if its registers hold them, and starts at half that.
pub const WORKGROUPS_FOR_EACH_UNIT: i64 = 4;
/// Memory can be kept busy while one compute unit in so many has no workgroup.
const IDLE_UNITS_ONE_IN: i64 = 6;
/// It bounds the scratch, and the time that joining takes.
const MAX_PARTS: i64 = 1024;
/// Rows are also split when a GPU's lane would add more terms in f32, as equal ones could then end 1e-4 off.
const MAX_TERMS_IN_LANE: i64 = 2 * F32_BLOCK_DEPTH;
/// The least and the most vectors in a row that a small team streams.
const SMALL_TEAM_ROW_VECTORS: [i64; 2] = [33, 768];
/// The team for a block of short rows. Each lane has work for all rows of the block, so few lanes are enough.
const SHORT_BLOCK_LANES: i64 = 8;
/// The most rows in such a block, and in that of a team of one lane, which loads each row's own values uncoalesced.
const SHORT_BLOCK_ROWS: i64 = 4;
const LONE_BLOCK_ROWS: i64 = 2;

/// What a candidate decides. All else follows from the sizes.
#[derive(Clone, Copy)]
pub struct Choice {
    /// Whether rows are held where they fit, if that is not left to the rule.
    pub holds: Option<bool>,
    pub workgroups_for_each_unit: i64,
}

impl Choice {
    pub const BY_RULE: Choice = Choice { holds: None, workgroups_for_each_unit: WORKGROUPS_FOR_EACH_UNIT };
}

pub struct Chooser<'a> {
    pub fused: &'a Fused,
    pub target: &'static Target,
    pub usual: &'a ReduceConfig,
    pub sub_rows: &'a SubRows,
    pub choice: Choice,
}

impl Chooser<'_> {
    /// Small teams where those suit, and else the first of the held `forms` that does.
    pub fn schedule(&self, forms: &[HeldForm]) -> Schedule {
        let (fused, target, usual) = (self.fused, self.target, self.usual);
        let columns = &fused.extents[COLUMN];
        let is_possible = target.has_lanes()
            && !usual.is_across
            && !fused.is_fallback()
            && self.choice.holds.is_none()
            && self.sub_rows.count == 1.into()
            && Reduction::is_one_pass(fused);
        if !is_possible {
            return self.held(forms, 0);
        }
        // With enough rows to fill the device, lanes that share one only add the work of combining their partials.
        let (config, suits) = if usual.block.rows() > 1 {
            let block = usual.block.at_most(LONE_BLOCK_ROWS);
            let are_many = block.count() - enough_lanes(target) / 2;
            (
                ReduceConfig { team_lanes: 1, block, unroll: 2, ..usual.clone() },
                are_many.minimum(-columns.clone() + SHORT_ROW),
            )
        } else {
            let vectors = columns / vector_width(fused, target);
            let config = usual.clone().unheld(fused, target).with_small_teams(&vectors);
            let [shortest, longest] = SMALL_TEAM_ROW_VECTORS;
            let are_many = &fused.extents[ROW] - enough_lanes(target) / MIN_SMALL_TEAM_LANES;
            (config, are_many.minimum(&vectors - shortest).minimum(-vectors + longest))
        };
        let small_teams = || kernel::whole_rows(fused, target, &config).into();
        Schedule::choose(suits, small_teams, || self.held(forms, 0))
    }

    /// The first of the forms that suits the rows' length. Earlier ones hold rows up to the length `covered`.
    fn held(&self, forms: &[HeldForm], covered: i64) -> Schedule {
        let Some((form, later)) = forms.split_first() else { return self.unheld(covered) };
        let is_wanted = match self.choice.holds {
            Some(holds) => (i64::from(holds) - 1).into(),
            None => -self.sub_rows.beats_holding.clone() - 1,
        };
        let suits = form.condition(&self.fused.extents[COLUMN]).minimum(is_wanted);
        let mut configs = form.configs.iter().filter(|_| suits.high() >= 0);
        match configs.find_map(|config| self.fitting_kernel(config)) {
            Some(launch) => {
                let covered = if form.shortest <= covered + 1 { form.longest } else { covered };
                Schedule::choose(suits, || launch.into(), || self.held(later, covered))
            }
            None => self.held(later, covered),
        }
    }

    /// The schedule for rows that are not held, of which few are shorter than `covered`.
    fn unheld(&self, covered: i64) -> Schedule {
        let by_sub_rows = || {
            let apart = &self.sub_rows.fused;
            self.split(self.sub_rows, &ReduceConfig::streamed(apart, self.target).unheld(apart, self.target))
        };
        Schedule::choose(self.sub_rows.beats_streaming(covered), by_sub_rows, || self.streamed(covered))
    }

    fn streamed(&self, covered: i64) -> Schedule {
        let (fused, target) = (self.fused, self.target);
        let config = self.usual.clone().unheld(fused, target);
        let (units, workgroups) = (target.compute_units(), config.workgroups());
        let is_long = match target.has_lanes() {
            // The more compute units have a workgroup already, the less a split gains.
            true => {
                rounds(fused, &config)
                    - MIN_ROUNDS_TO_SPLIT
                    - &workgroups * MIN_ROUNDS_TO_SPLIT / units.high()
            }
            false => &fused.extents[COLUMN] * config.row_width - CPU_MIN_ELEMENTS_TO_SPLIT,
        };
        let is_starved = is_long.minimum(self.enough_workgroups() / 2 - workgroups);
        let is_too_long = parts_for_accuracy(fused, target, &config) - 2;
        let split = || self.split(&SubRows::whole(fused), &config);
        let deep_or_split = || {
            if !target.has_lanes()
                || config.block.rows() > 1
                || fused.is_fallback()
                || !Reduction::is_one_pass(fused)
            {
                return split();
            }
            // While nearly every compute unit has a workgroup, more loads in flight cost less than a second launch.
            let deep = config.deep(fused, target);
            let one_launch = || self.fitting_kernel(&deep).map_or_else(split, Schedule::from);
            let is_enough =
                (deep.workgroups() - &units + &units / IDLE_UNITS_ONE_IN).minimum(-is_too_long.clone() - 1);
            Schedule::choose(is_enough, one_launch, split)
        };
        Schedule::choose(is_starved.maximum(&is_too_long), deep_or_split, || {
            self.whole_rows(&config, covered)
        })
    }

    /// The kernel for whole rows, if it fits into a lane's registers.
    fn fitting_kernel(&self, config: &ReduceConfig) -> Option<Launch> {
        Some(kernel::whole_rows(self.fused, self.target, config))
            .filter(|launch| config.fits(launch, self.target))
    }

    /// One launch that streams whole rows. The size of its teams follows the rows' length.
    fn whole_rows(&self, config: &ReduceConfig, covered: i64) -> Schedule {
        let (fused, target) = (self.fused, self.target);
        let (columns, wave) = (&fused.extents[COLUMN], i64::from(target.wave_width));
        let kernel = |config: &ReduceConfig| Schedule::from(kernel::whole_rows(fused, target, config));
        let is_block = config.block.rows() > 1;
        let (team_lanes, unroll, short_row) = match () {
            _ if config.is_across => (1, config.unroll, SHORT_ROW_ACROSS),
            _ if is_block => (SHORT_BLOCK_LANES, 1, SHORT_ROW / 2),
            _ => (wave, 1, SHORT_ROW),
        };
        let least_team = if config.is_across { 1 } else { wave };
        if config.team_lanes <= least_team || fused.is_fallback() {
            return kernel(config);
        }
        let is_within = |length: i64| -columns.clone() + length;
        let is_short = match () {
            _ if covered >= short_row || (config.is_across && columns.as_constant().is_some()) => (-1).into(),
            // With a row for each of the device's lanes, no team is needed to keep memory busy.
            _ if config.is_across && Reduction::is_one_pass(fused) => is_within(SHORT_ROW)
                .minimum(config.block.count() - enough_lanes(target))
                .minimum(config.lines.as_ref().map_or(0.into(), |lines| lines.are_long.clone()))
                .maximum(is_within(short_row)),
            _ => is_within(short_row),
        };
        let block = config.block.at_most(SHORT_BLOCK_ROWS);
        let short = || {
            let plain = config.reshaped(config.workgroup_lanes.max(WORKGROUP_LANES), 1);
            kernel(&ReduceConfig { team_lanes, unroll, block, ..plain })
        };
        let is_long = match () {
            _ if config.is_across || is_block || Reduction::is_one_pass(fused) => (-1).into(),
            _ if covered >= LONG_ROW => 0.into(),
            _ => columns - LONG_ROW,
        };
        let long = || {
            // With few loads in flight in each lane, two of the largest workgroups fit into a compute unit.
            let largest = ReduceConfig { unroll: config.unroll.min(2), ..config.reshaped(MAX_LANES, 1) };
            self.fitting_kernel(&largest).map_or_else(|| kernel(config), Schedule::from)
        };
        Schedule::choose(is_short, short, || Schedule::choose(is_long, long, || kernel(config)))
    }

    fn enough_workgroups(&self) -> Expr {
        self.target.compute_units() * self.choice.workgroups_for_each_unit
    }

    /// Splits the sub-rows into enough parts to fill the device, and to keep each lane's sums short.
    fn split(&self, sub_rows: &SubRows, config: &ReduceConfig) -> Schedule {
        let (apart, columns) = (&sub_rows.fused, &sub_rows.fused.extents[COLUMN]);
        let (writing, mut sweeping) = (config, config.for_parts(sub_rows, self.target));
        // All workgroups take equally long, so one that has to wait for another's registers would double the time.
        let mut enough_workgroups = self.enough_workgroups();
        if self.target.has_lanes() {
            let resident = sweeping.resident_workgroups(apart, self.target, MAX_LANES);
            sweeping.resident = Some(resident);
            enough_workgroups = enough_workgroups * resident / WORKGROUPS_FOR_EACH_UNIT;
        }
        let config = &sweeping;

        let most_parts = match self.target.has_lanes() {
            true => rounds(apart, config) / MIN_ROUNDS_IN_PART,
            false => columns * config.row_width / CPU_MIN_ELEMENTS_IN_PART,
        };
        let parts_for_speed =
            (enough_workgroups / config.workgroups()).minimum(most_parts).minimum(MAX_PARTS);
        let wanted = parts_for_speed.maximum(parts_for_accuracy(apart, self.target, config)).maximum(1);
        // Each part is a whole number of the unrolled loop's rounds.
        let round = config.round();
        let span = columns.div_ceil(wanted * &round).maximum(1) * round;
        let parts = columns.div_ceil(&span).minimum(MAX_PARTS);
        split::schedule(self.fused, self.target, sub_rows, [config, writing], [&parts, &span])
    }
}

/// The rounds of the unrolled loop that a whole row takes.
fn rounds(fused: &Fused, config: &ReduceConfig) -> Expr {
    &fused.extents[COLUMN] / config.round()
}

/// The parts that a row needs, so that no lane adds up too many terms.
fn parts_for_accuracy(fused: &Fused, target: &Target, config: &ReduceConfig) -> Expr {
    let sums_f32 = |reduction: &Reduction| reduction.sums_floats() && reduction.dtype == DType::F32;
    if !target.has_lanes() || !Reduction::all(fused, true).iter().any(sums_f32) {
        return 1.into();
    }
    let terms = &fused.extents[COLUMN] * config.rows_in_partial;
    terms.div_ceil(config.streaming_lanes() * MAX_TERMS_IN_LANE).minimum(MAX_PARTS)
}
