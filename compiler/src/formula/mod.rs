//! What one kernel computes: a group of graph nodes, as formulas for "the value at this index".
//!
//! Fusion builds a [`Fused`] to learn whether a group can be one kernel and what it would cost; the
//! schedules then decide which lane evaluates which index. Views are gone by now: they have become the
//! offsets of loads. Equal layers give equal values of this type, and so share their kernels.

mod loads;
pub mod masks;
mod outline;
pub mod patch;
pub mod permuted;
mod precision;
mod queries;
pub mod repair;
mod runs;
pub mod sharing;
mod siblings;
mod softmax;
mod statistics;
pub mod strides;
mod text;
mod trace;
mod trace_line;
mod trace_rows;
pub mod vectors;
mod visit;
mod visit_reduce;
mod walk;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use softmax::{Softmax, Weighting};
pub use statistics::{FirstPosition, OnlineSum, Terms};
pub use trace::{Refusal, Region};
pub use visit::{fault_message, position_or_push};
use wavefuse_ir::index::Atom;
use wavefuse_ir::{DType, Expr, MapOp, ReduceOp, Scalar, TensorType};

use crate::permissions::Permissions;

/// The variables that a domain ranges over. In a GEMM, `ROW`, `COLUMN` and `DEPTH` are M, N and K. In an attention,
/// `ROW` is the query, `DEPTH` the key, `INNER` the position in either, and `COLUMN` that in a value. Gathers number
/// their own variables from [`AXES`] on.
pub const BATCH: usize = 0;
pub const ROW: usize = 1;
pub const COLUMN: usize = 2;
pub const DEPTH: usize = 3;
pub const INNER: usize = 4;
pub const AXES: usize = 5;

/// A formula's place in its [`Fused`]; operands come first.
pub type FormulaId = usize;

/// One element, as a function of the domain's variables.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Formula {
    Constant(Scalar),
    Index(Expr),
    Load {
        read: usize,
        offset: Expr,
    },
    Map(MapOp, Vec<FormulaId>),
    /// `a * b + c`, rounded once.
    MultiplyAdd([FormulaId; 3]),
    /// `inside` where no margin is negative, else `fill`. A margin is the distance to an edge of the tensor that is
    /// padded, so `inside` must not be evaluated where one is negative.
    Padded {
        margins: Vec<Expr>,
        inside: FormulaId,
        fill: Scalar,
    },
    /// `source`, with `variable` at the position that `index` gives along an axis of `extent`.
    Gather {
        index: FormulaId,
        variable: usize,
        extent: Expr,
        source: FormulaId,
        fault: usize,
    },
    /// `source` combined over every column of this row; beside a contraction, over the depth.
    Reduce(ReduceOp, FormulaId),
    /// `source` combined over every row, at this column. Only outputs with one element for each column depend on it.
    ColumnTotal(ReduceOp, FormulaId),
    /// What the domain's scan or sort makes of this row of `source`, at this column.
    Line(FormulaId),
    /// The sum of `left * right` over the depth; for the scores of an attention, over `INNER`.
    Contract {
        left: FormulaId,
        right: FormulaId,
    },
    /// The contraction `sum`, or where that is NaN, the total of `term` over the depth: its [`repair`].
    Repaired {
        sum: FormulaId,
        term: FormulaId,
    },
}

/// A formula and what is known of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub formula: Formula,
    pub dtype: DType,
    /// A bit for each variable that it depends on.
    pub variables: u64,
    /// How many reductions or contractions must finish, one after another, before it is known.
    pub level: usize,
}

/// How the variables range, which decides the schedule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Domain {
    /// `BATCH` is the position in every output.
    Map,
    /// Reductions run along `COLUMN`. An output has an element for each `ROW`, or for each of both.
    Reduce,
    /// Contractions over `DEPTH`, all with one left or one right operand. Outputs have an element for each
    /// `BATCH`, `ROW` and `COLUMN`. If there is one row, an operand may hold reductions along `DEPTH`.
    Contract,
    /// FlashAttention: one such contraction, whose left operand is a [`Softmax`] along `DEPTH` of another over `INNER`.
    Attention,
    /// One scan along `COLUMN`; outputs have an element for each `ROW` and `COLUMN`.
    Scan(ReduceOp),
    /// One sort along `DEPTH`. Outputs have an element for each `ROW`, and for the first `COLUMN` places of its order.
    Sort { descending: bool },
    /// A map that fills the output. Then each `ROW` goes through its `COLUMN`s in order, and puts `update`
    /// at `offset`, in which `DEPTH` is the position that `index` gives along the output's `axis`.
    Scatter {
        axis: usize,
        index: FormulaId,
        update: FormulaId,
        offset: Expr,
        combine: Option<ReduceOp>,
        fault: usize,
    },
}

/// An output of the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Write {
    pub ty: TensorType,
    pub offset: Expr,
    pub value: FormulaId,
    /// Whether it has one element for each row of a reduction, rather than one for each column too.
    pub is_per_row: bool,
}

/// How wide a kernel's index arithmetic is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum IndexWidth {
    /// 32 bits where that is proved enough at every size, and else 64.
    #[default]
    Proved,
    /// Always 32 bits, so the kernel serves only the sizes at which that is enough.
    Narrow,
    /// As `Proved`, for the sizes that narrow kernels do not serve.
    Fallback,
}

/// What one kernel computes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fused {
    pub domain: Domain,
    /// The extent of each of the domain's variables; 1 for those that it does not use.
    pub extents: [Expr; AXES],
    pub entries: Vec<Entry>,
    pub reads: Vec<TensorType>,
    pub writes: Vec<Write>,
    /// A GEMM's outputs have only the points at which none of these margins is negative. Elsewhere its epilogue must
    /// not be evaluated.
    pub crop: Vec<Expr>,
    /// The message of each way in which it can fail.
    pub faults: Vec<String>,
    /// Where a schedule may round at other places than the formulas do.
    pub permissions: Permissions,
    pub index_width: IndexWidth,
}

impl Formula {
    pub fn operands(&self) -> Vec<FormulaId> {
        match self {
            Formula::Constant(_) | Formula::Index(_) | Formula::Load { .. } => Vec::new(),
            Formula::Map(_, operands) => operands.clone(),
            Formula::MultiplyAdd(operands) => operands.to_vec(),
            Formula::Padded { inside: source, .. }
            | Formula::Reduce(_, source)
            | Formula::ColumnTotal(_, source)
            | Formula::Line(source) => {
                vec![*source]
            }
            Formula::Gather { index, source, .. } => vec![*index, *source],
            Formula::Contract { left, right } => vec![*left, *right],
            Formula::Repaired { sum, term } => vec![*sum, *term],
        }
    }

    fn operands_mut(&mut self) -> Vec<&mut FormulaId> {
        match self {
            Formula::Constant(_) | Formula::Index(_) | Formula::Load { .. } => Vec::new(),
            Formula::Map(_, operands) => operands.iter_mut().collect(),
            Formula::MultiplyAdd(operands) => operands.iter_mut().collect(),
            Formula::Padded { inside: source, .. }
            | Formula::Reduce(_, source)
            | Formula::ColumnTotal(_, source)
            | Formula::Line(source) => vec![source],
            Formula::Gather { index, source, .. } => vec![index, source],
            Formula::Contract { left, right } => vec![left, right],
            Formula::Repaired { sum, term } => vec![sum, term],
        }
    }

    /// A bit for each variable that its operands, which are among `entries`, and its expressions depend on.
    fn variables(&self, entries: &[Entry]) -> u64 {
        let mut variables = self.operands().into_iter().fold(0, |all, id| all | entries[id].variables);
        let expressions = match self {
            Formula::Index(expr) | Formula::Load { offset: expr, .. } => std::slice::from_ref(expr),
            Formula::Padded { margins, .. } => margins,
            Formula::Gather { variable, .. } => return variables & !(1 << variable),
            Formula::Repaired { sum, .. } => return entries[*sum].variables,
            _ => &[],
        };
        for expr in expressions {
            expr.any_leaf(&mut |leaf| {
                if let Atom::Variable(id, _) = leaf {
                    variables |= 1 << id;
                }
                false
            });
        }
        variables
    }

    fn expressions_mut(&mut self) -> &mut [Expr] {
        match self {
            Formula::Index(expr)
            | Formula::Load { offset: expr, .. }
            | Formula::Gather { extent: expr, .. } => std::slice::from_mut(expr),
            Formula::Padded { margins, .. } => margins,
            _ => &mut [],
        }
    }
}

impl Entry {
    pub fn uses(&self, variable: usize) -> bool {
        self.variables >> variable & 1 == 1
    }
}

impl Fused {
    /// The same computation with the symbols that `values` names replaced.
    pub fn with_symbols(&self, values: &BTreeMap<Arc<str>, Expr>) -> Fused {
        let mut fused = self.clone();
        let in_domain = match &mut fused.domain {
            Domain::Scatter { offset, .. } => Some(offset),
            _ => None,
        };
        let in_formulas = fused.entries.iter_mut().flat_map(|entry| entry.formula.expressions_mut());
        let in_reads = fused.reads.iter_mut().flat_map(|ty| &mut ty.shape);
        let in_writes =
            fused.writes.iter_mut().flat_map(|write| write.ty.shape.iter_mut().chain([&mut write.offset]));
        for expr in fused
            .extents
            .iter_mut()
            .chain(&mut fused.crop)
            .chain(in_domain)
            .chain(in_formulas)
            .chain(in_reads)
            .chain(in_writes)
        {
            *expr = expr.with_symbols(values);
        }
        fused
    }
}
