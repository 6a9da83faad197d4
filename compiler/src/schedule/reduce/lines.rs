//! Lays lanes over whole *lines*, where memory runs across the rows. A line is the rows that lie side by side, such as
//! the channels of one pixel. With a lane for each of its vectors, a workgroup reads consecutive memory whatever the
//! line's length. This shows the lane that reads each vector, for lines of 3 and a workgroup of 8:
//!
//! ```text
//! column     0       1       2       3
//! row        0 1 2   0 1 2   0 1 2   0 1 2
//! lane       0 1 2   3 4 5   0 1 2   3 4 5      lanes 6 and 7 are idle
//! ```
//!
//! A team's members then lie no power of two apart, so they combine through shared memory, and not by shuffles.

use wavefuse_ir::{Expr, ReduceOp, Target};

use super::config::{LANES_ACROSS, ReduceConfig, enough_lanes};
use crate::formula::{COLUMN, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::index::vector_at;
use crate::schedule::{Writer, vector_width};

/// A longer line than this has few of its vectors in the cache lines that two workgroups share.
const MAX_LINE_VECTORS: i64 = 64;
/// The columns that a lane takes at least, which make up for combining its partials.
const MIN_LANE_COLUMNS: i64 = 8;
/// With more columns than this in a lane, the last workgroups would leave the device partly idle for long.
const MAX_LANE_COLUMNS: i64 = 128;
/// About how much shared memory partials take at a time.
const BATCH_BYTES: usize = 12 << 10;
/// A team's partials are first combined into so many, and those into one.
const FIRST_TOTALS: i64 = 8;

/// How a workgroup lies over lines.
#[derive(Clone, Debug)]
pub struct Lines {
    /// The lanes that lie side by side.
    stride: Expr,
    pub team_lanes: Expr,
    /// The teams in a workgroup: those side by side, and more such if the rows are short.
    pub teams: Expr,
    /// It is not negative where a line is so long that it is shared among workgroups.
    pub are_long: Expr,
}

impl Lines {
    /// The layout for a streaming configuration, unless its own powers of two suit the lines.
    fn of(fused: &Fused, target: &Target, config: &ReduceConfig, workgroup_lanes: i64) -> Option<Lines> {
        let (axes, widest) = (fused.memory_axes(), vector_width(fused, target));
        let fastest = axes.first().filter(|axis| axis.variable == ROW);
        let line = fastest.map_or(&fused.extents[ROW], |axis| &axis.extent) / config.row_width;
        // It takes more narrow vectors to fill the same cache lines.
        let of_long_line = LANES_ACROSS * widest / config.row_width;
        let longest = MAX_LINE_VECTORS.max(of_long_line).min(workgroup_lanes);
        let are_long = &line - longest - 1;
        let is_long = (&are_long + 1).maximum(0).minimum(1);
        let stride = (line.minimum(longest) - is_long * (longest - of_long_line).max(0)).maximum(1);
        // A team needs no more lanes than fill the device, coalesce its loads and keep its loop short.
        let (columns, vectors) = (&fused.extents[COLUMN], &fused.extents[ROW] / config.row_width);
        let needed = (Expr::from(2 * enough_lanes(target)) / vectors)
            .maximum(Expr::from(MAX_LINE_VECTORS) / &stride)
            .maximum(columns / MAX_LANE_COLUMNS);
        let team_lanes = (Expr::from(workgroup_lanes) / &stride)
            .minimum(needed)
            .minimum(columns / MIN_LANE_COLUMNS)
            .maximum(1);
        let teams = Expr::from(workgroup_lanes) / (&stride * &team_lanes) * &stride;
        let suits_already = stride.as_constant().is_some_and(|stride| {
            stride % config.team_stride == 0 && (stride == config.team_stride || config.row_width == widest)
        });
        (!suits_already && team_lanes.high() > 1).then_some(Lines { stride, team_lanes, teams, are_long })
    }
}

impl ReduceConfig {
    /// The same over whole lines, in workgroups of up to so many lanes, if that is better.
    pub fn over_lines(&self, fused: &Fused, target: &Target, workgroup_lanes: i64) -> Option<ReduceConfig> {
        if !self.is_across || !target.has_lanes() || fused.is_fallback() {
            return None;
        }
        let lines = Lines::of(fused, target, self, workgroup_lanes)?;
        Some(ReduceConfig {
            workgroup_lanes: (&lines.teams * &lines.team_lanes).as_constant().unwrap_or(workgroup_lanes),
            team_lanes: lines.team_lanes.high(),
            lines: Some(lines),
            ..self.clone()
        })
    }
}

/// A lane's team over lines.
pub struct LineTeam {
    /// The lane's position in its team, and the team's in the workgroup. An idle lane has those of another lane.
    pub member: Expr,
    pub number: Expr,
    /// The condition that the lane is not idle.
    pub is_busy: Option<Value>,
    lines: Lines,
}

impl LineTeam {
    pub fn new(writer: &mut Writer<'_>, lines: &Lines) -> Self {
        let (lane, Lines { stride, team_lanes, teams, .. }) = (writer.lane.clone(), lines);
        let lanes = Expr::from(lane.high() + 1);
        // Each `stride` teams are interleaved in one block of lanes.
        let (block, in_block) = (&lane / (stride * team_lanes), &lane % stride);
        let number = block * stride + in_block;
        let is_busy = writer.is_below(&lane, &(teams * team_lanes));
        let number = writer.named(&number.minimum(teams - 1), &lanes.minimum(teams.high()));
        let member = writer.named(&(&lane / stride % team_lanes), &team_lanes.high().into());
        Self { member, number, is_busy, lines: lines.clone() }
    }

    /// The team's total of each of several partial results. The whole workgroup must get here.
    pub fn combine_each(&self, writer: &mut Writer<'_>, partials: &[(ReduceOp, Value)]) -> Vec<Value> {
        let largest =
            partials.iter().map(|&(_, value)| writer.code.type_of(value).bytes()).fold(1, usize::max);
        let at_once = BATCH_BYTES / (largest * (writer.lane.high() + 1) as usize);
        partials.chunks(at_once.max(1)).flat_map(|batch| self.combine_batch(writer, batch)).collect()
    }

    /// Every lane stores its partials. The first few members each combine a share of those, and the first member their
    /// totals, which every lane then reads.
    fn combine_batch(&self, writer: &mut Writer<'_>, partials: &[(ReduceOp, Value)]) -> Vec<Value> {
        let (lane, Lines { stride, team_lanes, .. }) = (writer.lane.clone(), &self.lines);
        let (lanes, mut arrays) = (lane.high() + 1, Vec::new());
        writer.code.release_shared();
        for &(_, partial) in partials {
            let ty = writer.code.type_of(partial);
            arrays.push((writer.code.shared(ty.dtype, lanes as usize * ty.width), ty.width as i64));
        }
        let store = |writer: &mut Writer<'_>, values: &[Value]| {
            for (&(array, width), &value) in arrays.iter().zip(values) {
                writer.store(array, &vector_at(&lane, width), value);
            }
        };
        let load_of = |writer: &mut Writer<'_>, other: Expr| {
            let other = writer.named(&other, &lanes.into());
            Vec::from_iter(arrays.iter().map(|&(array, width)| writer.load(array, &vector_at(&other, width))))
        };
        store(writer, &Vec::from_iter(partials.iter().map(|&(_, partial)| partial)));
        writer.code.barrier();

        let mut left = team_lanes.clone();
        for adders in [FIRST_TOTALS, 1].into_iter().filter(|&adders| adders < team_lanes.high()) {
            let is_adder = writer.is_below(&self.member, &adders.into());
            let adds = writer.both(is_adder, self.is_busy);
            writer.when(adds, |writer| {
                let own = load_of(writer, lane.clone());
                let totals =
                    writer.repeat(&((&left - 1 - &self.member) / adders), own, |writer, round, totals| {
                        let pairs =
                            totals.into_iter().zip(load_of(writer, &lane + (round + 1) * adders * stride));
                        partials
                            .iter()
                            .zip(pairs)
                            .map(|(&(op, _), (a, b))| writer.combine_all(op, &[a, b]))
                            .collect()
                    });
                store(writer, &totals);
            });
            writer.code.barrier();
            left = left.minimum(adders);
        }
        load_of(writer, &lane - &self.member * stride)
    }
}
