//! Finds the domains over which a group of graph nodes can be one kernel, and traces its outputs over each.

use wavefuse_ir::index::{element_count, flatten, unflatten};
use wavefuse_ir::{Expr, Graph, Node, NodeId, Op};

use super::visit::{MAX_INSTRUCTIONS, Tracer, interleave, is_tiny, pick};
use super::{BATCH, COLUMN, DEPTH, Domain, Formula, Fused, ROW, Write};

/// Bounds a kernel's arguments and its registers.
const MAX_BUFFERS: usize = 32;

/// Why nodes cannot, or should not, be one kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("another kernel must run between them")]
    Cycle,
    #[error("one runs once at load, the other in each run")]
    Stages,
    #[error("their outputs differ in size")]
    OutputSizes,
    #[error("a reduction is needed outside its own row")]
    OutsideRow,
    #[error("they reduce over different extents")]
    Extents,
    #[error("a product is needed outside its own tile")]
    OutsideTile,
    #[error("a product shares its kernel with no other product or long reduction")]
    TwoProducts,
    #[error("a scatter has a kernel of its own")]
    Scatter,
    #[error("a scan or sort shares its kernel only with element-wise work at its own index")]
    Line,
    #[error("the kernel would be too large")]
    TooLarge,
    #[error("recomputing costs more than it saves")]
    Slower,
}

/// A group of nodes in their graph.
pub struct Region<'a> {
    pub graph: &'a Graph,
    /// The nodes that it computes, besides those that every kernel works out for itself.
    pub members: &'a [NodeId],
    /// The nodes that it stores.
    pub outputs: &'a [NodeId],
    /// Whether it loads a node from memory.
    pub is_loaded: &'a dyn Fn(NodeId) -> bool,
    /// Whether a product may go unrounded into the sum that uses it.
    pub may_contract: &'a dyn Fn(NodeId) -> bool,
}

/// A kernel's formulas, and the node that each of its reads holds.
pub type Traced = (Fused, Vec<NodeId>);

impl Region<'_> {
    /// The formulas under each domain that suits the members. A single member always has one.
    pub fn trace(&self) -> Result<Vec<Traced>, Refusal> {
        let find = |test: fn(&Op) -> bool| self.members.iter().copied().find(|&id| test(&self.graph[id].op));
        if let Some(scatter) = find(|op| matches!(op, Op::Scatter { .. })) {
            return if self.members.len() == 1 {
                Ok(vec![Tracer::new(self).scatter(scatter)?])
            } else {
                Err(Refusal::Scatter)
            };
        }
        if let Some(line) = find(|op| matches!(op, Op::Scan { .. } | Op::Sort { .. })) {
            let traced = Tracer::new(self).line(line);
            return Ok(vec![
                traced.map_err(|why| if why == Refusal::TooLarge { why } else { Refusal::Line })?,
            ]);
        }
        if let Some(product) = find(|op| matches!(op, Op::Contract { .. })) {
            return Ok(vec![Tracer::new(self).contract(product)?]);
        }
        let reductions = self.members.iter().filter_map(|&id| Some((reduced_extent(self.graph, id)?, id)));
        let Some((extent, longest)) =
            reductions.max_by_key(|(extent, _)| (!is_tiny(extent), extent.estimate() as i64))
        else {
            return Ok(vec![Tracer::new(self).map()?]);
        };
        match (Tracer::new(self).reduce(longest), is_tiny(&extent).then(|| Tracer::new(self).map())) {
            (Err(_), Some(Ok(as_map))) => Ok(vec![as_map]),
            (by_rows, as_map) => Ok([by_rows?].into_iter().chain(as_map.and_then(Result::ok)).collect()),
        }
    }
}

fn reduced_extent(graph: &Graph, id: NodeId) -> Option<Expr> {
    let Op::Reduce { source, axes, .. } = &graph[id].op else { return None };
    Some(element_count(&pick(&graph[*source].ty.shape, axes)))
}

/// One method for each domain.
impl Tracer<'_> {
    /// Lets `variable` range over `shape`, and gives its index there.
    fn range(&mut self, variable: usize, shape: &[Expr]) -> Vec<Expr> {
        self.fused.extents[variable] = element_count(shape);
        unflatten(&self.variable(variable), shape)
    }

    fn map(mut self) -> Result<Traced, Refusal> {
        let shape = &self.node(self.region.outputs[0]).ty.shape;
        let index = self.range(BATCH, shape);
        let position = self.variable(BATCH);
        self.write_outputs(&[(shape, &index, position)])
    }

    fn reduce(mut self, longest: NodeId) -> Result<Traced, Refusal> {
        let Node { op: Op::Reduce { source, axes, .. }, ty } = self.node(longest) else {
            unreachable!("it is a reduction")
        };
        let shape = &self.node(*source).ty.shape;
        self.fused.domain = Domain::Reduce;
        self.range(COLUMN, &pick(shape, axes));
        let row = self.range(ROW, &ty.shape);
        let index = interleave(&row, &self.variable(COLUMN), shape, axes);
        let places = [(shape, &index, flatten(&index, shape)), (&ty.shape, &row, self.variable(ROW))];
        self.write_outputs(&places)
    }

    fn contract(mut self, product: NodeId) -> Result<Traced, Refusal> {
        let Node { op: Op::Contract { left, right }, ty } = self.node(product) else {
            unreachable!("it is a product")
        };
        let [batch @ .., depth, columns] = &self.node(*right).ty.shape[..] else {
            unreachable!("it is a matrix")
        };
        let row = self.range(ROW, &ty.shape[batch.len()..ty.rank() - 1]);
        let batch = self.range(BATCH, batch);
        let [depth, column] =
            [(DEPTH, depth), (COLUMN, columns)].map(|(axis, n)| self.range(axis, std::slice::from_ref(n)));
        self.fused.domain = Domain::Contract;
        let left = self.visit(*left, &[&batch[..], &row, &depth].concat())?;
        let right = self.visit(*right, &[&batch[..], &depth, &column].concat())?;
        let (index, formula) =
            ([batch, row, column].concat(), self.intern(Formula::Contract { left, right }, ty.dtype));
        self.visited.insert((product, index.clone()), formula);
        let [batch, row, column] = [BATCH, ROW, COLUMN].map(|axis| self.variable(axis));
        let position = (batch * &self.fused.extents[ROW] + row) * columns + column;
        self.write_outputs(&[(&ty.shape, &index, position)])
    }

    fn line(mut self, line: NodeId) -> Result<Traced, Refusal> {
        let Node { op, ty } = self.node(line);
        let (source, axis);
        (source, axis, self.fused.domain) = match *op {
            Op::Scan { op, source, axis } => (source, axis, Domain::Scan(op)),
            Op::Sort { source, axis, descending } => (source, axis, Domain::Sort { descending }),
            _ => unreachable!("it is a scan or sort"),
        };
        let mut index = self.range(ROW, &[&ty.shape[..axis], &ty.shape[axis + 1..]].concat());
        index.insert(axis, self.range(COLUMN, &ty.shape[axis..=axis]).remove(0));
        let source = self.visit(source, &index)?;
        let formula = self.intern(Formula::Line(source), ty.dtype);
        self.visited.insert((line, index.clone()), formula);
        self.write_outputs(&[(&ty.shape, &index, flatten(&index, &ty.shape))])
    }

    fn scatter(mut self, scatter: NodeId) -> Result<Traced, Refusal> {
        let Node { op: Op::Scatter { target, indices, updates, axis, combine }, ty } = self.node(scatter)
        else {
            unreachable!("it is a scatter")
        };
        let mut others = self.node(*updates).ty.shape.clone();
        let along = others.remove(*axis);
        let row = self.range(ROW, &others);
        let mut with = |variable: usize, extent: &Expr| {
            [&row[..*axis], &self.range(variable, std::slice::from_ref(extent)), &row[*axis..]].concat()
        };
        let (from, to) = (with(COLUMN, &along), with(DEPTH, &ty.shape[*axis]));
        let (index, update) = (self.visit(*indices, &from)?, self.visit(*updates, &from)?);
        let fault = self.fault("scatter", &ty.shape[*axis]);
        self.fused.domain =
            Domain::Scatter { index, update, offset: flatten(&to, &ty.shape), combine: *combine, fault };
        let everywhere = self.range(BATCH, &ty.shape);
        let value = self.visit(*target, &everywhere)?;
        self.fused.writes.push(Write {
            ty: ty.clone(),
            offset: self.variable(BATCH),
            value,
            is_per_row: false,
        });
        Ok((self.fused, self.read_nodes))
    }

    /// Traces each output from the first place, given as shape, index and position, that has its size.
    fn write_outputs(mut self, places: &[(&Vec<Expr>, &Vec<Expr>, Expr)]) -> Result<Traced, Refusal> {
        for &output in self.region.outputs {
            let ty = &self.node(output).ty;
            let place = places
                .iter()
                .position(|place| element_count(place.0) == ty.elements())
                .ok_or(Refusal::OutputSizes)?;
            let (shape, index, position) = &places[place];
            let index = if **shape == ty.shape { index.to_vec() } else { unflatten(position, &ty.shape) };
            let value = self.visit(output, &index)?;
            self.fused.writes.push(Write {
                ty: ty.clone(),
                offset: position.clone(),
                value,
                is_per_row: place == 1,
            });
        }
        let mut roots = self.fused.roots();
        roots.extend(self.fused.contraction().into_iter().flatten());
        let mut instructions = 0;
        let fits = self.fused.walk(&roots, &mut |entry| {
            instructions += entry.instructions();
            instructions <= MAX_INSTRUCTIONS
        });
        self.require_small(fits && self.fused.reads.len() + self.fused.writes.len() <= MAX_BUFFERS)?;
        Ok((self.fused, self.read_nodes))
    }
}
