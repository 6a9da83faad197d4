//! A tile in shared memory, swizzled so that reading a fragment meets no bank conflict.
//!
//! Rows have no padding, and are made of 16-byte vectors. The 32 banks span eight vectors, a *bank row*. A fragment
//! is the same vector of several rows, and with rows of 128 bytes those would all lie in the same four banks. So a
//! vector's place in its bank row is XORed with a key, the row's number modulo 8. This shows the vector that each
//! place holds. Vector 0, in brackets, lies in other banks in each of the eight rows:
//!
//! ```text
//!   banks   0-3  4-7  8-11 12-15 16-19 20-23 24-27 28-31
//!   row 0   [0]   1    2     3     4     5     6     7
//!   row 1    1   [0]   3     2     5     4     7     6
//!   row 2    2    3   [0]    1     6     7     4     5
//!   row 3    3    2    1    [0]    7     6     5     4
//!    ...
//!   row 7    7    6    5     4     3     2     1    [0]
//! ```
//!
//! Where a row is not a whole number of bank rows, the key is the number of the bank row.

use wavefuse_ir::{DType, Expr};

use crate::kernel::{Binary, Memory};
use crate::schedule::Writer;
use crate::schedule::index::{full_vector, vector_at};

/// The vectors that span the banks once.
pub const BANK_ROW_VECTORS: i64 = 8;

/// One or more stages of a tile. The rows are a multiple of 8, and the columns are whole vectors.
#[derive(Clone, Copy)]
pub struct SharedTile {
    pub array: Memory,
    pub dtype: DType,
    rows: i64,
    columns: i64,
    /// Whether neighbouring lanes may also be 2, 4 or 8 rows apart. Their keys would repeat, so the next three bits
    /// of the row's number are a second key.
    is_strided: bool,
}

impl SharedTile {
    pub fn new(
        writer: &mut Writer<'_>,
        dtype: DType,
        [stages, rows, columns]: [i64; 3],
        is_strided: bool,
    ) -> Self {
        let array = writer.code.shared(dtype, (stages * rows * columns) as usize);
        Self { array, dtype, rows, columns, is_strided }
    }

    /// The swizzled offset of `width` elements from `column` on, which lie in one vector.
    pub fn offset(&self, writer: &mut Writer<'_>, [stage, row, column]: [&Expr; 3], width: i64) -> Expr {
        let elements = full_vector(self.dtype);
        let row_vectors = self.columns / elements;
        let vector = row * row_vectors + column / elements;
        let bank_row = &vector / BANK_ROW_VECTORS;
        let key = if row_vectors % BANK_ROW_VECTORS == 0 { row } else { &bank_row };
        let keys = [Some(key.clone()), self.is_strided.then(|| key / BANK_ROW_VECTORS)];
        let mut place = writer.index(&(&vector % BANK_ROW_VECTORS));
        for key in keys.into_iter().flatten() {
            let key = writer.index(&(key % BANK_ROW_VECTORS));
            place = writer.code.binary(Binary::Xor, place, key);
        }
        let swizzled = bank_row * BANK_ROW_VECTORS + writer.bind(place, &BANK_ROW_VECTORS.into());
        let within_vector = vector_at(&(column % elements / width), width);
        stage * (self.rows * self.columns) + swizzled * elements + within_vector
    }
}
