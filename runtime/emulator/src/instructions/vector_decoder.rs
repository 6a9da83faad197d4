//! Reduces every encoding of vector arithmetic to one or two plain operations from the table.
//!
//! SDWA, `op_sel`, register halves and mixed precision only choose parts of registers. Packed math is
//! an operation on the lower parts and another on the upper ones.

use super::dpp::Dpp;
use super::operand::{Field, Place, Source};
use super::vector::{Target, Vector};
use super::{Context, Instruction, not_modelled, scalar_target};
use crate::chip::Family;
use crate::operations::value::Kind;
use crate::operations::{MAX_SOURCES, Operation};
use crate::syntax::{Operand, Syntax, Term, Unsupported};
use crate::wave::{Mode, register};

/// Their first two sources are those of the instruction without `rev`, exchanged.
const REVERSED: [&str; 5] = ["v_subrev_", "v_subbrev_", "v_lshlrev_", "v_lshrrev_", "v_ashrrev_"];

pub(super) fn single(context: &Context, syntax: &mut Syntax) -> Result<Instruction, Unsupported> {
    let name = syntax.mnemonic;
    let pair = match name {
        "v_swap_b32" | "v_swap_b16" => swap(context, syntax)?,
        "v_pk_mov_b32" => packed_move(context, syntax)?,
        _ if name.starts_with("v_pk_") => packed(context, syntax)?,
        _ => return plain(context, syntax, name).map(Instruction::Vector),
    };
    Ok(Instruction::VectorPair(Box::new(pair)))
}

pub(super) fn dual(context: &Context, halves: [Syntax; 2]) -> Result<Instruction, Unsupported> {
    let [first, second] = halves.map(|mut syntax| {
        let name = syntax.mnemonic.replace("v_dual_", "v_");
        plain(context, &mut syntax, &name).and_then(|vector| syntax.finish().map(|()| vector))
    });
    Ok(Instruction::VectorPair(Box::new([first?, second?])))
}

/// An operation as it is printed, with nowhere to read from or write to yet.
struct Form {
    vector: Vector,
    is_reversed: bool,
}

impl Form {
    fn find(context: &Context, printed: &str, clamps: bool) -> Result<Form, Unsupported> {
        let is_reversed = REVERSED.iter().any(|prefix| printed.starts_with(prefix));
        let mut name = if is_reversed { printed.replacen("rev", "", 1) } else { printed.to_owned() };
        name = name.replace("v_cmpx_", "v_cmp_");
        if name.ends_with("16") {
            // These differ only in what becomes of the target's upper half.
            name = name.replace("_legacy", "");
        }
        // Outside IEEE mode, the older minimum and maximum are the ones that gfx12 calls `num`.
        let as_number = name.replace("_f", "_num_f");
        let number = (context.mode.0 & Mode::IEEE == 0).then(|| Operation::named(&as_number)).flatten();
        let flushing = context
            .chip
            .dot_flushes(name.ends_with("bf16"))
            .then(|| Operation::named(&format!("{name}+flush")))
            .flatten();
        let mut operation = number.or(flushing).or(Operation::named(&name)).ok_or_else(not_modelled)?;
        // On a comparison, the bit only asks for exceptions.
        if clamps && operation.result.is_some_and(|kind| !kind.is_float() || name.starts_with("v_dot")) {
            operation = Operation::named(&format!("{name}+clamp")).ok_or("`clamp` is not modelled here")?;
        }
        let (sources, writes_exec) = ([Source::UNUSED; MAX_SOURCES], printed.starts_with("v_cmpx_"));
        let vector = Vector {
            operation,
            sources,
            dpp: None,
            target: None,
            flag_target: None,
            writes_exec,
            scale: 1.0,
            clamps,
        };
        Ok(Form { vector, is_reversed })
    }

    /// The position in the table's order of the source that is printed at `index`.
    fn position(&self, index: usize) -> usize {
        if self.is_reversed && index < 2 { 1 - index } else { index }
    }

    fn kind(&self, index: usize) -> Kind {
        self.vector.operation.sources[self.position(index)]
    }

    fn set_source(&mut self, index: usize, source: Source) {
        self.vector.sources[self.position(index)] = source;
    }
}

/// The modifiers that hold a bit for each source.
struct Selects {
    select: u32,
    select_high: Option<u32>,
    negate_low: u32,
    negate_high: u32,
}

impl Selects {
    fn take(syntax: &mut Syntax) -> Selects {
        Selects {
            select: syntax.bits("op_sel").unwrap_or(0),
            select_high: syntax.bits("op_sel_hi"),
            negate_low: syntax.bits("neg_lo").unwrap_or(0),
            negate_high: syntax.bits("neg_hi").unwrap_or(0),
        }
    }
}

fn bit(bits: u32, index: usize) -> bool {
    bits >> index & 1 != 0
}

fn plain(context: &Context, syntax: &mut Syntax, name: &str) -> Result<Vector, Unsupported> {
    let mut form = Form::find(context, name, syntax.flag("clamp"))?;
    let operation = form.vector.operation;
    let is_mixed = name.contains("_mix");
    let selects = Selects::take(syntax);
    if !is_mixed && (selects.select_high.is_some() || name.starts_with("v_dot") && selects.select & 3 != 0) {
        return Err("`op_sel` on a dot product's elements is not modelled".into());
    }

    let printed_target = operation.result.map(|_| syntax.operand()).transpose()?;
    // From gfx10 on, `v_cmpx` writes EXEC alone.
    if operation.has_flag && !(form.vector.writes_exec && context.is_from(Family::Gfx10)) {
        form.vector.flag_target = Some(scalar_target(syntax.term()?)?);
    }
    if let (Some(operand), Some(kind)) = (printed_target, operation.result) {
        // The bit after those of the sources selects the target's half.
        let is_upper =
            name.contains("_mixhi_") || !is_mixed && bit(selects.select, operation.sources.len().min(3));
        form.vector.target = Some(target(context, syntax, operand, kind, is_upper)?);
    }
    for index in 0..operation.sources.len() {
        let kind = form.kind(index);
        let source = match (kind, form.vector.target) {
            (Kind::Lane, _) => Source::plain(Place::LaneNumber, kind),
            (Kind::Immediate, _) => {
                let bits = syntax.number("bitop3").unwrap_or(selects.negate_low.into());
                Source::plain(Place::Constant(bits as u64), kind)
            }
            _ if syntax.operand_count() > 0 => printed_source(context, syntax, &selects, index, kind, name)?,
            (Kind::Flag, _) => Source::plain(Place::Mask(register::VCC), kind),
            // An accumulating instruction reads its target.
            (_, Some(Target { register, field, .. })) => {
                Source { field, ..Source::plain(Place::Vector(register), kind) }
            }
            (_, None) => return Err("an operand is missing".into()),
        };
        form.set_source(index, source);
    }
    form.vector.dpp = Dpp::decode(syntax, form.position(0), &form.vector.sources)?.map(Box::new);
    let factor = syntax.number("mul").unwrap_or(1) as f32;
    form.vector.scale = factor / syntax.number("div").unwrap_or(1) as f32;
    Ok(form.vector)
}

fn target(
    context: &Context,
    syntax: &mut Syntax,
    operand: Operand,
    kind: Kind,
    is_upper: bool,
) -> Result<Target, Unsupported> {
    let register = context.vector_register(operand.term, 1 + usize::from(kind.is_wide()))?;
    if let Some(selector) = syntax.modifier("dst_sel") {
        let unused = syntax.modifier("dst_unused");
        let field = Field::selected(selector, unused == Some("UNUSED_SEXT"))?;
        return Ok(Target { register, field, preserves: unused == Some("UNUSED_PRESERVE") });
    }
    if !kind.is_narrow() && operand.upper_half.is_none() {
        return Ok(Target { register, field: Field::WORD, preserves: false });
    }
    // On gfx9, the 16-bit instructions that gfx8 already had clear the upper half. Those that have
    // `op_sel` keep it, as all do from gfx10 on.
    let name = syntax.mnemonic;
    let is_older = ["_legacy_", "_madak_", "_madmk_"].iter().any(|word| name.contains(word));
    let has_op_sel = syntax.operand_count() == 3 && !is_older || matches!(name, "v_add_i16" | "v_sub_i16");
    let field = Field::half(is_upper || operand.upper_half == Some(true));
    Ok(Target { register, field, preserves: has_op_sel || context.is_from(Family::Gfx10) })
}

fn printed_source(
    context: &Context,
    syntax: &mut Syntax,
    selects: &Selects,
    index: usize,
    kind: Kind,
    name: &str,
) -> Result<Source, Unsupported> {
    let operand = syntax.operand()?;
    let is_upper = bit(selects.select, index);
    if name.contains("_mix") {
        if !bit(selects.select_high.unwrap_or(0), index) {
            return Source::decode(context, operand, kind);
        }
        let half = Source::decode(context, operand, Kind::F16)?;
        return Ok(Source { kind, field: Field::half(is_upper), is_widened: true, ..half });
    }
    let mut source = Source::decode(context, operand, kind)?;
    if let Some(selector) = syntax.modifier(["src0_sel", "src1_sel", "", ""][index]) {
        source.field = Field::selected(selector, operand.sign_extended)?;
    } else if is_upper {
        source.field = Field::half(true);
    }
    // In the dot products of integers, these bits say which sources are signed.
    if name.starts_with("v_dot2_f32") {
        let (low, high) =
            (u32::from(bit(selects.negate_low, index)), u32::from(bit(selects.negate_high, index)));
        (source.flipped, source.cleared) =
            if kind == Kind::Packed { (low << 15 | high << 31, 0) } else { (low << 31, high << 31) };
    } else if selects.negate_low | selects.negate_high != 0 && !name.contains("_iu") {
        return Err("`neg_lo` and `neg_hi` are not modelled here".into());
    }
    Ok(source)
}

/// The lower or upper element of a packed operand: half a register, or one of two.
fn element(
    context: &Context,
    mut operand: Operand,
    kind: Kind,
    is_upper: bool,
) -> Result<Source, Unsupported> {
    if kind.is_narrow() {
        operand.upper_half = Some(is_upper);
    } else if is_upper {
        match &mut operand.term {
            Term::Vector { first, .. } | Term::Accumulator { first, .. } | Term::Scalar(first) => *first += 1,
            Term::Integer(value) => *value >>= 32,
            constant => *constant = Term::Integer(0),
        }
    }
    Source::decode(context, operand, kind)
}

fn element_target(context: &Context, term: Term, kind: Kind, is_upper: bool) -> Result<Target, Unsupported> {
    Ok(if kind.is_narrow() {
        Target { register: context.vector_register(term, 1)?, field: Field::half(is_upper), preserves: true }
    } else {
        let register = context.vector_register(term, 2)? + usize::from(is_upper);
        Target { register, field: Field::WORD, preserves: false }
    })
}

fn packed(context: &Context, syntax: &mut Syntax) -> Result<[Vector; 2], Unsupported> {
    let (name, clamps, selects) =
        (syntax.mnemonic.replace("v_pk_", "v_"), syntax.flag("clamp"), Selects::take(syntax));
    let target = syntax.operand()?;
    let operands = (0..syntax.operand_count()).map(|_| syntax.operand()).collect::<Result<Vec<_>, _>>()?;
    let half = |is_upper, select, negate| -> Result<Vector, Unsupported> {
        let mut form = Form::find(context, &name, clamps)?;
        let kind = form.vector.operation.result.ok_or_else(not_modelled)?;
        form.vector.target = Some(element_target(context, target.term, kind, is_upper)?);
        for index in 0..form.vector.operation.sources.len() {
            let operand = Operand { negated: bit(negate, index), ..*operands.get(index).unwrap_or(&target) };
            form.set_source(index, element(context, operand, form.kind(index), bit(select, index))?);
        }
        Ok(form.vector)
    };
    let upper_select = selects.select_high.unwrap_or(!0);
    Ok([half(false, selects.select, selects.negate_low)?, half(true, upper_select, selects.negate_high)?])
}

fn copy(context: &Context, source: Source, target: Target) -> Result<Vector, Unsupported> {
    let mut form = Form::find(context, "v_mov_b32", false)?;
    form.set_source(0, source);
    Ok(Vector { target: Some(target), ..form.vector })
}

/// Each word of the result is one word of the source of the same position.
fn packed_move(context: &Context, syntax: &mut Syntax) -> Result<[Vector; 2], Unsupported> {
    let (target, selects) = (syntax.term()?, Selects::take(syntax));
    let mut word = |index| {
        let source = element(context, syntax.operand()?, Kind::Bits32, bit(selects.select, index))?;
        copy(context, source, element_target(context, target, Kind::Bits32, index == 1)?)
    };
    Ok([word(0)?, word(1)?])
}

fn swap(context: &Context, syntax: &mut Syntax) -> Result<[Vector; 2], Unsupported> {
    let (first, second) = (syntax.operand()?, syntax.operand()?);
    let one_way = |from: Operand, to: Operand| {
        let field = to.upper_half.map_or(Field::WORD, Field::half);
        let target = Target { register: context.vector_register(to.term, 1)?, field, preserves: true };
        copy(context, Source::decode(context, from, Kind::Bits32)?, target)
    };
    Ok([one_way(first, second)?, one_way(second, first)?])
}
