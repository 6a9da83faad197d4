use super::*;
use crate::Builder;
use DType::{BF16, F16, F32, F64, I64, U8};

fn vector(dtype: DType, elements: &[f64]) -> Tensor {
    Tensor::from_fn(dtype, &[elements.len()], |at| Scalar::from_f64(dtype, elements[at])).unwrap()
}

/// The elements of the node that `build` makes of the inputs.
fn result(
    inputs: &[Tensor],
    precision: Precision,
    build: impl Fn(&mut Builder, &[NodeId]) -> Op,
) -> Vec<f64> {
    let (mut builder, mut nodes) = (Builder::new("test"), Vec::new());
    for (number, input) in inputs.iter().enumerate() {
        nodes.push(builder.input(&format!("x{number}"), TensorType::of(&input.view()), false).unwrap());
    }
    let op = build(&mut builder, &nodes);
    let output = builder.apply(op).unwrap();
    let (graph, views) =
        (builder.finish([("y", output)]).unwrap(), Vec::from_iter(inputs.iter().map(Tensor::view)));
    let output = interpret_observed(&graph, &views, precision, &mut |_, _, _| {}).unwrap().remove(0);
    (0..output.len()).map(|at| output.get(at).to_f64()).collect()
}

/// The total of the elements by a reduction, by a scan, and by a scatter of the rest into the first.
fn totals(op: ReduceOp, dtype: DType, elements: &[f64]) -> [f64; 3] {
    let (whole, (first, rest)) = ([vector(dtype, elements)], elements.split_at(1));
    let parts = [vector(dtype, first), Tensor::zeros(I64, &[rest.len()]).unwrap(), vector(dtype, rest)];
    [
        result(&whole, Precision::Written, |_, x| Op::Reduce { op, source: x[0], axes: vec![0] }),
        result(&whole, Precision::Written, |_, x| Op::Scan { op, source: x[0], axis: 0 }),
        result(&parts, Precision::Written, |_, x| Op::Scatter {
            target: x[0],
            indices: x[1],
            updates: x[2],
            axis: 0,
            combine: Some(op),
        }),
    ]
    .map(|elements| elements[elements.len() - 1])
}

#[test]
fn sums_round_once() {
    assert_eq!(totals(ReduceOp::Sum, BF16, &[1.0; 1000]), [1000.0; 3]);
    assert_eq!(totals(ReduceOp::Sum, F16, &[60000.0, 60000.0, -60000.0]), [60000.0; 3]);
    assert_eq!(totals(ReduceOp::Sum, F32, &[1e30, 1.0, -1e30]), [1.0; 3]);
    assert_eq!(totals(ReduceOp::Sum, U8, &[200.0, 100.0]), [44.0; 3]);
    for dtype in [F32, F64] {
        assert_eq!(totals(ReduceOp::Sum, dtype, &vec![0.1; 200_000]), [20000.0; 3]);
    }
}

#[test]
fn products_do_not_leave_the_range_on_the_way() {
    for (dtype, exponent) in [(F16, 14), (BF16, 120), (F32, 120), (F64, 1000)] {
        let (large, small) = ([2_f64.powi(exponent); 100], [2_f64.powi(-exponent); 100]);
        let product = |parts: &[&[f64]]| totals(ReduceOp::Product, dtype, &parts.concat());
        assert_eq!(product(&[&large, &[-3.0], &small]), [-3.0; 3]);
        assert_eq!(product(&[&small, &[-3.0], &large]), [-3.0; 3]);
        assert_eq!(product(&[&large, &[-0.0]]).map(f64::to_bits), [(-0.0_f64).to_bits(); 3]);
        assert_eq!(product(&[&small, &[f64::INFINITY]]), [f64::INFINITY; 3]);
        assert_eq!((product(&[&large]), product(&[&small])), ([f64::INFINITY; 3], [0.0; 3]));
        assert!(product(&[&[0.0], &large, &[f64::INFINITY]]).into_iter().all(f64::is_nan));
    }
}

#[test]
fn in_f64_no_float_is_rounded_but_integers_stay() {
    let inputs = [vector(F32, &[2049.0, 1e5]), vector(F16, &[2048.0, 60000.0])];
    let difference = |builder: &mut Builder, x: &[NodeId]| {
        Op::Map(MapOp::Sub, vec![builder.map(MapOp::Cast(F16), &[x[0]]).unwrap(), x[1]])
    };
    assert_eq!(result(&inputs, Precision::Written, difference), [0.0, f64::INFINITY]);
    assert_eq!(result(&inputs, Precision::F64, difference), [1.0, 40000.0]);
    assert_eq!(result(&inputs, Precision::F64, |_, x| Op::Map(MapOp::Cast(U8), vec![x[0]])), [255.0; 2]);
}
