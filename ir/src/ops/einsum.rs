//! Einstein's summation notation, as views, sums and GEMMs.

use std::collections::BTreeMap;

use super::{Built, Function, is_one};
use crate::graph::MAX_RANK;
use crate::index::{element_count, unflatten};
use crate::{Builder, DType, Expr, GraphError, Node, NodeId, Op, ReduceOp, TensorType};

/// Bounds the search for a good order.
const MAX_OPERANDS: usize = 64;

/// A letter, or for an axis under `...` a number below the letters that grows towards the last axis.
type Label = u8;

/// A tensor with a label for each axis. An axis of extent 1 broadcasts.
struct Labelled {
    node: NodeId,
    labels: Vec<Label>,
}

/// The labels of one term, in which `...` stands for `spare(letters)` axes.
fn parse(term: &str, spare: impl FnOnce(usize) -> usize) -> Option<Vec<Label>> {
    let (before, after) =
        term.split_once("...").map_or((term, None), |(before, after)| (before, Some(after)));
    let letters = [before, after.unwrap_or_default()].concat();
    let spare = after.map_or(0, |_| spare(letters.len()));
    let dots = (MAX_RANK - spare..MAX_RANK).map(|axis| axis as Label);
    let labels = before.bytes().chain(dots).chain(after.unwrap_or_default().bytes());
    letters.bytes().all(|letter| letter.is_ascii_alphabetic()).then(|| labels.collect())
}

impl Builder {
    /// NumPy's `einsum`. Operands are multiplied two at a time, and partial results are held in f32 or wider.
    pub fn einsum(&mut self, equation: &str, operands: &[NodeId]) -> Built {
        let text: String = equation.split_whitespace().collect();
        let refuse = |why: String| GraphError::Unsatisfiable(format!("the equation {equation:?} {why}"));
        let (terms, result) =
            text.split_once("->").map_or((&*text, None), |(terms, result)| (terms, Some(result)));
        GraphError::limit("the number of operands", operands.len(), MAX_OPERANDS)?;
        if terms.split(',').count() != operands.len() {
            return Err(refuse(format!("does not have {} operands", operands.len())));
        }
        if operands.iter().any(|&x| self.ty(x).dtype != self.ty(operands[0]).dtype) {
            return Err(self.refusal("einsum", "operands of one type", operands));
        }

        let (mut extents, mut pending) = (BTreeMap::<Label, Expr>::new(), Vec::new());
        for (term, &node) in terms.split(',').zip(operands) {
            let ty = self.ty(node).clone();
            let labels = parse(term, |letters| ty.rank().saturating_sub(letters));
            let labels = labels.filter(|labels| labels.len() == ty.rank());
            let labels = labels
                .ok_or_else(|| refuse(format!("has `{term}`, which does not name the axes of {ty}")))?;
            for (&label, extent) in labels.iter().zip(&ty.shape) {
                let known = extents.entry(label).or_insert_with(|| extent.clone());
                if is_one(known) {
                    *known = extent.clone();
                } else if !is_one(extent) {
                    let message =
                        refuse(format!("needs the extents {known} and {extent} to be equal")).to_string();
                    self.require((&*known - extent).minimum(extent - &*known), || message)?;
                }
            }
            pending.push(Labelled { node, labels });
        }
        let is_dots = |label: &Label| !label.is_ascii_alphabetic();
        let result = match result {
            Some(term) => parse(term, |_| extents.keys().filter(|label| is_dots(label)).count()),
            None => {
                let is_single = |label: &Label| terms.bytes().filter(|other| other == label).count() == 1;
                Some(extents.keys().copied().filter(|label| is_dots(label) || is_single(label)).collect())
            }
        };
        let is_valid = |labels: &Vec<Label>| {
            (0..labels.len()).all(|k| extents.contains_key(&labels[k]) && !labels[..k].contains(&labels[k]))
        };
        let result = result
            .filter(is_valid)
            .ok_or_else(|| refuse("must give distinct axes of its operands".into()))?;
        let dtype = self.ty(operands[0]).dtype;
        // Integers wrap to the same result in any width.
        let partial_dtype = if dtype.is_float() { dtype.widened() } else { dtype };
        Summation { builder: self, extents, dtype, partial_dtype }.all(pending, &result)
    }
}

struct Summation<'a> {
    builder: &'a mut Builder,
    extents: BTreeMap<Label, Expr>,
    /// The type of the operands and of the result.
    dtype: DType,
    partial_dtype: DType,
}

impl Summation<'_> {
    fn all(&mut self, mut pending: Vec<Labelled>, result: &[Label]) -> Built {
        let mut total = pending.remove(0);
        while !pending.is_empty() {
            let kept_after = |chosen: usize| -> Vec<Label> {
                let is_needed = |label: &Label| {
                    result.contains(label)
                        || (0..pending.len()).any(|k| k != chosen && pending[k].labels.contains(label))
                };
                let is_here =
                    |label: &Label| total.labels.contains(label) || pending[chosen].labels.contains(label);
                self.ordered(result, |label| is_here(label) && is_needed(label))
            };
            // The operand that leaves the smallest result goes next.
            let choices = (0..pending.len()).map(|chosen| (chosen, kept_after(chosen)));
            let smallest = choices.min_by_key(|(_, kept)| element_count(&self.shape(kept)).estimate() as u64);
            let (chosen, kept) = smallest.expect("an operand is left");
            let dtype = if pending.len() == 1 { self.dtype } else { self.partial_dtype };
            total = self.contract_pair([total, pending.remove(chosen)], &kept, dtype)?;
        }
        let total = self.summed(total, result)?;
        let total = self.cast(total, self.dtype)?;
        self.arranged(&total, &Vec::from_iter(result.chunks(1)))
    }

    /// The labels that pass the test: those of `first` in its order, and then the others.
    fn ordered(&self, first: &[Label], test: impl Fn(&Label) -> bool) -> Vec<Label> {
        let others = self.extents.keys().filter(|label| !first.contains(label));
        first.iter().chain(others).copied().filter(test).collect()
    }

    fn shape(&self, labels: &[Label]) -> Vec<Expr> {
        labels.iter().map(|label| self.extents[label].clone()).collect()
    }

    /// A view with one axis for each group of labels.
    fn arranged(&mut self, x: &Labelled, groups: &[&[Label]]) -> Built {
        let shapes = Vec::from_iter(groups.iter().map(|group| self.shape(group)));
        let (shape, source) =
            (Vec::from_iter(shapes.iter().map(|group| element_count(group))), self.builder.shape(x.node));
        self.builder.view(x.node, &shape, None, |at| {
            let positions = at.iter().zip(&shapes).flat_map(|(at, shape)| unflatten(at, shape));
            let positions = BTreeMap::from_iter(groups.concat().into_iter().zip(positions));
            let along = |(label, extent)| if is_one(extent) { 0.into() } else { positions[label].clone() };
            x.labels.iter().zip(&source).map(along).collect()
        })
    }

    fn cast(&mut self, x: Labelled, dtype: DType) -> Result<Labelled, GraphError> {
        Ok(Labelled { node: self.builder.cast(x.node, dtype)?, ..x })
    }

    /// Sums over the labels that are not `kept`.
    fn summed(&mut self, x: Labelled, kept: &[Label]) -> Result<Labelled, GraphError> {
        let gone = self.ordered(&[], |label| x.labels.contains(label) && !kept.contains(label));
        if gone.is_empty() {
            return Ok(x);
        }
        let x = self.cast(x, self.partial_dtype)?;
        let labels = Vec::from_iter(kept.iter().copied().filter(|label| x.labels.contains(label)));
        let source = self.arranged(&x, &Vec::from_iter(labels.chunks(1).chain([&gone[..]])))?;
        let node = self.builder.apply(Op::Reduce { op: ReduceOp::Sum, source, axes: vec![labels.len()] })?;
        Ok(Labelled { node, labels })
    }

    /// Multiplies two tensors and sums over the labels that are not `kept`, in a type no narrower than `dtype`.
    fn contract_pair(
        &mut self,
        [left, right]: [Labelled; 2],
        kept: &[Label],
        dtype: DType,
    ) -> Result<Labelled, GraphError> {
        let depth = self.ordered(&[], |label| {
            left.labels.contains(label) && right.labels.contains(label) && !kept.contains(label)
        });
        let needed = [kept, &depth].concat();
        let (left, right) = (self.summed(left, &needed)?, self.summed(right, &needed)?);
        let operand_dtype = self.builder.ty(left.node).dtype.max(self.builder.ty(right.node).dtype);
        let dtype = dtype.max(operand_dtype);
        // A GEMM can give wide sums of narrow operands, on the faster instructions that those have.
        let operand_dtype = if depth.is_empty() { dtype } else { operand_dtype };
        let (left, right) = (self.cast(left, operand_dtype)?, self.cast(right, operand_dtype)?);
        if depth.is_empty() {
            let axes = Vec::from_iter(kept.chunks(1));
            let factors = [self.arranged(&left, &axes)?, self.arranged(&right, &axes)?];
            return Ok(Labelled {
                node: self.builder.function(Function::Multiply, &factors)?,
                labels: kept.to_vec(),
            });
        }
        let [batch, rows, columns] = [[true, true], [true, false], [false, true]].map(|sides| {
            let is_on_sides = |label: &Label| [&left, &right].map(|x| x.labels.contains(label)) == sides;
            Vec::from_iter(kept.iter().copied().filter(is_on_sides))
        });
        let left =
            self.arranged(&left, &Vec::from_iter(batch.chunks(1).chain(rows.chunks(1)).chain([&depth[..]])))?;
        let right = self.arranged(&right, &Vec::from_iter(batch.chunks(1).chain([&depth[..], &columns])))?;
        let outer = [self.shape(&batch), self.shape(&rows)].concat();
        let ty = TensorType::new(dtype, [outer, vec![element_count(&self.shape(&columns))]].concat());
        let node = self.builder.add(Node { op: Op::Contract { left, right }, ty })?;
        let labels = [batch, rows, columns].concat();
        let shape = self.shape(&labels);
        Ok(Labelled { node: self.builder.reshape(node, &shape)?, labels })
    }
}
