//! Source operands: where a value comes from, and what the instruction does to it on the way in.

use half::bf16;

use super::Context;
use crate::operations::value::{Float, Half, Kind, Value, bit_field};
use crate::simd::Row;
use crate::syntax::{Operand, Term, Unsupported};
use crate::wave::Wave;

#[derive(Clone, Copy, Debug)]
pub enum Place {
    Vector(usize),
    Scalar(usize),
    Constant(u64),
    /// A scalar register with one bit for each lane.
    Mask(usize),
    LaneNumber,
}

/// A part of a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub offset: u8,
    pub bits: u8,
    pub is_signed: bool,
}

impl Field {
    pub const WORD: Field = Field { offset: 0, bits: 32, is_signed: false };

    pub fn half(is_upper: bool) -> Field {
        Field { offset: 16 * u8::from(is_upper), bits: 16, is_signed: false }
    }

    /// One of SDWA's selectors (Vega, 13.3.7).
    pub fn selected(selector: &str, is_signed: bool) -> Result<Field, Unsupported> {
        let (bits, index) = match selector.split_once('_') {
            Some(("BYTE", index)) => (8, index),
            Some(("WORD", index)) => (16, index),
            _ => return Ok(Field::WORD),
        };
        let index: u8 = index.parse().map_err(|_| format!("`{selector}` selects nothing"))?;
        Ok(Field { offset: bits * index, bits, is_signed })
    }

    #[inline(always)]
    pub fn extract(self, word: u32) -> u32 {
        bit_field(word, self.offset.into(), self.bits.into(), self.is_signed)
    }

    #[inline(always)]
    pub fn mask(self) -> u32 {
        u32::MAX >> (32 - self.bits) << self.offset
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub place: Place,
    pub kind: Kind,
    pub field: Field,
    /// Sign bits that are cleared, then flipped, in the uppermost word.
    pub cleared: u32,
    pub flipped: u32,
    /// Whether a half is widened to the operation's single precision.
    pub is_widened: bool,
}

impl Source {
    pub const UNUSED: Source = Source::plain(Place::Constant(0), Kind::Bits32);

    pub const fn plain(place: Place, kind: Kind) -> Source {
        Source { place, kind, field: Field::WORD, cleared: 0, flipped: 0, is_widened: false }
    }

    pub(super) fn decode(context: &Context, operand: Operand, kind: Kind) -> Result<Source, Unsupported> {
        let place = match operand.term {
            Term::Scalar(index) if kind == Kind::Flag => Place::Mask(index),
            Term::Scalar(index) => Place::Scalar(index),
            Term::Nothing => Place::Constant(0),
            // What these mean in a dot product differs by opcode and family.
            Term::Integer(..=-1 | 1..) | Term::Float(_) if kind == Kind::Packed => {
                return Err("an inline constant in a dot product is not modelled".into());
            }
            Term::Integer(value) => Place::Constant(value as u64),
            Term::Literal(bits) => Place::Constant(literal(bits as u32, kind)),
            Term::Float(value) => Place::Constant(inline_float(value, kind)),
            term => Place::Vector(context.vector_register(term, 1 + usize::from(kind.is_wide()))?),
        };
        let sign = if kind.is_narrow() { 1 << 15 } else { 1 << 31 };
        Ok(Source {
            field: if operand.upper_half == Some(true) { Field::half(true) } else { Field::WORD },
            cleared: if operand.absolute { sign } else { 0 },
            flipped: if operand.negated { sign } else { 0 },
            ..Source::plain(place, kind)
        })
    }

    /// An operand that must be the same in all lanes.
    pub(super) fn scalar(context: &Context, operand: Operand, kind: Kind) -> Result<Source, Unsupported> {
        let source = Source::decode(context, operand, kind)?;
        match source.place {
            Place::Scalar(_) | Place::Constant(_) => Ok(source),
            _ => Err(format!("expected a scalar, found {:?}", operand.term)),
        }
    }

    #[inline(always)]
    pub fn is_modified(&self) -> bool {
        self.field.bits != 32 || self.cleared | self.flipped != 0
    }

    #[inline(always)]
    fn modify(&self, word: u32) -> u32 {
        self.field.extract(word) & !self.cleared ^ self.flipped
    }

    /// The value of a source that is the same in all lanes.
    #[inline(always)]
    pub fn uniform(&self, wave: &Wave) -> u64 {
        let bits = match self.place {
            Place::Scalar(index) => wave.scalar_pair(index),
            Place::Constant(bits) => bits,
            _ => unreachable!("the decoder lets only scalars be read as such"),
        };
        if !self.is_modified() {
            bits
        } else if self.kind.is_wide() {
            bits & 0xffff_ffff | u64::from(self.modify((bits >> 32) as u32)) << 32
        } else if self.is_widened {
            Half(self.modify(bits as u32) as u16).single().encode()
        } else {
            self.modify(bits as u32).into()
        }
    }

    /// The low and high words in all lanes. A plain register is not copied; the rest is put in `staged`.
    #[inline(always)]
    pub fn rows<'a>(&self, wave: &'a Wave, staged: &'a mut [Row; 2]) -> [&'a Row; 2] {
        let (lanes, is_wide) = (wave.width.lanes(), self.kind.is_wide());
        let registers = |index: usize| [&wave.vectors[index], &wave.vectors[index + usize::from(is_wide)]];
        if !self.is_modified()
            && let Place::Vector(index) = self.place
        {
            return registers(index);
        }
        match self.place {
            Place::Vector(index) => {
                let [low, top] = registers(index);
                self.modify_row(top, &mut staged[0], lanes);
                return [if is_wide { low } else { &staged[0] }, &staged[0]];
            }
            Place::Scalar(_) | Place::Constant(_) => {
                let bits = self.uniform(wave);
                staged[0][..lanes].fill(bits as u32);
                if is_wide {
                    staged[1][..lanes].fill((bits >> 32) as u32);
                }
            }
            Place::Mask(index) => staged[0].expand(wave.mask(index), wave.width),
            Place::LaneNumber => staged[0] = Row(std::array::from_fn(|lane| lane as u32)),
        }
        [&staged[0], &staged[1]]
    }

    #[inline(always)]
    pub fn modify_row(&self, words: &Row, modified: &mut Row, lanes: usize) {
        let source = *self;
        for lane in 0..lanes {
            modified[lane] = source.modify(words[lane]);
        }
        if source.is_widened {
            for word in &mut modified[..lanes] {
                *word = Half(*word as u16).single().to_bits();
            }
        }
    }
}

/// A 32-bit literal is the upper word of a double, and is extended for an integer (RDNA 3.5, 7.2.2.2).
fn literal(bits: u32, kind: Kind) -> u64 {
    match kind {
        Kind::F64 => u64::from(bits) << 32,
        Kind::Signed64 => i64::from(bits as i32) as u64,
        _ => bits.into(),
    }
}

fn inline_float(value: f64, kind: Kind) -> u64 {
    match kind {
        Kind::F16 => Half::narrow(value).encode(),
        Kind::Bf16 => bf16::from_bits((f32::narrow(value).to_bits() >> 16) as u16).encode(),
        _ if kind.is_wide() => value.encode(),
        _ => f32::narrow(value).encode(),
    }
}
