//! The list of element-wise functions, from which each front end takes its names.

/// Hands the macro `$then` every element-wise function, as `Variant name(operands after the first);`.
#[macro_export]
macro_rules! with_functions {
    ($then:ident) => {
        $then! {
            /// `x + y`. Integers wrap.
            Add add(y);
            /// `x - y`.
            Subtract subtract(y);
            /// `x * y`.
            Multiply multiply(y);
            /// `x / y`. Integers are cut towards zero, and give 0 for a divisor of 0.
            Divide divide(y);
            /// `x * y + z`, rounded once: the fused multiply-add. Integers wrap.
            Fma fma(y, z);
            /// `x % y`, with the sign of `x`.
            Rem rem(y);
            /// The quotient, rounded down.
            FloorDivide floor_divide(y);
            /// The remainder of `floor_divide`, with the sign of `y`.
            Modulo modulo(y);
            /// `x` to the power `y`.
            Pow pow(y);
            /// The smaller of the two; NaN if either is.
            Minimum minimum(y);
            /// The greater of the two; NaN if either is.
            Maximum maximum(y);
            /// `x`, raised to `low` and then lowered to `high`.
            Clamp clamp(low, high);
            /// `-x`.
            Negative negative();
            /// The magnitude.
            Abs abs();
            /// -1, 0 or 1; NaN for NaN.
            Sign sign();
            /// The magnitude of `x` with the sign of `y`. A NaN counts as positive.
            CopySign copysign(y);
            /// `x * x`.
            Square square();
            /// `1 / x`.
            Reciprocal reciprocal();
            /// Rounds down.
            Floor floor();
            /// Rounds up.
            Ceil ceil();
            /// Rounds towards zero.
            Trunc trunc();
            /// Rounds to the nearest integer; halves go to the even one.
            Round round();
            /// The square root.
            Sqrt sqrt();
            /// `1 / sqrt(x)`.
            Rsqrt rsqrt();
            /// e to the power `x`.
            Exp exp();
            /// 2 to the power `x`.
            Exp2 exp2();
            /// `exp(x) - 1`, accurate near 0.
            Expm1 expm1();
            /// The natural logarithm.
            Log log();
            /// The logarithm to base 2.
            Log2 log2();
            /// The logarithm to base 10.
            Log10 log10();
            /// `log(1 + x)`, accurate near 0.
            Log1p log1p();
            /// The sine.
            Sin sin();
            /// The cosine.
            Cos cos();
            /// The tangent.
            Tan tan();
            /// The inverse sine.
            Asin asin();
            /// The inverse cosine.
            Acos acos();
            /// The inverse tangent.
            Atan atan();
            /// The angle whose tangent is `x / y`, in the quadrant that their signs give.
            Atan2 atan2(y);
            /// The hyperbolic sine.
            Sinh sinh();
            /// The hyperbolic cosine.
            Cosh cosh();
            /// The hyperbolic tangent.
            Tanh tanh();
            /// The inverse hyperbolic sine.
            Asinh asinh();
            /// The inverse hyperbolic cosine.
            Acosh acosh();
            /// The inverse hyperbolic tangent.
            Atanh atanh();
            /// The error function.
            Erf erf();
            /// `maximum(x, 0)`.
            Relu relu();
            /// `1 / (1 + exp(-x))`.
            Sigmoid sigmoid();
            /// `x * sigmoid(x)`.
            Silu silu();
            /// `log(1 + exp(x))`, without overflow.
            Softplus softplus();
            /// `x` times the normal distribution function of `x`.
            Gelu gelu();
            /// The approximation of `gelu` by `tanh`.
            GeluTanh gelu_tanh();
            /// Whether `x` is NaN.
            IsNan is_nan();
            /// Whether `x` is an infinity.
            IsInf is_inf();
            /// Whether `x` is neither NaN nor an infinity.
            IsFinite is_finite();
            /// `x == y`.
            Equal equal(y);
            /// `x != y`.
            NotEqual not_equal(y);
            /// `x < y`.
            Less less(y);
            /// `x <= y`.
            LessEqual less_equal(y);
            /// `x > y`.
            Greater greater(y);
            /// `x >= y`.
            GreaterEqual greater_equal(y);
            /// `!x`, on bools or on each bit.
            Invert invert();
            /// `x & y`.
            And and(y);
            /// `x | y`.
            Or or(y);
            /// `x ^ y`.
            Xor xor(y);
            /// `x << y`.
            ShiftLeft shift_left(y);
            /// `x >> y`, which keeps the sign of a signed type.
            ShiftRight shift_right(y);
            /// `yes` where `x` is true, else `no`.
            Select select(yes, no);
        }
    };
}

macro_rules! define {
    ($($(#[$doc:meta])* $variant:ident $name:ident($($operand:ident),*);)*) => {
        /// An element-wise function of `x` and, for some, more operands.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Function {
            $($(#[$doc])* $variant),*
        }

        impl Function {
            /// Every function.
            pub const ALL: &[Function] = &[$(Function::$variant),*];

            /// The name in the graph language.
            pub fn name(self) -> &'static str {
                match self {
                    $(Function::$variant => stringify!($name)),*
                }
            }

            /// The names of the operands.
            pub fn operands(self) -> &'static [&'static str] {
                match self {
                    $(Function::$variant => &["x", $(stringify!($operand)),*]),*
                }
            }
        }
    };
}
with_functions!(define);
