//! Finds GELU, by `erf` or by `tanh`, however its factors are ordered and its constants are spelled.
//!
//! A candidate is arithmetic on one tensor and on numbers, with one of those two functions in it. Its values at a few
//! arguments then tell whether it is GELU.

use std::collections::{BTreeSet, HashMap};
use std::f64::consts::FRAC_1_SQRT_2;

use wavefuse_ir::MapOp::*;
use wavefuse_ir::{DType, Graph, NodeId, Op, Scalar};

use super::{Form, Kind, is_half};

/// The tanh form has 10 operators, and casts if its cube was taken in f32.
const MAX_STEPS: usize = 24;
/// On both sides of 0, where GELU bends, and beyond.
const SAMPLES: [f64; 6] = [-2.0, -1.0, -0.5, 0.5, 1.0, 3.0];
/// Constants that were rounded to bf16 move the result by less than this, and so does the tanh form.
const TOLERANCE: f64 = 0.01;

/// The GELU of 16 bits whose result is this node. `is_gelu` says for each earlier node whether it is one.
pub fn ending_at(graph: &Graph, result: NodeId, is_gelu: &[bool]) -> Option<Form> {
    let dtype = Some(graph[result].ty.dtype).filter(|&dtype| is_half(dtype))?;
    let (mut pending, mut steps, mut has_function) = (BTreeSet::from([result]), Vec::new(), false);
    // With the latest node taken first, there is one pending node just when all steps so far depend on it alone.
    while let Some(id) = pending.pop_last() {
        if pending.is_empty() && has_function && computes_gelu(graph, id, &steps) {
            steps.reverse();
            return Some(Form { kind: Kind::Gelu, x: id, steps });
        }
        let Op::Map(op, operands) = &graph[id].op else { return None };
        let is_step = match *op {
            Add | Sub | Mul | Div | Neg => true,
            Cast(to) => {
                id != result
                    && [to, graph[operands[0]].ty.dtype].iter().all(|&end| end == dtype || end == DType::F32)
            }
            // In f32 it belongs to a GELU that is worked in f32 already, such as the operator library's.
            Erf | Tanh => graph[id].ty.dtype == dtype,
            _ => false,
        };
        // What follows a whole GELU is the user's own arithmetic, even if it changes little.
        if !is_step || steps.len() == MAX_STEPS || is_gelu.get(id.index()) == Some(&true) {
            return None;
        }
        has_function |= matches!(op, Erf | Tanh);
        steps.push(id);
        pending.extend(operands.iter().filter(|&&operand| !matches!(graph[operand].op, Op::Fill(_))));
    }
    None
}

/// Whether the maps, which are listed from the last to the first, give GELU of `x`.
fn computes_gelu(graph: &Graph, x: NodeId, steps: &[NodeId]) -> bool {
    let double = |value: f64| Scalar::from_f64(DType::F64, value);
    SAMPLES.into_iter().all(|sample| {
        let mut values = HashMap::from([(x, double(sample))]);
        for &step in steps.iter().rev() {
            let Op::Map(op, operands) = &graph[step].op else { unreachable!("each step is a map") };
            let operands = Vec::from_iter(operands.iter().map(|operand| match graph[*operand].op {
                Op::Fill(number) => number.cast(DType::F64),
                _ => values[operand],
            }));
            values.insert(step, if matches!(op, Cast(_)) { operands[0] } else { op.apply(&operands) });
        }
        let gelu = 0.5 * sample * (1.0 + Erf.apply(&[double(sample * FRAC_1_SQRT_2)]).to_f64());
        (values[&steps[0]].to_f64() - gelu).abs() <= TOLERANCE
    })
}
