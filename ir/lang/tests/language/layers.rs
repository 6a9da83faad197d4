//! Convolution, pooling, resizing, norms, einsum and attention, against values worked out by hand.

use crate::{assert_values, mistake, run};

#[test]
fn convolutions() {
    assert_values(
        "let x = iota(1, 6, i32).reshape(1, 1, 5); let w = [[[1i32, 10]]];
         let image = iota(18, i32).reshape(1, 2, 3, 3);",
        r#"conv(x, w) => i32[1, 1, 4] 21 32 43 54
         conv(x, w, [100], stride = 2, padding = 1) => i32[1, 1, 3] 110 132 154
         conv(x, w, dilation = 3, padding = [(0, 1)]) => i32[1, 1, 3] 41 52 3
         conv(x, w, padding = "same") => i32[1, 1, 5] 21 32 43 54 5
         conv(image, ones(1, 2, 2, 2, i32)) => i32[1, 1, 2, 2] 52 60 76 84
         conv(image, ones(2, 1, 3, 2, i32), groups = 2) => i32[1, 2, 1, 2] 21 27 75 81
         conv(iota(4, i32).reshape(1, 4, 1), [[[1], [10]], [[100], [1000]]], groups = 2) => i32[1, 2, 1] 10 3200
         conv_transpose(x[..., ..3], w) => i32[1, 1, 4] 1 12 23 30
         conv_transpose(x[..., ..2], w, [7], stride = 3, output_padding = 1) => i32[1, 1, 6] 8 17 7 9 27 7
         conv_transpose(x[..., ..3], w, stride = 2, dilation = 2, padding = 1) => i32[1, 1, 5] 0 12 0 23 0
         conv_transpose([[[1.0]]], [[[inf, 1.0]]], stride = 2) => f32[1, 1, 2] inf 1.0"#,
    );
}

#[test]
fn pools() {
    assert_values(
        "let x = [[[-1.0, -5.0, -3.0, -7.0, -2.0]]];",
        "max_pool(x, 2) => f32[1, 1, 2] -1.0 -3.0
         max_pool(x, 2, ceil_mode = true) => f32[1, 1, 3] -1.0 -3.0 -2.0
         max_pool(x, 2, padding = 1, ceil_mode = true) => f32[1, 1, 3] -1.0 -3.0 -2.0
         max_pool(x, 2, stride = 1, dilation = 2) => f32[1, 1, 3] -1.0 -5.0 -2.0
         max_pool([[[1.0, nan, 2.0, 3.0]]], 2) => f32[1, 1, 2] NaN 3.0
         avg_pool(x, 2, padding = 1) => f32[1, 1, 3] -0.5 -4.0 -4.5
         avg_pool(x, 2, padding = 1, count_include_pad = false) => f32[1, 1, 3] -1.0 -4.0 -4.5
         avg_pool(x, 2, ceil_mode = true) => f32[1, 1, 3] -3.0 -5.0 -2.0
         avg_pool(iota(8, f32).reshape(1, 1, 2, 4), [2, 2]) => f32[1, 1, 1, 2] 2.5 4.5",
    );
}

#[test]
fn borders_and_resizing() {
    assert_values(
        "let x = [1.0, 2.0, 4.0];",
        r#"pad(x, (4, 1), mode = "reflect") => f32[8] 1.0 2.0 4.0 2.0 1.0 2.0 4.0 2.0
         pad(x, (-1, 2), mode = "wrap") => f32[4] 2.0 4.0 2.0 4.0
         pad(x, 1, mode = "edge") => f32[5] 1.0 1.0 2.0 4.0 4.0
         pad([7], 1, mode = "reflect") => i64[3] 7 7 7
         resize(x, 5) => f32[5] 1.0 1.0 2.0 2.0 4.0
         resize(x, 5, "nearest-exact") => f32[5] 1.0 1.0 2.0 4.0 4.0
         resize(x, 6, "linear") => f32[6] 1.0 1.25 1.75 2.5 3.5 4.0
         resize(x, 5, "linear", align_corners = true) => f32[5] 1.0 1.5 2.0 3.0 4.0
         resize([0.0, 32.0, 0.0], 5, "cubic", align_corners = true) => f32[5] 0.0 19.0 32.0 19.0 0.0
         round(resize([7.0, 0.0, 14.0, 0.0], 2, "linear", antialias = true)) => f32[2] 5.0 6.0
         resize([0u8, 255], 4, "linear") => u8[4] 0 64 191 255"#,
    );
}

#[test]
fn norms() {
    assert_values(
        "let x = [[[1.0, 3.0], [10.0, 30.0]]];",
        "batch_norm(x, [1.0, 20.0], [3.0, 24.0], [4.0, 1.0], [0.0, 7.0], eps = 1.0) => f32[1, 2, 2] 0.0 4.0 5.0 9.0
         round(instance_norm(x, [2.0, 3.0], [0.0, 1.0])) => f32[1, 2, 2] -2.0 2.0 -2.0 4.0
         group_norm([[0.0, 4.0, 1.0, 1.0]], 2, eps = 12.0) => f32[1, 4] -0.5 0.5 0.0 0.0
         log_softmax([0.0, -40.0])[0] < 0.0 => bool[] true",
    );
}

#[test]
fn einsums() {
    assert_values(
        "let (a, b) = ([[1, 2], [3, 4]], [[1, 10], [100, 1000]]);",
        r#"einsum("ij,jk", a, b) => i64[2, 2] 201 2010 403 4030
         einsum("ij,kj->ki", a, b) => i64[2, 2] 21 43 2100 4300
         einsum("ii", a) => i64[] 5
         einsum("ji", a) => i64[2, 2] 1 3 2 4
         einsum("...i,...i->...", a, [[1, 10]]) => i64[2] 21 43
         einsum("ij,k->ki", a, [1, -1]) => i64[2, 2] 3 7 -3 -7
         einsum("i,j,ij->", [1, 2], [1, 0], a) => i64[] 7"#,
    );
}

#[test]
fn attention_and_rotation() {
    assert_values(
        "let (q, k, v) = (zeros(2, 1), ones(3, 1), [[2.0], [4.0], [12.0]]);",
        "attention(q, k, v) => f32[2, 1] 6.0 6.0
         attention(q, k, v, causal = true) => f32[2, 1] 3.0 6.0
         attention(q, k, v, [[true, false, true], [false, false, false]]) => f32[2, 1] 7.0 0.0
         attention(q, k, v, [-inf, 0.0, 0.0]) => f32[2, 1] 8.0 8.0
         round(attention([[1.0]], [[0.0], [1.0]], [[0.0], [400.0]], scale = log(3.0))) => f32[1, 1] 300.0
         round(attention([[1.0]], [[0.0], [1e9]], [[0.0], [400.0]], softcap = log(3.0))) => f32[1, 1] 300.0
         round(attention([[1.0]], [[0.0], [log(3.0)]], [[0.0], [400.0]], softcap = 0)) => f32[1, 1] 300.0
         attention(ones(4, 1, 1), ones(2, 1, 1), [[[5.0]], [[6.0]]]) => f32[4, 1, 1] 5.0 5.0 6.0 6.0
         rotary(iota(1, 6, f32), [0.0, 1.0], [1.0, 0.0]) => f32[5] -3.0 2.0 1.0 4.0 5.0
         rotary(iota(1, 5, f32), [0.0, 1.0], [1.0, 0.0], interleaved = true) => f32[4] -2.0 1.0 3.0 4.0",
    );
}

#[test]
fn windows_that_do_not_fit_are_refused() {
    let cases = [
        ("conv(x, ones(1, 2, 5))", "spans 5, and must fit an axis of 4"),
        ("conv(x, ones(1, 3, 2))", "3 channels with this weight"),
        ("conv(x, ones(3, 1, 2), groups = 2)", "must split into 2 groups"),
        ("conv(x, ones(1, 2, 2), groups = 0)", "must split into 0 groups"),
        ("conv(x, ones(1, 2, 2), ones(2))", "a number for each of 1 channels"),
        ("max_pool(x, 2, stride = 0)", "cannot have the stride 0"),
        ("max_pool(x, 2, stride = -3, ceil_mode = true)", "cannot have the stride -3"),
        ("max_pool(x, [2, 2])", "one for each of 1 spatial axes"),
        (r#"resize(x, 3, "area")"#, "nearest-exact"),
        (r#"einsum("ij->i", x)"#, "does not name the axes of f32[1, 2, 4]"),
        (r#"einsum("ijj", x)"#, "the extents 2 and 4 to be equal"),
        (r#"einsum("ijk->kk", x)"#, "distinct axes"),
        ("attention(x, x, x, softcap = -1)", "a positive `softcap`"),
        ("attention(x, x, x, softcap = inf)", "a positive `softcap`"),
        ("topk(x, 5)", "cannot take 5 elements from an axis of 4"),
    ];
    for (body, cause) in cases {
        let message = mistake(&format!("pub fn f(x: f32[1, 2, 4]) {{ {body} }}"));
        assert!(message.contains(cause), "{message}");
    }
    let message = run("pub fn f(x: f32[1, 1, n]) { max_pool(x, 3) }", &["ones(1, 1, 2)"]);
    assert!(message.contains("spans 3"), "{message}");
}
