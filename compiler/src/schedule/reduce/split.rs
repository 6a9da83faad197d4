//! Splits each row into *parts* that different workgroups take. Each level is then a launch that leaves the parts'
//! partials in scratch memory, and these are *joined* in one of two ways.
//!
//! Where a workgroup has one row, each later launch joins that row's partials for itself, which saves launches. Where
//! it has many rows, their partials would outweigh its part of them. A launch of its own then joins them, and stores
//! the few *row values*, such as a mean and a scale, that the later launches need:
//!
//! ```text
//! sweep ── partials ── join ── row values ── write the outputs, as a map does
//! ```

use std::collections::BTreeSet;

use wavefuse_ir::{Expr, Target, TensorType};

use super::columns::Turns;
use super::config::{ReduceConfig, enough_lanes};
use super::kernel::writer_for;
use super::partial::{Partial, Reduction};
use super::pieces::{is_written_last, last_level};
use super::rows::{Rows, Task, merge_each};
use super::sub_rows::SubRows;
use crate::formula::{COLUMN, FormulaId, Fused, ROW, Write};
use crate::kernel::Value;
use crate::schedule::evaluate::point;
use crate::schedule::index::{element_of, vector_at, width_of};
use crate::schedule::{Launch, Schedule, Writer};

/// The partials that a lane loads at once when it joins them.
pub const JOINED_AT_ONCE: i64 = 4;
/// The most rounds of its loop that a lane takes when it only writes outputs. They make up for loading the row values.
const MAX_WRITING_ROUNDS: i64 = 4;
/// It takes fewer while the lanes would not fill the device this many times. The last workgroups, which leave it partly
/// idle, are then a small share of all.
const MIN_WRITING_TURNS: i64 = 4;

/// The launches that take `sub_rows` of a group by `config`, in so many `parts` of `span` columns. A launch
/// that only writes outputs has the configuration for `writing`.
pub fn schedule(
    fused: &Fused,
    target: &'static Target,
    sub_rows: &SubRows,
    [config, writing]: [&ReduceConfig; 2],
    [parts, span]: [&Expr; 2],
) -> Schedule {
    let reductions = Reduction::all(fused, true);
    let levels = Vec::from_iter(BTreeSet::from_iter(reductions.iter().map(|reduction| reduction.level)));
    let column_values =
        Vec::from_iter(fused.writes.iter().filter(|write| is_written_last(fused, write)).map(|w| w.value));
    let only_joins = levels.len() == 1 && column_values.is_empty();
    let joins_apart = target.has_lanes() && (only_joins || config.is_across || sub_rows.count != 1.into());

    let partials_in_part = &sub_rows.count / config.rows_in_partial;
    let mut scratch = Vec::new();
    for dtype in reductions.iter().flat_map(Reduction::dtypes) {
        scratch.push(TensorType::new(dtype, [parts, &(&fused.extents[ROW] * &partials_in_part)]));
    }
    let mut row_values = Vec::new();
    if joins_apart {
        let swept = reductions.iter().map(|reduction| reduction.source);
        for id in needed_row_values(fused, swept.chain(column_values.iter().copied())) {
            row_values.push((id, scratch.len()));
            scratch.push(TensorType::new(fused.entries[id].dtype, [&fused.extents[ROW]]));
        }
    }
    let split = Split { fused, target, sub_rows, config, parts, span, partials_in_part, scratch, row_values };

    let mut launches = Vec::new();
    for (place, &level) in levels.iter().enumerate() {
        launches.push(split.sweep(level, joins_apart));
        if joins_apart {
            launches.push(split.join(levels.get(place + 1).map_or(last_level(fused), |next| next - 1)));
        }
    }
    match joins_apart {
        true if column_values.is_empty() => {}
        true => launches.push(split.write(writing)),
        false => launches.push(split.join_and_write(!column_values.is_empty())),
    }
    Schedule::Launches { launches, scratch: split.scratch }
}

/// The formulas that follow from a row's reductions and are the same for the whole row, as `roots` meet them first.
fn needed_row_values(fused: &Fused, roots: impl Iterator<Item = FormulaId>) -> Vec<FormulaId> {
    let (mut pending, mut found) = (BTreeSet::from_iter(roots), Vec::new());
    while let Some(id) = pending.pop_last() {
        match &fused.entries[id] {
            entry if entry.level == 0 => {}
            entry if entry.variables == 1 << ROW => found.push(id),
            entry => pending.extend(entry.formula.operands()),
        }
    }
    found
}

struct Split<'a> {
    fused: &'a Fused,
    target: &'static Target,
    sub_rows: &'a SubRows,
    config: &'a ReduceConfig,
    parts: &'a Expr,
    span: &'a Expr,
    /// The partials that one part of a row has, over all its sub-rows.
    partials_in_part: Expr,
    /// Each value of each reduction's partial, by part and sub-row; then each row value, by row.
    scratch: Vec<TensorType>,
    /// Each row value that is stored, and its number in the scratch.
    row_values: Vec<(FormulaId, usize)>,
}

impl Split<'_> {
    /// The launch that stores the partials of a level.
    fn sweep(&self, level: usize, joins_apart: bool) -> Launch {
        let config = self.config;
        let writer = writer_for(&self.sub_rows.fused, self.target, config, &self.scratch);
        writer.launch([self.parts, &config.workgroups()], |writer, [part, workgroup]| {
            let mut rows = Rows::new(writer, config, &workgroup);
            if joins_apart {
                self.load_row_values(writer, &rows, level - 1);
            } else {
                self.join_levels(writer, &mut rows, level - 1);
            }
            let columns = rows.stream(writer, Some([&part, self.span]));
            let partials = rows.sweep(writer, &columns, level);
            for ((reduction, row), partial) in rows.tasks(level).into_iter().zip(partials) {
                let vector = element_of(&row.number, 0) / config.row_width;
                let place = self.part_start(&part) + vector_at(&vector, config.partial_width());
                let leads = rows.leads(writer, &row);
                writer.when(leads, |writer| {
                    for (number, value) in (reduction.first_place..).zip(partial) {
                        writer.store(writer.scratch(number), &place, value);
                    }
                });
            }
        })
    }

    /// The launch that joins the partials up to a level, and stores the row values. The last one also writes the
    /// outputs that have one element for each row.
    fn join(&self, level: usize) -> Launch {
        let config = ReduceConfig::for_joining(self.fused, &(self.parts * &self.partials_in_part));
        let writer = Writer::new(self.fused, self.target, config.workgroup_lanes, &self.scratch);
        writer.launch([&config.workgroups()], |writer, [workgroup]| {
            let mut rows = Rows::new(writer, &config, &workgroup);
            self.join_levels(writer, &mut rows, level);
            let row = &rows.rows[0];
            let leads = rows.leads(writer, row);
            writer.when(leads, |writer| {
                for &(id, number) in self.row_values_up_to(level) {
                    let value = writer.value(id, &row.at(&0.into()));
                    let value = writer.code.narrow(value, self.fused.entries[id].dtype);
                    writer.store(writer.scratch(number), &row.number, value);
                }
            });
            if level == last_level(self.fused) {
                rows.write_per_row(writer, None);
            }
        })
    }

    /// The launch that writes the outputs with an element for each column, given the row values.
    fn write(&self, config: &ReduceConfig) -> Launch {
        let fused = &self.sub_rows.fused;
        let round = config.round();
        let lanes = config.workgroups() * config.workgroup_lanes * (&fused.extents[COLUMN] / &round);
        let span =
            (lanes / (MIN_WRITING_TURNS * enough_lanes(self.target))).minimum(MAX_WRITING_ROUNDS).maximum(1)
                * round;
        let parts = fused.extents[COLUMN].div_ceil(&span);
        let writer = writer_for(fused, self.target, config, &self.scratch);
        writer.launch([&parts, &config.workgroups()], |writer, [from_end, workgroup]| {
            let rows = Rows::new(writer, config, &workgroup);
            self.load_row_values(writer, &rows, last_level(fused));
            // The last parts come first, as the cache is most likely to hold them still.
            let part = writer.named(&(&parts - 1 - from_end), &parts);
            let columns = rows.stream(writer, Some([&part, &span]));
            rows.write_per_column(writer, &columns, |write| is_written_last(fused, write), false);
        })
    }

    /// The last launch, if each workgroup joins the partials of its rows for itself.
    fn join_and_write(&self, writes_columns: bool) -> Launch {
        let parts = if writes_columns { self.parts.clone() } else { 1.into() };
        let writer = writer_for(self.fused, self.target, self.config, &self.scratch);
        writer.launch([&parts, &self.config.workgroups()], |writer, [part, workgroup]| {
            let mut rows = Rows::new(writer, self.config, &workgroup);
            self.join_levels(writer, &mut rows, last_level(self.fused));
            let is_first_part = writer.is_below(&part, &1.into());
            rows.write_per_row(writer, is_first_part);
            let columns = rows.stream(writer, Some([&part, self.span]));
            let is_last = |write: &Write| is_written_last(self.fused, write);
            rows.write_per_column(writer, &columns, is_last, self.target.has_lanes());
        })
    }

    /// Where the partials of a part start in the scratch.
    fn part_start(&self, part: &Expr) -> Expr {
        part * &self.fused.extents[ROW] * &self.partials_in_part
    }

    fn row_values_up_to(&self, level: usize) -> impl Iterator<Item = &(FormulaId, usize)> {
        self.row_values.iter().filter(move |(id, _)| self.fused.entries[*id].level <= level)
    }

    /// Provides the row values up to a level, which an earlier launch has stored.
    fn load_row_values(&self, writer: &mut Writer<'_>, rows: &Rows<'_>, level: usize) {
        for (row, &(id, number)) in
            rows.rows.iter().flat_map(|row| self.row_values_up_to(level).map(move |v| (row, v)))
        {
            let mut elements = Vec::new();
            // A gather or a padded view may ask for one row of a vector, so each is provided by itself too.
            for element in 0..width_of(std::slice::from_ref(&row.number)) {
                let sub_row = element_of(&row.number, element);
                let stored = writer.load(writer.scratch(number), &self.sub_rows.row_of(&sub_row));
                elements.push(writer.code.widen(stored));
                writer.remember(id, &point([(ROW, &sub_row)]), elements[element]);
            }
            let vector = writer.code.build(&elements);
            writer.remember(id, &row.at(&0.into()), vector);
        }
    }

    /// Settles each level up to the `last`, from the partials that earlier launches have stored. The order is the
    /// same in every launch that does so, so all of them see the same results.
    fn join_levels(&self, writer: &mut Writer<'_>, rows: &mut Rows<'_>, last: usize) {
        let leftovers = self.sub_rows.leftovers(&self.fused.extents[COLUMN]);
        for level in 1..=last {
            let tasks = rows.tasks(level);
            let values = self.lane_share(writer, rows, &tasks);
            let values = rows.with_last_columns(writer, &tasks, values, &leftovers);
            let partials = rows.combine(writer, &tasks, &values);
            rows.settle(writer, level, partials);
        }
    }

    /// The values of each task's partial, over those of the row's stored partials that fall to this lane.
    fn lane_share(&self, writer: &mut Writer<'_>, rows: &Rows<'_>, tasks: &[Task]) -> Vec<Value> {
        let Some((_, row)) = tasks.first() else { return Vec::new() };
        let (count, most_lanes) = (self.parts * &self.partials_in_part, rows.team.lanes.high());
        let at_once = count.div_ceil(most_lanes).high().clamp(1, JOINED_AT_ONCE);
        let at_once = if rows.team.lanes.as_constant().is_some() { at_once } else { JOINED_AT_ONCE };
        let width = width_of(std::slice::from_ref(&row.number));
        let empty = Vec::from_iter(tasks.iter().flat_map(|(reduction, _)| reduction.empty(writer, width)));
        // A team that is smaller than it can be has room for all the partials in its first round.
        writer.repeat(&count.div_ceil(most_lanes * at_once), empty.clone(), |writer, round, totals| {
            let first = round * (most_lanes * at_once) + &rows.team.member;
            let mut loaded = Vec::new();
            for (number, exists) in
                (Turns { lane: &first, lanes: &rows.team.lanes }).places(writer, &count, at_once)
            {
                let values =
                    Vec::from_iter(tasks.iter().flat_map(|task| self.load_partial(writer, task, &number)));
                let or_empty =
                    |(value, &empty)| exists.map_or(value, |exists| writer.code.select(exists, value, empty));
                loaded.push(Vec::from_iter(values.into_iter().zip(&empty).map(or_empty)));
            }
            let fresh = loaded.into_iter().reduce(|ours, theirs| merge_each(writer, tasks, [&ours, &theirs]));
            merge_each(writer, tasks, [&totals, &fresh.expect("a round loads a partial")])
        })
    }

    /// The stored partial of this number, among those of a task's row.
    fn load_partial(&self, writer: &mut Writer<'_>, (reduction, row): &Task, number: &Expr) -> Partial {
        let (part, in_part) = (number / &self.partials_in_part, number % &self.partials_in_part);
        let place =
            self.part_start(&part) + self.sub_rows.place(&row.number, &in_part, &self.partials_in_part);
        let numbers = reduction.first_place..reduction.first_place + reduction.ops().len();
        numbers.map(|number| writer.load(writer.scratch(number), &place)).collect()
    }
}
