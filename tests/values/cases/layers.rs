//! Convolution, pooling, resizing and attention, whose views and sums meet every schedule.

use wavefuse::DType::*;

use crate::harness::{Data, Rig};

const IMAGES: [[usize; 3]; 4] = [[0, 4, 4], [1, 3, 3], [2, 9, 16], [1, 17, 5]];

pub fn convolutions(on: &Rig) {
    let parameters = "x: T[b, 6, h, w], weight k: T[10, 6, 3, 3], weight bias: T[10]";
    let body =
        "(relu(conv(x, k, bias, stride = [2, 1], padding = 1)), conv(x, k[.., ..3, .., 1..], groups = 2))";
    on.case(parameters, body).symbolic(IMAGES).check();
    on.case(parameters, body).of(&[F16]).fixed([[2, 9, 16]]).check();
    let body = "(conv(x, k[..6, ..1], padding = 2, dilation = 2, groups = 6), \
                 conv_transpose(x, k.transpose(0, 1), bias, stride = 2, padding = 1))";
    on.case(parameters, body).symbolic(IMAGES).fixed([[2, 9, 16]]).check();
    let body = "batch_norm(conv(x, k, bias, padding = 1), bias, abs(bias), flip(bias), bias)";
    on.case(parameters, body).regrouped().fixed([[1, 5, 8]]).check();
}

/// Between convolutions, the compiler stores the channels last.
pub fn chained_convolutions(on: &Rig) {
    let parameters =
        "x: T[b, 3, h, w], weight first: T[8, 3, 3, 3], weight k: T[8, 8, 3, 3], weight bias: T[8]";
    let body = "let y = max_pool(relu(conv(x, first, bias, padding = 1)), 3, stride = 2, padding = 1);
                let z = y + conv(relu(conv(y, k[.., .., ..1, ..1])), k, bias, padding = 1);
                (z, sum(conv(z, k[.., ..1], padding = 1, groups = 8), [2, 3]), conv(z, k, stride = 2, padding = 1))";
    on.case(parameters, body).of(&[I32]).data(Data::Small).symbolic(IMAGES).fixed([[1, 9, 16]]).check();
    let body = "conv(relu(conv(x, first, bias, stride = 2)), k, padding = 1)";
    on.case(parameters, body).of(&[F16]).fixed([[2, 9, 16]]).check();
}

pub fn pools_and_resizing(on: &Rig) {
    let body = "(max_pool(x, 3, stride = 2, padding = 1, ceil_mode = true), avg_pool(x, [2, 9], 1, [0, 4]))";
    on.case("x: f32[b, 3, h, w]", body).data(Data::Sprinkled).symbolic(IMAGES).fixed([[2, 9, 16]]).check();
    let body = r#"(resize(x, [2 * h, 7]), resize(x, [2, 2 * w], "linear", antialias = true), pad(x, (2, 5), axis = 2, mode = "reflect"))"#;
    on.case("x: f32[b, 3, h, w]", body).symbolic(IMAGES).fixed([[2, 9, 16]]).check();
}
