//! DPP: an arithmetic instruction takes its first source from another lane (Vega, 13.3.9; RDNA 3.5, 7.7).

use super::operand::{Place, Source};
use crate::simd::{MAX_LANES, Row};
use crate::syntax::{Syntax, Unsupported};
use crate::wave::Wave;

/// For each lane the one that it reads, unless that is out of range.
type Pattern = [Option<u8>; MAX_LANES];

pub struct Dpp {
    /// Which of the operation's sources is affected, and its register.
    pub position: usize,
    register: usize,
    pattern: Pattern,
    /// The lanes that the row and bank masks leave enabled.
    enabled: u64,
    /// Whether a lane without a source reads zero. Otherwise it is not written.
    reads_zero: bool,
    reads_inactive: bool,
}

/// A control's name, and the lane that `lane` reads for the control's argument. A row has 16 lanes.
type Control = (&'static str, fn(lane: usize, argument: usize) -> Option<usize>);

const CONTROLS: [Control; 13] = [
    ("row_shl", |lane, count| (lane % 16 + count < 16).then_some(lane + count)),
    ("row_shr", |lane, count| (lane % 16 >= count).then(|| lane - count)),
    ("row_ror", |lane, count| Some(lane & !15 | lane.wrapping_sub(count) & 15)),
    ("row_mirror", |lane, _| Some(lane ^ 15)),
    ("row_half_mirror", |lane, _| Some(lane ^ 7)),
    ("row_xmask", |lane, mask| Some(lane ^ mask)),
    ("row_share", |lane, source| Some(lane & !15 | source)),
    ("row_newbcast", |lane, source| Some(lane & !15 | source)),
    ("row_bcast", |lane, last| (lane & !last).checked_sub(1)),
    ("wave_shl", |lane, _| (lane < 63).then_some(lane + 1)),
    ("wave_shr", |lane, _| lane.checked_sub(1)),
    ("wave_rol", |lane, _| Some(lane + 1)),
    ("wave_ror", |lane, _| Some(lane + 63)),
];

fn pattern(source: impl Fn(usize) -> Option<usize>) -> Pattern {
    std::array::from_fn(|lane| source(lane).map(|source| (source % MAX_LANES) as u8))
}

impl Dpp {
    pub fn decode(
        syntax: &mut Syntax,
        position: usize,
        sources: &[Source],
    ) -> Result<Option<Dpp>, Unsupported> {
        let octet = syntax.list("dpp8");
        let reads_zero = syntax.flag("bound_ctrl") || octet.is_some();
        let pattern = match octet.or_else(|| syntax.list("quad_perm")) {
            Some(picks) => Some(pattern(|lane| Some(lane - lane % picks.len() + picks[lane % picks.len()]))),
            None => CONTROLS.iter().find_map(|(name, source)| {
                let argument = syntax.modifier(name)?.parse().unwrap_or(0);
                Some(pattern(|lane| source(lane, argument)))
            }),
        };
        let Some(pattern) = pattern else { return Ok(None) };
        let Place::Vector(register) = sources[position].place else {
            return Err("DPP needs a vector register".into());
        };
        let [rows, banks] = ["row_mask", "bank_mask"].map(|name| syntax.number(name).unwrap_or(15) as u64);
        let enabled =
            (0..MAX_LANES).map(|lane| (rows >> (lane / 16) & banks >> (lane / 4 % 4) & 1) << lane).sum();
        Ok(Some(Dpp { position, register, pattern, enabled, reads_zero, reads_inactive: syntax.flag("fi") }))
    }

    /// Stages the source's words, and returns the lanes that are to be written.
    #[inline(never)]
    pub fn fetch(&self, source: &Source, wave: &Wave, staged: &mut [Row; 2]) -> u64 {
        let (exec, top) = (wave.exec(), usize::from(source.kind.is_wide()));
        let readable = if self.reads_inactive { !0 } else { exec };
        let mut written = exec & self.enabled;
        for (lane, from) in self.pattern[..wave.width.lanes()].iter().enumerate() {
            let from = from.map(usize::from).filter(|from| readable >> from & 1 != 0);
            for word in [0, top] {
                staged[word][lane] = from.map_or(0, |from| wave.vectors[self.register + word][from]);
            }
            if from.is_none() && !self.reads_zero {
                written &= !(1 << lane);
            }
        }
        if source.is_modified() {
            source.modify_row(&staged[top].clone(), &mut staged[top], wave.width.lanes());
        }
        written
    }
}
