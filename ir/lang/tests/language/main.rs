//! The graph language and the operator library, from text to values on the reference interpreter.

mod examples;
mod fuzz;
mod layers;
mod limits;
mod math;
mod mistakes;
mod movement;
mod precision;
mod programs;
mod reductions;

use wavefuse_ir::interpret::interpret;
use wavefuse_ir::{Graph, Tensor};

fn graph(text: &str) -> Graph {
    wavefuse_lang::from_text(text, "test.wf", None).unwrap_or_else(|error| panic!("{error}"))
}

fn mistake(text: &str) -> String {
    wavefuse_lang::from_text(text, "test.wf", None).expect_err(text).to_string()
}

/// The tensor that an expression with no inputs gives.
fn tensor(expression: &str) -> Tensor {
    interpret(&graph(&format!("pub fn f() {{ {expression} }}")), &[]).expect(expression).remove(0)
}

/// A tensor as its type and all of its elements: `i64[2] 1 2`.
fn show(tensor: &Tensor) -> String {
    let elements = (0..tensor.len()).map(|position| format!(" {}", tensor.get(position)));
    format!("{:?}{}", tensor.view(), String::from_iter(elements))
}

/// The outputs of a program on the tensors that the expressions give, or why the run failed on its one line.
fn run(text: &str, inputs: &[&str]) -> String {
    let inputs: Vec<Tensor> = inputs.iter().map(|input| tensor(input)).collect();
    match interpret(&graph(text), &Vec::from_iter(inputs.iter().map(Tensor::view))) {
        Ok(outputs) => Vec::from_iter(outputs.iter().map(show)).join("; "),
        Err(error) => error.to_string().strip_prefix("test.wf:1: ").expect("it names the line").into(),
    }
}

/// Each line is `expression => shown tensor`, and may use the variables that `prelude` declares.
#[track_caller]
fn assert_values(prelude: &str, cases: &str) {
    for line in cases.trim().lines() {
        let (expression, expected) = line.split_once(" => ").expect(line);
        assert_eq!(show(&tensor(&format!("{prelude} {expression}"))), expected, "{expression}");
    }
}
