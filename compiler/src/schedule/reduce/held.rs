//! Chooses how lanes hold a row in their registers, so that it is read only once (a persistent reduction).

use wavefuse_ir::{Expr, Target};

use super::choice::LONG_ROW;
use super::config::{LANES_ACROSS, MAX_LANES, MIN_HELD_ELEMENTS, Reading, ReduceConfig, enough_lanes};
use super::partial::Reduction;
use super::tile;
use crate::formula::{COLUMN, Fused, ROW};
use crate::schedule::index::VECTOR_BYTES;
use crate::schedule::{MAX_UNROLLED_INSTRUCTIONS, WORKGROUP_LANES, power_above, power_below, vector_width};

/// More elements in a lane would take too many registers.
const MAX_HELD_ELEMENTS: i64 = 64;
/// What a lane should be loading at once to keep memory busy.
const BYTES_IN_FLIGHT: i64 = 64;
/// The pieces of a lane whose team follows the row's length, if the team fits the usual workgroup. As only half of
/// them may exist, this is twice what keeps memory busy.
const USUAL_VECTORS: i64 = 4;
/// A row of symbolic length up to this has a lane to itself.
const TINY_ROW: i64 = 8;
/// A ragged row of symbolic length that needs a larger team than this is read in vectors, and not through a tile.
const MAX_FREE_TILED_LANES: i64 = 2;
/// With fewer registers than this, widened rows leave too few waves to keep memory busy.
const ROOMY_REGISTER_BYTES: u32 = 512 << 10;

/// A way to hold rows of some lengths.
pub struct HeldForm {
    pub shortest: i64,
    pub longest: i64,
    /// The best first, of which some may not fit into the registers.
    pub configs: Vec<ReduceConfig>,
}

/// The forms that hold a group's rows, the one for the shortest first. `streamed` is the group's usual configuration.
pub fn forms(fused: &Fused, target: &Target, streamed: &ReduceConfig) -> Vec<HeldForm> {
    let holder = Holder { fused, target, streamed, widest: vector_width(fused, target) };
    match fused.extents[COLUMN].as_constant() {
        _ if streamed.block.rows() > 1 || fused.is_fallback() => Vec::new(),
        // A long row that needs reading only once gains nothing by being held.
        Some(columns) if columns >= LONG_ROW && Reduction::is_one_pass(fused) => Vec::new(),
        Some(columns) => vec![HeldForm { shortest: 0, longest: columns, configs: holder.fixed(columns) }],
        None if target.has_lanes() && !streamed.is_across => holder.free(),
        None => Vec::new(),
    }
}

struct Holder<'a> {
    fused: &'a Fused,
    target: &'a Target,
    streamed: &'a ReduceConfig,
    /// The elements in a vector, if the row's length allowed it.
    widest: i64,
}

impl Holder<'_> {
    /// The configurations for rows of a fixed length.
    fn fixed(&self, columns: i64) -> Vec<ReduceConfig> {
        let usual = self.streamed;
        let mut configs = vec![usual.clone()];
        if usual.workgroup_lanes == MAX_LANES {
            // Half the lanes are tried first: two workgroups then share a compute unit, so that one loads while the
            // other combines, and each has half as many totals to combine.
            configs.insert(0, usual.reshaped(MAX_LANES / 2, 1));
        } else if usual.team_stride >= LANES_ACROSS
            && usual.team_lanes * usual.team_stride == usual.workgroup_lanes
        {
            configs
                .extend([2, 4].map(|fewer| usual.reshaped(usual.workgroup_lanes, usual.team_stride / fewer)));
        }
        if self.target.has_lanes() && !usual.is_across && columns > 0 {
            // A lane works as long on a piece that it lacks, so a large team is halved if that saves an eighth.
            let (first, vectors) = (&configs[0], columns / usual.column_width);
            let places = |lanes: i64| (vectors + lanes - 1) / lanes * lanes;
            let half = first.team_lanes / 2;
            if half >= WORKGROUP_LANES && 8 * places(half) <= 7 * places(first.team_lanes) {
                configs.insert(0, first.reshaped(half, 1));
            }
            configs.splice(0..0, self.for_fixed_row(columns));
        }
        let held = |config: ReduceConfig| {
            let vectors = columns / config.column_width;
            let rounds = (vectors + config.team_lanes - 1) / config.team_lanes;
            // A team of several waves waits at barriers, where no other team need keep it company.
            let is_alone = !config.is_across && config.team_lanes >= WORKGROUP_LANES / 2;
            let workgroup_lanes = if is_alone { config.team_lanes } else { config.workgroup_lanes };
            self.holding(ReduceConfig { workgroup_lanes, ..config }, rounds)
        };
        configs.into_iter().filter_map(held).collect()
    }

    /// What suits a short or ragged row better than the usual configuration does.
    fn for_fixed_row(&self, columns: i64) -> Vec<ReduceConfig> {
        let usual = self.streamed;
        let (rows, enough_lanes) = (self.fused.extents[ROW].high(), enough_lanes(self.target));
        let has_many_rows = rows >= enough_lanes / self.most_elements();
        let with_turns = |config: ReduceConfig| {
            let lane_elements = (columns + config.team_lanes - 1) / config.team_lanes;
            let spare_turns = rows / (enough_lanes / config.team_lanes);
            let turns = power_below((self.most_elements() / lane_elements).min(spare_turns));
            ReduceConfig { turns, ..config }
        };
        let is_ragged = columns % self.widest != 0;
        let tiled_lanes = power_above((columns + self.most_elements() - 1) / self.most_elements());
        if is_ragged && has_many_rows && tiled_lanes <= tile::MAX_TEAM_LANES && self.can_tile() {
            let column_width = self.widest.min(1 << columns.trailing_zeros());
            return vec![with_turns(ReduceConfig { column_width, ..self.tiled(tiled_lanes) })];
        }
        if usual.team_lanes < self.target.wave_width.into()
            || columns <= usual.team_lanes * usual.column_width
        {
            return vec![with_turns(usual.clone())];
        }
        // Vectors of half the full width are still efficient, and a row without leftovers is less code.
        let is_narrow = 2 * usual.column_width < self.widest;
        let Some(aligned) = usual.aligned(self.fused, self.target).filter(|_| is_narrow) else {
            return Vec::new();
        };
        let team_lanes = power_above(columns / self.most_elements()).clamp(self.widest, MAX_LANES / 2);
        vec![ReduceConfig { team_lanes, workgroup_lanes: team_lanes.max(WORKGROUP_LANES), ..aligned }]
    }

    /// The forms for rows of symbolic length.
    fn free(&self) -> Vec<HeldForm> {
        let (columns, mut forms) = (&self.fused.extents[COLUMN], Vec::new());
        let mut add = |config: ReduceConfig, [least, most]: [i64; 2], rounds: i64| {
            let shortest = forms.last().map_or(1, |form: &HeldForm| form.longest + 1);
            let longest = most * rounds * config.column_width;
            // A lane that has no registers for its pieces takes half as many, in a team of twice the size.
            let configs =
                [(rounds, most), (rounds / 2, most * 2)].into_iter().filter_map(|(rounds, most)| {
                    let is_possible =
                        rounds > 0 && most <= MAX_LANES && !(config.is_tiled && most > tile::MAX_TEAM_LANES);
                    let pieces = columns.minimum(longest) / config.column_width;
                    let config = is_possible.then(|| config.with_team_for(&pieces, rounds, [least, most]))?;
                    self.holding(config, rounds)
                });
            forms.push(HeldForm { shortest, longest, configs: configs.collect() });
        };

        let mut whole =
            self.streamed.aligned(self.fused, self.target).unwrap_or_else(|| self.streamed.clone());
        // Two lanes side by side write a whole sector of the cache.
        let mut least = 2;
        if !columns.is_multiple_of(whole.column_width) {
            let by_elements =
                |lanes| ReduceConfig { column_width: 1, is_narrowed: true, ..self.tiled(lanes) };
            add(ReduceConfig { turns: self.most_elements() / TINY_ROW, ..by_elements(1) }, [1, 1], TINY_ROW);
            // A lane works on all its places, so where it would have many, rows that fill few get a form of their own.
            let turns = self.most_elements() / MIN_HELD_ELEMENTS;
            if turns > 1 {
                add(ReduceConfig { turns, ..by_elements(1) }, [1, 1], MIN_HELD_ELEMENTS);
            }
            add(by_elements(MAX_FREE_TILED_LANES), [1, MAX_FREE_TILED_LANES], self.most_elements());
            // Each lane then has at most one of the elements that are left over at either end.
            (least, whole.is_narrowed) = (whole.column_width, true);
        }
        let rounds = (USUAL_VECTORS * self.widest / whole.column_width).min(4 * USUAL_VECTORS);
        let rounds = rounds.min(MAX_HELD_ELEMENTS / 2 / whole.column_width).max(1);
        add(whole.clone(), [least, WORKGROUP_LANES], rounds);
        if !Reduction::is_one_pass(self.fused) {
            add(whole, [WORKGROUP_LANES, 2 * WORKGROUP_LANES], 2 * rounds);
        }
        forms
    }

    /// The elements of a short row, or of several, that keep a lane's share of memory busy.
    fn most_elements(&self) -> i64 {
        (self.widest * BYTES_IN_FLIGHT / VECTOR_BYTES as i64).clamp(TINY_ROW, MAX_HELD_ELEMENTS / 2)
    }

    fn can_tile(&self) -> bool {
        tile::fits(self.fused, WORKGROUP_LANES * self.most_elements())
    }

    /// The configuration for teams of so many lanes, whose rows pass through shared memory if they can.
    fn tiled(&self, team_lanes: i64) -> ReduceConfig {
        let is_tiled = self.can_tile();
        ReduceConfig { workgroup_lanes: WORKGROUP_LANES, team_lanes, is_tiled, ..self.streamed.clone() }
    }

    /// The configuration in which each lane holds so many pieces of each of its rows, unless that is too many.
    fn holding(&self, config: ReduceConfig, rounds: i64) -> Option<ReduceConfig> {
        let (fused, target) = (self.fused, self.target);
        let vector = config.row_width * config.column_width;
        let elements = rounds * vector * config.turns;
        let most = if target.has_lanes() { MAX_HELD_ELEMENTS } else { 2 * vector };
        let instructions = fused.instructions(&fused.roots()) as i64;
        let row_bytes: usize = fused.loads_using(&[ROW, COLUMN]).map(|(ty, _)| ty.dtype.bytes()).sum();
        let is_tight = target.has_lanes() && target.register_bytes < ROOMY_REGISTER_BYTES;
        let has_many_halves = row_bytes == 2 && elements > MIN_HELD_ELEMENTS && config.turns == 1;
        // Where half the pieces may not exist, working them out twice takes longer than memory does.
        let may_be_half_empty = config.team_size.is_some() && elements < MAX_HELD_ELEMENTS;
        let stays_packed = is_tight && has_many_halves && !config.is_tiled && !may_be_half_empty;
        let reading = if stays_packed { Reading::HeldAsStored } else { Reading::Held };
        (elements <= most && elements * instructions <= 4 * MAX_UNROLLED_INSTRUCTIONS)
            .then_some(ReduceConfig { reading, unroll: rounds, ..config })
    }
}

impl HeldForm {
    /// It is not negative where the form can hold rows of this length.
    pub fn condition(&self, columns: &Expr) -> Expr {
        (columns - self.shortest).minimum(-columns.clone() + self.longest)
    }
}
