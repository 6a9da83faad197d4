//! Attention, written out as a GEMM, a softmax and another GEMM, and the rotary embedding that goes before it.

use super::{Built, Subscript, replaced};
use crate::{Builder, DType, Expr, GraphError, NodeId, ReduceOp, Scalar};

/// The result of attention, and the steps on the way.
pub struct Attended {
    /// `[.., heads, queries, width of a value]`.
    pub output: NodeId,
    /// `[.., heads, queries, keys]`, in the widened type: scaled, then capped, then masked, then as weights.
    pub scores: [NodeId; 4],
}

impl Builder {
    /// `softmax(query @ key.mT * scale) @ value`, for tensors that are `[.., heads, length, width]`.
    ///
    /// Neighbouring heads of the query may share one of the key and value. The scale defaults to
    /// `1 / sqrt(width)`. Scores are brought below `cap` by `tanh`. Then a bool mask drops the keys where it is
    /// false, and another is added; a query that is left with no key gives zeros.
    pub fn attention(
        &mut self,
        operands @ [query, key, value]: [NodeId; 3],
        masks: &[NodeId],
        scale: Option<f64>,
        cap: Option<f64>,
    ) -> Result<Attended, GraphError> {
        let (name, ty) = ("attention", self.ty(query).clone());
        let is_alike = |&x: &NodeId| self.ty(x).dtype.is_float() && self.ty(x).rank() == ty.rank();
        if ty.rank() < 2 || !operands.iter().all(is_alike) {
            return Err(self.refusal(name, "matrices of floats, or batches of them, of one rank", &operands));
        }
        let (key, value) = (self.shared_heads(key, query)?, self.shared_heads(value, query)?);
        let key = self.transpose(key, -2, -1)?;
        let dots = self.matmul_to(query, key, ty.dtype.widened())?;
        let (wide, shape, keys) = (ty.dtype.widened(), self.shape(dots), [ty.rank() - 1]);

        let scaled = self.formula([dots], |[dots]| match scale {
            Some(scale) => dots * scale,
            None => dots * dots.iota(wide, |_| ty.shape[keys[0]].clone()).rsqrt(),
        })?;
        let capped = self.formula([scaled], |[x]| cap.map_or(x, |cap| (x / cap).tanh() * cap))?;
        let mut masked = capped;
        for &mask in masks {
            let (is_bool, mask) =
                (self.ty(mask).dtype == DType::Bool, self.broadcast_for(name, mask, &shape)?);
            let dropped = self.fill(Scalar::lowest(wide), &shape)?;
            masked = self.formula([masked, mask, dropped], |[x, mask, dropped]| {
                if is_bool { dropped.unless(mask, x) } else { x + mask.cast(wide) }
            })?;
        }
        let weights = if masks.is_empty() {
            self.softmax(masked, &[-1])?
        } else {
            // The two bounds change only a row of nothing but `-inf`.
            let least = if wide == DType::F64 { f64::MIN } else { f32::MIN.into() };
            self.formula([masked], |[x]| {
                let weights = (x - x.reduce(ReduceOp::Max, &keys).max(least).spread(&keys, &shape)).exp();
                weights * (1.0 / weights.reduce(ReduceOp::Sum, &keys).max(1.0)).spread(&keys, &shape)
            })?
        };
        let rounded = self.cast(weights, self.ty(value).dtype)?;
        let output = self.matmul(rounded, value)?;
        Ok(Attended { output: self.cast(output, ty.dtype)?, scores: [scaled, capped, masked, weights] })
    }

    /// Repeats each head of `x` until it has as many as `query`.
    fn shared_heads(&mut self, x: NodeId, query: NodeId) -> Built {
        let Some(axis) = self.ty(x).rank().checked_sub(3) else { return Ok(x) };
        self.repeat_evenly(x, axis, &self.ty(query).shape[axis].clone())
    }

    /// Repeats each element along `axis` equally often, until there are so many `heads`.
    pub fn repeat_evenly(&mut self, x: NodeId, axis: usize, heads: &Expr) -> Built {
        let (shape, own) = (self.shape(x), self.ty(x).shape[axis].clone());
        if own == *heads {
            return Ok(x);
        }
        let message = || format!("{heads} is not a multiple of the {own} heads or groups that it shares");
        self.require_positive(&own, message)?;
        self.require(-(heads % &own), message)?;
        self.view(x, &replaced(&shape, axis, std::slice::from_ref(heads)), None, |at| {
            replaced(at, axis, &[&at[axis] / (heads / &own)])
        })
    }

    /// The mask `[queries, keys]` that lets query `i` see the keys up to `i + offset`.
    pub fn causal_mask(&mut self, shape: &[Expr; 2], offset: &Expr) -> Built {
        let dtype = super::position_dtype(&(&shape[0] + &shape[1] + offset.maximum(-offset.clone())));
        let ahead = self.iota(dtype, shape, |at| &at[1] - &at[0] - offset)?;
        self.formula([ahead], |[ahead]| ahead.less_equal(0.0))
    }

    /// Turns pairs of elements along the last axis by the angles with these cosines and sines, whose other axes
    /// broadcast. A pair is two neighbours if `is_interleaved`, and else one element of each half. Elements
    /// beyond twice the number of angles stay as they are.
    pub fn rotary(&mut self, x: NodeId, angles: [NodeId; 2], is_interleaved: bool) -> Built {
        let (name, dtype) = ("rotary", self.ty(x).dtype);
        let (last, along) = (self.axis(name, x, -1)?, self.axis(name, angles[0], -1)?);
        if angles.iter().any(|&angle| self.ty(angle).dtype != dtype) {
            return Err(self.refusal(name, "operands of one type", &[x, angles[0], angles[1]]));
        }
        let (whole, pairs) = (self.shape(x), self.ty(angles[0]).shape[along].clone());
        self.require(&whole[last] - &pairs * 2, || {
            format!("a width of {} has no {pairs} pairs to turn", whole[last])
        })?;
        let shape = replaced(&whole, last, &[&pairs * 2]);
        let place = |at: &Expr| if is_interleaved { (at / 2, at % 2) } else { (at % &pairs, at / &pairs) };
        let apart = if is_interleaved { 1.into() } else { pairs.clone() };
        let own = self.view(x, &shape, None, <[Expr]>::to_vec)?;
        let partner = self.view(x, &shape, None, |at| {
            replaced(at, last, &[&at[last] + &apart - place(&at[last]).1 * &apart * 2])
        })?;
        let [cos, sin] = angles.map(|angle| {
            let angle =
                self.broadcast_for(name, angle, &replaced(&whole, last, std::slice::from_ref(&pairs)))?;
            self.view(angle, &shape, None, |at| replaced(at, last, &[place(&at[last]).0]))
        });
        let turned = self.float_formula(name, [own, partner, cos?, sin?], |[own, partner, cos, sin]| {
            own * cos + partner * own.iota(dtype.widened(), |at| place(&at[last]).1 * 2 - 1) * sin
        })?;
        let rest = self.slice_axis(x, -1, Subscript::Range { start: Some(pairs * 2), end: None, step: 1 })?;
        self.concat(&[turned, rest], -1)
    }
}
