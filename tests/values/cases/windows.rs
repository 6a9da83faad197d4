//! Depthwise convolutions, pools and resizes, whose lanes take patches, with the channels first and last.

use wavefuse::DType::*;

use crate::harness::{Case, Data, Rig};

/// A layer of the image `x`, which has 12 channels, in each layout.
fn in_both_layouts<'a>(on: &'a Rig, others: &str, layer: &str) -> [Case<'a>; 2] {
    let around = format!("let x = x.permute(0, 3, 1, 2); ({layer}).permute(0, 2, 3, 1)");
    [("b, 12, h, w", layer), ("b, h, w, 12", &around)]
        .map(|(shape, body)| on.case(&format!("x: T[{shape}], {others}"), body).every_route())
}

pub fn depthwise_windows(on: &Rig) {
    let layer = "relu(conv(x, k, bias, padding = 1, groups = 12))";
    for case in in_both_layouts(on, "k: T[12, 1, 3, 3], bias: T[12]", layer) {
        let case = case.of(&[F16]).data(Data::Sprinkled);
        case.symbolic([[0, 4, 4], [9, 2, 3], [2, 7, 9], [1, 5, 16]]).fixed([[14, 14, 7]]).check();
    }
    let layer = "conv(x, k, stride = 2, padding = 2, dilation = [2, 1], groups = 12)";
    for case in in_both_layouts(on, "weight k: T[24, 1, 3, 5]", layer) {
        case.fixed([[3, 19, 13]]).check();
    }
    let gradients = on.case("x: T[2, 1, 21, 20], k: T[2, 1, 3, 3]", "conv(x, k, padding = 1)");
    gradients.check();
    let volume = "conv(x, k, padding = 1, groups = 3)";
    on.case("x: T[2, 3, 9, 10, 11], k: T[3, 1, 3, 3, 3]", volume).of(&[I32]).data(Data::Small).check();
}

/// These are cut into parts of 8 elements.
pub fn long_windows(on: &Rig) {
    let causal = "conv(x, k, padding = [(60, 0)], dilation = 2, groups = 5)";
    let case = on.case("x: T[2, 5, n], k: T[5, 1, 31]", causal).of(&[I32]).data(Data::Small);
    let reports = case.fixed([[203]]).check();
    assert!(on.is_plain() || on.is_cpu() || reports.iter().all(|report| report.launches == 1));
    let layers = "(conv(x, k, padding = 4, groups = 4), max_pool(x, [13, 9], 1, [6, 4]))";
    on.case("x: T[1, 4, 11, 12], k: T[4, 1, 9, 9]", layers).data(Data::Sprinkled).check();
}

pub fn pooled_windows(on: &Rig) {
    for case in in_both_layouts(on, "", "max_pool(x, 3, stride = 2, padding = 1, ceil_mode = true)") {
        case.data(Data::Sprinkled).symbolic([[3, 12, 17]]).fixed([[9, 30, 28]]).check();
    }
    for case in in_both_layouts(on, "", "avg_pool(x, 3, 1, 1, count_include_pad = false)") {
        case.of(&[BF16]).fixed([[3, 14, 19]]).check();
    }
}

pub fn resized_windows(on: &Rig) {
    for case in in_both_layouts(on, "", r#"resize(x, [2 * h, 2 * w], "linear")"#) {
        case.symbolic([[1, 0, 3], [3, 19, 25]]).check();
    }
}

/// Small planes with ragged rows go through shared memory. The sizes give a workgroup one plane or many, leave the
/// last one fewer, and end the tensor in part of a vector; the largest planes do not fit, and the smallest hold no patch.
pub fn windows_in_small_planes(on: &Rig) {
    let layer = "relu(conv(x, k, bias, padding = 2, groups = 3)) + x";
    let case = on.case("x: T[b, 3, h, w], k: T[3, 1, 5, 5], bias: T[3]", layer).of(&[F16]).every_route();
    let sizes = [[9, 3, 7], [29, 7, 7], [3, 19, 13], [1, 57, 59], [1, 70, 71]];
    case.data(Data::Sprinkled).symbolic(sizes).fixed([[15, 9, 11]]).check();

    let both = "let y = max_pool(x, 3, stride = 2, padding = 1); (y, y > 0)";
    let case = on.case("x: T[b, 7, h, w]", both).of(&[BF16, U8]).every_route().data(Data::Sprinkled);
    case.symbolic([[41, 7, 7], [2, 38, 21]]).check();
    let causal = "conv(x, k, padding = [(6, 0)], dilation = 2, groups = 5)";
    let case = on.case("x: T[b, 5, n], k: T[5, 1, 4]", causal).of(&[F64]).every_route();
    case.symbolic([[7, 14], [3, 211]]).check();
    let enlarged = on.case("x: T[b, 5, h, w]", r#"resize(x, [3 * h, 4 * w], "linear")"#);
    enlarged.of(&[F16]).every_route().symbolic([[23, 7, 7]]).check();
}
