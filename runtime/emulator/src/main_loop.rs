//! A kernel's code in, the issue cycles of one trip through its main loop out. The kernel is not run, so this also
//! serves for a library's kernels, whose arguments only the library knows.

use crate::IssueCycles;
use crate::instructions::{Control, Instruction, Program};

/// The main loop is the one with the most matrix cycles, of the loops that have some and hold no other such loop.
/// Every instruction between a backward branch and its target counts once.
pub fn issue_cycles(program: &Program) -> Option<IssueCycles> {
    let mut loops: Vec<(usize, IssueCycles)> = Vec::new();
    for (end, instruction) in program.instructions.iter().enumerate() {
        let &Instruction::Control(Control::Branch { target: Some(start), .. }) = instruction else {
            continue;
        };
        let holds_another = loops.iter().any(|&(earlier_start, _)| start <= earlier_start);
        if start > end || holds_another {
            continue;
        }
        let mut cycles = IssueCycles::default();
        for &issue in &program.issues[start..=end] {
            cycles.add(issue, 1);
        }
        if cycles.matrix > 0 {
            loops.push((start, cycles));
        }
    }
    loops.into_iter().map(|(_, cycles)| cycles).max_by_key(|cycles| cycles.matrix)
}
