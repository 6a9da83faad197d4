//! The forms of kernel that can compute a group of GEMMs, each with an [estimate](super::estimate) of its time.

use wavefuse_ir::{Bindings, Expr, Target};

use super::estimate::Estimator;
use super::halo::Halo;
use super::lane_blocks::LaneBlocks;
use super::mma::{MMA_SIDE, WaveMma};
use super::tiling::{MAX_SHARING_SUMS, Tiling};
use super::{FusedGemm, gemv, huge_tiles, lane_blocks, tiled};
use crate::formula::{COLUMN, DEPTH, Formula, Fused, ROW};
use crate::schedule::cost::LAUNCH_CYCLES;
use crate::schedule::{Candidate, Schedule};

/// Multiply-adds keep up with memory for a GEMV of up to this many rows or columns.
const MAX_GEMV_LINES: i64 = 8;
/// Where there is a matrix instruction, tiles do better from the next row on, though most of their rows are idle.
const MAX_GEMV_ROWS_BESIDE_MMA: i64 = 2;
/// The most lines that one workgroup of a GEMV takes. Each costs every lane a set of accumulators.
const MAX_LINES_IN_WORKGROUP: i64 = 4;

/// The rows and columns of a workgroup tile, and how many waves share its depth (sliced-K).
type Tile = ([i64; 2], i64);
/// A larger tile reads its operands fewer times, and a smaller one gives more workgroups. The small ones have too few
/// MMA tiles for a workgroup's waves, and so are sliced.
const LARGE: Tile = ([128, 128], 1);
const HALF_LARGE: Tile = ([128, 64], 1);
const MEDIUM: Tile = ([64, 64], 1);
const SMALL: Tile = ([32, 32], 4);
const FLAT: Tile = ([MMA_SIDE, 32], 4);
/// These only fill the gaps between the others, which is not worth a kernel unless the sizes are fixed.
const BETWEEN: [Tile; 3] = [([64, 128], 1), ([32, 128], 1), ([MMA_SIDE, 128], 1)];
/// It needs asynchronous copies, and shared memory for three stages of 48 KiB.
const WIDE: Tile = ([128, 256], 1);
const WIDE_SHARED_BYTES: u32 = 144 << 10;

/// The lines of the windows and of the weights in a tile with a halo. The windows cost so little that it is long.
const HALO_SIDES: [[i64; 2]; 3] = [[128, 128], [256, 64], [128, 64]];

/// At fixed sizes, a form is only timed in a first run if its estimate is within this share of the best one's.
const CLOSE_RIVAL: f64 = 1.15;
/// Split-K aims at so many workgroups for each compute unit, at most.
const MAX_SPLIT_WORKGROUPS_PER_UNIT: i64 = 4;
/// The counts of splits that are offered for each tile.
const SPLIT_COUNTS: usize = 2;

/// A kind of kernel, with the sizes that give its route a name.
#[derive(Clone)]
pub enum Form {
    /// Each workgroup takes `lines` positions of the `short` axis, which is [`ROW`] or [`COLUMN`].
    Gemv {
        short: usize,
        lines: i64,
    },
    /// So many workgroups share the depth of each tile (split-K).
    Tiled {
        tiling: Tiling,
        splits: Expr,
    },
    LaneBlocks(LaneBlocks),
}

impl Form {
    pub fn schedule(&self, fused: &Fused, target: &'static Target) -> Schedule {
        match self {
            &Form::Gemv { short, lines } => gemv::schedule(fused, short, lines, target),
            Form::Tiled { tiling, splits } => tiled::schedule(fused, *tiling, splits, target),
            Form::LaneBlocks(blocks) => lane_blocks::schedule(fused, *blocks, target),
        }
    }

    fn name(&self) -> String {
        match self {
            Form::Gemv { short, lines } => {
                format!("{lines}-{}", if *short == ROW { "row" } else { "column" })
            }
            Form::Tiled { tiling, splits } => {
                let [rows, columns] = tiling.grid.extents();
                let splits = splits.as_constant().filter(|&splits| splits > 1);
                let halo = if tiling.taps.is_some() { "+halo" } else { "" };
                format!(
                    "{rows}x{columns}{halo}{}",
                    splits.map_or(String::new(), |splits| format!("/{splits}"))
                )
            }
            Form::LaneBlocks(_) => "lanes".into(),
        }
    }
}

/// Of forms with equal estimates, the earlier is the default.
pub fn candidates(fused: &Fused, target: &'static Target) -> Vec<Candidate<Form>> {
    let forms = Forms::new(fused, target);
    let mut all = Vec::from_iter(forms.gemvs());
    if !fused.has_one_row() {
        all.extend(forms.tiled());
    }
    // Only a GEMV can hold the reductions that the prologue of one row may have.
    if !fused.has_statistics() {
        all.extend(LaneBlocks::fitting(fused).map(|blocks| (Form::LaneBlocks(blocks), true)));
    }
    let costs = Vec::from_iter(all.iter().map(|(form, _)| forms.estimator.cycles(form)));
    let timed = forms.has_fixed_sizes.then(|| cheapest(&all, &costs, target));
    let candidate = |((form, is_usual), cost): ((Form, bool), &Expr)| {
        let is_timed = timed.as_ref().map_or(is_usual, |names| names.contains(&form.name()));
        let candidate = Candidate::new(form.name(), form).costing(cost.clone());
        if is_timed { candidate } else { candidate.wide() }
    };
    all.into_iter().zip(&costs).map(candidate).collect()
}

/// The names of the forms that are worth a kernel at fixed sizes: the cheapest on each of the target's [`chips`], and on
/// the largest also the next one if that is close.
fn cheapest(forms: &[(Form, bool)], costs: &[Expr], target: &Target) -> Vec<String> {
    let mut names = Vec::new();
    for units in chips(target) {
        let mut ranked = Vec::from_iter(
            forms.iter().zip(costs).map(|((form, _), cost)| (on_chip(cost, units), form.name())),
        );
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (least, best) = &ranked[0];
        let is_close = |(cycles, _): &&(f64, String)| *cycles <= CLOSE_RIVAL * least;
        let mut close = ranked.iter().filter(is_close).map(|(_, name)| name);
        if names.is_empty() {
            names.extend([best].into_iter().chain(close.find(|&name| name != best)).cloned());
        } else if !close.any(|name| names.contains(name)) {
            names.push(best.clone());
        }
    }
    names
}

/// The compute units of the chips for which forms are chosen, from the most to the fewest. Each is three quarters of the
/// one before, as an MI300A is of an MI300X, so that no chip of the target is far from one of them.
fn chips(target: &Target) -> Vec<u32> {
    let [fewest, most] = target.compute_unit_range;
    let smaller = |&units: &u32| (units > fewest).then(|| (units * 3 / 4).max(fewest));
    std::iter::successors(Some(most), smaller).collect()
}

/// The value of a cost at fixed sizes, without the launch that every form has.
fn on_chip(cost: &Expr, compute_units: u32) -> f64 {
    let mut chip = Bindings::new();
    Target::bind_compute_units(&mut chip, compute_units);
    (cost.evaluate(&chip) - LAUNCH_CYCLES) as f64
}

/// Lists the forms. Each comes with whether it is worth a kernel if the sizes are symbolic.
struct Forms<'a> {
    fused: &'a Fused,
    target: &'static Target,
    mma: WaveMma,
    estimator: Estimator<'a>,
    has_fixed_sizes: bool,
    /// The fewest rows that a run is likely to have. A convolution has one for each place of an image.
    fewest_rows: i64,
}

impl<'a> Forms<'a> {
    fn new(fused: &'a Fused, target: &'static Target) -> Self {
        let gemms = FusedGemm::all(fused);
        let has_windows = matches!(fused.entries[gemms[0].operands[0]].formula, Formula::Padded { .. });
        let rows = &fused.extents[ROW];
        Self {
            fused,
            target,
            mma: WaveMma::new(target, FusedGemm::operand_dtype(fused, &gemms)),
            estimator: Estimator::new(fused, target),
            has_fixed_sizes: fused.extents.iter().all(|extent| extent.as_constant().is_some()),
            fewest_rows: if has_windows { rows.estimate() as i64 } else { rows.evaluate_with(&|_| 1) },
        }
    }

    fn gemvs(&self) -> impl Iterator<Item = (Form, bool)> {
        let extents = &self.fused.extents;
        // With a symbolic number of rows a workgroup takes one, so each further row reads the right operand again.
        let has_many = self.mma.matrix.is_none() && extents[ROW].as_constant().is_some();
        let most_rows = if has_many { MAX_GEMV_LINES } else { MAX_GEMV_ROWS_BESIDE_MMA };
        let has_few_rows =
            self.fewest_rows <= most_rows && !(self.fused.is_fallback() && extents[ROW].high() > most_rows);
        let has_few_columns = extents[COLUMN].high() <= MAX_GEMV_LINES && extents[ROW].high() > most_rows;
        let gemv = |short: usize| {
            let lines = extents[short].as_constant().unwrap_or(1).clamp(1, MAX_LINES_IN_WORKGROUP);
            (Form::Gemv { short, lines }, true)
        };
        has_few_columns.then(|| gemv(COLUMN)).or(has_few_rows.then(|| gemv(ROW))).into_iter()
    }

    fn tiled(&self) -> Vec<(Form, bool)> {
        let (fused, target) = (self.fused, self.target);
        // Each form costs a kernel for each alignment, so there are fewer where little is known.
        let knows_weights = [COLUMN, DEPTH].iter().all(|&axis| fused.extents[axis].as_constant().is_some());
        let has_tiles = fused.extents[ROW].high() > MAX_GEMV_ROWS_BESIDE_MMA;
        let mut tiles = vec![
            (LARGE, has_tiles),
            (MEDIUM, has_tiles),
            (HALF_LARGE, has_tiles && self.mma.matrix.is_none()),
        ];
        tiles.extend(BETWEEN.map(|tile| (tile, false)));
        let has_room = target.copies_asynchronously()
            && self.mma.matrix.is_some()
            && target.shared_bytes >= WIDE_SHARED_BYTES;
        tiles.extend(has_room.then_some((WIDE, false)));
        tiles.push((SMALL, has_tiles && knows_weights));
        tiles.push((FLAT, has_tiles && knows_weights && self.fewest_rows <= MMA_SIDE));

        let tiling = |tile, taps| Tiling::new(fused, self.mma, tile, taps, target);
        let mut tilings =
            Vec::from_iter(tiles.into_iter().map(|(tile, is_usual)| (tiling(tile, None), is_usual)));
        if has_tiles && !fused.is_fallback() {
            // On RDNA 4 the gain is too small to pay for a kernel at symbolic sizes.
            let is_usual = self.mma.is_interleaved();
            tilings.extend(huge_tiles::tilings(fused, self.mma, target).into_iter().map(|it| (it, is_usual)));
        }
        // Without a matrix instruction, arithmetic takes far longer than the loads that a halo saves.
        if let Some(Halo { taps, .. }) =
            Halo::of(fused).filter(|_| self.mma.matrix.is_some() && !fused.is_fallback())
        {
            let wide = has_room.then_some(([WIDE.0[1], WIDE.0[0]], false));
            for (mut sides, is_usual) in HALO_SIDES.map(|sides| (sides, true)).into_iter().chain(wide) {
                sides.rotate_left(taps.side as usize);
                tilings.push((tiling((sides, 1), Some(taps)), is_usual));
            }
        }

        let mut forms = Vec::new();
        for (tiling, is_usual) in tilings {
            let with_splits = |splits: Expr| (Form::Tiled { tiling, splits }, is_usual);
            if self.has_fixed_sizes || fused.is_fallback() {
                forms.push(with_splits(1.into()));
                // A chip far from the largest gets counts of its own, but only the best, as each is one more to estimate.
                let [_, most] = target.compute_unit_range;
                let mut counts = self.best_splits(tiling, most);
                for units in
                    chips(target).into_iter().filter(|&units| self.has_fixed_sizes && 4 * units <= 3 * most)
                {
                    counts.extend(
                        self.best_splits(tiling, units).into_iter().next().filter(|it| !counts.contains(it)),
                    );
                }
                forms.extend(counts.into_iter().map(with_splits));
            } else {
                forms.push(with_splits(self.splits_by_size(tiling)));
            }
        }
        forms
    }

    /// The cheapest counts of split-K at fixed sizes, of those that give each compute unit a whole number of workgroups.
    fn best_splits(&self, tiling: Tiling, units: u32) -> Vec<Expr> {
        let [Some(most), Some(tiles)] =
            [tiling.most_splits(self.fused), tiling.tiles(self.fused)].map(|it| it.as_constant())
        else {
            return Vec::new();
        };
        // With one stage, a tile that has its unit to itself gains nothing from a second round of workgroups.
        let is_alone = tiling.grid.extents().iter().product::<i64>() > MAX_SHARING_SUMS
            && !self.target.copies_asynchronously();
        let most_for_unit = if is_alone { 1 } else { MAX_SPLIT_WORKGROUPS_PER_UNIT };
        let filling = |each: i64| (each * i64::from(units) / tiles.max(1)).min(most);
        let mut counts = Vec::from_iter((1..=most_for_unit).map(filling).filter(|&splits| splits > 1));
        counts.dedup();
        counts.sort_by_cached_key(|&splits| {
            on_chip(&self.estimator.cycles(&Form::Tiled { tiling, splits: splits.into() }), units) as i64
        });
        counts.into_iter().take(SPLIT_COUNTS).map(Expr::from).collect()
    }

    /// Split-K for symbolic sizes, which gives each compute unit up to two workgroups. Two splits would only halve the
    /// work of tiles that have a unit each already, so it starts at three.
    fn splits_by_size(&self, tiling: Tiling) -> Expr {
        let wanted = self.target.compute_units() * 2 / tiling.tiles(self.fused).maximum(1);
        let wanted = (&wanted / 3).minimum(1) * wanted;
        let splits = wanted.minimum(tiling.most_splits(self.fused)).maximum(1);
        if splits.high() > 1 { splits } else { 1.into() }
    }
}
