//! Finds the masks between an attention's scores and its logits, and what can be known of them before a run.
//!
//! A mask is a tensor that is added, or a test that puts a constant in the place of the keys that fail it. A test of
//! positions alone, such as a causal one or a sliding window, gives each row [bounds](KeyBound) on its keys.

use wavefuse_ir::index::Atom;
use wavefuse_ir::{DType, Expr, MapOp};

use super::{DEPTH, Formula, FormulaId, Fused, ROW, Softmax};

/// A key passes where the formula has the value `keeps`.
#[derive(Clone, Copy)]
pub struct Test {
    pub formula: FormulaId,
    pub keeps: bool,
}

/// A step from the scores to the logits, which is the same whatever the scores are.
#[derive(Clone, Copy)]
pub enum Mask {
    Added(FormulaId),
    /// The keys that fail the test get this number.
    Select(Test, f64),
}

impl Mask {
    /// The formula that it takes its values from.
    pub fn formula(self) -> FormulaId {
        match self {
            Mask::Added(formula) | Mask::Select(Test { formula, .. }, _) => formula,
        }
    }
}

/// A row sees no key before a `First`, and none from an `End` on. Each is in terms of the domain's variables, and never
/// falls from one row to the next.
#[derive(Clone)]
pub enum KeyBound {
    First(Expr),
    End(Expr),
}

/// A logit as masks over a function of the score alone, its *core*.
pub struct MaskedLogit {
    /// Those of [`Softmax::tests`] too.
    pub masks: Vec<Mask>,
    pub core: FormulaId,
    /// The core's magnitude is at most so many times the score's.
    pub gain: f64,
    /// Whether the core is just the score times the gain.
    pub is_scaled_score: bool,
}

impl Fused {
    /// The mask that `logit` applies last, and what it applies that to.
    pub(super) fn outermost_mask(&self, logit: FormulaId) -> Option<(Mask, FormulaId)> {
        let is_given = |id: FormulaId| self.entries[id].level == 0;
        let Formula::Map(op, operands) = &self.entries[self.without_casts(logit)].formula else {
            return None;
        };
        match (op, &operands[..]) {
            (MapOp::Add, &[kept, added] | &[added, kept]) if is_given(added) => {
                Some((Mask::Added(added), kept))
            }
            (MapOp::Select, &[formula, then, otherwise]) if is_given(formula) => {
                let keeps = is_given(otherwise);
                let (kept, fill) = if keeps { (then, otherwise) } else { (otherwise, then) };
                Some((Mask::Select(Test { formula, keeps }, self.number(fill)?), kept))
            }
            _ => None,
        }
    }

    /// The logit of an attention, if it is nothing but masks over a core that the score bounds.
    pub fn masked_logit(&self, softmax: &Softmax) -> Option<MaskedLogit> {
        let mut masks =
            Vec::from_iter(softmax.tests.iter().map(|&test| Mask::Select(test, f64::NEG_INFINITY)));
        let (mut core, score) = (softmax.logit, softmax.score[2]);
        while let Some((mask, kept)) = self.outermost_mask(core) {
            masks.push(mask);
            core = kept;
        }
        let (gain, is_scaled_score) = (self.gain(core, score)?, self.scale_of(core, score).is_some());
        Some(MaskedLogit { masks, core, gain, is_scaled_score })
    }

    /// How many times the magnitude of `score` that of `id` can be, if it only scales it up or down and caps it.
    fn gain(&self, id: FormulaId, score: FormulaId) -> Option<f64> {
        let id = self.without_casts(id);
        match &self.entries[id].formula {
            _ if id == score => Some(1.0),
            Formula::Map(MapOp::Tanh, operands) => self.gain(operands[0], score),
            _ => {
                let (source, factor) = self.as_multiple(id).filter(|&(_, factor)| factor > 0.0)?;
                Some(self.gain(source, score)? * factor)
            }
        }
    }

    /// Adds the `bounds` that a test puts on each row's keys. Says whether all keys within them pass it.
    pub fn key_bounds(&self, Test { formula, keeps }: Test, bounds: &mut Vec<KeyBound>) -> bool {
        let Formula::Map(op, operands) = &self.entries[formula].formula else { return false };
        match (op, keeps) {
            (MapOp::Not, _) => self.key_bounds(Test { formula: operands[0], keeps: !keeps }, bounds),
            (MapOp::And, true) | (MapOp::Or, false) => {
                let sides =
                    [0, 1].map(|side| self.key_bounds(Test { formula: operands[side], keeps }, bounds));
                sides == [true; 2]
            }
            (MapOp::Less | MapOp::LessEqual, _) => {
                let Some((low, high)) = self.position(operands[0]).zip(self.position(operands[1])) else {
                    return false;
                };
                // The comparison holds where this margin is not negative.
                let margin = high - low - i64::from(*op == MapOp::Less);
                let bound = self.key_bound(if keeps { margin } else { -margin - 1 });
                bounds.extend(bound.clone());
                bound.is_some()
            }
            _ => false,
        }
    }

    /// An integer formula as an expression, if it is made of positions and does not wrap.
    fn position(&self, id: FormulaId) -> Option<Expr> {
        let entry = &self.entries[id];
        let position = match &entry.formula {
            _ if !matches!(entry.dtype, DType::I32 | DType::I64) => return None,
            Formula::Index(position) => position.clone(),
            Formula::Constant(number) => i64::from(i32::try_from(number.to_i128()).ok()?).into(),
            Formula::Map(MapOp::Add, pair) => self.position(pair[0])? + self.position(pair[1])?,
            Formula::Map(MapOp::Sub, pair) => self.position(pair[0])? - self.position(pair[1])?,
            Formula::Map(MapOp::Neg, only) => -self.position(only[0])?,
            Formula::Map(MapOp::Cast(_), only) => self.position(only[0])?,
            _ => return None,
        };
        is_exact_position(&position, entry.dtype).then_some(position)
    }

    /// The bound on the keys at which a margin is not negative.
    fn key_bound(&self, margin: Expr) -> Option<KeyBound> {
        let key = Expr::variable(DEPTH as u32, &self.extents[DEPTH]);
        let (first, end) = (&key - &margin, margin + &key + 1);
        let is_bound = |bound: &Expr| !bound.uses_variable(DEPTH as u32) && never_falls(bound);
        match () {
            // With one key at most, a margin has no key in it, and the bound's direction is not known.
            _ if !key.has_variables() => None,
            _ if is_bound(&first) => Some(KeyBound::First(first)),
            _ => is_bound(&end).then_some(KeyBound::End(end)),
        }
    }
}

/// Whether an i32 or an i64 holds every value of an expression, so that comparing expressions compares those integers.
pub fn is_exact_position(position: &Expr, dtype: DType) -> bool {
    // Expressions saturate at the ends of i64, so they must stay well inside.
    let is_moderate = position.low() > i64::MIN / 4 && position.high() < i64::MAX / 4;
    is_moderate && (dtype == DType::I64 || position.fits_i32())
}

/// Whether an expression is proved not to fall from one row to the next.
fn never_falls(expr: &Expr) -> bool {
    let uses_row = |atom: &Atom| Expr::from(atom.clone()).uses_variable(ROW as u32);
    expr.terms().iter().all(|term| match &term.atoms[..] {
        atoms if !atoms.iter().any(uses_row) => true,
        [Atom::Variable(..)] => term.coefficient > 0,
        [Atom::Div(dividend, divisor)] => {
            term.coefficient > 0 && !divisor.has_variables() && never_falls(dividend)
        }
        _ => false,
    })
}
