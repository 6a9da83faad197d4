//! Runs a launch.

use std::sync::Arc;

use crate::code_object::Kernel;
use crate::memory::AddressSpace;
use crate::{Cause, Counters, Fault};

pub struct Launch {
    pub kernel: Arc<Kernel>,
    /// Workgroups along each axis.
    pub grid: [u32; 3],
    /// Lanes of a workgroup along each axis.
    pub workgroup: [u32; 3],
    /// Static and dynamic shared memory together.
    pub shared_bytes: u32,
    pub arguments: Vec<u8>,
}

impl Launch {
    pub fn run(&self, _memory: &AddressSpace, _instruction_limit: u64) -> (Counters, Option<Fault>) {
        let fault = Fault {
            kernel: self.kernel.metadata.name.clone(),
            instruction: String::new(),
            offset_bytes: 0,
            workgroup: [0; 3],
            wave: 0,
            lane: 0,
            cause: Cause::UnknownInstruction { reason: "no instruction is modelled yet".into() },
        };
        (Counters::default(), Some(fault))
    }
}
