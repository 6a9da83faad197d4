//! Cascade summation: adds up a long sum in *runs*, and the runs' totals in *groups*, so that its rounding error hardly
//! grows with its length. Added one after another, equal terms all round the same way: a million copies of 0.1 end 1%
//! off in f32.
//!
//! Only a CPU's loops are cut up. A GPU shares a row among many lanes, and its GEMMs go [in blocks](super::long_depth).

use wavefuse_ir::Expr;

use super::Writer;
use super::index::extent_for;
use crate::kernel::Value;

/// The steps in a run, and the runs in a group. Three such levels add a million terms with no sum of more than 256.
const STEPS: i64 = 64;

/// Gives the totals of all terms, from those of two parts.
pub type Merge<'m, 'a> = &'m dyn Fn(&mut Writer<'a>, [&[Value]; 2]) -> Vec<Value>;

/// Consecutive terms that are added one after another.
pub struct Run {
    pub first: Expr,
    pub count: Expr,
    /// The totals to add them to.
    pub initial: Vec<Value>,
    /// The totals of all other terms before `first`, the latest last.
    pub earlier: Vec<Vec<Value>>,
}

pub struct Cascade<'c, 'a> {
    /// Whether the order of the terms changes the totals. If not, they stay one run.
    pub order_matters: bool,
    /// The terms that one step takes.
    pub step: i64,
    /// The totals of no terms.
    pub empty: &'c [Value],
    pub merge: Merge<'c, 'a>,
}

impl<'a> Cascade<'_, 'a> {
    /// The `initial` totals with `count` terms added. `add` does that for one run.
    pub fn total(
        &self,
        writer: &mut Writer<'a>,
        count: &Expr,
        initial: Vec<Value>,
        add: &mut dyn FnMut(&mut Writer<'a>, Run) -> Vec<Value>,
    ) -> Vec<Value> {
        let span = STEPS * self.step;
        let is_cut = self.order_matters && !writer.code.target().has_lanes() && count.high() >= 2 * span;
        let runs = if is_cut { count / span } else { 0.into() };
        let initial = writer.repeat(&runs.div_ceil(STEPS), initial, |writer, group, totals| {
            let members = (&runs - &group * STEPS).minimum(STEPS);
            let fresh = writer.repeat(&members, self.empty.to_vec(), |writer, member, recent| {
                let first = writer.named(&(&group * STEPS + member), &extent_for(&runs)) * span;
                let earlier = vec![totals.clone(), recent.clone()];
                let fresh =
                    add(writer, Run { first, count: span.into(), initial: self.empty.to_vec(), earlier });
                (self.merge)(writer, [&recent, &fresh])
            });
            (self.merge)(writer, [&totals, &fresh])
        });
        // What is left has code of its own, so that a short row of symbolic length pays nothing for the loops above.
        let (first, count) = (runs * span, if is_cut { count % span } else { count.clone() });
        add(writer, Run { first, count, initial, earlier: Vec::new() })
    }
}
