//! NumPy's subscripts: positions, ranges with steps, and new axes.
//!
//! A bound is clamped to the axis where that can be decided now. Otherwise each run checks that it lies
//! inside, which keeps extents simple: `x[1..]` of `n` elements has `n - 1`.

use std::fmt;

use super::{Built, bracketed};
use crate::index::MAX_EXTENT;
use crate::{Builder, Expr, GraphError, NodeId};

/// What to take from one axis. A negative position counts from the end.
#[derive(Clone, Debug, PartialEq)]
pub enum Subscript {
    /// One position; the axis goes.
    At(Expr),
    /// Every `step`th position from `start` to just before `end`. They default to the axis's ends.
    #[expect(missing_docs, reason = "the variant explains its fields")]
    Range { start: Option<Expr>, end: Option<Expr>, step: i64 },
    /// Adds an axis of extent 1.
    NewAxis,
    /// All of the axes that the other subscripts leave.
    Rest,
}

impl Subscript {
    /// The whole axis.
    pub const ALL: Subscript = Subscript::Range { start: None, end: None, step: 1 };

    fn takes_an_axis(&self) -> bool {
        matches!(self, Subscript::At(_) | Subscript::Range { .. })
    }

    /// The subscripts with one [`Subscript::ALL`] for each axis of `rank` that they leave, if they fit it.
    pub fn completed(subscripts: &[Subscript], rank: usize) -> Option<Vec<Subscript>> {
        let spare =
            rank.checked_sub(subscripts.iter().filter(|subscript| subscript.takes_an_axis()).count())?;
        let mut sides = subscripts.split(|subscript| *subscript == Subscript::Rest);
        let (before, after) = (sides.next()?, sides.next().unwrap_or_default());
        sides.next().is_none().then(|| [before, &vec![Subscript::ALL; spare], after].concat())
    }
}

impl fmt::Display for Subscript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |bound: &Option<Expr>| bound.as_ref().map(Expr::to_string).unwrap_or_default();
        match self {
            Subscript::At(position) => position.fmt(f),
            Subscript::Range { start, end, step: 1 } => write!(f, "{}..{}", text(start), text(end)),
            Subscript::Range { start, end, step } => write!(f, "{}..{};{step}", text(start), text(end)),
            Subscript::NewAxis => f.write_str("None"),
            Subscript::Rest => f.write_str("..."),
        }
    }
}

/// One axis being sliced, and the conditions that this puts on symbols.
struct Axis<'a> {
    builder: &'a mut Builder,
    extent: &'a Expr,
    subscript: &'a Subscript,
}

impl Axis<'_> {
    fn require(&mut self, non_negative: Expr) -> Result<(), GraphError> {
        let Self { extent, subscript, .. } = *self;
        self.builder
            .require(non_negative, || format!("the subscript `{subscript}` must fit an axis of {extent}"))
    }

    /// The position counted from the start.
    fn absolute(&mut self, position: &Expr) -> Result<Expr, GraphError> {
        // Beyond this every number means the same, and sums of such numbers could overflow.
        let far = 2 * MAX_EXTENT;
        let position = position.as_constant().map_or(position.clone(), |at| at.clamp(-far, far).into());
        let is_from_end = position.low() < 0 && position.high() <= 0;
        self.require(if is_from_end { -position.clone() - 1 } else { position.clone() })?;
        Ok(if is_from_end { position + self.extent } else { position })
    }

    fn position(&mut self, position: &Expr) -> Result<Expr, GraphError> {
        let position = self.absolute(position)?;
        self.require(position.clone())?;
        self.require(self.extent - &position - 1)?;
        Ok(position)
    }

    fn clamped(&mut self, bound: &Expr, [low, high]: &[Expr; 2]) -> Result<Expr, GraphError> {
        let bound = self.absolute(bound)?;
        if bound.is_at_most(low) || high.is_at_most(&bound) {
            return Ok(if bound.is_at_most(low) { low } else { high }.clone());
        }
        self.require(&bound - low)?;
        self.require(high - &bound)?;
        Ok(bound)
    }

    /// The first position of a range, and how many it has.
    fn range(&mut self, bounds: [&Option<Expr>; 2], step: i64) -> Result<(Expr, Expr), GraphError> {
        let limits = if step > 0 { [0.into(), self.extent.clone()] } else { [(-1).into(), self.extent - 1] };
        let mut ends = limits.clone();
        if step < 0 {
            ends.reverse();
        }
        for (end, bound) in ends.iter_mut().zip(bounds) {
            if let Some(bound) = bound {
                *end = self.clamped(bound, &limits)?;
            }
        }
        let [start, end] = ends;
        let distance = (end - &start) * step.signum();
        if distance.high() <= 0 {
            return Ok((start, 0.into()));
        }
        self.require(distance.clone())?;
        Ok((start, distance.div_ceil(step.abs())))
    }
}

impl Builder {
    /// `x[subscripts]`. Axes after the last subscript are kept whole.
    pub fn slice(&mut self, x: NodeId, subscripts: &[Subscript]) -> Built {
        let source = self.shape(x);
        let subscripts = Subscript::completed(subscripts, source.len()).ok_or_else(|| {
            let expected = "a subscript for each axis at most, and one `...` at most".into();
            let found = format!("{} for {}", bracketed(subscripts), self.ty(x));
            GraphError::Operands { operator: "slice".into(), expected, found }
        })?;
        let (mut shape, mut index) = (Vec::new(), Vec::new());
        for subscript in &subscripts {
            if !subscript.takes_an_axis() {
                shape.push(1.into());
                continue;
            }
            let mut axis = Axis { builder: self, extent: &source[index.len()], subscript };
            match subscript {
                Subscript::At(position) => index.push(axis.position(position)?),
                Subscript::Range { step: 0, .. } => {
                    return Err(GraphError::Unsatisfiable("the step of a slice cannot be 0".into()));
                }
                Subscript::Range { start, end, step } => {
                    let step = (*step).clamp(-MAX_EXTENT, MAX_EXTENT);
                    let (first, count) = axis.range([start, end], step)?;
                    index.push(first + Expr::variable(shape.len() as u32, &count) * step);
                    shape.push(count);
                }
                Subscript::NewAxis | Subscript::Rest => unreachable!("these take no axis"),
            }
        }
        self.view(x, &shape, None, |_| index)
    }

    /// `x[subscript]`, along one axis.
    pub fn slice_axis(&mut self, x: NodeId, axis: i64, subscript: Subscript) -> Built {
        let mut subscripts = vec![Subscript::ALL; self.axis("slice", x, axis)?];
        subscripts.push(subscript);
        self.slice(x, &subscripts)
    }
}
