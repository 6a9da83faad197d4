//! The matrix product, with NumPy's rules for vectors and batches.

use super::shape::common_shape;
use super::{Built, is_one};
use crate::{Builder, DType, Node, NodeId, Op, TensorType};

impl Builder {
    /// `left @ right`.
    pub fn matmul(&mut self, left: NodeId, right: NodeId) -> Built {
        self.matmul_to(left, right, self.ty(left).dtype)
    }

    /// As [`Self::matmul`], with a result of this type: the operands' own, or the widened one in which it sums.
    pub fn matmul_to(&mut self, left: NodeId, right: NodeId, dtype: DType) -> Built {
        let refuse = |expected: &str| Err(self.refusal("@", expected, &[left, right]));
        if self.ty(left).dtype != self.ty(right).dtype || self.ty(left).dtype == DType::Bool {
            return refuse("numbers of one type");
        }
        let (left_shape, right_shape) = (self.shape(left), self.shape(right));
        let (Some((depth, outer)), 1..) = (left_shape.split_last(), right_shape.len()) else {
            return refuse("vectors or matrices");
        };
        let (right_batch, matrix) = right_shape.split_at(right_shape.len().saturating_sub(2));
        if *depth != matrix[0] {
            return refuse("equal inner extents");
        }
        let (left_batch, rows) = outer.split_at(outer.len().saturating_sub(1));
        let Some(batch) = common_shape(left_batch, right_batch) else {
            return refuse("batch axes that broadcast together");
        };

        if matrix.len() == 1 {
            let column = self.unsqueeze(right, &[-1])?;
            let result = self.matmul_to(left, column, dtype)?;
            return self.squeeze(result, &[-1]);
        }
        // Trailing batch axes along which the right side does not change are more rows of one GEMM.
        let varying = right_batch.iter().rposition(|extent| !is_one(extent)).map_or(0, |axis| axis + 1);
        let shared = if varying == 0 { 0 } else { batch.len() - (right_batch.len() - varying) };
        let right = self.reshape(right, &[&right_batch[..varying], matrix].concat())?;
        let right = self.broadcast(right, &[&batch[..shared], matrix].concat())?;
        let left = self.broadcast(left, &[&batch, rows, &matrix[..1]].concat())?;
        let ty = TensorType::new(dtype, [&batch, rows, &matrix[1..]].concat());
        self.add(Node { op: Op::Contract { left, right }, ty })
    }
}
