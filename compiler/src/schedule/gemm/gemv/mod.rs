//! GEMV: a GEMM with only a few rows, or a few columns. That axis is the *short* one, and the other the *long* one.
//!
//! Memory decides the time, so there are no tiles: the large operand is read once, straight into registers. A
//! [team](Team) of lanes shares the depth of each sum, and adds up its members' parts at the end. Vectors and
//! neighbouring lanes run along whichever axis is contiguous in memory. These show the lane that reads each vector
//! of the large operand:
//!
//! ```text
//! Contiguous along the depth, as in x @ w.T         Contiguous along the long axis, as in x @ w
//!              depth →                                          long axis →
//!   long 0      0  1  2 ... 31   0  1 ...  team 0    depth 0     0  1  2 ...  7
//!   long 1     32 33 34 ... 63  32 33 ...  team 1    depth 1     8  9 10 ... 15
//!                                                    depth 2    16 17 18 ... 23
//!                                                               team 0 is lanes 0, 8, 16, ...
//! ```

mod config;
mod rolling;
mod terms;

use config::{GemvConfig, LOADS_IN_FLIGHT};
use rolling::Rolling;
use terms::Terms;
use wavefuse_ir::index::unflatten;
use wavefuse_ir::{Expr, ReduceOp, Scalar, Target};

use super::output::{GemmOutput, ResultVector};
use super::{prologue_reductions, share_of_steps};
use crate::formula::{BATCH, COLUMN, DEPTH, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::combine::Team;
use crate::schedule::evaluate::point;
use crate::schedule::index::vector_at;
use crate::schedule::long_depth::{LongDepth, add_sums};
use crate::schedule::{Schedule, Writer};

/// Each workgroup takes `lines` positions of the axis `short`, which is [`ROW`] or [`COLUMN`].
pub fn schedule(fused: &Fused, short: usize, lines: i64, target: &'static Target) -> Schedule {
    let (long, widths) = (other_axis(short), fused.by_width());
    let config = GemvConfig::new(&widths, long, lines, target);
    let outputs = GemmOutput::for_widths(&widths, config.splits);
    // The workgroups along the long axis and along the short one.
    let workgroups = |own: &Fused| {
        let [long_width, _] = config.vector_widths(own);
        [
            own.extents[long].div_ceil(long_width * config.team_vectors * config.teams()),
            own.extents[short].div_ceil(lines),
        ]
    };
    let counts = Vec::from_iter(widths.iter().map(workgroups).map(|[along, across]| along * across));
    let grid = [&fused.extents[BATCH], &config.splits.into(), &counts.iter().cloned().sum()];

    let scratch = GemmOutput::scratch(&outputs);
    let mut writer = Writer::new(fused, target, config.workgroup_lanes, &scratch);
    writer.keep_loads_together(if config.unroll > LOADS_IN_FLIGHT { 1 } else { 2 });
    let launch = writer.launch(grid, |writer, [batch, split, position]| {
        GemmOutput::dispatch(writer, &outputs, &counts, &position, |writer, output, position| {
            let index = unflatten(&position, &workgroups(output.fused));
            let (along, first_line) = (&index[0], &index[1] * lines);
            let line = |number: i64| writer.clamp(&(&first_line + number), &output.fused.extents[short]);
            let lines = Vec::from_iter((0..lines).map(line));
            config.write_workgroup(writer, output, &lines, [&batch, &split, along]);
        });
    });
    GemmOutput::with_split_k_sum(&outputs, launch, target, scratch)
}

/// [`COLUMN`] for [`ROW`], and the reverse.
fn other_axis(axis: usize) -> usize {
    if axis == ROW { COLUMN } else { ROW }
}

impl GemvConfig {
    /// Writes the work of workgroup number `along` on the long axis, for these `lines` of the short axis. Each line
    /// comes with the condition that it exists.
    fn write_workgroup(
        &self,
        writer: &mut Writer<'_>,
        output: &GemmOutput<'_>,
        lines: &[(Expr, Option<Value>)],
        [batch, split, along]: [&Expr; 3],
    ) {
        let (Self { long, team_lanes, unroll, .. }, GemmOutput { fused, gemms, .. }) = (*self, output);
        let (large_side, small_side) = if long == ROW { (0, 1) } else { (1, 0) };
        let [long_width, depth_width] = self.vector_widths(fused);
        // This only records whether the extent narrowed the vectors, so that aligned sizes get a kernel of their own.
        writer.dividing_width(self.widest, &fused.extents[if self.is_along_depth { DEPTH } else { long }]);
        let mut team = Team::new(team_lanes, self.team_stride, self.workgroup_lanes);
        let member = team.member(&writer.lane);
        let first_vector = (along * self.teams() + team.number(&writer.lane)) * self.team_vectors;
        // A lane has a sum for each of its vectors, each line and each sibling GEMM. The first vector's condition is
        // that of the whole team.
        let (mut points, mut has_vector) = (Vec::new(), None);
        for number in 0..self.team_vectors {
            let (vector, mut exists) =
                writer.clamp(&(&first_vector + number), &(&fused.extents[long] / long_width));
            if number == 0 {
                has_vector = exists.take();
            }
            for (line, has_line) in lines {
                let at = point([
                    (BATCH, batch),
                    (other_axis(long), line),
                    (long, &vector_at(&vector, long_width)),
                ]);
                points.push((at, writer.both(exists, *has_line)));
            }
        }
        for gemm in gemms {
            writer.mark_operand_non_temporal(gemm.operands[large_side]);
        }
        let terms = Terms {
            config: *self,
            gemms,
            points: points.iter().map(|(at, _)| at.clone()).collect(),
            member: member.clone(),
            widths: [long_width, depth_width],
        };
        let depth_vectors = &fused.extents[DEPTH] / depth_width;
        let (first, steps) = share_of_steps(&depth_vectors.div_ceil(team_lanes * unroll), split, self.splits);

        // A sum of one step is all latency. So its loads start before the prologue's reductions, and the large
        // operand's first, as they come from memory and not from the cache.
        let (rolling, is_one_step) = (Rolling::of(writer, &terms), steps.as_constant() == Some(1));
        let early = rolling.as_ref().filter(|_| is_one_step).map(|rolling| rolling.load_step(writer, &first));
        let only_step = (is_one_step && rolling.is_none()).then(|| terms.positions(writer, &first));
        for side in [large_side, small_side] {
            let operands = Vec::from_iter(gemms.iter().map(|gemm| gemm.operands[side]));
            for (position, _) in only_step.iter().flatten() {
                for at in terms.points_at(position) {
                    writer.request(&operands, &at);
                }
            }
        }
        prologue_reductions::provide(writer, batch);

        let zero = writer.constant(Scalar::zero(fused.entries[gemms[0].formula].dtype), long_width as usize);
        let zeros = vec![zero; points.len() * gemms.len()];
        let mut add_steps = |writer: &mut Writer<'_>, first: &Expr, steps: &Expr| match (&rolling, &early) {
            (Some(rolling), Some(loaded)) => rolling.add_step(writer, first, loaded, zeros.clone(), false).0,
            (Some(rolling), None) => rolling.add_steps(writer, first, steps, zeros.clone()),
            (None, _) => writer.repeat(steps, zeros.clone(), |writer, step, mut sums| {
                let positions = only_step.clone().unwrap_or_else(|| terms.positions(writer, &(first + step)));
                terms.add(writer, &positions, &mut sums);
                sums
            }),
        };
        let sums = match LongDepth::of(fused) {
            Some(long_depth) => {
                let steps = ([&first, &steps], unroll * depth_width);
                long_depth.in_registers(writer, steps, zeros.clone(), &add_sums, &mut add_steps)
            }
            None => add_steps(writer, &first, &steps),
        };

        // The team adds up its members' sums, and its first member stores them.
        let sums = Vec::from_iter(sums.into_iter().map(|sum| (ReduceOp::Sum, sum)));
        let sums = team.combine_each(writer, &sums);
        let is_first = writer.is_below(&member, &1.into());
        let writes = writer.both(is_first, has_vector);
        writer.when(writes, |writer| {
            let vectors = (points.into_iter().zip(sums.chunks(gemms.len())))
                .map(|((at, exists), sums)| ResultVector { at, exists, sums: sums.into() });
            output.store(writer, split, vectors.collect());
        });
    }
}
