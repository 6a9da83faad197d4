//! HIP's functions that load code objects and launch their kernels.

use std::ffi::{CStr, c_char, c_void};
use std::slice;
use std::sync::Arc;

use super::devices::MAX_GRID;
use super::stand_ins::BUFFER_BYTES;
use super::streams::{stream, submit};
use super::{Handle, Handles, Output, Status, call, current_device, output, require};
use crate::chip::MAX_WORKGROUP_SIZE;
use crate::code_object::{self, Kernel, Metadata, Refusal};
use crate::device::Device;
use crate::dispatch::Launch;
use crate::stream::Command;

const FIRST_WITH_GENERICS: i32 = 60_400_000;

/// The handles of each module's functions.
pub static MODULES: Handles<Arc<[Handle]>> = Handles::new();
pub static FUNCTIONS: Handles<Arc<Kernel>> = Handles::new();

/// # Safety
/// `image` must hold at least four bytes, and a whole file if those are ELF's magic number.
pub unsafe extern "C" fn module_load_data(module: Output<Handle>, image: *const u8) -> i32 {
    let load = || {
        require(!image.is_null(), Status::InvalidValue)?;
        let device = current_device()?;
        // SAFETY: each read is of what the one before shows that the caller has promised.
        let bytes = unsafe {
            require(slice::from_raw_parts(image, 4) == b"\x7fELF", Status::InvalidImage)?;
            slice::from_raw_parts(image, code_object::length(&*image.cast()).ok_or(Status::InvalidImage)?)
        };
        let knows_generics = device.settings().hip_version >= FIRST_WITH_GENERICS;
        let kernels =
            code_object::load(bytes, device.chip, knows_generics).map_err(|refusal| match refusal {
                Refusal::Malformed => Status::InvalidImage,
                Refusal::OtherChip => Status::NoBinaryForGpu,
                Refusal::Unusable => Status::InvalidKernelFile,
            })?;
        let functions =
            kernels.into_iter().map(|kernel| FUNCTIONS.insert(device, Arc::new(kernel))).collect();
        Ok(MODULES.insert(device, functions))
    };
    call("hipModuleLoadData", || output(module, load))
}

/// # Safety
/// `name` must be a C string.
pub unsafe extern "C" fn module_get_function(
    function: Output<Handle>,
    module: Handle,
    name: *const c_char,
) -> i32 {
    let find = || {
        require(!name.is_null(), Status::InvalidValue)?;
        // SAFETY: the caller's promise.
        let name = unsafe { CStr::from_ptr(name) }.to_bytes();
        let has_name = |&handle: &Handle| {
            FUNCTIONS.get(handle).is_ok_and(|(_, kernel)| kernel.metadata.name.as_bytes() == name)
        };
        MODULES.get(module)?.1.iter().copied().find(has_name).ok_or(Status::NotFound)
    };
    call("hipModuleGetFunction", || output(function, find))
}

pub extern "C" fn module_unload(module: Handle) -> i32 {
    call("hipModuleUnload", || {
        Ok(MODULES.remove(module)?.1.iter().try_for_each(|&function| FUNCTIONS.remove(function).map(drop))?)
    })
}

/// # Safety
/// `parameters` must point to one pointer for each of the kernel's arguments, or `extra` to HIP's list
/// of a buffer and its length.
pub unsafe extern "C" fn module_launch_kernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    workgroup_x: u32,
    workgroup_y: u32,
    workgroup_z: u32,
    dynamic_shared_bytes: u32,
    handle: Handle,
    parameters: *const *const c_void,
    extra: *const *const c_void,
) -> i32 {
    let buffer_bytes = BUFFER_BYTES.take();
    call("hipModuleLaunchKernel", || {
        let (grid, workgroup) = ([grid_x, grid_y, grid_z], [workgroup_x, workgroup_y, workgroup_z]);
        let request = LaunchRequest { workgroup, extra, function, grid, parameters, dynamic_shared_bytes };
        // SAFETY: the caller's promise.
        let launch = unsafe { request.launch_on(stream(handle)?.0)? };
        submit(handle, Command::Launch(Launch { buffer_bytes, ..launch })).map(drop)
    })
}

/// `hipKernelNodeParams`.
#[repr(C)]
pub struct LaunchRequest {
    workgroup: [u32; 3],
    extra: *const *const c_void,
    function: Handle,
    grid: [u32; 3],
    parameters: *const *const c_void,
    dynamic_shared_bytes: u32,
}

impl LaunchRequest {
    /// # Safety
    /// As for [`module_launch_kernel`].
    pub(super) unsafe fn launch_on(&self, device: &Device) -> Result<Launch, Status> {
        let LaunchRequest { workgroup, extra, function, grid, parameters, dynamic_shared_bytes } = *self;
        let (owner, kernel) = FUNCTIONS.get(function)?;
        require(owner.ordinal == device.ordinal, Status::InvalidHandle)?;
        // SAFETY: the caller's promise.
        let arguments = unsafe { copy_arguments(&kernel.metadata, parameters, extra)? };
        let shared_bytes = kernel.descriptor.shared_bytes.saturating_add(dynamic_shared_bytes);
        let mut launch =
            Launch { kernel, grid, workgroup, shared_bytes, arguments, buffer_bytes: Vec::new() };
        check_limits(&launch)?;
        fill_hidden_arguments(&mut launch, dynamic_shared_bytes)?;
        Ok(launch)
    }
}

fn check_limits(Launch { kernel, grid, workgroup, shared_bytes, .. }: &Launch) -> Result<(), Status> {
    let axis_fits = |axis: usize| {
        (1..=MAX_GRID[axis]).contains(&grid[axis])
            && (1..=MAX_WORKGROUP_SIZE).contains(&workgroup[axis])
            && grid[axis].checked_mul(workgroup[axis]).is_some()
    };
    require((0..3).all(axis_fits), Status::InvalidConfiguration)?;
    let lanes: u32 = workgroup.iter().product();
    require(lanes <= MAX_WORKGROUP_SIZE, Status::InvalidConfiguration)?;
    require(lanes <= kernel.metadata.max_workgroup_size, Status::LaunchFailure)?;
    require(*shared_bytes <= kernel.chip.shared_bytes(), Status::InvalidValue)
}

/// Reads the caller's arguments into a new argument segment, each at its offset in the metadata.
///
/// # Safety
/// As for [`module_launch_kernel`].
unsafe fn copy_arguments(
    metadata: &Metadata,
    parameters: *const *const c_void,
    extra: *const *const c_void,
) -> Result<Vec<u8>, Status> {
    require(parameters.is_null() || extra.is_null(), Status::InvalidValue)?;
    // SAFETY: the caller's promise.
    let buffer = (!extra.is_null()).then(|| unsafe { extra_buffer(extra) }).transpose()?;
    let mut segment = vec![0; metadata.argument_bytes];
    for (index, argument) in metadata.arguments.iter().filter(|argument| !argument.is_hidden()).enumerate() {
        let range = argument.offset..argument.offset + argument.bytes;
        let value = match buffer {
            Some(buffer) => buffer.get(range.clone()).ok_or(Status::InvalidValue)?,
            // SAFETY: the caller gives a pointer to a value for each argument; null is checked first.
            None => unsafe {
                require(!parameters.is_null() && !(*parameters.add(index)).is_null(), Status::InvalidValue)?;
                slice::from_raw_parts((*parameters.add(index)).cast(), argument.bytes)
            },
        };
        segment[range].copy_from_slice(value);
    }
    Ok(segment)
}

/// # Safety
/// `extra` must point to five words, whose pointers are null or valid.
unsafe fn extra_buffer<'a>(extra: *const *const c_void) -> Result<&'a [u8], Status> {
    // SAFETY: the caller's promise.
    unsafe {
        let [first, buffer, second, length, end] = *extra.cast::<[*const c_void; 5]>();
        let is_well_formed = [first, second, end].map(<*const _>::addr) == [1, 2, 3];
        require(is_well_formed && !buffer.is_null() && !length.is_null(), Status::InvalidValue)?;
        Ok(slice::from_raw_parts(buffer.cast(), *length.cast::<usize>()))
    }
}

/// Writes the arguments that the runtime supplies. Those that are not named here are zero.
fn fill_hidden_arguments(launch: &mut Launch, dynamic_shared_bytes: u32) -> Result<(), Status> {
    let Launch { kernel, grid, workgroup, arguments, .. } = launch;
    for argument in kernel.metadata.arguments.iter().filter(|argument| argument.is_hidden()) {
        let value = match argument.kind.as_str() {
            "hidden_block_count_x" => grid[0],
            "hidden_block_count_y" => grid[1],
            "hidden_block_count_z" => grid[2],
            "hidden_group_size_x" => workgroup[0],
            "hidden_group_size_y" => workgroup[1],
            "hidden_group_size_z" => workgroup[2],
            "hidden_grid_dims" => 3,
            "hidden_dynamic_lds_size" => dynamic_shared_bytes,
            // Real HIP refuses it too, on a host without PCIe atomics.
            "hidden_hostcall_buffer" => return Err(Status::NotSupported),
            _ => 0,
        };
        let bytes = argument.bytes.min(4);
        arguments[argument.offset..][..bytes].copy_from_slice(&value.to_le_bytes()[..bytes]);
    }
    Ok(())
}
