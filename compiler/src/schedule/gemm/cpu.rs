//! The GEMM kernel for CPUs, whose route is `blocks`. It is a register-blocked microkernel with no packing: a workgroup
//! keeps one block of sums in vector registers, and reads the operands straight from the caches.
//!
//! Vectors run along the columns, or along the depth where both operands lie that way in memory, as with
//! the weights of a linear layer.

use wavefuse_ir::{Expr, ReduceOp, Scalar, Target};

use crate::formula::{BATCH, COLUMN, DEPTH, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::evaluate::point;
use crate::schedule::index::{element_of, full_vector, width_of};
use crate::schedule::long_depth::add_sums;
use crate::schedule::strided_loop::{Piece, StridedLoop};
use crate::schedule::{Launch, Writer};

/// The sums and one step's operands must fit the sixteen vector registers of x86-64, so a block has eight of sums.
const SUM_REGISTERS: i64 = 8;
/// With vectors along the columns, those are four rows of two vectors.
const VECTORS_ACROSS: i64 = 2;
/// The loop over the depth is unrolled so far, if the operands' prologues take no more than so many instructions.
const DEPTH_UNROLL: i64 = 4;
const MAX_LIGHT_INSTRUCTIONS: usize = 16;

pub fn schedule(fused: &Fused, target: &'static Target) -> Launch {
    let [left, ..] = fused.contraction().expect("the domain has a contraction");
    let [batch, rows, columns] = [BATCH, ROW, COLUMN].map(|axis| &fused.extents[axis]);
    let width = full_vector(fused.entries[left].dtype.widened());
    let is_along_depth = columns.high() < width || fused.is_denser_along(DEPTH, COLUMN);
    let (height, vectors) = if is_along_depth {
        (SUM_REGISTERS / width, 1)
    } else {
        (SUM_REGISTERS / VECTORS_ACROSS, VECTORS_ACROSS)
    };
    let (height, span) = (rows.high().clamp(1, height), width * vectors);

    let extents = [batch, &columns.div_ceil(span), &rows.div_ceil(height)];
    Writer::new(fused, target, 1, &[]).launch(extents, |writer, [batch, block_column, block_row]| {
        let block = Block {
            batch,
            rows: (0..height).map(|row| writer.clamp(&(&block_row * height + row), rows)).collect(),
            depth_width: if is_along_depth { width } else { 1 },
        };
        let across =
            StridedLoop::new(columns, &0.into(), 1, width, vectors).part(&block_column, &span.into());
        across.for_each(writer, |writer, columns| block.write(writer, columns));
    })
}

struct Block {
    batch: Expr,
    /// Each row, and the condition that it exists.
    rows: Vec<(Expr, Option<Value>)>,
    depth_width: i64,
}

impl Block {
    fn write(&self, writer: &mut Writer<'_>, pieces: &[Piece]) {
        let fused = writer.fused;
        let [left, right, gemm] = fused.contraction().expect("the domain has a contraction");
        let width = width_of(std::slice::from_ref(&pieces[0].position));
        // With vectors along the depth, each column has a vector of sums to itself.
        let per_piece = if self.depth_width > 1 { width } else { 1 };
        let column = |piece: &Piece, k| {
            if self.depth_width > 1 { element_of(&piece.position, k) } else { piece.position.clone() }
        };
        let columns: Vec<Expr> =
            pieces.iter().flat_map(|piece| (0..per_piece).map(move |k| column(piece, k))).collect();

        let mut visit = |writer: &mut Writer<'_>, steps: &[Piece], mut sums: Vec<Value>| {
            for Piece { position, .. } in steps {
                for ((row, _), sums) in self.rows.iter().zip(sums.chunks_mut(columns.len())) {
                    for (column, sum) in columns.iter().zip(sums) {
                        let at =
                            point([(BATCH, &self.batch), (ROW, row), (COLUMN, column), (DEPTH, position)]);
                        let (left, right) = (writer.value(left, &at), writer.value(right, &at));
                        *sum = writer.multiply_accumulate(*sum, left, right);
                    }
                }
            }
            sums
        };
        let is_light = fused.instructions(&[left, right]) <= MAX_LIGHT_INSTRUCTIONS;
        let depth = StridedLoop::new(
            &fused.extents[DEPTH],
            &0.into(),
            1,
            self.depth_width,
            if is_light { DEPTH_UNROLL } else { 1 },
        );
        let zero = Scalar::zero(fused.entries[left].dtype);
        let zero =
            writer.constant(zero, if self.depth_width > 1 { self.depth_width as usize } else { width });
        let (empty, order_matters) =
            (vec![zero; self.rows.len() * columns.len()], fused.entries[left].dtype.is_float());
        let mut sums = depth.totals(writer, &empty, order_matters, &add_sums, &mut visit);
        if self.depth_width > 1 {
            let totals = sums.iter().map(|&sum| writer.combine_elements(ReduceOp::Sum, sum)).collect();
            sums = depth.leftovers(writer, totals, &mut visit);
        }

        let places = self.rows.iter().flat_map(|row| pieces.iter().map(move |piece| (row, piece)));
        for (((row, exists), piece), sums) in places.zip(sums.chunks(per_piece)) {
            let sum = if let [sum] = sums { *sum } else { writer.code.build(sums) };
            let at = point([(BATCH, &self.batch), (ROW, row), (COLUMN, &piece.position)]);
            writer.provide(gemm, &at, sum);
            writer.write_outputs(|_| true, &[(at, *exists)]);
        }
    }
}
