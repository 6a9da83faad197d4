//! What one launch tells of how well its kernel suits the chip. These are counts under a plain model, not times.

use std::fmt;

use serde::Serialize;

use crate::Counters;
use crate::dispatch::Launch;
use crate::instructions::{Issue, Traffic, Unit};
use crate::occupancy::Occupancy;
use crate::sample::Sample;

/// The counts of one launch.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// The kernel's name.
    pub kernel: String,
    /// The workgroups of the grid.
    pub workgroups: u64,
    /// How many waves fit on a SIMD, and why no more.
    pub occupancy: Occupancy,
    /// For how long the waves, all together, keep each unit busy.
    pub issue_cycles: IssueCycles,
    /// The mean of [`Load::cycles_to_wait`] over all loads of global memory, if there are any.
    pub prefetch_cycles: Option<f64>,
    /// Each vector load of global or shared memory that was waited for.
    pub loads: Vec<Load>,
    /// The cycles that shared memory loses to bank conflicts.
    pub bank_conflict_cycles: u64,
    /// The cache lines that each vector access of global memory touches, summed.
    pub cache_lines: u64,
    /// The share of those lines' bytes that lanes asked for. It is above 1 where lanes ask for the same bytes.
    pub cache_line_use: Option<f64>,
}

/// Cycles at each unit's peak rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[repr(C)]
pub struct IssueCycles {
    /// Scalar arithmetic and loads, branches and waits.
    pub scalar: u64,
    /// Vector arithmetic.
    pub vector: u64,
    /// MFMA and WMMA.
    pub matrix: u64,
    /// Global and scratch memory.
    pub memory: u64,
    /// Shared memory, without its bank conflicts.
    pub shared: u64,
}

impl IssueCycles {
    pub(crate) fn add(&mut self, issue: Issue, executions: u64) {
        let unit = match issue.unit {
            Unit::Scalar => &mut self.scalar,
            Unit::Vector => &mut self.vector,
            Unit::Matrix => &mut self.matrix,
            Unit::Memory => &mut self.memory,
            Unit::Shared => &mut self.shared,
        };
        *unit += executions * u64::from(issue.cycles);
    }
}

/// One load instruction.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Load {
    /// As LLVM prints it.
    pub instruction: String,
    /// Its distance from the kernel's entry.
    pub offset_bytes: usize,
    /// How often a wave executed it.
    pub executions: u64,
    /// The mean of the issue cycles that its wave has between it and the wait for it: the latency that it hides.
    pub cycles_to_wait: f64,
}

#[derive(Clone, Copy, Default)]
pub struct InstructionTally {
    pub executions: u64,
    pub waits: u64,
    pub cycles_to_wait: u64,
}

/// What the host threads count while a launch is profiled.
#[derive(Default)]
pub struct Tally {
    pub instructions: Vec<InstructionTally>,
    pub lines: LineTally,
}

/// Counts the cache lines of each access.
#[derive(Default)]
pub struct LineTally {
    line_bytes: u64,
    /// Those of the access that is being executed.
    touched: Vec<u64>,
    lines: u64,
    asked_bytes: u64,
}

impl LineTally {
    pub fn touch(&mut self, address: u64, bytes: usize) {
        self.touched.extend(address / self.line_bytes..(address + bytes as u64).div_ceil(self.line_bytes));
        self.asked_bytes += bytes as u64;
    }

    pub fn end_access(&mut self) {
        self.touched.sort_unstable();
        self.touched.dedup();
        self.lines += self.touched.len() as u64;
        self.touched.clear();
    }
}

impl Tally {
    pub fn new(launch: &Launch) -> Tally {
        let instructions = vec![InstructionTally::default(); launch.kernel.program().instructions.len()];
        Tally {
            instructions,
            lines: LineTally { line_bytes: launch.kernel.chip.cache_line_bytes(), ..Default::default() },
        }
    }

    pub fn add(&mut self, other: &Tally) {
        for (sum, tally) in self.instructions.iter_mut().zip(&other.instructions) {
            sum.executions += tally.executions;
            sum.waits += tally.waits;
            sum.cycles_to_wait += tally.cycles_to_wait;
        }
        self.lines.lines += other.lines.lines;
        self.lines.asked_bytes += other.lines.asked_bytes;
    }

    pub fn into_profile(self, launch: &Launch, counters: &Counters, sample: Sample) -> Profile {
        let program = launch.kernel.program();
        let (mut cycles, mut loads, mut global) =
            (IssueCycles::default(), Vec::new(), InstructionTally::default());
        for (position, tally) in self.instructions.iter().enumerate() {
            let (line, executions) = (&program.lines[position], sample.scale(tally.executions));
            cycles.add(program.issues[position], executions);
            let traffic = program.footprints[position].starts.as_ref().map(|&(traffic, _)| traffic);
            if tally.waits == 0 || traffic == Some(Traffic::Scalar) {
                continue;
            }
            loads.push(Load {
                instruction: line.text.clone(),
                offset_bytes: line.offset,
                executions,
                cycles_to_wait: tally.cycles_to_wait as f64 / tally.waits as f64,
            });
            if traffic == Some(Traffic::Vector) {
                global.waits += tally.waits;
                global.cycles_to_wait += tally.cycles_to_wait;
            }
        }
        let ratio = |amount: u64, whole: u64| (whole > 0).then(|| amount as f64 / whole as f64);
        let LineTally { line_bytes, lines, asked_bytes, .. } = self.lines;
        Profile {
            kernel: launch.kernel.metadata.name.clone(),
            workgroups: launch.workgroups(),
            occupancy: Occupancy::of(launch),
            issue_cycles: cycles,
            prefetch_cycles: ratio(global.cycles_to_wait, global.waits),
            loads,
            bank_conflict_cycles: counters.shared_bank_conflicts,
            cache_lines: sample.scale(lines),
            cache_line_use: ratio(asked_bytes, lines * line_bytes),
        }
    }
}

/// All but the single loads, on one line.
impl fmt::Display for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Profile { kernel, workgroups, occupancy, bank_conflict_cycles, cache_lines, .. } = self;
        let Occupancy { waves_per_simd, limited_by, vector_registers, shared_bytes, scratch_bytes } =
            occupancy;
        let IssueCycles { scalar, vector, matrix, memory, shared } = self.issue_cycles;
        write!(
            formatter,
            "{kernel}: {workgroups} workgroups; {waves_per_simd} waves a SIMD, limited by {limited_by} \
             ({vector_registers} registers, {shared_bytes} B shared, {scratch_bytes} B scratch); issue cycles: \
             {scalar} scalar, {vector} vector, {matrix} matrix, {memory} memory, {shared} shared, \
             {bank_conflict_cycles} in bank conflicts; {:.0} cycles from a global load to its wait; \
             {cache_lines} cache lines, {:.0}% used",
            self.prefetch_cycles.unwrap_or(0.0),
            100.0 * self.cache_line_use.unwrap_or(0.0),
        )
    }
}
