//! What an e-node costs on a GPU, as the bytes that could be moved in the same time.
//!
//! Memory traffic and arithmetic are added, not overlapped, so that a saving in either always counts.

use egg::Id;
use wavefuse_ir::{MapOp, TensorType};

use super::egraph::{EGraph, ENode, Operator};

/// Whole numbers, so that adding a cost and taking it away again leaves no trace.
pub type Cost = i128;

/// Work at load counts as if this many runs shared it: next to nothing, but it decides between equals.
pub const RUNS_PER_LOAD: f64 = (1 << 24) as f64;
/// On the low side, as the same graph also runs on integrated GPUs and on CPUs.
const LAUNCH_BYTES: f64 = 65536.0;
/// The balance of arithmetic and memory for four-byte elements. Twice the width has half the rate.
const MULTIPLY_ADDS_PER_BYTE: f64 = 8.0;
/// The same for narrower ones, which have matrix instructions. These are 4 (RDNA 3) to 15 (H100) times as fast as
/// f32, so a chain whose partial results are held in f32 must save that much.
const NARROW_MULTIPLY_ADDS_PER_BYTE: f64 = 64.0;
/// The share of a map's traffic that is left after fusion.
const UNFUSED_SHARE: f64 = 0.25;
/// Keeps the sum over any graph far inside a [`Cost`].
const MAX_ENODE_COST: f64 = 1e30;

fn elements(ty: &TensorType) -> f64 {
    ty.shape.iter().map(|extent| extent.estimate().max(1.0)).product()
}

pub fn bytes(ty: &TensorType) -> f64 {
    elements(ty) * ty.dtype.bytes() as f64
}

/// The cost of an e-node of `class`, without that of its operands.
pub fn of_enode(egraph: &EGraph, class: Id, ENode { operator, operands, ty }: &ENode) -> Cost {
    let traffic =
        bytes(ty) + operands.iter().map(|&operand| egraph[operand].data.footprint_bytes).sum::<f64>();
    let cost = match operator {
        Operator::Number(_) | Operator::View(_) => 0.0,
        Operator::Opaque(_) if operands.is_empty() => 0.0,
        Operator::Opaque(_) => LAUNCH_BYTES + traffic,
        Operator::Map(MapOp::Div) => UNFUSED_SHARE * (traffic + bytes(ty)),
        Operator::Map(_) => UNFUSED_SHARE * traffic,
        Operator::Contract => {
            let left = &egraph[operands[0]].data.ty;
            let multiply_adds = elements(ty) * left.shape[left.rank() - 1].estimate();
            let per_byte = match left.dtype.bytes() {
                ..4 => NARROW_MULTIPLY_ADDS_PER_BYTE,
                bytes => MULTIPLY_ADDS_PER_BYTE * 4.0 / bytes as f64,
            };
            LAUNCH_BYTES + traffic + multiply_adds / per_byte
        }
    };
    let runs = if egraph[class].data.known_at_load { 1.0 } else { RUNS_PER_LOAD };
    (cost * runs).min(MAX_ENODE_COST).ceil() as Cost
}
