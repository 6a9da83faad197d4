//! Each rule against the interpreter, and the pass as a whole. This file has what those tests share.

mod accurate;
mod pass;
mod rules;
mod written_out;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use wavefuse_ir::interpret::interpret;
use wavefuse_ir::{DType, Graph, Op, Scalar, Tensor};

fn graph(parameters: &str, body: &str) -> Graph {
    let text = format!("pub fn f({parameters}) {{ {body} }}");
    wavefuse_lang::from_text(&text, "test", None).unwrap_or_else(|error| panic!("{error}"))
}

fn seeded() -> TestRng {
    TestRng::deterministic_rng(RngAlgorithm::XorShift)
}

/// The multiply-adds of a run, with each symbol at its estimate.
fn multiply_adds(graph: &Graph) -> u64 {
    let in_each_run = graph.nodes().zip(graph.known_at_load()).filter(|(_, known)| !known);
    let gemms = in_each_run.filter_map(|((_, node), _)| match node.op {
        Op::Contract { left, .. } => Some((node.ty.elements() * graph[left].ty.shape.last()?).estimate()),
        _ => None,
    });
    gemms.sum::<f64>() as u64
}

fn specials(dtype: DType) -> Vec<Scalar> {
    let floats = [0.0, -0.0, 1.0, -1.0, 0.5, -2.75, 300.0, 2049.0, 7e4, -3e9, 1e19, 1e-7, 1e-42, f64::NAN];
    let [lowest, highest] = [Scalar::lowest(dtype), Scalar::highest(dtype)];
    let near =
        [1, highest.bits() - 1, lowest.bits().wrapping_sub(1)].map(|bits| Scalar::from_bits(dtype, bits));
    // By way of f32 this rounds to another bf16 than it does at once.
    let rounds_twice = Scalar::from_i128(dtype, (1 << 30) + (1 << 22) + 1);
    [&floats.map(|value| Scalar::from_f64(dtype, value))[..], &[lowest, highest, rounds_twice], &near]
        .concat()
}

/// The outputs of both graphs on the same inputs, with every symbol at 5.
fn run_both(graphs: [&Graph; 2], mut element: impl FnMut(usize, DType, usize) -> Scalar) -> Vec<[Tensor; 2]> {
    let [before, after] = graphs.map(Graph::signature);
    assert_eq!((&before.inputs, &before.outputs), (&after.inputs, &after.outputs));
    assert!(after.requirements.starts_with(&before.requirements));
    graphs[1].verify().unwrap();
    let bindings = before.symbols_bound_by(|_| true).into_iter().map(|name| (name, 5)).collect();
    let inputs = before.inputs.iter().enumerate().map(|(number, input)| {
        let (dtype, shape) = (input.ty.dtype, input.ty.bound_shape(&bindings));
        Tensor::from_fn(dtype, &shape, |position| element(number, dtype, position)).unwrap()
    });
    let inputs: Vec<Tensor> = inputs.collect();
    let [expected, found] =
        graphs.map(|graph| interpret(graph, &Vec::from_iter(inputs.iter().map(Tensor::view))));
    expected.unwrap().into_iter().zip(found.unwrap()).map(Into::into).collect()
}

/// Asserts the same bits, or two NaNs, for each pair of special values and then for random bits.
fn assert_exact(before: &Graph, after: &Graph) {
    let mut random = seeded();
    let outputs = run_both([before, after], |input, dtype, position| {
        let specials = specials(dtype);
        match position < specials.len().pow(2) {
            true => specials[position / specials.len().pow(input as u32 % 2) % specials.len()],
            false => Scalar::from_bits(dtype, random.random()),
        }
    });
    for [expected, found] in outputs {
        for (expected, found) in (0..expected.len()).map(|at| (expected.get(at), found.get(at))) {
            let both_nan = expected.to_f64().is_nan() && found.to_f64().is_nan();
            assert!(expected == found || both_nan, "{expected} became {found}\n{before}{after}");
        }
    }
}

/// Asserts the same values but for rounding, on random inputs and with a special value in each in turn.
fn assert_close(before: &Graph, after: &Graph) {
    let mut random = seeded();
    let inputs = before.signature().inputs.len();
    let specials = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0];
    for spoilt in 0..=inputs.min(6) {
        let outputs = run_both([before, after], |input, dtype, position| match dtype.is_float() {
            true if input + 1 == spoilt && position == 0 => {
                Scalar::from_f64(dtype, specials[random.random_range(0..specials.len())])
            }
            true => Scalar::from_f64(
                dtype,
                random.random_range(0.25..1.0) * [1.0, -1.0][random.random_range(0..2)],
            ),
            false => Scalar::from_bits(dtype, random.random()),
        });
        for [expected, found] in outputs {
            if !expected.dtype().is_float() {
                assert_eq!(expected, found, "{before}{after}");
                continue;
            }
            let values =
                |tensor: &Tensor| Vec::from_iter((0..tensor.len()).map(|at| tensor.get(at).to_f64()));
            let epsilon =
                Scalar::from_bits(expected.dtype(), Scalar::one(expected.dtype()).bits() + 1).to_f64() - 1.0;
            let largest =
                values(&expected).into_iter().filter(|x| x.is_finite()).fold(0.0, |a, b| b.abs().max(a));
            for (expected, found) in values(&expected).into_iter().zip(values(&found)) {
                let is_close = (expected - found).abs() <= 2.0 * inputs as f64 * epsilon * largest;
                let neither_finite = !expected.is_finite() && !found.is_finite();
                assert!(is_close || neither_finite, "{expected} became {found}\n{before}{after}");
            }
        }
    }
}
