//! Origins and the executables' notes. No result depends on them, so what cannot be read is left out.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use wavefuse_ir::Program;
use wavefuse_ir::origin::{Origin, Position};
use wavefuse_ir::program::{ExecutableNotes, FaultNote, GroupNote, LaunchNote};

use super::{Stored, restore, stored_struct};
use crate::schema::{self, Notes};

stored_struct!(ExecutableNotes { groups, faults });
stored_struct!(GroupNote { operations, types, nodes, launches });
stored_struct!(LaunchNote { kernel, buffers, part, bytes, flops });
stored_struct!(FaultNote { flag, nodes });

/// The values of [`schema::Position::kind`].
const LINE: u32 = 0;
const NODE: u32 = 1;
const UNNAMED_NODE: u32 = 2;

/// The notes of a program, short of its origins.
pub fn store_notes(program: &Program) -> Notes {
    Notes {
        release: env!("CARGO_PKG_VERSION").into(),
        executables: program.executables.iter().map(|executable| executable.notes.store()).collect(),
        origins: schema::Origins::default(),
    }
}

pub fn store_origins(program: &Program) -> schema::Origins {
    let (mut origins, mut names) = (Distinct::default(), Distinct::default());
    let of_nodes = Vec::from_iter(program.origins.0.iter().map(|origin| origins.number(origin.as_ref())));
    let requirements = program.signature.requirements.iter();
    let of_requirements =
        requirements.map(|requirement| origins.number(requirement.origin.0.as_ref())).collect();
    let distinct = origins.items.iter().map(|Origin { position, caller }| schema::Origin {
        position: store_position(position, &mut names),
        caller: caller.as_ref().map(|caller| store_position(caller, &mut names)),
    });
    let distinct = distinct.collect();
    let names = names.items.iter().map(ToString::to_string).collect();
    schema::Origins { names, distinct, of_nodes, of_requirements }
}

fn store_position<'a>(position: &'a Position, names: &mut Distinct<'a, Arc<str>>) -> schema::Position {
    let (kind, name, operator, line) = match position {
        Position::Line { file, line } => (LINE, file, None, *line),
        Position::Node { operator, name } => (NODE, name, Some(operator), 0),
        Position::UnnamedNode { operator, output } => (UNNAMED_NODE, output, Some(operator), 0),
    };
    schema::Position { kind, name: names.number(Some(name)), operator: names.number(operator), line }
}

/// Gives a program the notes that were stored with it.
pub fn restore_notes(Notes { executables, origins, .. }: Notes, program: &mut Program) {
    for (executable, notes) in program.executables.iter_mut().zip(executables) {
        executable.notes = restore(notes).unwrap_or_default();
    }
    let names = Vec::from_iter(origins.names.into_iter().map(Arc::<str>::from));
    let position = |stored: &schema::Position| {
        let (name, operator) = (numbered(&names, stored.name)?, numbered(&names, stored.operator));
        match stored.kind {
            LINE => Some(Position::Line { file: name, line: stored.line }),
            NODE => Some(Position::Node { operator: operator?, name }),
            UNNAMED_NODE => Some(Position::UnnamedNode { operator: operator?, output: name }),
            _ => None,
        }
    };
    let distinct = Vec::from_iter(origins.distinct.iter().map(|stored| {
        Some(Origin {
            position: position(&stored.position)?,
            caller: stored.caller.as_ref().and_then(position),
        })
    }));
    program.origins.0 =
        origins.of_nodes.iter().map(|&number| numbered(&distinct, number).flatten()).collect();
    for (requirement, number) in program.signature.requirements.iter_mut().zip(origins.of_requirements) {
        requirement.origin.0 = numbered(&distinct, number).flatten();
    }
}

/// Numbers items from 1, in the order in which they are first met. 0 stands for none.
struct Distinct<'a, T> {
    items: Vec<&'a T>,
    numbers: HashMap<&'a T, u32>,
}

impl<T> Default for Distinct<'_, T> {
    fn default() -> Self {
        Self { items: Vec::new(), numbers: HashMap::new() }
    }
}

impl<'a, T: Eq + Hash> Distinct<'a, T> {
    fn number(&mut self, item: Option<&'a T>) -> u32 {
        let Some(item) = item else { return 0 };
        *self.numbers.entry(item).or_insert_with(|| {
            self.items.push(item);
            self.items.len() as u32
        })
    }
}

/// The item to which [`Distinct`] gave this number.
fn numbered<T: Clone>(items: &[T], number: u32) -> Option<T> {
    items.get(number.checked_sub(1)? as usize).cloned()
}
