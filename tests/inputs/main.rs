//! Files that are damaged, huge or oddly named. Each gets its result, or an error that names the cause.

#![cfg(feature = "cli")]

mod damaged;
mod fixed;
mod forms;
mod fuzz;
mod initializers;
mod large;
mod limits;
mod names;
mod programs;

use test_support::{onnx, sandbox};
use wavefuse_onnx::proto;

/// A model whose nodes may call functions, each of which takes `a` and gives `b`.
fn with_functions(lines: &str, functions: impl IntoIterator<Item = (String, String)>) -> proto::Model {
    let function = |(name, lines): (String, String)| proto::Function {
        name,
        input: vec!["a".into()],
        output: vec!["b".into()],
        node: onnx::graph("", &lines, "").node,
        ..Default::default()
    };
    let functions = functions.into_iter().map(function).collect();
    proto::Model { functions, ..onnx::model(18, onnx::graph("x:f32[2]", lines, "y")) }
}
