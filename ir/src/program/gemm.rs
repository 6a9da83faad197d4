//! GEMMs in a program: the routes that can compute one, and the call to a BLAS library.
//!
//! A library call forfeits fusion, so a program holds both our fused kernels and "prologue, library,
//! epilogue". Which is faster depends on the chip, the library's build and the sizes, so the runtime chooses.

use super::{BufferId, Step};
use crate::{Bindings, DType, Expr};

/// The shape of `batch` GEMMs of an `m` by `k` matrix and a `k` by `n` one.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the type's note explains the extents")]
pub struct GemmShape {
    /// The type of the operands.
    pub dtype: DType,
    pub batch: Expr,
    pub m: Expr,
    pub n: Expr,
    pub k: Expr,
}

impl GemmShape {
    /// `batch`, `m`, `n` and `k`.
    pub fn extents(&self) -> [&Expr; 4] {
        [&self.batch, &self.m, &self.n, &self.k]
    }
}

/// A GEMM, or several that share their left operand, with the work that was fused around them, and the routes
/// that can compute all that.
#[derive(Clone, Debug, PartialEq)]
pub struct RoutedGemm {
    /// The shape of its widest contraction.
    pub shape: GemmShape,
    /// How many sibling contractions it covers. They differ in their `n` at most.
    pub count: usize,
    /// Names the operands' layouts, the prologue and the epilogue, whatever the sizes.
    pub key: String,
    /// The buffers that it takes.
    pub reads: Vec<BufferId>,
    /// The buffers that every route fills.
    pub writes: Vec<BufferId>,
    /// The default is the first that is a candidate and needs no BLAS library. There always is one.
    pub routes: Vec<Route>,
}

impl RoutedGemm {
    /// The routes whose conditions hold at these sizes.
    pub fn open_routes<'a>(&'a self, bindings: &Bindings) -> impl Iterator<Item = &'a Route> {
        self.routes.iter().filter(|route| route.conditions.iter().all(|test| test.evaluate(bindings) >= 0))
    }

    /// The `n` of each sibling GEMM. Only its calls to a BLAS library record that; without any, it is the widest one's.
    pub fn widths(&self) -> Vec<&Expr> {
        let calls = self.routes.iter().map(|route| Vec::from_iter(route.gemms().map(|gemm| &gemm.shape.n)));
        match calls.into_iter().find(|widths| !widths.is_empty()) {
            // A long depth takes two calls for each contraction.
            Some(widths) => {
                widths.chunks((widths.len() / self.count.max(1)).max(1)).map(|own| own[0]).collect()
            }
            None => vec![&self.shape.n; self.count],
        }
    }
}

/// One way to compute a [`RoutedGemm`].
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    /// Tells it from the GEMM's other routes, in reports and in the tuning table.
    pub name: String,
    /// It is a candidate at the sizes that make none of these negative.
    pub conditions: Vec<Expr>,
    /// They hold no [`RoutedGemm`].
    pub steps: Vec<Step>,
}

impl Route {
    /// Its calls to a BLAS library. They are never inside a choice by size.
    pub fn gemms(&self) -> impl Iterator<Item = &Gemm> {
        self.steps.iter().filter_map(|step| match step {
            Step::Gemm(gemm) => Some(&**gemm),
            _ => None,
        })
    }

    /// Whether it needs no BLAS library, as all its steps are kernels of ours.
    pub fn is_own(&self) -> bool {
        self.gemms().next().is_none()
    }
}

/// A call to a BLAS library: `result = activation(left @ right + bias)`, worked out in the widened type and rounded
/// once. The result fills its buffer, as `[batch, m, n]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Gemm {
    /// No extent is 0.
    pub shape: GemmShape,
    /// The `m` by `k` matrices.
    pub left: Operand,
    /// The `k` by `n` matrices.
    pub right: Operand,
    /// Holds `n` elements of the result's type, one for each column.
    pub bias: Option<BufferId>,
    /// What is applied last.
    pub activation: Option<Activation>,
    /// Has the operands' type or the widened one.
    pub result: BufferId,
}

impl Gemm {
    /// The buffers of `left`, `right` and any `bias`.
    pub fn reads(&self) -> Vec<BufferId> {
        [self.left.buffer, self.right.buffer].into_iter().chain(self.bias).collect()
    }
}

/// Where a batch of matrices lies in a buffer. All distances count elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    /// What holds them.
    pub buffer: BufferId,
    /// Where the first element is.
    pub offset: Expr,
    /// Whether a column's elements lie side by side, rather than a row's.
    pub is_transposed: bool,
    /// From one row to the next, or if it is transposed, from one column to the next.
    pub leading: Expr,
    /// From one matrix to the next; 0 if one serves the whole batch.
    pub batch_stride: Expr,
}

/// A function that a BLAS library may apply as a GEMM's epilogue. ReLU is not one, as theirs turns NaN into 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    /// `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`.
    GeluTanh,
}
