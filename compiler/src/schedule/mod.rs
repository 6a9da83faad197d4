//! Schedules: from a group's formulas to kernels, by deciding which lane evaluates which index.
//!
//! They ask the target for facts, never for its name, so AMD and NVIDIA run the same ones. Where the best
//! kernel depends on sizes that are only known at run time, a schedule holds alternatives.
//!
//! Each folder is the schedule of one [`Domain`]. The files beside them are what the schedules share:
//!
//! | File | Job |
//! |---|---|
//! | [`offer`], [`cost`], [`trial_sizes`] | The configs among which timing or an estimate chooses |
//! | [`subject`] | What the runtime must know of a group to time it |
//! | [`writer`] | The kernel that is being written, its arguments and its grid |
//! | [`arithmetic`], [`division`] | Index expressions as instructions |
//! | [`index_width`], [`bounds`] | Kernels with 32-bit indices for symbolic sizes, and the sizes that they serve |
//! | [`straddle`] | The indices of a vector that may lie in two rows |
//! | [`index`] | Loops, branches and memory accesses |
//! | [`evaluate`], [`reads`], [`padding`], [`gather`] | A formula's value at a point, and the loads that it needs |
//! | [`buffer_load`] | AMD's loads that need no address arithmetic, and give zeros past an edge |
//! | [`dies`] | The order of workgroups on a chip of several dies |
//! | [`strided_loop`] | A loop that shares a range among lanes |
//! | [`combine`], [`team_size`] | Teams of lanes, and how they add up their parts |
//! | [`accumulator`], [`cascade`], [`long_depth`] | What keeps long sums and products accurate |
//! | [`words`] | Counts, atomics and sums along a wave, for sorts and scatters |
//! | [`non_temporal`] | The loads that the cache need not keep |

mod accumulator;
mod arithmetic;
pub mod attention;
mod bounds;
mod buffer_load;
mod cascade;
mod combine;
pub mod cost;
mod dies;
mod division;
mod evaluate;
mod gather;
pub mod gemm;
mod index;
mod index_width;
pub mod long_depth;
mod map;
mod non_temporal;
mod offer;
mod padding;
mod reads;
mod reduce;
mod scan;
mod scatter;
mod sort;
mod straddle;
mod strided_loop;
pub mod subject;
mod team_size;
mod trial_sizes;
mod words;
mod writer;

use std::collections::BTreeMap;

use index_width::for_each_index_width;
use offer::Candidate;
pub use offer::Search;
use wavefuse_ir::{Expr, Target, TensorType};
pub use writer::Launch;
use writer::Writer;

use crate::formula::vectors::{MAX_UNROLLED_INSTRUCTIONS, power_below, vector_width};
use crate::formula::{COLUMN, DEPTH, Domain, Formula, Fused, ROW};
use crate::permissions::Breadth;

/// The usual size of a GPU's workgroup.
const WORKGROUP_LANES: i64 = 256;

/// The elements that an unrolled loop may have in flight. Each takes a register, and with many more, too few waves
/// would be resident to keep memory busy.
const MAX_UNROLLED_ELEMENTS: i64 = 64;
/// The most vectors in one round of an unrolled loop. Fitted on an NVIDIA H200.
const MAX_UNROLL: i64 = 4;

/// How a group is computed.
#[derive(Clone, Debug)]
pub enum Schedule {
    /// Launches in order, which share some scratch tensors.
    Launches { launches: Vec<Launch>, scratch: Vec<TensorType> },
    /// The first if the expression is 0 or more, else the second.
    Choose(Expr, Box<[Schedule; 2]>),
    /// Ways to compute the group, among which the runtime chooses by speed. None holds further routes.
    Routes(Vec<Route>),
}

/// One way to compute a group. The default is the cheapest whose conditions hold, and one always does.
#[derive(Clone, Debug)]
pub struct Route {
    /// Its name in reports and in the tuning table, without white space.
    pub name: String,
    /// It is a candidate where none of these is negative.
    pub conditions: Vec<Expr>,
    /// Its estimated time, in cycles.
    pub cost: Expr,
    pub schedule: Schedule,
}

impl From<Launch> for Schedule {
    fn from(launch: Launch) -> Self {
        Schedule::Launches { launches: vec![launch], scratch: Vec::new() }
    }
}

impl Schedule {
    /// A choice at run time, unless it can be made now.
    fn choose(
        non_negative: Expr,
        then: impl FnOnce() -> Schedule,
        otherwise: impl FnOnce() -> Schedule,
    ) -> Schedule {
        match () {
            _ if non_negative.is_non_negative() => then(),
            _ if non_negative.high() < 0 => otherwise(),
            _ => Schedule::Choose(non_negative, Box::new([then(), otherwise()])),
        }
    }

    /// The launches of all its alternatives.
    pub fn launches(&self) -> Vec<&Launch> {
        match self {
            Schedule::Launches { launches, .. } => launches.iter().collect(),
            Schedule::Choose(_, alternatives) => alternatives.iter().flat_map(Schedule::launches).collect(),
            Schedule::Routes(routes) => routes.iter().flat_map(|route| route.schedule.launches()).collect(),
        }
    }

    /// The most accesses that any of its kernels makes narrower than it wanted.
    fn narrowed(&self) -> usize {
        self.launches().iter().map(|launch| launch.narrowed).fold(0, usize::max)
    }
}

/// The kernels for work that is not timed by itself, as it is part of a route.
pub fn schedule(fused: &Fused, target: &'static Target) -> Schedule {
    alternatives(fused, target, Search { target, breadth: Breadth::Cheapest, winners: &[] }).by_cost()
}

/// Whether there is a kernel for a group with column totals.
pub fn reduces_both_axes(fused: &Fused, target: &'static Target) -> bool {
    reduce::both_axes::fits(fused, target)
}

/// The kernels for a group, with a route for each candidate that the search asks for.
pub fn alternatives(fused: &Fused, target: &'static Target, search: Search<'_>) -> Schedule {
    for_each_index_width(fused, search, |fused, search| match fused.domain {
        Domain::Contract if target.has_lanes() => gemm::schedule(fused, target, search),
        _ => for_each_alignment(fused, target, |fused| for_any_size(fused, target, search)),
    })
}

/// What `write` gives for a group. If vectors need a symbolic extent to be a multiple of their width, there
/// is one set of kernels for when it is and one for when it is not.
fn for_each_alignment(fused: &Fused, target: &Target, write: impl Fn(&Fused) -> Schedule) -> Schedule {
    let general = write(fused);
    let tensors = fused.reads.iter().chain(fused.writes.iter().map(|write| &write.ty));
    // Where vectors run across the rows, a row's elements are taken one by one, so a row may have any length.
    let is_across =
        matches!(fused.domain, Domain::Reduce | Domain::Scan(_)) && fused.is_denser_along(ROW, COLUMN);
    let looped_over = [COLUMN, DEPTH].into_iter().filter(|_| !is_across).map(|axis| &fused.extents[axis]);
    let innermost = tensors.filter_map(|ty| ty.shape.last()).chain(looped_over);
    let width = vector_width(fused, target).max(4);
    let as_multiple = |name| (std::sync::Arc::clone(&name), Expr::symbol(name) / width * width);
    let ragged = innermost.filter(|extent| !extent.is_multiple_of(width));
    let multiples: BTreeMap<_, _> = ragged.flat_map(Expr::symbols).map(as_multiple).collect();
    if general.narrowed() == 0 || multiples.is_empty() || fused.is_fallback() {
        return general;
    }
    let whole = fused.with_symbols(&multiples);
    // An extent such as `n % 4` is 0 where `n` is a multiple, and an empty tensor needs no kernels of its own.
    let sizes = whole.writes.iter().map(|write| write.ty.elements()).chain(whole.extents.clone());
    if sizes.into_iter().any(|size| size.high() < 1) {
        return general;
    }
    let aligned = write(&whole);
    if aligned.narrowed() >= general.narrowed() {
        return general;
    }
    let leftover: Expr = multiples.into_keys().map(|name| Expr::symbol(name) % width).sum();
    Schedule::Choose(-leftover, Box::new([aligned, general]))
}

fn for_any_size(fused: &Fused, target: &'static Target, search: Search<'_>) -> Schedule {
    match fused.domain {
        Domain::Map if fused.is_fallback() => map::flat(fused, target, &[]).into(),
        Domain::Map => map::schedule(fused, target, search),
        Domain::Reduce => reduce::schedule(fused, target, search),
        Domain::Contract => search
            .offer(vec![Candidate::new("blocks", ())], |()| Some(gemm::cpu::schedule(fused, target).into())),
        Domain::Scan(op) => scan::schedule(fused, target, op),
        Domain::Sort { descending } => sort::schedule(fused, target, descending, search),
        Domain::Attention => attention::schedule(fused, target, search),
        Domain::Scatter { .. } => scatter::schedule(fused, target, search),
    }
}

/// How many vectors of `width` a loop's body may take before it grows too large.
fn unroll_limit(fused: &Fused, width: i64) -> i64 {
    if fused.is_fallback() {
        // Single elements would leave too few bytes in flight.
        return if fused.domain == Domain::Map { (MAX_UNROLL / width).max(1) } else { 1 };
    }
    let by_size = MAX_UNROLLED_INSTRUCTIONS / (width * fused.instructions(&fused.roots()) as i64).max(1);
    // Each padded view has conditions and an address of its own, even where they all read one tensor.
    let padded = fused.entries.iter().filter(|entry| matches!(entry.formula, Formula::Padded { .. })).count();
    let by_registers =
        MAX_UNROLLED_ELEMENTS / (width * fused.reads.len().max(fused.writes.len()).max(padded) as i64);
    power_below(by_size.min(by_registers).min(MAX_UNROLL))
}

/// The greatest power of two that is at most both an estimate and a limit, or 1.
fn power_within(wanted: f64, limit: i64) -> i64 {
    power_below((wanted as i64).min(limit))
}

/// The least power of two that is at least `n`.
fn power_above(n: i64) -> i64 {
    power_below(n.saturating_mul(2) - 1)
}
