//! Short lists, in one launch and with no scratch memory. A lane takes a vector of one update's slice, and compares that
//! update's index with all others of the list. Of the updates that name one position, only one stores there: the last
//! if they replace, and else the first, which combines the others in order.

use wavefuse_ir::{Expr, ReduceOp};

use super::Updates;
use super::lists::{Lists, Part};
use super::output::{load_output, store_output};
use crate::formula::COLUMN;
use crate::kernel::Value;
use crate::schedule::sort::record::select;
use crate::schedule::{Writer, power_above, unroll_limit};

/// A lane goes through so many updates in about the time of the further launches that the other forms need.
const MAX_UPDATES: i64 = 128;
/// So many comparisons cost less than the rest of the work on an update.
const FEW_UPDATES: i64 = 8;
/// The comparisons that cost about as much as the other forms do for each list, and as their launches do on a GPU.
const COMPARISONS_FOR_A_LIST: i64 = 1 << 13;
const COMPARISONS_FOR_LAUNCHES: i64 = 1 << 23;
/// A CPU sorts a list in the time of about so many comparisons.
const COMPARISONS_FOR_A_CPU: i64 = 1 << 10;

/// It is 0 or more at the sizes where this form is the fastest.
pub fn suits(lists: &Lists<'_>) -> Expr {
    let updates = &lists.fused.extents[COLUMN];
    let bounded = updates.minimum(MAX_UPDATES);
    let comparisons = lists.count() * (lists.rows() / lists.width()) * &bounded * &bounded;
    let budget = match lists.target.has_lanes() {
        true => lists.count() * COMPARISONS_FOR_A_LIST + COMPARISONS_FOR_LAUNCHES,
        false => lists.count() * COMPARISONS_FOR_A_CPU,
    };
    (budget - comparisons).minimum(-updates.clone() + MAX_UPDATES).maximum(-updates.clone() + FEW_UPDATES)
}

pub fn updates(lists: &Lists<'_>, combine: Option<ReduceOp>) -> Updates {
    let lists = &lists.of_at_most(MAX_UPDATES);
    let launch = lists.for_each_part(&lists.updates, &[], |writer, part| {
        let at = lists.point(&part.row, &part.item);
        writer.request(&[lists.update], &at);
        let (position, is_valid) =
            lists.positions(writer, &[[part.list.clone(), part.item.clone()]]).remove(0);
        let (value, offset) = (writer.value(lists.update, &at), lists.output_offset(&part.row, &position));
        let update = Update { lists, part, position };

        let (own, [first, last]) = (writer.word(&update.part.item), update.first_and_last_alike(writer));
        let chosen = if combine.is_some() { first } else { last };
        let stores = writer
            .code
            .compute([is_valid, own, chosen], |[is_valid, own, chosen]| is_valid & own.equals(chosen));
        writer.when(Some(stores), |writer| {
            let result = match combine {
                Some(op) => {
                    let old = load_output(writer, &offset);
                    update.combined(writer, op, [old, value], last)
                }
                None => value,
            };
            store_output(writer, &offset, result);
        });
    });
    (vec![launch], Vec::new())
}

/// A lane's own update, and the position that it names.
struct Update<'a> {
    lists: &'a Lists<'a>,
    part: Part,
    position: Expr,
}

impl Update<'_> {
    /// The other updates that a lane takes at once, so that their loads overlap.
    fn unroll(&self) -> i64 {
        unroll_limit(self.lists.fused, self.lists.width()).min(power_above(self.lists.updates.high()))
    }

    /// A round's updates from `first` on, each with whether it exists and names the same position as this one.
    fn others(&self, writer: &mut Writer<'_>, first: &Expr) -> Vec<(Expr, Value)> {
        let clamped =
            Vec::from_iter((0..self.unroll()).map(|step| writer.clamp(&(first + step), &self.lists.updates)));
        let which =
            Vec::from_iter(clamped.iter().map(|(number, _)| [self.part.list.clone(), number.clone()]));
        let (positions, own) = (self.lists.positions(writer, &which), writer.index(&self.position));
        let mut others = Vec::new();
        for ((number, exists), (position, is_valid)) in clamped.into_iter().zip(positions) {
            let position = writer.index(&position);
            let is_alike = writer.code.compute([position, own, is_valid], |[position, own, is_valid]| {
                is_valid & position.equals(own)
            });
            others.push((number, writer.both(exists, Some(is_alike)).unwrap_or(is_alike)));
        }
        others
    }

    /// The numbers of the first and the last update that name this one's position.
    fn first_and_last_alike(&self, writer: &mut Writer<'_>) -> [Value; 2] {
        let (own, rounds) = (writer.word(&self.part.item), self.lists.updates.div_ceil(self.unroll()));
        let ends = writer.repeat(&rounds, vec![own, own], |writer, round, mut ends| {
            for (number, is_alike) in self.others(writer, &(round * self.unroll())) {
                let number = writer.word(number);
                let first = writer.code.compute([ends[0], number], |[first, number]| first.min(number));
                ends = select(&mut writer.code, is_alike, &[first, number], &ends);
            }
            ends
        });
        [ends[0], ends[1]]
    }

    /// The old elements, combined with this update's and with those of the later ones that are alike, up to the `last`.
    fn combined(&self, writer: &mut Writer<'_>, op: ReduceOp, old_and_own: [Value; 2], last: Value) -> Value {
        let (lists, accumulator, own) = (self.lists, self.lists.accumulator(op), &self.part.item);
        let partial = |writer: &mut Writer<'_>, value: Value| {
            let value = writer.code.splat(value, lists.width() as usize);
            accumulator.of(writer, value)
        };
        let [old, first] = old_and_own.map(|value| partial(writer, value));
        let total = accumulator.join(writer, &old, &first);
        let rounds = (writer.bind(last, &lists.updates) - own).div_ceil(self.unroll());
        let total = writer.repeat(&rounds, total, |writer, round, mut total| {
            for (number, is_alike) in self.others(writer, &(own + 1 + round * self.unroll())) {
                let update = writer.value(lists.update, &lists.point(&self.part.row, &number));
                let update = partial(writer, update);
                let joined = accumulator.join(writer, &total, &update);
                total = select(&mut writer.code, is_alike, &joined, &total);
            }
            total
        });
        let result = accumulator.result(writer, &total);
        writer.cast(result, lists.fused.writes[0].ty.dtype)
    }
}
