//! How far a device's tensor is from the right one, and which kernel was the first to go wrong.

mod absolute;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use clap::Args;
use serde::Serialize;
use wavefuse_compiler::Explanation;
use wavefuse_ir::interpret::{InterpretError, Precision, interpret_observed};
use wavefuse_ir::{NodeId, Scalar, Target, comma_separated};

use self::absolute::AbsoluteTolerances;
use super::execution::arguments;
use super::origins::{operations, writers};
use super::progress;
use crate::model::Engine;
use crate::{DType, Error, Graph, Model, Options, Tensor, TensorView, Weights};

/// A float may be `atol + rtol * |right|` from the right one. Other elements must be equal.
#[derive(Args, Clone, Copy, Default)]
pub struct Tolerance {
    /// The relative tolerance [default: by the narrowest float that an output comes of, from 1e-9 for f64 to 1e-1 for bf16]
    #[arg(long, value_name = "R", value_parser = non_negative)]
    pub rtol: Option<f64>,
    /// The absolute tolerance [default: for each element, R times the size of the terms that it comes of]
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
    /// The relative tolerance of each node. By default the narrowest float that it comes of decides.
    fn of_each_node(self, graph: &wavefuse_ir::Graph) -> Vec<f64> {
        let of_type = |dtype| match dtype {
            DType::BF16 => 1e-1,
            DType::F16 => 2e-2,
            DType::F32 => 1e-3,
            _ => 1e-9,
        };
        let mut rtols: Vec<f64> = Vec::new();
        for (_, node) in graph.nodes() {
            let inherited = node.op.operands().into_iter().map(|operand| rtols[operand.index()]);
            rtols.push(self.rtol.unwrap_or(inherited.fold(of_type(node.ty.dtype), f64::max)));
        }
        rtols
    }

    /// Holds a tensor against a stored one of its type and shape. With no graph to go by, `atol` defaults to 0.
    pub fn compare(self, found: &Tensor, right: &Tensor) -> Difference {
        let mut comparison = Comparison::new(found.clone());
        comparison.hold_against(right, self, None);
        comparison.finish()
    }

    /// Holds the outputs of a run against the interpreter's.
    pub fn compare_outputs(
        self,
        graph: &wavefuse_ir::Graph,
        tensors: &Weights,
        found: &[Tensor],
    ) -> Result<Vec<Difference>, Error> {
        let found = Vec::from_iter(graph.outputs().iter().copied().zip(found.iter().map(Tensor::bytes)));
        self.compare_nodes(graph, tensors, &found)
    }

    /// Holds the bytes that a device has for some nodes against the interpreter's values. A compiled graph may round
    /// less than the written one, so an element is also right if it is near the graph's value in f64.
    fn compare_nodes(
        self,
        graph: &wavefuse_ir::Graph,
        tensors: &Weights,
        found: &[(NodeId, &[u8])],
    ) -> Result<Vec<Difference>, Error> {
        let inputs = graph.signature().inputs.iter().map(|input| tensors.get(&input.name));
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let bindings = graph.signature().bind(&inputs).map_err(|error| Error::interpreter(error.into()))?;
        let (mut comparisons, mut places) = (Vec::new(), BTreeMap::<NodeId, Vec<usize>>::new());
        for (place, &(node, bytes)) in found.iter().enumerate() {
            let ty = &graph[node].ty;
            let view = TensorView::from_bytes(ty.dtype, &ty.bound_shape(&bindings), bytes)?;
            comparisons.push(Comparison::new(view.to_tensor()?));
            places.entry(node).or_default().push(place);
        }

        let rtols = self.of_each_node(graph);
        for (precision, activity) in
            [(Precision::Written, "interpreting"), (Precision::F64, "interpreting in f64")]
        {
            let has_defaults = self.rtol != Some(0.0) && self.atol.is_none();
            let mut defaults = has_defaults.then(|| AbsoluteTolerances::new(graph, &bindings));
            let (bar, mut outcome) = (progress::bar(activity, graph.nodes().len()), Ok(()));
            let mut observe = |node: NodeId, operands: &[&Tensor], right: &Tensor| {
                let rtol = rtols[node.index()];
                let advanced =
                    defaults.as_mut().map(|defaults| defaults.advance(node, rtol, operands, right));
                let atols = advanced.transpose()?.flatten();
                for &place in places.get(&node).into_iter().flatten() {
                    comparisons[place].hold_against(right, Self { rtol: Some(rtol), ..self }, atols);
                }
                bar.inc(1);
                Ok(())
            };
            let interpreted = interpret_observed(graph, &inputs, precision, &mut |node, operands, right| {
                if outcome.is_ok() {
                    outcome = observe(node, operands, right);
                }
            });
            match interpreted.and(outcome) {
                // An index that comes of a float may be out of range in f64 alone. Then there is no second value.
                Err(InterpretError::IndexOutOfRange { .. }) if precision == Precision::F64 => {}
                result => result.map_err(Error::interpreter)?,
            }
            if comparisons.iter().all(Comparison::agrees) {
                break;
            }
        }
        Ok(comparisons.into_iter().map(Comparison::finish).collect())
    }
}

/// A device's tensor, and what is known so far of its elements.
struct Comparison {
    found: Tensor,
    /// The positions that are near no right value so far, each with the first such value. `None` before the first.
    misses: Option<Vec<(usize, Scalar)>>,
    /// Among the other elements, each from the value that it is near.
    greatest_difference: f64,
}

impl Comparison {
    fn new(found: Tensor) -> Self {
        Self { found, misses: None, greatest_difference: 0.0 }
    }

    fn agrees(&self) -> bool {
        self.misses.as_ref().is_some_and(Vec::is_empty)
    }

    /// Accepts the elements that are near `right`. `atols` has the default absolute tolerance of each.
    fn hold_against(&mut self, right: &Tensor, tolerance: Tolerance, atols: Option<&Tensor>) {
        let mut is_miss = |&(position, _): &(usize, Scalar)| {
            let found = self.found.get(position);
            let right = right.get(position).cast(found.dtype());
            let atol = tolerance.atol.or(atols.map(|atols| atols.get(position).to_f64())).unwrap_or(0.0);
            let distance = finite_distance(found, right);
            let allowed = atol + tolerance.rtol.unwrap_or(0.0) * right.to_f64().abs();
            let is_near = found.dtype().is_float() && distance.is_some_and(|distance| distance <= allowed);
            if is_near {
                self.greatest_difference = self.greatest_difference.max(distance.unwrap_or(0.0));
            }
            !(is_near || found == right || (found.to_f64().is_nan() && right.to_f64().is_nan()))
        };
        self.misses = Some(match self.misses.take() {
            Some(misses) => misses.into_iter().filter(&mut is_miss).collect(),
            None => (0..right.len())
                .map(|position| (position, right.get(position)))
                .filter(&mut is_miss)
                .collect(),
        });
    }

    fn finish(self) -> Difference {
        let (found, misses) = (self.found, self.misses.expect("the interpreter visits every node"));
        let distances =
            misses.iter().filter_map(|&(position, right)| finite_distance(found.get(position), right));
        Difference {
            elements: found.len(),
            wrong_elements: misses.len(),
            greatest_difference: distances.fold(self.greatest_difference, f64::max),
            first_wrong: misses.first().map(|&(position, right)| {
                format!("{:?} is {}, not {right}", index_of(position, found.shape()), found.get(position))
            }),
        }
    }
}

fn finite_distance(a: Scalar, b: Scalar) -> Option<f64> {
    Some((a.to_f64() - b.to_f64()).abs()).filter(|distance| distance.is_finite())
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

    let written = rewritten.nodes().filter_map(|(node, _)| Some((*places.get(homes.get(&node)?)?, node)));
    let written = Vec::from_iter(written);
    let found = Vec::from_iter(written.iter().map(|&(place, node)| (node, &snapshots[place].bytes[..])));
    let differences = tolerance.compare_nodes(rewritten, tensors, &found)?;
    let wrong = written.into_iter().zip(differences).filter(|(_, difference)| difference.wrong_elements > 0);
    Ok(wrong.min_by_key(|&((place, _), _)| place).map(|((place, node), difference)| {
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
