//! What becomes of a product's sums: the epilogue, or where workgroups split the depth, a scratch tensor
//! whose parts a second launch adds in order. No atomics are used, so every run gives the same bits.

use wavefuse_ir::index::{element_count, flatten, unflatten};
use wavefuse_ir::{DType, Expr, ReduceOp, Target, TensorType};

use crate::formula::{BATCH, COLUMN, FormulaId, Fused, ROW};
use crate::kernel::{Memory, Value};
use crate::schedule::evaluate::point;
use crate::schedule::index::{fitting_width, vector_at};
use crate::schedule::{Launch, Schedule, Writer, power_within};

/// A contraction of a group.
#[derive(Clone, Copy)]
pub struct Product {
    pub formula: FormulaId,
    /// The left and right operands, less a widening of both: their products are exact without it.
    pub operands: [FormulaId; 2],
}

impl Product {
    pub fn new(fused: &Fused, [left, right, formula]: [FormulaId; 3]) -> Self {
        Self { formula, operands: fused.narrowed([left, right]) }
    }

    /// Each of a group's.
    pub fn all(fused: &Fused) -> Vec<Self> {
        fused.contractions().map(|product| Self::new(fused, product)).collect()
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

/// Where the sums of the products of one width go.
pub struct Outlet<'a> {
    pub fused: &'a Fused,
    pub products: Vec<Product>,
    /// The workgroups that share each sum.
    pub splits: i64,
    /// The number of its first scratch tensor.
    first_scratch: usize,
}

impl<'a> Outlet<'a> {
    /// One for each of [`Fused::by_width`].
    pub fn for_each(parts: &'a [Fused], splits: i64) -> Vec<Self> {
        let mut count = 0;
        let outlet = |fused: &'a Fused| {
            let products = Product::all(fused);
            count += products.len();
            Self { fused, first_scratch: count - products.len(), products, splits }
        };
        parts.iter().map(outlet).collect()
    }

    pub fn scratch(outlets: &[Self]) -> Vec<TensorType> {
        let products =
            outlets.iter().flat_map(|outlet| outlet.products.iter().map(move |product| (outlet, product)));
        let parts = |(outlet, product): (&Self, &Product)| {
            TensorType::new(outlet.fused.entries[product.formula].dtype.widened(), outlet.shape())
        };
        products.filter(|(outlet, _)| outlet.splits > 1).map(parts).collect()
    }

    /// Writes `body` for the outlet whose turn `position` is, if each has its count of positions in order.
    /// It gets the position among those.
    pub fn share(
        writer: &mut Writer<'a>,
        outlets: &[Self],
        counts: &[Expr],
        position: &Expr,
        body: impl Fn(&mut Writer<'a>, &Self, Expr),
    ) {
        let mut first = Expr::from(0);
        for (outlet, count) in outlets.iter().zip(counts) {
            let (has_begun, goes_on) =
                (writer.is_below(&(&first - 1), position), writer.is_below(position, &(&first + count)));
            let is_own = writer.both(has_begun, goes_on);
            writer.when(is_own, |writer| {
                let own = writer.named(&(position - &first), count);
                writer.fused = outlet.fused;
                writer.code.forget_shared();
                body(writer, outlet, own);
            });
            first = first + count;
        }
    }

    fn shape(&self) -> Vec<Expr> {
        [&[self.splits.into()], &self.fused.extents[BATCH..=COLUMN]].concat()
    }

    /// The scratch tensor of a product, and where a part of its sums at a point lies in it.
    pub fn place(&self, writer: &Writer<'_>, product: usize, split: &Expr, at: &[Expr]) -> (Memory, Expr) {
        let offset = flatten(&[std::slice::from_ref(split), &at[BATCH..=COLUMN]].concat(), &self.shape());
        (writer.scratch(self.first_scratch + product), offset)
    }

    /// Takes the sums of one of the splits.
    pub fn take(&self, writer: &mut Writer<'_>, split: &Expr, totals: Vec<Totals>) {
        if self.splits == 1 {
            return self.finish(writer, totals);
        }
        for Totals { at, exists, values } in totals {
            writer.when(exists, |writer| {
                for (product, value) in values.into_iter().enumerate() {
                    let (memory, offset) = self.place(writer, product, split, &at);
                    writer.store(memory, &offset, value);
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
        let points = Vec::from_iter(totals.into_iter().map(|totals| (totals.at, totals.exists)));
        writer.write_outputs(|write| self.fused.owns(write), &points);
    }

    /// The whole schedule, given the launch that works out the sums. Its `scratch` starts with [`Self::scratch`].
    pub fn after(
        outlets: &[Self],
        launch: Launch,
        target: &'static Target,
        scratch: Vec<TensorType>,
    ) -> Schedule {
        Self::joining(outlets, launch, target, scratch, |writer, outlet, at| {
            let total = |product: usize| {
                let part = |split: i64| {
                    let (memory, offset) = outlet.place(writer, product, &split.into(), &at);
                    writer.load(memory, &offset)
                };
                let parts = Vec::from_iter((0..outlet.splits).map(part));
                writer.combine_all(ReduceOp::Sum, &parts)
            };
            let values = (0..outlet.products.len()).map(total).collect();
            outlet.finish(writer, vec![Totals { at, exists: None, values }]);
        })
    }

    /// `launch`, and if the sums are split, another that writes `join` for each vector of the results.
    pub fn joining(
        outlets: &[Self],
        launch: Launch,
        target: &'static Target,
        scratch: Vec<TensorType>,
        join: impl Fn(&mut Writer<'_>, &Self, Vec<Expr>),
    ) -> Schedule {
        const LANES: i64 = 128;
        if outlets[0].splits == 1 {
            return Schedule::Launches { launches: vec![launch], scratch };
        }
        // All parts are read at once, and share the registers.
        let width = |Self { fused, splits, products, .. }: &Self| {
            fitting_width(
                power_within(64.0 / (splits * products.len() as i64) as f64, 4),
                &fused.extents[COLUMN],
            )
        };
        let shape = |outlet: &Self| {
            let [batch, rows, columns, ..] = outlet.fused.extents.clone();
            [batch, rows, columns / width(outlet)]
        };
        let counts =
            Vec::from_iter(outlets.iter().map(|outlet| element_count(&shape(outlet)).div_ceil(LANES)));
        let writer = Writer::new(outlets[0].fused, target, LANES, &scratch);
        let second = writer.launch([&counts.iter().cloned().sum()], |writer, [workgroup]| {
            Self::share(writer, outlets, &counts, &workgroup, |writer, outlet, workgroup| {
                let shape = shape(outlet);
                let (position, exists) =
                    writer.clamp(&(workgroup * LANES + &writer.lane), &element_count(&shape));
                let index = unflatten(&position, &shape);
                let at = point([
                    (BATCH, &index[0]),
                    (ROW, &index[1]),
                    (COLUMN, &vector_at(&index[2], width(outlet))),
                ]);
                writer.when(exists, |writer| join(writer, outlet, at));
            });
        });
        Schedule::Launches { launches: vec![launch, second], scratch }
    }
}
