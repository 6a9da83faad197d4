//! HIP's functions for host memory.

use std::ops::Range;
use std::sync::Arc;

use super::{Context, api, call};
use crate::device::{Access, HostMemory, Resource, insist};
use crate::error::{Result, RuntimeError};

impl HostMemory for Context {
    unsafe fn register(&self, pages: Range<usize>, _access: Access) -> Result<Access> {
        // Coarse grain lets the GPU cache what it reads. What it writes shows after the wait that ends a run.
        let flags = api::REGISTER_MAPPED | api::REGISTER_COARSE;
        // SAFETY: the caller's promise.
        unsafe { call!(self, hipHostRegister(pages.start as u64, pages.len(), flags))? };
        Ok(Access::Write)
    }

    unsafe fn unregister(&self, start: usize) -> Result<()> {
        // SAFETY: the caller's promise; a call that fails leaves the registration as it was.
        insist(|| unsafe { call!(self, hipHostUnregister(start as u64)) })
    }

    fn device_address(&self, host: usize) -> Option<u64> {
        let mut address = 0;
        self.activate().ok()?;
        // SAFETY: it takes any address, and fills the local. A refusal is an answer, and must not linger.
        unsafe {
            if (self.api.hipHostGetDevicePointer)(&mut address, host as u64, 0) != 0 {
                (self.api.hipGetLastError)();
                return None;
            }
        }
        Some(address)
    }

    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Resource> {
        let mut address = 0;
        self.activate()?;
        // SAFETY: HIP fills the local.
        let status = self.beside_captures(|| unsafe {
            (self.api.hipHostMalloc)(&mut address, bytes, api::HOST_MALLOC_COARSE)
        });
        match self.check("hipHostMalloc", status) {
            Err(_) if status == api::OUT_OF_MEMORY => {
                Err(RuntimeError::OutOfMemory { requested_bytes: bytes as u64, free_bytes: None })
            }
            checked => checked.map(|()| self.own(address, self.api.hipHostFree, Vec::new())),
        }
    }
}
