//! Transposed convolutions: by a fold, by a pixel shuffle, and by phases.

use wavefuse::DType::*;

use crate::harness::{Data, Rig};

/// Each is held against the convolution of its input with zeros in the gaps, which integers give exactly.
pub fn transposed_convolutions(on: &Rig) {
    // As window, stride, padding, dilation and output padding.
    for [size, stride, padding, dilation, extra] in [
        [4, 2, 1, 1, 0],
        [3, 2, 1, 1, 1],
        [2, 2, 0, 1, 0],
        [3, 3, 1, 1, 0],
        [2, 2, 0, 1, 1],
        [7, 3, 4, 1, 2],
        [3, 1, 1, 2, 0],
        [2, 3, 0, 1, 0],
        [3, 2, 1, 2, 0],
    ] {
        let (margin, last) = (dilation * (size - 1) - padding, stride - 1);
        let after = margin + extra - last;
        let parameters =
            format!("x: i32[2, 4, h, 3], weight k: i32[4, 3, {size}, {size}], weight bias: i32[6]");
        let body = format!(
            "let found = conv_transpose(x, k, bias, {stride}, {padding}, {dilation}, 2, output_padding = {extra});
             let gaps = pad(x.reshape(2, 4, h, 1, 3, 1), [(0, 0), (0, 0), (0, 0), (0, {last}), (0, 0), (0, {last})]);
             let spread = gaps.reshape(2, 4, h * {stride}, 3 * {stride});
             let spread = pad(spread, [(0, 0), (0, 0), ({margin}, {after}), ({margin}, {after})]);
             let turned = k.flip(2).flip(3).reshape(2, 2, 3, {size}, {size}).transpose(1, 2);
             let wanted = conv(spread, turned.reshape(6, 2, {size}, {size}), bias, dilation = {dilation}, groups = 2);
             (sum((found != wanted) as i32), found)"
        );
        let case = on.case(&parameters, &body).data(Data::Small).gives(&[0.0]);
        if size == 3 && stride == 2 { case.symbolic([[1], [4]]) } else { case.fixed([[4]]) }.check();
    }
    // With a window as long as the stride, the GEMM's epilogue stores each window in its place.
    let body = "relu(conv_transpose(x.permute(0, 3, 1, 2), k, bias, stride = 2)).permute(0, 2, 3, 1)";
    let case = on.case("x: f16[b, h, w, 16], weight k: f16[16, 8, 2, 2], weight bias: f16[8]", body);
    case.data(Data::Small).symbolic([[2, 3, 5]]).fixed([[2, 3, 5]]).check();
    // An infinity reaches only the positions that its window covers.
    let case = on.case("x: f16[1, 1, 3], k: f16[1, 1, 3]", "conv_transpose(x, k, stride = 2)");
    let (case, infinity) = (case.given("k", &[1.0, 2.0, 3.0]), f64::INFINITY);
    case.given("x", &[infinity, 1.0, 2.0]).gives(&[infinity, infinity, infinity, 2.0, 5.0, 4.0, 6.0]).check();
    let case = on.case("x: f32[1, 1, 2], k: f32[1, 1, 2]", "conv_transpose(x, k)").given("x", &[1.0, 1.0]);
    case.given("k", &[infinity, 1.0]).gives(&[infinity, infinity, 1.0]).check();
}

/// A layer on an image that has its channels last, as its result has.
fn with_channels_last(layer: &str) -> String {
    format!("let x = x.permute(0, 3, 1, 2); ({layer}).permute(0, 2, 3, 1)")
}

/// On a GPU, overlapping windows are one GEMM, whose epilogue stores each phase in its place and crops the result.
pub fn phases_of_transposed_convolutions(on: &Rig) {
    for (window, options) in [
        ("4, 4", "stride = 2, padding = 1"),
        ("3, 3", "stride = 2, padding = 1"),
        ("3, 3", "stride = 2, padding = 1, output_padding = 1, groups = 2"),
        ("3, 3", "padding = 1, dilation = [1, 2]"),
        ("1, 7", "stride = [1, 3], padding = [0, 2]"),
    ] {
        let filters = if options.contains("groups") { 4 } else { 8 };
        let parameters =
            format!("x: f16[b, h, w, 16], weight k: f16[16, {filters}, {window}], weight bias: f16[8]");
        let body = with_channels_last(&format!("relu(conv_transpose(x, k, bias, {options}))"));
        let case = on.case(&parameters, &body).data(Data::Small).fixed([[2, 5, 7]]);
        let case = if window == "4, 4" { case.symbolic([[0, 2, 2], [3, 1, 1], [2, 5, 7]]) } else { case };
        let reports = case.check();
        let is_one_launch = reports.last().is_some_and(|report| report.launches == 1);
        assert!(on.is_plain() || on.is_cpu() || on.is_reference() || is_one_launch, "{options}: {reports:?}");
    }
    // Vectors straddle these phases, and the residual has no element where the sums are cropped.
    let body = "(conv_transpose(x.mT, k, stride = 4, padding = 2) + r.mT).mT";
    on.case("x: T[3, 9, 6], k: T[6, 5, 8], r: T[3, 36, 5]", body).of(&[BF16, F32]).data(Data::Small).check();
    // With the channels first, in two equal layers.
    let layer = "stride = 2, padding = 1";
    let body = format!("conv_transpose(x, k, {layer}) * conv_transpose(x + 1, k, {layer})");
    on.case("x: f32[2, 8, 2, 3, 2], weight k: f32[8, 4, 3, 4, 3]", &body).data(Data::Small).check();
}

/// Each filter sees one channel, so the phases are a stencil. Infinities still reach only their own windows.
pub fn depthwise_transposed_convolutions(on: &Rig) {
    let layer = "conv_transpose(x, k, stride = 2, padding = 1, groups = 8)";
    let mut elements = [2.0; 37];
    elements[0] = f64::INFINITY;
    let case = on.case("x: f16[b, h, w, 8], weight k: f16[8, 1, 4, 4]", &with_channels_last(layer));
    case.given("x", &[1.0, 3.0])
        .given("k", &elements)
        .symbolic([[1, 1, 1], [2, 5, 7]])
        .fixed([[2, 5, 7]])
        .check();
    let case = on.case("x: f32[2, 8, 5, 7], k: f32[8, 2, 3, 3]", layer);
    case.given("x", &elements).given("k", &[1.0, 2.0]).check();
}

/// By phases, zeros stand for what lies beyond the image and the window. They must not turn an infinity into NaN.
pub fn special_values_of_transposed_convolutions(on: &Rig) {
    let ordinary = |count: usize| Vec::from_iter((0..count).map(|at| (at % 3 + 1) as f64));
    let body = with_channels_last("conv_transpose(x, k, stride = 2, padding = 1)");
    for (size, name, special) in [(4, "k", f64::INFINITY), (3, "x", f64::NEG_INFINITY), (3, "x", f64::NAN)] {
        let mut inputs = [("x", ordinary(2 * 3 * 5 * 8)), ("k", ordinary(8 * 8 * size * size))];
        for (_, elements) in inputs.iter_mut().filter(|(own, _)| *own == name) {
            for at in [0, 61, elements.len() - 1] {
                elements[at] = special;
            }
        }
        let case = on.case(&format!("x: f16[2, 3, 5, 8], weight k: f16[8, 8, {size}, {size}]"), &body);
        case.given("x", &inputs[0].1).given("k", &inputs[1].1).every_route().check();
    }
    // This one has more terms than one round of a repair.
    let body = "conv_transpose(x.mT, k, stride = 2)[0, 0]";
    let (case, infinity) = (on.case("x: f32[1, n, 20], k: f32[20, 1, 3]", body), f64::INFINITY);
    let case = case.given("x", &[1.0]).given("k", &[infinity, 2.0, 3.0]).symbolic([[2]]);
    case.gives(&[infinity, 40.0, infinity, 40.0, 60.0]).check();
}
