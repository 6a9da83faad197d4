//! Decides which forms of kernel suit a map, and offers those in the order in which they are likely to be fastest.

use wavefuse_ir::{Expr, Target};

use super::config::Patch;
use super::planes::SharedPlanes;
use super::search::PatchSearch;
use super::shared_tile::SharedTile;
use super::{flat, flat_in_vectors, patch};
use crate::formula::patch::{LargeLoad, MAX_POINTS, MIN_ELEMENTS, MapAxes};
use crate::formula::{BATCH, Formula, Fused};
use crate::schedule::{Candidate, Launch, Schedule, Search, WORKGROUP_LANES, vector_width};

/// A flat kernel branches for each padded tap, and waits for each in turn. So patches pay even for a small output.
const MIN_WINDOWED_ELEMENTS: i64 = 1 << 8;
/// With fewer taps, padding is more likely a concatenation than a window.
const MIN_WINDOW_TAPS: usize = 3;
/// With so many taps, a patch pays by the loads that it shares and by their simple addresses.
const MIN_STENCIL_TAPS: usize = 5;
/// A patch of fewer taps costs registers, so it must leave no more than this share of the instructions.
const MAX_UNSHARED_WORK: f64 = 0.8;
/// A run of so many bytes that the input and the output have in common is read well enough as it is.
const MIN_COMMON_RUN_BYTES: i64 = 64;
/// The bytes of a shared tile, the usual choice first.
const TILE_BYTES: [i64; 2] = [16 << 10, 8 << 10];
/// An axis up to this long is taken whole by a patch, as the colours of a pixel are.
const SHORT_AXIS: i64 = 4;
/// Rows of so many waves of patches are long enough for a workgroup to take a block, which shares its halo in the cache.
const MIN_BLOCKED_ROW_WAVES: i64 = 4;
/// One step of a stencil on a grid only shares loads, which the cache does nearly as well. So its patch is small, and
/// leaves room for many waves.
const MAX_ONE_STEP_POINTS: i64 = 8;
/// In a volume, such a patch should reach along every axis. The search counts loads, and does not see that those from
/// other planes miss the first-level cache.
const CUBE_SIDES: [i64; 3] = [2, 2, 2];
/// How many forms a first run may race. Each costs compile time, so the others wait for a wide search.
const RIVALS: usize = 2;
/// A patch with more taps takes too long to compile to have a rival. Free sizes have kernels for several alignments.
const MAX_RACED_TAPS: usize = 32;
const MAX_RACED_FREE_TAPS: usize = 9;
/// A stencil that shares less than this with its neighbours may be as fast flat, with the cache sharing its loads.
const FLAT_UNSHARED_WORK: f64 = 0.55;

enum Form {
    Flat,
    Patch(Patch),
    Shared(SharedTile),
    Planes(SharedPlanes),
}

/// The schedule of a stencil or a transpose; `None` for a map that is best taken flat.
pub fn schedule(fused: &Fused, target: &'static Target, search: Search<'_>) -> Option<Schedule> {
    let count = &fused.extents[BATCH];
    let axes =
        (target.has_lanes() && count.high() >= MIN_WINDOWED_ELEMENTS).then(|| MapAxes::of(fused))??;
    let has_windows = axes.is_padded() && axes.taps() >= MIN_WINDOW_TAPS;
    let least = if has_windows { MIN_WINDOWED_ELEMENTS } else { MIN_ELEMENTS };
    if count.high() < least {
        return None;
    }
    // A patch is made smaller where that gives each compute unit two workgroups.
    let enough_lanes = 2 * WORKGROUP_LANES * target.compute_units().high();
    let widest_bytes = fused.writes.iter().map(|write| write.ty.dtype.bytes() as i64).fold(4, i64::max);
    let most = (count.high() / enough_lanes)
        .clamp(vector_width(fused, target).min(8), MAX_POINTS * 4 / widest_bytes);
    let mut forms = transposes(&axes, target, most);
    if axes.taps() > 1 && (forms.is_empty() || has_windows) {
        forms.truncate(1);
        forms.extend(stencils(&axes, target, most, has_windows));
    }
    if forms.is_empty() {
        return None;
    }

    let is_costly =
        axes.taps() > if count.as_constant().is_some() { MAX_RACED_TAPS } else { MAX_RACED_FREE_TAPS };
    // Along a stencil's long rows the estimate is sure, and the second patch only has narrower vectors.
    let is_blocked = |form: &Form| matches!(form, Form::Patch(Patch { block: Some(_), .. }));
    let mut rivals = if is_costly || forms.iter().take(RIVALS).all(is_blocked) { 1 } else { RIVALS };
    // Shared planes take the place of one rival, but the sizes that they do not serve need another form.
    let planes = (axes.taps() > 1 && axes.is_image()).then(|| SharedPlanes::new(&axes, target)).flatten();
    let room_for_planes = planes.as_ref().map_or((-1).into(), |planes| planes.room(&axes));
    if planes.is_some() {
        rivals = (rivals - 1).max(usize::from(!room_for_planes.is_non_negative()));
    }
    let rooms = forms.iter().take(rivals).map(|form| form.room(&axes));
    let room_for_rivals = rooms.reduce(|least, room| least.minimum(room)).unwrap_or_else(|| (-1).into());

    let mut candidates = Vec::new();
    candidates.extend(planes.map(|planes| Form::Planes(planes).candidate().when(room_for_planes.clone())));
    for (rank, form) in forms.into_iter().enumerate() {
        candidates.push(match form.room(&axes) {
            room if rank >= rivals => form.candidate().when(room).wide(),
            _ => form.candidate().when(room_for_rivals.clone()),
        });
    }
    // Patches read elements that are then dropped, which an empty tensor does not have.
    let reads = fused.reads.iter().map(|ty| ty.elements() - 1);
    let room = reads.fold(count - least, |least: Expr, room| least.minimum(room));
    let room = room.minimum(room_for_rivals.maximum(room_for_planes));
    let offer = || search.offer(candidates, |form| Some(form.kernel(&axes, target).into()));
    // The flat kernel only serves small outputs here, so it is kept short, and is no reason for more kernels.
    Some(Schedule::choose(room, offer, || {
        Launch { narrowed: 0, ..flat_in_vectors(fused, target, &[], 1) }.into()
    }))
}

/// The forms for a map that reads a large tensor in another order than it writes, if it does.
fn transposes(axes: &MapAxes<'_>, target: &Target, most: i64) -> Vec<Form> {
    let (loads, last) = (axes.large_loads(), axes.last());
    let is_transposed = |LargeLoad { read, order, .. }: &LargeLoad| {
        let common = order.iter().zip((0..=last).rev()).take_while(|(own, axis)| *own == axis);
        let common = Vec::from_iter(common.map(|(&axis, _)| axes.extents[axis].high()));
        let run_bytes =
            common.iter().fold(axes.fused.reads[*read].dtype.bytes() as i64, |a, &b| a.saturating_mul(b));
        common.len() < order.len() && run_bytes < MIN_COMMON_RUN_BYTES
    };
    let Some(LargeLoad { read, order, .. }) = loads.iter().find(|load| is_transposed(load)) else {
        return Vec::new();
    };
    let is_short = |axis: usize| axes.extents[axis].high() <= SHORT_AXIS;
    let searched =
        || PatchSearch::new(axes, target).ranked(most, 0).into_iter().take(RIVALS).map(Form::Patch);

    // What stands in padding must not be loaded, and a stencil's loads overlap. There the results are staged instead.
    let mut staged = match axes.is_padded() || axes.taps() > 1 {
        false => Vec::from_iter(loads.iter().filter(|load| load.order == *order).map(|load| load.id)),
        true if 2 * loads.iter().filter(|load| is_transposed(load)).count() > loads.len() => {
            axes.fused.roots()
        }
        true => Vec::new(),
    };
    staged.sort();
    staged.dedup();
    let sizes = TILE_BYTES.into_iter().filter(|_| !staged.is_empty());
    let tiles = sizes.filter_map(|bytes| SharedTile::new(axes, &staged, order, bytes));
    let mut tiles = tiles.map(Form::Shared);
    let mut forms = Vec::from_iter(tiles.next());
    let in_registers = Patch::transposing(axes, target, *read, order[0]);
    if is_short(order[0]) || is_short(last) || forms.is_empty() && in_registers.is_none() {
        forms.extend(searched());
    }
    forms.extend(in_registers.map(Form::Patch));
    forms.extend(tiles);
    forms.push(Form::Flat);
    forms
}

/// The forms for a map that reads a tensor at several places, if neighbouring points have enough in common.
fn stencils(axes: &MapAxes<'_>, target: &Target, most: i64, has_windows: bool) -> Vec<Form> {
    let search = PatchSearch::new(axes, target);
    let mut patches = search.ranked(most, 0);
    let Some(unshared) = patches.first().map(|best| axes.unshared_work(&best.sides)) else {
        return Vec::new();
    };
    if !has_windows && axes.taps() < MIN_STENCIL_TAPS && unshared > MAX_UNSHARED_WORK {
        return Vec::new();
    }
    let (last, wave) = (axes.last(), i64::from(target.wave_width));
    // The estimate knows nothing of latency, which neighbours in one image hide best. So such a patch gets to race.
    if has_windows && last > 1 && patches[0].sides[last - 1] == 1 {
        patches.splice(1..1, search.ranked(most, last - 1).into_iter().take(1));
    }
    if axes.has_several_steps(&patches[0].sides) && !has_windows {
        for patch in &mut patches {
            let row = patch.counts(&axes.extents)[last].high();
            let across = (0..last).rfind(|&axis| patch.sides[axis] > 1);
            if let Some(across) = across.filter(|_| row >= MIN_BLOCKED_ROW_WAVES * wave) {
                *patch = patch.clone().in_blocks(axes, wave, across);
            }
        }
    } else if !axes.is_image() && !has_windows {
        patches = search.ranked(most.min(MAX_ONE_STEP_POINTS), 0);
        if axes.extents.len() == CUBE_SIDES.len() && most >= MAX_ONE_STEP_POINTS {
            patches.retain(|patch| patch.sides != CUBE_SIDES);
            patches.insert(0, Patch { sides: CUBE_SIDES.to_vec(), block: None });
        }
    }
    let mut forms = Vec::from_iter(patches.into_iter().map(Form::Patch));
    if !has_windows && axes.is_padded() {
        // A patch loads both sides of a concatenation, and a flat kernel only the one that it needs.
        forms.insert(0, Form::Flat);
    } else if !has_windows && unshared > FLAT_UNSHARED_WORK && axes.taps() < MIN_STENCIL_TAPS {
        forms.insert(forms.len().min(1), Form::Flat);
    }
    forms
}

impl Form {
    fn candidate(self) -> Candidate<Form> {
        let name = match &self {
            Form::Flat => "flat".into(),
            Form::Patch(patch) => patch.name(),
            Form::Shared(tile) => tile.name(),
            Form::Planes(planes) => planes.name(),
        };
        Candidate::new(name, self)
    }

    /// This is 0 or more at the sizes that it serves.
    fn room(&self, axes: &MapAxes<'_>) -> Expr {
        match self {
            Form::Flat | Form::Shared(_) => 0.into(),
            Form::Patch(patch) => patch.room(&axes.extents),
            Form::Planes(planes) => planes.room(axes),
        }
    }

    fn kernel(&self, axes: &MapAxes<'_>, target: &'static Target) -> Launch {
        match self {
            Form::Flat => flat(axes.fused, target, &[]),
            Form::Shared(tile) => tile.kernel(axes, target),
            Form::Patch(patch) => {
                let launch = fitting(axes, target, patch, |patch| patch::kernel(axes, target, patch));
                Launch { narrowed: ragged_rows(axes, target), ..launch }
            }
            Form::Planes(planes) => fitting(axes, target, &planes.patch, |patch| {
                Some(planes.kernel(axes, target, patch)).filter(|launch| patch::fits_registers(axes, launch))
            }),
        }
    }
}

/// What `kernel` gives for a patch, whose longest outer side is halved until it fits into a lane's registers.
fn fitting(
    axes: &MapAxes<'_>,
    target: &'static Target,
    patch: &Patch,
    kernel: impl Fn(&Patch) -> Option<Launch>,
) -> Launch {
    let mut patch = patch.clone();
    loop {
        if let Some(launch) = kernel(&patch) {
            return launch;
        }
        let longest =
            (0..axes.last()).max_by_key(|&axis| patch.sides[axis]).filter(|&axis| patch.sides[axis] > 1);
        let side = &mut patch.sides[longest.unwrap_or(axes.last())];
        if *side == 1 {
            return flat(axes.fused, target, &[]);
        }
        *side = (*side + 1) / 2;
    }
}

/// How many of the tensors have rows that are no whole number of vectors. If that is for a free size, the aligned
/// sizes get a patch of their own.
fn ragged_rows(axes: &MapAxes<'_>, target: &Target) -> usize {
    let (fused, width) = (axes.fused, vector_width(axes.fused, target).max(4));
    let loaded = fused.entries.iter().filter_map(|entry| match entry.formula {
        Formula::Load { read, .. } => fused.reads[read].shape.last(),
        _ => None,
    });
    let is_ragged = |extent: &&Expr| extent.as_constant().is_none() && !extent.is_multiple_of(width);
    loaded.chain(axes.extents.last()).filter(is_ragged).count()
}
