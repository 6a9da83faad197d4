//! Writes one kernel of the reduce schedule.

use wavefuse_ir::{Expr, Target, TensorType};

use super::layout::{Layout, Reading};
use super::tally::{Reduction, Tally, pool};
use crate::formula::{COLUMN, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::combine::Team;
use crate::schedule::evaluate::point;
use crate::schedule::index::vector_at;
use crate::schedule::sweep::{Piece, Sweep};
use crate::schedule::{Launch, Writer};

/// One launch's share of a split reduction.
pub struct Split<'a> {
    pub parts: &'a Expr,
    pub span: &'a Expr,
    /// Each value of each reduction's tally, by part and row.
    pub scratch: &'a [TensorType],
    /// The level whose tallies it stores. With none, it writes the outputs.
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

/// What gets a tally: a reduction of one row.
type Task<'t> = (&'t Reduction, &'t Row);

pub fn kernel(fused: &Fused, target: &'static Target, layout: &Layout, split: Option<Split<'_>>) -> Launch {
    let stored_level = split.as_ref().and_then(|split| split.level);
    let writes_columns = fused.writes.iter().any(|write| !write.is_per_row);
    let sweeps_columns = stored_level.is_some() || writes_columns;
    let parts = split.as_ref().filter(|_| sweeps_columns).map_or(1.into(), |split| split.parts.clone());
    let scratch = split.as_ref().map_or(&[][..], |split| split.scratch);
    let mut writer = Writer::new(fused, target, layout.workgroup_lanes, scratch);
    writer.narrowed += usize::from(layout.is_narrowed);
    let reductions = Reduction::all(fused, layout.reading == Reading::Streamed);
    // Where as much is written as read, this hint costs time.
    if Reduction::take_one_sweep(fused) {
        writer.stream_large_reads();
    }
    // Pieces that are worked on together have their loads in flight together, and their results in registers.
    let at_once = if layout.reading == Reading::HeldAsStored { 1 } else { usize::MAX };

    writer.launch([&parts, &layout.workgroups()], |writer, [part, workgroup]| {
        let mut team = Team::new(layout.team_lanes, layout.team_stride, layout.workgroup_lanes);
        let member = team.member(&writer.lane);
        let block = layout.block.locate(writer, &(workgroup * layout.teams() + team.number(&writer.lane)));
        let rows: Vec<Row> = block
            .into_iter()
            .map(|(row, exists)| Row { number: vector_at(&row, layout.row_width), exists })
            .collect();
        let is_first = writer.is_below(&member, &1.into());

        let mut columns =
            Sweep::new(&fused.extents[COLUMN], &member, team.lanes, layout.column_width, layout.unroll);
        if let Some(split) = &split {
            columns = columns.part(&part, split.span);
        }
        if layout.reading != Reading::Streamed {
            for (position, exists, own) in columns.hold(writer) {
                writer.read_only_if(exists, &own, &rows[0].at(&position));
            }
        } else if layout.aligns_rows {
            columns = columns.aligned(writer, &(&rows[0].number * &fused.extents[COLUMN]));
        }
        let place = |part: &Expr, row: &Row| part * &fused.extents[ROW] + &row.number;

        let mut followed: Vec<(Task<'_>, Tally)> = Vec::new();
        for level in 1..=fused.entries.iter().map(|entry| entry.level).fold(0, usize::max) {
            let of_level = reductions.iter().filter(|reduction| reduction.level == level);
            let tasks: Vec<Task<'_>> = of_level.flat_map(|r| rows.iter().map(move |row| (r, row))).collect();
            let tallies = match &split {
                _ if tasks.is_empty() => Vec::new(),
                Some(split) if stored_level != Some(level) => {
                    let parts = Sweep::new(split.parts, &member, team.lanes, 1, 1);
                    sweep(
                        writer,
                        &parts,
                        &tasks,
                        layout.row_width,
                        &|writer, (reduction, row), tally, pieces| {
                            let places = reduction.first_place..reduction.first_place + tally.len();
                            let stored: Tally = places
                                .map(|k| writer.load(writer.scratch(k), &place(&pieces[0].position, row)))
                                .collect();
                            reduction.merge(writer, [tally, &stored])
                        },
                    )
                }
                _ => sweep(writer, &columns, &tasks, layout.row_width, &|writer, task, tally, pieces| {
                    pieces.chunks(at_once).fold(tally.to_vec(), |tally, pieces| {
                        add_pieces(writer, task, tally, pieces, layout.row_width)
                    })
                }),
            };
            let tallies: Vec<_> = tasks.iter().map(|task| task.0).zip(tallies).collect();
            let tallies = pool(writer, &tallies, &mut |writer, partials| team.combine_each(writer, partials));
            if stored_level == Some(level) {
                for ((reduction, row), tally) in tasks.into_iter().zip(tallies) {
                    let leads_row = writer.both(row.exists, is_first);
                    writer.when(leads_row, |writer| {
                        for (k, value) in (reduction.first_place..).zip(tally) {
                            writer.store(writer.scratch(k), &place(&part, row), value);
                        }
                    });
                }
                return;
            }

            for ((leader, row), tally) in followed {
                leader.provide_follower(writer, &row.at(&0.into()), &tally);
            }
            followed = tasks.into_iter().zip(tallies).collect();
            for ((reduction, row), tally) in &followed {
                let result = reduction.result(writer, tally);
                writer.provide(reduction.id, &row.at(&0.into()), result);
            }
            // What is the same for a whole row is worked out before the next loop, not in it.
            let entries = fused.entries.iter().enumerate();
            for (id, _) in entries.filter(|(_, entry)| entry.level == level && entry.variables == 1 << ROW) {
                rows.iter().for_each(|row| _ = writer.value(id, &row.at(&0.into())));
            }
            if layout.reading == Reading::HeldAsStored {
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
                points
                    .chunks(at_once)
                    .for_each(|points| writer.write_outputs(|write| !write.is_per_row, points));
            });
        }
    })
}

type Step<'s, 'a> = &'s dyn Fn(&mut Writer<'a>, Task<'_>, &[Value], &[Piece]) -> Tally;

/// One lane's tally for each task, after a `step` with each of its pieces of `along`.
fn sweep<'a>(
    writer: &mut Writer<'a>,
    along: &Sweep,
    tasks: &[Task<'_>],
    row_width: i64,
    step: Step<'_, 'a>,
) -> Vec<Tally> {
    let apart = |values: Vec<Value>| -> Vec<(&Reduction, Tally)> {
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
            .flat_map(|(&task, (_, tally))| step(writer, task, &tally, pieces))
            .collect()
    };
    // A vector of totals is free where vectors are real, and costs registers where lanes are.
    let width = if writer.code.target().has_lanes() { row_width } else { row_width * along.width };
    let empty: Vec<Value> =
        tasks.iter().flat_map(|(reduction, _)| reduction.empty(writer, width as usize)).collect();
    let merge = |writer: &mut Writer<'a>, both: [&[Value]; 2]| {
        let [ours, theirs] = both.map(|values| apart(values.to_vec()));
        let pairs = ours.into_iter().zip(theirs);
        pairs.flat_map(|((reduction, ours), (_, theirs))| reduction.merge(writer, [&ours, &theirs])).collect()
    };
    let rounds = tasks.iter().any(|(reduction, _)| reduction.sums_floats());
    let mut values = along.totals(writer, &empty, rounds, &merge, &mut visit);
    if width > row_width {
        let pooled = pool(writer, &apart(values), &mut |writer, vectors| {
            vectors.iter().map(|&(op, vector)| writer.combine_elements(op, vector)).collect()
        });
        values = pooled.concat();
    }
    apart(along.leftovers(writer, values, &mut visit)).into_iter().map(|(_, tally)| tally).collect()
}

/// The tally with the row's elements at some pieces.
fn add_pieces(
    writer: &mut Writer<'_>,
    (reduction, row): Task<'_>,
    mut tally: Tally,
    pieces: &[Piece],
    row_width: i64,
) -> Tally {
    for alike in pieces.chunk_by(|a, b| a.condition == b.condition) {
        let element = |piece: &Piece| {
            let value = writer.value(reduction.source, &row.at(&piece.position));
            let value = writer.cast(value, reduction.dtype);
            writer.code.splat(value, row_width as usize * piece.width())
        };
        let elements: Vec<Value> = alike.iter().map(element).collect();
        let added = reduction.add(writer, &tally, &elements);
        let choose = |(added, before)| {
            alike[0].condition.map_or(added, |counts| writer.code.select(counts, added, before))
        };
        tally = added.into_iter().zip(tally).map(choose).collect();
    }
    tally
}
