//! Convolutions whose windows are read in whole vectors.

use wavefuse::DType::*;
use wavefuse::Report;
use wavefuse_ir::Target;

use super::gemms::assert_route;
use crate::harness::{Data, Rig};

/// With channels last, a vector is padding or image as a whole, and a mask tells which.
pub fn padded_windows(on: &Rig) {
    let parameters = "x: T[b, h, w, 16], weight k: T[24, 16, 3, 3], weight wide: T[8, 24, 5, 7]";
    let body = "let y = relu(conv(x.permute(0, 3, 1, 2), k, padding = 1));
                (y.permute(0, 2, 3, 1), conv(y, wide, stride = [2, 1], padding = [4, 9], dilation = [2, 3]))";
    let images = [[0, 3, 3], [1, 1, 1], [2, 9, 7]];
    on.case(parameters, body).of(&[F16]).data(Data::Small).symbolic(images).fixed([[2, 9, 7]]).check();
    // Four channels make half a vector, and the second convolution's edges have more places than a mask has bits.
    let parameters = "x: T[2, 40, 4], weight k: T[12, 4, 3], weight long: T[8, 12, 19]";
    let body = "conv(conv(x.mT, k, padding = 1), long, padding = 9)";
    on.case(parameters, body).of(&[BF16, F32]).data(Data::Small).check();
    let body =
        "let y = conv(x.permute(0, 3, 1, 2), k, padding = 1); conv(resize(y, [10, 6]), k, padding = 1)";
    on.case("x: f16[2, 5, 3, 8], weight k: f16[8, 8, 3, 3]", body).data(Data::Small).check();
    // Padding is zeros whatever lies beside the row's end in memory.
    let body = "conv(conv(x.mT, k, padding = 1), k[..2, .., ..2], padding = 1)[.., .., ..1] > 0";
    let mut elements = [1.0; 2 * 4 * 8];
    elements[3 * 8..4 * 8].fill(f64::NAN);
    let case = on.case("x: f16[2, 4, 8], weight k: f16[8, 8, 3]", body).given("k", &[1.0]);
    case.given("x", &elements).gives(&[1.0; 4]).check();
    let body = "let y = conv(x.permute(0, 4, 1, 2, 3), k, padding = 1); conv(y, k, stride = 2, padding = 1)";
    on.case("x: f16[1, 4, 3, 5, 8], weight k: f16[8, 8, 3, 3, 3]", body).data(Data::Small).check();
}

/// With a stride of 1, neighbouring taps share a tile of the image. It has several rows, and starts within one.
pub fn halos(on: &Rig) {
    let has_halo = |reports: Vec<Report>| {
        if reports.iter().all(|report| Target::named(&report.isa).is_ok_and(|isa| isa.matrix.is_some())) {
            assert_route(reports, "+halo");
        }
    };
    let parameters = "x: T[b, h, w, 24], weight k: T[40, 24, 3, 3]";
    let layer = "relu(conv(x.permute(0, 3, 1, 2), k, padding = 1))";
    let case =
        |parameters: &str, body: &str| on.case(parameters, body).of(&[F16]).data(Data::Small).every_route();
    let last = format!("{layer}.permute(0, 2, 3, 1)");
    has_halo(case(parameters, &last).symbolic([[0, 2, 2], [3, 1, 1], [2, 11, 13]]).check());
    case(parameters, &last).fixed([[2, 11, 13]]).check();
    case(parameters, layer).symbolic([[1, 3, 2], [2, 9, 31]]).check();
    let body = "conv(x.mT, k, padding = 6, dilation = 3).mT";
    has_halo(case("x: T[b, n, 32], weight k: T[16, 32, 5]", body).symbolic([[2, 2], [3, 101]]).check());
}

/// With channels last, the groups are interleaved in memory, and are worked out side by side.
pub fn grouped_convolutions(on: &Rig) {
    for (groups, depth) in [(12, 4), (3, 16)] {
        let channels = groups * depth;
        let parameters = format!("x: T[b, h, 7, {channels}], weight k: T[{channels}, {depth}, 3, 3]");
        let layer = format!("relu(conv(x.permute(0, 3, 1, 2), k, padding = 1, groups = {groups}))");
        let case = on.case(&parameters, &format!("{layer}.permute(0, 2, 3, 1)")).of(&[F16]).data(Data::Small);
        let reports = case.symbolic([[0, 1], [2, 3]]).fixed([[2, 5]]).every_route().check();
        // The epilogue puts the groups side by side again.
        assert!(on.is_plain() || reports.iter().any(|report| report.launches == 1), "{reports:?}");
        on.case(&parameters, &layer).of(&[F16]).data(Data::Small).fixed([[1, 5]]).every_route().check();
    }
}

/// Small groups are joined, with zeros between their weights. An infinity in one group must not reach the others.
pub fn joined_groups(on: &Rig) {
    let mut elements = [1.0; 997];
    (elements[0], elements[500]) = (f64::INFINITY, f64::NAN);
    for (filters, window) in [(48, 3), (24, 1)] {
        let parameters = format!("x: T[b, 15, 17, 48], weight k: T[{filters}, 4, {window}, {window}]");
        let body = "conv(x.permute(0, 3, 1, 2), k, padding = 1, groups = 12).permute(0, 2, 3, 1)";
        let case = on.case(&parameters, body).of(&[BF16]).given("x", &elements).given("k", &[1.0, 2.0, 3.0]);
        if window == 3 { case.symbolic([[0], [2]]) } else { case }.fixed([[1]]).check();
    }
}
