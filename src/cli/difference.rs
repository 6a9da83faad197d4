//! How far a device's tensor is from the right one, and which kernel was the first to go wrong.

use std::collections::HashMap;
use std::fmt;

use clap::Args;
use serde::Serialize;
use wavefuse_compiler::Explanation;
use wavefuse_ir::interpret::{Precision, interpret_observed};
use wavefuse_ir::{NodeId, Target, comma_separated};

use super::execution::arguments;
use super::origins::{operations, writers};
use super::progress;
use crate::model::Engine;
use crate::{DType, Error, Graph, Model, Options, Tensor, TensorView, Weights};

/// A float may be `atol + rtol * |right|` from the right one. Other elements must be equal.
#[derive(Args, Clone, Copy, Default)]
pub struct Tolerance {
    /// The relative tolerance [default: by the model's narrowest float, from 1e-9 for f64 to 1e-1 for bf16]
    #[arg(long, value_name = "R", value_parser = non_negative)]
    pub rtol: Option<f64>,
    /// The absolute tolerance [default: R times the root mean square of the right tensor]
    #[arg(long, value_name = "A", value_parser = non_negative)]
    pub atol: Option<f64>,
}

fn non_negative(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && *value >= 0.0)
        .ok_or("it must be a number from 0 up")
}

/// The outcome of holding one tensor against another.
#[derive(Serialize)]
pub struct Difference {
    pub elements: usize,
    /// How many are beyond the tolerance.
    pub wrong_elements: usize,
    /// Among those that are finite on both sides.
    pub greatest_difference: f64,
    /// As a clause.
    pub first_wrong: Option<String>,
}

impl Tolerance {
    /// With the default for this graph, whose narrowest float limits all that follows from it.
    pub fn for_graph(self, graph: &Graph) -> Self {
        let of_type = |dtype| match dtype {
            DType::BF16 => 1e-1,
            DType::F16 => 2e-2,
            DType::F32 => 1e-3,
            _ => 1e-9,
        };
        let default = graph.0.nodes().map(|(_, node)| of_type(node.ty.dtype)).reduce(f64::max);
        Self { rtol: self.rtol.or(default), ..self }
    }

    /// The tensors have one type and shape.
    pub fn compare(self, found: &Tensor, right: &Tensor) -> Difference {
        let (elements, rtol) = (right.len(), self.rtol.unwrap_or(0.0));
        let atol = self.atol.unwrap_or_else(|| rtol * typical_magnitude(right));
        let mut difference =
            Difference { elements, wrong_elements: 0, greatest_difference: 0.0, first_wrong: None };
        for position in 0..elements {
            let (found_element, right_element) = (found.get(position), right.get(position));
            let (x, y) = (found_element.to_f64(), right_element.to_f64());
            let distance = Some((x - y).abs()).filter(|distance| distance.is_finite());
            difference.greatest_difference = difference.greatest_difference.max(distance.unwrap_or(0.0));
            let is_near = x.is_nan() && y.is_nan() || distance.is_some_and(|it| it <= atol + rtol * y.abs());
            if found_element.bits() != right_element.bits() && !(right.dtype().is_float() && is_near) {
                difference.wrong_elements += 1;
                difference.first_wrong.get_or_insert_with(|| {
                    format!("{:?} is {found_element}, not {right_element}", index_of(position, right.shape()))
                });
            }
        }
        difference
    }
}

/// The root mean square of the elements, less the infinities and the huge numbers that stand for them in masks.
fn typical_magnitude(tensor: &Tensor) -> f64 {
    let limit = if tensor.dtype() == DType::F16 { 6e4 } else { 1e30 };
    let elements = (0..tensor.len()).map(|position| tensor.get(position).to_f64());
    let squares = elements.filter(|element| element.abs() < limit).map(|element| element * element);
    (squares.sum::<f64>() / tensor.len().max(1) as f64).sqrt()
}

fn index_of(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (at, extent) in index.iter_mut().zip(shape).rev() {
        (*at, position) = (position % extent, position / extent);
    }
    index
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Difference { elements, wrong_elements, greatest_difference, first_wrong } = self;
        match first_wrong {
            None => {
                write!(f, "{elements} elements agree; the greatest difference is {greatest_difference:.1e}")
            }
            Some(first) => write!(f, "{wrong_elements} of {elements} elements differ; {first}"),
        }
    }
}

/// The interpreter's outputs, under a progress bar. `observe` sees each node's value.
pub fn reference(
    graph: &wavefuse_ir::Graph,
    tensors: &Weights,
    mut observe: impl FnMut(NodeId, &Tensor),
) -> Result<Vec<Tensor>, Error> {
    let inputs = graph.signature().inputs.iter().map(|input| tensors.get(&input.name));
    let (inputs, bar) =
        (inputs.collect::<Result<Vec<_>, _>>()?, progress::bar("interpreting", graph.nodes().len()));
    let outputs = interpret_observed(graph, &inputs, Precision::Written, &mut |id, value| {
        observe(id, value);
        bar.inc(1);
    });
    outputs.map_err(Error::interpreter)
}

/// The first kernel of a run whose result is not the interpreter's.
#[derive(Serialize)]
pub struct Culprit {
    /// Its name, or those of the launches that make one result together.
    pub kernel: String,
    /// Its place among the run's launches, from 0; none if it runs at load.
    pub launch: Option<usize>,
    /// What was fused in it, as `--emit optimized` numbers the nodes.
    pub operations: Vec<String>,
    /// The node that is wrong.
    pub node: String,
    #[serde(flatten)]
    pub difference: Difference,
}

impl fmt::Display for Culprit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Culprit { kernel, launch, operations, node, difference } = self;
        let when = launch.map_or("at load".into(), |launch| format!("launch {launch}"));
        let operations = comma_separated(operations);
        write!(f, "the first kernel that differs is {kernel} ({when}: {operations}). In {node}, {difference}")
    }
}

/// Runs `model`, which was compiled from `graph` with `options`, and holds what each kernel writes against
/// the interpreter's value of that node in the rewritten graph. `None` if they all agree.
pub fn first_kernel_that_differs(
    model: &Model,
    graph: &Graph,
    options: &Options,
    tensors: &Weights,
    tolerance: Tolerance,
) -> Result<Option<Culprit>, Error> {
    let Engine::Compiled { model: loaded, isa, .. } = &model.engine else { return Ok(None) };
    let (target, executable) = (Target::named(isa).map_err(Error::compiler)?, loaded.executable());
    let explanation = wavefuse_compiler::explain(&graph.0, target, &options.for_compiler());
    let explanation = explanation.map_err(Error::compiler)?;
    if !explanation.describes(executable) {
        return Err(Error::Program(
            "another build of wavefuse compiled it, so its kernels cannot be traced".into(),
        ));
    }
    let Explanation { graph: rewritten, groups, homes, .. } = &explanation;
    let snapshots = loaded.snapshots(&arguments(model, tensors)?).map_err(Error::runtime)?;
    let places: HashMap<_, usize> = snapshots.iter().map(|snapshot| snapshot.buffer).zip(0..).collect();

    let (tolerance, mut wrong) = (tolerance.for_graph(graph), Vec::new());
    let mut failure = Ok(());
    reference(rewritten, tensors, |node, right| {
        let Some(&place) = homes.get(&node).and_then(|buffer| places.get(buffer)) else { return };
        let bytes = &snapshots[place].bytes;
        match TensorView::from_bytes(right.dtype(), right.shape(), bytes).and_then(|view| view.to_tensor()) {
            Ok(found) => wrong.push((place, node, tolerance.compare(&found, right))),
            Err(error) => failure = Err(error),
        }
    })?;
    failure?;
    wrong.retain(|(.., difference)| difference.wrong_elements > 0);
    Ok(wrong.into_iter().min_by_key(|&(place, ..)| place).map(|(place, node, difference)| {
        let snapshot = &snapshots[place];
        let kernels = match &snapshot.writers[..] {
            [] => writers(executable).remove(&snapshot.buffer).unwrap_or_default(),
            steps => steps.iter().map(|(_, name)| name.as_str()).collect(),
        };
        let members = groups.iter().find(|members| members.contains(&node));
        Culprit {
            kernel: kernels.join(" + "),
            launch: snapshot.writers.first().map(|&(number, _)| number),
            operations: operations(rewritten, members.map_or(&[], Vec::as_slice)),
            node: format!("{node}: {}", rewritten[node].ty),
            difference,
        }
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn special_values_must_match_and_widen_no_tolerance() {
        let wrong = |found: [f32; 2], right: [f32; 2]| {
            let [found, right] = [found, right].map(|elements| Tensor::new(&[1, 2], &elements).unwrap());
            Tolerance { rtol: Some(1e-3), atol: None }.compare(&found, &right).first_wrong
        };
        for special in [f32::NAN, f32::INFINITY, f32::MIN] {
            assert_eq!(wrong([special, 1.001], [special, 1.0]), None);
            assert_eq!(wrong([special, 1.01], [special, 1.0]).unwrap(), "[0, 1] is 1.01, not 1.0");
            assert!(wrong([special, 1.0], [1.0; 2]).is_some() && wrong([1.0; 2], [special, 1.0]).is_some());
        }
        let [found, right] = [i64::MAX, i64::MAX - 1].map(|element| Tensor::new(&[1], &[element]).unwrap());
        assert_eq!(Tolerance { rtol: Some(0.5), atol: None }.compare(&found, &right).wrong_elements, 1);
    }
}
