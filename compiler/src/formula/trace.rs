//! Finds the domains over which a group of graph nodes can be one kernel, and traces its outputs over each.

use wavefuse_ir::index::{element_count, flatten, unflatten};
use wavefuse_ir::{Expr, Graph, Node, NodeId, Op};

use super::permuted::Permuted;
use super::visit::{MAX_INSTRUCTIONS, Tracer, pick};
use super::visit_reduce::is_tiny;
use super::{BATCH, COLUMN, DEPTH, Domain, Formula, FormulaId, Fused, INNER, ROW, Write};
use crate::permissions::Permissions;

/// Bounds a kernel's arguments and its registers.
const MAX_BUFFERS: usize = 32;
/// The sums of all GEMMs in a kernel share the registers. Three are enough for the Q, K and V of an attention.
const MAX_SIBLINGS: usize = 3;
/// The longest query, or head size, of a fused attention. With longer ones a wave has registers for only a part of
/// its output, each part works out the scores again, and two GEMMs around a softmax are faster.
const MAX_QUERY_LENGTH: i64 = 256;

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
    #[error("a short sum or product would be taken in two orders, which round differently")]
    TwoOrders,
    #[error("they reduce over different extents")]
    Extents,
    #[error("a GEMM is needed outside its own tile")]
    OutsideTile,
    #[error(
        "a GEMM shares its kernel with no long reduction, and with other GEMMs only on a GPU, if they have its size and operand"
    )]
    BesideGemm,
    #[error(
        "an attention needs a softmax in up to 32 bits, and queries of a fixed length up to {MAX_QUERY_LENGTH}"
    )]
    Attention,
    #[error("a tile of this attention's queries, keys and values does not fit the chip's shared memory")]
    AttentionTile,
    #[error("a scatter shares its kernel only with element-wise work on its indices and updates")]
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
    /// In a group that reduces a matrix along both axes: the members that have one element for each column.
    pub per_column: &'a [NodeId],
    /// Whether it loads a node from memory.
    pub is_loaded: &'a dyn Fn(NodeId) -> bool,
    /// Whether it is for a GPU, where a GEMM may share the kernel with others, and with reductions.
    pub has_lanes: bool,
    /// Whether one operand of one node is all that uses a node.
    pub has_one_use: &'a dyn Fn(NodeId) -> bool,
    pub permissions: Permissions,
}

/// A kernel's formulas, and the node that each of its reads holds.
pub type Traced = (Fused, Vec<NodeId>);

impl Region<'_> {
    /// The formulas under each domain that suits the members. A single member always has one.
    pub fn trace(&self) -> Result<Vec<Traced>, Refusal> {
        let find = |test: fn(&Op) -> bool| self.members.iter().copied().find(|&id| test(&self.graph[id].op));
        if let Some(scatter) = find(|op| matches!(op, Op::Scatter { .. })) {
            let is_alone = self.outputs == [scatter] && self.members.last() == Some(&scatter);
            let traced = is_alone.then(|| Tracer::new(self).scatter(scatter).ok()).flatten();
            return Ok(vec![traced.ok_or(Refusal::Scatter)?]);
        }
        if let Some(line) = find(|op| matches!(op, Op::Scan { .. } | Op::Sort { .. })) {
            let traced = Tracer::new(self).line(line);
            return Ok(vec![
                traced.map_err(|why| if why == Refusal::TooLarge { why } else { Refusal::Line })?,
            ]);
        }
        let is_gemm = |&id: &NodeId| matches!(self.graph[id].op, Op::Contract { .. });
        let gemms = Vec::from_iter(self.members.iter().copied().filter(is_gemm));
        let has_softmax = self
            .members
            .iter()
            .any(|&id| reduced_extent(self.graph, id).is_some_and(|extent| !is_tiny(&extent)));
        match gemms[..] {
            [] => {}
            [_, _, ..] if !self.has_lanes || gemms.len() > MAX_SIBLINGS => {
                return Err(Refusal::BesideGemm);
            }
            // FlashAttention needs a permission: it rounds the weights before their division by the sum, not after.
            [_, gemm] if has_softmax && self.permissions.fused_attention => {
                let as_siblings = |why| Tracer::new(self).contract(&gemms, Domain::Contract).or(Err(why));
                return Ok(vec![Tracer::new(self).attention(gemm).or_else(as_siblings)?]);
            }
            _ => return Ok(vec![Tracer::new(self).contract(&gemms, Domain::Contract)?]),
        }
        let of_rows = self.members.iter().filter(|id| !self.per_column.contains(id));
        let reductions = of_rows.filter_map(|&id| Some((reduced_extent(self.graph, id)?, id)));
        let Some((extent, longest)) =
            reductions.max_by_key(|(extent, _)| (!is_tiny(extent), extent.estimate() as i64))
        else {
            return Ok(vec![Tracer::new(self).map()?]);
        };
        if !self.per_column.is_empty() {
            return Ok(vec![Tracer::new(self).reduce(longest)?]);
        }
        // A tiny reduction may also be unrolled in a map. The cost model chooses between the two.
        match (Tracer::new(self).reduce(longest), is_tiny(&extent).then(|| Tracer::new(self).map())) {
            (Err(_), Some(Ok(as_map))) => Ok(vec![as_map]),
            // Only a map lets neighbouring windows share their loads, and stores its results in vectors.
            (Ok(by_rows), Some(Ok(as_map))) if super::patch::is_windowed(&by_rows.0, &as_map.0) => {
                Ok(vec![as_map])
            }
            (by_rows, as_map) => Ok([by_rows?].into_iter().chain(as_map.and_then(Result::ok)).collect()),
        }
    }
}

fn reduced_extent(graph: &Graph, id: NodeId) -> Option<Expr> {
    let Op::Reduce { source, axes, .. } = &graph[id].op else { return None };
    Some(element_count(&pick(&graph[*source].ty.shape, axes)))
}

/// One method for each domain, but for those of [reductions](super::trace_rows), and of [scans and sorts](super::trace_line).
impl Tracer<'_> {
    /// Lets `variable` range over `shape`, and gives its index there.
    pub fn range(&mut self, variable: usize, shape: &[Expr]) -> Vec<Expr> {
        self.fused.extents[variable] = element_count(shape);
        unflatten(&self.variable(variable), shape)
    }

    fn map(mut self) -> Result<Traced, Refusal> {
        let shape = &self.node(self.region.outputs[0]).ty.shape;
        let index = self.range(BATCH, shape);
        let position = self.variable(BATCH);
        self.write_outputs(&[(shape, &index, position)])
    }

    fn attention(self, gemm: NodeId) -> Result<Traced, Refusal> {
        let traced = self.contract(&[gemm], Domain::Attention)?;
        let is_short = traced.0.extents[INNER].as_constant().is_some_and(|length| length <= MAX_QUERY_LENGTH);
        if is_short && traced.0.softmax().is_some() { Ok(traced) } else { Err(Refusal::Attention) }
    }

    /// Sibling GEMMs must share an operand and differ in nothing but their number of columns.
    fn contract(mut self, gemms: &[NodeId], domain: Domain) -> Result<Traced, Refusal> {
        let graph = self.region.graph;
        let operands = |gemm: NodeId| graph[gemm].op.operands();
        let left_type = |gemm| &graph[operands(gemm)[0]].ty;
        let width = |gemm: NodeId| graph[gemm].ty.shape.last().expect("it is a matrix");
        // The batch and the depth.
        let stack = |gemm| graph[operands(gemm)[1]].ty.shape.split_last().expect("it is a matrix").1;
        let widest = *gemms.iter().max_by_key(|&&gemm| width(gemm).high()).expect("there is a GEMM");
        let shares = |side: usize| gemms.iter().all(|&gemm| operands(gemm)[side] == operands(widest)[side]);
        let is_alike = |&gemm: &NodeId| {
            let is_fixed = [gemm, widest].iter().all(|&gemm| width(gemm).as_constant().is_some());
            left_type(gemm) == left_type(widest)
                && stack(gemm) == stack(widest)
                && (is_fixed || width(gemm) == width(widest))
        };
        if !(shares(0) || shares(1)) || !gemms.iter().all(is_alike) {
            return Err(Refusal::BesideGemm);
        }
        let (ty, right) = (&graph[widest].ty, &operands(widest)[1]);
        let [batch @ .., depth, columns] = &self.node(*right).ty.shape[..] else {
            unreachable!("it is a matrix")
        };
        let row = self.range(ROW, &ty.shape[batch.len()..ty.rank() - 1]);
        let batch = self.range(BATCH, batch);
        let depth = self.range(DEPTH, std::slice::from_ref(depth));
        (self.fused.extents[COLUMN], self.fused.domain) = (columns.clone(), domain);
        let line = self.variable(BATCH) * &self.fused.extents[ROW] + self.variable(ROW);
        let (mut formulas, mut positions) = (Vec::new(), Vec::new());
        for &gemm in gemms {
            let column = [Expr::variable(COLUMN as u32, width(gemm))];
            let left = self.visit(operands(gemm)[0], &[&batch[..], &row, &depth].concat())?;
            let right = self.visit(operands(gemm)[1], &[&batch[..], &depth, &column].concat())?;
            let formula = self.intern(Formula::Contract { left, right }, graph[gemm].ty.dtype);
            formulas.push(((gemm, [&batch[..], &row, &column].concat()), formula));
            positions.push(&line * width(gemm) + &column[0]);
        }
        // Only now may they be reached, so that none is an operand of another.
        self.visited.extend(formulas.iter().cloned());
        let places = formulas
            .iter()
            .zip(positions)
            .map(|(((gemm, index), _), position)| (&graph[*gemm].ty.shape, index, position));
        let traced = self.write_outputs(&Vec::from_iter(places))?;
        if traced.0.domain == Domain::Contract && traced.0.reduces(&traced.0.roots()) {
            return Err(Refusal::BesideGemm);
        }
        let is_whole = |part: &Fused| {
            part.contraction().is_some() && gemms.iter().any(|&gemm| *width(gemm) == part.extents[COLUMN])
        };
        let are_whole = traced.0.by_width().iter().all(is_whole);
        if are_whole { Ok(traced) } else { Err(Refusal::BesideGemm) }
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
        self.fused.domain = Domain::Scatter {
            axis: *axis,
            index,
            update,
            offset: flatten(&to, &ty.shape),
            combine: *combine,
            fault,
        };
        let everywhere = self.range(BATCH, &ty.shape);
        self.visited.clear();
        let value = self.visit(*target, &everywhere)?;
        if self.visited.keys().any(|(id, _)| self.region.members.contains(id)) {
            return Err(Refusal::Scatter);
        }
        self.fused.writes.push(Write {
            ty: ty.clone(),
            offset: self.variable(BATCH),
            value,
            is_per_row: false,
        });
        self.finish(&[index, update, value])
    }

    /// Traces each output from the first place, given as shape, index and position, that has its size.
    pub fn write_outputs(mut self, places: &[(&Vec<Expr>, &Vec<Expr>, Expr)]) -> Result<Traced, Refusal> {
        for &output in self.region.outputs {
            let (ty, permuted) = (&self.node(output).ty, self.permuted_index(output));
            let crop = permuted.as_ref().map_or_else(Vec::new, |permuted| permuted.crop.clone());
            if (!crop.is_empty() && places.len() > 1)
                || (!self.fused.writes.is_empty() && crop != self.fused.crop)
            {
                return Err(Refusal::OutputSizes);
            }
            self.fused.crop = crop;
            if let Some(Permuted { index, .. }) = permuted {
                self.write_output(output, (&ty.shape, &index, &flatten(&index, &ty.shape)), false)?;
                continue;
            }
            let (shape, index, position) = places
                .iter()
                .find(|place| element_count(place.0) == ty.elements())
                .ok_or(Refusal::OutputSizes)?;
            self.write_output(output, (shape, index, position), false)?;
        }
        let mut roots = self.fused.roots();
        roots.extend(self.fused.operands_of_contractions());
        self.finish(&roots)
    }

    /// Traces an output from a place that has its size.
    pub fn write_output(
        &mut self,
        output: NodeId,
        (shape, index, position): (&[Expr], &[Expr], &Expr),
        is_per_row: bool,
    ) -> Result<(), Refusal> {
        let ty = &self.node(output).ty;
        let index = if shape == ty.shape { index.to_vec() } else { unflatten(position, &ty.shape) };
        let value = self.visit(output, &index)?;
        self.fused.writes.push(Write { ty: ty.clone(), offset: position.clone(), value, is_per_row });
        Ok(())
    }

    /// The kernel that evaluates `roots`, unless it is too large.
    pub fn finish(self, roots: &[FormulaId]) -> Result<Traced, Refusal> {
        let mut instructions = 0;
        let fits = self.fused.walk(roots, &mut |entry| {
            instructions += entry.instructions();
            instructions <= MAX_INSTRUCTIONS
        });
        self.require_small(fits && self.fused.reads.len() + self.fused.writes.len() <= MAX_BUFFERS)?;
        Ok((self.fused, self.read_nodes))
    }
}
