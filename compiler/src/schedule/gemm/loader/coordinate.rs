//! Where the vectors that a lane moves lie in an operand, from step to step.

use wavefuse_ir::Expr;

use super::{OperandTile, Span};
use crate::formula::{AXES, BATCH, DEPTH};
use crate::kernel::Value;
use crate::schedule::Writer;
use crate::schedule::index::vector_at;

/// One of the vectors that a lane moves in each step.
pub struct Vector {
    /// Its line and depth.
    pub coordinates: [Coordinate; 2],
    /// See [`Source::mask`](super::source::Source::mask).
    pub mask: Option<Value>,
}

/// Where a vector lies along one span.
pub struct Coordinate {
    /// Its position within the span, counted in vectors of `width`.
    pub in_span: Expr,
    width: i64,
    /// What [`Self::clamped`] gives, if that is the same in every step, and so is worked out before the loop.
    fixed: Option<(Expr, Option<Value>)>,
}

impl Span {
    /// Where it lies in a step, counted in spans of its length.
    pub(super) fn number_in(&self, step: &Expr) -> Expr {
        if self.axis == DEPTH { &self.number + step } else { self.number.clone() }
    }
}

impl OperandTile {
    /// The point of the domain at a line and a depth.
    pub(super) fn point(&self, [line, depth]: [Expr; 2]) -> Vec<Expr> {
        let mut at = vec![Expr::from(0); AXES];
        (at[BATCH], at[self.lines.axis], at[self.depth.axis]) = (self.batch.clone(), line, depth);
        at
    }

    /// The point of a vector's first element in a step, which may be past the operand's edges.
    pub(super) fn start(&self, [line, depth]: &[Coordinate; 2], step: &Expr) -> Vec<Expr> {
        let first = |coordinate: &Coordinate, span| coordinate.vector(span, step) * coordinate.width;
        self.point([
            first(line, &self.lines) - self.taps.map_or(0, |taps| taps.before()),
            first(depth, &self.depth),
        ])
    }
}

impl Coordinate {
    pub(super) fn new(writer: &mut Writer<'_>, span: &Span, in_span: Expr, width: i64) -> Self {
        let moving = Self { in_span, width, fixed: None };
        Self { fixed: (span.axis != DEPTH).then(|| moving.clamped(writer, span, &0.into())), ..moving }
    }

    /// The number of its vector along the whole axis, in a step.
    fn vector(&self, span: &Span, step: &Expr) -> Expr {
        span.number_in(step) * (span.length / self.width) + &self.in_span
    }

    /// Its position in a step, clamped to the operand's edge, and the condition that it needed no clamping.
    pub(super) fn clamped(&self, writer: &mut Writer<'_>, span: &Span, step: &Expr) -> (Expr, Option<Value>) {
        self.fixed.clone().unwrap_or_else(|| {
            let vectors = &writer.fused.extents[span.axis] / self.width;
            let (vector, exists) = writer.clamp(&self.vector(span, step), &vectors);
            (vector_at(&vector, self.width), exists)
        })
    }
}
