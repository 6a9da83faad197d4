//! What becomes of a product's sums: the epilogue, or where workgroups split the depth, a scratch tensor
//! whose parts a second launch adds in order. No atomics are used, so every run gives the same bits.

use wavefuse_ir::index::{element_count, flatten, unflatten};
use wavefuse_ir::{DType, Expr, MapOp, ReduceOp, Target, TensorType};

use crate::formula::{BATCH, COLUMN, Formula, FormulaId, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::evaluate::point;
use crate::schedule::index::vector_at;
use crate::schedule::{Launch, Schedule, Writer};

/// A contraction of a group.
#[derive(Clone, Copy)]
pub struct Product {
    pub formula: FormulaId,
    /// The left and right operands, less a widening of both: their products are exact without it.
    pub operands: [FormulaId; 2],
}

impl Product {
    pub fn new(fused: &Fused, [left, right, formula]: [FormulaId; 3]) -> Self {
        let source = |id: FormulaId| match &fused.entries[id].formula {
            Formula::Map(MapOp::Cast(to), source) if fused.entries[source[0]].dtype.widened() == *to => {
                source[0]
            }
            _ => id,
        };
        let narrow = [left, right].map(source);
        let is_alike = fused.entries[narrow[0]].dtype == fused.entries[narrow[1]].dtype;
        Self { formula, operands: if is_alike { narrow } else { [left, right] } }
    }

    /// One type that holds the operands of all of them.
    pub fn operand_dtype(fused: &Fused, products: &[Product]) -> DType {
        let [first, rest @ ..] =
            &Vec::from_iter(products.iter().map(|product| fused.entries[product.operands[0]].dtype))[..]
        else {
            unreachable!("the domain has a contraction")
        };
        if rest.iter().all(|dtype| dtype == first) { *first } else { first.widened() }
    }
}

/// The sums of each product at a point, which count only if it exists.
pub struct Totals {
    pub at: Vec<Expr>,
    pub exists: Option<Value>,
    pub values: Vec<Value>,
}

pub struct Outlet<'a> {
    pub fused: &'a Fused,
    pub products: &'a [Product],
    /// The workgroups that share each sum.
    pub splits: i64,
}

impl Outlet<'_> {
    pub fn scratch(&self) -> Vec<TensorType> {
        let parts = |product: &Product| {
            TensorType::new(self.fused.entries[product.formula].dtype.widened(), self.shape())
        };
        self.products.iter().filter(|_| self.splits > 1).map(parts).collect()
    }

    fn shape(&self) -> Vec<Expr> {
        [&[self.splits.into()], &self.fused.extents[BATCH..=COLUMN]].concat()
    }

    /// Where a part of the sums at a point lies in its scratch tensor.
    pub fn offset(&self, split: &Expr, at: &[Expr]) -> Expr {
        flatten(&[std::slice::from_ref(split), &at[BATCH..=COLUMN]].concat(), &self.shape())
    }

    /// Takes the sums of one of the splits.
    pub fn take(&self, writer: &mut Writer<'_>, split: &Expr, totals: Vec<Totals>) {
        if self.splits == 1 {
            return self.finish(writer, totals);
        }
        for Totals { at, exists, values } in totals {
            writer.when(exists, |writer| {
                for (number, value) in values.into_iter().enumerate() {
                    writer.store(writer.scratch(number), &self.offset(split, &at), value);
                }
            });
        }
    }

    /// Writes the epilogue.
    pub fn finish(&self, writer: &mut Writer<'_>, totals: Vec<Totals>) {
        for Totals { at, values, .. } in &totals {
            self.products
                .iter()
                .zip(values)
                .for_each(|(product, &value)| writer.provide(product.formula, at, value));
        }
        writer.write_outputs(
            |_| true,
            &Vec::from_iter(totals.into_iter().map(|totals| (totals.at, totals.exists))),
        );
    }

    /// The whole schedule, given the launch that works out the sums.
    pub fn after(&self, launch: Launch, target: &'static Target) -> Schedule {
        self.joining(launch, target, self.scratch(), |writer, at| {
            let total = |number: usize| {
                let part = |split: i64| writer.load(writer.scratch(number), &self.offset(&split.into(), &at));
                let parts = Vec::from_iter((0..self.splits).map(part));
                writer.combine_all(ReduceOp::Sum, &parts)
            };
            let values = (0..self.products.len()).map(total).collect();
            self.finish(writer, vec![Totals { at, exists: None, values }]);
        })
    }

    /// `launch`, and if the sums are split, another that writes `join` for each vector of the result.
    pub fn joining(
        &self,
        launch: Launch,
        target: &'static Target,
        scratch: Vec<TensorType>,
        join: impl FnOnce(&mut Writer<'_>, Vec<Expr>),
    ) -> Schedule {
        const LANES: i64 = 128;
        if self.splits == 1 {
            return launch.into();
        }
        let mut writer = Writer::new(self.fused, target, LANES, &scratch);
        // All parts are read at once, and share the registers.
        let widest = (64 / (self.splits * self.products.len() as i64)).clamp(1, 4);
        let width = writer.dividing_width(1 << widest.ilog2(), &self.fused.extents[COLUMN]);
        let shape = [
            self.fused.extents[BATCH].clone(),
            self.fused.extents[ROW].clone(),
            &self.fused.extents[COLUMN] / width,
        ];
        let count = element_count(&shape);
        let second = writer.launch([&count.div_ceil(LANES)], |writer, [workgroup]| {
            let (position, exists) = writer.clamp(&(workgroup * LANES + &writer.lane), &count);
            let index = unflatten(&position, &shape);
            let at = point([(BATCH, &index[0]), (ROW, &index[1]), (COLUMN, &vector_at(&index[2], width))]);
            writer.when(exists, |writer| join(writer, at));
        });
        Schedule::Launches { launches: vec![launch, second], scratch }
    }
}
