//! Hands a library a [long depth](crate::schedule::long_depth) in blocks (split-K), and adds up their results.

use wavefuse_ir::program::{BufferId, Gemm, GemmShape, Operand};
use wavefuse_ir::{DType, Expr, MapOp, Target, TensorType};

use super::{Builder, MAX_TEMPORARY_BYTES, Part};
use crate::formula::{BATCH, COLUMN, DEPTH, Domain, Entry, Formula, Fused, ROW, Write};
use crate::schedule::long_depth::{LongDepth, add_parts};
use crate::schedule::schedule;

/// Each call's result is a buffer of its own, and the kernel that adds them has room for so many arguments.
const MAX_CALLS: i64 = 24;
/// The side of a library's usual tile.
const TILE_SIDE: i64 = 128;
/// A block's depth is whole steps of a library's main loop, and enough of them to be worth storing its result.
const DEPTH_MULTIPLE: i64 = 64;
const MIN_DEPTH: i64 = 512;
/// Blocks of a multiple of this depth start at whole vectors, as a library's fast kernels need.
const ALIGNED_DEPTH: i64 = 8;

pub struct Blocks {
    depth: Expr,
    /// How many calls there are, if the GEMM has a batch of its own. Otherwise the blocks are one call's batch.
    calls: Option<i64>,
}

impl Blocks {
    pub fn of(fused: &Fused, long: &LongDepth, target: &Target) -> Option<Self> {
        let [batch, rows, columns, depth] = [BATCH, ROW, COLUMN, DEPTH].map(|axis| &fused.extents[axis]);
        let calls = depth.div_ceil(long.block_depth).as_constant().filter(|&calls| calls <= MAX_CALLS);
        if batch.high() > 1 && calls.is_some() {
            return Some(Self { depth: long.block_depth.into(), calls });
        }
        // A library does not split the depth of a batch's items, so a small result needs more blocks to fill a GPU.
        let tiles = rows.div_ceil(TILE_SIDE) * columns.div_ceil(TILE_SIDE);
        let blocks = (target.compute_units() / tiles.maximum(1)).maximum(1);
        let filling = (depth.div_ceil(blocks * DEPTH_MULTIPLE) * DEPTH_MULTIPLE).maximum(MIN_DEPTH);
        let wanted =
            if target.has_lanes() { filling.minimum(long.block_depth) } else { long.block_depth.into() };
        let equal = depth.as_constant().and_then(|depth| equal_block_depth(depth, wanted.low(), long));
        let depth = equal.map_or(wanted, Expr::from);
        (batch.low() <= 1).then_some(Self { depth, calls: None })
    }

    /// Adds the steps for a GEMM whose own result has the type `ty`.
    pub fn call(&self, builder: &mut Builder<'_>, gemm: Gemm, ty: &TensorType) {
        let GemmShape { batch, k, .. } = &gemm.shape;
        let (results, (fused, schedule)) = match self.calls {
            Some(calls) => {
                builder.require(-ty.elements() * (calls * DType::F32.bytes() as i64) + MAX_TEMPORARY_BYTES);
                let starts = (0..calls).map(|block| &self.depth * block);
                let results = starts.map(|start| self.call_from(builder, &gemm, batch, &start)).collect();
                let fused = sum_of_reads(builder.fused, calls as usize, ty);
                let schedule = schedule(&fused, builder.target);
                (results, (fused, schedule))
            }
            None => {
                // One call takes the whole blocks, and another the last if that may be shorter.
                builder.require(-batch.clone() + 1);
                let has_rest = !self.depth.as_constant().is_some_and(|depth| k.is_multiple_of(depth));
                let count = (k - i64::from(has_rest)).maximum(0) / &self.depth;
                let whole =
                    Gemm { shape: GemmShape { k: self.depth.clone(), ..gemm.shape.clone() }, ..gemm.clone() };
                let mut results = vec![self.call_from(builder, &whole, &count, &0.into())];
                if has_rest {
                    results.push(self.call_from(builder, &gemm, &1.into(), &(&count * &self.depth)));
                }
                (results, add_parts(&count, has_rest, ty, builder.target))
            }
        };
        let writes = vec![gemm.result];
        builder.route.parts.push(Part::Kernel { fused: fused.into(), schedule, reads: results, writes });
    }

    /// Adds a call for the block of the depth from `start` on, and gives its result.
    fn call_from(&self, builder: &mut Builder<'_>, gemm: &Gemm, batch: &Expr, start: &Expr) -> BufferId {
        // The depth runs along the rows of the left operand, and down the columns of the right one.
        let block = |operand: &Operand, is_left: bool| {
            let step = if operand.is_transposed == is_left { operand.leading.clone() } else { 1.into() };
            let offset = &operand.offset + start * &step;
            let batch_stride =
                if self.calls.is_some() { operand.batch_stride.clone() } else { step * &self.depth };
            Operand { offset, batch_stride, ..operand.clone() }
        };
        let GemmShape { m, n, k, .. } = &gemm.shape;
        let parts = TensorType::new(DType::F32, [batch, m, n]);
        builder.require(-parts.bytes() + MAX_TEMPORARY_BYTES);
        let result = builder.temporary(parts);
        let shape =
            GemmShape { batch: batch.clone(), k: (k - start).minimum(&self.depth), ..gemm.shape.clone() };
        let (left, right) = (block(&gemm.left, true), block(&gemm.right, false));
        builder.call(Gemm { shape, left, right, bias: None, activation: None, result });
        result
    }
}

/// The depth of blocks that is nearest to the `wanted` one and leaves no rest. A call for a rest would find most of a GPU
/// idle.
fn equal_block_depth(depth: i64, wanted: i64, long: &LongDepth) -> Option<i64> {
    let near = wanted / 2..=long.block_depth.min(2 * wanted);
    let dividing = near.filter(|block| block % ALIGNED_DEPTH == 0 && depth % block == 0);
    dividing.min_by_key(|block| block.abs_diff(wanted))
}

/// The map that adds so many tensors of f32 in order, and stores the sum as `ty`.
fn sum_of_reads(group: &Fused, reads: usize, ty: &TensorType) -> Fused {
    let position = Expr::variable(BATCH as u32, ty.elements());
    let entry = |formula, dtype| Entry { formula, dtype, variables: 1 << BATCH, level: 0 };
    let load = |read| entry(Formula::Load { read, offset: position.clone() }, DType::F32);
    let mut entries = vec![load(0)];
    for read in 1..reads {
        let sum = entries.len() - 1;
        entries.extend([load(read), entry(Formula::Map(MapOp::Add, vec![sum, sum + 1]), DType::F32)]);
    }
    if ty.dtype != DType::F32 {
        entries.push(entry(Formula::Map(MapOp::Cast(ty.dtype), vec![entries.len() - 1]), ty.dtype));
    }
    Fused {
        domain: Domain::Map,
        extents: std::array::from_fn(|axis| if axis == BATCH { ty.elements() } else { 1.into() }),
        reads: vec![TensorType::new(DType::F32, &ty.shape); reads],
        writes: vec![Write { ty: ty.clone(), offset: position, value: entries.len() - 1, is_per_row: false }],
        entries,
        crop: Vec::new(),
        faults: Vec::new(),
        ..*group
    }
}
