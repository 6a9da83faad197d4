//! Rows that one team takes together, because they have work in common: in a sum over all pairs, such as forces
//! or distances, neighbouring rows read the same columns, and the rows of a tiny last axis differ in little else.

use wavefuse_ir::Expr;

use crate::formula::sharing::{exact_quotient, grow, indices, sample};

use crate::formula::{COLUMN, Entry, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::Writer;

/// Each row of a block has its own partials in registers.
const MAX_ROWS: i64 = 16;
/// The most instructions that one column of all its rows may take, which bounds the size of the loop.
const MAX_INSTRUCTIONS: usize = 256;
/// An inner axis up to this long is taken whole.
const TINY_EXTENT: i64 = 8;

/// The rows are seen as a matrix, of which a team takes a block.
#[derive(Clone, Debug)]
pub struct RowBlock {
    extents: [Expr; 2],
    sides: [i64; 2],
}

impl RowBlock {
    /// One row, or one vector of rows, for each team.
    pub fn single(rows: Expr) -> RowBlock {
        RowBlock { extents: [rows, 1.into()], sides: [1, 1] }
    }

    /// A block of several rows, if that saves a fifth of the instructions.
    pub fn shared(fused: &Fused) -> Option<RowBlock> {
        let rows = &fused.extents[ROW];
        // Unless every tensor is small, memory decides the time, and sharing arithmetic gains nothing.
        let mut tensors = fused.reads.iter().chain(fused.writes.iter().map(|write| &write.ty));
        if tensors.any(|ty| fused.is_large(ty)) {
            return None;
        }

        let as_matrix = |inner: Expr| Some([exact_quotient(rows, &inner)?, inner]);
        let extents = fused.strides_within(ROW).into_iter().chain([1.into()]).find_map(as_matrix)?;
        let instructions = |sides: &[i64]| {
            // The instructions are counted at an arbitrary column that is none of the block's rows.
            let (inner_rows, column) = (sample(&extents[1], &[]), 100);
            let row = |index: &Vec<i64>| vec![0, index[0] * inner_rows + index[1], column];
            let is_in_loop = |entry: &Entry| entry.uses(COLUMN) || entry.level > 0;
            let is_inside = sides.iter().zip(&extents).all(|(side, extent)| *side <= extent.high());
            (is_inside && sides[0] * sides[1] <= MAX_ROWS)
                .then(|| {
                    fused.shared_instructions(&Vec::from_iter(indices(sides).iter().map(row)), is_in_loop)
                })
                .filter(|&instructions| instructions <= MAX_INSTRUCTIONS)
        };
        let sides =
            grow(vec![1, extents[1].as_constant().filter(|&n| n <= TINY_EXTENT).unwrap_or(1)], instructions);
        let pays =
            5 * instructions(&sides)? as i64 <= 4 * instructions(&[1, 1])? as i64 * sides[0] * sides[1];
        pays.then_some(RowBlock { sides: [sides[0], sides[1]], extents })
    }

    /// The same with no more than so many rows of the matrix.
    pub fn at_most(&self, height: i64) -> RowBlock {
        RowBlock { sides: [self.sides[0].min(height), self.sides[1]], extents: self.extents.clone() }
    }

    pub fn rows(&self) -> i64 {
        self.sides[0] * self.sides[1]
    }

    /// How many blocks there are.
    pub fn count(&self) -> Expr {
        self.extents[0].div_ceil(self.sides[0]) * self.extents[1].div_ceil(self.sides[1])
    }

    /// Each row of the block of this number, and the condition that it exists. If not, it is some other row.
    pub fn locate(&self, writer: &mut Writer<'_>, number: &Expr) -> Vec<(Expr, Option<Value>)> {
        let across = self.extents[1].div_ceil(self.sides[1]);
        let corner = [number / &across, number % &across];
        let [outer, inner] = [0, 1].map(|axis| {
            let place = |step| writer.clamp(&(&corner[axis] * self.sides[axis] + step), &self.extents[axis]);
            Vec::from_iter((0..self.sides[axis]).map(place))
        });
        let pairs = outer.iter().flat_map(|outer| inner.iter().map(move |inner| (outer, inner)));
        pairs
            .map(|(outer, inner)| (&outer.0 * &self.extents[1] + &inner.0, writer.both(outer.1, inner.1)))
            .collect()
    }
}
