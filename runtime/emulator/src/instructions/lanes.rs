//! Instructions that only move words between lanes, or between a lane and a scalar register.

use super::operand::Source;
use super::{Context, scalar_target};
use crate::chip::Family;
use crate::operations::value::Kind;
use crate::simd::{Row, active};
use crate::syntax::{Syntax, Unsupported};
use crate::wave::Wave;

pub enum Lanes {
    /// Reads the given lane, or else the first active one.
    Read {
        target: usize,
        register: usize,
        lane: Option<Source>,
    },
    Write {
        register: usize,
        value: Source,
        lane: Source,
    },
    /// Each active lane reads one lane of `source`.
    Gather {
        target: usize,
        source: usize,
        pick: Pick,
        inactive: Inactive,
    },
    /// `ds_permute`: each active lane sends to one lane of its group. The others receive zero.
    Scatter {
        target: usize,
        source: usize,
        addresses: Addresses,
    },
    /// Exchanges the odd groups of lanes of `first` with the even groups of `second`.
    Swap {
        first: usize,
        second: usize,
        group: usize,
    },
}

/// A lane's number for each lane, in bytes and within groups of lanes.
#[derive(Clone, Copy)]
pub struct Addresses {
    register: usize,
    offset: u32,
    group: usize,
}

#[derive(Clone, Copy)]
pub enum Pick {
    Addressed(Addresses),
    Swizzle(u16),
    /// Four bits for each lane of a row, which pick in that row or the one `across` lanes away.
    Selectors {
        words: [Source; 2],
        across: usize,
    },
    /// The same from each lane's own register.
    Variable {
        register: usize,
        across: usize,
    },
    OtherHalf,
}

/// What reading an inactive lane gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inactive {
    Value,
    Zero,
    NoWrite,
}

impl Lanes {
    pub(super) fn decode(context: &Context, syntax: &mut Syntax) -> Result<Option<Lanes>, Unsupported> {
        let name = syntax.mnemonic;
        let vector = |syntax: &mut Syntax| context.vector_register(syntax.term()?, 1);
        let scalar = |syntax: &mut Syntax| Source::scalar(context, syntax.operand()?, Kind::Bits32);
        Ok(Some(match name {
            "v_readfirstlane_b32" | "v_readlane_b32" => Lanes::Read {
                target: scalar_target(syntax.term()?)?,
                register: vector(syntax)?,
                lane: (name == "v_readlane_b32").then(|| scalar(syntax)).transpose()?,
            },
            "v_writelane_b32" => {
                Lanes::Write { register: vector(syntax)?, value: scalar(syntax)?, lane: scalar(syntax)? }
            }
            "v_permlane16_swap_b32" => {
                Lanes::Swap { first: vector(syntax)?, second: vector(syntax)?, group: 16 }
            }
            "v_permlane32_swap_b32" => {
                Lanes::Swap { first: vector(syntax)?, second: vector(syntax)?, group: 32 }
            }
            "v_permlane64_b32" if context.width.lanes() == 64 => {
                let (target, source) = (vector(syntax)?, vector(syntax)?);
                Lanes::Gather { target, source, pick: Pick::OtherHalf, inactive: Inactive::Value }
            }
            "v_permlane16_b32" | "v_permlanex16_b32" | "v_permlane16_var_b32" | "v_permlanex16_var_b32" => {
                let (target, source, across) =
                    (vector(syntax)?, vector(syntax)?, 16 * usize::from(name.contains('x')));
                let pick = match name.contains("_var") {
                    true => Pick::Variable { register: vector(syntax)?, across },
                    false => Pick::Selectors { words: [scalar(syntax)?, scalar(syntax)?], across },
                };
                // The two bits of `op_sel` are DPP's `fi` and `bound_ctrl`.
                let choices = [Inactive::NoWrite, Inactive::Value, Inactive::Zero, Inactive::Value];
                Lanes::Gather {
                    target,
                    source,
                    pick,
                    inactive: choices[syntax.bits("op_sel").unwrap_or(0) as usize & 3],
                }
            }
            "ds_swizzle_b32" => {
                // LLVM prints the pattern as one of several macros. Its bits are simpler.
                syntax.modifier("offset");
                let pick = Pick::Swizzle(context.line.word as u16);
                if context.line.word as u16 >= 0xc000 {
                    return Err("the rotating and FFT swizzles are not modelled".into());
                }
                Lanes::Gather {
                    target: vector(syntax)?,
                    source: vector(syntax)?,
                    pick,
                    inactive: Inactive::Zero,
                }
            }
            "ds_bpermute_b32" | "ds_bpermute_fi_b32" | "ds_permute_b32" => {
                let (target, register, source) = (vector(syntax)?, vector(syntax)?, vector(syntax)?);
                // gfx10 and gfx11 permute each half of a wave of 64 on its own.
                let is_halved = matches!(context.chip.family, Family::Gfx10 | Family::Gfx11);
                let group = if is_halved { 32 } else { context.width.lanes() };
                let addresses =
                    Addresses { register, offset: syntax.number("offset").unwrap_or(0) as u32, group };
                let inactive = if name.contains("_fi_") { Inactive::Value } else { Inactive::Zero };
                match name {
                    "ds_permute_b32" => Lanes::Scatter { target, source, addresses },
                    _ => Lanes::Gather { target, source, pick: Pick::Addressed(addresses), inactive },
                }
            }
            _ => return Ok(None),
        }))
    }

    /// Whether the shared memory unit does the work.
    pub fn is_shared(&self) -> bool {
        matches!(
            self,
            Lanes::Scatter { .. } | Lanes::Gather { pick: Pick::Addressed(_) | Pick::Swizzle(_), .. }
        )
    }

    pub fn execute(&self, wave: &mut Wave) {
        let (exec, lanes) = (wave.exec(), wave.width.lanes());
        match *self {
            Lanes::Read { target, register, lane } => {
                let lane = lane.map_or(wave.first_active_lane(), |lane| lane.uniform(wave) as usize % lanes);
                wave.set_scalar(target, wave.vectors[register][lane].into(), false);
            }
            Lanes::Write { register, value, lane } => {
                let (value, lane) = (value.uniform(wave) as u32, lane.uniform(wave) as usize % lanes);
                wave.vectors[register][lane] = value;
            }
            Lanes::Gather { target, source, ref pick, inactive } => {
                let source = wave.vectors[source];
                for lane in active(exec) {
                    let from = pick.lane(wave, lane);
                    if exec >> from & 1 != 0 || inactive == Inactive::Value {
                        wave.vectors[target][lane] = source[from];
                    } else if inactive == Inactive::Zero {
                        wave.vectors[target][lane] = 0;
                    }
                }
            }
            Lanes::Scatter { target, source, addresses } => {
                let mut received = Row::ZERO;
                active(exec)
                    .for_each(|lane| received[addresses.lane(wave, lane)] = wave.vectors[source][lane]);
                wave.write(target, &received, exec, !0);
            }
            Lanes::Swap { first, second, group } => {
                let (odd, even) = (wave.vectors[first], wave.vectors[second]);
                for lane in active(exec) {
                    let (register, other) = if lane & group != 0 { (first, &even) } else { (second, &odd) };
                    wave.vectors[register][lane] = other[lane ^ group];
                }
            }
        }
    }
}

impl Addresses {
    fn lane(&self, wave: &Wave, lane: usize) -> usize {
        let number = wave.vectors[self.register][lane].wrapping_add(self.offset) as usize / 4;
        lane & !(self.group - 1) | number & (self.group - 1)
    }
}

impl Pick {
    /// The lane that `lane` reads.
    fn lane(&self, wave: &Wave, lane: usize) -> usize {
        match *self {
            Pick::Addressed(addresses) => addresses.lane(wave, lane),
            Pick::Swizzle(pattern @ 0x8000..) => lane & !3 | usize::from(pattern) >> (2 * (lane % 4)) & 3,
            Pick::Swizzle(pattern) => {
                let [and, or, xor] = [0, 5, 10].map(|shift| usize::from(pattern) >> shift & 31);
                lane & 32 | (lane & and | or) ^ xor
            }
            Pick::Selectors { ref words, across } => {
                (lane & !15 ^ across) | (words[lane / 8 % 2].uniform(wave) >> (4 * (lane % 8))) as usize & 15
            }
            Pick::Variable { register, across } => {
                (lane & !15 ^ across) | wave.vectors[register][lane] as usize & 15
            }
            Pick::OtherHalf => lane ^ 32,
        }
    }
}
