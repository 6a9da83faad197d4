//! Finds how a reduction's rows and columns lie in memory, and renumbers them in that order.
//!
//! `ROW` and `COLUMN` each stand for several axes of a tensor, in the order in which the graph names them. Memory may
//! have another order, and may interleave the two. This is a group norm of an image with its channels last:
//!
//! ```text
//! in memory, slowest first    item    pixel     group    channel in the group
//! part of                     ROW     COLUMN    ROW      COLUMN
//! ```

use wavefuse_ir::index::{Atom, element_count, flatten, unflatten};
use wavefuse_ir::{Expr, TensorType};

use super::sharing::{divisors, exact_quotient, sample};
use super::{AXES, COLUMN, Entry, Formula, Fused, ROW};

/// The variables that stand for axes are numbered from here, after any that a gather can have.
const FIRST_AXIS_VARIABLE: u32 = u64::BITS;
/// A tensor that is more than this many times smaller than the domain is mostly read from the cache, so its order
/// in memory matters little.
const MIN_REUSE: i64 = 8;

/// One axis of a tensor in memory.
#[derive(Clone, Debug)]
pub struct Axis {
    /// The variable that it is part of.
    pub variable: usize,
    pub extent: Expr,
    /// What a step along it adds to its variable, and to the offset in memory.
    step: Expr,
    pub stride: Expr,
}

impl Axis {
    /// Whether it goes on in memory where the `faster` one ends.
    pub fn follows(&self, faster: &Axis) -> bool {
        self.stride == &faster.stride * &faster.extent
    }
}

impl Fused {
    /// One of the domain's variables.
    pub fn variable(&self, variable: usize) -> Expr {
        Expr::variable(variable as u32, &self.extents[variable])
    }

    /// The offset in a tensor that holds the rows one after another.
    pub fn row_major_offset(&self) -> Expr {
        self.variable(ROW) * &self.extents[COLUMN] + self.variable(COLUMN)
    }

    /// The axes that `ROW` and `COLUMN` run along at this offset, the fastest first, if each has one stride.
    pub fn axes_of(&self, offset: &Expr) -> Option<Vec<Axis>> {
        let mut axes = Vec::new();
        for variable in [COLUMN, ROW].into_iter().filter(|&variable| self.extents[variable].high() > 1) {
            let ends = divisors(vec![offset.clone()], &self.variable(variable));
            let mut step = Expr::from(1);
            for end in ends.into_iter().chain([self.extents[variable].clone()]) {
                let extent = exact_quotient(&end, &step)?;
                if extent.high() > 1 {
                    axes.push(Axis { variable, extent, step, stride: 0.into() });
                }
                step = end;
            }
        }

        // With a variable of its own for each axis, the offset must be a sum of those times their strides.
        let numbered = axes.iter().zip(FIRST_AXIS_VARIABLE..);
        let positions = Vec::from_iter(numbered.map(|(axis, id)| Expr::variable(id, &axis.extent)));
        let offset = offset.at(&point_of(&axes, &positions));
        let after_step = |along: Option<u32>| {
            offset.substitute(&|leaf| match *leaf {
                Atom::Variable(id @ FIRST_AXIS_VARIABLE.., _) => Some(i64::from(Some(id) == along).into()),
                _ => None,
            })
        };
        let start = after_step(None);
        let mut linear = start.clone();
        for ((axis, position), id) in axes.iter_mut().zip(&positions).zip(FIRST_AXIS_VARIABLE..) {
            axis.stride = after_step(Some(id)) - &start;
            linear = linear + position * &axis.stride;
        }
        // An axis that memory does not follow at all counts as the slowest.
        axes.sort_by_key(|axis| sample(&axis.stride, &[]).unsigned_abs().wrapping_sub(1));
        (linear == offset).then_some(axes)
    }

    /// Whether this offset reaches each element of a tensor of the domain's size exactly once.
    pub fn covers_once(&self, offset: &Expr) -> bool {
        // An offset that is shifted, or that a gather moves, does not start at 0.
        let start = offset.at(&vec![0.into(); AXES]);
        start == 0.into()
            && self.axes_of(offset).is_some_and(|axes| {
                axes.first().is_some_and(|fastest| fastest.stride == 1.into())
                    && axes.windows(2).all(|pair| pair[1].follows(&pair[0]))
            })
    }

    /// What the first step along a variable adds to an offset, with each symbol at a sample size.
    pub fn first_step(offset: &Expr, variable: usize) -> u64 {
        let mut point = [0; AXES];
        point[variable] = 1;
        sample(offset, &point).abs_diff(sample(offset, &[]))
    }

    /// Whether, of the loads that differ along both variables, more bytes lie side by side along `variable` than along
    /// `other`. A gathered load may differ along any variable.
    pub fn is_denser_along(&self, variable: usize, other: usize) -> bool {
        let adjacent_bytes = |[along, beside]: [usize; 2]| -> usize {
            let bytes = |entry: &Entry| {
                let Formula::Load { read, offset } = &entry.formula else { return 0 };
                let differs = entry.variables >> AXES != 0 || Self::first_step(offset, beside) != 0;
                if differs && Self::first_step(offset, along) == 1 {
                    self.reads[*read].dtype.bytes()
                } else {
                    0
                }
            };
            self.entries.iter().map(bytes).sum()
        };
        self.extents[other].high() > 1
            && adjacent_bytes([variable, other]) > adjacent_bytes([other, variable])
    }

    /// Whether a tensor is not far smaller than the domain.
    pub fn is_large(&self, ty: &TensorType) -> bool {
        sample(&ty.elements(), &[]) > sample(&element_count(&self.extents), &[]) / MIN_REUSE
    }

    /// The axes of the largest tensor that a reduction loads, the fastest first. There are none if every tensor is
    /// small, or if the largest has no plain strides.
    pub fn memory_axes(&self) -> Vec<Axis> {
        let large = self.loads_using(&[COLUMN]).filter(|(ty, _)| self.is_large(ty));
        let largest = large.min_by_key(|(ty, _)| -sample(&ty.bytes(), &[]));
        largest.and_then(|(_, offset)| self.axes_of(offset)).unwrap_or_default()
    }

    /// The same reductions, with the rows and the columns each numbered in the order in which memory has them.
    /// Neither the order of the rows nor that of a reduction's terms is part of what they compute.
    pub fn in_memory_order(&self) -> Fused {
        let axes = self.memory_axes();
        if axes.is_empty() {
            return self.clone();
        }
        let mut positions = vec![Expr::from(0); axes.len()];
        for variable in [ROW, COLUMN] {
            let places = Vec::from_iter((0..axes.len()).rev().filter(|&at| axes[at].variable == variable));
            let shape = Vec::from_iter(places.iter().map(|&at| axes[at].extent.clone()));
            for (at, position) in places.into_iter().zip(unflatten(&self.variable(variable), &shape)) {
                positions[at] = position;
            }
        }
        self.renumbered(self.extents.clone(), &point_of(&axes, &positions))
    }

    /// The same formulas over a domain with these extents. `point` gives the old variables in terms of the new.
    pub fn renumbered(&self, extents: [Expr; AXES], point: &[Expr]) -> Fused {
        let mut fused = Fused { extents, ..self.clone() };
        for id in 0..fused.entries.len() {
            let (operands, rest) = fused.entries.split_at_mut(id);
            let entry = &mut rest[0];
            for expr in entry.formula.expressions_mut() {
                *expr = expr.at(point);
            }
            if !matches!(entry.formula, Formula::Reduce(..)) {
                entry.variables = entry.formula.variables(operands);
            }
        }
        for write in &mut fused.writes {
            write.offset = write.offset.at(point);
        }
        for margin in &mut fused.crop {
            *margin = margin.at(point);
        }
        fused
    }
}

/// The point of the domain that has these positions along the axes.
fn point_of(axes: &[Axis], positions: &[Expr]) -> Vec<Expr> {
    let mut point = vec![Expr::from(0); AXES];
    for variable in [ROW, COLUMN] {
        let mut own =
            Vec::from_iter(axes.iter().zip(positions).filter(|(axis, _)| axis.variable == variable));
        own.sort_by_key(|(axis, _)| -sample(&axis.step, &[]));
        let (shape, index): (Vec<Expr>, Vec<Expr>) =
            own.into_iter().map(|(axis, position)| (axis.extent.clone(), position.clone())).unzip();
        point[variable] = flatten(&index, &shape);
    }
    point
}
