//! Feeds the MMAs of one of FlashAttention's GEMMs with the fragments of a shared tile.
//!
//! AMD's back end would read a whole step's fragments first, and their registers would cost a wave on each SIMD. So they
//! go in small *groups*, each of which is read while the one before is multiplied. `|` is a [`Statement::Boundary`]:
//!
//! ```text
//! read 0 | read 1 | multiply 0 | read 2 | multiply 1 | multiply 2
//! ```

use std::collections::VecDeque;
use std::ops::Range;

use wavefuse_ir::Expr;
use wavefuse_ir::target::Matrix;

use crate::kernel::{Statement, Value};
use crate::schedule::Writer;
use crate::schedule::gemm::loader::TileLoader;
use crate::schedule::gemm::mma::{Fragment, MMA_SIDE, WaveMma};

/// The keys or the values that a wave multiplies in one step.
pub(super) struct RightOperand<'a> {
    pub mma: WaveMma,
    pub loader: &'a TileLoader,
    /// The stage, and the first line and depth there.
    pub start: [Expr; 3],
    /// The MMA tiles along its lines.
    pub tiles: usize,
}

/// The fragments in a group. Their MMAs take about as long as a read from shared memory.
fn group_size(mma: WaveMma) -> usize {
    match mma.matrix {
        None | Some(Matrix::WmmaReplicated) => 1,
        Some(Matrix::Wmma | Matrix::Mfma { .. }) => 2,
        Some(Matrix::Mma) => 4,
    }
}

impl RightOperand<'_> {
    /// Adds to the `sums` the products of some rounds, each of which is one MMA deep. `left` gives each band's fragment
    /// for the round at a place among those.
    pub fn multiply(
        &self,
        writer: &mut Writer<'_>,
        rounds: &[Expr],
        left: impl Fn(&mut Writer<'_>, usize) -> Vec<Fragment>,
        sums: &mut [Value],
    ) {
        let size = group_size(self.mma);
        let of_round = |round| {
            (0..self.tiles).step_by(size).map(move |first| (round, first..self.tiles.min(first + size)))
        };
        let groups = Vec::from_iter((0..rounds.len()).flat_map(of_round));
        let read = |writer: &mut Writer<'_>, (round, tiles): &(usize, Range<usize>)| {
            let [stage, first_line, first_depth] = &self.start;
            let depth = first_depth + &rounds[*round] * self.mma.depth();
            let lines = tiles.clone().map(|tile| first_line + tile as i64 * MMA_SIDE);
            Vec::from_iter(lines.map(|line| self.loader.fragment(writer, [stage, &line, &depth])))
        };
        // The fragments of FMAs are too large to read ahead.
        let distance = usize::from(self.mma.matrix.is_some());
        let mut ready = VecDeque::from_iter(groups[..distance].iter().map(|group| read(writer, group)));
        let mut lefts = Vec::new();
        for (number, (round, tiles)) in groups.iter().enumerate() {
            if tiles.start == 0 {
                lefts = left(writer, *round);
            }
            writer.code.push(Statement::Boundary);
            ready.extend(groups.get(number + distance).map(|group| read(writer, group)));
            if distance > 0 {
                writer.code.push(Statement::Boundary);
            }
            let rights = ready.pop_front().expect("this group has been read");
            for (left, sums) in lefts.chunks(1).zip(sums.chunks_mut(self.tiles)) {
                self.mma.multiply_all(writer, [left, &rights], &mut sums[tiles.clone()]);
            }
        }
    }
}
