//! HIP's C interface: the table of exported functions, and what all of them share.
//!
//! A function's name is HIP's, in snake case and without the prefix. Pointer arguments may be null,
//! which is an error, and must otherwise be valid as HIP's documentation asks.

mod devices;
mod memory;
mod modules;
mod status;
mod streams;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use status::Status;

use crate::device::{Device, lock};

pub fn symbol(name: &str) -> Option<*const c_void> {
    Some(match name {
        "hipInit" => devices::init as _,
        "hipRuntimeGetVersion" => devices::runtime_get_version as _,
        "hipGetDeviceCount" => devices::get_device_count as _,
        "hipSetDevice" => devices::set_device as _,
        "hipGetDevice" => devices::get_device as _,
        "hipGetDevicePropertiesR0600" => devices::get_device_properties as _,
        "hipDeviceGetAttribute" => devices::device_get_attribute as _,
        "hipGetErrorName" => status::get_error_name as _,
        "hipGetErrorString" => status::get_error_string as _,
        "hipGetLastError" => get_last_error as _,
        "hipModuleLoadData" => modules::module_load_data as _,
        "hipModuleGetFunction" => modules::module_get_function as _,
        "hipModuleUnload" => modules::module_unload as _,
        "hipModuleLaunchKernel" => modules::module_launch_kernel as _,
        "hipMemGetInfo" => memory::mem_get_info as _,
        "hipMalloc" => memory::malloc as _,
        "hipFree" => memory::free as _,
        "hipHostMalloc" => memory::host_malloc as _,
        "hipHostFree" => memory::host_free as _,
        "hipMemcpyAsync" => memory::memcpy_async as _,
        "hipMemsetAsync" => memory::memset_async as _,
        "hipStreamCreateWithFlags" => streams::stream_create_with_flags as _,
        "hipStreamSynchronize" => streams::stream_synchronize as _,
        "hipStreamDestroy" => streams::stream_destroy as _,
        "hipEventCreateWithFlags" => streams::event_create_with_flags as _,
        "hipEventRecord" => streams::event_record as _,
        "hipEventSynchronize" => streams::event_synchronize as _,
        "hipEventElapsedTime" => streams::event_elapsed_time as _,
        "hipEventDestroy" => streams::event_destroy as _,
        _ => return None,
    })
}

thread_local! {
    static CURRENT_DEVICE: Cell<i32> = const { Cell::new(0) };
    static LAST_ERROR: Cell<Status> = const { Cell::new(Status::Success) };
}

/// Runs the body of an exported function, and turns its outcome, even a panic, into a status code.
fn call(body: impl FnOnce() -> Result<(), Status>) -> i32 {
    let status = catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Status::Unknown)).err();
    // As from HIP 7.0, the last error outlives later successes.
    status.inspect(|&status| LAST_ERROR.set(status)).unwrap_or(Status::Success) as i32
}

extern "C" fn get_last_error() -> i32 {
    LAST_ERROR.replace(Status::Success) as i32
}

fn current_device() -> Result<&'static Device, Status> {
    Device::get(CURRENT_DEVICE.get()).ok_or(Status::NoDevice)
}

fn require(condition: bool, otherwise: Status) -> Result<(), Status> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// An argument through which a function returns a value. It has the ABI of a pointer that may be null.
type Output<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

fn output<T>(place: Output<T>, value: impl FnOnce() -> Result<T, Status>) -> Result<(), Status> {
    place.ok_or(Status::InvalidValue)?.write(value()?);
    Ok(())
}

/// An opaque pointer to C, and a number that is never used twice to us. So a stale one is an error.
type Handle = usize;

struct Handles<T>(Mutex<BTreeMap<Handle, T>>);

impl<T: Clone> Handles<T> {
    const fn new() -> Self {
        Handles(Mutex::new(BTreeMap::new()))
    }

    fn insert(&self, value: T) -> Handle {
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        let handle = NEXT.fetch_add(16, Ordering::Relaxed);
        lock(&self.0).insert(handle, value);
        handle
    }

    fn get(&self, handle: Handle) -> Result<T, Status> {
        lock(&self.0).get(&handle).cloned().ok_or(Status::InvalidHandle)
    }

    fn remove(&self, handle: Handle) -> Result<T, Status> {
        lock(&self.0).remove(&handle).ok_or(Status::InvalidHandle)
    }
}
