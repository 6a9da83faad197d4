//! The twelve kernels of the benchmark, from their files in lang-examples, at small sizes.

use crate::harness::Rig;

fn text(name: &str) -> String {
    std::fs::read_to_string(format!("{}/lang-examples/{name}.wf", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub fn examples_without_products(on: &Rig) {
    let example = |name| on.file(&text(name));
    for name in ["bias_gelu", "add_rmsnorm", "softmax"] {
        example(name).fixed([[2]]).check();
    }
    example("column_variance").fixed([[64, 2050]]).check();
    example("transpose_add").fixed([[256, 260]]).check();
    let prices = example("black_scholes").given("spot", &[0.5, 0.9, 1.0, 1.4, 1.1]);
    prices.given("strike", &[1.5, 0.6, 1.0]).given("years", &[0.5, 1.25]).symbolic([[2052]]).check();
    example("jacobi4").fixed([[264, 264]]).check();
    example("nbody").fixed([[132]]).check();
}

pub fn examples_with_products(on: &Rig) {
    on.file(&text("lora").replace("4096", "256")).regrouped().fixed([[16]]).check();
    on.file(&text("swiglu_mlp")).regrouped().fixed([[88, 40, 32]]).check();
    on.file(&text("attention")).regrouped().fixed([[1, 2, 80]]).check();
    on.file(&text("gemm")).fixed([[64, 72, 136]]).check();
}
