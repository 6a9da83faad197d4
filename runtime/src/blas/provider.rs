//! What wavefuse asks of a GEMM library.
//!
//! A [`Problem`] is row-major, as all of wavefuse is. [`Problem::column_major`] restates it for a BLAS.

use wavefuse_ir::DType;
use wavefuse_ir::program::Activation;

use crate::device::Resource;
use crate::error::Result;

/// A GEMM library on one device. Any thread may call it, on any of the device's streams.
///
/// It must sum f16 and bf16 in f32, keep all of an f32's bits, and give the same bits on every call: no atomics.
pub trait Provider: Send + Sync {
    /// Its name in reports and in the table, in lower case, such as `rocblas`.
    fn name(&self) -> &'static str;

    /// Differs whenever its solutions or their speed may. A change retires the table's entries.
    fn build(&self) -> String;

    /// The names of its ways to solve the problem, its first choice first. There are none if it does not
    /// take the types, sizes, bias or activation. A name has no white space, and holds for this build.
    fn solutions(&self, problem: &Problem, search: Search) -> Result<Vec<String>>;

    /// Makes a solution ready. It must fail if the solution does not suit the problem, since the name may
    /// come from a table, and have been found for other sizes.
    fn prepare(&self, problem: &Problem, solution: &str) -> Result<Box<dyn Call>>;
}

/// How far to look for solutions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Search {
    /// Only the one that the provider would choose by itself.
    FirstChoice,
    /// All that it knows.
    All,
}

/// One solution of one problem, ready to be queued any number of times, from several threads at once.
pub trait Call: Send + Sync {
    /// The scratch memory that it needs.
    fn workspace_bytes(&self) -> u64 {
        0
    }

    /// Queues the GEMM.
    ///
    /// # Safety
    /// The stream must be of the provider's device, and the addresses must hold what the problem says,
    /// until the stream has been waited for.
    unsafe fn queue(&self, stream: &Resource, addresses: &Addresses) -> Result<()>;
}

/// The device's addresses of the first elements.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "the problem explains them")]
pub struct Addresses {
    pub left: u64,
    pub right: u64,
    pub result: u64,
    /// 0 if there is none.
    pub bias: u64,
    /// A multiple of 256, with room for [`Call::workspace_bytes`].
    pub workspace: u64,
}

/// `batch` times `result[m, n] = activation(left[m, k] @ right[k, n] + bias[n])`. No extent is 0, and the
/// results lie side by side, without gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the type's note explains them")]
pub struct Problem {
    /// The type of the operands: a float, or i8.
    pub dtype: DType,
    /// The type of the result and the bias: `dtype` or its widened type.
    pub result_dtype: DType,
    pub batch: u64,
    pub m: u64,
    pub n: u64,
    pub k: u64,
    pub left: MatrixLayout,
    pub right: MatrixLayout,
    pub has_bias: bool,
    pub activation: Option<Activation>,
}

/// How a batch of matrices lies in memory. Distances count elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixLayout {
    /// Whether a column's elements lie side by side, rather than a row's.
    pub is_transposed: bool,
    /// BLAS's leading dimension: from one row to the next, or if it is transposed, from one column to the next. Lines do not overlap.
    pub leading: u64,
    /// From one matrix to the next. It may be 0.
    pub batch_stride: u64,
    /// How far into its buffer the first element is. [`Addresses`] include it; it only bears on alignment.
    pub offset: u64,
}

/// A matrix as a column-major BLAS sees it in memory, before any transposition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are BLAS's")]
pub struct BlasMatrix {
    pub rows: u64,
    pub columns: u64,
    pub leading: u64,
    pub batch_stride: u64,
    /// Whether the call must transpose it.
    pub is_transposed: bool,
}

impl Problem {
    /// BLAS's A, B and D. Row-major memory reads as its transpose there, so the call works out
    /// `right^T @ left^T`: A is `right`, B is `left`, and BLAS's m and n are our `n` and `m`.
    pub fn column_major(&self) -> [BlasMatrix; 3] {
        let Problem { m, n, k, .. } = *self;
        let result = MatrixLayout { is_transposed: false, leading: n, batch_stride: m * n, offset: 0 };
        [(self.right, n, k), (self.left, k, m), (result, n, m)].map(|(layout, rows, columns)| {
            let MatrixLayout { is_transposed, leading, batch_stride, .. } = layout;
            let (rows, columns) = if is_transposed { (columns, rows) } else { (rows, columns) };
            BlasMatrix { rows, columns, leading, batch_stride, is_transposed }
        })
    }
}

/// The libraries that a device has.
#[derive(Default)]
pub struct Libraries {
    /// Those that can be used.
    pub providers: Vec<Box<dyn Provider>>,
    /// A sentence for the user on each that is installed, but cannot be used.
    pub notes: Vec<String>,
    /// Whether a note tells of something that no earlier process knew.
    pub has_news: bool,
}
