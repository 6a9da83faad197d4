//! The reduce schedule: a team of lanes takes each row through its chain of reductions, then writes the
//! outputs.
//!
//! A row that fits is read once and stays in registers. A longer one is read again for each link of the
//! chain. When a few very long rows would leave the device idle, each is split among workgroups, and each
//! link is a launch that leaves partial results in scratch memory.

use wavefuse_ir::{DType, Expr, ReduceOp, Target, TensorType};

use super::combine::Team;
use super::evaluate::point;
use super::index::{vector_at, width_of};
use super::layout::Layout;
use super::sweep::{Piece, Sweep};
use super::{Launch, Schedule, Writer};
use crate::formula::{COLUMN, Formula, FormulaId, Fused, ROW};
use crate::kernel::Value;

/// A row of symbolic length up to this gets one wave, and a longer one a workgroup.
const SHORT_ROW: i64 = 1024;
/// Rows are split when a workgroup would have this many elements, and there are too few workgroups.
const MIN_ELEMENTS_TO_SPLIT: i64 = 1 << 17;
const ENOUGH_WORKGROUPS: i64 = 1024;
const MIN_ELEMENTS_IN_PART: i64 = 1 << 14;

pub fn schedule(fused: &Fused, target: &'static Target) -> Schedule {
    let columns = &fused.extents[COLUMN];
    let long = Layout::streaming(fused, target);
    let whole = |layout: Layout| kernel(fused, target, layout, None);
    let held = long
        .held(fused)
        .map(whole)
        .filter(|launch| !target.has_lanes() || launch.kernel.peak_live_words() <= long.register_budget());
    if let Some(launch) = held {
        return launch.into();
    }

    let long = long.with_usual_workgroup();
    let unsplit = || {
        if long.team_stride > 1
            || long.team_lanes <= target.wave_width.into()
            || columns.as_constant().is_some()
        {
            return whole(long).into();
        }
        let short = Layout { team_lanes: target.wave_width.into(), unroll: 1, ..long };
        Schedule::choose(-columns.clone() + SHORT_ROW, || whole(short).into(), || whole(long).into())
    };
    let (workgroups, elements) =
        (long.workgroups(fused), columns * long.rows().min(fused.extents[ROW].high()));
    let is_starved = (&elements - MIN_ELEMENTS_TO_SPLIT).minimum(-workgroups.clone() + ENOUGH_WORKGROUPS / 2);
    let split = || {
        let wanted = (Expr::from(ENOUGH_WORKGROUPS) / workgroups).minimum(elements / MIN_ELEMENTS_IN_PART);
        let granule = long.team_lanes * long.column_width * long.unroll;
        let span = columns.div_ceil(wanted * granule) * granule;
        split_rows(fused, target, long, columns.div_ceil(&span).minimum(ENOUGH_WORKGROUPS), span)
    };
    Schedule::choose(is_starved, split, unsplit)
}

/// One launch's share of a split reduction.
struct Split<'a> {
    parts: &'a Expr,
    span: &'a Expr,
    /// The partial results of each reduction, by part and row.
    scratch: &'a [TensorType],
    /// The reductions of this level get their partial results; past the last level, the outputs are written.
    level: usize,
}

struct Reduction {
    id: FormulaId,
    op: ReduceOp,
    source: FormulaId,
    /// The type of its partial results.
    dtype: DType,
    level: usize,
    /// Its place among the kernel's reductions.
    number: usize,
}

fn reductions(fused: &Fused) -> Vec<Reduction> {
    let found = fused.entries.iter().enumerate().filter_map(|(id, entry)| match entry.formula {
        Formula::Reduce(op, source) => Some((id, op, source, entry)),
        _ => None,
    });
    let describe = |(number, (id, op, source, entry)): (usize, (_, _, _, &crate::formula::Entry))| {
        // Lanes cannot exchange bools.
        let dtype = if entry.dtype == DType::Bool { DType::U32 } else { entry.dtype.widened() };
        Reduction { id, op, source, dtype, level: entry.level, number }
    };
    found.enumerate().map(describe).collect()
}

fn levels(fused: &Fused) -> usize {
    fused.entries.iter().map(|entry| entry.level).fold(0, usize::max)
}

fn split_rows(fused: &Fused, target: &'static Target, layout: Layout, parts: Expr, span: Expr) -> Schedule {
    let partials = |reduction: &Reduction| TensorType::new(reduction.dtype, [&parts, &fused.extents[ROW]]);
    let scratch: Vec<TensorType> = reductions(fused).iter().map(partials).collect();
    let launch = |level| {
        kernel(fused, target, layout, Some(Split { parts: &parts, span: &span, scratch: &scratch, level }))
    };
    Schedule::Launches { launches: (1..=levels(fused) + 1).map(launch).collect(), scratch }
}

fn kernel(fused: &Fused, target: &'static Target, layout: Layout, split: Option<Split<'_>>) -> Launch {
    let last_level = split.as_ref().map_or(usize::MAX, |split| split.level);
    let sweeps_columns = last_level <= levels(fused) || fused.writes.iter().any(|write| !write.is_per_row);
    let parts = split.as_ref().filter(|_| sweeps_columns).map_or(1.into(), |split| split.parts.clone());
    let mut writer =
        Writer::new(fused, target, layout.workgroup_lanes, split.as_ref().map_or(&[], |split| split.scratch));
    writer.narrowed += usize::from(layout.is_narrowed);

    writer.launch([&parts, &layout.workgroups(fused)], |writer, [part, workgroup]| {
        let mut team = Team::new(layout.team_lanes, layout.team_stride, layout.workgroup_lanes);
        let member = team.member(&writer.lane);
        let chunk = workgroup * (layout.rows() / layout.row_width) + team.number(&writer.lane);
        let (chunk, row_exists) = writer.clamp(&chunk, &(&fused.extents[ROW] / layout.row_width));
        let row = vector_at(&chunk, layout.row_width);
        let at = |column: &Expr| point([(ROW, &row), (COLUMN, column)]);
        let at_row = at(&0.into());
        let is_first = writer.is_below(&member, &1.into());
        let leads_row = writer.both(row_exists, is_first);

        let mut columns =
            Sweep::new(&fused.extents[COLUMN], &member, team.lanes, layout.column_width, layout.unroll);
        if let Some(split) = &split {
            columns = columns.part(&part, split.span);
        } else if layout.is_held {
            columns.hold(writer);
        }
        let partial_at = |part: &Expr| part * &fused.extents[ROW] + &row;

        for level in 1..=levels(fused).min(last_level) {
            let reductions: Vec<Reduction> =
                reductions(fused).into_iter().filter(|r| r.level == level).collect();
            let partials = match &split {
                Some(split) if level < last_level => {
                    let parts = Sweep::new(split.parts, &member, team.lanes, 1, 1);
                    accumulate(writer, &parts, &reductions, &row, |writer, reduction, part| {
                        writer.load(writer.scratch(reduction.number), &partial_at(part))
                    })
                }
                _ => accumulate(writer, &columns, &reductions, &row, |writer, reduction, column| {
                    let value = writer.value(reduction.source, &at(column));
                    writer.cast(value, reduction.dtype)
                }),
            };
            for (reduction, partial) in reductions.iter().zip(partials) {
                let total = team.combine(writer, reduction.op, partial);
                match level == last_level {
                    true => writer
                        .when(leads_row, |w| w.store(w.scratch(reduction.number), &partial_at(&part), total)),
                    false => writer.provide(reduction.id, &at_row, total),
                }
            }
            if level == last_level {
                return;
            }
            // What is the same for a whole row is worked out before the next loop, not in it.
            let per_row = fused
                .entries
                .iter()
                .enumerate()
                .filter(|(_, entry)| entry.level == level && !entry.uses(COLUMN));
            per_row.for_each(|(id, _)| _ = writer.value(id, &at_row));
        }

        let is_first_part = writer.is_below(&part, &1.into());
        let writes_row = writer.both(leads_row, is_first_part);
        writer.write_outputs(|write| write.is_per_row, &[(at_row.clone(), writes_row)]);
        if fused.writes.iter().any(|write| !write.is_per_row) {
            columns.for_each(writer, |writer, pieces| {
                let place = |piece: &Piece| (at(&piece.position), writer.both(row_exists, piece.condition));
                let points: Vec<_> = pieces.iter().map(place).collect();
                writer.write_outputs(|write| !write.is_per_row, &points);
            });
        }
    })
}

/// One lane's partial result of each reduction, over the elements that `element` gives along `sweep`.
fn accumulate<'a>(
    writer: &mut Writer<'a>,
    sweep: &Sweep,
    reductions: &[Reduction],
    row: &Expr,
    element: impl Fn(&mut Writer<'a>, &Reduction, &Expr) -> Value,
) -> Vec<Value> {
    let row_width = width_of(std::slice::from_ref(row));
    let identity = |writer: &mut Writer<'a>, reduction: &Reduction, width: usize| {
        let identity = reduction.op.identity(writer.fused.entries[reduction.id].dtype);
        writer.constant(identity.cast(reduction.dtype), width)
    };
    // A vector of totals is free where vectors are real, and costs registers where lanes are.
    let narrowed =
        |writer: &mut Writer<'a>, op, value: Value, width: usize| match writer.code.type_of(value).width
            > width
        {
            true => writer.combine_elements(op, value),
            false => value,
        };
    let mut visit = |writer: &mut Writer<'a>, pieces: &[Piece], totals: Vec<Value>| -> Vec<Value> {
        let add = |(reduction, total): (&Reduction, Value)| {
            let width = writer.code.type_of(total).width;
            let part = |piece: &Piece| {
                let value = element(writer, reduction, &piece.position);
                let value =
                    writer.code.splat(value, row_width * width_of(std::slice::from_ref(&piece.position)));
                let (value, nothing) =
                    (narrowed(writer, reduction.op, value, width), identity(writer, reduction, width));
                piece.condition.map_or(value, |counts| writer.code.select(counts, value, nothing))
            };
            let parts: Vec<Value> = pieces.iter().map(part).collect();
            let fresh = (!parts.is_empty()).then(|| writer.combine_all(reduction.op, &parts));
            fresh.map_or(total, |fresh| writer.combine_all(reduction.op, &[total, fresh]))
        };
        reductions.iter().zip(totals).map(add).collect()
    };
    let width = if writer.code.target().has_lanes() { row_width } else { row_width * sweep.width as usize };
    let totals = reductions.iter().map(|reduction| identity(writer, reduction, width)).collect();
    let totals = sweep.vectors(writer, totals, &mut visit);
    let totals =
        reductions.iter().zip(totals).map(|(r, total)| narrowed(writer, r.op, total, row_width)).collect();
    sweep.leftovers(writer, totals, &mut visit)
}
