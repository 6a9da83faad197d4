use wavefuse::{Device, Graph, Options, Program, Weights};

pub fn main() -> Result<(), wavefuse::Error> {
    // On the build machine.
    let graph = Graph::open("mlp.wf", None)?.with_weights(&Weights::open("weights.safetensors")?)?;
    Program::compile(&graph, &["gfx11-generic", "cpu"], &Options::default())?.save("mlp.wfp")?;

    // In the application.
    let model = Device::open("auto")?.load(&Program::open("mlp.wfp")?, &Weights::new())?;
    assert_eq!(model.inputs()[0].to_string(), "x: f16[batch, 768]");
    Ok(())
}
