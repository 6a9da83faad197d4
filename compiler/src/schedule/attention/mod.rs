//! The attention schedule. A workgroup owns some queries and streams the keys and values past them. The
//! scores stay in registers, and each row's sums are rescaled whenever its greatest logit rises.

mod running;
mod thin;
mod tiles;

use running::Statistics;
use wavefuse_ir::{DType, Expr, MapOp, Scalar, Target, TensorType};

use crate::formula::{BATCH, COLUMN, DEPTH, Fused, INNER, ROW, Softmax};
use crate::kernel::Value;
use crate::schedule::gemm::ENOUGH_WORKGROUPS;
use crate::schedule::gemm::outlet::{Outlet, Product, Totals};
use crate::schedule::{Launch, Schedule, Writer, power_within};

/// With fewer keys, a second launch costs more than splitting them saves.
const KEYS_TO_SPLIT: i64 = 1024;
/// Fewer queries than this leave most of a matrix instruction idle.
const FEW_QUERIES: i64 = 8;

pub fn schedule(fused: &Fused, target: &'static Target) -> Schedule {
    let softmax = &fused.softmax().expect("the domain is an attention's");
    let products = [softmax.score, fused.contraction().expect("it has values")]
        .map(|product| Product::new(fused, product));
    let attention = Attention { fused, softmax, products, splits: 1 };
    let (batch, rows) = (&fused.extents[BATCH], &fused.extents[ROW]);
    let has_whole_keys = ![INNER, COLUMN].iter().any(|&axis| fused.is_denser_along(DEPTH, axis));
    // Each query then reads the keys for itself, which only pays while there are workgroups to spare.
    let is_thin = match rows.high() {
        _ if !has_whole_keys => (-1).into(),
        ..=1 => 0.into(),
        2..=FEW_QUERIES => Expr::from(ENOUGH_WORKGROUPS) - batch * rows,
        _ => (-1).into(),
    };
    Schedule::choose(is_thin, || thin::schedule(attention, target), || tiles::schedule(attention, target))
}

/// What both forms share.
#[derive(Clone, Copy)]
struct Attention<'a> {
    fused: &'a Fused,
    softmax: &'a Softmax,
    /// That of queries and keys, and that of weights and values.
    products: [Product; 2],
    /// The workgroups that share the keys.
    splits: i64,
}

impl<'a> Attention<'a> {
    /// What `write` gives, with the keys split if there are many of them and few workgroups. A split takes at
    /// least `least_keys`.
    fn splitting(self, workgroups: &Expr, least_keys: i64, write: impl Fn(Self) -> Schedule) -> Schedule {
        let keys = &self.fused.extents[DEPTH];
        let most = keys.as_constant().map_or(16, |keys| keys / least_keys).min(32);
        let splits = power_within(2.0 * ENOUGH_WORKGROUPS as f64 / workgroups.low().max(1) as f64, most);
        let is_due = (keys - KEYS_TO_SPLIT).minimum(Expr::from(ENOUGH_WORKGROUPS) - workgroups);
        Schedule::choose(is_due, || write(Self { splits, ..self }), || write(self))
    }

    fn outlet(&self) -> Outlet<'a> {
        Outlet::for_each(std::slice::from_ref(self.fused), self.splits).remove(0)
    }

    /// Each split's sums, and its statistics.
    fn scratch(&self) -> Vec<TensorType> {
        let [batch, rows, ..] = self.fused.extents.clone();
        let statistics = TensorType::new(DType::F32, [self.splits.into(), batch, rows, 2.into()]);
        Outlet::scratch(&[self.outlet()]).into_iter().chain((self.splits > 1).then_some(statistics)).collect()
    }

    fn statistics_at(&self, split: &Expr, at: &[Expr]) -> Expr {
        let [batch, rows, ..] = &self.fused.extents;
        ((split * batch + &at[BATCH]) * rows + &at[ROW]) * 2
    }

    /// The logits, before their scale, for the scores at a point. Keys that do not exist get `-inf`.
    fn logits(&self, writer: &mut Writer<'_>, mut value: Value, at: &[Expr], exists: Option<Value>) -> Value {
        let Softmax { score: [.., score], logit, .. } = *self.softmax;
        if logit != score {
            writer.provide(score, at, value);
            value = writer.value(logit, at);
        }
        let dropped = writer.constant(Scalar::lowest(DType::F32), 1);
        exists.map_or(value, |exists| writer.code.map(MapOp::Select, DType::F32, &[exists, value, dropped]))
    }

    /// Writes the epilogue, from the statistics and sums over all keys.
    fn finish(&self, writer: &mut Writer<'_>, (statistics, sums): (Statistics, Value), at: Vec<Expr>) {
        let values = vec![statistics.settle(writer, self.softmax, &at).apply(writer, sums)];
        self.outlet().finish(writer, vec![Totals { at, exists: None, values }]);
    }

    /// `launch`, and if the keys are split, another that joins the parts. Its `scratch` starts with [`Self::scratch`].
    fn after(&self, launch: Launch, target: &'static Target, scratch: Vec<TensorType>) -> Schedule {
        Outlet::joining(&[self.outlet()], launch, target, scratch, |writer, outlet, at| {
            let part = |split: i64| {
                let place = self.statistics_at(&split.into(), &at);
                let statistics = Statistics::load(writer, writer.scratch(1), &place);
                let (memory, offset) = outlet.place(writer, 0, &split.into(), &at);
                (statistics, writer.load(memory, &offset))
            };
            let parts = Vec::from_iter((0..self.splits).map(part));
            let whole = Statistics::join(writer, self.softmax, &parts);
            self.finish(writer, whole, at);
        })
    }
}
