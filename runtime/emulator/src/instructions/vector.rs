//! Executes arithmetic of the vector unit: fetch the sources, compute all lanes, commit the active ones.

use super::dpp::Dpp;
use super::operand::{Field, Source};
use crate::operations::value::Kind;
use crate::operations::{MAX_SOURCES, Operation, Results, gather};
use crate::simd::Row;
use crate::wave::{Mode, Wave, register};

/// The vector register that takes a result.
#[derive(Clone, Copy)]
pub struct Target {
    pub register: usize,
    /// Where the result goes. If that is signed, the bits above it repeat its sign.
    pub field: Field,
    /// Whether the bits outside the field stay, or become zero.
    pub preserves: bool,
}

pub struct Vector {
    pub operation: Operation,
    pub sources: [Source; MAX_SOURCES],
    /// Takes one source from other lanes.
    pub dpp: Option<Box<Dpp>>,
    pub target: Option<Target>,
    /// The scalar register that takes the flag of each lane.
    pub flag_target: Option<usize>,
    pub writes_exec: bool,
    /// The output modifier: 1, or the factor of a float result.
    pub scale: f32,
    /// Whether a float result is held to the range from 0 to 1.
    pub clamps: bool,
}

/// Room for the values between registers and operation.
pub struct Workspace {
    staged: [[Row; 2]; MAX_SOURCES],
    adjusted: [[Row; 2]; MAX_SOURCES],
    results: [Results; 2],
}

impl Workspace {
    pub fn new() -> Workspace {
        let rows = [[Row::ZERO; 2]; MAX_SOURCES];
        Workspace { staged: rows, adjusted: rows, results: [Results::ZERO; 2] }
    }

    /// Executes one operation, or two that both read before either writes.
    #[inline(always)]
    pub fn execute(&mut self, operations: &[Vector], wave: &mut Wave) {
        let mut masks = [0; 2];
        for (slot, operation) in operations.iter().enumerate().take(2) {
            masks[slot] = operation.compute(wave, self, slot);
        }
        for (slot, operation) in operations.iter().enumerate().take(2) {
            operation.commit(wave, &mut self.results[slot], masks[slot]);
        }
    }
}

impl Vector {
    /// Fills one of the workspace's results, and returns the lanes that are to be written.
    #[inline(always)]
    fn compute(&self, wave: &Wave, workspace: &mut Workspace, slot: usize) -> u64 {
        let (mut mask, results) = (wave.exec(), &mut workspace.results[slot]);
        let may_flush = wave.mode.0 & Mode::DENORMALS != Mode::DENORMALS && !self.operation.keeps_denormals;
        let mut sources = [[&Row::ZERO; 2]; MAX_SOURCES];
        let places = sources.iter_mut().zip(&self.sources).zip(&mut workspace.staged);
        for (index, ((rows, source), staged)) in places.enumerate().take(self.operation.sources.len()) {
            *rows = match &self.dpp {
                Some(dpp) if index == dpp.position => {
                    mask = dpp.fetch(source, wave, staged);
                    [&staged[0], &staged[1]]
                }
                _ => source.rows(wave, staged),
            };
        }
        if may_flush {
            for ((rows, source), adjusted) in
                sources.iter_mut().zip(&self.sources).zip(&mut workspace.adjusted)
            {
                if wave.mode.flushes_input(source.kind) {
                    *adjusted = rows.map(|row| *row);
                    map_rows(adjusted, wave, |bits| source.kind.flush(bits));
                    *rows = [&adjusted[0], &adjusted[1]];
                }
            }
        }
        self.operation.rows(&sources, results, wave.width);
        if may_flush || self.clamps || self.scale != 1.0 {
            self.adjust(results, wave, may_flush);
        }
        mask
    }

    /// Applies the output modifier, the denormal mode and the clamp (RDNA 3.5, 7.2.3.1).
    #[inline(never)]
    fn adjust(&self, results: &mut Results, wave: &Wave, may_flush: bool) {
        let Some(kind) = self.operation.result.filter(|kind| kind.is_float()) else { return };
        if may_flush && wave.mode.flushes_output(kind) {
            if self.scale != 1.0 && wave.mode.0 & Mode::IEEE == 0 {
                // Adding zero turns -0 into +0, as the modifier does.
                map_rows(&mut results.words, wave, |bits| {
                    kind.map_float(bits, |a| a * f64::from(self.scale) + 0.0)
                });
            }
            map_rows(&mut results.words, wave, |bits| kind.flush(bits));
        }
        if self.clamps {
            let keeps_nan = wave.mode.0 & Mode::CLAMP_NAN == 0;
            let clamp = |a: f64| if a > 0.0 || a.is_nan() && keeps_nan { a.clamp(0.0, 1.0) } else { 0.0 };
            map_rows(&mut results.words, wave, |bits| kind.map_float(bits, clamp));
        }
    }

    #[inline(always)]
    fn commit(&self, wave: &mut Wave, results: &mut Results, mask: u64) {
        if let Some(Target { register, field, preserves }) = self.target {
            if field.bits != 32 {
                let lowest = Field { offset: 0, ..field };
                for word in &mut results.words[0][..wave.width.lanes()] {
                    *word = lowest.extract(*word) << field.offset;
                }
            }
            wave.write(register, &results.words[0], mask, if preserves { field.mask() } else { !0 });
            if self.operation.result.is_some_and(Kind::is_wide) {
                wave.write(register + 1, &results.words[1], mask, !0);
            }
        }
        if self.operation.has_flag {
            let flags = results.flags.compress(wave.width) & mask;
            if let Some(target) = self.flag_target {
                wave.set_mask(target, flags);
            }
            if self.writes_exec {
                wave.set_mask(register::EXEC, flags);
            }
        }
    }
}

#[inline(never)]
fn map_rows(rows: &mut [Row; 2], wave: &Wave, function: impl Fn(u64) -> u64) {
    for lane in 0..wave.width.lanes() {
        let bits = function(gather([&rows[0], &rows[1]], lane));
        (rows[0][lane], rows[1][lane]) = (bits as u32, (bits >> 32) as u32);
    }
}
