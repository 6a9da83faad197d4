//! What a sort moves: a *record* of a key and the position that it came from. Records compare by key and then by
//! position, so no two of a row are equal, and any way to order them gives the stable order.
//!
//! Where only the sorted values are wanted, a *bare* record does without the position, and is half as large.
//! A scatter's records are bare too, with a *payload* that moves along with each key.

use wavefuse_ir::{DType, Expr, TensorType};

use super::key::{Keys, ZeroGap, low_bits};
use crate::kernel::{Binary, Comparison, KernelBuilder, Memory, Value};
use crate::schedule::Writer;
use crate::schedule::words::bit_length;

/// One unsigned integer with the key above the position, or a u64 key and a u32 position, or a u32 key and a payload.
/// These are its *parts*.
pub type Record = Vec<Value>;

/// How the records of some rows are laid out.
#[derive(Clone, Copy)]
pub struct Packing {
    pub key_bits: i64,
    /// Enough for one more than the last position, which is left for padding. A bare record has none.
    pub position_bits: i64,
    /// For bare records of floats.
    zero_gap: Option<ZeroGap>,
    /// It is u32 or u64.
    payload: Option<DType>,
    /// The most records that a lane is to hold.
    pub lane_limit: i64,
}

impl Packing {
    pub fn new(key_bits: i64, length: &Expr) -> Self {
        Self {
            key_bits,
            position_bits: bit_length(length.high()).max(1),
            zero_gap: None,
            payload: None,
            lane_limit: i64::MAX,
        }
    }

    /// Records of a u32 key and a payload, which only a radix sort keeps in a stable order.
    pub fn with_payload(key_bits: i64, payload: DType) -> Self {
        Self { key_bits, position_bits: 0, zero_gap: None, payload: Some(payload), lane_limit: i64::MAX }
    }

    /// Bare records in the place of these, if that makes them smaller and loses nothing of the values.
    pub fn bare(self, keys: Keys) -> Self {
        let zero_gap = keys.elements.is_float().then(|| ZeroGap::new(keys));
        let keeps_zeros = zero_gap.is_none_or(|gap| self.position_bits <= gap.position_bits());
        if self.dtypes() == [DType::U32] || !keeps_zeros {
            return self;
        }
        Self { position_bits: 0, zero_gap, ..self }
    }

    fn is_bare(self) -> bool {
        self.position_bits == 0
    }

    /// The type of each part.
    pub fn dtypes(self) -> &'static [DType] {
        match (self.payload, self.key_bits + self.position_bits) {
            (Some(DType::U32), _) => &[DType::U32, DType::U32],
            (Some(_), _) => &[DType::U32, DType::U64],
            (None, ..=32) => &[DType::U32],
            (None, 33..=64) => &[DType::U64],
            (None, _) => &[DType::U64, DType::U32],
        }
    }

    /// The most records that a lane holds. They take up to 32 registers, and as many again while they are exchanged.
    /// Those with a payload may take more, as they are never exchanged.
    pub fn most_in_a_lane(self) -> i64 {
        self.lane_limit.min(if self.dtypes() == [DType::U64, DType::U32] { 8 } else { 16 })
    }

    /// Where the key starts in a record of one part.
    fn key_shift(self) -> i64 {
        if self.dtypes() == [DType::U32] { self.position_bits } else { 32 }
    }

    /// The record of a u32 position, and of a key that is a u32 unless it has more bits.
    pub fn pack(self, code: &mut KernelBuilder, key: Value, position: Value) -> Record {
        if self.is_bare() {
            return vec![self.zero_gap.map_or(key, |gap| gap.insert(code, key, position))];
        }
        let &[dtype] = self.dtypes() else { return vec![key, position] };
        vec![code.compute([key, position], |[key, position]| {
            (key.convert(dtype) << self.key_shift()) | position.convert(dtype)
        })]
    }

    pub fn key(self, code: &mut KernelBuilder, record: &[Value]) -> Value {
        let key = self.sorted_bits(code, record);
        self.zero_gap.map_or(key, |gap| gap.key(code, key))
    }

    /// The part of a record by which a stable sort orders it. It has as many bits as the key.
    pub fn sorted_bits(self, code: &mut KernelBuilder, record: &[Value]) -> Value {
        match *record {
            _ if self.is_bare() => record[0],
            [whole] => code.compute([whole], |[whole]| (whole >> self.key_shift()).convert(DType::U32)),
            _ => record[0],
        }
    }

    /// Of bare records, it is only right for a float's zero.
    pub fn position(self, code: &mut KernelBuilder, record: &[Value]) -> Value {
        match *record {
            _ if self.is_bare() => match self.zero_gap {
                Some(gap) => gap.position(code, record[0]),
                None => code.integer(DType::U32, 0),
            },
            [whole] => {
                code.compute([whole], |[whole]| (whole & low_bits(self.key_shift())).convert(DType::U32))
            }
            _ => record[1],
        }
    }

    /// The record that fills the places past a row's end. No other comes after it. It has no payload.
    pub fn padding(self, code: &mut KernelBuilder) -> Record {
        let key =
            code.integer(if self.key_bits > 32 { DType::U64 } else { DType::U32 }, low_bits(self.key_bits));
        if self.is_bare() {
            return vec![key];
        }
        let position = code.integer(DType::U32, low_bits(self.position_bits));
        self.pack(code, key, position)
    }

    /// The scratch tensors that hold records in this shape.
    pub fn scratch(self, shape: &[Expr]) -> Vec<TensorType> {
        self.dtypes().iter().map(|&dtype| TensorType::new(dtype, shape)).collect()
    }

    /// The records in the first scratch tensors, which [`Self::scratch`] gave.
    pub fn in_scratch(self, writer: &Writer<'_>) -> Records {
        self.in_scratch_from(writer, 0)
    }

    pub fn in_scratch_from(self, writer: &Writer<'_>, first: usize) -> Records {
        Records((0..self.dtypes().len()).map(|part| writer.scratch(first + part)).collect())
    }

    pub fn in_shared(self, writer: &mut Writer<'_>, length: i64) -> Records {
        Records(self.dtypes().iter().map(|&dtype| writer.code.shared(dtype, length as usize)).collect())
    }
}

/// Records in memory, with an array for each part.
pub struct Records(Vec<Memory>);

impl Records {
    pub fn load(&self, writer: &mut Writer<'_>, offset: &Expr) -> Record {
        self.0.iter().map(|&array| writer.load(array, offset)).collect()
    }

    /// The records at some offsets. All their first parts are loaded first, so that work on the keys can start early.
    pub fn load_all(&self, writer: &mut Writer<'_>, offsets: &[Expr]) -> Vec<Record> {
        let mut records = vec![Vec::new(); offsets.len()];
        for &array in &self.0 {
            for (record, offset) in records.iter_mut().zip(offsets) {
                record.push(writer.load(array, offset));
            }
        }
        records
    }

    pub fn store(&self, writer: &mut Writer<'_>, offset: &Expr, record: &[Value]) {
        for (&array, &part) in self.0.iter().zip(record) {
            writer.store(array, offset, part);
        }
    }
}

/// Whether `a` comes before `b`, which are lists of unsigned integers with the most significant first.
pub fn precedes(code: &mut KernelBuilder, a: &[Value], b: &[Value]) -> Value {
    let is_less = code.compare(Comparison::Less, a[0], b[0]);
    if a.len() == 1 {
        return is_less;
    }
    let (is_tie, wins_tie) = (code.compare(Comparison::Equal, a[0], b[0]), precedes(code, &a[1..], &b[1..]));
    code.compute([is_less, is_tie, wins_tie], |[is_less, is_tie, wins_tie]| is_less | (is_tie & wins_tie))
}

pub fn select(code: &mut KernelBuilder, condition: Value, then: &[Value], otherwise: &[Value]) -> Record {
    then.iter().zip(otherwise).map(|(&then, &otherwise)| code.select(condition, then, otherwise)).collect()
}

/// The two records, the earlier first.
pub fn in_order(code: &mut KernelBuilder, a: &[Value], b: &[Value]) -> [Record; 2] {
    if a.len() == 1 && code.type_of(a[0]).dtype == DType::U32 {
        return [Binary::Min, Binary::Max].map(|op| vec![code.binary(op, a[0], b[0])]);
    }
    let swaps = precedes(code, b, a);
    [select(code, swaps, b, a), select(code, swaps, a, b)]
}
