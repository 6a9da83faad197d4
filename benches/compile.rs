//! How long compiling takes, for each back end and as a model grows.

use criterion::{BenchmarkId, Criterion, Throughput};
use wavefuse::{Graph, Options, Program};

/// Transformer blocks without attention, with a symbolic number of rows.
fn tower(layers: u64) -> Graph {
    let body = format!("for _ in 0..{layers} {{ x = x + gelu(layer_norm(x) @ up + bias) @ down; }} x");
    let parameters = "mut x: f16[rows, 768], up: f16[768, 3072], bias: f16[3072], down: f16[3072, 768]";
    Graph::parse(&format!("pub fn tower({parameters}) {{ {body} }}"), None).expect("the source is valid")
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let targets: &[&str] =
        if cfg!(feature = "llvm") { &["cpu", "gfx942", "gfx1152", "sm_90"] } else { &["cpu"] };
    let mut group = criterion.benchmark_group("compile");
    for target in targets {
        for layers in [3, 30, 300] {
            group.throughput(Throughput::Elements(layers));
            group.bench_with_input(BenchmarkId::new(*target, layers), &tower(layers), |bencher, graph| {
                bencher
                    .iter(|| Program::compile(graph, &[target], &Options::default()).expect("it compiles"));
            });
        }
    }
    group.finish();
    criterion.final_summary();
}
