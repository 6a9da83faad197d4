//! Finds the epilogues that a BLAS library can do by itself: a bias, and the tanh form of GELU.

use std::collections::BTreeMap;

use wavefuse_ir::program::{Activation, BufferId};
use wavefuse_ir::{DType, MapOp, Scalar, Target};

use super::{is_in_order, own_writes, variables};
use crate::formula::{COLUMN, Formula, FormulaId, Fused};

/// In f32, `1 + tanh(u)` cancels for negative arguments, which may move GELU by this much.
const CANCELLATION: f64 = 3e-7;

/// A contraction, and what the library does to it.
#[derive(Clone, Copy)]
pub struct Absorbed {
    pub contraction: [FormulaId; 3],
    pub bias: Option<BufferId>,
    pub activation: Option<Activation>,
}

/// Each output's number, and the call that gives it.
type Calls = Vec<(usize, Absorbed)>;

/// The route's name and the calls for each width of a group, if they leave no work for a kernel.
pub fn absorb(widths: &[Fused], target: &Target) -> Option<(String, Vec<Calls>)> {
    let calls: Vec<Calls> = widths.iter().map(|fused| calls(fused, target)).collect::<Option<_>>()?;
    let has = |test: fn(&Absorbed) -> bool| calls.iter().flatten().any(|(_, call)| test(call));
    let bias = if has(|call| call.bias.is_some()) { "+bias" } else { "" };
    let gelu = if has(|call| call.activation.is_some()) { "+gelu" } else { "" };
    ([bias, gelu] != ["", ""]).then(|| (format!("library{bias}{gelu}"), calls))
}

/// For each GEMM, the formula that adds a bias to its sums in f32 and rounds them to 16 bits, if nothing else uses those
/// sums. A library that stops there leaves the rest of the epilogue half as many bytes to read.
pub fn rounded_sums(fused: &Fused) -> Option<Vec<(FormulaId, Absorbed)>> {
    let has_one_use = |id: FormulaId| {
        let operands = fused.entries.iter().flat_map(|entry| entry.formula.operands());
        operands.chain(fused.roots()).filter(|&used| used == id).count() == 1
    };
    let rounded = |sum: FormulaId| {
        fused.entries.iter().enumerate().find_map(|(id, entry)| {
            let Formula::Map(MapOp::Cast(DType::F16 | DType::BF16), source) = &entry.formula else {
                return None;
            };
            let call =
                biased_gemm(fused, id).filter(|call| call.bias.is_some() && call.contraction[2] == sum)?;
            (has_one_use(sum) && has_one_use(source[0])).then_some((id, call))
        })
    };
    fused.permissions.library_bias.then_some(())?;
    fused.contractions().map(|[.., sum]| rounded(sum)).collect()
}

fn calls(fused: &Fused, target: &Target) -> Option<Calls> {
    let calls = own_writes(fused).map(|(number, write)| {
        let is_half = matches!(write.ty.dtype, DType::F16 | DType::BF16);
        // A library keeps the sum in f32 to the end, where the graph rounds after each operation.
        let is_allowed = write.ty.dtype.is_float() && (!is_half || fused.permissions.library_bias);
        (is_allowed && is_in_order(fused, write)).then_some(())?;
        // The libraries' tanh is too coarse for f32.
        let may_activate = is_half && target.has_lanes() && fused.permissions.library_gelu;
        let activated = || may_activate.then(|| gelu_of_gemm(fused, write.value))?;
        Some((number, biased_gemm(fused, write.value).or_else(activated)?))
    });
    let calls: Calls = calls.collect::<Option<_>>()?;
    let mut covered = Vec::from_iter(calls.iter().map(|(_, call)| call.contraction));
    covered.sort_by_key(|&[.., sum]| sum);
    fused.contractions().eq(covered).then_some(calls)
}

/// The formula as a contraction, alone or plus a whole tensor with an element for each column.
fn biased_gemm(fused: &Fused, id: FormulaId) -> Option<Absorbed> {
    let dtype = fused.entries[id].dtype;
    let cast_source = |id: FormulaId| match &fused.entries[id].formula {
        Formula::Map(MapOp::Cast(_), source) => source[0],
        _ => id,
    };
    // A sum in f32 that is rounded once to the operands' 16 bits is just what a library computes.
    let is_rounded_once = dtype.bytes() == 2 && fused.entries[cast_source(id)].dtype == DType::F32;
    let uncast = |id: FormulaId| if is_rounded_once { cast_source(id) } else { id };
    let call = |id: FormulaId, bias| match fused.entries[id].formula {
        Formula::Contract { left, right } => {
            let [operand, _] = fused.narrowed([left, right]);
            let has_result_type = !is_rounded_once || fused.entries[operand].dtype == dtype;
            has_result_type.then_some(Absorbed { contraction: [left, right, id], bias, activation: None })
        }
        _ => None,
    };
    let (point, columns) = (variables(fused), &fused.extents[COLUMN]);
    let bias = |id: FormulaId| match &fused.entries[uncast(id)].formula {
        Formula::Load { read, offset } if offset.at(&point) == point[COLUMN] => {
            let ty = &fused.reads[*read];
            (ty.dtype == dtype && ty.elements() == *columns).then_some(BufferId(*read))
        }
        _ => None,
    };
    let id = uncast(id);
    match &fused.entries[id].formula {
        Formula::Map(MapOp::Add, terms) => (0..2).find_map(|at| call(terms[at], Some(bias(terms[1 - at])?))),
        _ => call(id, None),
    }
}

/// The 16-bit formula as GELU of a biased GEMM. However the graph spells a function and rewrites change
/// it, trying all 65,536 arguments tells which one it is.
fn gelu_of_gemm(fused: &Fused, root: FormulaId) -> Option<Absorbed> {
    let (mut pending, mut inside, mut arguments) = (vec![root], BTreeMap::new(), BTreeMap::new());
    while let Some(id) = pending.pop() {
        let formula = &fused.entries[id].formula;
        match (biased_gemm(fused, id), formula) {
            (Some(call), _) => {
                arguments.insert(id, call);
            }
            (None, Formula::Constant(_) | Formula::Map(..) | Formula::MultiplyAdd(_)) => {
                if inside.insert(id, formula.operands()).is_none() {
                    pending.extend(formula.operands());
                }
            }
            (None, _) => return None,
        }
    }
    let dtype = fused.entries[root].dtype;
    let (argument, call) = arguments.pop_first().filter(|(id, _)| fused.entries[*id].dtype == dtype)?;

    let (mut values, mut operands) = (vec![Scalar::zero(dtype); root + 1], Vec::new());
    let mut agrees_at = |x: Scalar| {
        values[argument] = x;
        for (&id, operand_ids) in &inside {
            operands.clear();
            operands.extend(operand_ids.iter().map(|&operand| values[operand]));
            values[id] = match fused.entries[id].formula {
                Formula::Constant(value) => value,
                Formula::Map(op, _) => op.apply(&operands),
                _ => MapOp::Add.apply(&[MapOp::Mul.apply(&operands[..2]), operands[2]]),
            };
        }
        let (x, found) = (x.to_f64(), values[root].to_f64());
        let exact = x / (1.0 + (-(8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).exp());
        let unit = if dtype == DType::F16 { 2_f64.powi(-10) } else { 2_f64.powi(-7) };
        found == exact
            || (found.is_nan() && exact.is_nan())
            || (found - exact).abs() <= unit * exact.abs() + CANCELLATION
    };
    // The arguments start at -2, whose bits are 0xc000 in both types, as other functions soon differ there.
    let mut all = (0..=u16::MAX).map(|bits| Scalar::from_bits(dtype, u64::from(bits ^ 0xc000)));
    (arguments.is_empty() && all.all(&mut agrees_at))
        .then_some(Absorbed { activation: Some(Activation::GeluTanh), ..call })
}
