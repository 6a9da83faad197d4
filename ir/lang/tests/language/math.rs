//! Element-wise functions, casts and literals.

use wavefuse_ir::interpret::interpret;
use wavefuse_ir::{DType, Scalar, Tensor};

use crate::{assert_values, graph, mistake, run};

const SAMPLES: &[f64] =
    &[0.0, 1e-20, 1e-4, 0.3, 0.999, 1.0, 1.001, 2.0, 7.5, 20.0, 89.0, 1e9, 3e38, f64::INFINITY, f64::NAN];

/// Holds `expression` to `expected` on every pair of samples of either sign, within a few roundings.
fn assert_close(expression: &str, expected: fn(f64, f64) -> f64) {
    let signed: Vec<f64> = SAMPLES.iter().flat_map(|&sample| [sample, -sample]).collect();
    for (dtype, tolerance) in [(DType::F64, 2e-14), (DType::F32, 6e-7), (DType::F16, 1e-3)] {
        let x = Tensor::new(&[signed.len()], &signed).unwrap().cast(dtype).unwrap();
        let text = format!("pub fn f(y: {dtype}[n]) {{ let x = y[.., None].broadcast(n, n); {expression} }}");
        let found = interpret(&graph(&text), &[x.view()]).unwrap().remove(0);
        for position in 0..found.len() {
            let [x, y] = [position / signed.len(), position % signed.len()].map(|at| x.get(at).to_f64());
            let (found, expected) =
                (found.get(position).to_f64(), Scalar::from_f64(dtype, expected(x, y)).to_f64());
            let is_right = match expected {
                _ if expected.is_nan() => found.is_nan(),
                _ if expected.is_infinite() || x == 0.0 => found.total_cmp(&expected).is_eq(),
                _ => {
                    (found - expected).abs()
                        <= tolerance * expected.abs() + f64::from(f32::MIN_POSITIVE) * 1e2
                }
            };
            assert!(is_right, "{expression} in {dtype} at x = {x}, y = {y} is {found}, not {expected}");
        }
    }
}

#[test]
fn composite_functions_agree_with_the_standard_library() {
    assert_close("tan(x)", |x, _| x.tan());
    assert_close("asin(x)", |x, _| x.asin());
    assert_close("acos(x)", |x, _| x.acos());
    assert_close("atan2(x, y)", f64::atan2);
    assert_close("sinh(x)", |x, _| x.sinh());
    assert_close("cosh(x)", |x, _| x.cosh());
    assert_close("asinh(x)", |x, _| x.asinh());
    assert_close("acosh(x)", |x, _| x.acosh());
    assert_close("atanh(x)", |x, _| x.atanh());
    assert_close("exp2(x)", |x, _| x.exp2());
    assert_close("log2(x)", |x, _| x.log2());
    assert_close("log10(x)", |x, _| x.log10());
    assert_close("sigmoid(x)", |x, _| 1.0 / (1.0 + (-x).exp()));
    assert_close("silu(x)", |x, _| x / (1.0 + (-x).exp()));
    assert_close("softplus(x)", |x, _| if x > 50.0 { x } else { x.exp().ln_1p() });
    assert_close("copysign(x, y)", |x, y| x.copysign(if y.is_nan() { 1.0 } else { y }));
}

#[test]
fn a_logarithm_beside_a_power_of_its_base_is_rounded_to_the_nearest() {
    let logarithms = |function: &str, x: &[f32]| {
        let graph = graph(&format!("pub fn f(x: f32[n]) {{ {function}(x) }}"));
        let found = interpret(&graph, &[Tensor::new(&[x.len()], x).unwrap().view()]).unwrap().remove(0);
        found.as_slice::<f32>().unwrap().to_vec()
    };
    let twos = (-149..128).map(|exponent| 2_f64.powi(exponent) as f32).chain([f32::MAX.next_down()]);
    let tens = (1..=10).map(|exponent| 10_f64.powi(exponent) as f32);
    let cases =
        [("log2", Vec::from_iter(twos), f64::log2 as fn(f64) -> f64), ("log10", tens.collect(), f64::log10)];
    for (function, powers, exact) in cases {
        let beside = |power: f32| {
            (-16..=16).map(move |steps| f32::from_bits(power.to_bits().saturating_add_signed(steps)))
        };
        let x = Vec::from_iter(powers.into_iter().flat_map(beside).filter(|x| x.is_finite()));
        for (&x, found) in x.iter().zip(logarithms(function, &x)) {
            let expected = exact(x.into()) as f32;
            assert_eq!(
                [found.floor(), found.ceil()],
                [expected.floor(), expected.ceil()],
                "{function}({x:e}) is {found}"
            );
        }
    }
    let tens = Vec::from_iter((-37..=38).map(|exponent| 10_f64.powi(exponent) as f32));
    assert_eq!(logarithms("log10", &tens), Vec::from_iter((-37..=38).map(|exponent| exponent as f32)));
    assert_values("", "ceil(log2(tensor([281474976710657.0, 5e-324], f64))) => f64[2] 49.0 -1074.0");
}

#[test]
fn multiplied_powers_keep_every_special_value() {
    assert_close("x ** 0", |x, _| x.powf(0.0));
    assert_close("x ** 2", |x, _| x.powf(2.0));
    assert_close("x ** 3", |x, _| x.powf(3.0));
    assert_close("x ** 8", |x, _| x.powf(8.0));
    assert_close("x ** -1", |x, _| x.powf(-1.0));
    assert_close("x ** -2", |x, _| x.powf(-2.0));
    assert_close("x ** 0.5", |x, _| x.powf(0.5));
    assert!(!graph("pub fn f(x: f32[n]) { x ** 3 }").to_string().contains("pow"));
}

#[test]
fn exact_values() {
    assert_values(
        "let i = tensor([-9, 9, -1], i32); let x = [-0.0, 2.5, -inf, nan];",
        "i / 4 => i32[3] -2 2 0
         i % 4 => i32[3] -1 1 -1
         modulo(i, 4) => i32[3] 3 1 3
         modulo(i, -4) => i32[3] -1 -3 -1
         floor_divide(i, 4) => i32[3] -3 2 -1
         modulo([-7.0, 7.0, -4.0], [2.0, -2.0, 2.0]) => f32[3] 1.0 -1.0 0.0
         floor_divide([-7.0, 1.0, 1.0], [2.0, 0.1, 0.0]) => f32[3] -4.0 9.0 inf
         i ** 3 => i32[3] -729 729 -1
         (i << 1) & 0xf | 1 ^ 3 => i32[3] 14 2 14
         fma(i, i, 1) => i32[3] 82 82 2
         tensor([300], f16).mul_add(300, -60000) => f16[1] 30000.0
         zeros(fma(2, 3, 1))[0] + fma(0.1, 10, -1) => f32[] 5.551115e-17
         sign(i) => i32[3] -1 1 -1
         sign(tensor([0, 200], u8)) => u8[2] 0 1
         sign(x) => f32[4] -0.0 1.0 -1.0 NaN
         relu(x) => f32[4] 0.0 2.5 0.0 NaN
         x.max(1.0) => f32[4] 1.0 2.5 1.0 NaN
         clamp(x, -1, 1) => f32[4] -0.0 1.0 -1.0 NaN
         i.clamp(min = 0) => i32[3] 0 9 0
         i.clip(max = 0) => i32[3] -9 0 -1
         is_nan(x) => bool[4] false false false true
         is_finite(x) | is_inf(x) => bool[4] true true true false
         x >= 0 => bool[4] true true false false
         !(x < 0) && x != 2.5 => bool[4] true false false true
         where(i > 0, i, 7) => i32[3] 7 9 7
         if i > 0 { 1 } else if i < -5 { 2 } else { 3 } => i64[3] 2 1 3
         log2([8.0, 0.125, 134217728.0]) => f32[3] 3.0 -3.0 27.0
         log10([1000.0, 1e9]) => f32[2] 3.0 9.0
         round(gelu([1.0, -1.0]) * 1e5) => f32[2] 84134.0 -15866.0
         round(gelu_tanh([1.0, -1.0]) * 1e5) => f32[2] 84119.0 -15881.0
         [2.75, -0.5] as i32 as f32 => f32[2] 2.0 0.0
         [300] as u8 => u8[1] 44",
    );
}

#[test]
fn numbers_fold_and_take_the_type_beside_them() {
    assert_values(
        "",
        "1 + 2 * 3 - -4 => i64[] 11
         -2 ** 2 => i64[] -4
         2 ** 3 ** 2 => i64[] 512
         2 ** -1 => f32[] 0.5
         -7 / 2 => i64[] -3
         1 << 40 => i64[] 1099511627776
         sqrt(64) => f32[] 8.0
         max(3, 4) => i64[] 4
         2.7 as i32 => i32[] 2
         0.1 as f64 => f64[] 0.1
         1f64 * sqrt(2) => f64[] 1.4142135623730951
         1_000u16 + 0x10 => u16[] 1016
         0u64 + u64::MAX => u64[] 18446744073709551615
         1f16 * f16::MIN => f16[] -65504.0
         1f16 * f32::NEG_INFINITY => f16[] -inf
         f32::EPSILON => f32[] 1.1920929e-7
         1bf16 + 0.5 * (6 / 3) => bf16[] 2.0
         [[1, 2.5], [3, 4]] => f32[2, 2] 1.0 2.5 3.0 4.0
         -128i8 => i8[] -128
         -9223372036854775808i64 => i64[] -9223372036854775808
         -2i8 ** 2 => i8[] -4
         -3i8.max(5i8) => i8[] -5
         !1i8 => i8[] -2
         -0f32 => f32[] -0.0
         max(7 / 2, 1) >> 1 => i64[] 1
         1f32 * max(8 / 2, 1) => f32[] 4.0
         if 7 / 2 == 3 { 1.5 } else { 2.5 } => f32[] 1.5
         [1i8, 2] => i8[2] 1 2",
    );
}

#[test]
fn symbols_are_numbers_of_any_precision() {
    let scaled = |dtype| format!("pub fn f(x: {dtype}[n]) {{ (x / sqrt(n), x * n, n > 1, (1 - n) as i8) }}");
    let root = "f64[2] 0.7071067811865475 0.7071067811865475; f64[2] 2.0 2.0; bool[] true; i8[] -1";
    assert_eq!(run(&scaled("f64"), &["ones(2, f64)"]), root);
    assert!(run(&scaled("f16"), &["ones(4, f16)"]).starts_with("f16[4] 0.5 0.5 0.5 0.5; f16[4] 4.0"));
    assert_eq!(run(&scaled("f16"), &["ones(130, f16)"]), "`1 - n` must fit in i8, but here n = 130");
}

#[test]
fn a_list_with_symbols_is_not_rounded_before_its_cast() {
    let text = "pub fn f(x: f32[n]) { ([0.1, n] as f64, [[16777217.0, n]] as i32) }";
    assert_eq!(run(text, &["ones(7)"]), "f64[2] 0.1 7.0; i32[1, 2] 16777217 7");
}

#[test]
fn no_fraction_is_dropped_in_silence() {
    let told = |body: &str| mistake(&format!("pub fn f(x: f32[n], i: i32[2]) {{ {body} }}"));
    for cut in ["max(1 / 2, 0)", "min(7 / 2, 4)", "clamp(7 / 2, 0, 4)", "(7 / 2) >> 1", "(7 / 2) & 3"] {
        assert!(told(&format!("x * ({cut})")).contains("which is used as a float"), "{cut}");
    }
    for quotient in ["i / [2.0, 2.0]", "[[2, 2.0]] / i", "i / [n, 2.0]"] {
        assert!(told(quotient).contains("dividing integers drops the fraction"), "{quotient}");
    }
}

#[test]
fn a_quotient_of_symbols_is_a_float_only_where_it_is_exact() {
    let text = "pub fn f(x: f32[n]) { (x[0] / sqrt(n / 2), [x[0], 0.5] as f16) }";
    assert_eq!(run(text, &["ones(8)"]), "f32[] 0.5; f16[2] 1.0 0.5");
    assert!(run(text, &["ones(9)"]).ends_with("integer division must be exact, but here n = 9"));
    assert_eq!(run("pub fn f(x: f32[n]) { (n / 2) as f32 }", &["ones(9)"]), "f32[] 4.0");
}
