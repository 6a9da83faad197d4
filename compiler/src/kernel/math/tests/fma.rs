//! The fused multiply-add, on operands for which a second rounding would show.

use test_support::accuracy::{FLOATS, Random, check, special_values};
use wavefuse_ir::{DType, MapOp, Scalar, Target};

use super::{gpus, kernel, on_gpu, types_of};
use crate::codegen::cranelift::execute::{Processor, run};

/// A float with few bits set, as products of those end on ties, or with any. Its exponent is anywhere in the range.
fn factor(random: &mut Random, dtype: DType) -> Scalar {
    let fraction_bits = Scalar::highest(dtype).bits().trailing_zeros();
    let fraction = match random.bits() % 3 {
        0 => random.bits() % (1 << fraction_bits),
        _ => 1 << (random.bits() % u64::from(fraction_bits)),
    };
    Scalar::from_bits(dtype, random.bits() << fraction_bits | fraction)
}

/// Operands whose sum cancels, nearly ties, or is subnormal.
fn hard_operands(random: &mut Random, dtype: DType) -> [Scalar; 3] {
    let (a, mut b) = (factor(random, dtype), factor(random, dtype));
    let least = Scalar::from_bits(dtype, 1).to_f64();
    if random.bits().is_multiple_of(2) {
        // The product is then next to an odd number of halves of the least subnormal number.
        b = Scalar::from_f64(dtype, least / a.to_f64() * ((random.bits() % 8) as f64 + 0.5));
    }
    let product = a.to_f64() * b.to_f64();
    let c = match random.bits() % 4 {
        0 => -product,
        1 => product * random.within(120.0).round().exp2(),
        2 => least * random.within(9.0).round(),
        _ => factor(random, dtype).to_f64(),
    };
    [a, b, Scalar::from_f64(dtype, c)]
}

#[test]
fn fma_rounds_once_on_every_target() {
    for dtype in FLOATS {
        let (mut random, specials) = (Random(3), special_values(dtype));
        let count = specials.len();
        let special = |row: usize| [1, count, count * count].map(|stride| specials[row / stride % count]);
        let mut rows = Vec::from_iter((0..count.pow(3)).map(special));
        rows.resize_with((rows.len() + 50_000).next_multiple_of(8), || hard_operands(&mut random, dtype));
        let columns = [0, 1, 2].map(|operand| Vec::from_iter(rows.iter().map(|row| row[operand])));
        for (target, processor) in [(&Target::CPU, Processor::Host), (&Target::CPU_GENERIC, Processor::Old)] {
            for width in [1, 8] {
                let kernel = kernel(target, MapOp::Fma, &types_of(&columns, width), &[], false);
                check(MapOp::Fma, &columns, &run(&kernel, processor, &columns, width), false);
            }
        }
        check(MapOp::Fma, &columns, &on_gpu(MapOp::Fma, &columns, gpus()[0]), true);
    }
}
