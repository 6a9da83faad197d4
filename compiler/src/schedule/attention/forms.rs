//! The kernels that can suit an attention's sizes, each with an estimate of its time.
//!
//! | Form | For | Its waves |
//! |---|---|---|
//! | `decode` | One query for each head of keys | Share the keys, which go straight to registers |
//! | `16x64-sliced` and the like | A few queries and many keys | Share the keys, in slices |
//! | `64x64` | Any size | Have 16 queries each |
//! | `128x64`, `96x64` | Enough tiles to fill a chip | Have 32 each, which halves the reads from memory and from shared memory |
//! | `128x64-8-waves` | The same, if the registers hold only 16 | Are twice as many, which halves the reads from memory |
//! | `64x32-short`, `128x32-short` | A symbolic number of keys that turns out to be small | Take few registers, so that many workgroups overlap |
//!
//! A tile's name has its queries and the keys of a step, which depend on the head's size.

use wavefuse_ir::{Expr, Target};

use super::Attention;
use super::flash::Flash;
use super::tile::{MAX_WAVE_KEYS, STEP_COST_IN_KEYS, Shape, Steps, Tile, WAVES};
use crate::formula::{COLUMN, DEPTH, INNER};
use crate::schedule::cost::LaunchCost;
use crate::schedule::gemm::mma::MMA_SIDE;
use crate::schedule::{Candidate, power_above};

/// The tile that every attention has.
pub(super) const USUAL: Shape = Shape { waves: WAVES, bands: 1, slices: 1, steps: Steps::Usual };
/// Without a matrix instruction, up to this many queries can be faster each by itself than in a tile that is half idle.
const MAX_DECODE_QUERIES: i64 = 8;
/// With no more keys than this, one wave goes through them about as soon as several that must then join their parts.
const MAX_UNSLICED_KEYS: i64 = 128;
/// With more keys than this, the usual steps hide a workgroup's start, and a mask's summary can pay.
const MAX_SHORT_KEYS: i64 = 255;

/// The multiply-adds that a compute unit does in a cycle, with the usual tile, with twice its waves, and with two bands.
const MATRIX_RATES: [i64; 3] = [850, 960, 1000];
const FMA_RATES: [i64; 3] = [65, 70, 90];
/// What the softmax of a score costs, as a number of multiply-adds by a matrix instruction.
const SOFTMAX_TERMS: i64 = 32;
/// What a workgroup's start and its epilogue cost, as a number of keys: usually, and with short steps.
const WORKGROUP_COST_IN_KEYS: [i64; 2] = [64, 16];

pub(super) enum Form<'a> {
    Decode,
    Flash(Box<Flash<'a>>),
}

/// Each head has so many `queries`, before heads were packed into rows.
pub(super) fn candidates<'a>(
    attention: &'a Attention<'a>,
    queries: &Expr,
    target: &Target,
) -> Vec<Candidate<Form<'a>>> {
    let fused = attention.fused;
    let [_, rows, _, keys, _] = &fused.extents;
    let flash = |shape: Shape, may_split: bool| Flash::new(attention, shape, may_split, target);
    let candidate = |flash: Flash<'a>| {
        let (name, cost) = (flash.tile.name(), cost(&flash, target));
        Candidate::new(name, Form::Flash(Box::new(flash))).costing(cost)
    };
    let usual = flash(USUAL, true).expect("fusion found that it fits");
    if fused.is_fallback() {
        return vec![candidate(usual)];
    }
    let (Tile { mma, is_async, .. }, [usual_height, usual_width]) = (usual.tile, usual.tile.grid.extents());
    let mut candidates = Vec::from_iter(decode(attention, &usual.tile, target));
    if !candidates.is_empty()
        && rows.high() <= 1
        && (mma.matrix.is_none() || keys.high() <= MAX_UNSLICED_KEYS)
    {
        return candidates;
    }

    // A few queries fill only one or two waves, so the others share their keys.
    let few_waves = if rows.high() <= 2 * MMA_SIDE { power_above(rows.div_ceil(MMA_SIDE).high()) } else { 1 };
    let has_more_keys = keys.high() > MAX_UNSLICED_KEYS && !keys.is_at_most(queries);
    let sliced = flash(Shape { waves: few_waves, slices: WAVES / few_waves, ..USUAL }, true);
    let mut least_rows = 0;
    if let Some(sliced) = sliced.filter(|sliced| has_more_keys && sliced.tile.grid.slices > 1) {
        candidates.push(candidate(sliced).when(Expr::from(few_waves * MMA_SIDE) - rows));
        least_rows = few_waves * MMA_SIDE + 1;
    }

    // A tile with fewer columns than the usual one would work out the scores more often.
    let has_two_waves =
        |flash: &Flash<'_>| flash.tile.leaves_two_waves(attention, flash.splits.may_be_several(), target);
    let usual_has_two_waves = has_two_waves(&usual);
    let is_no_worse = |other: &Flash<'_>| {
        other.tile.grid.extents()[1] >= usual_width && (has_two_waves(other) || !usual_has_two_waves)
    };
    let other = |shape| flash(shape, false).filter(is_no_worse);
    let two_bands = Shape { bands: 2, ..USUAL };
    let has_two_bands = other(two_bands).is_some();
    let mut shapes = vec![USUAL];
    if has_two_bands {
        shapes.push(two_bands);
        // One wave fewer may leave fewer rows idle in a head's last tile. Without asynchronous copies, each of the
        // others would need more registers for its loads.
        let [shorter, taller] =
            [WAVES - 1, WAVES].map(|waves| 2 * waves * MMA_SIDE).map(|height| rows.div_ceil(height) * height);
        shapes.extend(
            (is_async && shorter.is_below(&taller)).then_some(Shape { waves: WAVES - 1, ..two_bands }),
        );
    }
    let steps = if keys.as_constant().is_some() { Steps::Long } else { Steps::Short };
    // Under a mask, long steps would put more keys into the edges, and skip fewer.
    let skips_keys = usual.summary.is_some() || (is_async && attention.positions.has_bounds());
    if mma.matrix.is_some() && !(steps == Steps::Long && skips_keys) {
        shapes.extend(shapes.clone().into_iter().map(|shape| Shape { steps, ..shape }));
    }
    candidates.push(candidate(usual).when(rows - least_rows));
    let is_as_named =
        |flash: &Flash<'_>| flash.tile.steps != Steps::Long || flash.tile.wave_keys > MAX_WAVE_KEYS;
    for flash in
        shapes[1..].iter().filter_map(|&shape| other(shape)).filter(|flash| is_async || is_as_named(flash))
    {
        let [height, _] = flash.tile.grid.extents();
        let least_rows = if height > usual_height { usual_height + 1 } else { least_rows };
        let steps = flash.tile.steps;
        let spare_keys = if steps == Steps::Short { Expr::from(MAX_SHORT_KEYS) - keys } else { 0.into() };
        let candidate = candidate(flash).when(rows - least_rows).when(spare_keys);
        // Short steps are only known to gain with asynchronous copies.
        candidates.push(if is_async || steps != Steps::Short { candidate } else { candidate.wide() });
    }
    if let Some(flash) = other(Shape { waves: 2 * WAVES, ..USUAL }) {
        let more_waves = candidate(flash).when(rows - usual_height - 1);
        candidates.push(if has_two_bands { more_waves.wide() } else { more_waves });
    }
    candidates
}

/// Decode attention, if it can be faster than the `usual` tile.
fn decode<'a>(attention: &Attention<'_>, usual: &Tile, target: &Target) -> Option<Candidate<Form<'a>>> {
    let fused = attention.fused;
    let [batch, rows, _, keys, _] = &fused.extents;
    // It reads vectors along the head dimension, so each key and each value must be contiguous.
    let has_contiguous_keys = ![INNER, COLUMN].iter().any(|&axis| fused.is_denser_along(DEPTH, axis));
    let most_queries = if usual.mma.matrix.is_some() { 1 } else { MAX_DECODE_QUERIES };
    // Each query reads the keys for itself, and there are always enough loads in flight.
    let bytes = batch * rows * keys * key_bytes(attention);
    let cost = LaunchCost { workgroups: bytes.clone(), bytes, bytes_in_flight: 1, cycles: 0.into() };
    let candidate = Candidate::new("decode", Form::Decode).costing(cost.cycles(target));
    (has_contiguous_keys && rows.high() <= most_queries).then_some(candidate)
}

/// The bytes of a key and its value.
fn key_bytes(attention: &Attention<'_>) -> Expr {
    let fused = attention.fused;
    (&fused.extents[INNER] + &fused.extents[COLUMN])
        * fused.entries[attention.keys_and_values()[0]].dtype.bytes() as i64
}

/// It takes no notice of the keys that masks spare, as they spare each form about as many.
fn cost(flash: &Flash<'_>, target: &Target) -> Expr {
    let [batch, _, _, keys, _] = &flash.attention.fused.extents;
    let Tile { mma, grid, head_length, stages, .. } = flash.tile;
    let ([height, width], step_keys) = (grid.extents(), flash.tile.step_keys());
    let rates = if mma.matrix.is_some() { MATRIX_RATES } else { FMA_RATES };
    let rate = if grid.mma_tiles[0] > 1 { rates[2] } else { rates[usize::from(grid.wave_count() > WAVES)] };
    let steps = keys.div_ceil(step_keys).div_ceil(&flash.splits.count);
    let own_keys = steps * (step_keys + STEP_COST_IN_KEYS)
        + WORKGROUP_COST_IN_KEYS[usize::from(flash.tile.steps == Steps::Short)];
    let key_bytes = key_bytes(flash.attention);
    let cost = LaunchCost {
        workgroups: flash.tiles() * &flash.splits.count,
        bytes: batch * keys * &key_bytes,
        bytes_in_flight: (stages - 1).max(1) * step_keys * key_bytes.estimate() as i64,
        cycles: own_keys * height * (head_length + width + SOFTMAX_TERMS) / rate,
    };
    cost.cycles(target)
}
