//! Which sizes get kernels with 32-bit indices, and which the fallback.

use wavefuse_compiler::{Options, compile};
use wavefuse_ir::program::{Executable, Step};
use wavefuse_ir::{Bindings, Target};

use crate::graph;

/// Whether a fallback runs at these sizes, by the default routes.
fn falls_back(executable: &Executable, steps: &[Step], sizes: &Bindings) -> bool {
    steps.iter().any(|step| match step {
        Step::Launch(launch) => executable.kernels[launch.kernel].name.contains("fallback"),
        Step::Choose { non_negative, then, otherwise } => {
            falls_back(executable, if non_negative.evaluate(sizes) >= 0 { then } else { otherwise }, sizes)
        }
        Step::Routed(routed) => falls_back(executable, &routed.own_routes(sizes)[0].steps, sizes),
        Step::Gemm(_) => false,
    })
}

#[test]
fn only_tensors_near_2_31_elements_take_the_fallback() {
    let target = Target::named("sm_90").unwrap();
    for body in [
        "pad(x, [(0, 0), (1, 2), (0, 0)])",
        "x.transpose(0, 1) + 1",
        "max(x, 1)",
        "x @ w",
        "x[.., .., 0].T @ x[.., ..8, 1]",
        "attention(x, x[.., ..1], x[.., ..1]) + 1",
    ] {
        let source = format!("pub fn f(x: f16[n, m, 48], w: f16[48, 48]) {{ {body} }}");
        let executable =
            compile(&graph(&source), &[target], &Options::default()).unwrap().executables.remove(0);
        let at = |[n, m]: [i64; 2]| {
            let mut sizes = Bindings::from([("n".into(), n), ("m".into(), m)]);
            Target::bind_compute_units(&mut sizes, 132);
            falls_back(&executable, &executable.steps, &sizes)
        };
        for sizes in [[1, 9], [3001, 3001], [300_007, 31], [31, 300_007]] {
            assert!(!at(sizes), "{body} at {sizes:?}");
        }
        assert!(at([7001, 7001]), "{body}");
    }
}

#[test]
fn buffer_loads_reach_every_tensor_of_up_to_a_gibibyte() {
    for (name, body) in [("gfx1151", "a @ b"), ("gfx942", "b.T @ a.T")] {
        let source = format!("pub fn f(a: f16[m, k], b: f16[k, n]) {{ {body} }}");
        let target = Target::named(name).unwrap();
        let executable =
            compile(&graph(&source), &[target], &Options::default()).unwrap().executables.remove(0);
        for [m, k, n] in [[8192, 8192, 8192], [1, 4096, 131_072], [100, 4099, 50_257], [100_003, 777, 64]] {
            let mut sizes = Bindings::from([("m".into(), m), ("k".into(), k), ("n".into(), n)]);
            Target::bind_compute_units(&mut sizes, target.compute_unit_range[1]);
            let is_slow = falls_back(&executable, &executable.steps, &sizes);
            assert!(!is_slow, "{body} on {name} at {sizes:?}");
        }
    }
}
