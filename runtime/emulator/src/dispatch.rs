//! Runs a launch, with its workgroups spread over the host's cores.

use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;

use crate::code_object::Kernel;
use crate::global::GlobalMemory;
use crate::memory::{AddressSpace, POISON};
use crate::profile::Tally;
use crate::races::{self, Race};
use crate::sample::Sample;
use crate::startup::Startup;
use crate::workgroup::Workgroup;
use crate::{Counters, Fault, Profile, Settings};

/// Where a kernel finds its dispatch packet and its arguments. No allocation can be at these addresses.
pub const PACKET_ADDRESS: u64 = 3 << 48;
pub const ARGUMENTS_ADDRESS: u64 = 4 << 48;
/// Where its code object is. Code for gfx12 extends the sign of a 48-bit program counter.
pub const IMAGE_ADDRESS: u64 = u64::MAX << 47;

#[derive(Clone)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    /// Workgroups along each axis.
    pub grid: [u32; 3],
    /// Lanes of a workgroup along each axis.
    pub workgroup: [u32; 3],
    /// Static and dynamic shared memory together.
    pub shared_bytes: u32,
    pub arguments: Vec<u8>,
    /// If its caller has told them: the sizes of the buffers whose addresses are its first arguments.
    pub buffer_bytes: Vec<u64>,
}

pub struct Outcome {
    pub counters: Counters,
    pub profile: Option<Profile>,
    pub fault: Option<Box<Fault>>,
}

impl Launch {
    pub fn workgroups(&self) -> u64 {
        self.grid.map(u64::from).iter().product()
    }

    /// Of several workgroups at fault, the first in the grid is reported, whatever the threads' timing.
    pub fn run(&self, allocations: &AddressSpace, settings: &Settings, is_profiled: bool) -> Outcome {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
        // LLVM may fetch the last arguments with a wider load than they need.
        let arguments = [&self.arguments[..], &[POISON; 64]].concat();
        let (packet, image) = (self.packet(), &self.kernel.image);
        let constants =
            [(ARGUMENTS_ADDRESS, &arguments[..]), (PACKET_ADDRESS, &packet[..]), (IMAGE_ADDRESS, &image[..])];
        let global = GlobalMemory { allocations, constants };
        let startup = Startup::new(self);

        let [x, y, _] = self.grid.map(u64::from);
        let (sample, next) = (Sample::of(self.workgroups(), settings.sampled_workgroups), AtomicU64::new(0));
        let (count, instruction_limit) = (sample.count, settings.instruction_limit);
        let work = || {
            let mut workgroup = Workgroup::new(self, &startup, &global, instruction_limit, is_profiled);
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let fault = numbers.take_while(|&number| number < count).find_map(|number| {
                let index = sample.index_in_grid(number);
                let position = [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32);
                Some((index, workgroup.run(position).err()?))
            });
            next.store(count, Ordering::Relaxed);
            (workgroup.finish(), fault)
        };
        // Threads of our own, because a work-stealing pool could hand this thread, which holds its
        // stream's lock, a task of the caller's that waits for that stream.
        let outcomes: Vec<_> = thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let workers: Vec<_> = (1..count.min(*CORES as u64)).filter_map(spawn).collect();
            let own = work();
            let join = |worker: thread::ScopedJoinHandle<_>| {
                worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            workers.into_iter().map(join).chain([own]).collect()
        });

        let (mut counters, mut tally) = (Counters::default(), is_profiled.then(|| Tally::new(self)));
        let (mut accesses, mut faults) = (Vec::new(), Vec::new());
        for (findings, fault) in outcomes {
            counters += findings.counters;
            if let (Some(sum), Some(own)) = (&mut tally, &findings.tally) {
                sum.add(own);
            }
            accesses.extend(findings.accesses);
            faults.extend(fault);
        }
        let first_fault = faults.into_iter().min_by_key(|&(index, _)| index).map(|(_, fault)| fault);
        let fault = first_fault.or_else(|| {
            let Race { workgroup, site, cause } = races::find(accesses)?;
            Some(Fault::at(
                &self.kernel,
                site.position as usize,
                workgroup,
                [site.wave, site.lane].map(u32::from),
                cause,
            ))
        });
        let counters = counters.map(|count| sample.scale(count));
        Outcome { counters, profile: tally.map(|tally| tally.into_profile(self, &counters, sample)), fault }
    }

    /// HSA's `hsa_kernel_dispatch_packet_t`.
    fn packet(&self) -> [u8; 64] {
        const KERNEL_DISPATCH_IN_THREE_DIMENSIONS: u32 = 3 << 16 | 2;
        let (size, grid) = (self.workgroup, self.grid);
        let words = [
            KERNEL_DISPATCH_IN_THREE_DIMENSIONS,
            size[0] | size[1] << 16,
            size[2],
            size[0] * grid[0],
            size[1] * grid[1],
            size[2] * grid[2],
            self.kernel.descriptor.scratch_bytes,
            self.shared_bytes,
        ];
        let mut packet = [0; 64];
        packet[..32].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        packet[40..48].copy_from_slice(&ARGUMENTS_ADDRESS.to_le_bytes());
        packet
    }
}
