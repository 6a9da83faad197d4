//! A tile in shared memory, swizzled so that reading a fragment meets no bank conflict.
//!
//! Rows are made of 16-byte vectors. The 32 banks span eight vectors, a *bank row*. A fragment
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
//! Where several rows share a bank row, the key is the number of the bank row. Rows of other lengths are not
//! swizzled, but padded to an odd number of vectors, so that any eight of them start in different banks.
//!
//! A *skewed* tile is not swizzled either, but has a vector of padding after every four rows. That is enough for dot
//! instructions and FMAs, and all of a lane's addresses then differ by constants.

use wavefuse_ir::{DType, Expr};

use crate::kernel::{Binary, Memory, Value};
use crate::schedule::Writer;
use crate::schedule::index::{VECTOR_BYTES, full_vector, vector_at};

/// The vectors that span the banks once.
pub const BANK_ROW_VECTORS: i64 = 8;
/// The rows of a skewed tile that lie side by side.
pub const SKEW_ROWS: i64 = 4;

/// One or more stages of a tile. The rows are a multiple of 8, and the columns are whole vectors.
#[derive(Clone, Copy)]
pub struct SharedTile {
    pub array: Memory,
    pub dtype: DType,
    rows: i64,
    columns: i64,
    keys: Keys,
}

/// What the keys of a swizzle must keep apart, besides the same vector of eight neighbouring rows.
#[derive(Clone, Copy)]
enum Keys {
    /// Nothing.
    Plain,
    /// Rows that are 2, 4 or 8 apart. Their keys would repeat, so the next three bits of the row are a second key.
    Strided,
    /// Pairs of vectors: the same pair of four neighbouring rows, and the first vectors of eight pairs in one row.
    Paired,
    /// Any eight neighbouring rows, and not only those from a multiple of eight on.
    Sliding,
    /// There are no keys, as the tile is skewed.
    Skewed,
}

impl SharedTile {
    /// A tile whose neighbouring lanes take neighbouring rows, or if it `is_strided`, rows that lie further apart.
    pub fn new(
        writer: &mut Writer<'_>,
        dtype: DType,
        shape @ [_, rows, columns]: [i64; 3],
        is_strided: bool,
    ) -> Self {
        let array = writer.code.shared(dtype, Self::bytes(dtype, shape) as usize / dtype.bytes());
        Self { array, dtype, rows, columns, keys: if is_strided { Keys::Strided } else { Keys::Plain } }
    }

    /// A skewed tile, if its rows are short enough that two neighbours lie in different banks. Neighbouring lanes may
    /// take neighbouring rows, or rows that are [`SKEW_ROWS`] apart.
    pub fn skewed(writer: &mut Writer<'_>, dtype: DType, [stages, rows, columns]: [i64; 3]) -> Option<Self> {
        [2, 4].contains(&(columns / full_vector(dtype))).then(|| {
            let length = stages * rows * columns + stages * rows / SKEW_ROWS * full_vector(dtype);
            Self {
                array: writer.code.shared(dtype, length as usize),
                dtype,
                rows,
                columns,
                keys: Keys::Skewed,
            }
        })
    }

    /// The same tile, for lanes that read or write two neighbouring vectors together.
    pub fn paired(self) -> Self {
        Self { keys: Keys::Paired, ..self }
    }

    /// The same tile, for fragments that start at any row.
    pub fn sliding(self) -> Self {
        Self { keys: Keys::Sliding, ..self }
    }

    /// The shared memory that a tile takes.
    pub fn bytes(dtype: DType, [stages, rows, columns]: [i64; 3]) -> i64 {
        stages * rows * row_pitch(columns / full_vector(dtype)) * VECTOR_BYTES as i64
    }

    /// The swizzled offset of `width` elements from `column` on, which lie in one vector.
    pub fn offset(&self, writer: &mut Writer<'_>, [stage, row, column]: [&Expr; 3], width: i64) -> Expr {
        let elements = full_vector(self.dtype);
        let row_vectors = self.columns / elements;
        let pitch = row_pitch(row_vectors);
        let mut vector = row * pitch + column / elements;
        if matches!(self.keys, Keys::Skewed) {
            vector = vector + (stage * self.rows + row) / SKEW_ROWS;
        } else if is_swizzled(row_vectors) {
            let bank_row = &vector / BANK_ROW_VECTORS;
            let key = if row_vectors % BANK_ROW_VECTORS == 0 { row } else { &bank_row };
            let keys = match self.keys {
                Keys::Strided => vec![key.clone(), key / BANK_ROW_VECTORS],
                Keys::Paired if row_vectors % BANK_ROW_VECTORS == 0 => {
                    // The row's three bits are rotated, so that four neighbouring rows differ in the upper two.
                    let bank_row_in_row = column / elements / BANK_ROW_VECTORS;
                    vec![row % 4 * 2 + row / 4 % 2, bank_row_in_row % 2]
                }
                Keys::Sliding => vec![key % row_vectors.min(BANK_ROW_VECTORS)],
                Keys::Plain | Keys::Paired | Keys::Skewed => vec![key.clone()],
            };
            let place = exclusive_or(writer, [&vector].into_iter().chain(&keys));
            vector = bank_row * BANK_ROW_VECTORS + writer.bind(place, &BANK_ROW_VECTORS.into());
        }
        let within_vector = vector_at(&(column % elements / width), width);
        (stage * (self.rows * pitch) + vector) * elements + within_vector
    }
}

/// The XOR of some numbers' places in a bank row. Their constant bits go in last, so that the fragments of a step share
/// at most eight addresses in registers, where each would otherwise have its own.
fn exclusive_or<'e>(writer: &mut Writer<'_>, numbers: impl Iterator<Item = &'e Expr>) -> Value {
    let (mut terms, mut constant_bits) = (Vec::new(), 0);
    for place in numbers.map(|number| number % BANK_ROW_VECTORS) {
        let (constant, varying) = (place.constant_term(), &place - place.constant_term());
        let may_be_set = |bit: i64| varying.high() >= bit && !varying.is_multiple_of(2 * bit);
        let mut bits = (0..BANK_ROW_VECTORS.ilog2()).map(|power| 1 << power);
        let is_disjoint =
            varying.low() >= 0 && constant >= 0 && bits.all(|bit| constant & bit == 0 || !may_be_set(bit));
        constant_bits ^= if is_disjoint { constant } else { 0 };
        terms.push(writer.index(if is_disjoint { &varying } else { &place }));
    }
    terms.extend((constant_bits != 0).then(|| writer.index(&constant_bits.into())));
    terms
        .into_iter()
        .reduce(|all, term| writer.code.binary(Binary::Xor, all, term))
        .expect("there is a number")
}

fn is_swizzled(row_vectors: i64) -> bool {
    row_vectors % BANK_ROW_VECTORS == 0 || BANK_ROW_VECTORS % row_vectors == 0
}

/// The vectors from the start of one row to that of the next.
fn row_pitch(row_vectors: i64) -> i64 {
    if is_swizzled(row_vectors) { row_vectors } else { row_vectors | 1 }
}
