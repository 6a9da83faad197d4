//! Arithmetic of the scalar unit: one value for the whole wave, and the condition code SCC.

use super::operand::{Place, Source};
use super::{Context, not_modelled, scalar_target};
use crate::operations::value::Kind;
use crate::operations::{MAX_SOURCES, Operation};
use crate::syntax::{Operand, Syntax, Term, Unsupported};
use crate::wave::{Wave, register};

/// The operations that set SCC if their result is not zero, and clear it otherwise.
const TEST_RESULT: [&str; 19] = [
    "and", "or", "xor", "nand", "nor", "xnor", "andn1", "andn2", "orn1", "orn2", "not", "lshl", "lshr",
    "ashr", "bfe", "abs", "absdiff", "bcnt0", "bcnt1",
];

pub struct Scalar {
    operation: Operation,
    sources: [Source; 3],
    target: usize,
    tests_result: bool,
    /// Where a `saveexec` keeps the old EXEC, which is its second source and its target.
    saved: Option<usize>,
}

impl Scalar {
    pub(super) fn decode(context: &Context, syntax: &mut Syntax) -> Result<Scalar, Unsupported> {
        let mnemonic = syntax.mnemonic;
        let stem = mnemonic.split('_').nth(1).unwrap_or("");
        // These take a 16-bit immediate, and are otherwise the instruction without the k.
        let has_immediate = matches!(stem, "movk" | "cmovk" | "addk" | "mulk" | "cmpk");
        let name = match stem {
            "movk" | "cmovk" => mnemonic.replace("k_i32", "_b32"),
            _ if has_immediate => mnemonic.replace("k_", "_"),
            _ => mnemonic.replace("_saveexec", ""),
        };
        let operation = Operation::named(&name).ok_or_else(not_modelled)?;
        let printed =
            if operation.result.is_some() { scalar_target(syntax.term()?)? } else { register::SINK };
        let saved = mnemonic.contains("_saveexec").then_some(printed);
        let target = if saved.is_some() { register::EXEC } else { printed };

        let mut sources = [Source::UNUSED; 3];
        for (source, &kind) in sources.iter_mut().zip(operation.sources) {
            *source = match syntax.operand_count() {
                0 if kind == Kind::Flag => Source::plain(Place::Scalar(register::SCC), kind),
                0 => Source::plain(Place::Scalar(target), kind),
                1 if has_immediate => {
                    let bits = syntax.integer()?;
                    let value =
                        if name.ends_with("u32") { (bits as u16).into() } else { (bits as i16).into() };
                    Source::scalar(context, Operand::from(Term::Integer(value)), kind)?
                }
                _ => Source::scalar(context, syntax.operand()?, kind)?,
            };
        }
        Ok(Scalar { operation, sources, target, tests_result: TEST_RESULT.contains(&stem), saved })
    }

    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave) {
        let mut values = [0; MAX_SOURCES];
        for (value, source) in values.iter_mut().zip(&self.sources) {
            *value = source.uniform(wave);
            if wave.mode.flushes_input(source.kind) {
                *value = source.kind.flush(*value);
            }
        }
        let (mut bits, flag) = self.operation.lane(&values);
        if let Some(kind) = self.operation.result {
            if wave.mode.flushes_output(kind) {
                bits = kind.flush(bits);
            }
            if let Some(saved) = self.saved {
                wave.set_scalar(saved, values[1], kind.is_wide());
            }
            wave.set_scalar(self.target, bits, kind.is_wide());
        }
        if self.operation.has_flag {
            wave.scalars[register::SCC] = flag.into();
        } else if self.tests_result {
            wave.scalars[register::SCC] = (bits != 0).into();
        }
    }
}
