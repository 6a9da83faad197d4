//! Finds the vectors of an operand that is only a view of memory, with or without zeros around it: a plain matrix,
//! or the windows of a convolution (implicit GEMM).
//!
//! An offset is the sum of a *fixed* part, which a lane works out once for each of its vectors, and a *moving* part,
//! which depends on the depth and which all those vectors share. For a convolution they are the window's corner and
//! the place within the window.
//!
//! The distances to the image's edges fall into the same two parts. The moving part has only a few values, so each
//! gets a bit. Before the loop, a lane notes for each vector the bits at which it lies outside, and a step tests
//! them all with one AND. Here is a window of 3 by 3 at the top edge, in the step for its first row and last column:
//!
//! ```text
//!   edge                top    bottom   left    right
//!   the vector's mask   1 0 0  0 0 0    0 0 0   0 0 0
//!   the step's bits     1 0 0  0 0 1    0 0 1   1 0 0     they meet, so the vector is zeros
//! ```

use wavefuse_ir::index::Monomial;
use wavefuse_ir::{DType, Expr, Scalar};

use crate::formula::{AXES, BATCH, DEPTH, Domain, Formula, FormulaId, Fused};
use crate::kernel::{Address, Binary, Comparison, Memory, Value};
use crate::schedule::Writer;
use crate::schedule::index::{consecutive_from, fitting_width, full_vector, vector_at, width_of};

/// The size of a register, and of the narrowest vector that is worth a copy or a branch of its own.
pub const WORD_BYTES: usize = 4;
/// The second-level cache serves sectors of two full vectors. Where lines start in the middle of one, as with 24 or 72
/// channels, a copy gains up to a fifth by the first-level cache, which fetches each sector once. A GEMM that is deeper
/// than this, or has a batch, loses by it. Fitted on an NVIDIA H100.
const MAX_CACHED_DEPTH: i64 = 512;

pub struct Source {
    pub read: usize,
    /// The elements in the widest aligned vector that no edge cuts.
    pub width: i64,
    /// Whether its copies go through the first-level cache.
    pub is_cached: bool,
    /// The fixed and the moving part of the offset.
    offset: [Expr; 2],
    /// The margins that have bits in the mask, and those that are compared in each step.
    fields: Vec<Field>,
    compared: Vec<Expr>,
}

/// A margin as `fixed + moving`, scaled and shifted so that `moving` lies in `0..bits`.
struct Field {
    fixed: Expr,
    moving: Expr,
    first_bit: i64,
    bits: i64,
}

impl Source {
    /// That of a formula whose vectors run along the axis `inner`, if they have at least a word.
    pub fn of(fused: &Fused, mut formula: FormulaId, inner: usize) -> Option<Self> {
        let mut margins = Vec::new();
        while let Formula::Padded { margins: own, inside, fill } = &fused.entries[formula].formula {
            (*fill == Scalar::zero(fill.dtype())).then_some(())?;
            margins.extend(own.iter().cloned());
            formula = *inside;
        }
        let Formula::Load { read, offset } = &fused.entries[formula].formula else { return None };
        let is_whole = |width: i64| {
            let mut at = Vec::from_iter((0..AXES).map(|axis| fused.variable(axis)));
            at[inner] = vector_at(&Expr::variable(inner as u32, &fused.extents[inner] / width), width);
            // Dividing by the width keeps a margin's sign.
            let signs = Vec::from_iter(margins.iter().map(|margin| margin.at(&at) / width));
            let start = consecutive_from(&offset.at(&at), width as usize);
            width_of(&signs) == 1 && start.is_some_and(|start| start.is_multiple_of(width))
        };
        let dtype = fused.entries[formula].dtype;
        let widest = fitting_width(full_vector(dtype), &fused.extents[inner]);
        let widths = (0..=widest.ilog2()).rev().map(|bits| 1_i64 << bits);
        let width =
            widths.filter(|&width| width as usize * dtype.bytes() >= WORD_BYTES).find(|&it| is_whole(it))?;

        let is_short = fused.domain == Domain::Contract
            && fused.extents[DEPTH].high() <= MAX_CACHED_DEPTH
            && fused.extents[BATCH].high() <= 1;
        let splits_sectors = |extent: i64| extent % (2 * width) != 0 || !is_whole(2 * width);
        let is_cached = is_short && fused.extents[inner].as_constant().is_some_and(splits_sectors);

        let (mut fields, mut compared) = (Vec::<Field>::new(), Vec::new());
        for margin in margins.into_iter().filter(|margin| !margin.is_non_negative()) {
            match Field::new(&margin, fields.iter().map(|field| field.bits).sum()) {
                Some(field) => fields.push(field),
                None => compared.push(margin),
            }
        }
        Some(Self { read: *read, width, is_cached, offset: fixed_and_moving(offset), fields, compared })
    }

    pub fn is_padded(&self) -> bool {
        !self.fields.is_empty() || !self.compared.is_empty()
    }

    /// The mask of the vector that starts at a point of any step, if the operand has masks.
    pub fn mask(&self, writer: &mut Writer<'_>, start: &[Expr]) -> Option<Value> {
        self.over_fields(writer, |writer, Field { fixed, first_bit, bits, .. }| {
            let outside = (-fixed.at(start)).maximum(0).minimum(*bits);
            let (end, first) = (bit(writer, &(outside + *first_bit)), bit(writer, &(*first_bit).into()));
            writer.code.binary(Binary::Sub, end, first)
        })
    }

    /// The condition that the vector which starts at a point is no padding.
    pub fn is_inside(&self, writer: &mut Writer<'_>, start: &[Expr], mask: Option<Value>) -> Option<Value> {
        let step_bits = self.over_fields(writer, |writer, Field { moving, first_bit, bits, .. }| {
            bit(writer, &(moving.at(start).maximum(0).minimum(bits - 1) + *first_bit))
        });
        let mut is_inside = mask.zip(step_bits).map(|(mask, step_bits)| {
            let (met, none) =
                (writer.code.binary(Binary::And, mask, step_bits), writer.code.integer(DType::U32, 0));
            writer.code.compare(Comparison::Equal, met, none)
        });
        for margin in &self.compared {
            let holds = writer.is_below(&(-1).into(), &margin.at(start));
            is_inside = writer.both(is_inside, holds);
        }
        is_inside
    }

    /// The offset of the element at a point.
    pub fn offset_at(&self, start: &[Expr]) -> Expr {
        self.offset.iter().map(|part| part.at(start)).sum()
    }

    /// The address of `width` elements from a point on. It must not be read if they are padding, or if the point is
    /// past the operand's extents.
    pub fn address(&self, writer: &mut Writer<'_>, start: &[Expr], width: i64) -> Address {
        let memory = Memory::Buffer(self.read);
        let parts = self.offset.each_ref().map(|part| part.at(start));
        let displacement: i64 = parts.iter().map(Expr::constant_term).sum();
        let parts = parts.map(|part| &part - part.constant_term());
        // The whole offset is only asked for its type, as the sum of its parts is cheaper.
        let whole = writer.offset_within(memory, &(&parts[0] + &parts[1]), displacement);
        let dtype = writer.code.type_of(whole).dtype;
        let [fixed, moving] = parts.each_ref().map(|part| {
            let value = writer.wrapped(part);
            writer.code.convert(value, dtype)
        });
        let offset = writer.code.binary(Binary::Add, fixed, moving);
        let alignment_bytes = width as usize * writer.code.dtype_of(memory).bytes();
        Address { memory, offset, displacement, alignment_bytes }
    }

    /// The union of the bits that `own` gives for each field.
    fn over_fields(
        &self,
        writer: &mut Writer<'_>,
        own: impl Fn(&mut Writer<'_>, &Field) -> Value,
    ) -> Option<Value> {
        let each = Vec::from_iter(self.fields.iter().map(|field| own(writer, field)));
        each.into_iter().reduce(|all, one| writer.code.binary(Binary::Or, all, one))
    }
}

impl Field {
    /// The field for a margin, if its bits fit the mask from `first_bit` on.
    fn new(margin: &Expr, first_bit: i64) -> Option<Self> {
        let [fixed, moving] = fixed_and_moving(margin);
        // A dilated window moves in multiples of its dilation, which need only one bit each.
        let least = moving.terms().iter().map(|term| term.coefficient.saturating_abs()).min();
        let scale = least.filter(|&least| moving.is_multiple_of(least)).unwrap_or(1);
        let (fixed, moving) = (fixed / scale, moving / scale);
        let (low, bits) = (moving.low(), moving.high().checked_sub(moving.low())?.checked_add(1)?);
        (bits < i64::from(u32::BITS) - first_bit).then(|| Self {
            fixed: fixed + low,
            moving: moving - low,
            first_bit,
            bits,
        })
    }
}

/// The terms that do not depend on the depth, and those that do.
fn fixed_and_moving(expr: &Expr) -> [Expr; 2] {
    let is_moving = |term: &Monomial| Expr::from(term.clone()).uses_variable(DEPTH as u32);
    let (moving, fixed): (Vec<_>, Vec<_>) = expr.terms().iter().cloned().partition(is_moving);
    [fixed.into(), moving.into()]
}

/// The word in which only the bit of this number is set.
fn bit(writer: &mut Writer<'_>, number: &Expr) -> Value {
    let (one, number) = (writer.code.integer(DType::U32, 1), writer.index(number));
    let number = writer.code.convert(number, DType::U32);
    writer.code.binary(Binary::ShiftLeft, one, number)
}
