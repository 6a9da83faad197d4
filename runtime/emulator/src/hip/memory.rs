//! HIP's functions that allocate, free, copy and fill memory.

use std::ffi::c_void;

use super::graphs::refuse_while_capturing;
use super::streams::{stream, submit};
use super::{Handle, Output, Status, call, current_device, output, require};
use crate::device::{Device, lock};
use crate::memory::{AddressSpace, MEMORY, Origin, Region, is_device_only};
use crate::stream::{Command, Span};

pub extern "C" fn mem_get_info(free: Output<usize>, total: Output<usize>) -> i32 {
    call("hipMemGetInfo", || {
        let device = current_device()?;
        let total_bytes = device.settings().memory_bytes;
        output(free, || {
            Ok(total_bytes.saturating_sub(lock(&MEMORY).bytes(device.ordinal, Origin::Device)) as usize)
        })?;
        output(total, || Ok(total_bytes as usize))
    })
}

pub extern "C" fn malloc(pointer: Output<*mut c_void>, bytes: usize) -> i32 {
    call("hipMalloc", || output(pointer, || allocate(bytes, Origin::Device)))
}

pub extern "C" fn host_malloc(pointer: Output<*mut c_void>, bytes: usize, flags: u32) -> i32 {
    const COHERENT_AND_NON_COHERENT: u32 = 0xc000_0000;
    call("hipHostMalloc", || {
        require(flags & COHERENT_AND_NON_COHERENT != COHERENT_AND_NON_COHERENT, Status::InvalidValue)?;
        output(pointer, || allocate(bytes, Origin::Host))
    })
}

fn allocate(bytes: usize, origin: Origin) -> Result<*mut c_void, Status> {
    refuse_while_capturing()?;
    let device = current_device()?;
    if bytes == 0 {
        return Ok(std::ptr::null_mut());
    }
    let mut memory = lock(&MEMORY);
    match origin {
        Origin::Device => {
            require_room(bytes, memory.bytes(device.ordinal, origin), device.settings().memory_bytes)?
        }
        _ => require_pinnable(&memory, device, bytes)?,
    }
    let host_visible = origin == Origin::Host || device.chip.is_apu();
    let region = Region::allocate(device.ordinal, bytes, origin, host_visible).ok_or(Status::OutOfMemory)?;
    let address = region.address;
    memory.insert(region);
    Ok(address as *mut c_void)
}

pub fn require_pinnable(memory: &AddressSpace, device: &Device, bytes: usize) -> Result<(), Status> {
    let used_bytes =
        memory.bytes(device.ordinal, Origin::Host) + memory.bytes(device.ordinal, Origin::Registered);
    require_room(bytes, used_bytes, device.settings().pinned_bytes)
}

fn require_room(bytes: usize, used_bytes: u64, total_bytes: u64) -> Result<(), Status> {
    require(bytes as u64 <= total_bytes.saturating_sub(used_bytes), Status::OutOfMemory)
}

pub extern "C" fn free(pointer: *mut c_void) -> i32 {
    call("hipFree", || release(pointer as u64, Origin::Device))
}

pub extern "C" fn host_free(pointer: *mut c_void) -> i32 {
    call("hipHostFree", || release(pointer as u64, Origin::Host))
}

fn release(address: u64, origin: Origin) -> Result<(), Status> {
    refuse_while_capturing()?;
    if address == 0 {
        return Ok(());
    }
    let region = lock(&MEMORY).below(address).cloned();
    let region = region.filter(|region| (region.address, region.origin) == (address, origin));
    require(region.is_some_and(|region| Device::release(&region)), Status::InvalidValue)
}

/// One end of a copy. Memory that the device does not know is taken for the host's, where that may be.
/// As in HIP, a copy that starts in a registration must end in it.
fn span(device: &Device, pointer: *const c_void, bytes: usize, on_device: bool) -> Result<Span, Status> {
    let address = pointer as u64;
    let memory = lock(&MEMORY);
    let by_device = memory.containing(address).map(|region| (region.clone(), address));
    let found = by_device.or_else(|| {
        let region = memory.at_host(address..address.saturating_add(1))?;
        Some((region.clone(), region.address + (address - region.host)))
    });
    let pointer = match &found {
        Some((region, _)) if !region.is_visible_to(device.ordinal) => None,
        Some((region, address)) => region.translate(*address, bytes),
        None if on_device || address == 0 || is_device_only(address) => None,
        None => Some(pointer as *mut u8),
    };
    Ok(Span { pointer: pointer.ok_or(Status::InvalidValue)?, region: found.map(|(region, _)| region) })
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
    call("hipMemcpyAsync", || {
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
        if submit(handle, Command::Copy { to, from, bytes })? && is_pageable {
            stream.drain(device);
        }
        Ok(())
    })
}

pub extern "C" fn memset_async(to: *mut c_void, value: i32, bytes: usize, handle: Handle) -> i32 {
    call("hipMemsetAsync", || {
        let (device, _) = stream(handle)?;
        if bytes > 0 {
            submit(handle, Command::Fill { to: span(device, to, bytes, true)?, value: value as u8, bytes })?;
        }
        Ok(())
    })
}
