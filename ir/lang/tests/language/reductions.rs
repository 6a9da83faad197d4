//! Reductions, softmax and norms.

use crate::{assert_values, run};

#[test]
fn reductions() {
    assert_values(
        "let x = iota(8, f32).reshape(2, 2, 2); let none = zeros(3, 0);",
        "sum(x) => f32[] 28.0
         sum(x, 1) => f32[2, 2] 2.0 4.0 10.0 12.0
         x.sum(axes = [2, 0]) => f32[2] 10.0 18.0
         x.max(axis = (-1, 0), keepdims = true) => f32[1, 2, 1] 5.0 7.0
         x.min(dim = 0).prod(-1) => f32[2] 0.0 6.0
         x.mean([1, 2]) => f32[2] 1.5 5.5
         var([1.0, 2.0, 3.0, 4.0] + 1e6) => f32[] 1.25
         std([1.0, 3.0, 5.0], ddof = 1) => f32[] 2.0
         sum(x > 4) => i64[] 3
         [any(x > 6), all(x), any(none), all(none)] => bool[4] true false false true
         [none.sum(1)[0], none.product(1)[0], none.max(1)[0], none.mean(1)[0]] => f32[4] 0.0 1.0 -inf NaN
         logsumexp([[1000.0, -inf], [-inf, -inf], [inf, 0.0]], 1) => f32[3] 1000.0 -inf inf
         argmax([[1.0, 3.0, 3.0], [inf, nan, nan], [-inf, -inf, -inf]], 1) => i64[3] 1 1 0
         argmin([[4, 2], [1, 1]]) => i64[] 2
         argmax([false, true, true], 0, keepdims = true) => i64[1] 1",
    );
}

#[test]
fn sums_and_products_of_narrow_integers_have_64_bits() {
    assert_values(
        "let bytes = full(300, 200, u8); let shorts = tensor([-30000, 30000, 30000], i16);",
        "sum(bytes) => u64[] 60000
         product(bytes[..5]) => u64[] 320000000000
         sum(full([2, 300], -128, i8), 1, keepdims = true) => i64[2, 1] -38400 -38400
         sum(full(70000, 65535, u16)) => u64[] 4587450000
         cumsum(shorts, 0, reverse = true) => i64[3] 30000 60000 30000
         cumprod(shorts, 0) => i64[3] -30000 -900000000 -27000000000000
         product(shorts > 0) => i64[] 0
         cumprod(shorts < 0, 0) => i64[3] 1 0 0
         [max(bytes), cummin(bytes, 0)[9]] => u8[2] 200 200
         sum(shorts as i32) => i32[] 30000",
    );
}

#[test]
fn halves_are_rounded_once() {
    assert_values(
        "",
        "sum(full(6000, 0.5, f16)) => f16[] 3000.0
         mean(full(300, 400, f16)) => f16[] 400.0
         std(tensor([-1000, 1000], f16)) => f16[] 1000.0
         rms_norm(tensor([-1000, 1000], f16)) => f16[2] -1.0 1.0
         softmax(zeros(1 << 17, f16))[0] * 1024 => f16[] 0.0078125",
    );
}

#[test]
fn softmax_and_norms() {
    assert_values(
        "let x = [[1.0, 3.0], [5.0, 5.0]];",
        "softmax([1.0, 2.0, 3.0, 4.0] - 1e9) => f32[4] 0.25 0.25 0.25 0.25
         softmax([[-inf, -inf], [0.0, -inf]]) => f32[2, 2] NaN NaN 1.0 0.0
         round(softmax(x, axis = 0) * 1000) => f32[2, 2] 18.0 119.0 982.0 881.0
         log_softmax([0.0, -200.0]) => f32[2] 0.0 -200.0
         layer_norm(x, [2, 4], [10, 20], eps = 3) => f32[2, 2] 9.0 22.0 10.0 20.0
         layer_norm(x, bias = [1, 1], eps = 0, axis = 0) => f32[2, 2] 0.0 0.0 2.0 2.0
         x[..1].rms_norm([4, 8], 11) => f32[1, 2] 1.0 6.0",
    );
}

#[test]
fn argmax_refuses_an_empty_axis_in_a_run() {
    let text = "pub fn f(x: f32[b, n]) { argmax(x, -1) }";
    assert_eq!(run(text, &["zeros(0, 2)"]), "i64[0]");
    assert_eq!(
        run(text, &["zeros(2, 0)"]),
        "`argmax` of f32[b, n] needs an element to choose, but here n = 0"
    );
}
