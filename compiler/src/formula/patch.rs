//! The axes of a map, and how its loads move along them. Fusion asks what neighbouring points would share; the map
//! schedule chooses from the same facts which block of points, or *patch*, a lane takes.

use wavefuse_ir::index::{Atom, axes as variables, element_count, flatten};
use wavefuse_ir::{Expr, Target};

use super::sharing::{divisors, exact_quotient, grow, indices, sample};
use super::vectors::vector_width;
use super::{BATCH, Formula, FormulaId, Fused};

/// A larger patch of a stencil would share more, but its registers would leave too few waves.
pub const MAX_POINTS: i64 = 32;
/// Bounds the compile time of a patch, and keeps its kernel in the instruction cache.
pub const MAX_INSTRUCTIONS: usize = 3000;
/// A smaller output takes about as long as a launch, whatever the schedule.
pub const MIN_ELEMENTS: i64 = 1 << 16;
/// The output is at most so many times as large as a tensor whose layout matters.
const LARGE_RATIO: i64 = 4;
/// The same for a tensor whose neighbours are worth sharing, such as an image that is enlarged four times.
const STENCIL_RATIO: i64 = 16;
/// Sharing loads alone leaves a stencil more than this share of its instructions.
const SEVERAL_STEPS_UNSHARED_WORK: f64 = 0.4;

/// The share of its instructions that a map is left with, once neighbours share their work.
pub fn unshared_work(fused: &Fused, target: &Target) -> f64 {
    let is_large = target.has_lanes() && fused.extents[BATCH].high() >= MIN_ELEMENTS;
    let axes = is_large.then(|| MapAxes::of(fused)).flatten().filter(|axes| axes.taps() > 1);
    let Some(axes) = axes else { return 1.0 };
    let last = axes.last();
    let mut sides = vec![1; last + 1];
    sides[last] = vector_width(fused, target).min(axes.extents[last].high());
    let row = sides[last];
    let instructions = |sides: &[i64]| {
        let is_inside = sides.iter().zip(&axes.extents).all(|(side, extent)| *side <= extent.high());
        (is_inside && sides[last] == row && sides.iter().product::<i64>() <= MAX_POINTS)
            .then(|| axes.instructions(sides))
            .filter(|&instructions| instructions <= MAX_INSTRUCTIONS)
    };
    let sides = grow(sides, instructions);
    instructions(&sides).map_or(1.0, |_| axes.unshared_work(&sides))
}

/// Whether a tiny reduction, traced by rows and as a map, is one over the windows of an image.
pub fn is_windowed(by_rows: &Fused, as_map: &Fused) -> bool {
    let has_windows = |axes: MapAxes<'_>| axes.taps() > 1 && (axes.extents.len() > 1 || axes.is_padded());
    by_rows.writes.iter().all(|write| write.is_per_row) && MapAxes::of(as_map).is_some_and(has_windows)
}

/// A map without gathers, with its one position taken apart into the axes that its formulas tell apart.
pub struct MapAxes<'a> {
    pub fused: &'a Fused,
    /// None is 1.
    pub extents: Vec<Expr>,
}

/// A load from a tensor whose order in memory matters, as one about as large as the output.
pub struct LargeLoad {
    pub id: FormulaId,
    pub read: usize,
    /// The map's axes in the order in which that tensor lies, the fastest first.
    pub order: Vec<usize>,
}

impl<'a> MapAxes<'a> {
    pub fn of(fused: &'a Fused) -> Option<Self> {
        if fused.entries.iter().any(|entry| matches!(entry.formula, Formula::Gather { .. })) {
            return None;
        }
        let expressions = fused.entries.iter().flat_map(|entry| expressions(&entry.formula)).cloned();
        let strides = divisors(expressions.collect(), &Expr::variable(BATCH as u32, &fused.extents[BATCH]));
        // An axis that a reshape has made of several is those again.
        let mut finest = fused.writes[0].ty.shape.clone();
        for stride in &strides {
            let split = (0..finest.len()).find_map(|axis| {
                let inner = exact_quotient(stride, &element_count(&finest[axis + 1..]))?;
                Some((axis, [exact_quotient(&finest[axis], &inner)?, inner]))
            });
            if let Some((axis, parts)) = split {
                finest.splice(axis..=axis, parts);
            }
        }
        finest.retain(|extent| extent.high() != 1);
        // Neighbouring axes that nothing tells apart are one, such as the rows and columns of an image in a transpose.
        let mut extents: Vec<Expr> = Vec::new();
        for (axis, extent) in finest.iter().enumerate() {
            match extents.last_mut() {
                Some(outer) if !strides.contains(&element_count(&finest[axis..])) => {
                    *outer = &*outer * extent
                }
                _ => extents.push(extent.clone()),
            }
        }
        (!extents.is_empty() && fused.extents[BATCH].high() > 0).then_some(MapAxes { fused, extents })
    }

    pub fn last(&self) -> usize {
        self.extents.len() - 1
    }

    pub fn position(&self, index: &[Expr]) -> Expr {
        flatten(index, &self.extents)
    }

    /// Each formula's offset, value or margins, with a variable for each axis. In the map's one position they divide
    /// to find each axis, and in these variables they need not.
    pub fn expressions(&self) -> Vec<Vec<Expr>> {
        let position = [self.position(&variables(&self.extents))];
        let by_axes = |formula| Vec::from_iter(expressions(formula).iter().map(|expr| expr.at(&position)));
        self.fused.entries.iter().map(|entry| by_axes(&entry.formula)).collect()
    }

    /// For each axis, after how many steps its pattern of loads repeats, as after 2 in an image that is enlarged
    /// twice. Neighbours only share their work in a patch that is known to start where the pattern does.
    pub fn periods(&self) -> Vec<i64> {
        let (mut periods, mut pending) = (vec![1; self.extents.len()], self.expressions().concat());
        while let Some(expr) = pending.pop() {
            for atom in expr.terms().iter().flat_map(|term| &term.atoms).filter(|atom| atom.has_variables()) {
                if let Atom::Div(dividend, divisor) = atom
                    && let (Some(axis), Some(divisor)) = (dividend.last_variable(), divisor.as_constant())
                {
                    periods[axis as usize] = divisor.max(periods[axis as usize]);
                }
                pending.extend(atom.operands().into_iter().flatten().cloned());
            }
        }
        periods
    }

    /// The position of an index, with a sample for each symbol.
    pub fn sample_position(&self, index: &[i64]) -> i64 {
        let digits = index.iter().zip(&self.extents);
        digits.fold(0, |position: i64, (at, extent)| {
            position.saturating_mul(sample(extent, &[])).saturating_add(*at)
        })
    }

    /// Whether its free axes are likely to be those of a feature map, and so short.
    pub fn is_image(&self) -> bool {
        self.extents.len() > 2 && self.is_padded()
            || self.extents.len().max(self.fused.writes[0].ty.rank()) > 3
    }

    pub fn is_padded(&self) -> bool {
        self.fused.entries.iter().any(|entry| matches!(entry.formula, Formula::Padded { .. }))
    }

    /// The most places at which the point in the middle reads a tensor that is not small. A stencil has several. A
    /// concatenation or a roll has one, as its other loads stand in padding there.
    pub fn taps(&self) -> usize {
        self.taps_by_read().into_iter().max().unwrap_or(0)
    }

    /// The same for each read.
    pub fn taps_by_read(&self) -> Vec<usize> {
        let middle = [self.sample_position(&self.middle())];
        let mut is_needed = vec![false; self.fused.entries.len()];
        for root in self.fused.roots() {
            is_needed[root] = true;
        }
        for (id, entry) in self.fused.entries.iter().enumerate().rev() {
            let is_outside = matches!(&entry.formula, Formula::Padded { margins, .. }
                if margins.iter().any(|margin| sample(margin, &middle) < 0));
            if is_needed[id] && !is_outside {
                for operand in entry.formula.operands() {
                    is_needed[operand] = true;
                }
            }
        }
        let mut taps = vec![0; self.fused.reads.len()];
        for (id, read, _) in self.loads().filter(|&(_, read, _)| self.is_within_ratio(read, STENCIL_RATIO)) {
            taps[read] += usize::from(is_needed[id]);
        }
        taps
    }

    pub fn large_loads(&self) -> Vec<LargeLoad> {
        let with_order = |(id, read, offset): (FormulaId, usize, &Expr)| {
            let offset_after = |axis: usize, steps: i64| {
                let mut index = self.middle();
                index[axis] = (index[axis] + steps).min(sample(&self.extents[axis], &[]) - 1);
                sample(offset, &[self.sample_position(&index)])
            };
            // A tensor that is enlarged moves on only every other step.
            let stride = |axis: usize| {
                let mut distances =
                    [1, 2].into_iter().map(|steps| offset_after(axis, steps).abs_diff(offset_after(axis, 0)));
                distances.find(|&distance| distance > 0)
            };
            let strides = Vec::from_iter((0..self.extents.len()).map(stride));
            let mut order = Vec::from_iter((0..strides.len()).rev());
            // An axis along which the tensor is repeated has no place in its order, and goes last.
            if strides[self.last()].is_some() && !strides.iter().rev().flatten().is_sorted() {
                order.sort_by_key(|&axis| strides[axis].unwrap_or(u64::MAX));
            }
            LargeLoad { id, read, order }
        };
        // A tensor that is repeated counts only if it is transposed, and too large for the first-level cache.
        let matters = |load: &LargeLoad| {
            let is_transposed = !load.order.iter().rev().is_sorted();
            self.is_within_ratio(load.read, LARGE_RATIO)
                || is_transposed && sample(&self.fused.reads[load.read].elements(), &[]) >= MIN_ELEMENTS
        };
        self.loads().map(with_order).filter(matters).collect()
    }

    /// The instructions for a point of a patch with these sides, over those for a point alone.
    pub fn unshared_work(&self, sides: &[i64]) -> f64 {
        let alone = self.instructions(&vec![1; sides.len()]).max(1);
        self.instructions(sides) as f64 / (sides.iter().product::<i64>() as usize * alone) as f64
    }

    /// Whether it is a stencil on a grid whose points share intermediate results, and not only loads.
    pub fn has_several_steps(&self, sides: &[i64]) -> bool {
        !self.is_image() && self.unshared_work(sides) < SEVERAL_STEPS_UNSHARED_WORK
    }

    /// An index away from any border, where a step may go nowhere or far.
    fn middle(&self) -> Vec<i64> {
        self.extents.iter().map(|extent| (sample(extent, &[]) - 1) / 2).collect()
    }

    /// About how many instructions a patch with these sides takes.
    pub fn instructions(&self, sides: &[i64]) -> usize {
        let points = Vec::from_iter(indices(sides).iter().map(|index| vec![self.sample_position(index)]));
        self.fused.shared_instructions(&points, |_| true)
    }

    /// The formula, read and offset of each load.
    fn loads(&self) -> impl Iterator<Item = (FormulaId, usize, &'a Expr)> {
        self.fused.entries.iter().enumerate().filter_map(|(id, entry)| match &entry.formula {
            Formula::Load { read, offset } => Some((id, *read, offset)),
            _ => None,
        })
    }

    /// Whether a read is at most `ratio` times smaller than the output.
    fn is_within_ratio(&self, read: usize, ratio: i64) -> bool {
        let elements = sample(&self.fused.reads[read].elements(), &[]);
        elements.saturating_mul(ratio) >= sample(&self.fused.extents[BATCH], &[])
    }
}

/// A formula's offset, value or margins.
fn expressions(formula: &Formula) -> &[Expr] {
    match formula {
        Formula::Load { offset: expr, .. } | Formula::Index(expr) => std::slice::from_ref(expr),
        Formula::Padded { margins, .. } => margins,
        _ => &[],
    }
}
