//! Reading and writing at positions that a tensor holds.

use super::shape::common_shape;
use super::{Built, replaced};
use crate::index::element_count;
use crate::{Builder, Expr, GraphError, NodeId, Op, ReduceOp};

impl Builder {
    /// NumPy's `take`: whole slices of `x`, with the axes of `indices` in the place of `axis`.
    pub fn gather(&mut self, x: NodeId, indices: NodeId, axis: i64) -> Built {
        let axis = self.indexed_axis("gather", x, indices, axis)?;
        let (source, picks) = (self.shape(x), self.shape(indices));
        // The source is repeated along all axes of the indices but one; the longest keeps that view smallest.
        let by_extent = |&a: &usize, &b: &usize| picks[a].estimate().total_cmp(&picks[b].estimate());
        let Some(longest) = (0..picks.len()).max_by(by_extent) else {
            let indices = self.unsqueeze(indices, &[0])?;
            let gathered = self.gather(x, indices, axis as i64)?;
            return self.squeeze(gathered, &[axis as i64]);
        };
        let (shape, along, end) = (replaced(&source, axis, &picks), axis + longest, axis + picks.len());
        let source = self.view(x, &replaced(&shape, along, &source[axis..=axis]), None, |index| {
            [&index[..axis], &index[along..=along], &index[end..]].concat()
        })?;
        let indices = self.view(indices, &shape, None, |index| index[axis..end].to_vec())?;
        self.apply(Op::Gather { source, indices, axis: along })
    }

    /// NumPy's `take_along_axis`: one element for each index. The other axes broadcast.
    pub fn take_along_axis(&mut self, x: NodeId, indices: NodeId, axis: i64) -> Built {
        let (axis, shape) = self.shape_along("take_along_axis", x, indices, axis)?;
        let source = self.broadcast(x, &replaced(&shape, axis, &self.shape(x)[axis..=axis]))?;
        let indices = self.broadcast(indices, &shape)?;
        self.apply(Op::Gather { source, indices, axis })
    }

    /// `target` with the slices that [`Self::gather`] would read replaced by `updates`, or combined with
    /// them, in row-major order of `indices`. The updates broadcast.
    pub fn scatter(
        &mut self,
        [target, indices, updates]: [NodeId; 3],
        axis: i64,
        combine: Option<ReduceOp>,
    ) -> Built {
        let axis = self.indexed_axis("scatter", target, indices, axis)?;
        let (whole, picks) = (self.shape(target), self.shape(indices));
        let updates = self.updates_for("scatter", target, updates, &replaced(&whole, axis, &picks))?;
        let count = [element_count(&picks)];
        let shape = replaced(&whole, axis, &count);
        let (indices, updates) = (self.reshape(indices, &count)?, self.reshape(updates, &shape)?);
        let indices = self.view(indices, &shape, None, |index| index[axis..=axis].to_vec())?;
        self.apply(Op::Scatter { target, indices, updates, axis, combine })
    }

    /// As [`Self::scatter`], for the elements that [`Self::take_along_axis`] would read.
    pub fn scatter_along_axis(
        &mut self,
        [target, indices, updates]: [NodeId; 3],
        axis: i64,
        combine: Option<ReduceOp>,
    ) -> Built {
        let name = "scatter_along_axis";
        let (axis, shape) = self.shape_along(name, target, indices, axis)?;
        let shape = replaced(&self.shape(target), axis, &shape[axis..=axis]);
        let indices = self.broadcast_for(name, indices, &shape)?;
        let updates = self.updates_for(name, target, updates, &shape)?;
        self.apply(Op::Scatter { target, indices, updates, axis, combine })
    }

    fn indexed_axis(&self, name: &str, x: NodeId, indices: NodeId, axis: i64) -> Result<usize, GraphError> {
        if !self.ty(indices).dtype.is_integer() {
            return Err(self.refusal(name, "a tensor and integer indices", &[x, indices]));
        }
        self.axis(name, x, axis)
    }

    /// The axis, and the shape of `indices` once their other axes are broadcast with those of `x`.
    fn shape_along(
        &self,
        name: &str,
        x: NodeId,
        indices: NodeId,
        axis: i64,
    ) -> Result<(usize, Vec<Expr>), GraphError> {
        let axis = self.indexed_axis(name, x, indices, axis)?;
        let (source, picks) = (self.shape(x), self.shape(indices));
        let shape = common_shape(&replaced(&source, axis, &[1.into()]), &picks);
        let expected = format!("indices of the tensor's rank that broadcast with it, apart from axis {axis}");
        let shape = shape.filter(|_| source.len() == picks.len());
        Ok((axis, shape.ok_or_else(|| self.refusal(name, expected, &[x, indices]))?))
    }

    fn updates_for(&mut self, name: &str, target: NodeId, updates: NodeId, shape: &[Expr]) -> Built {
        if self.ty(target).dtype != self.ty(updates).dtype {
            return Err(self.refusal(name, "a target and updates of one type", &[target, updates]));
        }
        self.broadcast_for(name, updates, shape)
    }
}
