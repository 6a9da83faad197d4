//! The three ways to write a graph agree: the macro, text, and the Rust builder.

use wavefuse::DType::{F16, F32, I32, I64};
use wavefuse::{Builder, Combine, Device, Dim, Graph, Tensor, Value};

wavefuse::graph! {
    /// The manual's example.
    pub fn mlp(x: f16[batch, 768], weight w: f16[768, 3072], weight b: f16[3072]) -> f16[batch, 3072] {
        gelu(x @ w + b)
    }

    fn step<T>(x: T[n], weight gain: T) -> (T[n], T) {
        (x * gain + 0.5, x[::-1][1..;2].sum())
    }
}

macro_rules! scaling {
    ($visibility:vis $name:ident, $dtype:ty, $factor:expr) => {
        wavefuse::graph! { $visibility fn $name(x: $dtype[n]) { x * $factor } }
    };
}
scaling!(pub(crate) triple, i32, 1 + 2);

#[test]
fn the_macro_gives_the_graph_that_text_gives() {
    assert_eq!(mlp(), Graph::open("lang-examples/mlp.wf", None).unwrap());
    assert_eq!(triple(), Graph::parse("fn triple(x: i32[n]) { x * 3 }", None).unwrap());
}

#[test]
fn a_type_parameter_is_an_argument() {
    let [x, gain] = &step(F16).unwrap().inputs()[..] else { panic!("it has two inputs") };
    assert_eq!((x.name(), x.dtype(), x.shape(), x.is_weight()), ("x", F16, vec![Dim::from("n")], false));
    assert!(gain.is_weight());
    assert!(step(I32).unwrap_err().to_string().contains("`0.5` is not a value of type i32"));
}

#[test]
fn the_builder_gives_the_graph_that_text_gives() {
    let text = r#"pub fn f(x: f32[n, 6], at: i64[n / 2 + 1]) {
        let y = -(1.0 - x[1.., ..-2]).reshape(n - 1, 2, -1).permute([2, 0, 1]).tanh();
        let z = concat([y, pad(y, [(0, 0), (0, 0), (1, 0)], 7)], -1)[:, :, ::-2];
        let w = scatter(x, at, 2, 0, "max")[at, None] @ iota(6, f32);
        where(z > 0, z, n).rms_norm(None, 0.5).sum([0, 2]) / w.mean()
    }"#;
    let (builder, n) = (Builder::new("f"), Dim::from("n"));
    let (x, at) = (builder.input("x", F32, ("n", 6)), builder.input("at", I64, [&n / 2 + 1]));
    let y = -(1.0 - x.slice((1.., ..-2))).reshape((&n - 1, 2, -1)).permute([2, 0, 1]).tanh();
    let z = builder.concat([&y, &y.pad([(0, 0), (0, 0), (1, 0)], 7)], -1).step_by(-2, 2);
    let w = x.scatter(&at, 2, 0, Combine::Max).slice((&at, None::<Value>)).matmul(builder.iota(6, F32));
    let output =
        z.greater(0).select(&z, &n).rms_norm(None::<Value>, 0.5).sum([0, 2]) / builder.call("mean", &[&w]);
    assert_eq!(builder.finish([("output", output)]).unwrap(), Graph::parse(text, None).unwrap());
}

#[test]
fn the_builder_keeps_constants_precise_and_widens_sums_of_bytes() {
    let builder = Builder::new("f");
    let (x, bytes) =
        (builder.input("x", wavefuse::DType::F64, [2]), builder.input("bytes", wavefuse::DType::U8, [2]));
    let taps = builder.stack([0.1, 0.7], 0).step_by(-1, 0).unsqueeze(0).slice(0);
    assert_eq!(taps.dtype().unwrap(), F32);
    let chosen = x.greater(1).select(0.1, builder.call("sqrt", &[&2.0]));
    let graph =
        builder.finish([("taps", &x * taps), ("chosen", &x * chosen), ("sum", bytes.sum(0))]).unwrap();
    let inputs = [Tensor::new(&[2], &[1.0, 2.0]).unwrap(), Tensor::new(&[2], &[200_u8, 100]).unwrap()];
    let outputs = Device::open("cpu").unwrap().compile(&graph).unwrap().run(&inputs).unwrap();
    assert_eq!(outputs[0].as_slice::<f64>().unwrap(), [0.7, 0.2]);
    assert_eq!(outputs[1].as_slice::<f64>().unwrap(), [2_f64.sqrt(), 0.2]);
    assert_eq!(outputs[2].as_slice::<u64>().unwrap(), [300]);
}

#[test]
fn a_rust_loop_applies_a_graph_many_times() {
    let (builder, step) = (Builder::new("tower"), step(F32).unwrap());
    let mut x = builder.input("x", F32, ["batch"]) + builder.constant(Tensor::new(&[], &[1_f32]).unwrap());
    for layer in 0..30 {
        x = builder.apply(&step, (x, if layer == 0 { 2 } else { 1 })).remove(0);
    }
    assert_eq!((x.dtype().unwrap(), x.shape().unwrap()), (F32, vec![Dim::from("batch")]));
    let model = Device::open("reference").unwrap().compile(&builder.finish([("y", x)]).unwrap()).unwrap();
    let outputs = model.run([&Tensor::new(&[2], &[0_f32, 1.0]).unwrap()]).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [17.0, 19.0]);
}

#[test]
fn the_builder_keeps_the_first_mistake_with_its_line() {
    let builder = Builder::new("f");
    let (x, y) = (builder.input("x", F32, ("n", 3)), builder.input("y", F32, 4));
    let (sum, line) = (&x + y, line!());
    let later = builder.apply(&mlp(), [sum.exp()]).remove(0);
    assert!(later.shape().is_err());
    let message = builder.finish([("x", x)]).unwrap_err().to_string();
    assert!(message.starts_with(&format!("{}:{line}:", file!())), "{message}");
    assert!(message.ends_with("but got f32[n, 3] and f32[4]"), "{message}");
}

#[test]
fn a_value_belongs_to_one_unfinished_builder() {
    let (first, second) = (Builder::new("first"), Builder::new("second"));
    let (x, y) = (first.input("x", F32, ()), second.input("y", F32, ()));
    assert!(second.finish([("sum", y + &x)]).unwrap_err().to_string().contains("another builder"));
    first.finish([("x", &x)]).unwrap();
    assert!(x.exp().shape().unwrap_err().to_string().contains("has finished"));
}
