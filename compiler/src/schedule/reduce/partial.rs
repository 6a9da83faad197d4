//! What a lane keeps while it goes through a row. For each reduction that is a *partial*: a few values that stand for
//! the elements so far, and can be added to, merged with another lane's and stored between launches.

use wavefuse_ir::{DType, Expr, ReduceOp, Scalar};

use super::pieces::is_written_last;
use super::position::Positions;
use crate::formula::{COLUMN, FirstPosition, Formula, FormulaId, Fused, OnlineSum, Terms};
use crate::kernel::{Binary, Comparison, Instruction, Value};
use crate::schedule::Writer;
use crate::schedule::accumulator::Accumulator;

/// The values of the reduction's [`Accumulator`] and any count, which are its *head*, and then its *followers*: the
/// values of its online sum, and the position of its extreme.
///
/// | Reduction | Head | Followers |
/// |---|---|---|
/// | A plain sum | `Σ x` | |
/// | Mean and variance | `Σ x`, the count | `Σ (x - pivot)`, `Σ (x - pivot)²` |
/// | Softmax | `max x` | `Σ exp(x - pivot)` |
/// | Argmax | `max x` | The first position of that |
pub type Partial = Vec<Value>;

/// Gives the total of each value over its elements, or over a team.
pub type Combine<'c, 'a> = &'c mut dyn FnMut(&mut Writer<'a>, &[(ReduceOp, Value)]) -> Vec<Value>;

/// The terms of a sum that are multiplications are fused into its adds. Fewer vectors of them than this are taken apart
/// into elements, each of which goes straight into a narrower total.
const MIN_VECTORS_TO_ADD_WHOLE: usize = 4;
/// This many terms or more are summed among themselves before they meet the total, which rounds less.
const MIN_TERMS_TO_SUM_APART: usize = 8;

/// A reduction of the group, with the online sum and the position that are taken beside it.
#[derive(Clone, Copy)]
pub struct Reduction {
    pub id: FormulaId,
    accumulator: Accumulator,
    pub source: FormulaId,
    /// The type of its partial.
    pub dtype: DType,
    pub level: usize,
    pub online: Option<OnlineSum>,
    pub position: Option<FirstPosition>,
    /// The place of its partial's first value among those of all the kernel's reductions.
    pub first_place: usize,
}

impl Reduction {
    /// The reductions that loop over the row. Online sums are only worth it if a second loop would read the row again.
    pub fn all(fused: &Fused, with_online_sums: bool) -> Vec<Reduction> {
        let mut all: Vec<Reduction> = Vec::new();
        for (id, entry) in fused.entries.iter().enumerate() {
            if let Formula::Reduce(op, source) = entry.formula
                && !all.iter().any(|base| base.is_followed_by(id))
            {
                let (accumulator, level) = (Accumulator::new(op, entry.dtype), entry.level);
                let online = OnlineSum::of(fused, id).filter(|_| with_online_sums);
                let first_place = all.last().map_or(0, |before| before.first_place + before.ops().len());
                all.push(Reduction {
                    id,
                    accumulator,
                    source,
                    dtype: accumulator.dtype,
                    level,
                    online,
                    position: FirstPosition::of(fused, id),
                    first_place,
                });
            }
        }
        all
    }

    fn is_followed_by(&self, id: FormulaId) -> bool {
        self.online.is_some_and(|online| online.formulas().contains(&Some(id)))
            || self.position.is_some_and(|position| position.id == id)
    }

    /// Whether the whole kernel reads a row only once, even if it does not hold it.
    pub fn is_one_pass(fused: &Fused) -> bool {
        !fused.writes.iter().any(|write| is_written_last(fused, write))
            && Self::all(fused, true).iter().all(|r| r.level == 1)
    }

    /// How each value of its partial is combined.
    pub fn ops(&self) -> Vec<ReduceOp> {
        let sums = self.counts() + self.online.map_or(0, |online| online.formulas().len());
        let positions = usize::from(self.position.is_some());
        [self.accumulator.ops(), vec![ReduceOp::Sum; sums], vec![ReduceOp::Min; positions]].concat()
    }

    /// The type of each value of its partial.
    pub fn dtypes(&self) -> Vec<DType> {
        let mut dtypes = vec![self.dtype; self.sums_end()];
        dtypes.extend(self.position.map(|position| position.dtype));
        dtypes
    }

    /// The place in its partial after the online sum's values, which is that of any position.
    fn sums_end(&self) -> usize {
        self.ops().len() - usize::from(self.position.is_some())
    }

    pub fn is_extreme(&self) -> bool {
        matches!(self.accumulator.op, ReduceOp::Min | ReduceOp::Max)
    }

    pub fn sums_floats(&self) -> bool {
        self.accumulator.sums_floats() || self.online.is_some()
    }

    /// 1 if its partial counts the elements, and else 0.
    fn counts(&self) -> usize {
        usize::from(self.online.is_some_and(|online| matches!(online.terms, Terms::Squares { .. })))
    }

    fn head_length(&self) -> usize {
        self.accumulator.ops().len() + self.counts()
    }

    /// The partial of no elements.
    pub fn empty(&self, writer: &mut Writer<'_>, width: usize) -> Partial {
        let mut partial = self.accumulator.empty(writer, width);
        if self.online.is_some() {
            partial.resize(self.sums_end(), writer.constant(Scalar::zero(self.dtype), width));
        }
        partial.extend(self.position.map(|position| position.nowhere(writer, width)));
        partial
    }

    /// The value of the reduction, given the partial of a whole row.
    pub fn result(&self, writer: &mut Writer<'_>, partial: &[Value]) -> Value {
        self.accumulator.result(writer, partial)
    }

    /// The partial with some more elements, whose `positions` are given if it keeps one. Vectors that are wider than
    /// it go into its one total.
    pub fn add(
        &self,
        writer: &mut Writer<'_>,
        partial: &[Value],
        elements: &[Value],
        positions: &Positions,
    ) -> Partial {
        let of_elements =
            Vec::from_iter(elements.iter().map(|&element| self.accumulator.of(writer, element)));
        let mut head = Vec::new();
        for (place, op) in self.accumulator.ops().into_iter().enumerate() {
            let values = Vec::from_iter(of_elements.iter().map(|of_element| of_element[place]));
            head.push(fold(writer, op, partial[place], &values));
        }
        let mut head = self.accumulator.normalized(writer, head);
        if self.counts() > 0 {
            let width = |value: &Value| writer.code.type_of(*value).width;
            let count = elements.iter().map(width).sum::<usize>() / width(&partial[0]);
            let count = writer.code.constant(Scalar::from_f64(self.dtype, count as f64));
            head.push(writer.code.binary(Binary::Add, partial[1], count));
        }
        // Each follower gets a term for each element, or one for them all.
        let mut terms: Vec<Vec<Value>> = Vec::new();
        if let Some(online) = self.online {
            let pivot = online.pivot(writer, &head);
            let each = Vec::from_iter(elements.iter().map(|&element| online.terms(writer, element, pivot)));
            terms.extend((0..each[0].len()).map(|place| each.iter().map(|terms| terms[place]).collect()));
        }
        terms
            .extend(self.position.map(|position| vec![position.among(writer, elements, positions, head[0])]));
        for ((op, total), terms) in self.followers_for(writer, partial, &head).into_iter().zip(terms) {
            head.push(fold(writer, op, total, &terms));
        }
        head
    }

    /// The partial of the elements of both.
    pub fn merge(&self, writer: &mut Writer<'_>, both: [&[Value]; 2]) -> Partial {
        let ops = self.ops();
        let head: Partial = (0..self.head_length())
            .map(|place| writer.combine_all(ops[place], &both.map(|partial| partial[place])))
            .collect();
        let mut merged = self.accumulator.normalized(writer, head);
        let [ours, theirs] = both.map(|partial| self.followers_for(writer, partial, &merged));
        merged.extend(ours.into_iter().zip(theirs).map(|((op, a), (_, b))| writer.combine_all(op, &[a, b])));
        merged
    }

    /// A partial's followers as they would be beside another head, and how each is combined.
    fn followers_for(
        &self,
        writer: &mut Writer<'_>,
        partial: &[Value],
        other: &[Value],
    ) -> Vec<(ReduceOp, Value)> {
        let (head, sums) = partial[..self.sums_end()].split_at(self.head_length());
        let mut followers = Vec::new();
        if let Some(online) = self.online {
            let pivot = online.pivot(writer, other);
            followers
                .extend(online.moved(writer, head, sums, pivot).into_iter().map(|sum| (ReduceOp::Sum, sum)));
        }
        if let Some(position) = self.position {
            followers
                .push((ReduceOp::Min, position.moved(writer, [head[0], partial[self.sums_end()]], other[0])));
        }
        followers
    }

    /// Says what any online sum and position are for the row `at`, given the partial of the whole row.
    pub fn provide_followers(&self, writer: &mut Writer<'_>, at: &[Expr], partial: &[Value]) {
        if let Some(position) = self.position {
            writer.provide(position.id, at, partial[self.sums_end()]);
        }
        let Some(online) = self.online else { return };
        let (head, sums) = partial[..self.sums_end()].split_at(self.head_length());
        let centre = writer.value(online.centre, at);
        let mut totals = online.moved(writer, head, sums, centre);
        let zero = writer.constant(Scalar::zero(self.dtype), 1);
        if matches!(online.terms, Terms::Squares { .. }) {
            // The corrections can round to just below 0, which no sum of squares is.
            let is_negative = writer.code.compare(Comparison::Less, totals[1], zero);
            totals[1] = writer.code.select(is_negative, zero, totals[1]);
        }
        // An empty row's sum is 0, though its centre is no number.
        let has_elements = writer.is_below(&0.into(), &writer.fused.extents[COLUMN]);
        for (id, total) in online.formulas().into_iter().zip(totals) {
            let total =
                has_elements.map_or(total, |has_elements| writer.code.select(has_elements, total, zero));
            if let Some(id) = id {
                writer.provide(id, at, total);
            }
        }
    }
}

/// Combines each partial over the lanes, or the vector elements, that `combine` brings together. The heads go first, as
/// the followers must be moved to the common head before they can be combined.
pub fn combine_partials<'a>(
    writer: &mut Writer<'a>,
    partials: &[(&Reduction, Partial)],
    combine: Combine<'_, 'a>,
) -> Vec<Partial> {
    let heads = partials.iter().flat_map(|(reduction, partial)| {
        reduction.ops().into_iter().zip(partial[..reduction.head_length()].iter().copied())
    });
    let mut heads = combine(writer, &Vec::from_iter(heads)).into_iter();
    let mut combined: Vec<Partial> = partials
        .iter()
        .map(|(reduction, _)| heads.by_ref().take(reduction.head_length()).collect())
        .collect();
    let moved = partials
        .iter()
        .zip(&combined)
        .flat_map(|((reduction, partial), head)| reduction.followers_for(writer, partial, head));
    let moved = Vec::from_iter(moved);
    let mut followers = combine(writer, &moved).into_iter();
    for (head, (_, partial)) in combined.iter_mut().zip(partials) {
        head.extend(followers.by_ref().take(partial.len() - head.len()));
    }
    combined
}

/// `total` with the elements combined into it.
fn fold(writer: &mut Writer<'_>, op: ReduceOp, total: Value, elements: &[Value]) -> Value {
    let ty = writer.code.type_of(total);
    let is_wider = writer.code.type_of(elements[0]).width > ty.width;
    // Where the instruction would drop a NaN, comparing the bits as integers is cheaper than a test for each element.
    let drops_nan = matches!(op, ReduceOp::Min | ReduceOp::Max) && !writer.code.target().extremes_keep_nan();
    if drops_nan && is_wider && ty.dtype == DType::F32 {
        let scalars = Vec::from_iter(elements.iter().flat_map(|&vector| writer.code.elements(vector)));
        let fresh = writer.code.extreme_by_bits(&scalars, op == ReduceOp::Max);
        return writer.combine_all(op, &[total, fresh]);
    }
    let factors = |&element: &Value| match writer.code.definition(element) {
        Some(&Instruction::Binary(Binary::Mul, a, b)) => Some([a, b]),
        _ => None,
    };
    let fuses_terms = op == ReduceOp::Sum && ty.dtype.is_float() && writer.fused.permissions.fused_terms;
    let Some(mut terms) = elements.iter().map(factors).collect::<Option<Vec<_>>>().filter(|_| fuses_terms)
    else {
        let fresh = writer.combine_all(op, elements);
        let fresh = if is_wider { writer.combine_elements(op, fresh) } else { fresh };
        return writer.combine_all(op, &[total, fresh]);
    };
    let code = &mut writer.code;
    if is_wider && terms.len() < MIN_VECTORS_TO_ADD_WHOLE {
        let places = terms.iter().flat_map(|&pair| (0..code.type_of(pair[0]).width).map(move |k| (pair, k)));
        terms = Vec::from_iter(places)
            .into_iter()
            .map(|(pair, k)| pair.map(|factor| code.extract(factor, k)))
            .collect();
    }
    if terms.len() < MIN_TERMS_TO_SUM_APART && code.type_of(terms[0][0]).width == ty.width {
        return terms.into_iter().fold(total, |total, [a, b]| code.multiply_add(a, b, total));
    }
    let first = code.binary(Binary::Mul, terms[0][0], terms[0][1]);
    let fresh = terms[1..].iter().fold(first, |sum, &[a, b]| code.multiply_add(a, b, sum));
    fold(writer, op, total, &[fresh])
}
