//! A matrix in shared memory, laid out so that the lanes which are served together meet in no bank.
//!
//! Rows are dense and made of 16-byte cells. The banks span eight cells, so the low three bits of a cell's
//! number are XORed with a key from its row: the same cell of eight rows then lies in eight places.

use wavefuse_ir::{DType, Expr};

use crate::kernel::{Binary, CELL_BYTES, Memory};
use crate::schedule::Writer;
use crate::schedule::index::vector_at;

const BANKED_CELLS: i64 = 8;

/// The elements in a cell.
pub fn cell_elements(dtype: DType) -> i64 {
    (CELL_BYTES / dtype.bytes()) as i64
}

/// Several matrices of one shape. The rows are a multiple of 8, and the columns are whole cells.
#[derive(Clone, Copy)]
pub struct Slab {
    pub array: Memory,
    pub dtype: DType,
    pub rows: i64,
    pub columns: i64,
    /// Whether neighbouring lanes may also be 2, 4 or 8 rows apart, which takes a longer key.
    pub is_strided: bool,
}

impl Slab {
    pub fn new(
        writer: &mut Writer<'_>,
        dtype: DType,
        [copies, rows, columns]: [i64; 3],
        is_strided: bool,
    ) -> Self {
        let array = writer.code.shared(dtype, (copies * rows * columns) as usize);
        Self { array, dtype, rows, columns, is_strided }
    }

    /// The offset of `width` elements from `column` on, which lie in one cell.
    pub fn offset(&self, writer: &mut Writer<'_>, [copy, row, column]: [&Expr; 3], width: i64) -> Expr {
        let elements = cell_elements(self.dtype);
        let row_cells = self.columns / elements;
        let cell = row * row_cells + column / elements;
        let line = if row_cells % BANKED_CELLS == 0 { row.clone() } else { &cell / BANKED_CELLS };
        let keys = [Some(line.clone()), self.is_strided.then(|| line / BANKED_CELLS)];
        let mut place = writer.index(&(&cell % BANKED_CELLS));
        for key in keys.into_iter().flatten() {
            let key = writer.index(&(key % BANKED_CELLS));
            place = writer.code.binary(Binary::Xor, place, key);
        }
        let cell = cell / BANKED_CELLS * BANKED_CELLS + writer.bind(place, &BANKED_CELLS.into());
        copy * (self.rows * self.columns) + cell * elements + vector_at(&(column % elements / width), width)
    }
}
