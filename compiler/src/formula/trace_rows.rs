//! Traces a group of reductions over its rows and columns.
//!
//! An output with an element for each row and column must have them in an order that the kernel knows. That is the
//! order in which the graph names the axes of what is reduced, or that of a tensor from which this comes. So a norm
//! of a permuted view can write its result in the layout of its input.

use wavefuse_ir::index::{element_count, flatten};
use wavefuse_ir::{Expr, Node, NodeId, Op};

use super::trace::Traced;
use super::visit::{Tracer, interleave, pick};
use super::{COLUMN, Domain, Entry, Formula, ROW, Refusal, Write};

/// Where the domain's point lies in a tensor of some shape.
struct Place {
    shape: Vec<Expr>,
    index: Vec<Expr>,
    position: Expr,
}

impl Place {
    fn new(shape: &[Expr], index: &[Expr]) -> Self {
        Self { shape: shape.to_vec(), index: index.to_vec(), position: flatten(index, shape) }
    }
}

impl Tracer<'_> {
    /// The group over the rows and columns of this reduction.
    pub fn reduce(mut self, longest: NodeId) -> Result<Traced, Refusal> {
        let Node { op: Op::Reduce { source, axes, .. }, ty } = self.node(longest) else {
            unreachable!("it is a reduction")
        };
        let shape = &self.node(*source).ty.shape;
        self.fused.domain = Domain::Reduce;
        self.range(COLUMN, &pick(shape, axes));
        let row = self.range(ROW, &ty.shape);
        let index = interleave(&row, &self.variable(COLUMN), shape, axes);
        self.visit(*source, &index)?;
        let places = self.places(Place::new(shape, &index));

        for &output in self.region.outputs {
            let elements = self.node(output).ty.elements();
            if self.region.per_column.contains(&output) {
                let (columns, column) = ([self.fused.extents[COLUMN].clone()], [self.variable(COLUMN)]);
                self.write_output(output, (&columns, &column, &column[0]), false)?;
            } else if elements == element_count(shape) {
                self.write_at_any(output, &places)?;
            } else if elements == ty.elements() {
                self.write_output(output, (&ty.shape, &row, &self.variable(ROW)), true)?;
            } else {
                return Err(Refusal::OutputSizes);
            }
        }
        if !self.region.per_column.is_empty() && !self.are_column_totals_last() {
            return Err(Refusal::OutsideRow);
        }
        let roots = self.fused.roots();
        self.finish(&roots)
    }

    /// Whether the outputs for each column follow from column totals and from nothing of a row, and no other output
    /// does. Only a later launch knows those totals.
    fn are_column_totals_last(&self) -> bool {
        let fused = &self.fused;
        let is_plain = |entry: &Entry| match entry.formula {
            Formula::Gather { .. } | Formula::Padded { .. } => false,
            Formula::ColumnTotal(_, source) => {
                fused.walk(&[source], &mut |it| !matches!(it.formula, Formula::ColumnTotal(..)))
            }
            _ => true,
        };
        let is_right = |(output, write): (&NodeId, &Write)| match self.region.per_column.contains(output) {
            true => fused.is_column_total(write) && !fused.entries[write.value].uses(ROW),
            false => !fused.is_column_total(write),
        };
        fused.has_column_totals()
            && fused.entries.iter().all(is_plain)
            && self.region.outputs.iter().zip(&fused.writes).all(is_right)
    }

    /// The places that the point has in the tensors that were visited, the earliest first, and last `as_written`.
    fn places(&self, as_written: Place) -> Vec<Place> {
        let elements = element_count(&as_written.shape);
        let mut visited = Vec::from_iter(self.visited.keys().filter(|(id, index)| {
            let Node { op, ty } = self.node(*id);
            let is_stored = (self.region.is_loaded)(*id) || matches!(op, Op::Map(..));
            is_stored && *index != as_written.index && ty.elements() == elements
        }));
        visited.sort();
        let mut places: Vec<Place> = Vec::new();
        for (id, index) in visited {
            let place = Place::new(&self.node(*id).ty.shape, index);
            let is_new = place.position != as_written.position
                && places.iter().all(|known| known.position != place.position);
            if is_new && self.fused.covers_once(&place.position) {
                places.push(place);
            }
        }
        places.push(as_written);
        places
    }

    /// Traces an output from the first place that suits it. One at which it was visited is tried first, and then
    /// those of its own shape.
    fn write_at_any(&mut self, output: NodeId, places: &[Place]) -> Result<(), Refusal> {
        let mut places = Vec::from_iter(places);
        let shape = &self.node(output).ty.shape;
        let own_visits = self.visited.keys().filter(|(id, _)| *id == output);
        let visited = Vec::from_iter(own_visits.map(|(_, index)| flatten(index, shape)));
        places.sort_by_key(|place| (!visited.contains(&place.position), place.shape != *shape));
        let write = |tracer: &mut Self, place: &Place| {
            tracer.write_output(output, (&place.shape, &place.index, &place.position), false)
        };
        let (last, others) = places.split_last().expect("there is the written place");
        for place in others {
            // A refused attempt leaves formulas behind, so it is made on a copy.
            let mut attempt = self.clone();
            if write(&mut attempt, place).is_ok() {
                *self = attempt;
                return Ok(());
            }
        }
        write(self, last)
    }
}
