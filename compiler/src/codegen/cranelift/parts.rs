//! How kernel values lie in registers.
//!
//! A vector is a list of 128-bit parts, with two 64-bit elements or four others in each; spare elements hold
//! anything. Types narrower than 32 bits are extended to that, by their sign if they have one. A bool is 0 or
//! 1 as a scalar, and a 32-bit mask in a vector.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{self, Endianness, InstBuilder, MemFlagsData, types};
use wavefuse_ir::{DType, Scalar};

use super::translate::Translator;
use crate::kernel::{Type, Value};

/// The registers of one kernel value.
pub(super) type Parts = Vec<ir::Value>;

/// The register type of a scalar, or of each part of a vector.
pub(super) fn part_type(ty: Type) -> ir::Type {
    let element = match ty.dtype {
        DType::Bool if ty.width == 1 => types::I8,
        DType::F32 => types::F32,
        DType::F64 => types::F64,
        DType::I64 | DType::U64 => types::I64,
        _ => types::I32,
    };
    if ty.width == 1 { element } else { vector_of(element) }
}

pub(super) fn vector_of(element: ir::Type) -> ir::Type {
    element.by(16 / element.bytes()).expect("128-bit vectors exist")
}

/// How many elements of the value each part holds.
pub(super) fn part_width(ty: Type) -> usize {
    ty.width.min(part_type(ty).lane_count() as usize)
}

pub(super) fn part_count(ty: Type) -> usize {
    ty.width / part_width(ty)
}

impl Translator<'_> {
    pub(super) fn register_type(&self, register: ir::Value) -> ir::Type {
        self.builder.func.dfg.value_type(register)
    }

    pub(super) fn reinterpret(&mut self, register: ir::Value, ty: ir::Type) -> ir::Value {
        match self.register_type(register) == ty {
            true => register,
            false => {
                self.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), register)
            }
        }
    }

    /// A register with these bits in every element.
    pub(super) fn filled(&mut self, ty: ir::Type, bits: u64) -> ir::Value {
        match ty {
            types::F32 => self.ins().f32const(Ieee32::with_bits(bits as u32)),
            types::F64 => self.ins().f64const(Ieee64::with_bits(bits)),
            _ if ty.is_int() => self.ins().iconst(ty, (bits & (u64::MAX >> (64 - ty.bits()))) as i64),
            _ => {
                let element = &bits.to_le_bytes()[..ty.lane_type().bytes() as usize];
                let bytes = element.repeat(ty.lane_count() as usize);
                let constant = self.builder.func.dfg.constants.insert(bytes.into());
                self.ins().vconst(ty, constant)
            }
        }
    }

    pub(super) fn constant(&mut self, constant: Scalar, width: usize) -> Parts {
        let ty = Type { dtype: constant.dtype(), width };
        let bits = match ty.dtype {
            DType::Bool if width > 1 => constant.bits().wrapping_neg(),
            dtype if dtype.is_signed() => constant.to_i128() as u64,
            _ => constant.bits(),
        };
        vec![self.filled(part_type(ty), bits); part_count(ty)]
    }

    /// Sixteen bytes, of which the one at each position is the byte `source(position)` of the pair.
    pub(super) fn shuffle(
        &mut self,
        pair: [ir::Value; 2],
        ty: ir::Type,
        source: impl Fn(usize) -> usize,
    ) -> ir::Value {
        let [low, high] = pair.map(|part| self.reinterpret(part, types::I8X16));
        let sources: Vec<u8> = (0..16).map(|position| source(position) as u8).collect();
        let sources = self.builder.func.dfg.immediates.push(sources.into());
        let bytes = self.ins().shuffle(low, high, sources);
        self.reinterpret(bytes, ty)
    }

    /// The vector of these scalars. A single one fills it.
    pub(super) fn assemble(&mut self, ty: Type, elements: &[ir::Value]) -> Parts {
        let assemble_part = |elements: &[ir::Value]| {
            let mut part = None;
            for (position, &element) in elements.iter().enumerate() {
                let element =
                    if ty.dtype == DType::Bool { self.ins().bmask(types::I32, element) } else { element };
                part = Some(match part {
                    None => self.ins().splat(part_type(ty), element),
                    Some(part) => self.ins().insertlane(part, element, position as u8),
                });
            }
            part.expect("a chunk is not empty")
        };
        let parts: Parts = elements.chunks(part_width(ty)).map(assemble_part).collect();
        parts.repeat(part_count(ty) / parts.len())
    }

    /// The scalar that is in every element of a value, where that is known.
    pub(super) fn uniform(&mut self, value: Value) -> Option<ir::Value> {
        use crate::kernel::Instruction::{Constant, Splat};
        match self.definitions[value.0] {
            _ if self.kernel.type_of(value).width == 1 => Some(self.parts[value.0][0]),
            Some(Constant(constant)) => Some(self.constant(*constant, 1)[0]),
            Some(Splat(scalar)) => Some(self.parts[scalar.0][0]),
            _ => None,
        }
    }

    pub(super) fn element(&mut self, value: Value, position: usize) -> ir::Value {
        let ty = self.kernel.type_of(value);
        self.uniform(value).unwrap_or_else(|| {
            let (part, position) =
                (self.parts[value.0][position / part_width(ty)], position % part_width(ty));
            if ty.dtype != DType::Bool {
                return self.ins().extractlane(part, position as u8);
            }
            // All the elements of a mask share one move out of the vector registers.
            let signs = self.ins().vhigh_bits(types::I32, part);
            let sign = self.ins().band_imm_u(signs, 1 << position);
            self.ins().icmp_imm_u(IntCC::NotEqual, sign, 0)
        })
    }

    /// Applies `operation` to the corresponding parts of values whose elements have one size.
    pub(super) fn by_part<const N: usize>(
        &mut self,
        operands: [Value; N],
        mut operation: impl FnMut(&mut Self, [ir::Value; N]) -> ir::Value,
    ) -> Parts {
        (0..self.parts[operands[0].0].len())
            .map(|part| {
                let parts = operands.map(|operand| self.parts[operand.0][part]);
                operation(self, parts)
            })
            .collect()
    }

    /// Applies `operation` to one element at a time, for what has no vector instruction.
    pub(super) fn by_element<const N: usize>(
        &mut self,
        ty: Type,
        operands: [Value; N],
        mut operation: impl FnMut(&mut Self, [ir::Value; N]) -> ir::Value,
    ) -> Parts {
        let compute = |position| {
            let elements = operands.map(|operand| self.element(operand, position));
            operation(self, elements)
        };
        let elements: Parts = (0..ty.width).map(compute).collect();
        if ty.width == 1 { elements } else { self.assemble(ty, &elements) }
    }

    /// From parts of two 64-bit elements to parts of four 32-bit ones, which lie `stride` bytes apart.
    pub(super) fn pack(&mut self, parts: &[ir::Value], ty: ir::Type, stride: usize) -> Parts {
        let source = |position: usize| position / 8 * 16 + position / 4 % 2 * stride + position % 4;
        parts.chunks(2).map(|pair| self.shuffle([pair[0], pair[pair.len() - 1]], ty, source)).collect()
    }

    /// From parts of four 32-bit elements to parts of two 64-bit ones; `widen` reads a part's low half.
    pub(super) fn unpack(
        &mut self,
        value: Value,
        mut widen: impl FnMut(&mut Self, ir::Value) -> ir::Value,
    ) -> Parts {
        (0..self.kernel.type_of(value).width / 2)
            .map(|half| {
                let mut part = self.parts[value.0][half / 2];
                if half % 2 == 1 {
                    part = self.shuffle([part; 2], self.register_type(part), |position| 8 + position % 8);
                }
                widen(self, part)
            })
            .collect()
    }
}
