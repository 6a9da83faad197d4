//! Numbers and constant arrays keep their full precision until they meet a type.

use crate::{assert_values, graph, mistake, run};

const PRELUDE: &str = "let w = [0.1, 4.0 / 9.0]; let one = 1f64; let yes = tensor([true, false], bool);";

#[test]
fn through_whatever_moves_them() {
    assert_values(
        PRELUDE,
        "w[:, None] as f64 => f64[2, 1] 0.1 0.4444444444444444
         one * w[::-1] => f64[2] 0.4444444444444444 0.1
         one * [w].T.reshape(2).flip()[1] => f64[] 0.1
         one * stack([w, w], 1)[0] => f64[2] 0.1 0.1
         one * concat([w, [1e300]]) => f64[3] 0.1 0.4444444444444444 1e300
         one * pad(w[..1], 1, 0.7) => f64[3] 0.7 0.1 0.7
         one * split(w, 2).0 => f64[1] 0.1
         one * tril(full([2, 2], 0.1)) => f64[2, 2] 0.1 0.0 0.1 0.1
         one * tensor(w)[[0, 0]] => f64[2] 0.1 0.1
         one * (if yes { 0.1 } else { 0.7 }) => f64[2] 0.1 0.7
         one * select(yes, 1, w) => f64[2] 1.0 0.4444444444444444
         one * (if false { 1 } else { 0.1 }) => f64[] 0.1
         [one, w[None][0, 0]] => f64[2] 1.0 0.1
         1f16 * (if yes { 1.00048828126 } else { 0 }) => f16[2] 1.0009766 0.0
         concat([zeros(1), w[..1]]) as f64 => f64[2] 0.0 0.1
         scatter(full(2, 0.1), [0], [one]) => f64[2] 1.0 0.1
         1u8 + [1, 2][None] => u8[1, 2] 2 3
         0u64 + [u64::MAX, 1].flip() => u64[2] 1 18446744073709551615
         [u64::MAX] as u64 => u64[1] 18446744073709551615
         [1 << 70, 1][..1] as f64 => f64[1] 1.1805916207174113e21
         [16777217.0][None] as i32 => i32[1, 1] 16777217
         [300][None] as u8 => u8[1, 1] 44
         [1e9][None] as f16 => f16[1, 1] inf",
    );
}

#[test]
fn through_arithmetic() {
    assert_values(
        PRELUDE,
        "one * -w => f64[2] -0.1 -0.4444444444444444
         (ones(1) / 10) as f64 => f64[1] 0.1
         sqrt([2.0]) as f64 => f64[1] 1.4142135623730951
         one * ([1.0, 2.0] / sum([1.0, 2.0])) => f64[2] 0.3333333333333333 0.6666666666666666
         one * ([1, 2][None] / 10.0) => f64[1, 2] 0.1 0.2
         one * (w[None, ..1] @ [[2.0]]) => f64[1, 1] 0.2
         1f32 * ([1700000001.0] - 1700000000) => f32[1] 1.0
         1f16 * ([1e300, 2e300] / 1e300) => f16[2] 1.0 2.0
         let mut v = [1e9 + 1]; for _ in 0..99 { v = concat([v, [1e9]]); } 1f32 * sum(v - 1e9) => f32[] 1.0
         [1e-50] > 0 => bool[1] true
         let mut v = [0.1]; for _ in 0..3 { v = v * 2; } one * v => f64[1] 0.8",
    );
}

#[test]
fn beside_inputs_symbols_and_parameters() {
    let text = "
        const W = [0.1, 0.7];
        fn column(v) { v[:, None] }
        fn times<T>(a: T[2, 1], b: T[2, 1]) -> T[2, 1] { a * b }
        pub fn f(x: f64[n], i: i32[1]) {
            let scale = if n > 1 { 0.1 } else { 0.7 };
            (x * scale, x * (scale * 2), x[0] * W[i], x * full(n, 1 / sqrt(n)), times(column(W), x[..2, None]))
        }";
    assert_eq!(
        run(text, &["ones(2, f64)", "[1] as i32"]),
        "f64[2] 0.1 0.1; f64[2] 0.2 0.2; f64[1] 0.7; f64[2] 0.7071067811865475 0.7071067811865475; f64[2, 1] 0.1 0.7"
    );
}

#[test]
fn with_no_type_in_sight_they_have_the_default_one() {
    assert_values(
        PRELUDE,
        "w[:, None] => f32[2, 1] 0.1 0.44444445
         ones(1) + ones(1, bool) as f32 => f32[1] 2.0
         w * 2 => f32[2] 0.2 0.8888889
         if yes { 1 } else { 2 } => i64[2] 1 2
         pad([1, 2], 1, 0.0) => i64[4] 0 1 2 0
         zeros(1, w[None].dtype) => f32[1] 0.0",
    );
}

#[test]
fn a_narrower_graph_does_no_work_in_f64() {
    let text = "pub fn f(x: f16[n, 2]) { x * ([1.0, 2.0] / 3) + (if x > 0 { 0.1 } else { 0.2 }) * sqrt(n) }";
    assert!(!graph(text).to_string().contains("f64"), "{}", graph(text));
}

#[test]
fn a_value_that_the_type_cannot_hold_is_still_an_error() {
    for (body, message) in [
        ("1u8 + [256][None]", "`256` is not a value of type u8"),
        ("1f16 * (if c { 1e9 } else { 0.0 })", "is not a value of type f16"),
        ("1i32 * ([1.0] / 2)", "`0.5` is not a value of type i32"),
        ("7i32 / [2.0][None]", "dividing integers drops the fraction"),
        ("1f32 * [1 / 2][None]", "operands of one type"),
        ("1f32 * ([1] / 2)", "operands of one type"),
        ("[1e300][None]", "is not a value of type f32"),
    ] {
        let told = mistake(&format!("pub fn f(c: bool[2]) {{ {body} }}"));
        assert!(told.contains(message), "{told}");
    }
}
