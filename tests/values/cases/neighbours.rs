//! Maps whose points share work or memory with their neighbours. Outputs are just large enough for patches.

use wavefuse::DType::*;

use crate::harness::Rig;

pub fn stencils(on: &Rig) {
    let step = "u = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]);";
    let steps = on.case("mut u: T[m, n]", &format!("for _ in 0..2 {{ {step} }} u"));
    let reports = steps.symbolic([[5, 5], [267, 260], [263, 271]]).fixed([[265, 262]]).check();
    assert!(on.is_plain() || reports.iter().all(|report| report.launches == 1));

    let box_3d = "u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 2:] - u[1:-1, :-2, 1:-1] * u[1:-1, 2:, :-2] + c[1:-1]";
    on.case("u: T[a, b, n], c: T[n]", box_3d).of(&[I16]).fixed([[39, 41, 50]]).check();
    let padded =
        "let p = pad(u * 2, 1, 7); (p[:-2, 1:-1] ^ p[2:, 2:] ^ p[1:-1, :-2] ^ u, p[2:, :-2] + p[1:-1, 2:])";
    on.case("u: i32[m, n]", padded).symbolic([[0, 9], [259, 256]]).fixed([[257, 258]]).check();
    on.case("x: i8[n]", "x[2:] - x[1:-1] + flip(x[:-2])").fixed([[66_002]]).check();
}

pub fn transposes(on: &Rig) {
    let sum = || on.case("x: T[m, n], y: T[n, m]", "x + y.T");
    sum().symbolic([[3, 2], [260, 264], [257, 259]]).check();
    sum().of(&[BF16]).fixed([[264, 250]]).check();
    on.case("x: T[a, b, c]", "x.mT.reshape(a, -1)").of(&[U8]).fixed([[9, 160, 48]]).check();
    on.case("x: T[a, b, c]", "x.permute(2, 0, 1) > 0").of(&[F64]).fixed([[150, 148, 3]]).check();
}

/// Short and odd axes go through a shared tile, or into a patch whole.
pub fn permutations(on: &Rig) {
    let check = |parameters, body, dtype| on.case(parameters, body).of(&[dtype]).every_route().check();
    check("x: T[9, 7, 19, 7, 8]", "x.permute(0, 4, 2, 1, 3)", F16);
    check("x: T[131, 173, 3], y: T[173, 131, 3]", "x.transpose(0, 1) - y", I32);
    check("x: T[257, 261], y: i16[257, 261]", "(x.T, x.T as i16 + y.T)", U8);
    check("x: u8[2, 101, 112, 3], s: T[3]", "(x as T * s).permute(0, 3, 1, 2)", F32);
    check("x: T[2, 3, 90, 100]", "pad(x, (0, 1), axis = 1).permute(0, 2, 3, 1)", BF16);
    check("x: T[5, 2, 2, 57, 60]", "x.permute(0, 3, 1, 4, 2)", I64);
    check("x: T[50, 37, 24], y: T[50, 20, 24]", "concat([x, y], 1).mT", F16);
    check("x: T[259, 256]", "(x.T, x.T & (x.T ^ true))", Bool);
    check("x: T[64, 128, 8], y: T[5, 1, 1, 128]", "x.permute(2, 0, 1) + y", F16);
    let windows = "max_pool(x.permute(0, 3, 1, 2), 3, stride = 1, padding = 1)";
    check("x: T[2, 9, 11, 20]", windows, F32);
    on.case("x: T[a, b, c]", "x.mT").of(&[F16]).symbolic([[2, 3, 11_001], [3, 136, 168]]).check();
}

/// Elements that lie a few places apart, or backwards, come out of whole vectors.
pub fn near_elements(on: &Rig) {
    let body = "(x[.., ..;2] + x[.., 1..;2], flip(x, 1), x[.., 1..-3], x[.., 2..;3])";
    on.case("x: T[5, 48]", body).of(&[U8, F16, I32, I64]).check();
}
