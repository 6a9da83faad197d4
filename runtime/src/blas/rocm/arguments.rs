//! What the two libraries' calls have in common.

use std::sync::{Arc, Mutex};

use wavefuse_ir::DType::{self, BF16, F16, F32, F64, I8, I32};
use wavefuse_ir::Scalar;

use crate::blas::{BlasMatrix, Problem};
use crate::error::Result;
use crate::lock;

/// Stands for an operand in a query, which refuses null pointers but follows none.
pub const SOME_ADDRESS: u64 = 256;

/// A matrix as it lies in column-major memory.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub rows: i32,
    pub columns: i32,
    pub leading: i32,
    pub batch_stride: i64,
    pub is_transposed: bool,
    pub dtype: DType,
}

/// A problem as D = alpha * op(A) op(B) + beta * D, which the libraries can take.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub a: Matrix,
    pub b: Matrix,
    pub d: Matrix,
    pub depth: i32,
    pub batch: i32,
    /// The type of the sums, and of alpha and beta.
    pub sum: DType,
    /// The bits of 1 and 0, for a little-endian host to point at.
    pub alpha: u64,
    pub beta: u64,
}

impl Arguments {
    pub fn new(problem: &Problem) -> Option<Self> {
        // The libraries saturate a result of type i8, where the graph wraps.
        let sum = match (problem.dtype, problem.result_dtype) {
            (F16, F16 | F32) | (BF16, BF16 | F32) | (F32, F32) => F32,
            (F64, F64) => F64,
            (I8, I32) => I32,
            _ => return None,
        };
        // The batch is the z axis of their grids, which has 16 bits on gfx12.
        let batch = u16::try_from(problem.batch).ok()?.into();
        let narrow = |number: u64| i32::try_from(number).ok();
        let matrix = |matrix: BlasMatrix, dtype| {
            Some(Matrix {
                rows: narrow(matrix.rows)?,
                columns: narrow(matrix.columns)?,
                leading: narrow(matrix.leading)?,
                // The interface takes 64 bits, but the kernels get 32.
                batch_stride: if batch == 1 { 0 } else { narrow(matrix.batch_stride)?.into() },
                is_transposed: matrix.is_transposed,
                dtype,
            })
        };
        let [a, b, d] = problem.column_major();
        Some(Self {
            a: matrix(a, problem.dtype)?,
            b: matrix(b, problem.dtype)?,
            d: matrix(d, problem.result_dtype)?,
            depth: narrow(problem.k)?,
            batch,
            sum,
            alpha: Scalar::one(sum).bits(),
            beta: 0,
        })
    }
}

/// The solutions of the latest problem. A search prepares each in turn, and listing them is slow.
pub struct Latest<T>(Mutex<Option<(Problem, Arc<[T]>)>>);

impl<T> Latest<T> {
    pub fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn get(&self, problem: &Problem, list: impl FnOnce() -> Result<Vec<T>>) -> Result<Arc<[T]>> {
        let mut latest = lock(&self.0);
        match &*latest {
            Some((known, solutions)) if known == problem => Ok(solutions.clone()),
            _ => Ok(latest.insert((*problem, list()?.into())).1.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::blas::MatrixLayout;

    #[test]
    fn sizes_beyond_32_bits_are_declined() {
        let layout =
            |leading, batch_stride| MatrixLayout { is_transposed: false, leading, batch_stride, offset: 0 };
        let (left, right, largest) = (layout(4, 8), layout(3, 12), i32::MAX as u64);
        let (dtype, result_dtype, has_bias, activation) = (F16, F32, false, None);
        let small =
            Problem { dtype, result_dtype, batch: 1, m: 2, n: 3, k: 4, left, right, has_bias, activation };
        for (size, is_taken) in [(largest, true), (largest + 1, false), ((1 << 32) + 4, false)] {
            for problem in [
                Problem { m: size, ..small },
                Problem { n: size, right: layout(size, 0), ..small },
                Problem { k: size, left: layout(size, 0), ..small },
                Problem { left: layout(size, 0), ..small },
                Problem { batch: 2, right: layout(3, size), ..small },
            ] {
                assert_eq!(Arguments::new(&problem).is_some(), is_taken, "{problem:?}");
            }
        }
        assert!(Arguments::new(&Problem { batch: 65_535, ..small }).is_some());
        assert!(Arguments::new(&Problem { batch: 65_536, ..small }).is_none());
    }
}
