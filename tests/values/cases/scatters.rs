//! Scatters of many updates, in each of the forms that spread them over a GPU.

use wavefuse::DType::*;
use wavefuse::Tensor;

use crate::harness::{Data, Rig};

/// Indices below `m`. Half of them name one place, and the others are spread evenly.
const SKEWED: &str = "let at = where(i % 2 == 0, m / 2, i / 2 % m);";

pub fn histograms(on: &Rig) {
    let case = |body: &str| on.case("x: T[m], i: u32[n], u: T[n]", &format!("{SKEWED} {body}"));
    // As m, n: copies of each bin, a bin for each place, more places than bins with few updates for each and with
    // many, and more places than updates.
    let sizes = [[1, 8200], [10, 9000], [1500, 8193], [11_000, 20_000], [8300, 30_000], [40_000, 4000]];
    case("scatter_add(x, at, u)").of(&[F32, I64]).symbolic(sizes).fixed([[7, 9000]]).check();
    case("scatter_add(x, at, u)").of(&[BF16, F64, I8]).data(Data::Sprinkled).fixed([[3000, 8200]]).check();
    case("scatter_add(flip(x), at, u)").of(&[F16, F32]).data(Data::Extreme).fixed([[8200, 25_000]]).check();
    let extremes = r#"(scatter(x, at, u, 0, "min"), scatter(x, at, u, 0, "max"))"#;
    case(extremes).of(&[F16, F64, I32, U8, Bool]).data(Data::Special).fixed([[4000, 8200]]).check();
    let along = r#"scatter_along_axis(x, i % 50, u, 1, "add")"#;
    on.case("x: f32[a, 50, b], i: i32[a, 90, b], u: f32[a, 90, b]", along)
        .symbolic([[3, 1], [2, 70], [130, 1]])
        .check();
}

pub fn exact_scatter_adds(on: &Rig) {
    let (huge, tiny, infinity) = (2_f64.powi(100), 2_f64.powi(-149), f64::INFINITY);
    // Each place has three updates, and a scale of its own.
    let places = [
        ([2_f64.powi(40), 3.0, -(2_f64.powi(40))], 3.0),
        ([huge, huge, -huge], huge),
        ([tiny, tiny, 3.0 * tiny], 5.0 * tiny),
        ([infinity, -huge, infinity], infinity),
        ([1.0, -infinity, 1.0], -infinity),
        ([infinity, 1.0, -infinity], f64::NAN),
        ([f64::NAN, infinity, 1.0], f64::NAN),
        ([0.0, 0.0, 0.0], 0.0),
    ];
    let (terms, sums) = (places.map(|place| place.0).concat(), places.map(|place| place.1));
    // With many more updates, all of them 0, the sum takes one pass and not two.
    let body = "let at = iota(n) % 24 / 3 + iota(n) / 24 % 1030 * 8;
                scatter_add(zeros([8240], f32), at, pad(u, [[0, n - 24]]))[..8]";
    on.case("u: f32[24], z: u8[n]", body).given("u", &terms).gives(&sums).fixed([[24], [24_700]]).check();

    // Atomics take their turns in any order, so the order of the updates must change no bit.
    let text = "pub fn f(x: f32[m], i: u32[n], u: f32[n]) {
                    (scatter_add(x, i % m, u), scatter_add(x, flip(i) % m, flip(u)))
                }";
    let model = on.compile(text);
    for places in [5, 2100, 9000].into_iter().filter(|_| !on.is_cpu()) {
        let shapes = [(F32, places), (U32, 20_000), (F32, 20_000)].into_iter().enumerate();
        let inputs = shapes.map(|(number, (dtype, length))| Data::Random.tensor(number, dtype, &[length]));
        let sums = model.run(&Vec::from_iter(inputs)).unwrap();
        assert_eq!(sums[0], sums[1], "with {places} places");
    }
}

/// Each term is the greatest of a limb that stands for 16 exponents, which so many of them would overflow.
pub fn limbs_of_long_lists(on: &Rig) {
    let (count, term) = ((1 << 24) + 4096, 4.0 - 2_f32.powi(-22));
    let body = format!("scatter_add(zeros([8300], f32), zeros([{count}], i32), u[0])[..2]");
    let sums = on.run(&format!("pub fn f(u: f32[1]) {{ {body} }}"), &[Tensor::new(&[1], &[term]).unwrap()]);
    assert_eq!(sums[0].as_slice::<f32>().unwrap(), [(f64::from(count) * f64::from(term)) as f32, 0.0]);
}

pub fn scatters_of_slices(on: &Rig) {
    let case = |body: &str| on.case("x: T[m, 8], i: u32[n], u: T[n, 8]", &format!("{SKEWED} {body}"));
    // As m, n: one level of blocks and two, and one pass of the sort and more.
    let sizes = [[3, 129], [1, 160], [300, 700], [40, 5000], [70_000, 200]];
    case("scatter_add(x, at, u * 2)").symbolic(sizes).fixed([[500, 4200]]).check();
    case(r#"scatter(x, at, u, 0, "max")"#).of(&[BF16, I16]).data(Data::Sprinkled).fixed([[90, 400]]).check();
    case(r#"scatter(x, at, 1 + u / 64, 0, "multiply")"#).fixed([[20, 4100]]).check();
    // These cannot be in place, and write all of the output in their last launch.
    case("(scatter_add(flip(x), at, u), scatter(zeros_like(x), at, u))")
        .symbolic([[300, 700], [900, 200], [2000, 200]])
        .check();
    let messages = "scatter_add(x, to % 60, x[from % 60] * w[.., None])";
    on.case("x: f16[60, c], from: i64[500], to: i64[500], w: f16[500]", messages)
        .symbolic([[3], [13]])
        .check();
    let along_rows = r#"(scatter_add(x, i % 30, u, 1), scatter(x, i % 30, u, 1, "max"))"#;
    on.case("x: T[17, 30], i: i32[200], u: T[17, 200]", along_rows).of(&[F32, I8]).check();
    let batched = r#"scatter_along_axis(x, i[.., .., None] % 9, u, 1, "add")"#;
    on.case("x: i32[3, 9, 6], i: i32[3, 200], u: i32[3, 200, 6]", batched).check();
}

pub fn last_updates_stay(on: &Rig) {
    let sizes = [[1, 129], [50, 40], [50, 300], [3000, 300], [6000, 9000]];
    on.case("x: f32[m], i: i64[n], u: f32[n]", "scatter(x, i % m, u)").symbolic(sizes).check();
    let cache = on.case("x: f16[2, m, 64], i: i32[n], u: f16[2, n, 64]", "scatter(x, i % m, u, 1)");
    cache.symbolic(sizes[..4].to_vec()).fixed([[30, 20]]).check();
    on.case("x: u8[5, 30, 3], i: i32[5, 40, 3], u: u8[5, 40, 3]", "scatter_along_axis(x, i % 30, u, 1)")
        .check();
}

pub fn indices_that_count_up(on: &Rig) {
    let case =
        |body| on.case("x: f16[2, m, 24], start: i32[1], u: f16[2, n, 24]", body).given("start", &[-20.0]);
    // With more updates than positions, the negative indices name the same places as the others.
    let reports =
        case("scatter(x, start + iota(n, i32), u, 1)").symbolic([[50, 40], [25, 1], [25, 40]]).check();
    assert!(reports[0].launches == 2 || on.is_plain(), "it takes {} launches", reports[0].launches);
    case("scatter_add(x, iota(n) + (start as i64), u, 1)").fixed([[40, 40], [39, 40]]).check();
    on.case("x: f32[300], u: f32[300]", "scatter_add(x, iota(300, u8), u)").check();
}

pub fn bad_indices_among_many(on: &Rig) {
    for count in [40, 200] {
        let indices = Vec::from_iter((0..count).map(|at| if at == 37 { 60.0 } else { 0.0 }));
        for (shape, body) in [("[m]", "scatter_add"), ("[m, 4]", "scatter_add"), ("[m, 64]", "scatter")] {
            let case = on.case(&format!("x: f32{shape}, i: i32[{count}]"), &format!("{body}(x, i, 1)"));
            case.given("i", &indices).symbolic([[0], [5], [60]]).failing().check();
        }
    }
}

pub fn short_lists(on: &Rig) {
    let case = |body: &str| on.case("x: T[m, 8], i: u32[n], u: T[n, 8]", &format!("{SKEWED} {body}"));
    let sizes = [[3, 0], [1, 1], [1, 2], [5, 7], [300, 127], [20_000, 20]];
    for report in case("scatter_add(x, at, u)").symbolic(sizes).check() {
        // The indices and the copy may take one each.
        assert!(report.launches <= 3 || on.is_plain(), "it takes {} launches", report.launches);
    }
    let others = r#"(scatter(x, at, u), scatter(x, at, u, 0, "min"), scatter(x, at, u, 0, "multiply"))"#;
    case(others).of(&[BF16, I8]).data(Data::Sprinkled).fixed([[9, 23]]).check();
    // Each token has two of the experts, which may be the same.
    let routing = r#"scatter_along_axis(zeros([m, 64], T), i % 3 * 20 - 20, u, 1, "add")"#;
    on.case("i: i32[m, 2], u: T[m, 2]", routing).of(&[F16, F64]).symbolic([[1], [2100]]).check();
}

pub fn lists_on_chip(on: &Rig) {
    let parameters = "x: T[a, m, b], i: i32[a, n, b], u: T[a, n, b]";
    let case =
        |x, combine| on.case(parameters, &format!(r#"scatter_along_axis({x}, i % m, u, 1, "{combine}")"#));
    // As a, b, m, n: many blocks in a workgroup and a ragged last one, interleaved lists, several rounds, and parts.
    let sizes = [[150, 1, 7, 16], [3, 5, 20, 33], [2, 1, 300, 5000], [2, 1, 4500, 900], [1, 3, 1500, 600]];
    let reports = case("x", "add").symbolic(sizes).check();
    assert!(on.is_plain() || on.is_cpu() || reports.iter().all(|report| report.arena_bytes <= 256));
    case("flip(x, 1)", "add").of(&[F16, F64, I64]).data(Data::Sprinkled).fixed([sizes[0]]).check();
    case("x", "min").of(&[BF16, U64]).data(Data::Special).fixed([sizes[1]]).check();
    case("zeros_like(x)", "replace").symbolic([sizes[0], sizes[1], [2, 1, 21_000, 50]]).check();
}

pub fn few_updates_for_many_places(on: &Rig) {
    // One segment is long, and the others have up to a few updates. The keys need three digits.
    let indices = "let at = where(i % 2 == 0, m / 2, i / 2 % 150 * 1999);";
    let case = |body: &str| on.case("x: T[m], i: u32[n], u: T[n]", &format!("{indices} {body}"));
    let sizes = [[300_000, 5], [300_000, 700], [300_000, 4500]];
    let reports = [
        case("scatter_add(x, at, u)").symbolic(sizes).fixed([sizes[2]]).check(),
        case(r#"scatter(zeros_like(x), at, u, 0, "max")"#).of(&[I16]).fixed([[450_000, 10_300]]).check(),
        case("scatter(x, at, u)").of(&[U8]).fixed([sizes[1]]).check(),
    ];
    for report in reports.concat().into_iter().filter(|_| !on.is_plain()) {
        assert!(report.arena_bytes < 400_000, "it takes {} bytes of scratch", report.arena_bytes);
    }
    let along = r#"scatter_along_axis(x, i % 40 * 500, u, 1, "add")"#;
    on.case("x: f64[3, 30000], i: i32[3, 130], u: f64[3, 130]", along).check();
}

pub fn scalars_travel_with_their_index(on: &Rig) {
    let parameters = "x: T[m, 4], from: i64[n], to: u32[n], w: T[n], u: T[n, 4]";
    let case = |updates| on.case(parameters, &format!("scatter_add(zeros_like(x), to % m, {updates})"));
    // The running totals of the last size's counts take a launch.
    case("x[from % m] * w[.., None]").symbolic([[70, 300]]).fixed([[70_000, 34_000]]).check();
    for updates in ["u * w[.., None]", "w[.., None]", "x[to % m] - x[from % m]"] {
        case(updates).of(&[F16, F64]).data(Data::Sprinkled).fixed([[70, 300]]).check();
    }
    // The low 32 bits of this index would be a good one.
    let indices = Vec::from_iter((0..300).map(|at| if at == 37 { 2_f64.powi(32) } else { 0.0 }));
    case("x[from]").given("from", &indices).fixed([[70, 300]]).failing().check();
}
