//! The GEMM schedule for GPUs: the routes by which our own kernels can compute a group of GEMMs.
//! The runtime times them, beside the routes through [BLAS libraries](blas).
//!
//! A GEMM has rows (BLAS's M), columns (N) and a depth (K). A *line* is a row of the left operand or a
//! column of the right one, so that code which treats both alike has one word for them. `docs/products.md` follows
//! one GEMM through the files of this folder.
//!
//! | File | Job |
//! |---|---|
//! | [`forms`], [`huge_tiles`], [`estimate`], [`rates`] | List the kernels that suit a group, and estimate their times |
//! | [`tiling`], [`wave_grid`], [`grouped_order`] | Choose a workgroup's tile of the result, and share it among waves |
//! | [`tiled`], [`main_loop`], [`rounds`] | Write the tiled kernel, and its loop over the depth |
//! | [`staging`], [`pipeline`], [`loader`], [`shared_tile`] | Bring the operands to shared memory, ahead of their use |
//! | [`halo`] | Share a convolution's shared tile among neighbouring taps |
//! | [`mma`], [`multiply`], [`chaining`] | Multiply 16 by 16 tiles, and say which lane holds what |
//! | [`epilogue`], [`output`] | Turn accumulators into outputs, with split-K's second launch |
//! | [`repair`] | Add up again the sums that padding may have made NaN |
//! | [`gemv`], [`prologue_reductions`] | The kernel for a few rows or columns |
//! | [`lane_blocks`], [`interleaving`] | The kernel for many small matrices, and the order of a batch's items |
//! | [`cpu`] | The CPU's kernel |

pub mod blas;
pub(super) mod chaining;
pub(super) mod cpu;
pub(super) mod epilogue;
mod estimate;
mod forms;
mod gemv;
mod grouped_order;
mod halo;
mod huge_tiles;
mod interleaving;
mod lane_blocks;
pub(super) mod loader;
mod main_loop;
pub(super) mod mma;
mod multiply;
pub(super) mod output;
pub(super) mod pipeline;
mod prologue_reductions;
mod rates;
mod repair;
mod rounds;
pub(super) mod shared_tile;
mod staging;
mod tiled;
pub(super) mod tiling;
pub(super) mod wave_grid;

use wavefuse_ir::{DType, Expr, Target};

use super::{Schedule, Search, for_each_alignment};
use crate::formula::{FormulaId, Fused};

/// One GEMM of a group.
#[derive(Clone, Copy)]
pub(super) struct FusedGemm {
    pub formula: FormulaId,
    /// The left and right operands. A cast that only widens both is left out, as the multiplications are exact
    /// without it, and the narrow type has the faster instruction.
    pub operands: [FormulaId; 2],
}

impl FusedGemm {
    pub fn new(fused: &Fused, [left, right, formula]: [FormulaId; 3]) -> Self {
        Self { formula, operands: fused.narrowed([left, right]) }
    }

    /// All GEMMs of a group.
    pub fn all(fused: &Fused) -> Vec<Self> {
        fused.contractions().map(|contraction| Self::new(fused, contraction)).collect()
    }

    /// One type that holds the operands of all these GEMMs.
    pub fn operand_dtype(fused: &Fused, gemms: &[Self]) -> DType {
        let mut dtypes = gemms.iter().map(|gemm| fused.entries[gemm.operands[0]].dtype);
        let first = dtypes.next().expect("the domain has a contraction");
        if dtypes.all(|dtype| dtype == first) { first } else { first.widened() }
    }
}

/// Shares a main loop's `steps` evenly among `splits` workgroups. Gives the first step of workgroup number `split`,
/// and how many it takes.
fn share_of_steps(steps: &Expr, split: &Expr, splits: impl Into<Expr>) -> (Expr, Expr) {
    let splits = splits.into();
    let each = steps.div_ceil(&splits);
    let first = split * &each;
    let is_even = splits.as_constant().is_some_and(|splits| steps.is_multiple_of(splits));
    let count = if is_even { each } else { (steps - &first).minimum(each) };
    (first, count)
}

/// Siblings may differ in width. One tiling serves them all, so it is fitted to the width with the most GEMMs.
fn fullest(widths: &[Fused]) -> &Fused {
    widths.iter().max_by_key(|width| width.contractions().count()).expect("there is a GEMM")
}

pub(super) fn schedule(fused: &Fused, target: &'static Target, search: Search<'_>) -> Schedule {
    search.offer(forms::candidates(fused, target), |form| {
        Some(for_each_alignment(fused, target, |fused| form.schedule(fused, target)))
    })
}
