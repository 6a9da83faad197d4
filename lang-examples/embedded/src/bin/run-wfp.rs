//! Runs any `.wfp` file, and prints its outputs: `run-wfp MODEL.wfp INPUTS.safetensors [DEVICE]`.

use std::process::ExitCode;

use wavefuse::{Device, Error, Program, Weights};

fn main() -> ExitCode {
    let outcome = match &Vec::from_iter(std::env::args().skip(1))[..] {
        [program, inputs] => run(program, inputs, "auto"),
        [program, inputs, device] => run(program, inputs, device),
        _ => {
            eprintln!("usage: run-wfp MODEL.wfp INPUTS.safetensors [DEVICE]");
            return ExitCode::from(2);
        }
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(program: &str, inputs: &str, device: &str) -> Result<(), Error> {
    let tensors = Weights::open(inputs)?;
    let model = Device::open(device)?.load(&Program::open(program)?, &tensors)?;
    let inputs: Result<Vec<_>, _> = model.inputs().iter().map(|input| tensors.get(input.name())).collect();
    for (output, tensor) in model.outputs().iter().zip(model.run(inputs?)?) {
        println!("{}: {tensor:?}", output.name());
    }
    Ok(())
}
