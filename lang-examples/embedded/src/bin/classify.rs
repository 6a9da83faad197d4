//! Runs the program that the build script compiled. No compiler is linked in, and no file is read.

use wavefuse::{Device, Error, Tensor, Weights};

fn main() -> Result<(), Error> {
    let program = wavefuse::include_program!(concat!(env!("OUT_DIR"), "/classify.wfp"))?;
    // This machine's GPU, if the program has code for it.
    let load = |device: &str| Device::open(device)?.load(&program, &Weights::new());
    let model = load("auto").or_else(|refusal| {
        eprintln!("using the CPU: {refusal}");
        load("cpu")
    })?;
    eprintln!("running {} code on {}", model.report().isa, model.report().device);

    let points = [[0.5_f32, 0.5], [2.0, 0.0], [1.0, 3.0]];
    let outputs = model.run([&Tensor::new(&[points.len(), 2], points.as_flattened())?])?;
    for (point, likelihoods) in points.iter().zip(outputs[0].as_slice::<f32>()?.chunks(3)) {
        println!("{point:?} {likelihoods:.2?}");
    }
    Ok(())
}
