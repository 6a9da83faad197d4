//! The steps of which the reduce schedule's kernels are made: a team finds its rows, sweeps them for a level's
//! partials, settles that level's results, and writes the outputs.

use wavefuse_ir::Expr;

use super::columns::{Columns, Turns};
use super::config::{Reading, ReduceConfig};
use super::partial::{Partial, Reduction, combine_partials};
use super::pieces::{Row, add_pieces, is_written_early, request, request_written_out, write_pieces};
use super::team::RowTeam;
use crate::formula::{COLUMN, ROW, Write};
use crate::kernel::{Statement, Value};
use crate::schedule::Writer;
use crate::schedule::index::vector_at;
use crate::schedule::strided_loop::{Piece, StridedLoop};

/// What gets a partial: a reduction of one row.
pub type Task = (Reduction, Row);

/// The rows that a lane's team takes, and how far their reductions have come.
pub struct Rows<'c> {
    config: &'c ReduceConfig,
    pub team: RowTeam,
    pub rows: Vec<Row>,
    pub reductions: Vec<Reduction>,
    /// The partials of the last level that was settled.
    previous_level: Vec<(Task, Partial)>,
}

impl<'c> Rows<'c> {
    pub fn new(writer: &mut Writer<'_>, config: &'c ReduceConfig, workgroup: &Expr) -> Self {
        let (team, mut rows) = (RowTeam::new(writer, config), Vec::new());
        for turn in 0..config.turns {
            let block = (workgroup * config.turns + turn) * &team.teams + &team.number;
            for (row, exists) in config.block.locate(writer, &block) {
                let exists = writer.both(exists, team.is_busy());
                rows.push(Row { number: vector_at(&row, config.row_width), exists });
            }
        }
        let reductions = Reduction::all(writer.fused, config.reading == Reading::Streamed);
        Self { config, team, rows, reductions, previous_level: Vec::new() }
    }

    /// The loop over the whole row, or over the part of this number and span.
    pub fn stream(&self, writer: &mut Writer<'_>, part: Option<[&Expr; 2]>) -> Columns {
        let (config, columns) = (self.config, &writer.fused.extents[COLUMN]);
        let mut along = StridedLoop::new(
            columns,
            &self.team.member,
            config.team_lanes,
            config.column_width,
            config.unroll,
        );
        if let Some([number, span]) = part {
            along = along.part(number, span);
        }
        if let Some(lines) = &config.lines {
            // A strided loop has a fixed number of lanes, so here each lane has one of its own.
            let count = (&along.count - &self.team.member).div_ceil(&lines.team_lanes).maximum(0);
            let count = writer.named(&count, &(columns.div_ceil(&lines.team_lanes) + 1));
            let first = writer.named(&(along.start + &self.team.member), columns);
            let step = writer.named(&lines.team_lanes, &(config.team_lanes + 1).into());
            let step = lines.team_lanes.as_constant().map_or(step, Expr::from);
            return Columns::Spread {
                own: StridedLoop::new(&count, &0.into(), 1, 1, config.unroll),
                first,
                step,
            };
        }
        if config.aligns_rows {
            along = along.aligned(writer, &(&self.rows[0].number * columns));
        }
        Columns::Streamed(along)
    }

    /// The pieces that the lane holds.
    pub fn hold(&self, writer: &mut Writer<'_>) -> Columns {
        let (config, width) = (self.config, self.config.column_width);
        let length = &writer.fused.extents[COLUMN];
        // Every vector of the row has its lane, so this changes nothing but the bounds, which keep indices narrow.
        let columns = match length.as_constant() {
            Some(_) => length.clone(),
            None => (length / width).minimum(config.columns_in_round() / width) * width + length % width,
        };
        let row_start = &self.rows[0].number * length;
        let mut head = Expr::from(0);
        let mut first = head.clone();
        if config.aligns_rows {
            first = row_start.div_ceil(width) * width - &row_start;
            head = writer.named(&first, &width.into());
        }
        let (whole, tail) = ((&columns - &head) / width, (&columns - &head) % width);

        let turns = Turns { lane: &self.team.member, lanes: &self.team.lanes };
        // A team whose size follows the row's length has a lane for each leftover.
        let rounds = |count: &Expr| (count.high() + config.team_lanes - 1) / config.team_lanes;
        let mut pieces = |count: &Expr, rounds: i64, position: &dyn Fn(&Expr) -> Expr| {
            let places = turns.places(writer, count, rounds).into_iter();
            Vec::from_iter(places.map(|(place, condition)| Piece { position: position(&place), condition }))
        };
        let vectors = pieces(&whole, config.unroll, &|vector| &first + vector_at(vector, width));
        let mut leftovers = pieces(&head, rounds(&head), &Expr::clone);
        // Counted from the end, a piece that does not exist still lies in the row.
        leftovers.extend(pieces(&tail, rounds(&tail), &|from_end| &columns - 1 - from_end).into_iter().rev());
        Columns::Held { vectors, leftovers }
    }

    /// Each reduction of a level, with each row.
    pub fn tasks(&self, level: usize) -> Vec<Task> {
        let of_level = self.reductions.iter().filter(|reduction| reduction.level == level);
        of_level.flat_map(|&reduction| self.rows.iter().map(move |row| (reduction, row.clone()))).collect()
    }

    /// The team's partial of the columns, for each task of a level.
    pub fn sweep<'a>(&mut self, writer: &mut Writer<'a>, columns: &Columns, level: usize) -> Vec<Partial> {
        let (config, tasks) = (self.config, self.tasks(level));
        if tasks.is_empty() {
            return Vec::new();
        }
        let fused = writer.fused;
        let is_early = |write: &Write| is_written_early(fused, write);
        let writes_early =
            level == 1 && config.reading == Reading::Streamed && fused.writes.iter().any(is_early);
        let mut visit = |writer: &mut Writer<'a>, pieces: &[Piece], values: Vec<Value>| -> Vec<Value> {
            for (reduction, row) in &tasks {
                request(writer, &[reduction.source], row, pieces);
                if config.block.rows() > 1 {
                    request_written_out(writer, reduction.source, row, pieces);
                }
            }
            let add = |(task, (_, partial)): (&Task, (&Reduction, Partial))| {
                let is_paced = level == 1 && config.is_paced(&task.0, writer.code.target());
                let mut partial = partial;
                for pieces in pieces.chunks(if is_paced { 1 } else { config.pieces_at_once() }) {
                    partial = add_pieces(writer, config, (&task.0, &task.1), partial, pieces);
                    if is_paced {
                        writer.code.push(Statement::Boundary);
                    }
                }
                partial
            };
            let values = tasks.iter().zip(apart(&tasks, &values)).flat_map(add).collect();
            for row in self.rows.iter().filter(|_| writes_early) {
                write_pieces(writer, is_early, row, pieces);
            }
            values
        };
        // A CPU keeps a whole vector of totals in one register. On a GPU each element would take its own.
        let is_wide = !writer.code.target().has_lanes() && config.column_width > 1;
        let width = if is_wide { config.column_width } else { config.partial_width() };
        let empty =
            Vec::from_iter(tasks.iter().flat_map(|(reduction, _)| reduction.empty(writer, width as usize)));
        let order_matters = tasks.iter().any(|(reduction, _)| reduction.sums_floats());
        let merge = |writer: &mut Writer<'a>, both: [&[Value]; 2]| merge_each(writer, &tasks, both);
        let mut values = columns.totals(writer, &empty, order_matters, &merge, &mut visit);
        if is_wide {
            let combined = combine_partials(writer, &apart(&tasks, &values), &mut |writer, vectors| {
                vectors.iter().map(|&(op, vector)| writer.combine_elements(op, vector)).collect()
            });
            values = combined.concat();
        }
        let values = columns.leftovers(writer, values, &mut visit);
        self.combine(writer, &tasks, &values)
    }

    /// The values of the lane's partials, to which the team's first lane adds the last `count` columns.
    pub fn with_last_columns(
        &self,
        writer: &mut Writer<'_>,
        tasks: &[Task],
        values: Vec<Value>,
        count: &Expr,
    ) -> Vec<Value> {
        if tasks.is_empty() || count.high() < 1 {
            return values;
        }
        let (columns, is_first) =
            (&writer.fused.extents[COLUMN], writer.is_below(&self.team.member, &1.into()));
        writer.repeat(count, values, |writer, from_end, values| {
            let pieces =
                [Piece { position: writer.named(&(columns - 1 - from_end), columns), condition: is_first }];
            let add = |(task, (_, partial)): (&Task, (&Reduction, Partial))| {
                add_pieces(writer, self.config, (&task.0, &task.1), partial, &pieces)
            };
            tasks.iter().zip(apart(tasks, &values)).flat_map(add).collect()
        })
    }

    /// The team's partial for each task, given the values of all of this lane's.
    pub fn combine(&mut self, writer: &mut Writer<'_>, tasks: &[Task], values: &[Value]) -> Vec<Partial> {
        combine_partials(writer, &apart(tasks, values), &mut |writer, values| {
            self.team.combine_each(writer, values)
        })
    }

    /// Provides the results of a level, given the partials of whole rows for its tasks.
    pub fn settle(&mut self, writer: &mut Writer<'_>, level: usize, partials: Vec<Partial>) {
        // An online sum is corrected to its centre, which is only known now that the level of its base is done.
        for ((base, row), partial) in &self.previous_level {
            base.provide_followers(writer, &row.at(&0.into()), partial);
        }
        self.previous_level = self.tasks(level).into_iter().zip(partials).collect();
        for ((reduction, row), partial) in &self.previous_level {
            let result = reduction.result(writer, partial);
            writer.provide(reduction.id, &row.at(&0.into()), result);
        }
        // What is the same for a whole row is worked out before the next loop, not in it.
        let entries = writer.fused.entries.iter().enumerate();
        for (id, _) in entries.filter(|(_, entry)| entry.level == level && entry.variables == 1 << ROW) {
            for row in &self.rows {
                writer.value(id, &row.at(&0.into()));
            }
        }
        if self.config.reading == Reading::HeldAsStored {
            writer.keep_only_reads(COLUMN);
        }
    }

    /// The condition that this lane is the one that stores what belongs to a whole row.
    pub fn leads(&self, writer: &mut Writer<'_>, row: &Row) -> Option<Value> {
        let is_first = writer.is_below(&self.team.member, &1.into());
        writer.both(row.exists, is_first)
    }

    /// Writes the outputs that have one element for each row, where `condition` holds.
    pub fn write_per_row(&self, writer: &mut Writer<'_>, condition: Option<Value>) {
        let place = |row: &Row| {
            let leads = self.leads(writer, row);
            (row.at(&0.into()), writer.both(leads, condition))
        };
        let points = Vec::from_iter(self.rows.iter().map(place));
        writer.write_outputs(|write| write.is_per_row, &points);
    }

    /// Writes the `chosen` outputs, which have an element for each column.
    pub fn write_per_column(
        &self,
        writer: &mut Writer<'_>,
        columns: &Columns,
        chosen: impl Fn(&Write) -> bool + Copy,
        is_backwards: bool,
    ) {
        if !writer.fused.writes.iter().any(chosen) {
            return;
        }
        for row in &self.rows {
            columns.for_each(writer, is_backwards, |writer, pieces| {
                for pieces in pieces.chunks(self.config.pieces_at_once()) {
                    write_pieces(writer, chosen, row, pieces);
                }
            });
        }
    }
}

/// The partial of each task, given the values of all in turn.
fn apart<'t>(tasks: &'t [Task], values: &[Value]) -> Vec<(&'t Reduction, Partial)> {
    let mut values = values.iter().copied();
    tasks
        .iter()
        .map(|(reduction, _)| (reduction, values.by_ref().take(reduction.ops().len()).collect()))
        .collect()
}

/// The values of each task's partial of the elements of both.
pub fn merge_each(writer: &mut Writer<'_>, tasks: &[Task], both: [&[Value]; 2]) -> Vec<Value> {
    let [ours, theirs] = both.map(|values| apart(tasks, values));
    let pairs = ours.into_iter().zip(theirs);
    pairs.flat_map(|((reduction, ours), (_, theirs))| reduction.merge(writer, [&ours, &theirs])).collect()
}
