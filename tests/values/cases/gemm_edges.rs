//! GEMMs whose edges, last steps and last vectors are cut, in each form of main loop.

use wavefuse::DType::*;

use super::gemms::assert_route;
use crate::harness::{Data, Rig};

/// An infinity or NaN just past an edge, in the next row, must not reach this row's sums.
pub fn ragged_vectors(on: &Rig) {
    let parameters = "a: T[m, k], b: T[k, n], c: T[n, k], d: T[k, m]";
    let case = |body| on.case(parameters, body).data(Data::Sprinkled);
    // As k, m, n.
    case("(a @ c.T, d.T @ b)").of(&[F16, F32]).fixed([[75, 35, 41], [14, 18, 70]]).check();
    case("(a as i32 @ b as i32, d.T as i32 @ c.T as i32)").of(&[I8]).fixed([[139, 21, 43]]).check();
    let free = on.case("a: T[m, k], b: T[k, n]", "a @ b").of(&[BF16]).data(Data::Sprinkled);
    free.symbolic([[7, 20, 9], [8, 20, 9], [9, 20, 7], [137, 20, 67]]).every_route().check();
}

/// A symbolic batch makes the largest tiles due. Their edges and their last step are cut.
pub fn largest_tiles(on: &Rig) {
    for (parameters, body) in [
        ("a: f16[b, 232, 264], c: f16[b, 200, 264]", "a @ c.mT"),
        ("a: bf16[b, 176, 264], c: bf16[b, 264, 248]", "a @ c"),
    ] {
        let reports = on.case(parameters, body).data(Data::Small).symbolic([[1]]).every_route().check();
        if reports[0].isa == "gfx942" {
            assert_route(reports, "x256");
        }
    }
    // A wide search tries each way to cut them.
    let case = on.case("a: f16[m, k], c: f16[n, k]", "a @ c.T").data(Data::Small);
    case.fixed([[264, 250, 250]]).every_route().check();
    let case = on.case("a: f32[b, 40, 124], c: f32[b, 40, 120]", "a.mT @ c").data(Data::Sprinkled);
    assert_route(case.symbolic([[1]]).every_route().check(), "128x");
}

/// A symbolic batch gives each team several columns, of which the last team has too few.
pub fn gemvs_with_shared_loads(on: &Rig) {
    let parameters = "x: T[b, 1, 4360], w: T[b, n, 4360]";
    let case = |body| on.case(parameters, body).symbolic([[1, 1], [2, 7]]).every_route();
    assert_route(case("x @ w.mT").of(&[F16, BF16]).data(Data::Small).check(), "-row");
    assert_route(case("(x + 1) @ abs(w).mT").of(&[F16]).data(Data::Small).check(), "-row");
    assert_route(case("x as i32 @ w.mT as i32").of(&[I8]).check(), "-row");
    let case = on.case("x: f16[1, 4360], w: f16[1030, 4360]", "x @ w.T").data(Data::Small);
    assert_route(case.every_route().check(), "-row");
}
