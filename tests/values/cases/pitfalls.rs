//! Faults that optimising compilers have shipped, each with its right values written out.

use wavefuse::DType::{self, *};
use wavefuse::{Input, Output};
use wavefuse_ir::comma_separated;

use crate::harness::Rig;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// Checks each expression's elements, with the vectors `(name, type, elements)` as inputs and as constants.
pub fn known(on: &Rig, vectors: &[(&str, DType, &[f64])], results: &[(&str, &[f64])]) {
    let outputs = format!("({},)", comma_separated(results.iter().map(|(expression, _)| expression)));
    let parameters =
        vectors.iter().map(|(name, dtype, elements)| format!("{name}: {dtype}[{}]", elements.len()));
    let inputs = on.case(&comma_separated(parameters), &outputs);
    let inputs = vectors.iter().fold(inputs, |case, (name, _, elements)| case.given(name, elements));
    let constants = vectors.iter().map(|(name, dtype, elements)| {
        let elements = comma_separated(elements.iter().map(|element| format!("{element:?}").to_lowercase()));
        format!("let {name} = tensor([{elements}], {dtype});\n")
    });
    for case in [inputs, on.case("", &(String::from_iter(constants) + &outputs))] {
        results.iter().fold(case, |case, (_, elements)| case.gives(elements)).check();
    }
}

fn counting(range: std::ops::RangeInclusive<i32>) -> Vec<f64> {
    range.map(f64::from).collect()
}

pub fn float_identities(on: &Rig) {
    for dtype in [F32, F16] {
        known(
            on,
            &[("x", dtype, &[3.0, INF, NAN, 0.0]), ("z", dtype, &[-0.0, 0.0, -0.0, 0.0])],
            &[
                ("x * 0", &[0.0, NAN, NAN, 0.0]),
                ("x - x", &[0.0, NAN, NAN, 0.0]),
                ("x / x", &[1.0, NAN, NAN, NAN]),
                ("x == x", &[1.0, 1.0, 0.0, 1.0]),
                ("!(x < 1)", &[1.0, 1.0, 1.0, 0.0]),
                ("x >= 1", &[1.0, 1.0, 0.0, 0.0]),
                ("select(x > 5, 5, select(x == x, x, 2))", &[3.0, 5.0, 2.0, 0.0]),
                ("1 / (z + 0)", &[INF; 4]),
                ("1 / -z", &[INF, -INF, INF, -INF]),
                ("1 / (0 - z)", &[INF; 4]),
            ],
        );
    }
    let branches = [("c", U8, &[1.0, 0.0][..]), ("a", F32, &[2.0, NAN]), ("b", F32, &[INF, 5.0])];
    known(on, &branches, &[("select(c as bool, a, b)", &[2.0, 5.0]), ("b @ zeros(2)", &[NAN])]);
}

pub fn integer_division(on: &Rig) {
    for dtype in [I32, I8] {
        known(
            on,
            &[("i", dtype, &[-9.0, 9.0, -1.0])],
            &[
                ("i / 4", &[-2.0, 2.0, 0.0]),
                ("i >> 2", &[-3.0, 2.0, -1.0]),
                ("modulo(i, 4)", &[3.0, 1.0, 3.0]),
                ("i % 4", &[-1.0, 1.0, -1.0]),
                ("(4 * (i - 1) + 3) / 4", &[-9.0, 8.0, -1.0]),
                ("i / (i + 1)", &[1.0, 0.0, 0.0]),
            ],
        );
    }
    known(
        on,
        &[("x", F32, &[10.0, 20.0, 30.0])],
        &[
            ("(4 * iota(-2, 1) + 3) / 4", &[-1.0, 0.0, 0.0]),
            (r#"pad(x, (4, 0), mode = "wrap")"#, &[30.0, 10.0, 20.0, 30.0, 10.0, 20.0, 30.0]),
        ],
    );
}

pub fn cast_chains(on: &Rig) {
    known(
        on,
        &[("x", F32, &[2.75, -0.5, 2049.0, 70000.0]), ("i", I32, &[300.0, -1.0, 256.0, 44.0])],
        &[
            ("x as i32 as f32", &[2.0, 0.0, 2049.0, 70000.0]),
            ("x as i32 as bool", &[1.0, 0.0, 1.0, 1.0]),
            ("x as f16 as f32", &[2.75, -0.5, 2048.0, INF]),
            ("i as u8 as i32", &[44.0, 255.0, 0.0, 44.0]),
            ("i as u16 as f16 as f32", &[300.0, INF, 256.0, 44.0]),
            ("(i * 300) as f16 as f64", &[INF, -300.0, INF, 13200.0]),
            ("(i >> 31 & 65535) as f16 as f32", &[0.0, INF, 0.0, 0.0]),
            ("copysign(x as f16, (i as f64 * 1.1) as f16)", &[2.75, -0.5, 2048.0, INF]),
        ],
    );
}

pub fn extremes_keep_nan(on: &Rig) {
    known(
        on,
        &[("a", F32, &[NAN, 4.0]), ("b", F32, &[4.0, NAN]), ("x", F32, &[1.0, NAN, 2.0])],
        &[
            ("maximum(a, b)", &[NAN, NAN]),
            ("minimum(a, b)", &[NAN, NAN]),
            ("relu(a - 5)", &[NAN, 0.0]),
            ("stack([x, x[[1, 0, 2]], x[[0, 2, 1]]]).max(1)", &[NAN; 3]),
            ("cummax(x, 0)", &[1.0, NAN, NAN]),
            // Each row has its NaN in another lane.
            ("min(select(iota(130)[.., None] == iota(130), x[1], x[0]), 1)", &[NAN; 130]),
        ],
    );
}

pub fn sums_of_halves(on: &Rig) {
    known(
        on,
        &[("half", F16, &[0.5; 6000]), ("large", F16, &[400.0; 300])],
        &[
            ("sum(half)", &[3000.0]),
            ("sum(stack([half, half], 1), 0)", &[3000.0; 2]),
            ("half @ ones(6000, f16)", &[3000.0]),
            ("(broadcast(half, 17, 6000) @ ones(6000, 9, f16))[16, 8]", &[3000.0]),
            ("mean(large)", &[400.0]),
        ],
    );
}

pub fn masked_rows(on: &Rig) {
    // With twelve keys, the softmax is no element-wise work. The scores are all 4.
    let mask = [[-INF; 12].to_vec(), [-1e9; 12].to_vec()].concat();
    known(
        on,
        &[("x", F32, &[-INF, -INF, -INF, -INF, 1.0, 2.0, 3.0, 4.0])],
        &[("softmax(x.reshape(2, 4) - 1e9)", &[[NAN; 4], [0.25; 4]].concat())],
    );
    let vectors =
        [("q", F32, &[1.0; 8][..]), ("k", F32, &[1.0; 48]), ("v", F32, &[0.0; 12]), ("mask", F32, &mask)];
    for (body, first) in [
        ("softmax(q.reshape(2, 4) @ k.reshape(4, 12) + mask.reshape(2, 12)) @ v[.., None]", NAN),
        ("attention(q.reshape(2, 4), k.reshape(12, 4), v[.., None], mask.reshape(2, 12))", 0.0),
    ] {
        known(on, &vectors, &[(&format!("{body} + 1"), &[first + 1.0, 1.0])]);
    }
}

pub fn empty_and_odd_shapes(on: &Rig) {
    let body = "(sum(x, 1), product(x, 1), max(x, 1), x + column, x @ y)";
    let inputs = on.case("x: f32[3, n], y: f32[n, 2], column: f32[3, 1]", body).symbolic([[0]]).fixed([[0]]);
    let constants =
        on.case("", &format!("let (x, y, column) = (ones(3, 0), ones(0, 2), ones(3, 1)); {body}"));
    for case in [inputs, constants] {
        case.gives(&[0.0; 3]).gives(&[1.0; 3]).gives(&[-INF; 3]).gives(&[]).gives(&[0.0; 6]).check();
    }
    known(
        on,
        &[("x", F32, &counting(0..=20)), ("ones", F32, &[1.0; 7])],
        &[
            ("x.reshape(3, 7) @ ones[.., None] + 1", &[22.0, 71.0, 120.0]),
            ("x[..3, None] * 3 + x[..3]", &counting(0..=8)),
        ],
    );
}

pub fn negative_indices(on: &Rig) {
    let x = [10.0, 20.0, 30.0, 40.0, 50.0, 60.0, 70.0];
    known(
        on,
        &[("x", F32, &x), ("i", I64, &[-1.0, -7.0, 2.0])],
        &[
            ("x[i]", &[70.0, 10.0, 30.0]),
            ("scatter(x, i, 0)", &[0.0, 20.0, 0.0, 40.0, 50.0, 60.0, 0.0]),
            ("x[5:0:-2]", &[60.0, 40.0, 20.0]),
            ("x[-1:i64::MIN:-3]", &[70.0, 40.0, 10.0]),
            ("x[-3:i64::MAX:1]", &[50.0, 60.0, 70.0]),
            ("x[2:5:-1]", &[]),
            ("x[-1:-1:-1]", &[]),
        ],
    );
    for index in [7.0, -8.0] {
        on.case("x: f32[7], i: i32[1]", "x[i]").given("i", &[index]).failing().check();
        on.case("x: f32[7]", &format!("x[[0, {index}]]")).failing().check();
    }
}

pub fn output_over_its_input(on: &Rig) {
    let model = on.compile("pub fn f(x: f32[n]) { x + 2 * flip(x) }");
    let mut x = [1_f32, 2.0, 3.0, 4.0, 5.0];
    model.run_into([Input::output(0)], [Output::from(&mut x)]).unwrap();
    assert_eq!(x, [11.0, 10.0, 9.0, 8.0, 7.0]);
    // Unfused, the sum could take the buffer of what it reads.
    known(on, &[("x", F32, &counting(1..=5))], &[("-(-x + 2 * flip(-x))", &[11.0, 10.0, 9.0, 8.0, 7.0])]);
}

pub fn deep_sharing(on: &Rig) {
    let halved = "{ let mut x = x; for _ in 0..64 { x = (x + x) * 0.5; } x }";
    known(on, &[("x", F32, &[0.75, 3.0])], &[(halved, &[0.75, 3.0])]);
}

/// Half of a wave of 64 lanes is easily lost.
pub fn whole_waves(on: &Rig) {
    let results = [("sum(x)", &[5050.0][..]), ("cumsum(x, 0)[-1]", &[5050.0]), ("x @ x", &[338_350.0])];
    known(on, &[("x", F32, &counting(1..=100))], &results);
}

/// No chip needs a library for this.
pub fn small_gemm(on: &Rig) {
    let vectors = [("a", F32, &counting(1..=6)[..]), ("b", F32, &[1.0, 0.0, 0.0, 1.0, 1.0, 1.0])];
    known(on, &vectors, &[("a.reshape(2, 3) @ b.reshape(3, 2)", &[4.0, 5.0, 10.0, 11.0])]);
}
