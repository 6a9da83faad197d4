//! The scan schedule: a team of lanes goes along each row, tile by tile, and carries the total so far.
//!
//! When a few very long rows would leave the device idle, each is split among workgroups: one launch leaves
//! the total of every part in scratch memory, and the next starts each part from those before it. The order
//! of the operations depends on the sizes alone, so every run gives the same result.

use wavefuse_ir::{Expr, ReduceOp, Scalar, Target, TensorType};

use super::cascade::Cascade;
use super::combine::{Team, partial_dtype};
use super::evaluate::point;
use super::index::{extent_for, fitting_width, vector_at};
use super::{Launch, Schedule, WORKGROUP_LANES, Writer, power_above};
use crate::formula::{COLUMN, Fused, ROW};
use crate::kernel::{Instruction, Memory, Value};

/// The neighbouring elements of a tile that one lane takes.
const LANE_ELEMENTS: i64 = 4;
/// The rows that lie side by side, in lanes or in a CPU's vectors, when memory runs along the rows.
const ROWS_ACROSS: i64 = 16;
/// A row of symbolic length up to this gets one wave, and a longer one a workgroup.
const SHORT_ROW: i64 = 512;
/// Rows are split into parts of at least this many tiles, until there are enough workgroups.
const MIN_TILES_IN_PART: [i64; 2] = [1 << 14, 8];
const ENOUGH_WORKGROUPS: [i64; 2] = [64, 1024];

pub fn schedule(fused: &Fused, target: &'static Target, op: ReduceOp) -> Schedule {
    let (rows, columns) = (&fused.extents[ROW], &fused.extents[COLUMN]);
    let is_across = fused.is_denser_along(ROW, COLUMN);
    let enough_for = |count: i64, most: i64| power_above(count.min(most));
    let (workgroup_lanes, stride, row_width) = match (target.has_lanes(), is_across) {
        (true, true) => (WORKGROUP_LANES, enough_for(rows.high(), ROWS_ACROSS), 1),
        (true, false) => (WORKGROUP_LANES, 1, 1),
        (false, true) => (1, 1, fitting_width(ROWS_ACROSS, rows)),
        (false, false) => (1, 1, 1),
    };
    let lanes = enough_for(columns.div_ceil(LANE_ELEMENTS).high(), workgroup_lanes / stride);
    let dtype = fused.entries[fused.line()[0]].dtype;
    let identity = op.identity(dtype).cast(partial_dtype(dtype));
    let long = Scan { fused, target, op, identity, workgroup_lanes, lanes, stride, row_width, is_across };

    let unsplit = || {
        let whole = |scan: Scan<'_>| scan.kernel(None).into();
        let short = Scan { lanes: target.wave_width.into(), ..long };
        match is_across || lanes <= short.lanes || columns.as_constant().is_some() {
            true => whole(long),
            false => Schedule::choose(-columns.clone() + SHORT_ROW, || whole(short), || whole(long)),
        }
    };
    let [least, enough] =
        [MIN_TILES_IN_PART, ENOUGH_WORKGROUPS].map(|by| by[usize::from(target.has_lanes())]);
    let wanted = (Expr::from(enough) / long.workgroups()).minimum(long.tiles() / least);
    let split = || {
        let tiles = long.tiles().div_ceil(&wanted);
        let totals =
            TensorType::new(identity.dtype(), [&long.tiles().div_ceil(&tiles).minimum(enough), rows]);
        let launch = |is_last| long.kernel(Some(Split { totals: &totals, tiles: &tiles, is_last }));
        Schedule::Launches { launches: vec![launch(false), launch(true)], scratch: vec![totals.clone()] }
    };
    Schedule::choose(&wanted - 4, split, unsplit)
}

#[derive(Clone, Copy)]
struct Scan<'a> {
    fused: &'a Fused,
    target: &'static Target,
    op: ReduceOp,
    /// Has the type of the partial results.
    identity: Scalar,
    workgroup_lanes: i64,
    /// How many lanes share a row, and how far apart they are.
    lanes: i64,
    stride: i64,
    /// The rows in a vector.
    row_width: i64,
    is_across: bool,
}

/// One launch of a split scan.
struct Split<'a> {
    /// By part and row.
    totals: &'a TensorType,
    /// In each part.
    tiles: &'a Expr,
    is_last: bool,
}

/// A lane's place among those that share its row.
struct Place {
    member: Expr,
    team: Expr,
    /// Holds the total of each wave, if a team has several.
    shared: Option<Memory>,
}

impl<'a> Scan<'a> {
    fn teams(&self) -> i64 {
        self.workgroup_lanes / self.lanes
    }

    fn lanes_in_wave(&self) -> i64 {
        (i64::from(self.target.wave_width) / self.stride).clamp(1, self.lanes)
    }

    fn workgroups(&self) -> Expr {
        self.fused.extents[ROW].div_ceil(self.teams() * self.row_width)
    }

    fn tiles(&self) -> Expr {
        self.fused.extents[COLUMN].div_ceil(self.lanes * LANE_ELEMENTS)
    }

    fn kernel(&self, split: Option<Split<'_>>) -> Launch {
        let (rows, columns) = (&self.fused.extents[ROW], &self.fused.extents[COLUMN]);
        let [source, scanned] = self.fused.line();
        let scratch = split.as_ref().map_or(&[][..], |split| std::slice::from_ref(split.totals));
        let parts = scratch.first().map_or(1.into(), |totals| totals.shape[0].clone());
        let mut writer = Writer::new(self.fused, self.target, self.workgroup_lanes, scratch);
        writer.narrowed += usize::from(self.is_across && !self.target.has_lanes() && self.row_width < 4);

        writer.launch([&parts, &self.workgroups()], |writer, [part, workgroup]| {
            let (lane, waves) = (writer.lane.clone(), self.lanes / self.lanes_in_wave());
            let team = Team::new(self.lanes, self.stride, self.workgroup_lanes);
            let place = Place {
                member: team.member(&lane),
                team: team.number(&lane),
                shared: (waves > 1)
                    .then(|| writer.code.shared(self.identity.dtype(), (waves * self.teams()) as usize)),
            };
            let (row, row_exists) =
                writer.clamp(&(workgroup * self.teams() + &place.team), &(rows / self.row_width));
            let row = vector_at(&row, self.row_width);
            let width = if self.is_across { 1 } else { writer.dividing_width(LANE_ELEMENTS, columns) };
            let nothing = writer.constant(self.identity, self.row_width as usize);
            let or_nothing = |writer: &mut Writer<'a>, counts: Option<Value>, value: Value| {
                let value = writer.code.splat(value, self.row_width as usize);
                counts.map_or(value, |counts| writer.code.select(counts, value, nothing))
            };

            // The points of a tile that are this lane's, and its running total at each of their elements.
            let first_tile = split.as_ref().map_or(0.into(), |split| &part * split.tiles);
            let read_tile = |writer: &mut Writer<'a>, tile: Expr| {
                let (mut points, mut running) = (Vec::new(), Vec::<Value>::new());
                // In a row of one vector, a second piece would be clamped to the very point of the first.
                for piece in 0..(LANE_ELEMENTS / width).min((columns / width).high().max(1)) {
                    let turn = (&first_tile + &tile) * self.lanes + &place.member;
                    let (chunk, exists) =
                        writer.clamp(&(turn * (LANE_ELEMENTS / width) + piece), &(columns / width));
                    let at = point([(ROW, &row), (COLUMN, &vector_at(&chunk, width))]);
                    let value = writer.value(source, &at);
                    let value = writer.cast(value, self.identity.dtype());
                    for k in 0..width as usize {
                        let element = if width > 1 { writer.code.extract(value, k) } else { value };
                        let element = or_nothing(writer, exists, element);
                        running
                            .push(running.last().map_or(element, |&last| self.join(writer, last, element)));
                    }
                    points.push((at, writer.both(row_exists, exists)));
                }
                (points, running)
            };

            let (mut tiles, mut start) = (self.tiles(), nothing);
            if let Some(split) = &split {
                tiles = split.tiles.minimum(tiles - &first_tile);
                let rounds = if split.is_last { part.div_ceil(self.lanes) } else { tiles.clone() };
                let own = self.carry(writer, &rounds, [nothing, nothing], |writer, round, _, _| {
                    if !split.is_last {
                        return read_tile(writer, round).1.pop().expect("a tile has an element");
                    }
                    let earlier = round * self.lanes + &place.member;
                    let counts = writer.is_below(&earlier, &part);
                    let stored = writer.load(writer.scratch(0), &(earlier.minimum(&part) * rows + &row));
                    or_nothing(writer, counts, stored)
                });
                [_, start] = self.across_team(writer, &place, own);
                if !split.is_last {
                    let is_first = writer.is_below(&place.member, &1.into());
                    let leads = writer.both(row_exists, is_first);
                    return writer.when(leads, |w| w.store(w.scratch(0), &(&part * rows + &row), start));
                }
            }
            self.carry(writer, &tiles, [nothing, start], |writer, tile, earlier, recent| {
                let (points, running) = read_tile(writer, tile);
                let [before, total] = self.across_team(writer, &place, running[running.len() - 1]);
                let before = self.join(writer, recent, before);
                for ((at, _), running) in points.iter().zip(running.chunks(width as usize)) {
                    let totals = Vec::from_iter(running.iter().map(|&own| self.join(writer, before, own)));
                    let totals = if width > 1 { writer.code.build(&totals) } else { totals[0] };
                    // In the order in which they will be merged, or totals of positive terms could step back.
                    let totals = earlier.iter().rfold(totals, |later, &runs| self.join(writer, runs, later));
                    writer.provide(scanned, at, totals);
                }
                writer.write_outputs(|_| true, &points);
                total
            });
        })
    }

    /// `start` joined with what `step` gives in each of `count` rounds. A step gets its number and the total before
    /// it, in parts: those of a [cascade's](super::cascade) earlier runs, and that of its own.
    fn carry(
        &self,
        writer: &mut Writer<'a>,
        count: &Expr,
        [nothing, start]: [Value; 2],
        mut step: impl FnMut(&mut Writer<'a>, Expr, &[Value], Value) -> Value,
    ) -> Value {
        let cascade = Cascade {
            rounds: self.op == ReduceOp::Sum && self.identity.dtype().is_float(),
            step: 1,
            empty: &[nothing],
            merge: &|writer, [earlier, later]| vec![self.join(writer, earlier[0], later[0])],
        };
        cascade.total(writer, count, vec![start], &mut |writer, run| {
            writer.repeat(&run.count, run.initial, |writer, round, recent| {
                // As one variable, it is known to stay within the row.
                let round = match run.first == 0.into() {
                    true => round,
                    false => writer.named(&(&run.first + round), &extent_for(count)),
                };
                let fresh = step(writer, round, &run.earlier.concat(), recent[0]);
                vec![self.join(writer, recent[0], fresh)]
            })
        })[0]
    }

    fn join(&self, writer: &mut Writer<'_>, earlier: Value, later: Value) -> Value {
        writer.code.map(self.op.combiner(), self.identity.dtype(), &[earlier, later])
    }

    /// The total of the team's members before this one, and of all. The whole workgroup must get here.
    fn across_team(&self, writer: &mut Writer<'_>, place: &Place, own: Value) -> [Value; 2] {
        let (nothing, in_wave) = (writer.constant(self.identity, 1), self.lanes_in_wave());
        let (mut before, mut total) = (nothing, own);
        let mut include = |writer: &mut Writer<'_>, other: Value, position: Expr, own_position: &Expr| {
            let joined = self.join(writer, other, before);
            let is_earlier = writer.is_below(&position, own_position);
            before = is_earlier.map_or(joined, |is_earlier| writer.code.select(is_earlier, joined, before));
        };
        for bit in 0..in_wave.ilog2() {
            let shuffle = Instruction::ShuffleXor(total, (self.stride as u32) << bit);
            let other = writer.code.define(writer.code.type_of(total), shuffle);
            include(writer, other, 0.into(), &(&place.member / (1 << bit) % 2));
            total = self.join(writer, total, other);
        }
        if let Some(shared) = place.shared {
            let (own_wave, slot) = (&place.member / in_wave, |wave: &Expr| wave * self.teams() + &place.team);
            let is_first = writer.is_below(&(&place.member % in_wave), &1.into());
            writer.when(is_first, |writer| writer.store(shared, &slot(&own_wave), total));
            writer.code.barrier();
            total = (0..self.lanes / in_wave).fold(nothing, |total, wave| {
                let other = writer.load(shared, &slot(&wave.into()));
                include(writer, other, wave.into(), &own_wave);
                self.join(writer, total, other)
            });
            // The next tile's totals must wait until every wave has read these.
            writer.code.barrier();
        }
        [before, total]
    }
}
