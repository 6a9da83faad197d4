use std::f32::consts::TAU;

use wavefuse::{Device, Program, Weights};

pub fn main() -> Result<(), wavefuse::Error> {
    let model = Device::open("auto")?.load(&Program::open("tones.wfp")?, &Weights::new())?;

    // One frame: a tone of 5 cycles, and one of 12 cycles at half its amplitude.
    let times = (0..256).map(|sample| TAU * sample as f32 / 256.0);
    let frame: Vec<f32> = times.map(|time| (5.0 * time).sin() + 0.5 * (12.0 * time).cos()).collect();

    let outputs = model.run([&frame])?;
    let (shares, loudest) = (outputs[0].as_slice::<f32>()?, outputs[1].as_slice::<i64>()?[0]);
    println!("tone {loudest} has {:.0}% of the power", 100.0 * shares[loudest as usize]);
    Ok(())
}
