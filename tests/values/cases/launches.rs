//! What must be one kernel on every device, and a short round of every schedule.

use wavefuse::DType::*;

use crate::harness::Rig;

pub fn fused_launches(on: &Rig) {
    let rows = "x: T[m, 200], residual: T[m, 200], gain: T[200], weight bias: T[200]";
    let gemm = "x: T[m, 40], weight w: T[40, 72], weight bias: T[72], residual: T[m, 72]";
    for (parameters, body) in [
        (rows, "gelu(x + bias)"),
        (rows, "let h = x + residual; (h, layer_norm(h, gain, bias))"),
        (rows, "let h = x + residual; (h, rms_norm(h, gain))"),
        (rows, "softmax(x * 0.3)"),
        (gemm, "gelu(x @ w + bias) + residual"),
    ] {
        let symbolic = on.case(parameters, body).symbolic([[1], [37]]).check();
        let fixed = on.case(parameters, body).of(&[BF16]).fixed([[16]]).check();
        for report in [symbolic, fixed].concat() {
            assert_eq!(report.launches == 1, !on.is_plain(), "`{body}` takes {} launches", report.launches);
        }
    }
}

#[cfg_attr(not(all(feature = "emulator", feature = "llvm")), expect(dead_code))]
pub fn each_kind_of_kernel(on: &Rig) {
    let parameters = "x: f32[n, 300], a: f16[n, 19], weight b: f16[19, 35], c: bf16[n, 9], i: i64[n]";
    let body = "(softmax(x), gelu(a @ b), c[i % n] / 3, scatter_add(c, i % n, c))";
    on.case(parameters, body).symbolic([[1], [21]]).check();
}
