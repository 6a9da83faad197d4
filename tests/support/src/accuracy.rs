//! Operands that are likely to show a fault, and the error that each operator is allowed.
//!
//! The compiler's tests and those of whole devices share it. The limits are the table in docs/numerics.md.

use std::f64::consts::FRAC_PI_2;

use wavefuse_ir::{DType, MapOp, Scalar};

/// The operators that are not exact, and their limits in ULP: f32 on the CPU, f32 on GPUs, and f64.
pub const LIMITS: [(MapOp, [f64; 3]); 11] = [
    (MapOp::Exp, [1.0, 2.5, 1.0]),
    (MapOp::Expm1, [1.5, 1.5, 2.0]),
    (MapOp::Log, [1.5, 2.5, 2.0]),
    (MapOp::Log1p, [1.5, 1.5, 2.0]),
    (MapOp::Sin, [2.0, 2.0, 2.0]),
    (MapOp::Cos, [2.0, 2.0, 2.0]),
    (MapOp::Atan, [2.0, 2.0, 2.0]),
    (MapOp::Tanh, [1.5, 3.0, 2.0]),
    (MapOp::Erf, [2.0, 3.0, 2.0]),
    (MapOp::Pow, [1.0, 1.0, 1.0]),
    (MapOp::Rsqrt, [1.5, 2.0, 1.0]),
];

pub const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

/// Steele, Lea and Flood's SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mix = |z: u64, shift: u32, factor: u64| (z ^ z >> shift).wrapping_mul(factor);
        mix(mix(mix(self.0, 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
    }

    pub fn within(&mut self, limit: f64) -> f64 {
        self.bits() as i64 as f64 / i64::MAX as f64 * limit
    }

    fn scalar(&mut self, dtype: DType) -> Scalar {
        let value = match self.bits() % 8 {
            kind if dtype == DType::Bool => return Scalar::from_bool(kind < 4),
            0 | 1 => return Scalar::from_bits(dtype, self.bits()),
            _ if dtype.is_integer() => {
                return Scalar::from_i128(dtype, (self.bits() as i64 >> (self.bits() % 64)).into());
            }
            2 => self.within(1.5),
            3 => self.within(7.0),
            4 => self.within(if dtype == DType::F64 { 760.0 } else { 110.0 }),
            5 => 1.0 + self.within(1.0).powi(7),
            6 => self.within(1.0) * self.within(40.0).exp2(),
            _ => self.within(24.0).abs().exp2().round() * FRAC_PI_2,
        };
        Scalar::from_f64(dtype, value)
    }
}

pub fn special_values(dtype: DType) -> Vec<Scalar> {
    let top = 8 * dtype.bytes() as i32 - 1;
    let mut values = vec![Scalar::from_bits(dtype, 1), Scalar::lowest(dtype), Scalar::highest(dtype)];
    values.push(Scalar::from_bits(dtype, Scalar::highest(dtype).bits() - 1));
    if dtype.is_float() {
        // Edges of types, ties, and the f64 that is nearest to a multiple of pi / 2.
        let edges =
            [0.0, 0.5, 1.0, 2.0, 2.5, 3.0, 255.5, 65519.0, 65520.0, 1e-40, 1e-310, 5.319_372_648_326_541e255];
        let powers = [-126, -25, 24, 31, 32, 53, 63, 64].map(|power| 2f64.powi(power));
        let magnitudes = edges.into_iter().chain(powers).chain([f64::NAN]);
        values.extend(magnitudes.flat_map(|x| [x, -x]).map(|x| Scalar::from_f64(dtype, x)));
        values.extend([Scalar::highest(dtype).bits() + 1, u64::MAX].map(|nan| Scalar::from_bits(dtype, nan)));
    } else {
        let magnitudes = [0, 1, 2, 3, 7, top, top + 1, 32, 64, 255, 256, 65520, (1 << 24) + 1];
        values.extend(magnitudes.iter().flat_map(|&x| [x, -x]).map(|x| Scalar::from_i128(dtype, x.into())));
    }
    values
}

/// A column for each type: every combination of special values in the last two, then about `count` random
/// rows. The length is a multiple of 16.
pub fn operands(dtypes: &[DType], count: usize) -> Vec<Vec<Scalar>> {
    let mut random = Random(1);
    let mut columns: Vec<Vec<Scalar>> = dtypes.iter().map(|&dtype| special_values(dtype)).collect();
    if let [.., first, second] = &mut columns[..] {
        (*first, *second) = first.iter().flat_map(|&a| second.iter().map(move |&b| (a, b))).unzip();
    }
    let length = (columns[dtypes.len() - 1].len() + count).next_multiple_of(16);
    for (column, &dtype) in columns.iter_mut().zip(dtypes) {
        column.resize_with(length, || random.scalar(dtype));
    }
    columns
}

/// Operands for an operator on floats: all that there are for a function of one 16-bit float.
pub fn float_operands(op: MapOp, dtype: DType, count: usize) -> Vec<Vec<Scalar>> {
    if op.arity() == 1 && dtype.bytes() == 2 {
        return vec![(0..1 << 16).map(|bits| Scalar::from_bits(dtype, bits)).collect()];
    }
    let mut columns = operands(&vec![dtype; op.arity()], count);
    if let (MapOp::Pow, [bases, exponents]) = (op, &mut columns[..]) {
        // Most random pairs overflow, so half of the powers are spread over the range instead.
        let (mut random, range) = (Random(2), Scalar::from_bits(dtype, 1).to_f64().ln());
        for (base, exponent) in bases.iter().zip(exponents).rev().take(count / 2) {
            let power = random.within(range) / base.to_f64().abs().ln();
            *exponent = Scalar::from_f64(dtype, if base.to_f64() < 0.0 { power.round() } else { power });
        }
    }
    columns
}

/// How far `actual` is from the operator's result in f64, in units of that result's last place in the type.
fn error_ulp(op: MapOp, operands: &[Scalar], actual: Scalar) -> f64 {
    let dtype = actual.dtype();
    let exact = op.apply(&operands.iter().map(|x| x.cast(DType::F64)).collect::<Vec<_>>()).to_f64();
    let (actual, infinity) = (actual.to_f64(), Scalar::highest(dtype).bits());
    let value = |bits: u64| Scalar::from_bits(dtype, bits).to_f64();
    let is_special = |x: f64| x == 0.0 || !x.is_finite();
    let must_be_exact = operands.iter().any(|x| is_special(x.to_f64())) || (exact == 0.0 && op == MapOp::Log);
    if actual.is_nan()
        || exact.is_nan()
        || actual.is_sign_negative() != exact.is_sign_negative()
        || must_be_exact
    {
        let is_right = Scalar::from_f64(dtype, exact).to_f64().to_bits() == actual.to_bits();
        return if is_right || (actual.is_nan() && exact.is_nan()) { 0.0 } else { f64::INFINITY };
    }
    let nearest = Scalar::from_f64(dtype, exact.abs()).bits();
    let below = (nearest - u64::from(value(nearest) > exact.abs())).min(infinity - 2);
    let unit = value(below + 1) - value(below);
    // Infinity counts as the number after the greatest.
    let position =
        |x: f64| ((x.abs() - value(below)) / unit).min((value(infinity - 1) - value(below)) / unit + 1.0);
    (position(actual) - position(exact)).abs()
}

/// Panics unless each result is what `op` gives for its row, to within the operator's limit. Gives the
/// greatest error in ULP. Every NaN counts as the same.
pub fn check(op: MapOp, columns: &[Vec<Scalar>], results: &[Scalar], is_gpu: bool) -> f64 {
    assert_eq!(results.len(), columns[0].len());
    let limits = LIMITS.iter().find(|(inexact, _)| *inexact == op).map(|(_, limits)| limits);
    let limit = match results[0].dtype() {
        DType::F16 | DType::BF16 => limits.map(|_| 1.0),
        DType::F32 => limits.map(|limits| limits[usize::from(is_gpu)]),
        DType::F64 => limits.map(|limits| limits[2]),
        _ => None,
    };
    let check_row = |(row, &actual): (usize, &Scalar)| {
        let operands: Vec<Scalar> = columns.iter().map(|column| column[row]).collect();
        let is_nan = |x: Scalar| x.to_f64().is_nan();
        let error = match limit {
            Some(_) => error_ulp(op, &operands, actual),
            None if actual == op.apply(&operands) || (is_nan(actual) && is_nan(op.apply(&operands))) => 0.0,
            None => f64::INFINITY,
        };
        assert!(
            error <= limit.unwrap_or(0.0),
            "{op:?} of {} {} gave {actual}, not {} ({error:.2} ULP)",
            operands[0].dtype(),
            wavefuse_ir::comma_separated(&operands),
            op.apply(&operands),
        );
        error
    };
    results.iter().enumerate().map(check_row).fold(0.0, f64::max)
}
