//! Estimates how many registers a kernel needs, so that a schedule can back off before it spills.

use super::{Instruction, Kernel, Statement, Value};

impl Kernel {
    /// The most 32-bit words that are live at once, if statements run in the order written. Constants are
    /// free, and a value from outside a loop counts only until its last use in the body.
    pub fn peak_live_words(&self) -> usize {
        let mut events = Vec::new();
        flatten(&self.body, &mut events);
        let words = |value: Value| self.type_of(value).bytes().div_ceil(4);
        let mut is_counted = vec![false; self.types.len()];
        for value in events.iter().filter_map(|(defined, _)| *defined) {
            is_counted[value.0] = true;
        }

        let (mut is_live, mut live, mut peak) = (vec![false; self.types.len()], 0, 0);
        // Going backwards, a value is live from its last use to its definition.
        for (defined, used) in events.into_iter().rev() {
            live -= defined.filter(|value| is_live[value.0]).map_or(0, words);
            for value in used.into_iter().filter(|value| is_counted[value.0]) {
                if !is_live[value.0] {
                    is_live[value.0] = true;
                    live += words(value);
                }
            }
            peak = peak.max(live);
        }
        peak
    }
}

/// Lists what each statement defines and uses.
fn flatten(block: &[Statement], events: &mut Vec<(Option<Value>, Vec<Value>)>) {
    for statement in block {
        match statement {
            Statement::Define(_, Instruction::Constant(_)) => {}
            Statement::Define(value, instruction) => events.push((Some(*value), instruction.operands())),
            Statement::Store(..)
            | Statement::Barrier
            | Statement::Boundary
            | Statement::Copy { .. }
            | Statement::AwaitCopies(_) => events.push((None, statement.operands())),
            Statement::If { body, merged, .. } => {
                flatten(body, events);
                events.extend(
                    merged.iter().map(|merged| (Some(merged.result), vec![merged.then, merged.otherwise])),
                );
            }
            Statement::Loop { body, carried, .. } => {
                events.extend(carried.iter().map(|carried| (Some(carried.current), vec![carried.initial])));
                flatten(body, events);
                events.extend(carried.iter().map(|carried| (Some(carried.result), vec![carried.next])));
            }
        }
    }
}
