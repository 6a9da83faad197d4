//! What an instruction means to the wait counters: the registers that it uses, the operation that it starts,
//! and the operations that it waits for (Vega, 4.4; RDNA 3.5, 5.6; RDNA 4, 5.7).

use std::ops::Range;

use super::Context;
use crate::chip::Family;
use crate::syntax::{Term, registers_in};

/// Registers are numbered with the vector ones first, and the scalar ones from here.
const FIRST_SCALAR: usize = 512;
const REGISTERS: usize = FIRST_SCALAR + 256;
/// A footprint counts in halves of registers, as a `d16` load fills one while the other is in use.
pub const HALF_REGISTERS: usize = 2 * REGISTERS;

/// A kind of memory operation. Those of the first two kinds complete in the order in which they were issued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Global and scratch memory.
    Vector,
    Shared,
    Scalar,
}

#[derive(Default)]
pub struct Footprint {
    /// The halves of the registers that it names, other than those that it loads.
    pub used: Vec<Range<usize>>,
    /// The operation that it starts, with the halves of registers that this will fill.
    pub starts: Option<(Traffic, Range<usize>)>,
    /// For each kind of traffic, how many operations it lets stay in flight.
    pub waits: [Option<usize>; 3],
}

impl Footprint {
    pub(super) fn of(context: &Context) -> Footprint {
        let text = &context.line.text;
        let (mnemonic, operands) = text.split_once(' ').unwrap_or((text, ""));
        if mnemonic.starts_with("s_wait") {
            return Footprint { waits: waits(mnemonic, operands), ..Footprint::default() };
        }
        let numbered = |(term, count): (Term, usize)| {
            let first = match term {
                Term::Vector { first, .. } => first,
                Term::Accumulator { first, .. } => context.first_accumulator + first,
                Term::Scalar(index) => FIRST_SCALAR + index,
                _ => return None,
            };
            Some(2 * first.min(REGISTERS)..2 * (first + count).min(REGISTERS))
        };
        let mut used: Vec<_> = registers_in(operands).filter_map(numbered).collect();
        let has = |words: &[&str]| words.iter().any(|word| mnemonic.contains(word));
        let returns_old_value =
            has(&["atomic"]) && ["glc", "sc0", "RETURN"].iter().any(|flag| operands.contains(flag));
        let has_result = has(&["load", "read", "_rtn", "permute", "swizzle"]) || returns_old_value;
        let traffic = match mnemonic.split('_').next() {
            Some("ds") => Some(Traffic::Shared),
            Some("s") if mnemonic.starts_with("s_load") => Some(Traffic::Scalar),
            // From gfx10 on stores have a counter of their own, on which no register depends.
            Some("global" | "buffer" | "flat" | "scratch") => {
                (has_result || !context.is_from(Family::Gfx10) || mnemonic == "global_inv")
                    .then_some(Traffic::Vector)
            }
            _ => None,
        };
        // A `d16` load fills only one half of its register, and a narrow store to shared memory reads only one. That is
        // the upper half if the mnemonic has `_hi`. Any other instruction counts as using whole registers.
        let is_narrow_shared_store = mnemonic.starts_with("ds_") && !has_result && has(&["_b16", "_b8"]);
        let half_used = match used.as_mut_slice() {
            [result, ..] if has_result && has(&["_d16"]) => Some(result),
            [.., data] if is_narrow_shared_store => Some(data),
            _ => None,
        };
        if let Some(register) = half_used {
            let half = (register.start + usize::from(has(&["_hi"]))).min(register.end);
            *register = half..(half + 1).min(register.end);
        }
        let starts = traffic
            .map(|traffic| (traffic, if has_result && !used.is_empty() { used.remove(0) } else { 0..0 }));
        Footprint { used, starts, waits: [None; 3] }
    }
}

/// The limits of an `s_wait` instruction, in the order of [`Traffic`].
fn waits(mnemonic: &str, operands: &str) -> [Option<usize>; 3] {
    let field = |name: &str| operands.split_once(name)?.1.split_once(')')?.0.parse().ok();
    let immediate = registers_in(operands).find_map(|(term, _)| match term {
        Term::Integer(value) | Term::Literal(value) => Some(value as usize),
        _ => None,
    });
    let [upper, lower] = [8, 0].map(|shift| immediate.map(|bits| bits >> shift & 63));
    // Up to gfx11, shared memory and scalar loads have one counter.
    match mnemonic {
        "s_waitcnt" => [field("vmcnt("), field("lgkmcnt("), field("lgkmcnt(")],
        "s_waitcnt_vmcnt" | "s_wait_loadcnt" => [immediate, None, None],
        "s_waitcnt_lgkmcnt" => [None, immediate, immediate],
        "s_wait_dscnt" => [None, immediate, None],
        "s_wait_kmcnt" => [None, None, immediate],
        "s_wait_loadcnt_dscnt" => [upper, lower, None],
        "s_wait_storecnt_dscnt" => [None, lower, None],
        "s_wait_idle" => [Some(0); 3],
        _ => [None; 3],
    }
}
