//! The memory operations that a wave has in flight, by which a missing `s_waitcnt` is found.
//!
//! The emulator finishes each load at once, but a chip only promises its result once a wait has covered it.
//! So until then, the registers that it fills must not be used.

use std::collections::VecDeque;
use std::ops::Range;

use crate::Cause;
use crate::chip::Family;
use crate::instructions::{Footprint, HALF_REGISTERS, Program, Traffic};

#[derive(Clone)]
pub struct InFlight {
    /// The position of its instruction in the program.
    pub position: usize,
    /// The wave's count of issue cycles once it was issued.
    pub issued_at: u64,
    registers: Range<usize>,
}

#[derive(Clone)]
pub struct Scoreboard {
    /// For each kind of traffic, the oldest first.
    queues: [VecDeque<InFlight>; 3],
    /// A full counter stalls the wave, so of more operations than this the oldest is done.
    capacities: [usize; 3],
    /// For each half of a register, how many loads in flight will fill it.
    awaited: Vec<u16>,
    loads: usize,
    /// The issue cycles of all that the wave has executed.
    pub clock: u64,
}

impl Scoreboard {
    pub fn new(family: Family) -> Scoreboard {
        let capacities = [63, if family >= Family::Gfx10 { 63 } else { 15 }, 63];
        Scoreboard {
            queues: Default::default(),
            capacities,
            awaited: vec![0; HALF_REGISTERS],
            loads: 0,
            clock: 0,
        }
    }

    pub fn start_wave(&mut self) {
        for queue in 0..self.queues.len() {
            self.retire(queue, 0, &mut |_| {});
        }
        self.clock = 0;
    }

    /// Checks and notes the instruction at a position. `on_wait` gets each load that it waits for.
    #[inline(always)]
    pub fn issue(
        &mut self,
        program: &Program,
        position: usize,
        mut on_wait: impl FnMut(&InFlight),
    ) -> Result<(), Cause> {
        let Footprint { used, starts, waits } = &program.footprints[position];
        if self.loads > 0 {
            for registers in used {
                if self.awaited[registers.clone()].iter().any(|&loads| loads > 0) {
                    return Err(self.blame(program, registers));
                }
            }
        }
        self.clock += u64::from(program.issues[position].cycles);
        if let Some((traffic, registers)) = starts {
            self.start(
                *traffic as usize,
                InFlight { position, issued_at: self.clock, registers: registers.clone() },
            );
        }
        for (queue, limit) in waits.iter().enumerate() {
            match *limit {
                // Scalar loads complete in any order, so a wait that leaves one in flight says nothing of any.
                Some(1..) if queue == Traffic::Scalar as usize => {}
                Some(limit) => self.retire(queue, limit, &mut on_wait),
                None => {}
            }
        }
        Ok(())
    }

    fn start(&mut self, queue: usize, operation: InFlight) {
        for loads in &mut self.awaited[operation.registers.clone()] {
            *loads += 1;
        }
        self.loads += usize::from(!operation.registers.is_empty());
        self.queues[queue].push_back(operation);
        self.retire(queue, self.capacities[queue], &mut |_| {});
    }

    fn retire(&mut self, queue: usize, kept: usize, on_load: &mut dyn FnMut(&InFlight)) {
        let done = self.queues[queue].len().saturating_sub(kept);
        for load in self.queues[queue].drain(..done).filter(|operation| !operation.registers.is_empty()) {
            for loads in &mut self.awaited[load.registers.clone()] {
                *loads -= 1;
            }
            self.loads -= 1;
            on_load(&load);
        }
    }

    #[cold]
    fn blame(&self, program: &Program, used: &Range<usize>) -> Cause {
        let fills = |load: &&InFlight| load.registers.start < used.end && used.start < load.registers.end;
        let load = self.queues.iter().flatten().find(fills).expect("an awaited register has its load");
        Cause::MissingWait { load: program.lines[load.position].text.clone() }
    }
}
