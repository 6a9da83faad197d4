//! What a device has executed. An instruction counts once for its wave, however many lanes are active.

use std::ops::AddAssign;

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Instructions by class, and memory traffic.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Counters {
            /// Every counter, under the name of its field.
            pub fn entries(&self) -> Vec<(&'static str, u64)> {
                vec![$((stringify!($name), self.$name)),*]
            }

            pub(crate) fn map(self, change: impl Fn(u64) -> u64) -> Counters {
                Counters { $($name: change(self.$name)),* }
            }
        }

        impl AddAssign for Counters {
            fn add_assign(&mut self, other: Self) {
                $(self.$name += other.$name;)*
            }
        }
    };
}

counters! {
    /// Scalar arithmetic.
    scalar_instructions,
    /// Vector arithmetic. A dual-issue pair is one instruction.
    vector_instructions,
    /// MFMA and WMMA.
    matrix_instructions,
    /// Scalar loads, kernel arguments included.
    scalar_memory_instructions,
    /// Vector loads, stores and atomics on global memory.
    global_memory_instructions,
    /// Instructions of the shared memory unit, its lane permutations included.
    shared_memory_instructions,
    /// Loads and stores of a lane's private memory, such as spills.
    scratch_instructions,
    /// Branches, barriers, waits and hints.
    control_instructions,
    /// Bytes that active lanes and scalar loads asked of global memory, without kernel arguments.
    global_bytes_read,
    /// Bytes that active lanes wrote to global memory.
    global_bytes_written,
    /// Cycles that shared memory instructions lose to bank conflicts, by a plain model of 32 banks.
    shared_bank_conflicts,
}

impl Counters {
    /// The instructions of all classes together.
    pub fn instructions(&self) -> u64 {
        self.entries()
            .iter()
            .filter(|(name, _)| name.ends_with("_instructions"))
            .map(|(_, count)| count)
            .sum()
    }
}
