//! Puts a chain of GEMMs in the order with the fewest multiply-adds: the matrix-chain problem.
//!
//! The chain is first written as in an einsum, with a label on each axis of each factor. That makes
//! vectors, transposes and batches all alike. A dynamic program then finds the best brackets.

use egg::Id;
use wavefuse_ir::index::axes;
use wavefuse_ir::{DType, Expr};

use super::cost::RUNS_PER_LOAD;
use super::egraph::{EGraph, ENode, cast, contract, find, type_of, view};

/// A longer chain is ordered in parts, as the search takes cubic time.
const MAX_FACTORS: usize = 64;
/// A GEMM of weights is made at load and kept beside them. One with more than this share of their bytes counts
/// as a second copy of the model.
const MAX_SHARE_OF_WEIGHTS: f64 = 0.125;

/// A name for axes that are indexed alike. An axis of extent 1 has none.
type Label = Option<usize>;
/// A set of labels, one bit each.
type Labels = u128;

/// The type in which GEMMs of `dtype` hold the values that regrouping them brings in, if they may be regrouped.
/// Integers are exact in any order. A value that was never written can overflow or cancel in a float's own type,
/// so by default only 16-bit floats are regrouped, for which f32 has the range and the digits to spare.
pub fn partial_dtype(egraph: &EGraph, dtype: DType) -> Option<DType> {
    match dtype {
        _ if !dtype.is_float() || egraph.analysis.permissions.narrow_partials => Some(dtype),
        DType::F16 | DType::BF16 => Some(DType::F32),
        _ => None,
    }
}

/// Reorders the GEMMs that end in this one. Sums are grouped and rounded differently, and other partial
/// results are stored, in the type that [`partial_dtype`] gives.
pub fn order_chain(egraph: &mut EGraph, class: Id, enode: &ENode) -> Option<Id> {
    let operands = enode.as_gemm(egraph).filter(|_| !egraph[class].data.is_ordered)?;
    let dtype = partial_dtype(egraph, enode.ty.dtype)?;
    egraph[class].data.is_ordered = true;
    let ordered = ordered_gemm(egraph, operands, [true; 2], dtype)?;
    Some(cast(egraph, ordered, enode.ty.dtype))
}

/// The GEMM of `operands` in the best order, taking apart those that `may_split`, with partial results
/// of `dtype`. Gives nothing if there is no other order.
pub fn ordered_gemm(
    egraph: &mut EGraph,
    operands: [Id; 2],
    may_split: [bool; 2],
    dtype: DType,
) -> Option<Id> {
    let [left, right] = operands.map(|operand| type_of(egraph, operand));
    let is_whole = may_split == [true; 2];
    let mut chain = Chain { egraph, dtype, is_whole, extents: Vec::new(), gemms: 0, most_symbolic: 0 };
    let shape = left.shape[..left.rank() - 1].iter().chain(right.shape.last());
    let result: Vec<Label> = shape.map(|extent| chain.label(extent)).collect();
    let factors = chain.split_gemm(operands, &result, may_split);
    if factors.len() < 3 {
        return None;
    }
    let plan = chain.plan(&factors, set_of(&result))?;
    let gemm = chain.build(&factors, &plan, 0, factors.len() - 1);
    Some(chain.arrange(&gemm, &result))
}

#[derive(Clone)]
struct Factor {
    class: Id,
    labels: Vec<Label>,
}

/// The best way to multiply a run of factors.
#[derive(Clone, Copy, Default)]
struct Run {
    /// The labels that are not summed inside it.
    kept: Labels,
    multiply_adds: f64,
    /// The last factor of its left half.
    split: usize,
}

struct Chain<'a> {
    egraph: &'a mut EGraph,
    dtype: DType,
    /// Whether the chain stands in the graph as it is, so that its parts need no order of their own.
    is_whole: bool,
    /// The extent of each label.
    extents: Vec<Expr>,
    gemms: usize,
    /// The most symbolic axes that a tensor of the given chain has.
    most_symbolic: u32,
}

fn set_of(labels: &[Label]) -> Labels {
    labels.iter().flatten().fold(0, |set, label| set | 1 << label)
}

impl Chain<'_> {
    fn label(&mut self, extent: &Expr) -> Label {
        (extent.as_constant() != Some(1)).then(|| {
            self.extents.push(extent.clone());
            self.extents.len() - 1
        })
    }

    fn symbolic_labels(&self) -> Labels {
        let symbolic = (0..self.extents.len()).filter(|&label| self.extents[label].as_constant().is_none());
        symbolic.fold(0, |set, label| set | 1 << label)
    }

    fn note_symbolic(&mut self, labels: &[Label]) {
        self.most_symbolic = self.most_symbolic.max((set_of(labels) & self.symbolic_labels()).count_ones());
    }

    /// The factors of a GEMM whose axes have `labels`, with those that meet side by side.
    fn split_gemm(&mut self, [left, right]: [Id; 2], labels: &[Label], may_split: [bool; 2]) -> Vec<Factor> {
        self.gemms += 1;
        self.note_symbolic(labels);
        let matrix = type_of(self.egraph, right);
        let (batch, last) = (matrix.rank() - 2, labels.len() - 1);
        let depth = self.label(&matrix.shape[batch]);
        let mut left = self.split(left, [&labels[..last], &[depth]].concat(), may_split[0]);
        let mut right = self.split(right, [&labels[..batch], &[depth, labels[last]]].concat(), may_split[1]);
        // A transposed GEMM has its factors the other way round.
        let meets = |factor: &Factor| set_of(&factor.labels) & set_of(&[depth]) != 0;
        if meets(&left[0]) && !meets(&left[left.len() - 1]) {
            left.reverse();
        }
        if meets(&right[right.len() - 1]) && !meets(&right[0]) {
            right.reverse();
        }
        [left, right].concat()
    }

    fn split(&mut self, class: Id, labels: Vec<Label>, mut may_split: bool) -> Vec<Factor> {
        /// A view of a view is rare, but a class can be a view of itself.
        const MAX_VIEWS: usize = 4;
        let mut factor = Factor { class, labels };
        for _ in 0..MAX_VIEWS {
            may_split &= self.egraph[factor.class].data.uses <= 1;
            match find(self.egraph, factor.class, |enode| self.behind_view(enode, &factor.labels)) {
                Some(source) => factor = source,
                None => break,
            }
        }
        match find(self.egraph, factor.class, |enode| enode.as_gemm(self.egraph)) {
            Some(operands) if may_split && self.gemms + 1 < MAX_FACTORS => {
                self.egraph[factor.class].data.is_ordered |= self.is_whole;
                self.split_gemm(operands, &factor.labels, [true; 2])
            }
            _ => {
                self.note_symbolic(&factor.labels);
                vec![factor]
            }
        }
    }

    /// The source of a view that only permutes and broadcasts whole axes.
    fn behind_view(&self, enode: &ENode, labels: &[Label]) -> Option<Factor> {
        let (class, index) = enode.as_view()?;
        let mut unused: Vec<_> = axes(&enode.ty.shape).into_iter().zip(&enode.ty.shape).zip(labels).collect();
        let label = |(at, extent): (&Expr, &Expr)| {
            if extent.as_constant() == Some(1) {
                return Some(None);
            }
            let axis = unused
                .iter()
                .position(|(axis, _)| axis.0 == *at && axis.1 == extent && at.has_variables())?;
            Some(*unused.remove(axis).1)
        };
        let labels = index.iter().zip(&self.egraph[class].data.ty.shape).map(label).collect::<Option<_>>()?;
        Some(Factor { class, labels })
    }

    /// The best [`Run`] from each factor to each later one.
    fn plan(&self, factors: &[Factor], result: Labels) -> Option<Vec<Vec<Run>>> {
        let sets: Vec<Labels> = factors.iter().map(|factor| set_of(&factor.labels)).collect();
        let union = |sets: &[Labels]| sets.iter().fold(0, |union, set| union | set);
        // A sum along a broadcast axis has its label on one side only, which no contraction can say.
        let is_summed = |label: usize| sets.iter().filter(|&set| set >> label & 1 == 1).count() > 1;
        if !(0..self.extents.len()).all(|label| result >> label & 1 == 1 || is_summed(label)) {
            return None;
        }
        let estimates: Vec<f64> = self.extents.iter().map(Expr::estimate).collect();
        // The elements of a tensor with these labels. Each `rest` lacks the lowest label of the one before.
        let volume = |set: Labels| {
            let rests = std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)));
            rests
                .take_while(|&rest| rest != 0)
                .map(|rest| estimates[rest.trailing_zeros() as usize])
                .product::<f64>()
        };
        let symbolic = self.symbolic_labels();
        let mut runs = vec![vec![Run::default(); sets.len()]; sets.len()];
        for first in (0..sets.len()).rev() {
            runs[first][first].kept = sets[first];
            let mut known_at_load = self.egraph[factors[first].class].data.known_at_load;
            let mut given_bytes = self.egraph[factors[first].class].data.footprint_bytes;
            for last in first + 1..sets.len() {
                known_at_load &= self.egraph[factors[last].class].data.known_at_load;
                given_bytes += self.egraph[factors[last].class].data.footprint_bytes;
                let share = if known_at_load { 1.0 / RUNS_PER_LOAD } else { 1.0 };
                let needed_outside = result | union(&sets[..first]) | union(&sets[last + 1..]);
                let kept = union(&sets[first..=last]) & needed_outside;
                let mut best = Run { kept, multiply_adds: f64::INFINITY, split: first };
                // A symbol's size is a guess, so no partial result may grow faster than the given ones.
                let grows_slowly = (kept & symbolic).count_ones() <= self.most_symbolic;
                let is_copy = known_at_load
                    && volume(kept) * self.dtype.bytes() as f64 > MAX_SHARE_OF_WEIGHTS * given_bytes;
                let is_allowed =
                    grows_slowly && (!is_copy || self.egraph.analysis.permissions.copies_of_weights);
                for split in (first..last).filter(|_| is_allowed) {
                    let (left, right) = (runs[first][split], runs[split + 1][last]);
                    let all = left.kept | right.kept;
                    let multiply_adds = left.multiply_adds + right.multiply_adds + share * volume(all);
                    // A contraction sums along one axis at most.
                    let summed = all & !kept;
                    if multiply_adds < best.multiply_adds && summed.count_ones() <= 1 {
                        best = Run { kept, multiply_adds, split };
                    }
                }
                runs[first][last] = best;
            }
        }
        runs[0][sets.len() - 1].multiply_adds.is_finite().then_some(runs)
    }

    fn build(&mut self, factors: &[Factor], runs: &[Vec<Run>], first: usize, last: usize) -> Factor {
        if first == last {
            return factors[first].clone();
        }
        let Run { kept, split, .. } = runs[first][last];
        let (left, right) =
            (self.build(factors, runs, first, split), self.build(factors, runs, split + 1, last));
        let [on_left, on_right] = [&left, &right].map(|factor| set_of(&factor.labels));
        let among = |factor: &Factor, set: Labels| -> Vec<Label> {
            factor.labels.iter().copied().filter(|&label| set_of(&[label]) & set != 0).collect()
        };
        let depth = among(&left, !kept).pop().flatten();
        let column = among(&right, !on_left).pop().flatten();
        let (batch, rows) = (among(&right, kept & !set_of(&[column])), among(&left, !on_right));
        let operands = [
            self.arrange(&left, &[&batch[..], &rows, &[depth]].concat()),
            self.arrange(&right, &[&batch[..], &[depth, column]].concat()),
        ];
        let class = contract(self.egraph, operands, self.dtype);
        self.egraph[class].data.is_ordered = true;
        Factor { class, labels: [batch, rows, vec![column]].concat() }
    }

    /// A view of `factor` whose axes have `labels`.
    fn arrange(&mut self, factor: &Factor, labels: &[Label]) -> Id {
        let extent = |label: &Label| label.map_or(1.into(), |label| self.extents[label].clone());
        let shape: Vec<Expr> = labels.iter().map(extent).collect();
        let position = axes(&shape);
        let at = |label: &Label| match labels.iter().position(|other| other == label) {
            Some(axis) => position[axis].clone(),
            None => 0.into(),
        };
        view(self.egraph, factor.class, &shape, factor.labels.iter().map(at).collect())
    }
}
