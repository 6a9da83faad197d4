//! What a lane keeps while it sweeps a row: for each reduction a *tally*, which is a few values that can be
//! added to, merged with another lane's and stored between launches.

use wavefuse_ir::{DType, Expr, ReduceOp, Scalar};

use crate::formula::{COLUMN, Follower, Formula, FormulaId, Fused, Terms};
use crate::kernel::{Binary, Comparison, Instruction, Value};
use crate::schedule::Writer;
use crate::schedule::accumulator::Accumulator;

/// The reduction's partial result and any count, which are its *head*, and then its follower's sums.
pub type Tally = Vec<Value>;

/// Gives the total of each value over its elements, or over a team.
pub type Combine<'c, 'a> = &'c mut dyn FnMut(&mut Writer<'a>, &[(ReduceOp, Value)]) -> Vec<Value>;

pub struct Reduction {
    pub id: FormulaId,
    accumulator: Accumulator,
    pub source: FormulaId,
    /// The type of its tally.
    pub dtype: DType,
    pub level: usize,
    pub follower: Option<Follower>,
    /// The place of its tally's first value among those of all the kernel's reductions.
    pub first_place: usize,
}

impl Reduction {
    /// Those that sweep the row. Followers are only worth it if a second sweep would read the row again.
    pub fn all(fused: &Fused, with_followers: bool) -> Vec<Reduction> {
        let mut all: Vec<Reduction> = Vec::new();
        for (id, entry) in fused.entries.iter().enumerate() {
            if let Formula::Reduce(op, source) = entry.formula
                && !all
                    .iter()
                    .flat_map(|leader| leader.follower)
                    .any(|follower| follower.formulas().contains(&Some(id)))
            {
                let (accumulator, level) = (Accumulator::new(op, entry.dtype), entry.level);
                let follower = Follower::of(fused, id).filter(|_| with_followers);
                let first_place = all.last().map_or(0, |before| before.first_place + before.ops().len());
                all.push(Reduction {
                    id,
                    accumulator,
                    source,
                    dtype: accumulator.dtype,
                    level,
                    follower,
                    first_place,
                });
            }
        }
        all
    }

    /// Whether the whole kernel needs only one sweep over a row that it does not hold.
    pub fn take_one_sweep(fused: &Fused) -> bool {
        fused.writes.iter().all(|write| write.is_per_row)
            && Self::all(fused, true).iter().all(|r| r.level == 1)
    }

    /// How each value of its tally is combined.
    pub fn ops(&self) -> Vec<ReduceOp> {
        let sums = self.counts() + self.follower.map_or(0, |follower| follower.formulas().len());
        [self.accumulator.ops(), vec![ReduceOp::Sum; sums]].concat()
    }

    pub fn sums_floats(&self) -> bool {
        self.accumulator.sums_floats() || self.follower.is_some()
    }

    /// 1 if its tally counts the elements, and else 0.
    fn counts(&self) -> usize {
        usize::from(self.follower.is_some_and(|follower| follower.terms == Terms::Squares))
    }

    fn head_length(&self) -> usize {
        self.accumulator.ops().len() + self.counts()
    }

    /// The tally of no elements.
    pub fn empty(&self, writer: &mut Writer<'_>, width: usize) -> Tally {
        let mut tally = self.accumulator.empty(writer, width);
        if self.follower.is_some() {
            tally.resize(self.ops().len(), writer.constant(Scalar::zero(self.dtype), width));
        }
        tally
    }

    /// The value of the reduction, given the tally of a whole row.
    pub fn result(&self, writer: &mut Writer<'_>, tally: &[Value]) -> Value {
        self.accumulator.result(writer, tally)
    }

    /// The tally with some more elements. Vectors that are wider than it go into its one total.
    pub fn add(&self, writer: &mut Writer<'_>, tally: &[Value], elements: &[Value]) -> Tally {
        let partials = Vec::from_iter(elements.iter().map(|&element| self.accumulator.of(writer, element)));
        let mut head = Vec::new();
        for (place, op) in self.accumulator.ops().into_iter().enumerate() {
            let values = Vec::from_iter(partials.iter().map(|partial| partial[place]));
            head.push(fold(writer, op, tally[place], &values));
        }
        let mut head = self.accumulator.normalized(writer, head);
        let Some(follower) = self.follower else { return head };
        if follower.terms == Terms::Squares {
            let width = |value: &Value| writer.code.type_of(*value).width;
            let count = elements.iter().map(width).sum::<usize>() / width(&tally[0]);
            let count = writer.code.constant(Scalar::from_f64(self.dtype, count as f64));
            head.push(writer.code.binary(Binary::Add, tally[1], count));
        }
        let pivot = follower.pivot(writer, &head);
        let terms: Vec<Vec<Value>> =
            elements.iter().map(|&element| follower.terms(writer, element, pivot)).collect();
        for (place, sum) in self.sums_for(writer, tally, &head).into_iter().enumerate() {
            head.push(fold(
                writer,
                ReduceOp::Sum,
                sum,
                &Vec::from_iter(terms.iter().map(|terms| terms[place])),
            ));
        }
        head
    }

    /// The tally of the elements of both.
    pub fn merge(&self, writer: &mut Writer<'_>, both: [&[Value]; 2]) -> Tally {
        let ops = self.ops();
        let head: Tally = (0..self.head_length())
            .map(|place| writer.combine_all(ops[place], &both.map(|tally| tally[place])))
            .collect();
        let mut merged = self.accumulator.normalized(writer, head);
        let [ours, theirs] = both.map(|tally| self.sums_for(writer, tally, &merged));
        merged.extend(ours.into_iter().zip(theirs).map(|(a, b)| writer.code.binary(Binary::Add, a, b)));
        merged
    }

    /// A tally's sums, measured from the pivot of another head.
    fn sums_for(&self, writer: &mut Writer<'_>, tally: &[Value], other: &[Value]) -> Vec<Value> {
        let (head, sums) = tally.split_at(self.head_length());
        self.follower.map_or(Vec::new(), |follower| {
            let pivot = follower.pivot(writer, other);
            follower.moved(writer, head, sums, pivot)
        })
    }

    /// Says what any follower is for the row `at`, given the tally of the whole row.
    pub fn provide_follower(&self, writer: &mut Writer<'_>, at: &[Expr], tally: &[Value]) {
        let Some(follower) = self.follower else { return };
        let (head, sums) = tally.split_at(self.head_length());
        let centre = writer.value(follower.centre, at);
        let mut totals = follower.moved(writer, head, sums, centre);
        let zero = writer.constant(Scalar::zero(self.dtype), 1);
        if follower.terms == Terms::Squares {
            // The corrections can round to just below 0, which no sum of squares is.
            let is_negative = writer.code.compare(Comparison::Less, totals[1], zero);
            totals[1] = writer.code.select(is_negative, zero, totals[1]);
        }
        // An empty row's sum is 0, though its centre is no number.
        let has_elements = writer.is_below(&0.into(), &writer.fused.extents[COLUMN]);
        for (id, total) in follower.formulas().into_iter().zip(totals) {
            let total =
                has_elements.map_or(total, |has_elements| writer.code.select(has_elements, total, zero));
            id.into_iter().for_each(|id| writer.provide(id, at, total));
        }
    }
}

/// Each tally as one of all the elements that `combine` brings together: first the heads, then the sums.
pub fn pool<'a>(
    writer: &mut Writer<'a>,
    tallies: &[(&Reduction, Tally)],
    combine: Combine<'_, 'a>,
) -> Vec<Tally> {
    let heads = tallies.iter().flat_map(|(reduction, tally)| {
        reduction.ops().into_iter().zip(tally[..reduction.head_length()].iter().copied())
    });
    let mut heads = combine(writer, &Vec::from_iter(heads)).into_iter();
    let mut pooled: Vec<Tally> =
        tallies.iter().map(|(reduction, _)| heads.by_ref().take(reduction.head_length()).collect()).collect();
    let moved = tallies
        .iter()
        .zip(&pooled)
        .flat_map(|((reduction, tally), head)| reduction.sums_for(writer, tally, head));
    let sums: Vec<_> = moved.map(|sum| (ReduceOp::Sum, sum)).collect();
    let mut sums = combine(writer, &sums).into_iter();
    for (head, (_, tally)) in pooled.iter_mut().zip(tallies) {
        head.extend(sums.by_ref().take(tally.len() - head.len()));
    }
    pooled
}

/// `total` with the elements combined into it.
fn fold(writer: &mut Writer<'_>, op: ReduceOp, total: Value, elements: &[Value]) -> Value {
    let ty = writer.code.type_of(total);
    let is_wider = writer.code.type_of(elements[0]).width > ty.width;
    let is_awkward = matches!(op, ReduceOp::Min | ReduceOp::Max) && !writer.code.target().extremes_keep_nan();
    if is_awkward && is_wider && ty.dtype == DType::F32 {
        let scalars = Vec::from_iter(elements.iter().flat_map(|&vector| writer.code.elements(vector)));
        let fresh = writer.code.extreme_by_bits(&scalars, op == ReduceOp::Max);
        return writer.combine_all(op, &[total, fresh]);
    }
    let factors = |&element: &Value| match writer.code.definition(element) {
        Some(&Instruction::Binary(Binary::Mul, a, b)) => Some([a, b]),
        _ => None,
    };
    let fuses_terms = op == ReduceOp::Sum && ty.dtype.is_float() && writer.fused.permissions.fused_terms;
    let Some(mut products) = elements.iter().map(factors).collect::<Option<Vec<_>>>().filter(|_| fuses_terms)
    else {
        let fresh = writer.combine_all(op, elements);
        let fresh = if is_wider { writer.combine_elements(op, fresh) } else { fresh };
        return writer.combine_all(op, &[total, fresh]);
    };
    let code = &mut writer.code;
    if is_wider && products.len() < 4 {
        let places =
            products.iter().flat_map(|&pair| (0..code.type_of(pair[0]).width).map(move |k| (pair, k)));
        products = Vec::from_iter(places)
            .into_iter()
            .map(|(pair, k)| pair.map(|factor| code.extract(factor, k)))
            .collect();
    }
    if products.len() < 8 && code.type_of(products[0][0]).width == ty.width {
        return products.into_iter().fold(total, |total, [a, b]| code.multiply_add(a, b, total));
    }
    // Many terms are summed among themselves first, which rounds less.
    let first = code.binary(Binary::Mul, products[0][0], products[0][1]);
    let fresh = products[1..].iter().fold(first, |sum, &[a, b]| code.multiply_add(a, b, sum));
    fold(writer, op, total, &[fresh])
}
