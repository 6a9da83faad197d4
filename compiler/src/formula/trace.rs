//! Turns a group of graph nodes into formulas, by following each output's index down to the tensors in
//! memory. A reduction must be reached at an index that depends on the row alone, and a contraction at
//! the very index of its tile; anything else is a [`Refusal`].

use std::collections::HashMap;

use wavefuse_ir::graph::MAX_INDEX_SIZE;
use wavefuse_ir::index::{Atom, element_count, flatten, unflatten};
use wavefuse_ir::{DType, Expr, Graph, MapOp, Node, NodeId, Op, ReduceOp};

use super::{AXES, BATCH, COLUMN, DEPTH, Domain, Entry, Formula, FormulaId, Fused, ROW, Write};

/// A reduction over no more elements than this may be written out as element-wise work.
const MAX_UNROLLED_EXTENT: i64 = 8;
/// These two bound a kernel's compile time and its registers.
const MAX_INSTRUCTIONS: usize = 1500;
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

fn is_tiny(extent: &Expr) -> bool {
    extent.as_constant().is_some_and(|extent| extent <= MAX_UNROLLED_EXTENT)
}

fn reduced_extent(graph: &Graph, id: NodeId) -> Option<Expr> {
    let Op::Reduce { source, axes, .. } = &graph[id].op else { return None };
    Some(element_count(&pick(&graph[*source].ty.shape, axes)))
}

fn pick(shape: &[Expr], axes: &[usize]) -> Vec<Expr> {
    axes.iter().map(|&axis| shape[axis].clone()).collect()
}

/// The index in `shape` that has `kept` on the other axes, and on `axes` their index of `position`.
fn interleave(kept: &[Expr], position: &Expr, shape: &[Expr], axes: &[usize]) -> Vec<Expr> {
    let mut index = kept.to_vec();
    axes.iter().zip(unflatten(position, &pick(shape, axes))).for_each(|(&axis, at)| index.insert(axis, at));
    index
}

struct Tracer<'a> {
    region: &'a Region<'a>,
    fused: Fused,
    read_nodes: Vec<NodeId>,
    visited: HashMap<(NodeId, Vec<Expr>), FormulaId>,
    interned: HashMap<(Formula, DType), FormulaId>,
    next_variable: usize,
}

impl<'a> Tracer<'a> {
    fn new(region: &'a Region<'a>) -> Self {
        let extents = std::array::from_fn(|_| 1.into());
        let fused = Fused {
            domain: Domain::Map,
            extents,
            entries: vec![],
            reads: vec![],
            writes: vec![],
            faults: vec![],
        };
        Self {
            region,
            fused,
            read_nodes: vec![],
            visited: HashMap::new(),
            interned: HashMap::new(),
            next_variable: AXES,
        }
    }

    fn node(&self, id: NodeId) -> &'a Node {
        &self.region.graph[id]
    }

    /// Lets `variable` range over `shape`, and gives its index there.
    fn range(&mut self, variable: usize, shape: &[Expr]) -> Vec<Expr> {
        self.fused.extents[variable] = element_count(shape);
        unflatten(&self.variable(variable), shape)
    }

    fn variable(&self, variable: usize) -> Expr {
        Expr::variable(variable as u32, &self.fused.extents[variable])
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

    fn require_small(&self, is_small: bool) -> Result<(), Refusal> {
        if is_small || self.region.members.len() <= 1 { Ok(()) } else { Err(Refusal::TooLarge) }
    }

    fn fault(&mut self, operator: &str, extent: &Expr) -> usize {
        let message = format!("an index of a {operator} is out of range for an axis of {extent}");
        position_or_push(&mut self.fused.faults, message)
    }

    fn intern(&mut self, mut formula: Formula, dtype: DType) -> FormulaId {
        let entries = &mut self.fused.entries;
        *self.interned.entry((formula.clone(), dtype)).or_insert_with(|| {
            let operands = || formula.operands().into_iter().map(|operand| &entries[operand]);
            let mut level = operands().map(|operand| operand.level).fold(0, usize::max);
            let mut variables = operands().fold(0, |variables, operand| variables | operand.variables);
            for expr in formula.expressions_mut() {
                expr.any_leaf(&mut |leaf| {
                    if let Atom::Variable(id, _) = leaf {
                        variables |= 1 << id;
                    }
                    false
                });
            }
            match formula {
                Formula::Gather { variable, .. } => variables &= !(1 << variable),
                Formula::Reduce(..) => (variables, level) = (1 << ROW, level + 1),
                Formula::Contract { .. } => {
                    (variables, level) = (1 << BATCH | 1 << ROW | 1 << COLUMN, level + 1)
                }
                _ => {}
            }
            entries.push(Entry { formula, dtype, variables, level });
            entries.len() - 1
        })
    }

    fn visit(&mut self, id: NodeId, index: &[Expr]) -> Result<FormulaId, Refusal> {
        let key = (id, index.to_vec());
        if let Some(&formula) = self.visited.get(&key) {
            return Ok(formula);
        }
        self.require_small(self.visited.len() <= MAX_INSTRUCTIONS)?;
        let formula = self.formula_of(id, index)?;
        self.visited.insert(key, formula);
        Ok(formula)
    }

    fn formula_of(&mut self, id: NodeId, index: &[Expr]) -> Result<FormulaId, Refusal> {
        let Node { op, ty } = self.node(id);
        let formula = match op {
            _ if (self.region.is_loaded)(id) => {
                let read = position_or_push(&mut self.read_nodes, id);
                self.fused.reads.resize(self.read_nodes.len(), ty.clone());
                Formula::Load { read, offset: flatten(index, &ty.shape) }
            }
            Op::Fill(value) => Formula::Constant(*value),
            Op::Iota(value) => Formula::Index(value.at(index)),
            Op::Map(op, operands) => self.visit_map(*op, operands, index)?,
            Op::View { source, index: mapping, fill } => {
                let inner: Vec<Expr> = mapping.iter().map(|at| at.at(index)).collect();
                self.require_small(inner.iter().map(Expr::size).sum::<usize>() <= 4 * MAX_INDEX_SIZE)?;
                let Some(fill) = *fill else { return self.visit(*source, &inner) };
                let sides = inner
                    .iter()
                    .zip(&self.node(*source).ty.shape)
                    .flat_map(|(at, n)| [at.clone(), n - at - 1]);
                let margins: Vec<Expr> = sides.filter(|margin| !margin.is_non_negative()).collect();
                match margins.as_slice() {
                    [] => return self.visit(*source, &inner),
                    _ if margins.iter().any(|margin| margin.high() < 0) => Formula::Constant(fill),
                    _ => {
                        Formula::Padded { margins, inside: self.visit_conditionally(*source, &inner)?, fill }
                    }
                }
            }
            Op::Gather { source, indices, axis } => {
                let (variable, extent) = (self.next_variable, self.node(*source).ty.shape[*axis].clone());
                self.require_small(variable < u64::BITS as usize)?;
                self.next_variable += 1;
                let mut inner = index.to_vec();
                inner[*axis] = Expr::variable(variable as u32, &extent);
                let (index, source) =
                    (self.visit(*indices, index)?, self.visit_conditionally(*source, &inner)?);
                Formula::Gather { index, variable, fault: self.fault("gather", &extent), extent, source }
            }
            Op::Reduce { op, source, axes } => return self.visit_reduce(*op, *source, axes, index),
            Op::Contract { .. } => {
                let is_first =
                    self.region.members.iter().find(|&&id| matches!(self.node(id).op, Op::Contract { .. }));
                return Err(if is_first == Some(&id) { Refusal::OutsideTile } else { Refusal::TwoProducts });
            }
            Op::Input(_) | Op::Const(_) | Op::Scatter { .. } => unreachable!("{id} is always loaded"),
        };
        Ok(self.intern(formula, ty.dtype))
    }

    /// Visits a node that only some lanes evaluate, so that it cannot be the work of a whole workgroup.
    fn visit_conditionally(&mut self, id: NodeId, index: &[Expr]) -> Result<FormulaId, Refusal> {
        let formula = self.visit(id, index)?;
        match self.fused.domain {
            _ if self.fused.entries[formula].level == 0 => Ok(formula),
            Domain::Contract => Err(Refusal::OutsideTile),
            _ => Err(Refusal::OutsideRow),
        }
    }

    fn visit_map(&mut self, op: MapOp, operands: &[NodeId], index: &[Expr]) -> Result<Formula, Refusal> {
        let dtype = self.node(operands[0]).ty.dtype;
        let is_product = |&id: &NodeId| (self.region.may_contract)(id) && !(self.region.is_loaded)(id);
        let product = operands.iter().position(is_product).filter(|_| matches!(op, MapOp::Add | MapOp::Sub));
        let Some(side) = product else {
            return Ok(Formula::Map(
                op,
                operands.iter().map(|&id| self.visit(id, index)).collect::<Result<_, _>>()?,
            ));
        };
        let factors = self.node(operands[side]).op.operands();
        let mut parts = [0; 3];
        for (part, id) in parts.iter_mut().zip([factors[0], factors[1], operands[1 - side]]) {
            *part = self.visit(id, index)?;
        }
        if op == MapOp::Sub {
            let negated = &mut parts[if side == 0 { 2 } else { 0 }];
            *negated = self.intern(Formula::Map(MapOp::Neg, vec![*negated]), dtype);
        }
        Ok(Formula::MultiplyAdd(parts))
    }

    fn visit_reduce(
        &mut self,
        op: ReduceOp,
        source: NodeId,
        axes: &[usize],
        index: &[Expr],
    ) -> Result<FormulaId, Refusal> {
        let ty = &self.node(source).ty;
        let extent = element_count(&pick(&ty.shape, axes));
        let is_foreign = &mut |leaf: &Atom| matches!(leaf, Atom::Variable(id, _) if *id as usize != ROW);
        let refusal = match self.fused.domain {
            Domain::Reduce if extent != self.fused.extents[COLUMN] => Refusal::Extents,
            Domain::Reduce if index.iter().any(|at| at.any_leaf(is_foreign)) => Refusal::OutsideRow,
            Domain::Reduce => {
                let source =
                    self.visit(source, &interleave(index, &self.variable(COLUMN), &ty.shape, axes))?;
                return Ok(self.intern(Formula::Reduce(op, source), ty.dtype));
            }
            _ => Refusal::TwoProducts,
        };
        let extent = extent.as_constant().filter(|_| is_tiny(&extent)).ok_or(refusal)?;
        let wide = ty.dtype.widened();
        let mut total = self.intern(Formula::Constant(op.identity(ty.dtype).cast(wide)), wide);
        for position in 0..extent {
            let element = self.visit(source, &interleave(index, &position.into(), &ty.shape, axes))?;
            let element = self.cast(element, wide);
            total = self.intern(Formula::Map(op.combiner(), vec![total, element]), wide);
        }
        Ok(self.cast(total, ty.dtype))
    }

    fn cast(&mut self, formula: FormulaId, dtype: DType) -> FormulaId {
        match self.fused.entries[formula].dtype == dtype {
            true => formula,
            false => self.intern(Formula::Map(MapOp::Cast(dtype), vec![formula]), dtype),
        }
    }
}

fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|other| *other == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
