//! A scatter's rows, grouped by the indices that they share.
//!
//! A *row* is the elements that differ only along the scatter's axis. Neighbouring rows that have the same indices are
//! one *list*, and an index names a *slice* of it, with an element in each row. A histogram is one list of one row. An
//! embedding's gradient is one list with a row for each feature. `scatter_along_axis` has a list for each row.

use wavefuse_ir::index::{element_count, unflatten};
use wavefuse_ir::{Expr, ReduceOp, Target, TensorType};

use crate::formula::{COLUMN, DEPTH, Domain, Formula, FormulaId, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::accumulator::Accumulator;
use crate::schedule::evaluate::point;
use crate::schedule::index::{element_of, fitting_width, full_vector, vector_at};
use crate::schedule::words::MAX_COUNT;
use crate::schedule::{Launch, WORKGROUP_LANES, Writer};

/// The most elements of a slice that a lane takes. Their sums need two registers each.
const MAX_WIDTH: i64 = 8;
/// With up to so many positions for each update, to visit them all costs less than a copy of the target does.
pub const MAX_POSITIONS_TO_COVER: i64 = 8;

#[derive(Clone)]
pub struct Lists<'a> {
    pub fused: &'a Fused,
    pub target: &'static Target,
    index: FormulaId,
    pub update: FormulaId,
    offset: &'a Expr,
    pub fault: usize,
    /// The output's extents, apart from the scatter's axis, which stood before number `axis` of these.
    others: Vec<Expr>,
    axis: usize,
    /// How many of those axes tell the lists apart.
    list_axes: usize,
    /// The updates in a row, and the extent of the axis.
    pub updates: Expr,
    pub extent: &'a Expr,
    /// Whether the last launch writes each position that it [visits](Self::visits), even if no update names that. If it
    /// visits all, the target needs no copy.
    pub covers_output: bool,
    /// 1 at the sizes where the visits go to the positions of the updates, and 0 where they go to all positions.
    pub visits_updates: Expr,
}

/// A lane's part of the work on one item of a list, such as an update or a position.
pub struct Part {
    pub list: Expr,
    pub item: Expr,
    /// One row of the list, or a vector of them.
    pub row: Expr,
}

impl<'a> Lists<'a> {
    /// A list for each row.
    pub fn separate(fused: &'a Fused, target: &'static Target) -> Self {
        let Domain::Scatter { axis, index, update, ref offset, fault, .. } = fused.domain else {
            unreachable!("it is a scatter")
        };
        let mut others = fused.writes[0].ty.shape.clone();
        others.remove(axis);
        let (updates, extent) = (fused.extents[COLUMN].minimum(MAX_COUNT), &fused.extents[DEPTH]);
        Self {
            fused,
            target,
            index,
            update,
            offset,
            fault,
            list_axes: others.len(),
            others,
            axis,
            visits_updates: is_positive(extent - &updates),
            updates,
            extent,
            covers_output: false,
        }
    }

    /// As few lists as the indices allow.
    pub fn shared(fused: &'a Fused, target: &'static Target) -> Self {
        let separate = Self::separate(fused, target);
        let mut coarser = (0..separate.list_axes).map(|list_axes| Self { list_axes, ..separate.clone() });
        coarser.find(Self::rows_share_indices).unwrap_or_else(|| separate.clone())
    }

    /// The same lists, covering the output unless the scatter can be in place.
    pub fn covering(&self) -> Self {
        if self.fused.updated_read().is_some() {
            return self.clone();
        }
        let visits_updates = is_positive(self.extent - &self.updates * MAX_POSITIONS_TO_COVER);
        Self { covers_output: true, visits_updates, ..self.clone() }
    }

    /// The same lists, for a form that visits all positions at every size.
    pub fn visiting_all(&self) -> Self {
        Self { visits_updates: 0.into(), ..self.clone() }
    }

    /// The same lists, at the sizes where each has at most so many updates.
    pub fn of_at_most(&self, updates: i64) -> Self {
        Self { updates: self.updates.minimum(updates), ..self.clone() }
    }

    fn rows_share_indices(&self) -> bool {
        // No formula has variables with numbers this high.
        const LIST: u32 = u64::BITS;
        const IN_LIST: u32 = LIST + 1;
        let row = Expr::variable(LIST, self.count()) * self.rows() + Expr::variable(IN_LIST, self.rows());
        let at = self.point(&row, &Expr::variable(COLUMN as u32, &self.fused.extents[COLUMN]));
        self.fused.walk(&[self.index], &mut |entry| {
            let expressions = match &entry.formula {
                Formula::Index(expr) | Formula::Load { offset: expr, .. } => std::slice::from_ref(expr),
                Formula::Padded { margins, .. } => margins,
                _ => &[],
            };
            !expressions.iter().any(|expr| expr.at(&at).uses_variable(IN_LIST))
        })
    }

    /// How a lane holds what it has combined of one place's updates.
    pub fn accumulator(&self, op: ReduceOp) -> Accumulator {
        Accumulator::sequential(op, self.fused.writes[0].ty.dtype)
    }

    pub fn count(&self) -> Expr {
        element_count(&self.others[..self.list_axes])
    }

    /// The rows in a list.
    pub fn rows(&self) -> Expr {
        element_count(&self.others[self.list_axes..])
    }

    /// The axes of a slice whose elements lie side by side in memory.
    fn adjacent_axes(&self) -> &[Expr] {
        &self.others[self.list_axes.max(self.axis)..]
    }

    /// The elements of a slice that a lane takes at once.
    pub fn width(&self) -> i64 {
        let widest = full_vector(self.fused.writes[0].ty.dtype).min(MAX_WIDTH);
        self.adjacent_axes().last().map_or(1, |last| fitting_width(widest, last))
    }

    /// The lists that lie before and after the scatter's axis in memory.
    pub fn around_axis(&self) -> [Expr; 2] {
        let (before, after) = self.others[..self.list_axes].split_at(self.axis.min(self.list_axes));
        [before, after].map(element_count)
    }

    /// The list and the item that have this number, among `items` of each list, in the order of memory.
    pub fn unflatten(&self, writer: &mut Writer<'_>, number: &Expr, items: &Expr) -> [Expr; 2] {
        let [before, after] = self.around_axis();
        let [before_axis, item, after_axis] = named_digits(writer, number, [&before, items, &after]);
        [before_axis * after + after_axis, item]
    }

    /// The number of a list's position among those of all lists, in the order of memory.
    pub fn place(&self, list: &Expr, position: &Expr) -> Expr {
        let [_, after] = self.around_axis();
        (list / &after * self.extent + position) * &after + list % &after
    }

    pub fn places(&self) -> Expr {
        self.count() * self.extent
    }

    /// The position that each of these updates names, and whether its index is valid. If not, the position is 0 and
    /// the fault is raised. All indices are loaded before the first is checked.
    pub fn positions(&self, writer: &mut Writer<'_>, updates: &[[Expr; 2]]) -> Vec<(Expr, Value)> {
        let points =
            Vec::from_iter(updates.iter().map(|[list, update]| self.point(&(list * self.rows()), update)));
        for at in &points {
            writer.request(&[self.index], at);
        }
        let indices = Vec::from_iter(points.iter().map(|at| writer.value(self.index, at)));
        indices.into_iter().map(|index| writer.checked_position(index, self.extent, self.fault)).collect()
    }

    pub fn point(&self, row: &Expr, update: &Expr) -> Vec<Expr> {
        point([(ROW, row), (COLUMN, update)])
    }

    /// Where a position of a row is in the output.
    pub fn output_offset(&self, row: &Expr, position: &Expr) -> Expr {
        self.offset.at(&point([(ROW, row), (DEPTH, position)]))
    }

    /// A kernel in which a lane takes one of `items` of a list.
    pub fn for_each_item(
        &self,
        items: &Expr,
        scratch: &[TensorType],
        body: impl FnOnce(&mut Writer<'_>, &Expr, &Expr),
    ) -> Launch {
        self.for_each_lane(&(self.count() * items), scratch, |writer, number| {
            let [list, item] = self.unflatten(writer, number, items);
            body(writer, &list, &item);
        })
    }

    /// A kernel in which a lane takes a vector of the slice of one of `items` of a list.
    pub fn for_each_part(
        &self,
        items: &Expr,
        scratch: &[TensorType],
        body: impl FnOnce(&mut Writer<'_>, Part),
    ) -> Launch {
        let (before, after) = self.others.split_at(self.axis);
        let (before, after, width) = (element_count(before), element_count(after), self.width());
        let vectors = &after / width;
        self.for_each_lane(&(&before * items * &vectors), scratch, |writer, number| {
            let [before_axis, item, vector] = named_digits(writer, number, [&before, items, &vectors]);
            let row = before_axis * after + vector_at(&vector, width);
            let list = writer.named(&(element_of(&row, 0) / self.rows()), &self.count());
            body(writer, Part { list, item, row });
        })
    }

    /// A kernel with a lane for each number below `count`. A CPU takes the lanes of a workgroup in a loop.
    pub fn for_each_lane(
        &self,
        count: &Expr,
        scratch: &[TensorType],
        body: impl FnOnce(&mut Writer<'_>, &Expr),
    ) -> Launch {
        let lanes = if self.target.has_lanes() { WORKGROUP_LANES } else { 1 };
        let writer = Writer::new(self.fused, self.target, lanes, scratch);
        writer.launch([&count.div_ceil(WORKGROUP_LANES)], |writer, [workgroup]| {
            let first = workgroup * WORKGROUP_LANES + &writer.lane;
            let turns = (count - &first).minimum(WORKGROUP_LANES / lanes);
            writer.repeat(&turns, Vec::new(), |writer, turn, nothing| {
                let number = writer.named(&(&first + turn), count);
                body(writer, &number);
                nothing
            });
        })
    }
}

/// 1 where a number is above 0, and 0 elsewhere.
fn is_positive(number: Expr) -> Expr {
    number.maximum(0).minimum(1)
}

/// The index of a position in a shape, with a variable for each axis.
fn named_digits<const N: usize>(writer: &mut Writer<'_>, position: &Expr, shape: [&Expr; N]) -> [Expr; N] {
    let index = unflatten(position, &shape.map(Expr::clone));
    std::array::from_fn(|axis| writer.named(&index[axis], shape[axis]))
}
