//! What a run borrows from its model, and hands back for the next.

use std::collections::BTreeMap;

use wavefuse_ir::program::BufferId;

use super::replay::Replays;
use crate::device::{Device, Resource};
use crate::error::Result;
use crate::memory::{Placer, SmallTensors, Staging};

/// A stream and device memory that serve one run at a time, and grow to fit the largest.
pub struct Workspace {
    /// The copy of an input or output, or for `None` the arena, with its size.
    pub memory: BTreeMap<Option<BufferId>, (Resource, u64)>,
    pub staging: Staging,
    pub small_tensors: SmallTensors,
    pub replays: Replays,
    pub stream: Resource,
}

impl Workspace {
    pub fn new(device: &dyn Device) -> Result<Self> {
        let (memory, staging, small_tensors, replays) = Default::default();
        Ok(Self { memory, staging, small_tensors, replays, stream: device.create_stream()? })
    }

    pub fn reserve(&mut self, placer: &Placer, owner: Option<BufferId>, bytes: u64) -> Result<u64> {
        // The old memory goes first, since both may not fit.
        let kept = self.memory.remove(&owner).filter(|&(_, size)| size >= bytes);
        let memory = kept.map_or_else(|| placer.allocate(bytes).map(|memory| (memory, bytes)), Ok)?;
        Ok(self.memory.entry(owner).or_insert(memory).0.handle)
    }
}
