//! How the time and memory of `wavefuse compile` grow with a graph, for graphs of several builds.
//! An argument is the target, in place of gfx942.

mod common;
#[expect(dead_code, reason = "the reports are not read here")]
mod process;

use std::process::Command;

use common::Outcome;
use process::child;

const NODES: [usize; 2] = [10_000, 100_000];
const PARAMETERS: &str = "mut x: f32[rows, 32], y: f32[32], weight w: f32[32, 32], table: f32[100000, 32]";

/// Each graph's name, and a body of about so many nodes.
fn graphs(nodes: usize) -> [(&'static str, String); 6] {
    let repeated = |each: usize, step: &str| format!("for i in 0..{} {{ {step} }} x", nodes / each);
    let forwards = (0..nodes / 4).map(|i| format!("x = abs(x @ w); let kept{i} = x;\n"));
    let backwards = (0..nodes / 4).rev().map(|i| format!("x = x @ w + kept{i};\n"));
    [
        ("A chain of maps", repeated(2, "x = abs(x - y);")),
        ("A chain of reductions", repeated(4, "x = abs(x - max(x, -1, keepdims = true));")),
        ("Residual blocks", repeated(25, "x = x + gelu(layer_norm(x) @ w + y) @ w;")),
        ("A sum of many slices", repeated(3, "x = x + table[i] * y;")),
        (
            "One result with many users",
            format!("let g = exp(x @ w); {}", repeated(3, "x = (x @ w) * g + g;")),
        ),
        ("Skips from end to end", String::from_iter(forwards.chain(backwards)) + "x"),
    ]
}

fn main() -> Outcome<()> {
    let target = common::arguments().into_iter().next().unwrap_or("gfx942".into());
    let folder = tempfile::tempdir()?;
    let compile = |body: &str| {
        std::fs::write(folder.path().join("f.wf"), format!("pub fn f({PARAMETERS}) {{ {body} }}"))?;
        let line = ["compile", "f.wf", "--target", &target, "-o", "f.wfp", "--report", "-"];
        child(Command::new(env!("CARGO_BIN_EXE_wavefuse")).args(line).current_dir(&folder))
    };
    let [few, many] = NODES;
    println!("| Graph | {few} nodes, s | {many}, s | Ratio | {few} nodes, MB | {many}, MB | Ratio |");
    println!("|---|---|---|---|---|---|---|");
    for ((name, small), (_, large)) in graphs(few).into_iter().zip(graphs(many)) {
        let runs = [compile(&small)?, compile(&large)?];
        let [short, long] = runs.each_ref().map(|run| run.processor_s);
        let [little, much] = runs.each_ref().map(|run| run.peak_bytes / 1e6);
        let ratios = [long / short, much / little];
        println!(
            "| {name} | {short:.1} | {long:.1} | {:.1} | {little:.0} | {much:.0} | {:.1} |",
            ratios[0], ratios[1]
        );
    }
    Ok(())
}
