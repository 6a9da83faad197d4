//! What a GPU's driver offers for working on the host's memory. The page table in `memory` builds on it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::Resource;
use crate::error::Result;

/// One GPU's way to the host's memory.
pub struct HostAccess {
    pub(crate) driver: Arc<dyn HostMemory>,
    /// An address in the driver's library. The devices that have the same share their registrations.
    pub(crate) library: usize,
    /// Whether neighbouring registrations have been seen to lie apart on the device, as under
    /// `HSA_USE_SVM=0`. Each tensor then needs a single one.
    pub(crate) lies_apart: AtomicBool,
}

impl HostAccess {
    pub(crate) fn new(driver: Arc<dyn HostMemory>, library: usize) -> Self {
        Self { driver, library, lies_apart: AtomicBool::new(false) }
    }
}

/// What a device may do to host memory.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Access {
    /// Read it.
    Read,
    /// Read and write it.
    Write,
}

/// A driver's functions for host memory. A registration holds for all of the driver's devices.
pub trait HostMemory: Send + Sync {
    /// Registers whole pages for at least this access, and tells which it gave.
    ///
    /// # Safety
    /// The pages must be mapped.
    unsafe fn register(&self, pages: Range<usize>, access: Access) -> Result<Access>;

    /// Ends a registration.
    ///
    /// # Safety
    /// One of ours must start there, and no device may still use it.
    unsafe fn unregister(&self, start: usize) -> Result<()>;

    /// This device's address for a byte that anybody has registered.
    fn device_address(&self, host: usize) -> Option<u64>;

    /// Pinned, coarse-grained host memory. `bytes` is not 0.
    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Resource>;
}
