//! What each element-wise function is made of.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_E, PI};

use super::formula::{Operand, Tracer};
use super::{Built, Function};
use crate::{Builder, DType, MapOp, NodeId};

/// Powers up to this one are multiplied out, which takes far fewer instructions than `pow`.
const MAX_MULTIPLIED_POWER: f64 = 8.0;
/// From here on, `x * x + 1` is `x * x` in every type.
const HUGE: f64 = (1 << 28) as f64;

/// A function of fewer than three operands sees its last one repeated.
type Formula = for<'a> fn([Tracer<'a>; 3]) -> Tracer<'a>;

enum Definition {
    Primitive(MapOp),
    /// Takes the types that the binary or unary operator takes, and works in them.
    Like(MapOp, Formula),
    /// Takes floats, and rounds once.
    Floats(Formula),
    /// The same, for `numerator / (1 + exp(exponent))`. It gives the numerator and the exponent.
    Logistic(for<'a> fn(Tracer<'a>) -> [Tracer<'a>; 2]),
}

impl Builder {
    /// An element-wise function of operands that broadcast together.
    pub fn function(&mut self, function: Function, operands: &[NodeId]) -> Built {
        let (name, arity) = (function.name(), function.operands().len());
        if operands.len() != arity {
            return Err(self.refusal(name, format!("{arity} operands"), operands));
        }
        let dtypes: Vec<DType> = operands.iter().map(|&operand| self.ty(operand).dtype).collect();
        let definition = definition(function);
        match definition {
            Definition::Primitive(op) => op.result_dtype(&dtypes),
            _ if dtypes.iter().any(|&dtype| dtype != dtypes[0]) => Err("operands of one type"),
            Definition::Like(op, _) => op.result_dtype(&vec![dtypes[0]; op.arity()]),
            Definition::Floats(_) | Definition::Logistic(_) => MapOp::Exp.result_dtype(&dtypes[..1]),
        }
        .map_err(|expected| self.refusal(name, expected, operands))?;

        let operands = self.broadcast_together(name, operands)?;
        let padded = [0, 1, 2].map(|position| operands[position.min(arity - 1)]);
        match definition {
            Definition::Primitive(op) => self.map(op, &operands),
            Definition::Like(_, formula) => self.formula(padded, formula),
            Definition::Floats(formula) => self.float_formula(name, padded, formula),
            Definition::Logistic(parts) => {
                self.float_formula(name, padded, |[x, ..]| logistic(parts(x), dtypes[0]))
            }
        }
    }

    /// Converts each element as [`crate::Scalar::cast`] does.
    pub fn cast(&mut self, x: NodeId, dtype: DType) -> Built {
        self.map(MapOp::Cast(dtype), &[x])
    }
}

fn definition(function: Function) -> Definition {
    use Definition::*;
    use Function::*;
    match function {
        Add => Primitive(MapOp::Add),
        Subtract => Primitive(MapOp::Sub),
        Multiply => Primitive(MapOp::Mul),
        Divide => Primitive(MapOp::Div),
        Fma => Primitive(MapOp::Fma),
        Rem => Primitive(MapOp::Rem),
        Minimum => Primitive(MapOp::Min),
        Maximum => Primitive(MapOp::Max),
        Negative => Primitive(MapOp::Neg),
        Abs => Primitive(MapOp::Abs),
        Floor => Primitive(MapOp::Floor),
        Ceil => Primitive(MapOp::Ceil),
        Trunc => Primitive(MapOp::Trunc),
        Round => Primitive(MapOp::Round),
        Sqrt => Primitive(MapOp::Sqrt),
        Rsqrt => Primitive(MapOp::Rsqrt),
        Exp => Primitive(MapOp::Exp),
        Expm1 => Primitive(MapOp::Expm1),
        Log => Primitive(MapOp::Log),
        Log1p => Primitive(MapOp::Log1p),
        Sin => Primitive(MapOp::Sin),
        Cos => Primitive(MapOp::Cos),
        Atan => Primitive(MapOp::Atan),
        Tanh => Primitive(MapOp::Tanh),
        Erf => Primitive(MapOp::Erf),
        Equal => Primitive(MapOp::Equal),
        NotEqual => Primitive(MapOp::NotEqual),
        Less => Primitive(MapOp::Less),
        LessEqual => Primitive(MapOp::LessEqual),
        Invert => Primitive(MapOp::Not),
        And => Primitive(MapOp::And),
        Or => Primitive(MapOp::Or),
        Xor => Primitive(MapOp::Xor),
        ShiftLeft => Primitive(MapOp::ShiftLeft),
        ShiftRight => Primitive(MapOp::ShiftRight),
        Select => Primitive(MapOp::Select),

        Greater => Like(MapOp::Less, |[x, y, _]| y.less(x)),
        GreaterEqual => Like(MapOp::Less, |[x, y, _]| y.less_equal(x)),
        Clamp => Like(MapOp::Max, |[x, low, high]| x.max(low).min(high)),
        FloorDivide => Like(MapOp::Div, |[x, y, _]| floor_divide(x, y)),
        Modulo => Like(MapOp::Rem, |[x, y, _]| modulo(x, y)),
        Pow => Like(MapOp::Pow, |[x, y, _]| pow(x, y)),
        Sign => Like(MapOp::Abs, |[x, ..]| sign(x)),
        Square => Like(MapOp::Mul, |[x, ..]| x * x),
        Relu => Like(MapOp::Abs, |[x, ..]| x.max(0.0)),
        Reciprocal => Like(MapOp::Exp, |[x, ..]| 1.0 / x),
        IsNan => Like(MapOp::Equal, |[x, ..]| x.not_equal(x)),
        IsInf => Like(MapOp::Exp, |[x, ..]| x.abs().equal(f64::INFINITY)),
        IsFinite => Like(MapOp::Exp, |[x, ..]| x.abs().less(f64::INFINITY)),

        CopySign => Floats(|[x, y, _]| with_sign_of(x.abs(), y)),
        Exp2 => Floats(|[x, ..]| 2.0.beside(x).pow(x)),
        Log2 => Floats(|[x, ..]| logarithm(x, 2.0, LOG2_E)),
        Log10 => Floats(|[x, ..]| logarithm(x, 10.0, LOG10_E)),
        Tan => Floats(|[x, ..]| x.sin() / x.cos()),
        Asin => Floats(|[x, ..]| (x / ((1.0 - x) * (1.0 + x)).sqrt()).atan()),
        Acos => Floats(|[x, ..]| 2.0 * ((1.0 - x) / (1.0 + x)).sqrt().atan()),
        Atan2 => Floats(|[rise, run, _]| atan2(rise, run)),
        Sinh => Floats(|[x, ..]| x.tanh() * cosh(x)),
        Cosh => Floats(|[x, ..]| cosh(x)),
        Asinh => Floats(|[x, ..]| {
            let excess = x * x / (1.0 + (1.0 + x * x).sqrt());
            with_sign_of(inverse_hyperbolic(x.abs(), x.abs() + excess), x)
        }),
        Acosh => Floats(|[x, ..]| inverse_hyperbolic(x, (x - 1.0) + (x - 1.0).sqrt() * (x + 1.0).sqrt())),
        Atanh => Floats(|[x, ..]| 0.5 * (x.log1p() - (-x).log1p())),
        Sigmoid => Logistic(|x| [1.0.beside(x), -x]),
        Silu => Logistic(|x| [x, -x]),
        Softplus => Floats(|[x, ..]| x.max(0.0) + (-x.abs()).exp().log1p()),
        Gelu => Floats(|[x, ..]| 0.5 * x * (1.0 + (x * FRAC_1_SQRT_2).erf())),
        // (1 + tanh(u)) / 2 is sigmoid(2 * u), which is cheaper and does not cancel.
        GeluTanh => Logistic(|x| {
            let scale = -2.0 * (2.0 / PI).sqrt();
            [x, x * (scale + 0.044715 * scale * (x * x))]
        }),
    }
}

/// `numerator / (1 + exp(exponent))`, for a result of this type.
fn logistic<'a>([numerator, exponent]: [Tracer<'a>; 2], dtype: DType) -> Tracer<'a> {
    let divisor = 1.0 + exponent.exp();
    if dtype == dtype.widened() {
        return numerator / divisor;
    }
    // A GPU takes ten instructions to divide, and one for this root, whose error is far below a 16-bit float's last place.
    let root = divisor.rsqrt();
    numerator * root * root
}

fn sign(x: Tracer<'_>) -> Tracer<'_> {
    x.unless(0.0.beside(x).less(x), 1.0).unless(x.less(0.0), -1.0)
}

/// True for `-0` too, whose reciprocal shows its sign.
fn has_minus_sign(x: Tracer<'_>) -> Tracer<'_> {
    x.less(0.0) | (1.0 / x).less(0.0)
}

fn with_sign_of<'a>(magnitude: Tracer<'a>, x: Tracer<'a>) -> Tracer<'a> {
    magnitude.unless(has_minus_sign(x), -magnitude)
}

/// Whether the quotient that is cut towards zero lies above the true one.
fn was_cut_upwards<'a>(x: Tracer<'a>, y: Tracer<'a>) -> Tracer<'a> {
    (x % y).not_equal(0.0) & (x % y).less(0.0).not_equal(y.less(0.0))
}

fn modulo<'a>(x: Tracer<'a>, y: Tracer<'a>) -> Tracer<'a> {
    let remainder = (x % y).unless(was_cut_upwards(x, y), x % y + y);
    if x.ty().dtype.is_float() { remainder.abs().unless(y.less(0.0), -remainder.abs()) } else { remainder }
}

fn floor_divide<'a>(x: Tracer<'a>, y: Tracer<'a>) -> Tracer<'a> {
    let dtype = x.ty().dtype;
    if !dtype.is_float() {
        return (x / y).unless(was_cut_upwards(x, y), x / y - 1.0);
    }
    // Flooring `x / y` would be wrong where that rounds up to an integer.
    let (x, y) = (x.widened(), y.widened());
    let cut = ((x - x % y) / y).round();
    let floored = cut.unless(was_cut_upwards(x, y), cut - 1.0);
    with_sign_of(floored.abs(), x / y).unless(y.equal(0.0), x / y).cast(dtype)
}

fn pow<'a>(x: Tracer<'a>, y: Tracer<'a>) -> Tracer<'a> {
    fn multiplied(x: Tracer<'_>, power: u32) -> Tracer<'_> {
        match power {
            0 => 1.0.beside(x),
            1 => x,
            _ => multiplied(x, power / 2) * multiplied(x, power.div_ceil(2)),
        }
    }
    let dtype = x.ty().dtype;
    let is_small = |power: &f64| power.fract() == 0.0 && power.abs() <= MAX_MULTIPLIED_POWER;
    match y.uniform().map(|power| power.to_f64()).filter(is_small) {
        Some(power @ 0.0..=2.0) => multiplied(x, power as u32),
        Some(power @ 0.0..) if !dtype.is_float() => multiplied(x.widened(), power as u32).cast(dtype),
        // A cube is two multiplications in PyTorch and onnxruntime too.
        Some(3.0) => multiplied(x.widened(), 3).cast(dtype),
        Some(-1.0) if dtype.is_float() => 1.0 / x,
        // The roundings of more steps would add up, unless there is a wider type to take them in.
        Some(power) if dtype.is_float() && dtype != DType::F64 => {
            let x = x.cast(if dtype == DType::F32 { DType::F64 } else { DType::F32 });
            // With the reciprocal first, no step overflows unless the result does.
            multiplied(if power < 0.0 { 1.0 / x } else { x }, power.abs() as u32).cast(dtype)
        }
        _ => x.pow(y),
    }
}

/// The logarithm to a base, as the nearest whole number plus what is left. So a power of the base gives exactly
/// its exponent, and the numbers beside it round as they should, which `floor` and `ceil` of the result show.
fn logarithm(x: Tracer<'_>, base: f64, log_of_e: f64) -> Tracer<'_> {
    let [least, greatest] = match x.ty().dtype {
        DType::F64 => [f64::MIN_POSITIVE, f64::MAX],
        _ => [f32::MIN_POSITIVE, f32::MAX].map(f64::from),
    };
    // The division keeps the logarithm of the greatest number from rounding up to a power that overflows.
    let greatest_exponent = (greatest / 1.5).log(base).floor();
    let estimate = x.log() * log_of_e;
    let whole = estimate.round().min(greatest_exponent);
    let power = base.beside(x).pow(whole);
    // Among subnormal numbers, only the powers of two are exact enough to measure from.
    let is_too_small = if base == 2.0 { power.equal(0.0) } else { power.less(least) };
    (whole + ((x - power) / power).log1p() * log_of_e).unless(is_too_small, estimate)
}

fn atan2<'a>(rise: Tracer<'a>, run: Tracer<'a>) -> Tracer<'a> {
    // Two zeros have the slope 0, and two infinities 1.
    let slope = (rise.abs() / run.abs()).unless(rise.abs().equal(run.abs()), sign(run.abs()));
    with_sign_of(slope.atan().unless(has_minus_sign(run), PI - slope.atan()), rise)
}

fn cosh(x: Tracer<'_>) -> Tracer<'_> {
    // `exp(x)` itself overflows a little before the result does.
    let root = (0.5 * x.abs()).exp();
    let half = 0.5 * root * root;
    half + 0.25 / half
}

/// `log1p(excess)`, where that tends to `log(2 * x)` and `excess` may overflow.
fn inverse_hyperbolic<'a>(x: Tracer<'a>, excess: Tracer<'a>) -> Tracer<'a> {
    excess.log1p().unless(HUGE.beside(x).less(x), x.log() + LN_2)
}
