//! Products with only a few rows, or a few columns. The other operand is read once, straight into registers
//! and as fast as memory allows; the lanes that share a sum combine their parts at the end.

use wavefuse_ir::{Expr, ReduceOp, Scalar, Target};

use super::outlet::{Outlet, Product, Totals};
use super::slab::cell_elements;
use super::tiles::share_of_steps;
use super::{ENOUGH_WORKGROUPS, power_of_two};
use crate::formula::{BATCH, COLUMN, DEPTH, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::combine::Team;
use crate::schedule::evaluate::point;
use crate::schedule::index::{fitting_width, vector_at};
use crate::schedule::{Schedule, Writer};

/// The lanes that keep the memory of the largest chips busy.
const ENOUGH_LANES: f64 = 131_072.0;

/// How the work is shared out.
struct Layout {
    /// Whether vectors run along the depth, rather than along the long axis.
    is_along_depth: bool,
    width: i64,
    /// The vectors of the long axis that neighbouring lanes take.
    beside: i64,
    /// The lanes that share a sum.
    team: i64,
    lanes: i64,
    /// The vectors that a lane reads in each step.
    unroll: i64,
    splits: i64,
}

impl Layout {
    fn new(fused: &Fused, products: &[Product], long: usize, lines: i64, target: &Target) -> Self {
        let large = products[0].operands[usize::from(long == COLUMN)];
        let is_along_depth = !fused.is_denser_along(long, DEPTH);
        let sum_words = lines * (products.len() * fused.entries[large].dtype.widened().bytes() / 4) as i64;
        let widest = cell_elements(fused.entries[large].dtype).min(if is_along_depth {
            16
        } else {
            (64 / sum_words).clamp(1, 8)
        });
        let width =
            fitting_width(1 << widest.ilog2(), &fused.extents[if is_along_depth { DEPTH } else { long }]);
        let size = |axis: usize| fused.extents[axis].as_constant().map_or(1024.0, |extent| extent as f64);
        let (across, deep) = if is_along_depth {
            (size(long), size(DEPTH) / width as f64)
        } else {
            (size(long) / width as f64, size(DEPTH))
        };
        let across = across * fused.extents[BATCH].estimate();

        let is_light = products.iter().all(|product| fused.instructions(&product.operands) <= 12);
        let most_unrolled = if is_light { (8 / sum_words).clamp(2, 8) } else { 1 };
        // A row's lanes should read 128 bytes side by side, and along the depth a wave should.
        let beside = if is_along_depth {
            1
        } else {
            power_of_two(across.min(64.0 / width as f64), target.wave_width.into())
        };
        let least = if is_along_depth { f64::from(target.wave_width) } else { 1.0 };
        let most_lanes = if sum_words <= 2 && is_light { 1024 } else { 256 };
        let team = power_of_two((ENOUGH_LANES / across).max(least).min(deep), most_lanes / beside);
        let unroll = power_of_two(deep / team as f64, most_unrolled);
        let lanes =
            (team * beside).max(power_of_two(across * team as f64, 128)).max(target.wave_width.into());
        let (workgroups, steps) = (across * team as f64 / lanes as f64, deep / (team * unroll) as f64);
        let splits = power_of_two((ENOUGH_WORKGROUPS as f64 / workgroups).min(steps / 4.0), 32);
        Self { is_along_depth, width, beside, team, lanes, unroll, splits }
    }
}

/// Each workgroup takes `lines` positions of the axis `short`, which is [`ROW`] or [`COLUMN`].
pub fn schedule(
    fused: &Fused,
    products: &[Product],
    short: usize,
    lines: i64,
    target: &'static Target,
) -> Schedule {
    let long = ROW + COLUMN - short;
    let Layout { is_along_depth, width, beside, team, lanes, unroll, splits } =
        Layout::new(fused, products, long, lines, target);
    let (long_width, depth_width) = if is_along_depth { (1, width) } else { (width, 1) };
    let (chunks, depth) = (&fused.extents[long] / long_width, &fused.extents[DEPTH] / depth_width);
    let outlet = Outlet { fused, products, splits };
    let grid = [
        &fused.extents[BATCH],
        &splits.into(),
        &chunks.div_ceil(lanes / team),
        &fused.extents[short].div_ceil(lines),
    ];

    let launch = Writer::new(fused, target, lanes, &outlet.scratch()).launch(
        grid,
        |writer, [batch, split, group, block]| {
            writer.dividing_width(4, &fused.extents[if is_along_depth { DEPTH } else { long }]);
            let mut sharers = Team::new(team, beside, lanes);
            let member = sharers.member(&writer.lane);
            let (chunk, has_chunk) =
                writer.clamp(&(group * (lanes / team) + sharers.number(&writer.lane)), &chunks);
            let lines = Vec::from_iter(
                (0..lines).map(|line| writer.clamp(&(&block * lines + line), &fused.extents[short])),
            );
            let at = |line: &Expr, depth: &Expr| {
                point([
                    (BATCH, &batch),
                    (short, line),
                    (long, &vector_at(&chunk, long_width)),
                    (DEPTH, depth),
                ])
            };

            let zero =
                writer.constant(Scalar::zero(fused.entries[products[0].formula].dtype), long_width as usize);
            let (first, steps) = share_of_steps(&depth.div_ceil(team * unroll), &split, splits);
            let sums =
                writer.repeat(&steps, vec![zero; lines.len() * products.len()], |writer, step, mut sums| {
                    let mut terms = Vec::new();
                    for number in 0..unroll {
                        let (position, counts) =
                            writer.clamp(&(((&first + &step) * unroll + number) * team + &member), &depth);
                        for ((line, _), product) in
                            lines.iter().flat_map(|line| products.iter().map(move |product| (line, product)))
                        {
                            let at = at(line, &vector_at(&position, depth_width));
                            terms.push((product.operands.map(|operand| writer.value(operand, &at)), counts));
                        }
                    }
                    for terms in terms.chunks(sums.len()) {
                        for (sum, &([left, right], counts)) in sums.iter_mut().zip(terms) {
                            let added = (0..depth_width as usize).fold(*sum, |sum, element| {
                                let [left, right] = [left, right].map(|value| {
                                    if is_along_depth { writer.code.extract(value, element) } else { value }
                                });
                                writer.add_product(sum, left, right)
                            });
                            *sum = counts.map_or(added, |counts| writer.code.select(counts, added, *sum));
                        }
                    }
                    sums
                });

            let sums: Vec<Value> =
                sums.into_iter().map(|sum| sharers.combine(writer, ReduceOp::Sum, sum)).collect();
            let is_first = writer.is_below(&member, &1.into());
            let writes = writer.both(is_first, has_chunk);
            writer.when(writes, |writer| {
                let totals = |((line, exists), values): (&(Expr, Option<Value>), &[Value])| Totals {
                    at: at(line, &0.into()),
                    exists: *exists,
                    values: values.into(),
                };
                outlet.take(
                    writer,
                    &split,
                    lines.iter().zip(sums.chunks(products.len())).map(totals).collect(),
                );
            });
        },
    );
    outlet.after(launch, target)
}
