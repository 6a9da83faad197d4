//! Products with only a few rows, or a few columns. The other operand is read once, straight into registers
//! and as fast as memory allows; the lanes that share a sum combine their parts at the end.

use wavefuse_ir::index::unflatten;
use wavefuse_ir::{Expr, ReduceOp, Scalar, Target};

use super::outlet::{Outlet, Product, Totals};
use super::slab::cell_elements;
use super::{ENOUGH_WORKGROUPS, share_of_steps};
use crate::formula::{BATCH, COLUMN, DEPTH, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::combine::Team;
use crate::schedule::evaluate::point;
use crate::schedule::index::{fitting_width, vector_at};
use crate::schedule::long_depth::{LongDepth, add_sums};
use crate::schedule::{Schedule, WORKGROUP_LANES, Writer, power_within};

/// The lanes that keep the memory of the largest chips busy.
const ENOUGH_LANES: f64 = 131_072.0;

/// How the work is shared out.
#[derive(Clone, Copy)]
struct Layout {
    /// Whether vectors run along the depth, rather than along the long axis.
    is_along_depth: bool,
    /// The elements of a vector, where the extent allows.
    widest: i64,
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
    fn new(parts: &[Fused], long: usize, lines: i64, target: &Target) -> Self {
        let fused = parts.iter().max_by_key(|part| part.extents[COLUMN].high()).expect("there is a product");
        let products = &Product::all(fused);
        let dtype = fused.entries[products[0].operands[0]].dtype;
        let is_along_depth = !fused.is_denser_along(long, DEPTH);
        let most_products = parts.iter().map(|part| part.contractions().count()).fold(1, usize::max);
        let sum_words = lines * (most_products * dtype.widened().bytes() / 4) as i64;
        let widest = power_within(
            if is_along_depth { 16.0 } else { (64 / sum_words).min(8) as f64 },
            cell_elements(dtype),
        );
        let width = fitting_width(widest, &fused.extents[if is_along_depth { DEPTH } else { long }]) as f64;
        let size = |part: &Fused, axis: usize| {
            part.extents[axis].as_constant().map_or(1024.0, |extent| extent as f64)
        };
        let (across, deep) = (
            parts.iter().map(|part| size(part, long)).sum::<f64>() * fused.extents[BATCH].estimate(),
            size(fused, DEPTH),
        );
        let (across, deep) = if is_along_depth { (across, deep / width) } else { (across / width, deep) };

        let is_light = products.iter().all(|product| fused.instructions(&product.operands) <= 12);
        // Going down the columns, fewer lanes with more reads under way keep closer together in memory.
        let reads = if is_along_depth || sum_words > 1 || !target.paces_loads() { 8 } else { 32 };
        let most_unrolled = if is_light { (reads / sum_words).max(2) } else { 1 };
        // A row's lanes should read 128 bytes side by side, and along the depth a wave should.
        let beside =
            if is_along_depth { 1 } else { power_within(across.min(64.0 / width), target.wave_width.into()) };
        let least = if is_along_depth { f64::from(target.wave_width) } else { 1.0 };
        let mut team = power_within((ENOUGH_LANES / across).max(least).min(deep), WORKGROUP_LANES / beside);
        let mut unroll = power_within(deep / team as f64, most_unrolled);
        // Each further step, and each barrier, adds its wait to a short sum's. So one wave reads all at once.
        let at_once = |team: i64| (deep / team as f64).ceil() as i64;
        let most_at_once = if is_light { most_unrolled * 3 / 2 } else { (4 / sum_words).max(3) };
        let mut teams = (0..).map(|bits| (least as i64) << bits).take_while(move |&fewer| fewer <= team);
        if is_along_depth
            && fused.extents[DEPTH].as_constant().is_some()
            && let Some(fewer) = teams.find(|&fewer| at_once(fewer) <= most_at_once)
        {
            (team, unroll) = (fewer, at_once(fewer).max(1));
        }
        let lanes =
            (team * beside).max(power_within(across * team as f64, 128)).max(target.wave_width.into());
        let (workgroups, steps) = (across * team as f64 / lanes as f64, deep / (team * unroll) as f64);
        let splits =
            power_within((ENOUGH_WORKGROUPS as f64 / workgroups).min(steps * unroll as f64 / 32.0), 32)
                .min(power_within(steps, 32));
        Self { is_along_depth, widest, beside, team, lanes, unroll, splits }
    }

    /// The elements of a vector along the long axis and along the depth.
    fn widths(&self, fused: &Fused, long: usize) -> [i64; 2] {
        let along = |axis: usize| fitting_width(self.widest, &fused.extents[axis]);
        if self.is_along_depth { [1, along(DEPTH)] } else { [along(long), 1] }
    }

    /// Writes a workgroup's share: these lines, each with the condition that it exists, of one group of vectors.
    fn multiply(
        &self,
        writer: &mut Writer<'_>,
        outlet: &Outlet<'_>,
        long: usize,
        lines: &[(Expr, Option<Value>)],
        [batch, split, group]: [&Expr; 3],
    ) {
        let (Self { team, lanes, unroll, .. }, Outlet { fused, products, .. }) = (*self, outlet);
        let [long_width, depth_width] = self.widths(fused, long);
        writer.dividing_width(self.widest, &fused.extents[if self.is_along_depth { DEPTH } else { long }]);
        let mut sharers = Team::new(team, self.beside, lanes);
        let (member, depth) = (sharers.member(&writer.lane), &fused.extents[DEPTH] / depth_width);
        let chunk = group * (lanes / team) + sharers.number(&writer.lane);
        let (chunk, has_chunk) = writer.clamp(&chunk, &(&fused.extents[long] / long_width));
        let at = |line: &Expr, depth: &Expr| {
            point([
                (BATCH, batch),
                (ROW + COLUMN - long, line),
                (long, &vector_at(&chunk, long_width)),
                (DEPTH, depth),
            ])
        };
        products.iter().for_each(|product| writer.stream_operand(product.operands[long - ROW]));
        let (first, steps) = share_of_steps(&depth.div_ceil(team * unroll), split, self.splits);
        let positions = |writer: &mut Writer<'_>, step: &Expr| {
            let position = |number: i64| (step * unroll + number) * team + &member;
            Vec::from_iter((0..unroll).map(|number| writer.clamp(&position(number), &depth)))
        };
        // A sum of one step is all waiting, so its reads start together, the slowest first.
        let only_step = (steps.as_constant() == Some(1)).then(|| positions(writer, &first));
        for side in [long - ROW, COLUMN - long] {
            let operands = Vec::from_iter(products.iter().map(|product| product.operands[side]));
            for (position, _) in only_step.iter().flatten() {
                for (line, _) in lines {
                    writer.request(&operands, &at(line, &vector_at(position, depth_width)));
                }
            }
        }
        super::statistics::provide(writer, batch);

        let zero =
            writer.constant(Scalar::zero(fused.entries[products[0].formula].dtype), long_width as usize);
        let zeros = vec![zero; lines.len() * products.len()];
        let mut add_steps = |writer: &mut Writer<'_>, first: &Expr, steps: &Expr| {
            writer.repeat(steps, zeros.clone(), |writer, step, mut sums| {
                let mut terms = Vec::new();
                for (position, counts) in
                    only_step.clone().unwrap_or_else(|| positions(writer, &(first + step)))
                {
                    for (line, _) in lines {
                        let at = at(line, &vector_at(&position, depth_width));
                        terms.extend(products.iter().map(|product| {
                            (product.operands.map(|operand| writer.value(operand, &at)), counts)
                        }));
                    }
                }
                for terms in terms.chunks(sums.len()) {
                    for (sum, &(factors, counts)) in sums.iter_mut().zip(terms) {
                        let added = match self.is_along_depth {
                            true => writer.add_products(*sum, factors, depth_width),
                            false => writer.add_product(*sum, factors[0], factors[1]),
                        };
                        *sum = counts.map_or(added, |counts| writer.code.select(counts, added, *sum));
                    }
                }
                sums
            })
        };
        let sums = match LongDepth::of(fused) {
            Some(long) => {
                let steps = ([&first, &steps], unroll * depth_width);
                long.in_registers(writer, steps, zeros.clone(), &add_sums, &mut add_steps)
            }
            None => add_steps(writer, &first, &steps),
        };

        let sums = Vec::from_iter(sums.into_iter().map(|sum| (ReduceOp::Sum, sum)));
        let sums = sharers.combine_each(writer, &sums);
        let is_first = writer.is_below(&member, &1.into());
        let writes = writer.both(is_first, has_chunk);
        writer.when(writes, |writer| {
            let totals = lines.iter().zip(sums.chunks(products.len()));
            let totals = totals.map(|((line, exists), values)| Totals {
                at: at(line, &0.into()),
                exists: *exists,
                values: values.into(),
            });
            outlet.take(writer, split, totals.collect());
        });
    }
}

/// Each workgroup takes `lines` positions of the axis `short`, which is [`ROW`] or [`COLUMN`].
pub fn schedule(fused: &Fused, short: usize, lines: i64, target: &'static Target) -> Schedule {
    let (long, parts) = (ROW + COLUMN - short, fused.by_width());
    let layout = Layout::new(&parts, long, lines, target);
    let outlets = Outlet::for_each(&parts, layout.splits);
    let blocks = |part: &Fused| part.extents[short].div_ceil(lines);
    let groups =
        |part: &Fused| part.extents[long].div_ceil(layout.widths(part, long)[0] * layout.lanes / layout.team);
    let counts = Vec::from_iter(parts.iter().map(|part| groups(part) * blocks(part)));
    let grid = [&fused.extents[BATCH], &layout.splits.into(), &counts.iter().cloned().sum()];

    let scratch = Outlet::scratch(&outlets);
    let mut writer = Writer::new(fused, target, layout.lanes, &scratch);
    if target.paces_loads() {
        // Left to itself, the assembler saves registers by waiting for each load in turn.
        writer.code.expect_resident(if layout.unroll > 8 { 1 } else { 2 });
    }
    let launch = writer.launch(grid, |writer, [batch, split, position]| {
        Outlet::share(writer, &outlets, &counts, &position, |writer, outlet, position| {
            let index = unflatten(&position, &[groups(outlet.fused), blocks(outlet.fused)]);
            let lines = Vec::from_iter(
                (0..lines)
                    .map(|line| writer.clamp(&(&index[1] * lines + line), &outlet.fused.extents[short])),
            );
            layout.multiply(writer, outlet, long, &lines, [&batch, &split, &index[0]]);
        });
    });
    Outlet::after(&outlets, launch, target, scratch)
}
