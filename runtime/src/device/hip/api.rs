//! The HIP functions that we call, as a table that a symbol resolver fills.
//!
//! Handles and device addresses are pointers in C and `u64` here, which is the same on the 64-bit
//! systems that HIP supports. Statuses stay numbers, because each release adds some. Each constant and
//! field has HIP's name beside it, by which it is checked against the headers and against `hip-sys`.

#[cfg(test)]
mod headers;

use std::ffi::{CStr, c_char, c_void};
use std::ops::Range;
use std::path::PathBuf;

use crate::device::{Resolver, until_zero};
use crate::error::{Result, RuntimeError};

macro_rules! constants {
    ($($(#[$attribute:meta])* $name:ident: $type:ty = $value:literal, $in_hip:ident;)*) => {
        $($(#[$attribute])* pub const $name: $type = $value;)*

        #[cfg(test)]
        const CONSTANTS: &[(&str, i64)] = &[$((stringify!($in_hip), $name as i64)),*];

        #[cfg(feature = "hip-sys")]
        const _: () = {
            use hip_sys::hiprt::{hipError_t::*, hipMemcpyKind::*, hipStreamCaptureMode::*, *};
            $(assert!($name as i64 == $in_hip as i64, concat!("hip-sys has another ", stringify!($in_hip)));)*
        };
    };
}

constants! {
    OUT_OF_MEMORY: i32 = 2, hipErrorOutOfMemory;
    HOST_TO_DEVICE: i32 = 1, hipMemcpyHostToDevice;
    DEVICE_TO_HOST: i32 = 2, hipMemcpyDeviceToHost;
    DEVICE_TO_DEVICE: i32 = 3, hipMemcpyDeviceToDevice;
    STREAM_NON_BLOCKING: u32 = 1, hipStreamNonBlocking;
    CAPTURE_RELAXED: i32 = 2, hipStreamCaptureModeRelaxed;
    REGISTER_MAPPED: u32 = 2, hipHostRegisterMapped;
    /// Lets the GPU cache the memory. Older HIPs accept it and ignore it.
    REGISTER_COARSE: u32 = 8, hipExtHostRegisterCoarseGrained;
    /// The same for `hipHostMalloc`, where every version honours it.
    HOST_MALLOC_COARSE: u32 = 0x8000_0000, hipHostMallocNonCoherent;
}

/// The words of a launch's `extra` list that come before the arguments, before their size, and last.
pub const LAUNCH_MARKERS: [usize; 3] = [1, 2, 3];

/// `hipKernelNodeParams`.
#[repr(C)]
pub struct KernelNode {
    pub workgroup: [u32; 3],
    pub extra: *const usize,
    pub function: u64,
    pub grid: [u32; 3],
    pub parameters: *const usize,
    pub shared_bytes: u32,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        crate::device::foreign::function_table!($($name($($argument),*) -> $result;)*);

        #[cfg(test)]
        const SIGNATURES: &[(&str, &[&str], &str)] =
            &[$((stringify!($name), &[$(stringify!($argument)),*], stringify!($result))),*];

        /// A [`Resolver`] of the HIP that is linked. Only addresses are taken from `hip-sys`: its results are
        /// enums, for which a status newer than its HIP 5.4 would be undefined behaviour.
        #[cfg(feature = "hip-sys")]
        pub fn linked(name: &str) -> Option<*const c_void> {
            use hip_sys::hiprt::*;
            // SAFETY: it is declared as in the table. It came with HIP 6, so `hip-sys` lacks it.
            unsafe extern "C" {
                fn hipGetDevicePropertiesR0600(properties: *mut c_void, ordinal: i32) -> i32;
            }
            match name {
                $(stringify!($name) => Some($name as *const c_void),)*
                _ => None,
            }
        }
    };
}

functions! {
    hipInit(u32) -> i32;
    hipRuntimeGetVersion(*mut i32) -> i32;
    hipGetDeviceCount(*mut i32) -> i32;
    hipSetDevice(i32) -> i32;
    hipGetDevicePropertiesR0600(*mut Properties, i32) -> i32;
    hipDeviceGetPCIBusId(*mut u8, i32, i32) -> i32;
    hipGetErrorName(i32) -> *const c_char;
    hipGetLastError() -> i32;
    hipModuleLoadData(*mut u64, *const u8) -> i32;
    hipModuleGetFunction(*mut u64, u64, *const u8) -> i32;
    hipModuleUnload(u64) -> i32;
    hipModuleLaunchKernel(u64, u32, u32, u32, u32, u32, u32, u32, u64, *const usize, *const usize) -> i32;
    hipMemGetInfo(*mut usize, *mut usize) -> i32;
    hipMalloc(*mut u64, usize) -> i32;
    hipFree(u64) -> i32;
    hipHostMalloc(*mut u64, usize, u32) -> i32;
    hipHostFree(u64) -> i32;
    hipHostRegister(u64, usize, u32) -> i32;
    hipHostGetDevicePointer(*mut u64, u64, u32) -> i32;
    hipHostUnregister(u64) -> i32;
    hipMemcpyAsync(u64, u64, usize, i32, u64) -> i32;
    hipMemset(u64, i32, usize) -> i32;
    hipMemsetAsync(u64, i32, usize, u64) -> i32;
    hipStreamCreateWithFlags(*mut u64, u32) -> i32;
    hipStreamSynchronize(u64) -> i32;
    hipStreamDestroy(u64) -> i32;
    hipStreamIsCapturing(u64, *mut i32) -> i32;
    hipThreadExchangeStreamCaptureMode(*mut i32) -> i32;
    hipEventCreateWithFlags(*mut u64, u32) -> i32;
    hipEventRecord(u64, u64) -> i32;
    hipEventElapsedTime(*mut f32, u64, u64) -> i32;
    hipEventDestroy(u64) -> i32;
    hipGraphCreate(*mut u64, u32) -> i32;
    hipGraphAddKernelNode(*mut u64, u64, *const u64, usize, *const KernelNode) -> i32;
    hipGraphInstantiate(*mut u64, u64, *mut u64, *mut u8, usize) -> i32;
    hipGraphLaunch(u64, u64) -> i32;
    hipGraphExecDestroy(u64) -> i32;
    hipGraphDestroy(u64) -> i32;
}

impl Api {
    /// # Safety
    /// `resolve` must give HIP's functions, which must stay loaded.
    pub unsafe fn new(resolve: Resolver<'_>) -> Result<Self> {
        // An old HIP may lack functions or see no GPU, and its version is the better explanation.
        if let Some(address) = resolve("hipRuntimeGetVersion") {
            let mut version = Version(0);
            // SAFETY: it has had this type in every release.
            let status = unsafe {
                std::mem::transmute::<*const c_void, unsafe extern "C" fn(*mut i32) -> i32>(address)(
                    &mut version.0,
                )
            };
            if status == 0 {
                version.require_supported()?;
            }
        }
        // SAFETY: the caller's promise.
        unsafe { Self::fill(resolve) }.map_err(|missing| {
            RuntimeError::Unavailable(format!("the HIP library has no function `{missing}`"))
        })
    }

    /// The file that the functions came from. For the emulator that is linked in, it is the program itself.
    pub fn file(&self) -> Option<PathBuf> {
        super::library::file_of(self.hipInit as *const c_void)
    }

    /// Names a status other than success, and clears it: from HIP 7.0 it would outlive later calls.
    pub fn explain(&self, status: i32) -> String {
        // SAFETY: these take any status, and the name is static.
        let name = unsafe {
            (self.hipGetLastError)();
            let name = (self.hipGetErrorName)(status);
            if name.is_null() { c"unknown" } else { CStr::from_ptr(name) }
        };
        format!("{} ({status})", name.to_string_lossy())
    }
}

/// `hipDeviceProp_tR0600`, whose layout is the same from HIP 6.2 on.
#[repr(C, align(8))]
pub struct Properties([u8; 1472]);

macro_rules! fields {
    ($($name:ident = $offset:literal + $bytes:literal, $in_hip:ident;)*) => {
        $(const $name: Range<usize> = $offset..$offset + $bytes;)*

        #[cfg(test)]
        const FIELDS: &[(&str, Range<usize>)] = &[$((stringify!($in_hip), $name)),*];
    };
}

fields! {
    NAME = 0 + 256, name;
    MEMORY = 288 + 8, totalGlobalMem;
    MULTIPROCESSORS = 388 + 4, multiProcessorCount;
    INTEGRATED = 396 + 4, integrated;
    ARCHITECTURE = 1160 + 256, gcnArchName;
}

impl Properties {
    pub const EMPTY: Properties = Properties([0; 1472]);

    pub fn name(&self) -> String {
        until_zero(&self.0[NAME])
    }

    /// Such as `gfx942:sramecc+:xnack-`.
    pub fn architecture(&self) -> String {
        until_zero(&self.0[ARCHITECTURE])
    }

    /// The architecture without its modes.
    pub fn chip(&self) -> String {
        self.architecture().chars().take_while(|&c| c != ':').collect()
    }

    /// Whether it is an APU.
    pub fn integrated(&self) -> bool {
        bytemuck::pod_read_unaligned::<i32>(&self.0[INTEGRATED]) != 0
    }

    /// What `hipMalloc` draws on.
    pub fn memory_bytes(&self) -> u64 {
        bytemuck::pod_read_unaligned(&self.0[MEMORY])
    }

    /// Compute units, or pairs of them on RDNA.
    pub fn multiprocessors(&self) -> u32 {
        bytemuck::pod_read_unaligned(&self.0[MULTIPROCESSORS])
    }
}

/// HIP's version, as major * 10^7 + minor * 10^5 + patch. From ROCm 10 it differs from ROCm's.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Version(pub i32);

impl Version {
    const OLDEST: Version = Version(60_200_000);
    pub const FIRST_WITH_GENERICS: Version = Version(60_400_000);
    /// On 7.2 replays are reported to give wrong results (ROCm/clr issue 279) and to read stale memory
    /// (ROCm/hip issues 3887 and 3902), and until this version a graph that another thread builds can cost ours
    /// a kernel.
    pub const FIRST_WITH_SOUND_GRAPHS: Version = Version(71_400_000);
    /// The first that is sure to honour [`REGISTER_COARSE`] (ROCm/rocm-systems PR 6278).
    pub const FIRST_WITH_COARSE_REGISTRATIONS: Version = Version(71_400_000);

    pub fn require_supported(self) -> Result<()> {
        if self >= Self::OLDEST {
            return Ok(());
        }
        Err(RuntimeError::Unavailable(format!(
            "HIP {self} is too old: wavefuse needs {} or newer. Install a newer ROCm, or point ROCM_PATH at one",
            Self::OLDEST
        )))
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0 / 10_000_000, self.0 / 100_000 % 100)
    }
}
