//! How long a run takes on the CPU, with and without fusion and rewriting.

use criterion::{BenchmarkId, Criterion};
use wavefuse::{Device, Graph, Options, RuleSet, Tensor, Weights};

/// A name, the shape of each of the f32 parameters `a`, `b`, ..., and the body.
const WORKLOADS: &[(&str, &[&[usize]], &str)] = &[
    ("bias_gelu", &[&[1024, 4096], &[4096]], "gelu(a + b)"),
    ("add_rmsnorm", &[&[1024, 4096], &[1024, 4096], &[4096]], "let h = a + b; (h, rms_norm(h, c))"),
    ("softmax", &[&[1024, 4096]], "softmax(a)"),
    ("linear", &[&[128, 384], &[1536, 384], &[1536]], "gelu(a @ b.T + c)"),
    ("lora", &[&[16, 1024], &[1024, 1024], &[1024, 16], &[16, 1024]], "a @ (b + c @ d)"),
];

fn wave(shape: &[usize]) -> Tensor {
    let elements: Vec<f32> =
        (0..shape.iter().product()).map(|position: usize| (position as f32).sin()).collect();
    Tensor::new(shape, &elements).expect("the elements fill the shape")
}

fn main() -> Result<(), wavefuse::Error> {
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    let device = Device::open("cpu")?;
    let plain = Options::default().fuse(false).rules(RuleSet::None);
    for (name, shapes, body) in WORKLOADS {
        let parameters: Vec<String> =
            ('a'..).zip(*shapes).map(|(name, shape)| format!("{name}: f32{shape:?}")).collect();
        let graph = Graph::parse(&format!("pub fn {name}({}) {{ {body} }}", parameters.join(", ")), None)?;
        let inputs: Vec<Tensor> = shapes.iter().map(|shape| wave(shape)).collect();
        let mut group = criterion.benchmark_group(*name);
        for (label, options) in [("optimized", &Options::default()), ("plain", &plain)] {
            let model = device.compile_with(&graph, &Weights::new(), options)?;
            group.bench_function(BenchmarkId::from_parameter(label), |bencher| {
                bencher.iter(|| model.run(&inputs).expect("it runs"));
            });
        }
        group.finish();
    }
    criterion.final_summary();
    Ok(())
}
