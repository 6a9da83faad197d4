//! Interprets a scalar kernel for a GPU, with hardware functions that are as poor as the vendors allow.

use wavefuse_ir::target::Vendor;
use wavefuse_ir::{DType, MapOp, Scalar, Target};

use crate::codegen::cranelift::tests::{BINARY, COMPARISONS, UNARY};
use crate::kernel::{Binary, Instruction, Kernel, Memory, Statement, Unary, Value};

struct Lane<'a> {
    kernel: &'a Kernel,
    vendor: Vendor,
    values: Vec<Scalar>,
    operands: Vec<Scalar>,
    stored: Option<Scalar>,
}

/// What a kernel that loads one element of each column stores for each row.
pub fn run(kernel: &Kernel, target: &Target, columns: &[Vec<Scalar>]) -> Vec<Scalar> {
    let values = vec![Scalar::zero(DType::I64); kernel.types.len()];
    let mut lane = Lane { kernel, vendor: target.vendor, values, operands: Vec::new(), stored: None };
    let run_row = |row: usize| {
        lane.operands = columns.iter().map(|column| column[row]).collect();
        lane.block(&kernel.body);
        lane.stored.take().unwrap()
    };
    (0..columns[0].len()).map(run_row).collect()
}

fn meaning<T: PartialEq>(table: &[(T, MapOp)], op: T) -> Option<MapOp> {
    table.iter().find(|(known, _)| *known == op).map(|&(_, meaning)| meaning)
}

impl Lane<'_> {
    fn copy(&mut self, moves: impl Iterator<Item = (Value, Value)>) {
        let moves: Vec<_> = moves.map(|(to, from)| (to, self.values[from.0])).collect();
        for (to, value) in moves {
            self.values[to.0] = value;
        }
    }

    fn block(&mut self, block: &[Statement]) {
        for statement in block {
            match statement {
                Statement::Define(value, instruction) => {
                    self.values[value.0] = self.instruction(instruction, self.kernel.type_of(*value).dtype);
                }
                Statement::Store(_, value) => self.stored = Some(self.values[value.0]),
                Statement::If { condition, body, merged } if self.values[condition.0].bits() != 0 => {
                    self.block(body);
                    self.copy(merged.iter().map(|merged| (merged.result, merged.then)));
                }
                Statement::If { merged, .. } => self.copy(merged.iter().map(|m| (m.result, m.otherwise))),
                Statement::Loop { counter, count, body, carried } => {
                    self.copy(carried.iter().map(|carried| (carried.current, carried.initial)));
                    for round in 0..self.values[count.0].to_i128() {
                        self.values[counter.0] = Scalar::from_i128(self.values[count.0].dtype(), round);
                        self.block(body);
                        self.copy(carried.iter().map(|carried| (carried.current, carried.next)));
                    }
                    self.copy(carried.iter().map(|carried| (carried.result, carried.current)));
                }
                _ => unreachable!("operators use no shared memory"),
            }
        }
    }

    fn instruction(&self, instruction: &Instruction, dtype: DType) -> Scalar {
        let get = |value: Value| self.values[value.0];
        let float = |value: Value| get(value).to_f64();
        match *instruction {
            Instruction::Constant(constant) => constant,
            Instruction::Workgroup(_) => Scalar::zero(dtype),
            Instruction::Load(address) => match address.memory {
                Memory::Buffer(buffer) | Memory::Shared(buffer) => self.operands[buffer],
            },
            Instruction::Unary(op, a) => match meaning(&UNARY, op) {
                Some(op) => op.apply(&[get(a)]),
                None => Scalar::from_f64(dtype, self.hardware(op, float(a) as f32).into()),
            },
            Instruction::Binary(op, a, b) => {
                let (first, second) = (get(a).to_i128(), get(b).to_i128());
                let is_defined = match op {
                    Binary::ShiftLeft | Binary::ShiftRight => {
                        (0..8 * dtype.bytes() as i128).contains(&second)
                    }
                    Binary::Div | Binary::Rem if dtype.is_integer() => {
                        second != 0 && first / second <= Scalar::highest(dtype).to_i128()
                    }
                    _ => true,
                };
                assert!(is_defined, "{op:?} of {first} and {second} has no meaning in a kernel");
                match meaning(&BINARY, op) {
                    Some(op) => op.apply(&[get(a), get(b)]),
                    None => Scalar::from_f64(dtype, float(a).copysign(float(b))),
                }
            }
            Instruction::MultiplyAdd(a, b, c) if dtype == DType::F32 => {
                Scalar::from_f64(dtype, (float(a) as f32).mul_add(float(b) as f32, float(c) as f32).into())
            }
            Instruction::MultiplyAdd(a, b, c) => {
                Scalar::from_f64(dtype, float(a).mul_add(float(b), float(c)))
            }
            Instruction::Compare(op, a, b) => meaning(&COMPARISONS, op).unwrap().apply(&[get(a), get(b)]),
            Instruction::Select(condition, a, b) => MapOp::Select.apply(&[condition, a, b].map(get)),
            Instruction::Convert(a) => get(a).cast(dtype),
            Instruction::Bitcast(a) => Scalar::from_bits(dtype, get(a).bits()),
            _ => unreachable!("a scalar operator has no {instruction:?}"),
        }
    }

    /// The farthest float within the vendor's bound, on a side that the operand's bits choose. A power of two
    /// that is the true result is given exactly.
    fn hardware(&self, op: Unary, operand: f32) -> f32 {
        let flush = |x: f32| if x.is_subnormal() { 0f32.copysign(x) } else { x };
        let x = f64::from(flush(operand));
        let exact = match op {
            Unary::HardwareExp2 => x.exp2(),
            Unary::HardwareLog2 => x.log2(),
            Unary::HardwareReciprocal => x.recip(),
            _ => x.sqrt().recip(),
        };
        let nearest = exact as f32;
        if !nearest.is_normal() || exact.to_bits() << 12 == 0 {
            return flush(nearest);
        }
        let unit = exact.abs().log2().floor().exp2() * f64::from(f32::EPSILON);
        let bound = match op {
            _ if self.vendor == Vendor::Amd => unit,
            Unary::HardwareReciprocal => unit,
            Unary::HardwareLog2 => 2.0 * f64::from(f32::EPSILON) * exact.abs().max(1.0),
            _ => 2.0 * unit,
        };
        let is_up = operand.to_bits().count_ones().is_multiple_of(2);
        let far = (if is_up { exact + bound } else { exact - bound }) as f32;
        let inward = if is_up { far.next_down() } else { far.next_up() };
        flush(if (f64::from(far) - exact).abs() > bound { inward } else { far })
    }
}
