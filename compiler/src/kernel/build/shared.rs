//! Places a kernel's arrays in shared memory, where a later one may take the place of an earlier one.

use wavefuse_ir::DType;

use super::KernelBuilder;
use crate::kernel::{Memory, SharedArray};

impl KernelBuilder {
    /// Declares an array in shared memory.
    pub fn shared(&mut self, dtype: DType, length: usize) -> Memory {
        self.kernel.shared.push(SharedArray { dtype, length, start_bytes: self.shared_end });
        self.shared_end += (length * dtype.bytes()).next_multiple_of(16);
        Memory::Shared(self.kernel.shared.len() - 1)
    }

    /// An array in the place of one that is at least as large, and that no lane uses any more.
    pub fn shared_over(&mut self, old: Memory, dtype: DType, length: usize) -> Memory {
        let Memory::Shared(old) = old else { unreachable!("only shared arrays have a place") };
        let start_bytes = self.kernel.shared[old].start_bytes;
        self.kernel.shared.push(SharedArray { dtype, length, start_bytes });
        Memory::Shared(self.kernel.shared.len() - 1)
    }

    /// The shared memory that further arrays can have.
    pub fn spare_shared_bytes(&self) -> usize {
        (self.target.shared_bytes as usize).saturating_sub(self.shared_end)
    }

    /// Lets later arrays take the place of those so far, with no barrier. No lane that uses a later one may have
    /// used an earlier one.
    pub fn forget_shared(&mut self) {
        self.shared_end = 0;
    }

    /// Waits until the workgroup is done with its shared arrays, whose place later ones then take. Gives
    /// the bytes that those can have at no further cost.
    pub fn release_shared(&mut self) -> usize {
        self.barrier();
        self.shared_end = 0;
        self.kernel.shared_bytes()
    }
}
