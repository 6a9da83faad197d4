//! Compiles `classify.wf` with its weights into one `.wfp` file, for `classify` to embed.

use std::env;
use std::error::Error;
use std::path::Path;

use wavefuse::{Graph, Options, Program, Tensor, Weights};

const GPUS: [&str; 6] =
    ["gfx942", "gfx9-generic", "gfx10-1-generic", "gfx10-3-generic", "gfx11-generic", "gfx12-generic"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=classify.wf");
    // A real model's would come from `Weights::open("model.safetensors")`.
    let centres = Tensor::new(&[3, 2], &[0_f32, 0.0, 4.0, 0.0, 0.0, 4.0])?;
    let graph =
        Graph::open("classify.wf", None)?.with_weights(&Weights::from_iter([("centres", centres)]))?;

    let mut targets = vec!["cpu", "cpu-generic"];
    if cfg!(feature = "gpu") {
        targets.extend(GPUS);
    }
    let program = Program::compile(&graph, &targets, &Options::default())?;
    Ok(program.save(Path::new(&env::var("OUT_DIR")?).join("classify.wfp"))?)
}
