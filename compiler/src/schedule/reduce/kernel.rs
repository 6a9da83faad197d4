//! Writes one kernel of the reduce schedule. For each level in turn, every lane loops over its pieces of the row, and
//! its team then combines the lanes' partials. A last loop writes the outputs that have an element for each column.

use wavefuse_ir::{Expr, Target, TensorType};

use super::config::{Reading, ReduceConfig};
use super::partial::{Partial, Reduction, combine_partials};
use crate::formula::{COLUMN, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::combine::Team;
use crate::schedule::evaluate::point;
use crate::schedule::index::vector_at;
use crate::schedule::strided_loop::{Piece, StridedLoop};
use crate::schedule::{Launch, WORKGROUP_LANES, Writer};

/// One launch's share of a split reduction.
pub struct Split<'a> {
    pub parts: &'a Expr,
    pub span: &'a Expr,
    /// Each value of each reduction's partial, by part and row.
    pub scratch: &'a [TensorType],
    /// The level whose partials it stores. With none, it writes the outputs.
    pub level: Option<usize>,
}

/// A row, or a vector of rows, that this lane's team takes.
struct Row {
    number: Expr,
    exists: Option<Value>,
}

impl Row {
    fn at(&self, column: &Expr) -> Vec<Expr> {
        point([(ROW, &self.number), (COLUMN, column)])
    }
}

/// What gets a partial: a reduction of one row.
type Task<'t> = (&'t Reduction, &'t Row);

pub fn kernel(
    fused: &Fused,
    target: &'static Target,
    config: &ReduceConfig,
    split: Option<Split<'_>>,
) -> Launch {
    let stored_level = split.as_ref().and_then(|split| split.level);
    let writes_columns = fused.writes.iter().any(|write| !write.is_per_row);
    let loops_over_columns = stored_level.is_some() || writes_columns;
    let parts = split.as_ref().filter(|_| loops_over_columns).map_or(1.into(), |split| split.parts.clone());
    let scratch = split.as_ref().map_or(&[][..], |split| split.scratch);
    let mut writer = Writer::new(fused, target, config.workgroup_lanes, scratch);
    writer.narrowed += usize::from(config.is_narrowed);
    // A deep workgroup across the rows is a small one, so it may take all the registers that a lane can have.
    if config.is_deep && config.workgroup_lanes <= WORKGROUP_LANES {
        writer.keep_loads_together(1);
    }
    let reductions = Reduction::all(fused, config.reading == Reading::Streamed);
    // Non-temporal loads only pay in a kernel that writes little. Where as much is written as read, they cost time.
    if Reduction::is_one_pass(fused) {
        writer.mark_large_reads_non_temporal();
    }
    // Pieces that are worked on together have their loads in flight together, and their results in registers.
    let at_once = if config.reading == Reading::HeldAsStored { 1 } else { usize::MAX };

    writer.launch([&parts, &config.workgroups()], |writer, [part, workgroup]| {
        let mut team = Team::new(config.team_lanes, config.team_stride, config.workgroup_lanes);
        let member = team.member(&writer.lane);
        let block = config.block.locate(writer, &(workgroup * config.teams() + team.number(&writer.lane)));
        let rows: Vec<Row> = block
            .into_iter()
            .map(|(row, exists)| Row { number: vector_at(&row, config.row_width), exists })
            .collect();
        let is_first = writer.is_below(&member, &1.into());

        let mut columns =
            StridedLoop::new(&fused.extents[COLUMN], &member, team.lanes, config.column_width, config.unroll);
        if let Some(split) = &split {
            columns = columns.part(&part, split.span);
        }
        if config.reading != Reading::Streamed {
            for (position, exists, own) in columns.hold(writer) {
                writer.read_only_if(exists, &own, &rows[0].at(&position));
            }
        } else if config.aligns_rows {
            columns = columns.aligned(writer, &(&rows[0].number * &fused.extents[COLUMN]));
        }
        let place = |part: &Expr, row: &Row| part * &fused.extents[ROW] + &row.number;

        let mut previous_level: Vec<(Task<'_>, Partial)> = Vec::new();
        for level in 1..=fused.entries.iter().map(|entry| entry.level).fold(0, usize::max) {
            let of_level = reductions.iter().filter(|reduction| reduction.level == level);
            let tasks: Vec<Task<'_>> = of_level.flat_map(|r| rows.iter().map(move |row| (r, row))).collect();
            let partials = match &split {
                _ if tasks.is_empty() => Vec::new(),
                // An earlier launch has stored this level, so the loop is over the parts.
                Some(split) if stored_level != Some(level) => {
                    let parts = StridedLoop::new(split.parts, &member, team.lanes, 1, 1);
                    lane_partials(
                        writer,
                        &parts,
                        &tasks,
                        config.row_width,
                        &|writer, (reduction, row), partial, pieces| {
                            let places = reduction.first_place..reduction.first_place + partial.len();
                            let stored: Partial = places
                                .map(|k| writer.load(writer.scratch(k), &place(&pieces[0].position, row)))
                                .collect();
                            reduction.merge(writer, [partial, &stored])
                        },
                    )
                }
                _ => lane_partials(
                    writer,
                    &columns,
                    &tasks,
                    config.row_width,
                    &|writer, task, partial, pieces| {
                        pieces.chunks(at_once).fold(partial.to_vec(), |partial, pieces| {
                            add_pieces(writer, task, partial, pieces, config.row_width)
                        })
                    },
                ),
            };
            let partials: Vec<_> = tasks.iter().map(|task| task.0).zip(partials).collect();
            let partials =
                combine_partials(writer, &partials, &mut |writer, values| team.combine_each(writer, values));
            if stored_level == Some(level) {
                for ((reduction, row), partial) in tasks.into_iter().zip(partials) {
                    let leads_row = writer.both(row.exists, is_first);
                    writer.when(leads_row, |writer| {
                        for (k, value) in (reduction.first_place..).zip(partial) {
                            writer.store(writer.scratch(k), &place(&part, row), value);
                        }
                    });
                }
                return;
            }

            // An online sum is corrected to its centre, which is only known now that the level of its base is done.
            for ((base, row), partial) in previous_level {
                base.provide_online_sum(writer, &row.at(&0.into()), &partial);
            }
            previous_level = tasks.into_iter().zip(partials).collect();
            for ((reduction, row), partial) in &previous_level {
                let result = reduction.result(writer, partial);
                writer.provide(reduction.id, &row.at(&0.into()), result);
            }
            // What is the same for a whole row is worked out before the next loop, not in it.
            let entries = fused.entries.iter().enumerate();
            for (id, _) in entries.filter(|(_, entry)| entry.level == level && entry.variables == 1 << ROW) {
                for row in &rows {
                    writer.value(id, &row.at(&0.into()));
                }
            }
            if config.reading == Reading::HeldAsStored {
                writer.keep_only_reads(COLUMN);
            }
        }

        let is_first_part = writer.is_below(&part, &1.into());
        let leads = writer.both(is_first, is_first_part);
        let points: Vec<_> =
            rows.iter().map(|row| (row.at(&0.into()), writer.both(row.exists, leads))).collect();
        writer.write_outputs(|write| write.is_per_row, &points);
        for row in rows.iter().filter(|_| writes_columns) {
            columns.for_each(writer, |writer, pieces| {
                let place =
                    |piece: &Piece| (row.at(&piece.position), writer.both(row.exists, piece.condition));
                let points: Vec<_> = pieces.iter().map(place).collect();
                for points in points.chunks(at_once) {
                    writer.write_outputs(|write| !write.is_per_row, points);
                }
            });
        }
    })
}

/// Gives a task's partial, with some more pieces.
type Step<'s, 'a> = &'s dyn Fn(&mut Writer<'a>, Task<'_>, &[Value], &[Piece]) -> Partial;

/// One lane's partial for each task, after a `step` with each of its pieces of `along`.
fn lane_partials<'a>(
    writer: &mut Writer<'a>,
    along: &StridedLoop,
    tasks: &[Task<'_>],
    row_width: i64,
    step: Step<'_, 'a>,
) -> Vec<Partial> {
    let apart = |values: Vec<Value>| -> Vec<(&Reduction, Partial)> {
        let mut values = values.into_iter();
        tasks
            .iter()
            .map(|&(reduction, _)| (reduction, values.by_ref().take(reduction.ops().len()).collect()))
            .collect()
    };
    let mut visit = |writer: &mut Writer<'a>, pieces: &[Piece], values: Vec<Value>| -> Vec<Value> {
        if pieces.is_empty() {
            return values;
        }
        tasks
            .iter()
            .zip(apart(values))
            .flat_map(|(&task, (_, partial))| step(writer, task, &partial, pieces))
            .collect()
    };
    // A CPU keeps a whole vector of totals in one register. On a GPU each element would take its own.
    let width = if writer.code.target().has_lanes() { row_width } else { row_width * along.width };
    let empty: Vec<Value> =
        tasks.iter().flat_map(|(reduction, _)| reduction.empty(writer, width as usize)).collect();
    let merge = |writer: &mut Writer<'a>, both: [&[Value]; 2]| {
        let [ours, theirs] = both.map(|values| apart(values.to_vec()));
        let pairs = ours.into_iter().zip(theirs);
        pairs.flat_map(|((reduction, ours), (_, theirs))| reduction.merge(writer, [&ours, &theirs])).collect()
    };
    let order_matters = tasks.iter().any(|(reduction, _)| reduction.sums_floats());
    let mut values = along.totals(writer, &empty, order_matters, &merge, &mut visit);
    if width > row_width {
        let combined = combine_partials(writer, &apart(values), &mut |writer, vectors| {
            vectors.iter().map(|&(op, vector)| writer.combine_elements(op, vector)).collect()
        });
        values = combined.concat();
    }
    apart(along.leftovers(writer, values, &mut visit)).into_iter().map(|(_, partial)| partial).collect()
}

/// The partial with the row's elements at some pieces.
fn add_pieces(
    writer: &mut Writer<'_>,
    (reduction, row): Task<'_>,
    mut partial: Partial,
    pieces: &[Piece],
    row_width: i64,
) -> Partial {
    for alike in pieces.chunk_by(|a, b| a.condition == b.condition) {
        let element = |piece: &Piece| {
            let value = writer.value(reduction.source, &row.at(&piece.position));
            let value = writer.cast(value, reduction.dtype);
            writer.code.splat(value, row_width as usize * piece.width())
        };
        let elements: Vec<Value> = alike.iter().map(element).collect();
        let added = reduction.add(writer, &partial, &elements);
        let choose = |(added, before)| {
            alike[0].condition.map_or(added, |exists| writer.code.select(exists, added, before))
        };
        partial = added.into_iter().zip(partial).map(choose).collect();
    }
    partial
}
