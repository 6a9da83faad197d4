//! An input whose value became part of a program may be given again, but only with that value.

use wavefuse::Tensor;

use crate::onnx::graph;
use crate::sandbox::{Sandbox, floats, npy, npz};

const DIFFERS: &str = "when the model was compiled, and the given one differs";

#[test]
fn an_input_that_decided_a_shape() {
    let sandbox = Sandbox::new();
    sandbox.write_model("m.onnx", graph("x:f32[n,3] shape:i64[2]", "y = Reshape x shape", "y"));
    for (name, shape) in [("same", [3_i64, -1]), ("other", [-1, 3])] {
        let array = npy("<i8", false, "2,", bytemuck::cast_slice(&shape));
        sandbox.write(&format!("{name}.npz"), npz(&[("shape", array.clone())]));
        sandbox.write(&format!("{name}.npy"), array);
    }
    sandbox.succeeds("compile m.onnx --inputs same.npz --target cpu -o m.wfp");
    sandbox.succeeds("compile m.wfp --dim n=2 --target cpu --no-graph -o again.wfp");
    for program in ["m.wfp --device cpu", "m.wfp --device reference", "again.wfp --device cpu"] {
        let run = format!("run {program} --input x=x.npy --outputs y.safetensors");
        for given in ["", "--inputs same.npz", "--input shape=same.npy"] {
            sandbox.succeeds(&format!("{run} {given}"));
            assert_eq!(sandbox.tensor("y.safetensors", "y").shape(), [3, 2]);
        }
        for given in ["--inputs other.npz", "--input shape=other.npy"] {
            sandbox.refuses(&format!("{run} {given}"), DIFFERS);
        }
    }
}

#[test]
fn an_input_whose_initializer_stood_in_and_a_stored_weight() {
    let sandbox = Sandbox::new();
    sandbox.write_model("m.onnx", graph("x:f32[2,3] b:f32[1]", "b := f32[1] 10; y = Add x b", "y"));
    sandbox.write("m.wf", "pub fn m(x: f32[2, 3], weight b: f32[1]) -> (y: f32[2, 3]) { x + b }");
    sandbox.write("same.npz", npz(&[("b", floats("1,", &[10.0]))]));
    sandbox.write("other.npz", npz(&[("b", floats("1,", &[20.0]))]));
    for source in ["m.onnx", "m.wf --weights same.npz"] {
        sandbox.succeeds(&format!("compile {source} --target cpu -o m.wfp"));
        let run = "run m.wfp --device cpu --input x=x.npy --outputs y.safetensors --inputs";
        sandbox.succeeds(&format!("{run} same.npz"));
        let sums = Tensor::new(&[2, 3], &[11_f32, 12.0, 13.0, 14.0, 15.0, 16.0]).unwrap();
        assert_eq!(sandbox.tensor("y.safetensors", "y"), sums);
        sandbox.refuses(&format!("{run} other.npz"), DIFFERS);
    }
}
