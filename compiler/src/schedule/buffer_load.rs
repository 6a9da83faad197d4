//! Reads by AMD's buffer loads, which spare a loop its address arithmetic, its clamps and its branches.
//!
//! The hardware adds two offsets: the lane's own, which is usually the same in every step, and one that all lanes share,
//! which the scalar unit works out. It also checks the lane's offset against a range. So a lane that is past an edge, or
//! in padding, is given an offset beyond that range, and gets zeros without touching memory.

use wavefuse_ir::index::{Atom, Monomial};
use wavefuse_ir::{DType, Expr};

use super::Writer;
use super::index::{VECTOR_BYTES, consecutive_from, fitting_width, vector_at};
use crate::formula::{AXES, Formula, FormulaId};
use crate::kernel::{Binary, Instruction, Type, Value};

/// The range of every buffer. No offset within a tensor reaches it, so it also serves as the offset of an absent vector.
const RANGE_BYTES: i64 = 1 << 31;
/// The instruction holds a constant offset below this.
const IMMEDIATE_BYTES: i64 = 1 << 12;

/// Consecutive elements of one of the group's reads.
pub struct BufferLoad {
    pub read: usize,
    /// The offset of the first, which need only be right where they are present.
    pub first: Expr,
    pub width: i64,
    /// The condition that this lane gets them, and not zeros.
    pub is_present: Option<Value>,
}

/// What all lanes of a workgroup agree on in one step of a loop.
#[derive(Clone)]
pub struct Uniform {
    /// An expression that has the variables which are the same in all lanes. It may lack some.
    pub variables: Expr,
    /// The condition that the step exists. Without it, all lanes get zeros.
    pub exists: Option<Value>,
}

impl Uniform {
    /// The terms of an expression that may differ between lanes, and the others.
    fn split(&self, expr: &Expr) -> [Expr; 2] {
        let mut is_own =
            |leaf: &Atom| matches!(leaf, Atom::Variable(id, _) if !self.variables.uses_variable(*id));
        let is_of_lane = |term: &Monomial| Expr::from(term.clone()).any_leaf(&mut is_own);
        let (own, common): (Vec<_>, Vec<_>) = expr.terms().iter().cloned().partition(is_of_lane);
        [own.into(), common.into()]
    }
}

impl Writer<'_> {
    /// Whether buffer loads can reach all of a read.
    pub fn has_buffer_loads(&mut self, read: usize) -> bool {
        let ty = &self.fused.reads[read];
        self.code.target().has_buffer_loads() && ty.dtype != DType::Bool && self.fits_i32(&ty.bytes())
    }

    /// Whether a formula is a read that buffer loads can reach, in which vectors of `width` along an axis are
    /// consecutive. One that does not depend on that axis has a single element for each vector.
    pub fn is_buffer_load(&mut self, id: FormulaId, (axis, width): (usize, i64)) -> bool {
        let (fused, entry) = (self.fused, &self.fused.entries[id]);
        let Formula::Load { read, offset } = &entry.formula else { return false };
        let is_consecutive = || {
            let mut at = Vec::from_iter((0..AXES).map(|axis| fused.variable(axis)));
            at[axis] = vector_at(&Expr::variable(axis as u32, &fused.extents[axis] / width), width);
            consecutive_from(&offset.at(&at), width as usize).is_some()
        };
        self.code.target().has_buffer_loads()
            && (!entry.uses(axis) || is_consecutive())
            && self.has_buffer_loads(*read)
    }

    /// The load of a formula that [is one](Self::is_buffer_load), for the vector from `start` on. That may be past the
    /// ends of the axes in `edges`, and is then absent.
    pub fn buffer_load_of(
        &mut self,
        id: FormulaId,
        (axis, width): (usize, i64),
        start: &[Expr],
        (edges, uniform): (&[usize], &Uniform),
    ) -> BufferLoad {
        let (fused, entry) = (self.fused, &self.fused.entries[id]);
        let Formula::Load { read, offset } = &entry.formula else { unreachable!("it is a load") };
        let mut is_present = None;
        for &edge in edges.iter().filter(|&&edge| entry.uses(edge)) {
            let is_within = self.is_before_end(&start[edge], &fused.extents[edge], uniform);
            is_present = self.both(is_present, is_within);
        }
        BufferLoad {
            read: *read,
            first: offset.at(start),
            width: if entry.uses(axis) { width } else { 1 },
            is_present,
        }
    }

    /// The condition `position < extent`. Both are counted in the largest unit that the extent allows, so that
    /// neighbouring positions share one comparison. What all lanes share goes to the extent's side, where it takes no
    /// vector register.
    fn is_before_end(&mut self, position: &Expr, extent: &Expr, uniform: &Uniform) -> Option<Value> {
        let unit = fitting_width(VECTOR_BYTES as i64, extent);
        let (position, extent) = (position / unit, extent / unit);
        let [own, common] = uniform.split(&position);
        if position.is_below(&extent) { None } else { self.is_below(&own, &(extent - common)) }
    }

    /// The elements of a load, in the type that memory holds. The read must [allow it](Self::has_buffer_loads).
    pub fn buffer_load(&mut self, load: &BufferLoad, uniform: &Uniform) -> Value {
        let dtype = self.fused.reads[load.read].dtype;
        let (element_bytes, bytes) = (dtype.bytes() as i64, load.width as usize * dtype.bytes());
        let ty = match bytes {
            1 => Type::scalar(DType::U8),
            2 => Type::scalar(DType::U16),
            _ => Type { dtype: DType::U32, width: bytes.min(VECTOR_BYTES) / DType::U32.bytes() },
        };
        let [none, whole] = [0, RANGE_BYTES].map(|bytes| self.code.integer(DType::U32, bytes));
        let range = uniform.exists.map_or(whole, |exists| self.code.select(exists, whole, none));
        let mut pieces = Vec::new();
        for done in (0..bytes as i64).step_by(VECTOR_BYTES) {
            let [own, common] = self.offsets(&(&load.first * element_bytes + done), uniform, load.is_present);
            let piece = self
                .code
                .define(ty, Instruction::BufferLoad { buffer: load.read, operands: [own, common, range] });
            pieces.push(self.code.bitcast(piece, dtype));
        }
        if let [whole] = pieces[..] {
            return whole;
        }
        let elements = Vec::from_iter(pieces.into_iter().flat_map(|piece| self.code.elements(piece)));
        self.code.build(&elements)
    }

    /// Splits an offset in bytes into the lane's own and the common one.
    fn offsets(&mut self, bytes: &Expr, uniform: &Uniform, is_present: Option<Value>) -> [Value; 2] {
        let [own, common] = uniform.split(bytes);
        // A small constant is free in the instruction, unless a select stands between. Any other would take a vector
        // register for each load, so it goes to the common offset.
        let near = if is_present.is_none() { common.constant_term().max(0) % IMMEDIATE_BYTES } else { 0 };
        let beyond = self.code.integer(DType::U32, RANGE_BYTES);
        // The range is checked before the common offset is added, so neither part may be negative.
        let (common, is_separable) = (&common - near, own.low() >= 0 && (&common - near).low() >= 0);
        if is_separable {
            let [own, mut shared] = [&(own + near), &common].map(|part| self.wrapped_as(part, DType::U32));
            let Some(is_present) = is_present else { return [own, shared] };
            if !common.fits_i32() {
                // Where all lanes are absent it may be anything, but it must not bring them back into the range.
                let within = self.code.integer(DType::U32, RANGE_BYTES - 1);
                shared = self.code.binary(Binary::And, shared, within);
            }
            return [self.code.select(is_present, own, beyond), shared];
        }
        let whole = self.operate(Binary::Add, &own, &(common + near), DType::U32);
        let own = match is_present {
            Some(is_present) => self.code.select(is_present, whole, beyond),
            // This keeps the back end from moving a constant to the instruction, and leaving a negative rest.
            None => self.code.binary(Binary::Min, whole, beyond),
        };
        [own, self.code.integer(DType::U32, 0)]
    }
}
