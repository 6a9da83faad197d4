//! Shapes, subscripts, gathers and products.

use crate::{assert_values, graph, run, show, tensor};

#[test]
fn shapes() {
    assert_values(
        "let x = iota(6).reshape(2, 3);",
        "x + [10, 20, 30] => i64[2, 3] 10 21 32 13 24 35
         [[1], [2]] * [1, 10] => i64[2, 2] 1 10 2 20
         zeros(3, 0) + ones(3, 1) => f32[3, 0]
         x.T => i64[3, 2] 0 3 1 4 2 5
         x.T.reshape([-1, 3]) => i64[2, 3] 0 3 1 4 2 5
         x.reshape(1, 2, 1, 3).mT.flatten(1) => i64[1, 6] 0 1 2 3 4 5
         iota(8).reshape(2, 2, 2).permute(1, 2, 0).flatten() => i64[8] 0 4 1 5 2 6 3 7
         transpose(x, [0, 1]) => i64[2, 3] 0 1 2 3 4 5
         x.transpose(0, -1) => i64[3, 2] 0 3 1 4 2 5
         x.unsqueeze([0, -1]).squeeze(0) => i64[2, 3, 1] 0 1 2 3 4 5
         zeros(0, 3).reshape(3, 0, 5) => f32[3, 0, 5]
         x.flip(1) => i64[2, 3] 2 1 0 5 4 3
         pad(x, [(0, 1), (1, -1)], 9) => i64[3, 3] 9 0 1 9 3 4 9 9 9
         pad(x, (0, 1), axis = -1) => i64[2, 4] 0 1 2 0 3 4 5 0
         pad(pad([5], 1), (1, 0), value = 7) => i64[4] 7 0 5 0
         concat([x, x[.., ..0], x[.., 1..] * 10], axis = 1) => i64[2, 5] 0 1 2 10 20 3 4 5 40 50
         concat([[1], [2, 3], [4], [5, 6, 7], [8]]) => i64[8] 1 2 3 4 5 6 7 8
         stack((x[0], x[1], x[0]), -1) => i64[3, 3] 0 3 0 1 4 1 2 5 2
         split(x, 3, axis = 1).2 => i64[2, 1] 2 5
         tril(x + 1) => i64[2, 3] 1 0 0 4 5 0
         triu(x + 1, 1) => i64[2, 3] 0 2 3 0 0 6
         iota(7, 0, -3, f32) => f32[3] 7.0 4.0 1.0
         full([2], 3, u8) + ones_like(x[.., 0], u8) => u8[2] 4 4
         [x.shape[-1], x.dim(0), x.len(), len(x.shape)] => i64[4] 3 2 2 2",
    );
}

#[test]
fn subscripts() {
    assert_values(
        "let x = iota(1, 8) * 10; let m = iota(6).reshape(2, 3); let N = 3;",
        "x[5:0:-2] => i64[3] 60 40 20
         x[-1:i64::MIN:-3] => i64[3] 70 40 10
         x[-3:i64::MAX:1] => i64[3] 50 60 70
         x[::i64::MIN] => i64[1] 70
         x[1::N] => i64[2] 20 50
         x[1..6;2] => i64[3] 20 40 60
         x[(1..).step_by(4)] => i64[2] 20 60
         x[1..=2] => i64[2] 20 30
         x[5..=-1] => i64[2] 60 70
         x[-2] => i64[] 60
         m[..., None, 1] => i64[2, 1] 1 4
         m[:, ::-1][1] => i64[3] 5 4 3
         x[[-1, -7, 2]] => i64[3] 70 10 30
         m[.., [[2], [0]]] => i64[2, 2, 1] 2 0 5 3
         m[None, ..., [1]] => i64[1, 2, 1] 1 4
         m[1, [0, 0]] => i64[2] 3 3
         m[1i32] => i64[3] 3 4 5
         gather(m, [[1, 0, 1], [0, 0, 1]])[.., .., 2] => i64[2, 3] 5 2 5 2 2 5
         take_along_axis(m, [[2], [0]], 1) => i64[2, 1] 2 3
         take_along_axis(m, [[2, 0]], -1) => i64[2, 2] 2 0 5 3
         scatter(m, [1], [7, 8, 9]) => i64[2, 3] 0 1 2 7 8 9
         scatter(m, 0, -1, axis = 1) => i64[2, 3] -1 1 2 -1 4 5
         scatter_add(zeros(3, i32), [[0, 2], [2, -1]], 1) => i32[3] 1 0 3
         scatter_along_axis(m, [[2], [0]], 4, 1, \"max\") => i64[2, 3] 0 1 4 4 4 5",
    );
}

/// Python's rule, one position at a time.
fn python_slice(length: i64, [start, end]: [Option<i64>; 2], step: i64) -> Vec<i64> {
    let (low, high) = if step > 0 { (0, length) } else { (-1, length - 1) };
    let place = |bound: i64| if bound < 0 { bound + length } else { bound }.clamp(low, high);
    let (first, last) = if step > 0 { (low, high) } else { (high, low) };
    let (start, end) = (start.map_or(first, place), end.map_or(last, place));
    (0..).map(|count| start + count * step).take_while(|at| (end - at) * step > 0).collect()
}

#[test]
fn every_slice_is_pythons_or_is_refused() {
    let bounds = [None, Some(-9), Some(-3), Some(-1), Some(0), Some(1), Some(3), Some(9)];
    let text = |bound: Option<i64>| bound.map(|bound| bound.to_string()).unwrap_or_default();
    for (start, end) in bounds.into_iter().flat_map(|start| bounds.map(|end| (start, end))) {
        for (step, length) in
            [-2, -1, 1, 3].into_iter().flat_map(|step| [0, 1, 5].map(|length| (step, length)))
        {
            let slice = format!("[{}:{}:{step}]", text(start), text(end));
            let expected = python_slice(length, [start, end], step);
            let is_inside = [start, end].iter().flatten().all(|bound| (-length..length).contains(bound));
            let may_refuse = !is_inside || expected.is_empty();
            let expected = show(&wavefuse_ir::Tensor::new(&[expected.len()], &expected).unwrap());
            assert_eq!(show(&tensor(&format!("iota({length}){slice}"))), expected, "{slice} of {length}");
            let symbolic = run(&format!("pub fn f(x: i64[n]) {{ x{slice} }}"), &[&format!("iota({length})")]);
            let is_refused = may_refuse && symbolic.contains("must fit");
            assert!(symbolic == expected || is_refused, "{slice} of {length}: {symbolic}");
        }
    }
}

#[test]
fn symbolic_extents_stay_simple_and_are_checked_in_each_run() {
    let shift = "pub fn f(x: i64[n]) -> (i64[n - 1], i64[(n + 1) / 2]) { (x[1..] - x[..n - 1], x[..;2]) }";
    assert_eq!(run(shift, &["[1, 4, 9]"]), "i64[2] 3 5; i64[2] 1 9");
    assert_eq!(run(shift, &["iota(0)"]), "the subscript `1..` must fit an axis of n, but here n = 0");

    let ends = "pub fn f(x: i64[s]) -> i64[2 * s] { concat([iota(4)[..s] + x, iota(4)[-s..]]) }";
    assert_eq!(run(ends, &["[10, 20]"]), "i64[4] 10 21 2 3");
    assert_eq!(run(ends, &["iota(5)"]), "the subscript `..s` must fit an axis of 4, but here s = 5");

    let pairs = "pub fn f(x: i64[n]) { x.reshape(-1, 2).T }";
    assert_eq!(run(pairs, &["iota(4)"]), "i64[2, 2] 0 2 1 3");
    assert!(run(pairs, &["iota(5)"]).contains("right number of elements for [-1, 2], but here n = 5"));

    let inclusive = "pub fn f(x: i64[k]) { iota(5)[..=k - 2] }";
    assert_eq!(run(inclusive, &["iota(3)"]), "i64[2] 0 1");
    assert_eq!(run(inclusive, &["iota(1)"]), "the end of `..=k - 2` may not be negative, but here k = 1");

    let lookup = "pub fn f(x: i64[n], at: i64[k]) { x[at] }";
    assert_eq!(run(lookup, &["iota(7)", "[7]"]), "the index 7 is out of range for an axis of 7");
}

#[test]
fn a_gather_or_a_split_into_heads_needs_no_division() {
    let text =
        "pub fn f(table: f32[v, 8], ids: i32[b, s]) { table[ids].reshape(b, s, 2, -1).transpose(1, 2) }";
    let printed = graph(text).to_string();
    assert!(
        printed.contains("f32[b, 2, s, 4]") && !printed.contains(" / ") && !printed.contains(" % "),
        "{printed}"
    );
}

#[test]
fn products() {
    assert_values(
        "let m = iota(6).reshape(2, 3); let v = [1, 10, 100]; let both = stack([m, -m]);",
        "m @ m.T => i64[2, 2] 5 14 14 50
         m @ v => i64[2] 210 543
         v @ m.T => i64[2] 210 543
         v @ v => i64[] 10101
         both @ v => i64[2, 2] 210 543 -210 -543
         v @ both.mT => i64[2, 2] 210 543 -210 -543
         m @ both.mT => i64[2, 2, 2] 5 14 14 50 -5 -14 -14 -50
         both[.., ..1] @ both[.., None, 1, .., None] => i64[2, 2, 1, 1] 14 -14 -14 14
         both[.., None, ..1] @ both[.., 1, .., None] => i64[2, 2, 1, 1] 14 -14 -14 14
         zeros(3, 0) @ zeros(0, 1) => f32[3, 1] 0.0 0.0 0.0",
    );
    assert!(!graph("pub fn f(x: f32[b, s, 4], w: f32[4, 5]) { x @ w }").to_string().contains("view"));
}

#[test]
fn an_inclusive_end_counts_from_the_back_only_in_a_subscript() {
    assert_values(
        "let total = 0; let x = iota(4);",
        "for k in -2..=-1 { total += k; } total => i64[] -3
         for k in 0..=-1 { total += 1; } total => i64[] 0
         for k in (-5..=-1).step_by(2) { total += k; } total => i64[] -9
         x[(-3..=-1).step_by(2)] => i64[2] 1 3
         x[2..=0;-1] => i64[3] 2 1 0
         x[..0] => i64[0]",
    );
}
