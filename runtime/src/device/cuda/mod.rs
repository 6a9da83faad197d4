//! NVIDIA GPUs, through the CUDA driver, which is loaded at run time and compiles our PTX.

mod host;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::result::DriverError;
use cudarc::driver::sys::{self, CUdevice_attribute, CUevent_flags, CUjit_option, CUresult, CUstream_flags};
use wavefuse_ir::Target;

use crate::device::{Description, Device, Function, HostAccess, Resource, Sharing, terminated, until_zero};
use crate::error::{Result, RuntimeError};

/// The words of a launch's `extra` list that come before the arguments, before their size, and last.
const LAUNCH_MARKERS: [usize; 3] = [1, 2, 0];

/// An NVIDIA GPU.
pub struct Cuda {
    context: Arc<Context>,
    description: Description,
    host_access: HostAccess,
}

/// A share in the device's primary context, which other users of CUDA in the process have too.
struct Context {
    device: sys::CUdevice,
    handle: usize,
}

/// Calls a driver function, in the context if one is given. It is as unsafe as that function.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        check(stringify!($name), sys::$name($($argument),*))
    };
    ($context:expr, $name:ident($($argument:expr),*)) => {
        $context.activate().and_then(|()| call!($name($($argument),*)))
    };
}

use call;

fn check(call: &'static str, status: CUresult) -> Result<()> {
    status.result().map_err(|error: DriverError| {
        let name = error.error_name().unwrap_or(c"unknown").to_string_lossy();
        RuntimeError::Driver { call, cause: format!("{name} ({})", status as u32) }
    })
}

impl Context {
    /// CUDA's current context belongs to the thread.
    fn activate(&self) -> Result<()> {
        // SAFETY: we hold a share in the context.
        unsafe { call!(cuCtxSetCurrent(self.handle as _)) }
    }

    /// Takes charge of a handle.
    fn own(self: &Arc<Self>, handle: u64, release: fn(u64) -> CUresult) -> Resource {
        let context = self.clone();
        // Nobody is left to hear of a failure.
        Resource::new(handle, move || _ = context.activate().map(|()| release(handle)))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it gives back our one share, after every resource that held this context.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

impl Cuda {
    /// Opens a GPU of this machine.
    pub fn open(ordinal: i32) -> Result<Self> {
        let unavailable = RuntimeError::Unavailable;
        let (mut count, mut device, mut major, mut minor) = (0, 0, 0, 0);
        let (mut name, mut handle, mut multiprocessors, mut integrated) = ([0_u8; 256], null_mut(), 0, 0);
        // SAFETY: each pointer is to a local of the type that the driver fills.
        unsafe {
            // Any other call of cudarc's would panic without the library.
            if !sys::is_culib_present() {
                return Err(unavailable("NVIDIA's driver library (libcuda.so.1) is not installed".into()));
            }
            (call!(cuInit(0)).and_then(|()| call!(cuDeviceGetCount(&mut count))))
                .map_err(|error| unavailable(format!("CUDA finds no GPU: {error}")))?;
            if !(0..count).contains(&ordinal) {
                return Err(unavailable(format!("CUDA finds {count} GPUs, numbered from 0")));
            }
            call!(cuDeviceGet(&mut device, ordinal))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
            for (part, attribute) in [
                (&mut major, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                (&mut minor, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                (&mut multiprocessors, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                (&mut integrated, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED),
            ] {
                call!(cuDeviceGetAttribute(part, attribute, device))?;
            }
        }
        let (name, isas) = (until_zero(&name), isas_up_to(major * 10 + minor));
        if isas.is_empty() {
            return Err(unavailable(format!(
                "{name} is an sm_{major}{minor}; wavefuse needs sm_80 or newer"
            )));
        }
        // SAFETY: the driver fills the local.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, device))? };
        let description = Description {
            name,
            chip: format!("sm_{major}{minor}"),
            compute_units: multiprocessors as u32,
            driver_version: 0,
            sharing: if integrated == 0 { Sharing::Discrete } else { Sharing::Integrated },
            isas,
            caveat: None,
            max_grid: [i32::MAX as u64, 65535],
            max_lanes: u64::MAX,
        };
        let context = Arc::new(Context { device, handle: handle as usize });
        // A process has one CUDA driver, so 0 stands for it, which is the address of no HIP library.
        Ok(Self { host_access: HostAccess::new(context.clone(), 0), context, description })
    }

    /// Makes it this thread's current device, as a library's calls need.
    pub fn activate(&self) -> Result<()> {
        self.context.activate()
    }
}

/// The targets whose PTX a card of this capability compiles and has the shared memory for, newest first.
fn isas_up_to(capability: i32) -> Vec<&'static Target> {
    let level = |target: &Target| target.name.strip_prefix("sm_")?.parse::<i32>().ok();
    let mut isas: Vec<_> =
        Target::ALL.iter().filter(|isa| level(isa).is_some_and(|n| n <= capability)).collect();
    isas.sort_by_key(|isa| std::cmp::Reverse(level(isa)));
    let shared_bytes = isas.first().map_or(0, |own| own.shared_bytes);
    isas.retain(|isa| isa.shared_bytes <= shared_bytes);
    isas
}

impl Device for Cuda {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, bytes: u64) -> Result<Resource> {
        let mut address = 0;
        self.context.activate()?;
        // SAFETY: the driver fills the local, and the memory is freed once.
        unsafe {
            match sys::cuMemAlloc_v2(&mut address, bytes as usize) {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                    let free_bytes = self.free_and_total_bytes().map(|[free, _]| free);
                    Err(RuntimeError::OutOfMemory { requested_bytes: bytes, free_bytes })
                }
                status => check("cuMemAlloc", status)
                    .map(|()| self.context.own(address, |at| sys::cuMemFree_v2(at))),
            }
        }
    }

    fn free_and_total_bytes(&self) -> Option<[u64; 2]> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the driver fills the locals.
        unsafe { call!(self.context, cuMemGetInfo_v2(&mut free, &mut total)) }.ok()?;
        Some([free as u64, total as u64])
    }

    fn host_access(&self) -> Option<&HostAccess> {
        Some(&self.host_access)
    }

    unsafe fn load_module(&self, image: &[u8]) -> Result<Resource> {
        let (text, mut module, mut log) = (terminated(image), null_mut(), [0_u8; 2048]);
        let mut options =
            [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), log.len() as *mut c_void];
        self.context.activate()?;
        // SAFETY: the text is terminated, and the log has the stated size.
        let loaded = unsafe {
            call!(cuModuleLoadDataEx(
                &mut module,
                text.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr()
            ))
        };
        if let Err(RuntimeError::Driver { call, cause }) = loaded {
            return Err(RuntimeError::Driver {
                call,
                cause: format!("{cause} {}", until_zero(&log)).trim().into(),
            });
        }
        // SAFETY: the module is unloaded once.
        Ok(self.context.own(module as u64, |module| unsafe { sys::cuModuleUnload(module as _) }))
    }

    unsafe fn function(&self, module: &Resource, name: &str, shared_bytes: u32) -> Result<u64> {
        let (name, mut function) = (terminated(name.as_bytes()), null_mut());
        // SAFETY: the caller's promise.
        unsafe {
            call!(
                self.context,
                cuModuleGetFunction(&mut function, module.handle as _, name.as_ptr().cast())
            )?;
            if shared_bytes > 0 {
                let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                call!(cuFuncSetAttribute(function, limit, shared_bytes as i32))?;
            }
        }
        Ok(function as u64)
    }

    fn create_stream(&self) -> Result<Resource> {
        let mut stream = null_mut();
        // SAFETY: the driver fills the local, and the stream is destroyed once.
        unsafe {
            call!(self.context, cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            Ok(self.context.own(stream as u64, |stream| sys::cuStreamDestroy_v2(stream as _)))
        }
    }

    unsafe fn upload(&self, stream: &Resource, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            call!(
                self.context,
                cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), stream.handle as _)
            )
        }
    }

    unsafe fn download(&self, stream: &Resource, to: *mut [u8], from: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, cuMemcpyDtoHAsync_v2(to.cast(), from, to.len(), stream.handle as _)) }
    }

    unsafe fn copy(&self, stream: &Resource, to: u64, from: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, cuMemcpyDtoDAsync_v2(to, from, bytes as usize, stream.handle as _)) }
    }

    unsafe fn zero(&self, stream: &Resource, to: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, cuMemsetD8Async(to, 0, bytes as usize, stream.handle as _)) }
    }

    unsafe fn launch(
        &self,
        stream: &Resource,
        function: Function,
        grid: [u64; 2],
        arguments: &[u64],
    ) -> Result<()> {
        let (bytes, [buffer, size, end]) = (size_of_val(arguments), LAUNCH_MARKERS);
        let mut extra = [buffer, arguments.as_ptr() as usize, size, &raw const bytes as usize, end];
        let (kernel, lanes, [x, y]) = (function.handle as _, function.workgroup_size, grid.map(|n| n as u32));
        let (shared, stream, extra) = (function.shared_bytes, stream.handle as _, extra.as_mut_ptr().cast());
        // SAFETY: the caller's promise. The driver copies the arguments before it returns.
        unsafe {
            call!(
                self.context,
                cuLaunchKernel(kernel, x, y, 1, lanes, 1, 1, shared, stream, null_mut(), extra)
            )
        }
    }

    unsafe fn capture(&self, stream: &Resource, queue: &dyn Fn() -> Result<()>) -> Option<Resource> {
        let (mut graph, mut executable) = (null_mut(), null_mut());
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the caller's promise; the driver fills the locals, and each is destroyed once.
        unsafe {
            call!(self.context, cuStreamBeginCapture_v2(stream.handle as _, mode)).ok()?;
            let queued = queue();
            call!(cuStreamEndCapture(stream.handle as _, &mut graph)).ok()?;
            let _graph = self.context.own(graph as u64, |graph| sys::cuGraphDestroy(graph as _));
            queued.and_then(|()| call!(cuGraphInstantiateWithFlags(&mut executable, graph, 0))).ok()?;
            Some(self.context.own(executable as u64, |executable| sys::cuGraphExecDestroy(executable as _)))
        }
    }

    unsafe fn replay(&self, stream: &Resource, graph: &Resource) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, cuGraphLaunch(graph.handle as _, stream.handle as _)) }
    }

    unsafe fn timestamp(&self, stream: &Resource) -> Result<Resource> {
        let mut event = null_mut();
        // SAFETY: the caller's promise; the driver fills the local, and the event is destroyed once.
        unsafe {
            call!(self.context, cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DEFAULT as u32))?;
            let owned = self.context.own(event as u64, |event| sys::cuEventDestroy_v2(event as _));
            call!(cuEventRecord(event, stream.handle as _)).map(|()| owned)
        }
    }

    unsafe fn wait(&self, stream: &Resource) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, cuStreamSynchronize(stream.handle as _)) }
    }

    unsafe fn elapsed(&self, start: &Resource, end: &Resource) -> Result<Duration> {
        let mut time_ms = 0.0;
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, cuEventElapsedTime(&mut time_ms, start.handle as _, end.handle as _))? };
        Ok(Duration::try_from_secs_f32(time_ms / 1e3).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_takes_the_newest_ptx_at_or_below_it() {
        let names = |capability| isas_up_to(capability).iter().map(|isa| isa.name).collect::<Vec<_>>();
        assert_eq!(names(88), ["sm_87", "sm_86", "sm_80"]);
        assert_eq!(names(101)[..2], ["sm_100", "sm_90"]);
        assert_eq!(names(120)[..2], ["sm_120", "sm_89"]);
        assert!(names(75).is_empty());
    }
}
