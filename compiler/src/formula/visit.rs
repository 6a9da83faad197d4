//! Turns graph nodes into formulas, by following an index down to the tensors in memory. A reduction must
//! be reached at an index that depends on the row alone, and a contraction at the very index of its tile;
//! anything else is a [`Refusal`].

use rustc_hash::FxHashMap;
use wavefuse_ir::graph::MAX_INDEX_SIZE;
use wavefuse_ir::index::{flatten, unflatten};
use wavefuse_ir::{DType, Expr, MapOp, Node, NodeId, Op, Scalar};

use super::{
    AXES, BATCH, COLUMN, DEPTH, Domain, Entry, Formula, FormulaId, Fused, INNER, ROW, Refusal, Region,
};

/// Bounds a kernel's compile time.
pub const MAX_INSTRUCTIONS: usize = 1500;

pub fn pick(shape: &[Expr], axes: &[usize]) -> Vec<Expr> {
    axes.iter().map(|&axis| shape[axis].clone()).collect()
}

/// The index in `shape` that has `kept` on the other axes, and on `axes` their index of `position`.
pub fn interleave(kept: &[Expr], position: &Expr, shape: &[Expr], axes: &[usize]) -> Vec<Expr> {
    let mut index = kept.to_vec();
    for (&axis, at) in axes.iter().zip(unflatten(position, &pick(shape, axes))) {
        index.insert(axis, at);
    }
    index
}

/// What a run fails with if a gather or scatter has a bad index for an axis of this extent.
pub fn fault_message(operator: &str, extent: &Expr) -> String {
    format!("an index of a {operator} is out of range for an axis of {extent}")
}

#[derive(Clone)]
pub struct Tracer<'a> {
    pub region: &'a Region<'a>,
    pub fused: Fused,
    pub read_nodes: Vec<NodeId>,
    pub visited: FxHashMap<(NodeId, Vec<Expr>), FormulaId>,
    interned: FxHashMap<(Formula, DType), FormulaId>,
    /// For each sum or product of floats so far, whether it is written out term by term.
    pub is_unrolled: FxHashMap<NodeId, bool>,
    next_variable: usize,
}

impl<'a> Tracer<'a> {
    pub fn new(region: &'a Region<'a>) -> Self {
        let extents = std::array::from_fn(|_| 1.into());
        let fused = Fused {
            domain: Domain::Map,
            extents,
            entries: vec![],
            reads: vec![],
            writes: vec![],
            crop: vec![],
            faults: vec![],
            permissions: region.permissions,
            index_width: Default::default(),
        };
        Self {
            region,
            fused,
            read_nodes: vec![],
            visited: FxHashMap::default(),
            interned: FxHashMap::default(),
            is_unrolled: FxHashMap::default(),
            next_variable: AXES,
        }
    }

    pub fn node(&self, id: NodeId) -> &'a Node {
        &self.region.graph[id]
    }

    pub fn variable(&self, variable: usize) -> Expr {
        self.fused.variable(variable)
    }

    pub fn require_small(&self, is_small: bool) -> Result<(), Refusal> {
        if is_small || self.region.members.len() <= 1 || self.is_one_repair() {
            Ok(())
        } else {
            Err(Refusal::TooLarge)
        }
    }

    pub fn fault(&mut self, operator: &str, extent: &Expr) -> usize {
        position_or_push(&mut self.fused.faults, fault_message(operator, extent))
    }

    pub fn intern(&mut self, formula: Formula, dtype: DType) -> FormulaId {
        let entries = &mut self.fused.entries;
        *self.interned.entry((formula.clone(), dtype)).or_insert_with(|| {
            let mut level = formula.operands().into_iter().map(|id| entries[id].level).fold(0, usize::max);
            let mut variables = formula.variables(entries);
            match formula {
                Formula::Reduce(..) if self.fused.domain != Domain::Reduce => {
                    (variables, level) = (1 << BATCH | 1 << ROW, level + 1)
                }
                Formula::Reduce(..) => (variables, level) = (1 << ROW, level + 1),
                Formula::ColumnTotal(..) => variables = 1 << COLUMN,
                Formula::Line(_) => (variables, level) = (1 << ROW | 1 << COLUMN, level + 1),
                Formula::Contract { .. } => {
                    (variables, level) = (1 << BATCH | 1 << ROW | 1 << COLUMN, level + 1)
                }
                _ => {}
            }
            entries.push(Entry { formula, dtype, variables, level });
            entries.len() - 1
        })
    }

    pub fn visit(&mut self, id: NodeId, index: &[Expr]) -> Result<FormulaId, Refusal> {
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
            Op::Map(op, operands) => match self.visit_repair(id, index)? {
                Some(repaired) => repaired,
                None => self.visit_map(*op, operands, index)?,
            },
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
                let index = self.visit(*indices, index)?;
                // A row's reductions do not depend on the position, so they can be done before it is known.
                let source = match self.fused.domain {
                    Domain::Reduce => self.visit(*source, &inner)?,
                    _ => self.visit_conditionally(*source, &inner)?,
                };
                Formula::Gather { index, variable, fault: self.fault("gather", &extent), extent, source }
            }
            Op::Reduce { op, source, axes } => return self.visit_reduce(id, *op, *source, axes, index),
            Op::Contract { left, right } if self.fused.domain == Domain::Attention => {
                return self.visit_score([*left, *right], index, ty.dtype);
            }
            Op::Contract { .. } => return Err(Refusal::OutsideTile),
            Op::Scan { .. } | Op::Sort { .. } => return Err(Refusal::Line),
            Op::Input(_) | Op::Const(_) | Op::Scatter { .. } => unreachable!("{id} is always loaded"),
        };
        Ok(self.intern(formula, ty.dtype))
    }

    /// Visits a node that only some lanes evaluate, so that it cannot be the work of a whole workgroup.
    pub(super) fn visit_conditionally(&mut self, id: NodeId, index: &[Expr]) -> Result<FormulaId, Refusal> {
        let formula = self.visit(id, index)?;
        match self.fused.domain {
            _ if self.fused.entries[formula].level == 0 => Ok(formula),
            Domain::Contract | Domain::Attention => Err(Refusal::OutsideTile),
            _ => Err(Refusal::OutsideRow),
        }
    }

    /// Whether a node is a multiplication that can go unrounded into the addition that uses it. With a second
    /// use, its rounded and its unrounded result could meet and fail to cancel.
    pub fn can_fuse_into_add(&self, id: NodeId) -> bool {
        let Node { op, ty } = self.node(id);
        let is_multiply = matches!(op, Op::Map(MapOp::Mul, _)) && matches!(ty.dtype, DType::F32 | DType::F64);
        is_multiply && (self.region.has_one_use)(id) && !(self.region.is_loaded)(id)
    }

    /// An attention's score: the dot product of the query at `ROW` with the key at `DEPTH`.
    fn visit_score(
        &mut self,
        [left, right]: [NodeId; 2],
        index: &[Expr],
        dtype: DType,
    ) -> Result<FormulaId, Refusal> {
        let [batch @ .., length, _] = &self.node(right).ty.shape[..] else { unreachable!("it is a matrix") };
        self.fused.extents[INNER] = length.clone();
        let (inner, (outer, key)) = ([self.variable(INNER)], index.split_at(index.len() - 1));
        let left = self.visit(left, &[outer, &inner].concat())?;
        let right = self.visit(right, &[&outer[..batch.len()], &inner, key].concat())?;
        let is_apart = [(left, DEPTH), (right, ROW)].iter().all(|&(operand, foreign)| {
            let entry = &self.fused.entries[operand];
            entry.level == 0 && !entry.uses(foreign) && !entry.uses(COLUMN)
        });
        // An epilogue has no key, and runs when the scores are gone.
        let has_key = index.iter().any(|at| at.uses_variable(DEPTH as u32));
        if !(is_apart && has_key) {
            return Err(Refusal::OutsideTile);
        }
        let ([left, right], scale) = self.fused.without_scales([left, right]);
        let sum_dtype = if scale == 1.0 { dtype } else { DType::F32 };
        let [left, right] = [left, right].map(|operand| self.cast(operand, sum_dtype));
        let score = self.intern(Formula::Contract { left, right }, sum_dtype);
        self.fused.entries[score].variables = 1 << BATCH | 1 << ROW | 1 << DEPTH;
        if scale == 1.0 {
            return Ok(score);
        }
        let scale = self.intern(Formula::Constant(Scalar::from_f64(sum_dtype, scale)), sum_dtype);
        let scaled = self.intern(Formula::Map(MapOp::Mul, vec![score, scale]), sum_dtype);
        Ok(self.cast(scaled, dtype))
    }

    fn visit_map(&mut self, op: MapOp, operands: &[NodeId], index: &[Expr]) -> Result<Formula, Refusal> {
        let dtype = self.node(operands[0]).ty.dtype;
        let may_contract = self.region.permissions.contraction && matches!(op, MapOp::Add | MapOp::Sub);
        let multiply = operands.iter().position(|&id| may_contract && self.can_fuse_into_add(id));
        let Some(side) = multiply else {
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

    pub fn cast(&mut self, formula: FormulaId, dtype: DType) -> FormulaId {
        match self.fused.entries[formula].dtype == dtype {
            true => formula,
            false => self.intern(Formula::Map(MapOp::Cast(dtype), vec![formula]), dtype),
        }
    }
}

/// The place of `item`, which is added at the end if it is new.
pub fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|other| *other == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
