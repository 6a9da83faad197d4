//! Conversions between element types.

use cranelift_codegen::ir::{self, InstBuilder, types};
use wavefuse_ir::DType;

use super::parts::{Parts, part_type};
use super::translate::Translator;
use crate::kernel::{Type, Value};

impl Translator<'_> {
    pub(super) fn bitcast(&mut self, value: Value, ty: Type) -> Parts {
        let keeps_extension = self.kernel.type_of(value).dtype.is_signed() == ty.dtype.is_signed();
        self.by_part([value], |this, [part]| {
            let part = this.reinterpret(part, part_type(ty));
            if keeps_extension { part } else { this.wrap(part, ty.dtype) }
        })
    }

    pub(super) fn convert(&mut self, value: Value, ty: Type) -> Parts {
        let (from, to) = (self.kernel.type_of(value).dtype, ty.dtype);
        let convert = |this: &mut Self, [register]: [ir::Value; 1]| this.convert_register(register, from, to);
        match (from.bytes() == 8, to.bytes() == 8) {
            _ if ty.width == 1 || from == to => self.by_part([value], convert),
            (false, false) => self.by_part([value], convert),
            (true, true) if !from.is_float() => self.by_part([value], convert),
            (false, true) if from.is_integer() => self.unpack(value, |this, part| {
                let wide = this.widen_low(part, from);
                convert(this, [wide])
            }),
            (false, true) if to.is_float() => self.unpack(value, |this, part| this.ins().fvpromote_low(part)),
            (true, false) if from.is_float() && to.is_float() => {
                let halves = self.by_part([value], |this, [part]| this.ins().fvdemote(part));
                self.pack(&halves, types::F32X4, 4)
            }
            (true, false) if from.is_integer() && to.is_integer() => {
                let parts = self.pack(&self.parts[value.0].clone(), types::I32X4, 8);
                parts.into_iter().map(|part| self.wrap(part, to)).collect()
            }
            _ => self.by_element(ty, [value], convert),
        }
    }

    /// Converts a scalar, or a part whose elements keep their size.
    fn convert_register(&mut self, register: ir::Value, from: DType, to: DType) -> ir::Value {
        let source = self.register_type(register);
        let target = part_type(Type { dtype: to, width: source.lane_count() as usize });
        let ins = self.ins();
        let converted = match (from.is_float(), to.is_float()) {
            _ if source == target => register,
            (true, true) if to == DType::F64 => ins.fpromote(target, register),
            (true, true) => ins.fdemote(target, register),
            (true, false) if to.is_signed() => ins.fcvt_to_sint_sat(target, register),
            (true, false) => ins.fcvt_to_uint_sat(target, register),
            (false, true) if from.is_signed() => ins.fcvt_from_sint(target, register),
            (false, true) => ins.fcvt_from_uint(target, register),
            (false, false) if target == types::I32 => ins.ireduce(target, register),
            (false, false) if from.is_signed() => ins.sextend(target, register),
            (false, false) => ins.uextend(target, register),
        };
        self.wrap(converted, to)
    }

    /// The integers in the low half of a part, at twice their size.
    pub(super) fn widen_low(&mut self, part: ir::Value, dtype: DType) -> ir::Value {
        if dtype.is_signed() { self.ins().swiden_low(part) } else { self.ins().uwiden_low(part) }
    }

    /// Extends the low bits of each element, as a register of a narrow type has them.
    fn wrap(&mut self, register: ir::Value, dtype: DType) -> ir::Value {
        let spare_bits = 32 - 8 * dtype.bytes() as i64;
        if spare_bits <= 0 {
            register
        } else if dtype.is_signed() {
            let raised = self.ins().ishl_imm_u(register, spare_bits);
            self.ins().sshr_imm_u(raised, spare_bits)
        } else {
            let mask = self.filled(self.register_type(register), (u32::MAX >> spare_bits).into());
            self.ins().band(register, mask)
        }
    }
}
