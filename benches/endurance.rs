//! The resident memory of a process over 100,000 runs of one model, which must stay flat.
//!
//! Each case has a process of its own. Arguments are devices, in place of the usual ones.

mod common;

use std::collections::VecDeque;
use std::process::Command;

use common::Outcome;
use wavefuse::{Device, Graph, Input, Options, Tensor, Tuning, Weights};

/// A product, a reduction and an index that is checked. Any `spare` gives the run other sizes, at no cost.
const MODEL: &str = "
pub fn best(x: f32[rows, 4], at: i32[], spare: u8[n], weight w: f32[4, 4]) { max(x @ w, 0)[at] }";
const DEVICES: [&str; 3] = ["cpu", "emu:gfx1152", "emu:gfx1032"];
const RUNS: usize = 100_000;
/// By then the bounded caches are full, the emulator's log of calls among them.
const WARM_UP_RUNS: usize = 20_000;
/// A leak of the smallest allocation in each run would be ten times as much.
const ALLOWED_KIB: i64 = 256;
/// So many inputs stay alive, so that the next lies elsewhere.
const KEPT_INPUTS: usize = 61;

fn main() -> Outcome<()> {
    let arguments = common::arguments();
    if let [mode, device, sizes] = &arguments[..]
        && mode == "--child"
    {
        return endure(device, sizes);
    }
    println!("| Device | Sizes and addresses | After {WARM_UP_RUNS} runs, KiB | Growth up to {RUNS}, KiB |");
    println!("|---|---|---|---|");
    for device in if arguments.is_empty() { DEVICES.map(String::from).into() } else { arguments } {
        for sizes in ["fixed", "changing"] {
            if !Command::new(std::env::current_exe()?).args(["--child", &device, sizes]).status()?.success() {
                return Err(format!("{device} failed with {sizes} sizes").into());
            }
        }
    }
    Ok(())
}

fn endure(name: &str, sizes: &str) -> Outcome<()> {
    let device = Device::open(name)?.with_tuning(Tuning::default().without_table())?;
    let weights = Weights::from_iter([("w", Tensor::new(&[4, 4], &[1_f32; 16])?)]);
    let model =
        device.compile_with(&Graph::parse(MODEL, None)?, &weights, &Options::default().cache(false))?;
    let (spare, mut inputs, mut output) = (vec![0_u8; RUNS], VecDeque::new(), [0_f32]);
    let mut warm_kib = 0;
    for run in 0..RUNS {
        // Changing sizes come twice each, so that they are captured as a graph, and never again.
        let turn = if sizes == "fixed" { 0 } else { run / 2 };
        if inputs.is_empty() || sizes != "fixed" && run.is_multiple_of(2) {
            inputs.truncate(KEPT_INPUTS);
            inputs.push_front(vec![0_f32; 4 * (2 + turn % 7)]);
        }
        inputs[0].fill(run as f32);
        model.run_into([Input::from(&inputs[0]), (&[3]).into(), spare[..turn].into()], [&mut output])?;
        if output != [4.0 * run as f32] {
            return Err(format!("run {run} gave {output:?}").into());
        }
        if run + 1 == WARM_UP_RUNS {
            warm_kib = resident_kib()?;
        }
    }
    let growth_kib = resident_kib()? - warm_kib;
    println!("| `{name}` | {sizes} | {warm_kib} | {growth_kib} |");
    if growth_kib > ALLOWED_KIB { Err("its memory grows".into()) } else { Ok(()) }
}

/// It leaves out mapped files, which Linux reads and evicts as it likes.
fn resident_kib() -> Outcome<i64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    Ok(kib.ok_or("the kernel does not tell RssAnon")?.trim().parse()?)
}
