//! Without LLVM the graph language still compiles for the CPU. That links the compiler in, so this is larger.

use wavefuse::{Device, Error, Tensor};

wavefuse::graph! {
    fn lengths(x: f32[n, 2]) -> f32[n] {
        sqrt(sum(x * x, 1))
    }
}

fn main() -> Result<(), Error> {
    let model = Device::open("cpu")?.compile(&lengths())?;
    let outputs = model.run([&Tensor::new(&[2, 2], &[3_f32, 4.0, 5.0, 12.0])?])?;
    println!("{:?}", outputs[0].as_slice::<f32>()?);
    Ok(())
}
