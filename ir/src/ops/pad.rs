//! Padding: with one value, or with the tensor's own elements.

use super::{Built, Literal};
use crate::index::MAX_EXTENT;
use crate::{Builder, Expr, GraphError, NodeId};

/// Which of an axis's own elements stand beyond its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Border {
    /// The nearest.
    Edge,
    /// Its mirror image, without the element at the end.
    Reflect,
    /// Those from its other end.
    Wrap,
}

impl Border {
    /// The border that NumPy and ONNX, or PyTorch, call so.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "edge" | "replicate" => Some(Border::Edge),
            "reflect" => Some(Border::Reflect),
            "wrap" | "circular" => Some(Border::Wrap),
            _ => None,
        }
    }

    /// The position in an axis, which is not empty, of the element that stands at any `position`.
    pub(super) fn source(self, position: &Expr, extent: &Expr) -> Expr {
        match self {
            _ if position.is_within(extent) => position.clone(),
            Border::Edge => position.maximum(0).minimum(extent - 1),
            Border::Wrap => position % extent,
            Border::Reflect => {
                let period = (extent * 2 - 2).maximum(1);
                (position % &period).minimum(&period - position % &period)
            }
        }
    }
}

impl Builder {
    /// Adds so many elements before and after each axis; a negative amount removes some.
    pub fn pad(&mut self, x: NodeId, amounts: &[(Expr, Expr)], fill: &Literal) -> Built {
        let (shape, fill) = (self.padded_shape(x, amounts)?, fill.to_scalar(self.ty(x).dtype)?);
        self.view(x, &shape, Some(fill), |index| {
            index.iter().zip(amounts).map(|(at, (before, _))| at - before).collect()
        })
    }

    /// As [`Self::pad`], with the elements that remain once any are removed.
    pub fn extend(&mut self, x: NodeId, amounts: &[(Expr, Expr)], border: Border) -> Built {
        let (shape, ty) = (self.padded_shape(x, amounts)?, self.ty(x).clone());
        let mut index = crate::index::axes(&shape);
        for (axis, (before, after)) in amounts.iter().enumerate() {
            let kept = &ty.shape[axis] + before.minimum(0) + after.minimum(0);
            self.require(&kept - (before.maximum(0) + after.maximum(0)).minimum(1), || {
                format!("axis {axis} of {ty} must keep an element to be padded with")
            })?;
            index[axis] = border.source(&(&index[axis] - before.maximum(0)), &kept) - before.minimum(0);
        }
        self.view(x, &shape, None, |_| index)
    }

    /// Refuses amounts whose sum could overflow, and so give a wrong extent.
    pub(super) fn require_padding(&self, amounts: [&Expr; 2]) -> Result<(), GraphError> {
        let greatest = amounts.map(|amount| amount.constant_term().unsigned_abs() as usize);
        GraphError::limit("an amount of padding", greatest[0].max(greatest[1]), MAX_EXTENT as usize)
    }

    fn padded_shape(&self, x: NodeId, amounts: &[(Expr, Expr)]) -> Result<Vec<Expr>, GraphError> {
        if amounts.len() != self.ty(x).rank() {
            let expected =
                format!("a tensor of rank {}, as it has that many pairs of amounts", amounts.len());
            return Err(self.refusal("pad", expected, &[x]));
        }
        for (before, after) in amounts {
            self.require_padding([before, after])?;
        }
        Ok(self.ty(x).shape.iter().zip(amounts).map(|(n, (before, after))| n + before + after).collect())
    }
}
