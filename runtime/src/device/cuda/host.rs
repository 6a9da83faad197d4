//! The CUDA driver's functions for host memory.

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUresult};

use super::{Context, call, check};
use crate::device::{Access, HostMemory, Resource};
use crate::error::{Result, RuntimeError};

impl HostMemory for Context {
    unsafe fn register(&self, pages: Range<usize>, access: Access) -> Result<Access> {
        let register = |flags| {
            let flags = flags | sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
            // SAFETY: the caller's promise.
            unsafe { call!(self, cuMemHostRegister_v2(pages.start as _, pages.len(), flags)) }
        };
        // An output may later share one of these pages, so they are registered for writing whenever that is allowed.
        match register(0) {
            Err(_) if access == Access::Read => register(sys::CU_MEMHOSTREGISTER_READ_ONLY).map(|()| access),
            outcome => outcome.map(|()| Access::Write),
        }
    }

    unsafe fn unregister(&self, start: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemHostUnregister(start as _)) }
    }

    fn device_address(&self, host: usize) -> Option<u64> {
        let mut address = 0;
        self.activate().ok()?;
        // SAFETY: it takes any address, and fills the local.
        let status = unsafe { sys::cuMemHostGetDevicePointer_v2(&mut address, host as _, 0) };
        (status == CUresult::CUDA_SUCCESS).then_some(address)
    }

    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Resource> {
        let (mut address, flags) =
            (null_mut(), sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP);
        self.activate()?;
        // SAFETY: the driver fills the local, and the memory is freed once.
        unsafe {
            match sys::cuMemHostAlloc(&mut address, bytes, flags) {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                    Err(RuntimeError::OutOfMemory { requested_bytes: bytes as u64, free_bytes: None })
                }
                status => check("cuMemHostAlloc", status)
                    .map(|()| self.own(address as u64, |at| sys::cuMemFreeHost(at as _))),
            }
        }
    }
}
