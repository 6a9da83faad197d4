//! Operands whose symbolic extents must be equal, but are written differently: `min(length, 512)` and
//! `length`, or two dimensions that an exporter did not name alike. Each run checks that they are.

use wavefuse_ir::ops::Function;
use wavefuse_ir::{Builder, DType, Expr, NodeId, comma_separated};

use crate::{Node, Obstacle};

/// The extent that these broadcast to: the simplest of those that may be more than 1.
fn broadcast_extent<'a>(extents: impl Iterator<Item = &'a Expr>) -> Expr {
    let extents = extents.filter(|extent| extent.as_constant() != Some(1));
    extents.min_by_key(|extent| (is_unit(extent), extent.size())).cloned().unwrap_or(1.into())
}

/// Whether it is 1 unless a tensor is empty, as the extent of `x[-1:]` is.
fn is_unit(extent: &Expr) -> bool {
    extent.high() == 1
}

impl Node<'_> {
    /// `x` with its shape written as `shape`.
    pub fn conform(&self, graph: &mut Builder, x: NodeId, shape: &[Expr]) -> Result<NodeId, Obstacle> {
        let ty = graph.ty(x).clone();
        if ty.shape == shape {
            return Ok(x);
        }
        let message =
            || format!("{} needs {ty} to have the shape [{}]", self.place(), comma_separated(shape));
        if ty.rank() != shape.len() {
            return Err(message().into());
        }
        for (own, wanted) in ty.shape.iter().zip(shape) {
            graph.require(own - wanted, message)?;
            graph.require(wanted - own, message)?;
        }
        Ok(graph.view(x, shape, None, <[Expr]>::to_vec)?)
    }

    /// The shape to which these broadcast. A symbol is not taken to be 1 where it meets another extent.
    pub fn common_shape(&self, shapes: &[&[Expr]]) -> Vec<Expr> {
        let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
        let along =
            |from_end| broadcast_extent(shapes.iter().filter_map(|shape| shape.iter().nth_back(from_end)));
        (0..rank).rev().map(along).collect()
    }

    /// Writes the last extents of `x` as those of `shape`, or as 1, so that it broadcasts.
    fn fit(&self, graph: &mut Builder, x: NodeId, shape: &[Expr]) -> Result<NodeId, Obstacle> {
        let mut fitted = graph.shape(x);
        for (own, wanted) in fitted.iter_mut().rev().zip(shape.iter().rev()) {
            // The library's own message says more about two numbers that differ.
            if own != wanted && own.as_constant().and(wanted.as_constant()).is_none() {
                *own = if is_unit(own) { 1.into() } else { wanted.clone() };
            }
        }
        self.conform(graph, x, &fitted)
    }

    pub fn broadcast(&self, graph: &mut Builder, x: NodeId, shape: &[Expr]) -> Result<NodeId, Obstacle> {
        let x = self.fit(graph, x, shape)?;
        Ok(graph.broadcast(x, shape)?)
    }

    /// An element-wise function of operands that broadcast together.
    pub fn apply(
        &self,
        graph: &mut Builder,
        function: Function,
        operands: &[NodeId],
    ) -> Result<NodeId, Obstacle> {
        let shape = self.common_shape(&Vec::from_iter(operands.iter().map(|&x| &graph.ty(x).shape[..])));
        let operands = operands.iter().map(|&x| self.fit(graph, x, &shape)).collect::<Result<Vec<_>, _>>()?;
        Ok(graph.function(function, &operands)?)
    }

    pub fn matmul(&self, graph: &mut Builder, left: NodeId, right: NodeId) -> Result<NodeId, Obstacle> {
        self.matmul_to(graph, [left, right], graph.ty(left).dtype)
    }

    /// See [`Builder::matmul_to`].
    pub fn matmul_to(
        &self,
        graph: &mut Builder,
        [left, right]: [NodeId; 2],
        dtype: DType,
    ) -> Result<NodeId, Obstacle> {
        let mut shapes = [left, right].map(|x| graph.shape(x));
        if shapes.iter().any(Vec::is_empty) {
            return Ok(graph.matmul(left, right)?);
        }
        let batch_ranks = shapes.each_ref().map(|shape| shape.len().saturating_sub(2));
        let depth_axes = [shapes[0].len() - 1, batch_ranks[1]];
        let depths = [0, 1].map(|side| shapes[side][depth_axes[side]].clone());
        let batch = self.common_shape(&[0, 1].map(|side| &shapes[side][..batch_ranks[side]]));
        let mut operands = [left, right];
        for (side, shape) in shapes.iter_mut().enumerate() {
            if depths[1 - side].size() < depths[side].size() + side && depths[side].size() > 0 {
                shape[depth_axes[side]] = depths[1 - side].clone();
            }
            let x = self.conform(graph, operands[side], shape)?;
            operands[side] = self.fit(graph, x, &[&batch, &shape[batch_ranks[side]..]].concat())?;
        }
        Ok(graph.matmul_to(operands[0], operands[1], dtype)?)
    }

    pub fn concat(&self, graph: &mut Builder, parts: &[NodeId], axis: i64) -> Result<NodeId, Obstacle> {
        let first = *parts.first().ok_or("it needs a tensor")?;
        let (along, mut shape) = (graph.axis("concat", first, axis)?, graph.shape(first));
        if parts.iter().any(|&part| graph.ty(part).rank() != shape.len()) {
            return Ok(graph.concat(parts, axis)?);
        }
        for &part in parts {
            let simpler =
                shape.iter_mut().zip(&graph.ty(part).shape).filter(|(best, own)| own.size() < best.size());
            simpler.for_each(|(best, own)| *best = own.clone());
        }
        let conformed = parts.iter().map(|&part| {
            shape[along] = graph.ty(part).shape[along].clone();
            self.conform(graph, part, &shape)
        });
        let conformed = conformed.collect::<Result<Vec<_>, _>>()?;
        Ok(graph.concat(&conformed, axis)?)
    }
}
