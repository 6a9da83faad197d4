//! The twelve kernels of the benchmark, from their files in lang-examples, at small sizes.

use crate::harness::Rig;

/// The file is part of the test program, which can then run on a machine without the checkout.
macro_rules! text {
    ($name:literal) => {
        include_str!(concat!("../../../lang-examples/", $name, ".wf"))
    };
}

pub fn examples_without_gemms(on: &Rig) {
    for text in [text!("bias_gelu"), text!("add_rmsnorm"), text!("softmax")] {
        on.file(text).fixed([[2]]).check();
    }
    on.file(text!("column_variance")).fixed([[64, 2050]]).check();
    on.file(text!("transpose_add")).fixed([[256, 260]]).check();
    let prices = on.file(text!("black_scholes")).given("spot", &[0.5, 0.9, 1.0, 1.4, 1.1]);
    prices.given("strike", &[1.5, 0.6, 1.0]).given("years", &[0.5, 1.25]).symbolic([[2052]]).check();
    on.file(text!("jacobi4")).fixed([[264, 264]]).check();
    on.file(text!("nbody")).fixed([[132]]).check();
}

pub fn examples_with_gemms(on: &Rig) {
    on.file(&text!("lora").replace("4096", "256")).regrouped().fixed([[16]]).check();
    on.file(text!("swiglu_mlp")).regrouped().fixed([[88, 40, 32]]).check();
    on.file(text!("attention")).regrouped().fixed([[1, 2, 80]]).check();
    on.file(text!("gemm")).fixed([[64, 72, 136]]).check();
}
