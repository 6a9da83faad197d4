//! Padded views, whose formulas are evaluated only in the lanes that are inside.

use wavefuse_ir::{Expr, MapOp, Scalar};

use super::Writer;
use super::index::{element_of, width_of};
use crate::formula::{Formula, FormulaId};
use crate::kernel::{Unary, Value};

/// The least element of a vector, if they all differ by known numbers.
fn least_element(vector: &Expr, width: usize) -> Option<Expr> {
    let first = element_of(vector, 0);
    let least = |least: i64, element| Some(least.min((element_of(vector, element) - &first).as_constant()?));
    (1..width).try_fold(0, least).map(|least| &first + least)
}

impl Writer<'_> {
    /// The value of a padded view at a point that stands for `width` elements.
    pub(super) fn padded(&mut self, id: FormulaId, at: &[Expr], width: usize) -> Value {
        let Formula::Padded { margins, inside, fill } = &self.fused.entries[id].formula else {
            unreachable!("it is padded")
        };
        let margins = Vec::from_iter(margins.iter().map(|margin| margin.at(at)));
        // Dividing by the width keeps a margin's sign. If no vector straddles the edge, the quotient is also the same
        // for all elements, and one condition serves the whole vector.
        let of_vector = |margin: &Expr| margin / width_of(std::slice::from_ref(margin)) as i64;
        let shared = Vec::from_iter(margins.iter().map(of_vector));
        let is_shared = width_of(&shared) == 1;
        if !is_shared {
            self.step_through_all(&self.expressions(id, at), width);
        }
        // Elements are widened only once all are loaded, or an AMD GPU would wait for each in its own branch.
        if let Some((load, fill)) = self.plain_load(*inside, *fill)
            && let Formula::Load { read, ref offset } = self.fused.entries[load].formula
        {
            let offset = offset.at(at);
            let stored = if is_shared {
                self.read_or(&shared, read, &offset, fill)
            } else {
                self.narrowed += 1;
                let mut elements = Vec::new();
                for element in 0..width {
                    let margins = Vec::from_iter(margins.iter().map(|margin| element_of(margin, element)));
                    elements.push(self.read_or(&margins, read, &element_of(&offset, element), fill));
                }
                self.code.build(&elements)
            };
            return self.code.widen(stored);
        }
        if is_shared {
            let is_inside = self.is_inside(&shared);
            return self.value_or(is_inside, *inside, at, *fill);
        }
        let singly = |this: &mut Self| this.element_by_element(at, width, |this, at, _| this.value(id, at));
        // Most vectors lie wholly inside, so a CPU branches to a whole load for those. On a GPU some lane of nearly every
        // wave straddles the edge, and the wave would run both branches.
        let least = margins.iter().map(|margin| least_element(margin, width)).collect::<Option<Vec<_>>>();
        let least = least.filter(|_| !self.code.target().has_lanes());
        let Some(is_whole) = least.and_then(|least| self.is_inside(&least)) else { return singly(self) };
        let whole = self.value_or(Some(is_whole), *inside, at, *fill);
        let (whole, straddles) = (self.code.splat(whole, width), self.code.unary(Unary::Not, is_whole));
        self.code.begin_if();
        let pieced = singly(self);
        self.code.end_if(straddles, &[(pieced, whole)])[0]
    }

    /// Whether a formula chooses among padded loads, as a concatenation does. It can then do so without widening them.
    pub(super) fn selects_padding(&self, id: FormulaId) -> bool {
        let Formula::Map(MapOp::Select, operands) = &self.fused.entries[id].formula else { return false };
        let is_stored = |&side: &FormulaId| match self.fused.entries[side].formula {
            Formula::Padded { inside, fill, .. } => self.plain_load(inside, fill).is_some(),
            _ => self.selects_padding(side),
        };
        operands[1..].iter().all(is_stored)
    }

    /// On a GPU, the load of a formula that only loads and widens, and `fill` in the type that memory holds.
    pub(super) fn plain_load(&self, id: FormulaId, fill: Scalar) -> Option<(FormulaId, Scalar)> {
        let entries = &self.fused.entries;
        let load = match &entries[id].formula {
            Formula::Map(MapOp::Cast(to), from) if entries[from[0]].dtype.widened() == *to => from[0],
            _ => id,
        };
        let stored = fill.cast(entries[load].dtype);
        let is_exact = stored.cast(fill.dtype()).bits() == fill.bits();
        let is_load = matches!(entries[load].formula, Formula::Load { .. });
        (is_load && is_exact && self.code.target().has_lanes()).then_some((load, stored))
    }

    /// The elements of a read where no margin is negative, and `fill` elsewhere.
    fn read_or(&mut self, margins: &[Expr], read: usize, offset: &Expr, fill: Scalar) -> Value {
        let Some(is_inside) = self.is_inside(margins) else { return self.read(read, offset) };
        self.divide_early(offset);
        let fill = self.code.constant(fill);
        let fill = self.code.splat(fill, width_of(std::slice::from_ref(offset)));
        self.code.begin_if();
        let stored = self.read(read, offset);
        self.code.end_if(is_inside, &[(stored, fill)])[0]
    }

    /// A formula's value where `condition` holds, and `fill` elsewhere, where it is not evaluated.
    pub(super) fn value_or(
        &mut self,
        condition: Option<Value>,
        id: FormulaId,
        at: &[Expr],
        fill: Scalar,
    ) -> Value {
        let Some(condition) = condition else { return self.value(id, at) };
        let width = width_of(&self.key(id, at).1);
        let fill = self.constant(fill, width);
        for expr in self.expressions(id, at) {
            self.divide_early(&expr);
        }
        self.code.begin_if();
        let value = self.value(id, at);
        let value = self.code.splat(value, width);
        self.code.end_if(condition, &[(value, fill)])[0]
    }
}
