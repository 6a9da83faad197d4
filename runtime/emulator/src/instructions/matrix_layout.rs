//! Where the elements of a matrix instruction's operands are: in which lane, and which item of it.
//!
//! A lane's items are packed into its registers from the lowest bit on. The sources are CDNA 3, 7.1.4
//! for MFMA, and the WMMA sections of RDNA 3.5 (7.9) and RDNA 4 (7.12).

use crate::simd::Width;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Mfma,
    /// WMMA in which each group of 16 lanes holds all of A and B.
    WmmaGfx11,
    WmmaGfx12,
}

/// `blocks` independent products of a `side` by `depth` matrix and a `depth` by `side` one.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub form: Form,
    pub width: Width,
    pub blocks: usize,
    pub side: usize,
    pub depth: usize,
    pub input_bits: usize,
    pub output_bits: usize,
}

impl Shape {
    /// The lane and item of `A[block][index][k]`, and of `B[block][k][index]`.
    pub fn input(&self, block: usize, index: usize, k: usize) -> (usize, usize) {
        match self.form {
            Form::Mfma => {
                let run = self.depth * self.side * self.blocks / 64;
                (index + self.side * (block + self.blocks * (k / run)), k % run)
            }
            Form::WmmaGfx11 => (index, k),
            Form::WmmaGfx12 => {
                // Runs of at most 64 bits go to the two groups of 16 lanes in turn.
                let per_lane = self.depth / 2;
                let run = per_lane.min(64 / self.input_bits);
                let (lane, item) = (index + 16 * (k / run % 2), k % run + run * (k / run / 2));
                self.split(lane, item, (per_lane / 2).max(32 / self.input_bits))
            }
        }
    }

    /// The lane and item of `C[block][row][column]` and of D. On gfx11 a 16-bit item fills a register.
    pub fn output(&self, block: usize, row: usize, column: usize) -> (usize, usize) {
        let side = self.side;
        match self.form {
            Form::Mfma => {
                let height = if self.output_bits == 64 { 1 } else { 4 };
                let blocks_across = 64usize.div_ceil(side * side / height);
                let groups_across = 64 / blocks_across / side;
                let groups_deep = side / (height * groups_across);
                let group = row / height;
                let item =
                    row % height + height * (group / groups_across + groups_deep * (block / blocks_across));
                let slot = match self.output_bits {
                    64 => block % blocks_across + blocks_across * (group % groups_across),
                    _ => group % groups_across + groups_across * (block % blocks_across),
                };
                (column + side * slot, item)
            }
            Form::WmmaGfx11 => {
                let groups = self.width.lanes() / 16;
                (column + 16 * (row % groups), row / groups)
            }
            Form::WmmaGfx12 => self.split(column + 16 * (row / 8), row % 8, 4),
        }
    }

    /// In a wave of 64 on gfx12, a lane keeps its first `kept` items, and the lane 32 above has the rest.
    fn split(&self, lane: usize, item: usize, kept: usize) -> (usize, usize) {
        if self.width == Width::WAVE64 { (lane + 32 * (item / kept), item % kept) } else { (lane, item) }
    }
}
