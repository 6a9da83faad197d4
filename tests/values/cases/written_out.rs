//! Norms, softmaxes and GELU that are written out operator by operator, as exporters write them.

use wavefuse::DType::*;
use wavefuse::Tensor;

use crate::harness::Rig;

/// In each of these rows, multiplying by the reciprocal of the root gives just under 1.
pub fn division_by_a_root(on: &Rig) {
    let case = on.case("x: T[4, 1], v: T[4, 1]", "floor(broadcast(x, 4, 2) / sqrt(v))").of(&[F32, F64]);
    let case = case.given("x", &[41.0, 47.0, 49.0, 98.0]).given("v", &[1681.0, 2209.0, 2401.0, 9604.0]);
    case.gives(&[1.0; 8]).check();
}

/// The reference overflows in these, so they are held to their true values.
pub fn written_out_halves(on: &Rig) {
    let text = "pub fn f(x: f16[n, 96], gain: f16[96]) {
        let d = x - mean(x, -1, keepdims = true);
        let e = exp(x / 16);
        (
            d / sqrt(mean(d ** 2, -1, keepdims = true) + 1e-5) * gain,
            x * rsqrt(mean(x * x, -1, keepdims = true) + 1e-5),
            e / sum(e, -1, keepdims = true) * 48,
        )
    }";
    let halves = |shape: &[usize], pattern: &[f64]| {
        let elements = Vec::from_iter(pattern.iter().copied().cycle().take(shape.iter().product()));
        Tensor::new(shape, &elements).unwrap().cast(F16).unwrap()
    };
    let outputs = on.run(text, &[halves(&[3, 96], &[700.0, 100.0]), halves(&[96], &[2.0])]);
    let right = [[2.0, -2.0], [1.4, 0.2], [1.0, 0.0]].map(|pattern| halves(&[3, 96], &pattern));
    for (found, right) in outputs.iter().zip(&right) {
        // With no rules, each step rounds as it was written.
        assert_eq!(found == right, !on.is_plain(), "{found:?}");
    }
    let text = "pub fn f(x: f16[96], gain: f16[96]) { gain * x / sqrt(mean(x * x) + 1e-5) }";
    let found = on.run(text, &[halves(&[96], &[700.0, 100.0]), halves(&[96], &[2.0])]);
    assert_eq!(found[0] == halves(&[96], &[2.8, 0.4]), !on.is_plain(), "{found:?}");
}

/// Step by step, 99 times the rounded reciprocal of 99 is just under 1.
pub fn written_out_norm_of_one_element(on: &Rig) {
    let body = "x * rsqrt(mean(square(x as f32), -1, keepdims = true) + 1e-5) as bf16";
    on.case("x: bf16[2, 1]", body).given("x", &[99.0, -99.0]).check();
}

/// No sum of these elements is exact, and the last one's overflows.
pub fn written_out_norm_of_constant_rows(on: &Rig) {
    let means = ["mean(x, -1, keepdims = true)", "sum(x, -1, keepdims = true) / n"];
    for (dtype, mean) in [F32, F64].into_iter().zip(means).filter(|_| !on.is_plain()) {
        let text = format!(
            "pub fn f(x: {dtype}[m, n]) {{ let d = x - {mean}; d / sqrt(mean(d * d, -1, keepdims = true) + 1e-30) }}"
        );
        let rows = [0.1, -7.7, 1234.567, 3e37].map(|element| [element; 771]);
        let x = Tensor::new(&[4, 771], rows.as_flattened()).unwrap().cast(dtype).unwrap();
        let found = on.run(&text, &[x]).remove(0).cast(F64).unwrap();
        assert_eq!(found.as_slice::<f64>().unwrap(), [0.0; 4 * 771], "{text}");
    }
    let rows = Vec::from_iter((1..=12).flat_map(|row| [f64::from(row) * 77.7; 768]));
    let x = Tensor::new(&[12, 768], &rows).unwrap().cast(F32).unwrap();
    for (mean, variance) in [
        ("sum(x, -1, keepdims = true) * (1.0 / 768.0)", "mean((x - m) ** 2, -1, keepdims = true)"),
        ("mean(x, -1, keepdims = true)", "mean(x * x, -1, keepdims = true) - m * m"),
    ] {
        let text =
            format!("pub fn f(x: f32[12, 768]) {{ let m = {mean}; (x - m) / sqrt({variance} + 1e-12) }}");
        if !on.is_plain() {
            assert_eq!(
                on.run(&text, std::slice::from_ref(&x))[0].as_slice::<f32>().unwrap(),
                [0.0; 12 * 768],
                "{text}"
            );
        }
    }
}

pub fn written_out_launches(on: &Rig) {
    let rows = "x: T[m, 200], gain: T[200]";
    let norm = "let d = x - mean(x, -1)[.., None]; d / sqrt(mean(d * d, -1)[.., None] + 1e-5) * gain";
    let heads = "q: T[m, 32], k: T[64, 32], v: T[64, 32]";
    let attention =
        "let s = q @ k.T / 8; let e = exp(s - max(s, -1)[.., None]); (e / sum(e, -1)[.., None]) @ v";
    // The CPU has no fused attention.
    let forms = [(rows, norm), (heads, attention)].into_iter().take(if on.is_cpu() { 1 } else { 2 });
    for (parameters, body) in forms {
        for report in on.case(parameters, body).of(&[F16, F32]).fixed([[16]]).check() {
            assert_eq!(report.launches == 1, !on.is_plain(), "`{body}` takes {} launches", report.launches);
        }
    }
}
