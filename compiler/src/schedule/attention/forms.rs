//! The kernels that can suit an attention's sizes, each with an estimate of its time.
//!
//! | Form | For | Its waves |
//! |---|---|---|
//! | `decode` | One query for each head of keys | Share the keys, which go straight to registers |
//! | `16x64-sliced` and the like | A few queries and many keys | Share the keys, in slices |
//! | `16x64-streamed` | The same, with more keys than a cache should keep | Load them past the cache, where copies cannot |
//! | `64x64` | Any size | Have 16 queries each |
//! | `128x64`, `128x128`, `96x64` | Enough tiles to fill a chip | Have 32 each, which halves the reads from memory and from shared memory |
//! | `128x64-8-waves` | The same, if the registers hold only 16 | Are twice as many, which halves the reads from memory |
//! | `64x32-short`, `128x32-short` | Few keys, if their number is symbolic or they have a mask | Take few registers, so that many workgroups overlap |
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
/// Fewer bytes of keys and values push little out of a cache, and their few workgroups want deeper pipelines.
const MIN_STREAMED_BYTES: i64 = 32 << 20;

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
    let usual = Flash::new(attention, USUAL, true, target).expect("fusion found that it fits");
    if fused.is_fallback() {
        return vec![candidate(usual, target)];
    }
    let mut candidates = Vec::from_iter(decode(attention, &usual.tile, target));
    if !candidates.is_empty()
        && rows.high() <= 1
        && (usual.tile.mma.matrix.is_none() || keys.high() <= MAX_UNSLICED_KEYS)
    {
        return candidates;
    }

    let (sliced, least_rows) = sliced(attention, queries, target);
    candidates.extend(sliced);
    let others = taller_or_longer(&usual, least_rows, target);
    candidates.push(candidate(usual, target).when(rows - least_rows));
    candidates.extend(others);
    candidates
}

fn candidate<'a>(flash: Flash<'a>, target: &Target) -> Candidate<Form<'a>> {
    let (name, cost) = (flash.tile.name(), cost(&flash, target));
    Candidate::new(name, Form::Flash(Box::new(flash))).costing(cost)
}

/// A few queries fill only one or two waves, so in these tiles the others share their keys. Also gives the least number
/// of rows that is too many for them.
fn sliced<'a>(
    attention: &'a Attention<'a>,
    queries: &Expr,
    target: &Target,
) -> (Vec<Candidate<Form<'a>>>, i64) {
    let [batch, rows, _, keys, _] = &attention.fused.extents;
    let waves = if rows.high() <= 2 * MMA_SIDE { power_above(rows.div_ceil(MMA_SIDE).high()) } else { 1 };
    let has_more_keys = keys.high() > MAX_UNSLICED_KEYS && !keys.is_at_most(queries);
    let flash = |steps| {
        let shape = Shape { waves, slices: WAVES / waves, steps, ..USUAL };
        Flash::new(attention, shape, true, target).filter(|flash| has_more_keys && flash.tile.grid.slices > 1)
    };
    let Some(usual) = flash(Steps::Usual) else { return (Vec::new(), 0) };
    let is_alike = |streamed: &Flash<'_>| streamed.tile.grid.extents() == usual.tile.grid.extents();
    let streamed = usual.tile.is_async.then(|| flash(Steps::Streamed)).flatten().filter(is_alike);
    let (spare_rows, further_bytes) =
        (Expr::from(waves * MMA_SIDE) - rows, batch * keys * key_bytes(attention) - MIN_STREAMED_BYTES);
    // Their costs are the same. So with symbolic sizes, each would stand in for the other unless it were closed.
    let has_own_sizes = streamed.is_some() && further_bytes.as_constant().is_none();
    let spare_bytes = if has_own_sizes { -further_bytes.clone() - 1 } else { 0.into() };
    let tiles = streamed.map(|streamed| (streamed, further_bytes)).into_iter().chain([(usual, spare_bytes)]);
    let candidates =
        tiles.map(|(flash, condition)| candidate(flash, target).when(spare_rows.clone()).when(condition));
    (candidates.collect(), waves * MMA_SIDE + 1)
}

/// The tiles that have more rows than the `usual` one, or other steps. They are for `least_rows` and more.
fn taller_or_longer<'a>(usual: &Flash<'a>, least_rows: i64, target: &Target) -> Vec<Candidate<Form<'a>>> {
    let (attention, Tile { is_async, .. }) = (usual.attention, usual.tile);
    let ([_, rows, _, keys, _], [usual_height, usual_width]) =
        (&attention.fused.extents, usual.tile.grid.extents());
    let has_two_waves =
        |flash: &Flash<'_>| flash.tile.leaves_two_waves(attention, flash.splits.may_be_several(), target);
    // A tile with fewer columns than the usual one would work out the scores more often.
    let is_no_worse = |other: &Flash<'_>| {
        other.tile.grid.extents()[1] >= usual_width && (has_two_waves(other) || !has_two_waves(usual))
    };
    let other = |shape| Flash::new(attention, shape, false, target).filter(is_no_worse);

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
    if let Some(steps) = other_steps(usual) {
        shapes.extend(shapes.clone().into_iter().map(|shape| Shape { steps, ..shape }));
    }

    let mut candidates = Vec::new();
    for flash in shapes[1..].iter().filter_map(|&shape| other(shape)) {
        let Tile { grid, steps, wave_keys, .. } = flash.tile;
        if steps == Steps::Long && !is_async && wave_keys <= MAX_WAVE_KEYS {
            continue;
        }
        let least_rows = if grid.extents()[0] > usual_height { usual_height + 1 } else { least_rows };
        let spare_keys = if steps == Steps::Short { Expr::from(MAX_SHORT_KEYS) - keys } else { 0.into() };
        let candidate = candidate(flash, target).when(rows - least_rows).when(spare_keys);
        // Short steps are only known to gain with asynchronous copies.
        candidates.push(if is_async || steps != Steps::Short { candidate } else { candidate.wide() });
    }
    if let Some(flash) = other(Shape { waves: 2 * WAVES, ..USUAL }) {
        let more_waves = candidate(flash, target).when(rows - usual_height - 1);
        candidates.push(if has_two_bands { more_waves.wide() } else { more_waves });
    }
    candidates
}

/// The steps that are worth trying beside the `usual` tile's.
fn other_steps(usual: &Flash<'_>) -> Option<Steps> {
    let (attention, keys) = (usual.attention, &usual.attention.fused.extents[DEPTH]);
    usual.tile.mma.matrix?;
    // A mask's work takes the registers that long steps would need.
    let has_few_steps = (MAX_WAVE_KEYS + 1..=MAX_SHORT_KEYS).contains(&keys.high());
    if keys.as_constant().is_none() || (has_few_steps && attention.masks_of_data().is_some()) {
        return Some(Steps::Short);
    }
    // Long steps would put more keys into the edges, and skip fewer. With one stage, they also halve the barriers and
    // double the time that loads have, which outweighs that at a causal mask's one edge.
    let skips_keys = usual.summary.is_some() || (usual.tile.is_async && attention.positions.has_bounds());
    (!skips_keys).then_some(Steps::Long)
}

/// Decode attention, if it can be faster than the `usual` tile.
fn decode<'a>(attention: &Attention<'_>, usual: &Tile, target: &Target) -> Option<Candidate<Form<'a>>> {
    let fused = attention.fused;
    let [batch, rows, _, keys, _] = &fused.extents;
    let most_queries = if usual.mma.matrix.is_some() { 1 } else { MAX_DECODE_QUERIES };
    // Each query reads the keys for itself, and there are always enough loads in flight.
    let bytes = batch * rows * keys * key_bytes(attention);
    let cost = LaunchCost { workgroups: bytes.clone(), bytes, bytes_in_flight: 1, cycles: 0.into() };
    let candidate = Candidate::new("decode", Form::Decode).costing(cost.cycles(target));
    // It reads vectors along the head dimension.
    (attention.has_contiguous_keys() && rows.high() <= most_queries).then_some(candidate)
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
