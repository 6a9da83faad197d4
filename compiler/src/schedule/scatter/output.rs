//! How the last launch of a form reaches the places that the updates name, and changes the output there.

use wavefuse_ir::Expr;

use super::lists::{Lists, MAX_POSITIONS_TO_COVER};
use crate::formula::BATCH;
use crate::kernel::{Binary, Value};
use crate::schedule::Writer;
use crate::schedule::evaluate::point;
use crate::schedule::index::{dtype_for, width_of};

impl Lists<'_> {
    /// How many *visits* reach every position of a list that an update names. They go to all positions, or to those
    /// of all updates.
    pub fn visits(&self) -> Expr {
        let visits = self.extent + (&self.updates - self.extent) * &self.visits_updates;
        // These change no value, but tell how small it is.
        visits.minimum(self.extent).minimum(&self.updates * MAX_POSITIONS_TO_COVER).maximum(0)
    }

    /// `by_position` if the visits go to all positions, and else what `by_update` gives.
    pub fn by_kind_of_visit(
        &self,
        writer: &mut Writer<'_>,
        by_position: Vec<Value>,
        by_update: impl FnOnce(&mut Writer<'_>) -> Vec<Value>,
    ) -> Vec<Value> {
        writer.repeat(&self.visits_updates, by_position, |writer, _, _| by_update(writer))
    }

    /// The position of a visit.
    pub fn visited(&self, writer: &mut Writer<'_>, list: &Expr, visit: &Expr) -> Expr {
        let own = writer.index(visit);
        let own = writer.code.convert(own, dtype_for(self.extent));
        let position = self.by_kind_of_visit(writer, vec![own], |writer| {
            let (position, _) = self.positions(writer, &[[list.clone(), visit.clone()]]).remove(0);
            let position = writer.index(&position);
            vec![writer.code.convert(position, writer.code.type_of(own).dtype)]
        });
        writer.bind(position[0], self.extent)
    }

    /// Where `changes` holds, stores what `change` makes of the target's elements at an offset of the output. That may be
    /// wider than they are, and is rounded.
    pub fn change_output(
        &self,
        writer: &mut Writer<'_>,
        offset: &Expr,
        changes: Value,
        change: impl FnOnce(&mut Writer<'_>, Value) -> Value,
    ) {
        if !self.covers_output {
            return writer.when(Some(changes), |writer| {
                let old = load_output(writer, offset);
                let new = change(writer, old);
                store_output(writer, offset, new);
            });
        }
        let (write, width) = (&self.fused.writes[0], width_of(std::slice::from_ref(offset)));
        // Several visits by update may reach one position, and only the one that changes it may store there.
        let visits_all = writer.is_below(&self.visits_updates, &1.into());
        let stores = visits_all.map(|visits_all| writer.code.binary(Binary::Or, visits_all, changes));
        writer.when(stores, |writer| {
            let old = writer.value(write.value, &point([(BATCH, offset)]));
            let old = writer.code.splat(old, width);
            writer.code.begin_if();
            let new = change(writer, old);
            let new = rounded(writer, new);
            let new = writer.code.splat(new, width);
            let either = writer.code.end_if(changes, &[(new, old)])[0];
            store_output(writer, offset, either);
        });
    }
}

/// The output's elements at an offset, in their widened type.
pub fn load_output(writer: &mut Writer<'_>, offset: &Expr) -> Value {
    let stored = writer.load(writer.output(0), offset);
    writer.code.widen(stored)
}

/// A value of any widened type, as one of the output's type.
fn rounded(writer: &mut Writer<'_>, value: Value) -> Value {
    let dtype = writer.fused.writes[0].ty.dtype;
    if writer.code.type_of(value).dtype == dtype.widened() { value } else { writer.cast(value, dtype) }
}

/// Stores a value of the output's type, or of a wider one.
pub fn store_output(writer: &mut Writer<'_>, offset: &Expr, value: Value) {
    let value = rounded(writer, value);
    let value = writer.code.narrow(value, writer.fused.writes[0].ty.dtype);
    writer.store(writer.output(0), offset, value);
}
