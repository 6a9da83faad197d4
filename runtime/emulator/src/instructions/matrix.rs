//! MFMA and WMMA: `D = A * B + C` on matrices that are spread over all lanes of a wave, active or not.
//!
//! Single- and double-precision inputs are accumulated by one fused multiply-add for each k. Narrower
//! floats are summed in double precision and rounded once; the chips keep fewer bits on the way.

use half::bf16;

use super::matrix_layout::{Form, Shape};
use super::operand::{Place, Source};
use super::{Context, Stop, not_modelled};
use crate::Cause;
use crate::chip::Family;
use crate::operations::value::{Float, Half, Kind, Value, bit_field};
use crate::simd::{Row, vectorized};
use crate::syntax::{Syntax, Unsupported};
use crate::wave::Wave;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Element {
    F64,
    F32,
    F16,
    Bf16,
    Integer { bits: u32, is_signed: bool },
}

impl Element {
    fn named(name: &str, is_signed: bool) -> Option<Element> {
        Some(match name {
            "f64" => Element::F64,
            "f32" => Element::F32,
            "f16" => Element::F16,
            "bf16" | "bf16_1k" => Element::Bf16,
            "i32" => Element::Integer { bits: 32, is_signed: true },
            "i8" => Element::Integer { bits: 8, is_signed: true },
            "iu8" => Element::Integer { bits: 8, is_signed },
            "iu4" => Element::Integer { bits: 4, is_signed },
            _ => return None,
        })
    }

    fn bits(self) -> usize {
        match self {
            Element::F64 => 64,
            Element::F32 => 32,
            Element::F16 | Element::Bf16 => 16,
            Element::Integer { bits, .. } => bits as usize,
        }
    }

    fn kind(self) -> Kind {
        match self {
            Element::F64 => Kind::F64,
            Element::F32 => Kind::F32,
            Element::F16 => Kind::F16,
            Element::Bf16 => Kind::Bf16,
            Element::Integer { .. } => Kind::Bits32,
        }
    }

    /// Converts the element at each slot. Every value of every type is exact in double precision.
    #[inline(always)]
    fn read(self, slots: &[Slot], values: &mut Vec<f64>, word: impl Fn(Slot, usize) -> u32) {
        let bits = |&slot: &Slot| u64::from(word(slot, 0) >> slot.shift);
        values.clear();
        match self {
            Element::F64 => values
                .extend(slots.iter().map(|slot| f64::decode(bits(slot) | u64::from(word(*slot, 1)) << 32))),
            Element::F32 => values.extend(slots.iter().map(|slot| f32::decode(bits(slot)).wide())),
            Element::F16 => values.extend(slots.iter().map(|slot| Half::decode(bits(slot)).wide())),
            Element::Bf16 => values.extend(slots.iter().map(|slot| f32::decode(bits(slot) << 16).wide())),
            Element::Integer { bits: count, is_signed } => {
                values.extend(
                    slots
                        .iter()
                        .map(|slot| f64::from(bit_field(bits(slot) as u32, 0, count, is_signed) as i32)),
                );
            }
        }
    }
}

/// The place of an element, from its operand's first register.
#[derive(Clone, Copy)]
struct Slot {
    lane: u8,
    register: u8,
    shift: u8,
}

impl Slot {
    fn at(lane: usize, bit: usize) -> Slot {
        Slot { lane: lane as u8, register: (bit / 32) as u8, shift: (bit % 32) as u8 }
    }
}

pub struct Matrix {
    shape: Shape,
    /// The type and first register of A and of B.
    inputs: [(Element, usize); 2],
    /// By block, then k, then A's row or B's column.
    input_slots: Vec<Slot>,
    input_registers: usize,
    output: Element,
    /// By block, then row, then column.
    output_slots: Vec<Slot>,
    addend: Source,
    target: usize,
    saturates: bool,
}

impl Matrix {
    pub(super) fn decode(context: &Context, syntax: &mut Syntax) -> Result<Matrix, Unsupported> {
        let (output, [side, depth], input) = parse_name(syntax.mnemonic).ok_or_else(not_modelled)?;
        // For WMMA's integers, `neg_lo` says which inputs are signed.
        let signs = if input.starts_with("iu") { syntax.bits("neg_lo").unwrap_or(0) } else { 0 };
        let element = |name, sign: u32| Element::named(name, signs & sign != 0).ok_or_else(not_modelled);
        let (a, b, output) = (element(input, 1)?, element(input, 2)?, element(output, 0)?);
        let form = match context.chip.family {
            Family::Gfx11 => Form::WmmaGfx11,
            Family::Gfx12 => Form::WmmaGfx12,
            _ => Form::Mfma,
        };
        let target = syntax.term()?;
        // Before gfx942 the name does not say how many blocks there are, but the size of D does.
        let output_registers = target.registers();
        let blocks =
            if form == Form::Mfma { output_registers * 32 * 64 / (output.bits() * side * side) } else { 1 };
        let shape = Shape {
            form,
            width: context.width,
            blocks,
            side,
            depth,
            input_bits: a.bits(),
            output_bits: output.bits(),
        };

        let input_slots = slots(blocks, depth, side, |block, k, index| {
            let (lane, item) = shape.input(block, index, k);
            Slot::at(lane, item * shape.input_bits)
        });
        let (stride, half) = match form {
            Form::WmmaGfx11 if output.bits() == 16 => {
                (32, syntax.bits("op_sel").unwrap_or(0) as usize >> 2 & 1)
            }
            _ => (output.bits(), 0),
        };
        let output_slots = slots(blocks, side, side, |block, row, column| {
            let (lane, item) = shape.output(block, row, column);
            Slot::at(lane, item * stride + 16 * half)
        });

        let (first, second, addend) = (syntax.term()?, syntax.term()?, syntax.operand()?);
        let input_registers = first.registers();
        let inputs = [
            (a, context.vector_register(first, input_registers)?),
            (b, context.vector_register(second, input_registers)?),
        ];
        if addend.term.registers() > 0 {
            context.vector_register(addend.term, output_registers)?;
        }
        Ok(Matrix {
            shape,
            inputs,
            input_slots,
            input_registers,
            output,
            output_slots,
            addend: Source::decode(context, addend, output.kind())?,
            target: context.vector_register(target, output_registers)?,
            saturates: input.starts_with("iu") && syntax.flag("clamp"),
        })
    }

    /// `values` is room for A, B and the sums.
    pub fn execute(&self, wave: &mut Wave, values: &mut [Vec<f64>; 3]) -> Result<(), Stop> {
        if self.shape.form == Form::WmmaGfx11 {
            self.inputs
                .iter()
                .try_for_each(|&(_, first)| check_repeats(wave, first, self.input_registers))?;
        }
        vectorized(
            #[inline(always)]
            || {
                self.read(wave, values);
                match (self.inputs[0].0, self.shape.side) {
                    (Element::F32, _) => self
                        .multiply::<4>(values, |a, b, sum| (a as f32).mul_add(b as f32, sum as f32).into()),
                    (_, 4) => self.multiply::<4>(values, f64::mul_add),
                    _ => self.multiply::<16>(values, f64::mul_add),
                }
                self.write(wave, &values[2]);
            },
        );
        Ok(())
    }

    #[inline(always)]
    fn read(&self, wave: &Wave, [a, b, sums]: &mut [Vec<f64>; 3]) {
        let from = |first: usize| {
            let rows: &[Row] = &wave.vectors[first..];
            move |slot: Slot, word: usize| {
                rows[usize::from(slot.register) + word][usize::from(slot.lane) % 64]
            }
        };
        for ((element, first), values) in self.inputs.into_iter().zip([a, b]) {
            element.read(&self.input_slots, values, from(first));
            if element == Element::F32 && wave.mode.flushes_input(Kind::F32) {
                values.iter_mut().for_each(|value| *value = f32::narrow(*value).flush().wide());
            }
        }
        if let Place::Vector(first) = self.addend.place {
            self.output.read(&self.output_slots, sums, from(first));
        } else {
            let bits = self.addend.uniform(wave);
            self.output.read(&[Slot::at(0, 0)], sums, |_, word| (bits >> (32 * word)) as u32);
            sums.resize(self.output_slots.len(), sums[0]);
        }
    }

    /// Accumulates along k, `COLUMNS` sums of a row at a time.
    #[inline(always)]
    fn multiply<const COLUMNS: usize>(
        &self,
        [a, b, sums]: &mut [Vec<f64>; 3],
        fma: impl Fn(f64, f64, f64) -> f64,
    ) {
        let Shape { side, depth, .. } = self.shape;
        let inputs = a.chunks_exact(side * depth).zip(b.chunks_exact(side * depth));
        for ((a, b), sums) in inputs.zip(sums.chunks_exact_mut(side * side)) {
            for (row, sums) in sums.chunks_exact_mut(side).enumerate() {
                for (chunk, sums) in sums.as_chunks_mut::<COLUMNS>().0.iter_mut().enumerate() {
                    let mut running = *sums;
                    for k in 0..depth {
                        let (a, b) = (a[k * side + row], &b[k * side + chunk * COLUMNS..][..COLUMNS]);
                        for column in 0..COLUMNS {
                            running[column] = fma(a, b[column], running[column]);
                        }
                    }
                    *sums = running;
                }
            }
        }
    }

    #[inline(always)]
    fn write(&self, wave: &mut Wave, sums: &[f64]) {
        let rows = &mut wave.vectors[self.target..];
        for (&Slot { lane, register, shift }, &sum) in self.output_slots.iter().zip(sums) {
            let (register, lane) = (usize::from(register), usize::from(lane) % 64);
            let half = |bits: u64| rows[register][lane] & !(0xffff << shift) | (bits as u32) << shift;
            rows[register][lane] = match self.output {
                Element::F32 => f32::narrow(sum).to_bits(),
                Element::F16 => half(Half::narrow(sum).encode()),
                Element::Bf16 => half(bf16::narrow(sum).encode()),
                Element::Integer { .. } if self.saturates => sum as i32 as u32,
                Element::Integer { .. } => sum as i64 as u32,
                Element::F64 => {
                    rows[register + 1][lane] = (sum.to_bits() >> 32) as u32;
                    sum.to_bits() as u32
                }
            };
        }
    }
}

/// The output type, side and depth, and input type of names like `v_mfma_f32_32x32x4_2b_f16`, or
/// `v_mfma_f32_32x32x4f16` before gfx942.
fn parse_name(mnemonic: &str) -> Option<(&str, [usize; 2], &str)> {
    let mut words = mnemonic.splitn(4, '_').skip(2);
    let (output, mut sizes) = (words.next()?, words.next()?.splitn(3, 'x'));
    let (side, rest) = (sizes.next()?.parse().ok()?, sizes.nth(1)?);
    let (depth, input) = rest.split_at(rest.find(|character: char| !character.is_ascii_digit())?);
    let input = input.split_once("b_").map_or(input.trim_start_matches('_'), |(_blocks, input)| input);
    Some((output, [side, depth.parse().ok()?], input))
}

fn slots(
    blocks: usize,
    rows: usize,
    columns: usize,
    slot: impl Fn(usize, usize, usize) -> Slot,
) -> Vec<Slot> {
    (0..blocks * rows * columns)
        .map(|at| slot(at / columns / rows, at / columns % rows, at % columns))
        .collect()
}

fn check_repeats(wave: &Wave, first: usize, registers: usize) -> Result<(), Stop> {
    for row in &wave.vectors[first..][..registers] {
        let lanes = wave.width.lanes();
        if row[16..lanes] != row[..lanes - 16] {
            let reason = "on gfx11, every group of 16 lanes must repeat the first group's part of A and B";
            return Err(Stop {
                lane: (16..lanes).find(|&lane| row[lane] != row[lane % 16]),
                cause: Cause::Undefined { reason },
            });
        }
    }
    Ok(())
}
