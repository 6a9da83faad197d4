//! Plans the memory of a list of steps: how long each buffer lives, and where it lies in the arena.
//!
//! ```text
//! 0                  a multiple of 256                                      arena_bytes
//! │ flag │ flag │ .. │ temporaries and libraries' workspaces, packed by lifetime │
//! ```
//!
//! It needs no device, so `inspect` shows the very plan that a run makes.

use std::collections::BTreeMap;

use wavefuse_ir::Bindings;
use wavefuse_ir::program::{BufferId, Executable, Role};

use super::sizes::{buffer_bytes, default_launches};
use crate::error::{Result, RuntimeError};
use crate::memory::arena::{self, Lifetime};

/// The distance between fault flags, which are aligned as any buffer is.
pub(crate) const FLAG_STRIDE: usize = 16;

/// The memory of a run at one set of sizes.
#[derive(Default)]
pub struct BufferPlan {
    /// The buffers that the steps use, less the empty ones.
    pub lifetimes: BTreeMap<BufferId, Lifetime>,
    /// The message of each flag, in the order in which they lie.
    pub faults: Vec<String>,
    /// The number of the first step from which on none can raise a flag.
    pub first_after_faults: usize,
    /// Each temporary that scatters update in place, and the last of their results, whose memory it has.
    pub updated: BTreeMap<BufferId, BufferId>,
    /// Where flags and other temporaries lie in the arena.
    pub offsets: Vec<(BufferId, u64)>,
    /// Where the workspace of each step that has one lies in the arena, by the step's number.
    pub workspace_offsets: BTreeMap<usize, u64>,
    /// The size of the arena.
    pub arena_bytes: u64,
}

impl BufferPlan {
    /// The plan when each step takes its default route. `bindings` has every symbol.
    pub fn of_default_routes(executable: &Executable, bindings: &Bindings) -> Result<Self> {
        let launches = default_launches(executable, bindings)?.into_iter();
        let launches = launches.map(|launch| (launch.reads.iter().chain(&launch.writes).copied(), 0));
        Self::new(executable, bindings, launches)
    }

    /// `steps` has the buffers of each step, and the size of its workspace.
    pub(super) fn new(
        executable: &Executable,
        bindings: &Bindings,
        steps: impl Iterator<Item = (impl Iterator<Item = BufferId>, u64)>,
    ) -> Result<Self> {
        let (mut plan, mut workspaces) = (Self::default(), Vec::new());
        for (step, (buffers, workspace_bytes)) in steps.enumerate() {
            let lifetime = |bytes| Lifetime { bytes, first: step, last: step };
            for id in buffers {
                let bytes = buffer_bytes(&executable.buffers[id.0], bindings);
                if bytes > 0 {
                    plan.lifetimes.entry(id).or_insert(lifetime(bytes)).last = step;
                }
            }
            if workspace_bytes > 0 {
                workspaces.push(lifetime(workspace_bytes));
            }
        }

        plan.join_updated(executable);

        let (mut temporaries, mut packed) = (Vec::new(), Vec::new());
        for (&id, &lifetime) in &plan.lifetimes {
            match &executable.buffers[id.0].role {
                Role::Fault(message) => {
                    plan.offsets.push((id, (plan.faults.len() * FLAG_STRIDE) as u64));
                    plan.faults.push(message.clone());
                    plan.first_after_faults = plan.first_after_faults.max(lifetime.last + 1);
                }
                Role::Temporary if !plan.updated.contains_key(&id) => {
                    temporaries.push(id);
                    packed.push(lifetime);
                }
                _ => {}
            }
        }
        packed.extend(&workspaces);
        let start = ((plan.faults.len() * FLAG_STRIDE) as u64).next_multiple_of(arena::ALIGNMENT);
        let (offsets, bytes) =
            arena::pack(&packed)
                .filter(|(_, bytes)| bytes.checked_add(start).is_some())
                .ok_or(RuntimeError::OutOfMemory { requested_bytes: u64::MAX, free_bytes: None })?;
        let mut offsets = offsets.into_iter().map(|offset| start + offset);
        plan.offsets.extend(temporaries.into_iter().zip(&mut offsets));
        plan.workspace_offsets.extend(workspaces.iter().map(|workspace| workspace.first).zip(offsets));
        plan.arena_bytes = start + bytes;
        Ok(plan)
    }

    /// Lets the result of each chain of scatters live from the start of the temporary that the first one updates.
    fn join_updated(&mut self, Executable { updates, buffers, .. }: &Executable) {
        for update in updates.iter().rev().filter(|update| update.is_of_temporary(buffers)) {
            let last = *self.updated.get(&update.output).unwrap_or(&update.output);
            self.updated.insert(update.input, last);
            if let Some(&old) = self.lifetimes.get(&update.input) {
                // A scatter of no updates has no step, so none may name its result.
                let new = self.lifetimes.entry(last).or_insert(old);
                (new.first, new.last) = (new.first.min(old.first), new.last.max(old.last));
            }
        }
    }
}
