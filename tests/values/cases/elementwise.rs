//! Every element-wise operator on every type, and the shapes that a map can have.

use wavefuse::DType::{self, *};
use wavefuse_ir::comma_separated;

use super::{FLOATS, INTEGERS, LENGTHS};
use crate::harness::{Data, Rig};

/// Room for every pair of special values, and as many random ones.
const PAIR: &str = "x: T[1201], y: T[1201]";

pub fn float_operators(on: &Rig) {
    let body =
        "(x + y, x - y, x * y, x / y, x % y, minimum(x, y), maximum(x, y), select(x < y, x, -y), -x, abs(x),
                 floor(x), ceil(x), trunc(x), round(x), sqrt(x), x == y, x != y, x < y, x <= y, x * y + x)";
    on.case(PAIR, body).of(FLOATS).data(Data::Special).check();
}

pub fn fused_multiply_add(on: &Rig) {
    let body = "(fma(x, y, x.flip()), fma(x, y, -(x * y)), fma(x, -1, 0), fma(x, 0, y), fma(3, y, -0.0), fma(x[7], y[9], x[30]))";
    on.case(PAIR, body).of(FLOATS).data(Data::Special).check();
    on.case(PAIR, "fma(x, y, x.flip())").of(&[I8, U16, I64]).data(Data::Special).check();
    // The product is halfway between two floats, and the addend is too small to show in any wider sum.
    for (dtype, digits, tiny) in [(F16, 11, 6e-8), (BF16, 8, 1e-30), (F32, 24, 1e-30), (F64, 53, 1e-300)] {
        let top = 2_f64.powi(digits);
        let case = on.case("x: T[2], z: T[2]", "fma(x, 3, z)").of(&[dtype]);
        let case = case.given("x", &[top / 2.0 + 1.0]).given("z", &[-tiny, tiny]);
        case.gives(&[top * 1.5 + 2.0, top * 1.5 + 4.0]).check();
    }
}

/// Back ends rewrite what has a constant operand, or a negation or select next to it.
pub fn constant_operands(on: &Rig) {
    let floats = "((0 - x) * y, (-y + 0) * x, (x * -1 + 0) * 3, minimum(0 - x, y), x * 0 + y, x / -1, x * 2, x / 3, 1 / x,
                   1 / sqrt(y), maximum(x, 0), minimum(x, -0.0), clamp(x, 0, 1), clamp(y, -1, 3), maximum(x, nan),
                   select(x < 0, -x, x), select(x < y, x, y), select(x <= 0, 0, x), x - floor(x), -(x - y), -(y * y),
                   minimum(minimum(x, y), 2), (x + 2048) - 2048)";
    on.case(PAIR, floats).of(FLOATS).data(Data::Special).check();
    let integers = "(x / 3, x % 10, x / 64, x % 64, x * 3, x << 7, x >> 7, (x >> 2) & 7, (x << 3) | (y >> 5), x * y + 100,
                     clamp(x, 1, 100), abs(x - y), maximum(maximum(x, y), 5), (x < 0) as T, x as f32 as T, x ** 2)";
    on.case(PAIR, integers).of(&[I8, U16, I32, U32, I64]).data(Data::Special).check();
    // With no axes these are the same in every lane, and take the scalar unit's instructions.
    let uniform = "(0 - x) * y + (x * y).cast(f16).cast(T) + minimum(x, y) + (x as i32) as T";
    on.case("x: T[n], y: T[n]", &format!("let (x, y) = (x[n - 1], y[n - 1]); {uniform}"))
        .of(&[F16, F32])
        .data(Data::Special)
        .symbolic((1..577).step_by(7).map(|n| [n]))
        .check();
}

/// NVIDIA's assembler takes a choice between ±1 and -0 for a cast of the condition.
pub fn chosen_zeros(on: &Rig) {
    let choices = [
        "-(c as T)",
        "let y = c as T; concat([y, -y, y * -1])",
        "let y = (x < 0) as T; concat([y + x, -y, y * -0.0])",
        "select(x < 0, 1 as T, -0.0 as T)",
        "select(x < 0, -0.0 as T, -1 as T)",
        "select(c, select(x < 0, 1 as T, -0.0 as T), -1 as T)",
        "-sign(x)",
        "pad(ones(n, T), [(1, 2)], -0.0)",
        "(select(x < 0, 0x3f800000 as u32, 0x80000000 as u32), select(c, 0xbf800000 as u32, 0x80000000 as u32))",
    ];
    for body in choices {
        on.case("c: bool[n], x: T[n]", body).of(&[BF16, F32]).fixed([[5], [64]]).check();
    }
}

pub fn math_functions(on: &Rig) {
    // The first part of each input is special, and the rest is brought to the range where the functions turn.
    let body = "let x = concat([x, u * 5]);
                let y = concat([y, u.flip() * 3]);
                (rsqrt(x), exp(x), expm1(x), log(x), log1p(x), sin(x), cos(x), atan(x), tanh(x), erf(x), x ** y)";
    let spread = Vec::from_iter((0..301).map(|step| f64::from(step - 150) / 73.0));
    on.case(&format!("{PAIR}, u: T[301]"), body).of(FLOATS).data(Data::Special).given("u", &spread).check();
}

/// These are made of the operators above, so one type shows that they are put together as in the reference.
pub fn library_functions(on: &Rig) {
    let exact = "(floor_divide(x, y), modulo(x, y), clamp(x, -1, y), sign(x), square(x), relu(x), x > y, x >= y, x ** 3)";
    on.case(PAIR, exact).of(&[F32, I16]).data(Data::Special).check();
    let tests = "(copysign(x, y), reciprocal(x), is_nan(x), is_inf(x), is_finite(x), x ** -2)";
    on.case(PAIR, tests).of(&[BF16]).data(Data::Special).check();
    let smooth =
        "(exp2(x), log2(x), log10(x), tan(x), asin(x), acos(x), atan2(x, y), sinh(x), cosh(x), asinh(x),
                   acosh(x), atanh(x), sigmoid(x), silu(x), softplus(x), gelu(x), gelu_tanh(x))";
    on.case(PAIR, smooth).data(Data::Sprinkled).check();
    // Powers of two, a subnormal one among them, and the numbers just above.
    let beside_powers = [8.0, 8.000001, 1048576.0, 1048577.0, 2_f64.powi(-140), 2_f64.powi(127)];
    let rounded_up = on.case("x: f32[6]", "ceil(log2(x))").given("x", &beside_powers);
    rounded_up.gives(&[3.0, 4.0, 20.0, 21.0, -140.0, 127.0]).check();
}

pub fn integer_operators(on: &Rig) {
    let body = "(x + y, x - y, x * y, x / y, x % y, x ** y, minimum(x, y), maximum(x, y), x & y, x | y, x ^ y, x << y,
                 x >> y, -x, abs(x), !x, x == y, x != y, x < y, x <= y, x / 7, x % 4, (x + y) / 2, (x * y) >> 1)";
    on.case(PAIR, body).of(INTEGERS).data(Data::Special).check();
    let body = "(x & y, x | y, x ^ y, !x, x == y, x != y, x < y, x <= y, minimum(x, y), maximum(x, y), select(x, y, !y))";
    on.case(PAIR, body).of(&[Bool]).data(Data::Special).check();
}

/// LLVM would take each of these for a dot product of bytes.
pub fn multiplications_of_bytes(on: &Rig) {
    let body = "let (p, q) = (a as i32 * b as i32, c as i32 * d as i32); p + OPERATOR";
    for (operator, right) in
        [("(q ^ e)", 23.0), ("(q - e)", 21.0), ("minimum(q, e)", 11.0), ("(q >> e)", 6.0)]
    {
        // A stride keeps the bytes apart, and in the lanes' own registers.
        let strided = "let (a, b, c, d) = (x[.., 0], x[.., 2], x[.., 4], x[.., 6]);";
        let case =
            on.case("x: T[n, 7], e: i32[n]", &(strided.to_owned() + &body.replace("OPERATOR", operator)));
        let case = case.given("x", &[2., 0., 3., 0., 4., 0., 5.]).given("e", &[5.0]);
        case.of(&[I8, U8]).fixed([[3]]).gives(&[right; 3]).check();
    }
    let column = on.case("a: i8[10, 63], b: i8[63]", "a @ b").given("a", &[1.0]).given("b", &[2.0]);
    column.gives(&[126.0; 10]).check();
}

/// LLVM would multiply these in 24 bits, and yet by all 32.
pub fn multiplications_of_24_bits(on: &Rig) {
    for body in ["(x & 16777215) * 12 + y", "x % 3 * 12 + y", "(x << 40 >> 40) * 12 + y"] {
        on.case("x: T[67], y: T[67]", body).of(&[U64, I64]).check();
    }
    let case = on.case("x: u64[3], y: u64[3]", "(x & 16777215) * 12 + y").given("x", &[16777218.0]);
    case.given("y", &[1.0]).gives(&[25.0; 3]).check();
    on.case("i: u64[3, 3], x: f32[3, 3], j: i16[3]", "gather(x[i % 3], j % 3, 2)").check();
}

/// A quotient by way of one f32 reciprocal would be one too large for these.
pub fn quotients_of_24_bits(on: &Rig) {
    let body = "let a = x & 16777215; let b = y & 65535; (a / b, a % b, a / 3, a % 3)";
    let case = on.case("x: T[64], y: T[64]", body).of(&[U32, I32, U64, I64]);
    let case = case.given("x", &[16777214.0]).given("y", &[3.0]);
    case.gives(&[5592404.0; 64]).gives(&[2.0; 64]).gives(&[5592404.0; 64]).gives(&[2.0; 64]).check();
}

/// Bytes that are copies of a sign, among others that are only moved.
pub fn bytes_of_signs(on: &Rig) {
    let outputs = [
        "((a >> 8) & 65280) | (a & -16777216) | ((a >> 24) & 255) | ((a >> 16) & 16711680)",
        "(((c as i32 >> 8) as u32 & 255) << 24) | ((a as u32 & 65535) << 8) | ((c as i32 >> 16) as u32 & 255)",
        "(h >> 8) as u16 as u32 + 5",
        "(c as i16 as u16 as u32 + 5, (h / 256) as u16 as u32 + 5, (h >> 8) as u16 as f32)",
        "(c as u32 & 65535) / (a as u8 as u32)",
        "(h >> 8, (a >> 24) as i16, c as i16)",
    ];
    for body in outputs {
        on.case("a: i32[1024], c: i8[1024], h: i16[1024]", body).check();
    }
}

/// A number that is neither below nor above a constant may be NaN.
pub fn neither_below_nor_above(on: &Rig) {
    let case = on.case("x: T[2], y: T[2]", "select((x < 3) | (x > 3), y, 3)").of(&[F16, F32, F64]);
    case.given("x", &[f64::NAN, 1.0]).given("y", &[7.0]).gives(&[3.0, 7.0]).check();
    let case = on.case("x: T[1024], y: T[1024]", "select((x < 3) | (x > 3), y, 3)").of(&[F16, F32]);
    case.data(Data::Special).check();
}

pub fn casts(on: &Rig) {
    let body = format!("({})", comma_separated(DType::ALL.iter().map(|dtype| format!("x as {dtype}"))));
    on.case("x: T[1201]", &body).of(DType::ALL).data(Data::Special).check();
}

pub fn map_sizes(on: &Rig) {
    let case = || on.case("x: T[n], y: T[n]", "x * y + iota(n) as T");
    case().of(&[I8, F16, F32, F64]).symbolic(LENGTHS.map(|n| [n])).check();
    case().of(&[BF16]).fixed([[0], [1], [7], [8], [9], [257], [8192], [8193]]).check();
    // From this size on a lane takes several vectors.
    on.case("x: u8[n]", "x + 1").fixed([[(1 << 21) + 37]]).check();
}

pub fn broadcasting(on: &Rig) {
    let parameters = "x: T[m, n], row: T[n], column: T[m, 1], one: T, mask: bool[2, 1, n]";
    on.case(parameters, "(x * row + column / one, select(mask, column - row, 2))")
        .of(&[F16, I32])
        .symbolic([[0, 3], [3, 0], [1, 1], [1, 65], [65, 1], [5, 7], [4, 8], [33, 129], [3, 1028]])
        .fixed([[3, 1], [7, 9], [16, 24]])
        .check();
    on.case("a: f32[3, 1, 5, 1], b: f32[4, 1, 7], c: i8[5, 7]", "(a + b * c as f32, a.mT < 0.5)").check();
}
