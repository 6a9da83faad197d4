//! HIP's functions that allocate, free, copy and fill memory.

use std::ffi::c_void;

use super::streams::stream;
use super::{Handle, Output, Status, call, current_device, output, require};
use crate::device::{Device, lock};
use crate::memory::{Origin, Region, is_device_only};
use crate::stream::{Command, Span};

pub extern "C" fn mem_get_info(free: Output<usize>, total: Output<usize>) -> i32 {
    call(|| {
        let device = current_device()?;
        let total_bytes = device.chip.memory_gib << 30;
        output(free, || Ok((total_bytes - lock(&device.memory).allocated_bytes(Origin::Device)) as usize))?;
        output(total, || Ok(total_bytes as usize))
    })
}

pub extern "C" fn malloc(pointer: Output<*mut c_void>, bytes: usize) -> i32 {
    call(|| output(pointer, || allocate(bytes, Origin::Device)))
}

pub extern "C" fn host_malloc(pointer: Output<*mut c_void>, bytes: usize, flags: u32) -> i32 {
    const COHERENT_AND_NON_COHERENT: u32 = 0xc000_0000;
    call(|| {
        require(flags & COHERENT_AND_NON_COHERENT != COHERENT_AND_NON_COHERENT, Status::InvalidValue)?;
        output(pointer, || allocate(bytes, Origin::Host))
    })
}

fn allocate(bytes: usize, origin: Origin) -> Result<*mut c_void, Status> {
    let device = current_device()?;
    if bytes == 0 {
        return Ok(std::ptr::null_mut());
    }
    let mut memory = lock(&device.memory);
    require(
        bytes as u64 <= (device.chip.memory_gib << 30) - memory.allocated_bytes(origin),
        Status::OutOfMemory,
    )?;
    let host_visible = origin == Origin::Host || device.chip.is_apu();
    let region = Region::allocate(bytes, origin, host_visible).ok_or(Status::OutOfMemory)?;
    let address = region.address;
    memory.insert(region);
    Ok(address as *mut c_void)
}

pub extern "C" fn free(pointer: *mut c_void) -> i32 {
    call(|| release(pointer as u64, Origin::Device))
}

pub extern "C" fn host_free(pointer: *mut c_void) -> i32 {
    call(|| release(pointer as u64, Origin::Host))
}

/// Waits for all work of the allocation's device, which need not be the current one, then frees it.
fn release(address: u64, origin: Origin) -> Result<(), Status> {
    if address == 0 {
        return Ok(());
    }
    let owns = |device: &&Device| {
        lock(&device.memory)
            .below(address)
            .is_some_and(|region| (region.address, region.origin) == (address, origin))
    };
    let owner = Some(current_device()?).filter(owns).or_else(|| Device::all().into_iter().find(owns));
    let owner = owner.ok_or(Status::InvalidValue)?;
    owner.drain();
    require(lock(&owner.memory).remove(address), Status::InvalidValue)
}

/// One end of a copy. Memory that the device does not know is taken for the host's, where that may be.
fn span(device: &Device, pointer: *const c_void, bytes: usize, on_device: bool) -> Result<Span, Status> {
    let address = pointer as u64;
    let region = lock(&device.memory).containing(address).cloned();
    let pointer = match &region {
        Some(region) => region.translate(address, bytes),
        None if on_device || address == 0 || is_device_only(address) => None,
        None => Some(pointer as *mut u8),
    };
    Ok(Span { pointer: pointer.ok_or(Status::InvalidValue)?, region })
}

/// # Safety
/// An end in pageable host memory must be valid for `bytes`.
pub unsafe extern "C" fn memcpy_async(
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
    kind: i32,
    handle: Handle,
) -> i32 {
    call(|| {
        let (device, stream) = stream(handle)?;
        let (to_device, from_device) = match kind {
            0 | 4 => (false, false),
            1 => (true, false),
            2 => (false, true),
            3 => (true, true),
            _ => return Err(Status::InvalidMemcpyDirection),
        };
        if bytes == 0 {
            return Ok(());
        }
        let (to, from) = (span(device, to, bytes, to_device)?, span(device, from, bytes, from_device)?);
        // HIP finishes a copy to or from pageable memory before it returns.
        let is_pageable = to.region.is_none() || from.region.is_none();
        stream.push(Command::Copy { to, from, bytes });
        if is_pageable {
            stream.drain(device);
        }
        Ok(())
    })
}

pub extern "C" fn memset_async(to: *mut c_void, value: i32, bytes: usize, handle: Handle) -> i32 {
    call(|| {
        let (device, stream) = stream(handle)?;
        if bytes > 0 {
            stream.push(Command::Fill { to: span(device, to, bytes, true)?, value: value as u8, bytes });
        }
        Ok(())
    })
}
