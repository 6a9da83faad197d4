//! The one evaluator that all schedules share: a formula's value at a point of the domain.
//!
//! Values are remembered by formula and by the coordinates that it depends on, so a row that a reduction
//! has read stays in registers for the next. Reductions and contractions are the schedule's to provide.

use rustc_hash::FxHashSet;
use wavefuse_ir::{DType, Expr, MapOp, Scalar};

use super::Writer;
use super::index::{consecutive_from, element_of, width_of};
use crate::formula::{AXES, Formula, FormulaId, Write};
use crate::kernel::{Binary, Value};

/// The point at which the given variables have the given values, and the others are 0.
pub fn point<const N: usize>(coordinates: [(usize, &Expr); N]) -> Vec<Expr> {
    let mut point = vec![Expr::from(0); AXES];
    for (variable, at) in coordinates {
        point[variable] = at.clone();
    }
    point
}

impl Writer<'_> {
    pub(super) fn key(&self, id: FormulaId, at: &[Expr]) -> (FormulaId, Vec<Expr>) {
        let used = at.iter().enumerate().filter(|(variable, _)| self.fused.entries[id].uses(*variable));
        (id, used.map(|(_, coordinate)| coordinate.clone()).collect())
    }

    /// Says what a reduction or contraction is at a point, given its total in the type that it was kept in.
    pub fn provide(&mut self, id: FormulaId, at: &[Expr], total: Value) {
        let value = self.cast(total, self.fused.entries[id].dtype);
        self.remember(id, at, value);
    }

    /// Says what a formula is at a point, in its widened type.
    pub fn remember(&mut self, id: FormulaId, at: &[Expr], value: Value) {
        self.values.insert(self.key(id, at), value);
    }

    /// A value of a widened type, as one of the graph's type `dtype`.
    pub fn cast(&mut self, value: Value, dtype: DType) -> Value {
        match self.code.type_of(value).dtype {
            from if from == dtype => value,
            from => self.code.map(MapOp::Cast(dtype), from, &[value]),
        }
    }

    /// A constant of the graph, in its widened type.
    pub fn constant(&mut self, value: Scalar, width: usize) -> Value {
        let constant = self.code.constant(value.cast(value.dtype().widened()));
        self.code.splat(constant, width)
    }

    /// The value of a formula, in its widened type. It is a scalar if all elements of the point share it.
    pub fn value(&mut self, id: FormulaId, at: &[Expr]) -> Value {
        let key = self.key(id, at);
        if let Some(&value) = self.values.get(&key).filter(|&&value| self.code.is_visible(value)) {
            return value;
        }
        let (entries, width) = (&self.fused.entries, width_of(&key.1));
        let value = match &entries[id].formula {
            Formula::Constant(value) => self.constant(*value, 1),
            Formula::Index(expr) => {
                let positions = self.positions(&expr.at(at));
                self.cast(positions, entries[id].dtype)
            }
            Formula::Load { read, offset } => {
                let stored = self.read(*read, &offset.at(at));
                self.code.widen(stored)
            }
            Formula::Map(MapOp::Exp, operands) if self.is_coarse && entries[id].dtype == DType::F32 => {
                let exponent = self.value(operands[0], at);
                self.code.coarse_exp(exponent)
            }
            Formula::Map(MapOp::Select, operands) if self.selects_padding(id) => {
                let [condition, then, otherwise] = [0, 1, 2].map(|place| self.value(operands[place], at));
                let [then, otherwise] =
                    [then, otherwise].map(|side| self.code.narrow(side, entries[id].dtype));
                let stored = self.code.select(condition, then, otherwise);
                self.code.widen(stored)
            }
            Formula::Map(op, operands) => {
                let values: Vec<Value> = operands.iter().map(|&operand| self.value(operand, at)).collect();
                self.code.map(*op, entries[operands[operands.len() - 1]].dtype, &values)
            }
            Formula::MultiplyAdd(operands) => {
                let [a, b, c] = operands.map(|operand| self.value(operand, at));
                self.code.multiply_add(a, b, c)
            }
            Formula::Padded { .. } => self.padded(id, at, width),
            Formula::Gather { .. } => self.gathered(id, at, width),
            Formula::Repaired { sum, term } => self.repaired(*sum, *term, at),
            Formula::Reduce(..) | Formula::ColumnTotal(..) | Formula::Line(_) | Formula::Contract { .. } => {
                unreachable!("the schedule provides e{id} at {at:?}")
            }
        };
        self.values.insert(key, value);
        value
    }

    fn positions(&mut self, expr: &Expr) -> Value {
        let width = width_of(std::slice::from_ref(expr));
        let dtype = self.common_dtype(&[expr]);
        self.step_through(expr);
        let mut scalar = |expr: &Expr| self.wrapped_as(expr, dtype);
        let start = consecutive_from(expr, width).map(|start| scalar(&start));
        let steps = (0..width)
            .map(|element| if start.is_some() { (element as i64).into() } else { element_of(expr, element) });
        let steps: Vec<Value> = steps.map(|step| scalar(&step)).collect();
        let steps = self.code.build(&steps);
        start.map_or(steps, |start| self.code.binary(Binary::Add, start, steps))
    }

    pub(super) fn element_by_element(
        &mut self,
        at: &[Expr],
        width: usize,
        value: impl Fn(&mut Self, &[Expr], usize) -> Value,
    ) -> Value {
        self.narrowed += 1;
        let single =
            |element| at.iter().map(|coordinate| element_of(coordinate, element)).collect::<Vec<_>>();
        // What the schedule provided for the whole vector cannot be worked out again for one element.
        for id in 0..self.fused.entries.len() {
            if let Formula::Reduce(..) | Formula::Line(_) | Formula::Contract { .. } =
                self.fused.entries[id].formula
                && let Some(&whole) = self.values.get(&self.key(id, at))
                && self.code.is_visible(whole)
            {
                for element in 0..width {
                    let part = self.code.extract(whole, element);
                    self.remember(id, &single(element), part);
                }
            }
        }
        let elements: Vec<Value> = (0..width).map(|element| value(self, &single(element), element)).collect();
        self.code.build(&elements)
    }

    /// The positions, offsets and margins that a formula's value at a point depends on.
    pub(super) fn expressions(&self, id: FormulaId, at: &[Expr]) -> Vec<Expr> {
        let (mut found, mut pending, mut seen) = (Vec::new(), vec![id], FxHashSet::default());
        while let Some(id) = pending.pop() {
            let formula = &self.fused.entries[id].formula;
            match formula {
                _ if !seen.insert(id) => {}
                Formula::Index(expr) | Formula::Load { offset: expr, .. } => found.push(expr.at(at)),
                Formula::Padded { margins, inside, .. } => {
                    found.extend(margins.iter().map(|margin| margin.at(at)));
                    pending.push(*inside);
                }
                Formula::Map(..) | Formula::MultiplyAdd(_) => pending.extend(formula.operands()),
                // What stands inside the others is evaluated at other points.
                _ => {}
            }
        }
        found
    }

    /// Stores the `chosen` outputs at each point whose condition holds. Every value is worked out before
    /// the first is stored, so that the loads are in flight together.
    pub fn write_outputs(&mut self, chosen: impl Fn(&Write) -> bool, points: &[(Vec<Expr>, Option<Value>)]) {
        let writes: Vec<_> =
            self.fused.writes.iter().enumerate().filter(|(_, write)| chosen(write)).collect();
        let stored = |this: &mut Self, at: &[Expr]| {
            let narrowed = |(_, write): &(usize, &Write)| {
                let value = this.value(write.value, at);
                this.code.narrow(value, write.ty.dtype)
            };
            Vec::from_iter(writes.iter().map(narrowed))
        };
        // At a point whose condition fails, the schedule's totals mean nothing. A gather whose index comes from them
        // must then wait for the condition, or it could raise a false fault.
        let gathers_by_total = self.fused.entries.iter().any(
            |entry| matches!(entry.formula, Formula::Gather { index, .. } if self.fused.entries[index].level > 0),
        );
        let early = |(at, condition): &(Vec<Expr>, Option<Value>)| {
            (condition.is_none() || !gathers_by_total).then(|| stored(self, at))
        };
        let values = Vec::from_iter(points.iter().map(early));
        for ((at, condition), values) in points.iter().zip(values) {
            self.when(*condition, |this| {
                let values = values.unwrap_or_else(|| stored(this, at));
                for ((number, write), value) in writes.iter().zip(values) {
                    this.store(this.output(*number), &write.offset.at(at), value);
                }
            });
        }
    }
}
