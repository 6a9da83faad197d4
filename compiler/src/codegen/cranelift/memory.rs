//! Loads and stores. Each touches exactly the bytes of its elements, and assumes no alignment.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData, types};
use wavefuse_ir::DType;

use super::parts::{Parts, part_count, part_type, part_width, vector_of};
use super::translate::Translator;
use crate::kernel::{Address, Memory, Type, Value};

const FLAGS: MemFlagsData = MemFlagsData::new().with_notrap();

fn integer_of(bytes: usize) -> ir::Type {
    ir::Type::int_with_byte_size(bytes as u16).expect("accesses are powers of two")
}

impl Translator<'_> {
    /// The pointer and the constant offset of each part of an access.
    fn places(&mut self, address: &Address, ty: Type) -> Vec<(ir::Value, i32)> {
        let Memory::Buffer(buffer) = address.memory else {
            unreachable!("the verifier allows no shared memory on the CPU")
        };
        let (base, element_bytes) = (self.arguments[buffer], ty.dtype.bytes() as i64);
        let index = self.convert(address.offset, Type::scalar(DType::I64))[0];
        let offset_bytes = self.ins().ishl_imm_u(index, i64::from(element_bytes.ilog2()));
        let pointer = self.ins().iadd(base, offset_bytes);
        let place = |part: usize| {
            let elements = address.displacement.wrapping_add((part * part_width(ty)) as i64);
            let bytes = elements.wrapping_mul(element_bytes);
            match i32::try_from(bytes) {
                Ok(bytes) => (pointer, bytes),
                Err(_) => (self.ins().iadd_imm_s(pointer, bytes), 0),
            }
        };
        (0..part_count(ty)).map(place).collect()
    }

    pub(super) fn load(&mut self, address: &Address, ty: Type) -> Parts {
        let load_part = |this: &mut Self, place| {
            let part = this.load_extended(place, ty);
            if ty.dtype != DType::Bool {
                return part;
            }
            let zero = this.filled(this.register_type(part), 0);
            this.ins().icmp(IntCC::SignedGreaterThan, part, zero)
        };
        self.places(address, ty).into_iter().map(|place| load_part(self, place)).collect()
    }

    fn load_extended(&mut self, (pointer, offset): (ir::Value, i32), ty: Type) -> ir::Value {
        let (bytes, is_signed) = (part_width(ty) * ty.dtype.bytes(), ty.dtype.is_signed());
        let ins = self.ins();
        let bits = match (ty.width, bytes) {
            (1, 1) if is_signed => return ins.sload8(types::I32, FLAGS, pointer, offset),
            (1, 1) => return ins.uload8(types::I32, FLAGS, pointer, offset),
            (1, 2) if is_signed => return ins.sload16(types::I32, FLAGS, pointer, offset),
            (1, 2) => return ins.uload16(types::I32, FLAGS, pointer, offset),
            (1, _) | (_, 16) => return ins.load(part_type(ty), FLAGS, pointer, offset),
            (4.., 8) if is_signed => return ins.sload16x4(FLAGS, pointer, offset),
            (4.., 8) => return ins.uload16x4(FLAGS, pointer, offset),
            (_, 2) => ins.uload16(types::I32, FLAGS, pointer, offset),
            _ => ins.load(integer_of(bytes), FLAGS, pointer, offset),
        };
        let vector = vector_of(self.register_type(bits));
        let part = self.ins().scalar_to_vector(vector, bits);
        let mut part = self.reinterpret(part, vector_of(integer_of(ty.dtype.bytes())));
        while self.register_type(part).lane_bits() < 32 {
            part = self.widen_low(part, ty.dtype);
        }
        self.reinterpret(part, part_type(ty))
    }

    pub(super) fn store(&mut self, address: &Address, value: Value) {
        let ty = self.kernel.type_of(value);
        let element_bytes = ty.dtype.bytes();
        let stored = integer_of(part_width(ty) * element_bytes);
        for ((pointer, offset), mut part) in
            self.places(address, ty).into_iter().zip(self.parts[value.0].clone())
        {
            if ty.width == 1 && self.register_type(part).bits() > stored.bits() {
                part = self.ins().ireduce(stored, part);
            } else if ty.width > 1 && stored.bytes() < 16 {
                if ty.dtype == DType::Bool {
                    part = self.ins().ushr_imm_u(part, 31);
                }
                if element_bytes < 4 {
                    let source =
                        |position: usize| position / element_bytes % 4 * 4 + position % element_bytes;
                    part = self.shuffle([part; 2], types::I8X16, source);
                }
                part = self.reinterpret(part, vector_of(stored));
                part = self.ins().extractlane(part, 0);
            }
            self.ins().store(FLAGS, part, pointer, offset);
        }
    }
}
