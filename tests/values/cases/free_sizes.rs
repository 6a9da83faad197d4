//! Index arithmetic with symbolic sizes, on both sides of 32 bits. An empty input binds a huge symbol at no cost.

use wavefuse::DType::*;

use crate::harness::Rig;

/// Positions are taken apart by divisors from 1 to 2^40, at the start and at the far end of their range.
pub fn quotients_by_sizes(on: &Rig) {
    let narrow = [[1, 1, 1], [7, 1, 9], [7, 9, 1], [63, 7, 9], [300, 46_337, 46_339], [300, 3, 715_000_001]];
    let at_the_limit =
        [[300, 2, (1 << 30) - 1], [300, 1, (1 << 31) - 1], [300, 1 << 31, 1], [300, 46_341, 46_341]];
    let wide = [[300, (1 << 32) + 1, 3], [300, 5, (1 << 40) - 1], [300, 8_388_593, 8_388_587]];
    on.case(
        "x: i64[count], rows: f32[0, m], columns: f32[0, n]",
        "let turned = flatten(iota(m * n).reshape(m, n).T);
         (x + turned[..count], x + turned[m * n - count..])",
    )
    .symbolic(narrow.into_iter().chain(at_the_limit).chain(wide))
    .check();
}

/// Each kind of kernel with 32-bit indices has a fallback. A position that counts on from `far` calls for it.
pub fn sizes_past_32_bits(on: &Rig) {
    let inputs =
        "x: T[2, n, 16], w: T[16, 24], image: T[1, 8, n, 5], kernel: T[8, 8, 3, 3], none: f32[0, far]";
    for body in [
        "pad(x + marks, [(0, 0), (1, 2), (2, 1)])",
        "softmax((x + marks).mT.flatten(1), -1)",
        "x @ w + marks",
        "conv(image, kernel, padding = [1, 1]) + marks",
        "attention(x + marks, x, x)",
    ] {
        let marks = "let marks = (iota(far + n)[far..].reshape(n, 1) % 3) as T;";
        on.case(inputs, &format!("{marks}\n{body}"))
            .of(&[F16])
            .symbolic([[5, 37], [(1 << 31) - 20, 37], [1 << 40, 1], [1 << 40, 70]])
            .check();
    }
}

/// Rows from shorter than a vector to a little longer, so that a vector ends at each place in one, two or more rows.
pub fn vectors_in_two_rows(on: &Rig) {
    let inputs = "x: T[5, h, w], across: T[w], down: T[h, 1], ids: i64[37]";
    for body in [
        "pad(x, [(0, 0), (1, 2), (2, 1)])",
        r#"(pad(x, [(0, 0), (1, 1), (1, 1)], mode = "edge"), pad(x, [(0, 0), (1, 1), (1, 1)], mode = "wrap"))"#,
        "concat([x, x[.., .., 1..]], 2)",
        "x[.., .., ::-1] * across + down + (iota(h * w).reshape(h, w) % 5) as T",
        "x[ids % 5, 0]",
    ] {
        let sizes = [1, 2, 3, 4, 5, 6, 7, 9, 13, 301].map(|w| [3, w]);
        on.case(inputs, body).of(&[F16, F32]).symbolic(sizes).fixed([[3, 7], [2, 13]]).check();
    }
}

/// Slices and unpadded windows leave extents such as `w - 2`, which may also be 0 or 1.
pub fn shrunk_extents(on: &Rig) {
    for body in [
        "x[.., 2.., 1..-1] - x[.., ..-2, 2..] * x[.., 1..-1, ..-2]",
        "x[.., 1.., 2..].permute(1, 2, 0)",
        "pad(x[.., 2.., 2..], 1).mT",
        "sum(x[.., 2.., 2..].reshape(12, (h - 2) * (w - 2)), 1)",
    ] {
        on.case("x: f32[12, h, w]", body)
            .symbolic([[2, 2], [3, 2], [3, 3], [4, 9], [75, 80], [79, 77]])
            .check();
    }
}

/// With symbolic sizes, a copy that takes positions apart executes less than twice the instructions.
#[cfg(all(feature = "emulator", feature = "llvm"))]
pub fn instructions_of_copies(on: &Rig) {
    for body in
        ["pad(x, [(0, 0), (1, 1), (1, 1)])", "concat([x, x], 2)", "x.transpose(0, 1)", "x[.., 1.., ::2]"]
    {
        let case = || on.case("x: f32[8, h, w]", body);
        let [fixed, free] = [case().fixed([[37, 43]]), case().symbolic([[37, 43]])]
            .map(|case| case.check()[0].emulator["instructions"]);
        assert!(free < 2 * fixed, "{body}: {free} instructions with symbolic sizes, {fixed} with fixed ones");
    }
}
