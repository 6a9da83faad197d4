//! The forms that library routes take apart: strided operands, prologues, biases and epilogues. Each case runs
//! by every candidate that the device has.

use wavefuse::DType::*;
use wavefuse::Report;

use super::FLOATS;
use crate::harness::{Data, LIBRARY_GELU, Rig};

fn was_solved_by(reports: &[Report], solution: &str) -> bool {
    reports.iter().flat_map(|report| &report.gemms).any(|gemm| gemm.solution == solution)
}

pub fn operand_layouts(on: &Rig) {
    siblings(on);
    on.case("a: T[20, 32], b: T[12, 32], c: f32[12]", "a as f32 @ b.T as f32 + c").of(&[BF16, I8]).check();
    on.case("a: i8[20, 32], b: i8[12, 32]", "a as i32 @ b.T as i32").check();
    let body = "(a[1.., 3..] @ b[3.., ..5], a[..;2] @ b[.., ..;2], a.flip(1) @ b, b.T[1..] @ a.T, a[..1].broadcast(4, k) @ b)";
    on.case("a: T[m, k], b: T[k, 24]", body).of(&[F16, F32]).symbolic([[19, 6], [32, 17]]).check();
    let body = "(q.transpose(1, 2) @ v.permute(0, 2, 3, 1), w @ q[0].mT, q[.., .., 1] @ v[.., .., 0].mT)";
    on.case("q: T[b, s, 3, 8], v: T[b, s, 3, 8], w: T[5, 8]", body)
        .of(&[BF16])
        .symbolic([[2, 9], [1, 1]])
        .check();
}

pub fn prologues_and_epilogues(on: &Rig) {
    let parameters = "ids: i64[n], table: T[11, 20], w: i8[12, 18], scale: T[12], rows: T[n, 1]";
    let body = "let y = table[ids] @ pad(w as T, [(0, 0), (1, 1)]).T; (y * scale * rows, y)";
    on.case(parameters, body)
        .of(&[F32])
        .given("ids", &[3.0, -1.0, 10.0, 0.0])
        .symbolic([[0], [7]])
        .regrouped()
        .every_route()
        .check();
    let case = on.case("ids: i32[4], table: f32[5, 8], w: f32[8, 8]", "table[ids] @ w");
    case.given("ids", &[0.0, 5.0]).failing().check();
}

pub fn library_epilogues(on: &Rig) {
    let parameters = "x: T[m, 40], w: T[24, 40], bias: T[24]";
    let case = on.case(parameters, "x @ w.T + bias").of(FLOATS).regrouped();
    let reports = case.symbolic([[1], [24]]).every_route().check();
    assert!(on.is_plain() || was_solved_by(&reports, "library") == was_solved_by(&reports, "library+bias"));
    let rounded_once = on.case(parameters, "(x as f32 @ w.T as f32 + bias as f32) as T").of(&[F16, BF16]);
    rounded_once.fixed([[24]]).every_route().check();
    let body = "let y = (x as f32 @ w.T as f32 + bias as f32) as T; (y, relu(y) * x[.., ..24])";
    on.case(parameters, body).of(&[F16]).fixed([[24]]).every_route().check();
    let gelu = format!("{LIBRARY_GELU} pub fn case<T = f16>({parameters}) {{ gelu_tanh(x @ w.T + bias) }}");
    // Each sum is the first element of its row, and these cover the range where GELU turns.
    let first = |element: f64| std::iter::once(element).chain([0.0; 39]);
    let sweep = Vec::from_iter((-512..512).flat_map(|step| first(f64::from(step) / 64.0)));
    for text in [gelu.clone(), gelu.replace("f16", "bf16")] {
        on.file(&text).fixed([[24]]).regrouped().check();
        let case = on.file(&text).given("x", &sweep).given("w", &Vec::from_iter(first(1.0)));
        case.given("bias", &[0.0]).fixed([[1024]]).regrouped().check();
    }
    // A library would lose the NaN, and add the bias along the other axis.
    for body in ["relu(x @ w.T + bias)", "x @ w.T + bias[.., None]"] {
        on.case(&parameters.replace('m', "24"), body).of(&[F16]).data(Data::Sprinkled).check();
    }
}

fn siblings(on: &Rig) {
    let parameters =
        "x: T[m, 48], weight q: T[40, 48], weight k: T[8, 48], v: T[48], weight b: T[40], weight c: T[8]";
    for body in
        ["(x @ k.T + c, x @ q.T + b)", "let y = abs(x); (y @ k.T * c, y @ q.T, y @ v, relu(y @ q[8..16].T))"]
    {
        let reports = on.case(parameters, body).of(&[F16]).symbolic([[1], [9]]).regrouped().check();
        assert!(
            reports.iter().all(|report| [8, 40].iter().all(|&n| report.gemms.iter().any(|gemm| gemm.n == n)))
        );
    }
    // A broadcast operand is the same formula at both widths.
    let body = "(x @ g.broadcast(48, 16), x @ g.broadcast(48, 40))";
    on.case("x: f32[9, 48], g: f32[48, 1]", body).every_route().check();
}

/// Past the sides of the CPU library's tiles and blocks.
pub fn library_tiles(on: &Rig) {
    let case = on.case("a: T[2, m, k], b: T[k, n], c: T[2, n, k], bias: T[n]", "(a @ b + bias, a @ c.mT)");
    case.of(&[F16, F32]).data(Data::Small).symbolic([[250, 3, 245], [30, 250, 100]]).regrouped().check();
}
