//! AMD GPUs, through HIP's C interface: the machine's own library, or anything else that has its symbols.

pub(crate) mod api;
mod captures;
mod description;
mod host;
mod launches;
pub(crate) mod library;
mod survey;

use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use api::{Api, Properties, Version};
use description::describe;
pub use description::generic_only;
pub use library::{OVERRIDE, load, newer_cpp_library};
pub use survey::{Survey, SurveyedGpu};

use crate::device::{
    Description, Device, Function, HostAccess, KernelLaunch, Resolver, Resource, Sharing, insist, terminated,
};
use crate::error::{Result, RuntimeError};

/// Tells more of a failure on the device of this ordinal than HIP's status does.
pub type FaultDetail = fn(i32) -> Option<String>;

/// An AMD GPU.
pub struct Hip {
    context: Arc<Context>,
    description: Description,
    host_access: HostAccess,
    /// A function that only the emulator has.
    buffer_bytes: Option<BufferBytes>,
}

type BufferBytes = unsafe extern "C" fn(*const u64, usize) -> i32;

struct Context {
    api: Api,
    ordinal: i32,
    diagnose: FaultDetail,
}

/// Calls a HIP function on the context's device. It is as unsafe as that function.
macro_rules! call {
    ($context:expr, $name:ident($($argument:expr),*)) => {
        $context.activate().and_then(|()| {
            let status = $context.beside_captures(|| ($context.api.$name)($($argument),*));
            $context.check(stringify!($name), status)
        })
    };
}

use call;

impl Context {
    fn check(&self, call: &'static str, status: i32) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let detail = (self.diagnose)(self.ordinal).map(|detail| format!(": {detail}")).unwrap_or_default();
        Err(RuntimeError::Driver { call, cause: self.api.explain(status) + &detail })
    }

    /// HIP's current device belongs to the thread.
    fn activate(&self) -> Result<()> {
        // SAFETY: it takes any number.
        self.check("hipSetDevice", unsafe { (self.api.hipSetDevice)(self.ordinal) })
    }

    /// Takes charge of a handle. `kept` lives until `release` has been called on it.
    fn own(
        self: &Arc<Self>,
        handle: u64,
        release: unsafe extern "C" fn(u64) -> i32,
        kept: Vec<u8>,
    ) -> Resource {
        let context = self.clone();
        Resource::new(handle, move || {
            // SAFETY: the handle is HIP's, and a release that fails has not released it.
            let release =
                || context.check("a release", context.beside_captures(|| unsafe { release(handle) }));
            // Nobody is left to hear of a failure.
            _ = insist(|| context.activate().and_then(|()| release()));
            drop(kept);
        })
    }
}

impl Hip {
    /// Opens a GPU of this machine.
    pub fn open(ordinal: i32) -> Result<Self> {
        // SAFETY: the functions are HIP's, which is never unloaded.
        unsafe { Self::with_symbols(library::load()?, ordinal, |_| None) }
    }

    /// Opens a GPU of whatever stands behind `resolve`.
    ///
    /// # Safety
    /// `resolve` must give functions that act as HIP's of the same names, for the rest of the process.
    pub unsafe fn with_symbols(resolve: Resolver<'_>, ordinal: i32, diagnose: FaultDetail) -> Result<Self> {
        let (mut count, mut version, mut properties) = (0, Version(0), Properties::EMPTY);
        // SAFETY: the caller's promise; each pointer is to a local of the type that HIP fills.
        let context = unsafe {
            let context = Context { api: Api::new(resolve)?, ordinal, diagnose };
            (context.check("hipInit", (context.api.hipInit)(0)))
                .and_then(|()| {
                    context.check("hipGetDeviceCount", (context.api.hipGetDeviceCount)(&mut count))
                })
                .map_err(|error| RuntimeError::Unavailable(format!("HIP finds no GPU: {error}")))?;
            if !(0..count).contains(&ordinal) {
                return Err(RuntimeError::Unavailable(format!("HIP finds {count} GPUs, numbered from 0")));
            }
            call!(context, hipRuntimeGetVersion(&mut version.0))?;
            version.require_supported()?;
            call!(context, hipGetDevicePropertiesR0600(&mut properties, ordinal))?;
            context
        };
        let description = Description {
            compute_units: properties.multiprocessors(),
            sharing: if properties.integrated() { Sharing::Integrated } else { Sharing::Discrete },
            ..describe(properties.name(), &properties.chip(), version)?
        };
        let context = Arc::new(context);
        let host_access = HostAccess::new(context.clone(), context.api.hipHostRegister as usize);
        // SAFETY: the emulator's function of this name has that type.
        let buffer_bytes = resolve("emulatorBufferBytes")
            .map(|address| unsafe { std::mem::transmute::<*const c_void, BufferBytes>(address) });
        Ok(Self { context, description, host_access, buffer_bytes })
    }

    /// Makes it this thread's current device, as a library's calls need.
    pub fn activate(&self) -> Result<()> {
        self.context.activate()
    }

    pub(crate) fn wait_for_null_stream(&self) -> Result<()> {
        // SAFETY: every device has that stream.
        unsafe { self.settle(&Resource::unowned(0)) }
    }

    /// HIP's number for it.
    pub fn ordinal(&self) -> i32 {
        self.context.ordinal
    }

    /// The file of the HIP library.
    pub fn library_file(&self) -> Option<PathBuf> {
        self.context.api.file()
    }
}

impl Device for Hip {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, bytes: u64) -> Result<Resource> {
        let (context, mut address) = (&self.context, 0);
        context.activate()?;
        // SAFETY: HIP fills the local.
        let status =
            context.beside_captures(|| unsafe { (context.api.hipMalloc)(&mut address, bytes as usize) });
        let checked = context.check("hipMalloc", status);
        if status == api::OUT_OF_MEMORY {
            let free_bytes = self.free_and_total_bytes().map(|[free, _]| free);
            return Err(RuntimeError::OutOfMemory { requested_bytes: bytes, free_bytes });
        }
        checked.map(|()| self.context.own(address, context.api.hipFree, Vec::new()))
    }

    fn free_and_total_bytes(&self) -> Option<[u64; 2]> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: HIP fills the locals.
        unsafe { call!(self.context, hipMemGetInfo(&mut free, &mut total)) }.ok()?;
        Some([free as u64, total as u64])
    }

    fn host_access(&self) -> Option<&HostAccess> {
        Some(&self.host_access)
    }

    /// An MI300A's caches are coherent with its processor's, so it caches even fine-grained memory.
    fn caches_registered_memory(&self) -> bool {
        let Description { driver_version, chip, .. } = &self.description;
        Version(*driver_version) >= Version::FIRST_WITH_COARSE_REGISTRATIONS || chip == "gfx942"
    }

    unsafe fn load_module(&self, image: &[u8]) -> Result<Resource> {
        // The loader keeps the pointer that it is given.
        let (image, mut module) = (image.to_vec(), 0);
        // SAFETY: the caller promises a whole code object, from whose header HIP takes the length.
        unsafe { call!(self.context, hipModuleLoadData(&mut module, image.as_ptr()))? };
        Ok(self.context.own(module, self.context.api.hipModuleUnload, image))
    }

    unsafe fn function(&self, module: &Resource, name: &str, _shared_bytes: u32) -> Result<u64> {
        let (name, mut function) = (terminated(name.as_bytes()), 0);
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, hipModuleGetFunction(&mut function, module.handle, name.as_ptr()))? };
        Ok(function)
    }

    fn create_stream(&self) -> Result<Resource> {
        let mut stream = 0;
        // SAFETY: HIP fills the local.
        unsafe { call!(self.context, hipStreamCreateWithFlags(&mut stream, api::STREAM_NON_BLOCKING))? };
        Ok(self.context.own(stream, self.context.api.hipStreamDestroy, Vec::new()))
    }

    unsafe fn upload(&self, stream: &Resource, to: u64, from: &[u8]) -> Result<()> {
        let (from, bytes) = (from.as_ptr() as u64, from.len());
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, hipMemcpyAsync(to, from, bytes, api::HOST_TO_DEVICE, stream.handle)) }
    }

    unsafe fn download(&self, stream: &Resource, to: *mut [u8], from: u64) -> Result<()> {
        let (to, bytes) = (to.cast::<u8>() as u64, to.len());
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, hipMemcpyAsync(to, from, bytes, api::DEVICE_TO_HOST, stream.handle)) }
    }

    unsafe fn copy(&self, stream: &Resource, to: u64, from: u64, bytes: u64) -> Result<()> {
        let (bytes, kind) = (bytes as usize, api::DEVICE_TO_DEVICE);
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, hipMemcpyAsync(to, from, bytes, kind, stream.handle)) }
    }

    unsafe fn zero(&self, stream: &Resource, to: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, hipMemsetAsync(to, 0, bytes as usize, stream.handle)) }
    }

    unsafe fn launch(
        &self,
        stream: &Resource,
        function: Function,
        grid: [u64; 2],
        arguments: &[u64],
    ) -> Result<()> {
        self.activate()?;
        // SAFETY: the caller's promise.
        unsafe { self.context.launch(stream, function, grid, arguments) }
    }

    unsafe fn launch_each(&self, stream: &Resource, launches: &[KernelLaunch]) -> Result<()> {
        self.activate()?;
        for KernelLaunch { function, grid, arguments } in launches {
            // SAFETY: the caller's promise.
            unsafe { self.context.launch(stream, *function, *grid, arguments)? };
        }
        Ok(())
    }

    fn declare_buffers(&self, bytes: &dyn Fn() -> Vec<u64>) {
        if let Some(declare) = self.buffer_bytes {
            let bytes = bytes();
            // SAFETY: it copies so many numbers.
            unsafe { declare(bytes.as_ptr(), bytes.len()) };
        }
    }

    fn replays_soundly(&self) -> bool {
        Version(self.description.driver_version) >= Version::FIRST_WITH_SOUND_GRAPHS
    }

    unsafe fn build_graph(&self, launches: &[KernelLaunch]) -> Option<Resource> {
        // SAFETY: the caller's promise.
        unsafe { self.context.chain(launches) }.ok()
    }

    unsafe fn replay(&self, stream: &Resource, graph: &Resource) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, hipGraphLaunch(graph.handle, stream.handle)) }
    }

    unsafe fn timestamp(&self, stream: &Resource) -> Result<Resource> {
        let mut event = 0;
        // SAFETY: HIP fills the local.
        unsafe { call!(self.context, hipEventCreateWithFlags(&mut event, 0))? };
        let event = self.context.own(event, self.context.api.hipEventDestroy, Vec::new());
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, hipEventRecord(event.handle, stream.handle))? };
        Ok(event)
    }

    unsafe fn wait(&self, stream: &Resource) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, hipStreamSynchronize(stream.handle)) }
    }

    unsafe fn elapsed(&self, start: &Resource, end: &Resource) -> Result<Duration> {
        let mut time_ms = 0.0;
        // SAFETY: the caller's promise.
        unsafe { call!(self.context, hipEventElapsedTime(&mut time_ms, start.handle, end.handle))? };
        Ok(Duration::try_from_secs_f32(time_ms / 1e3).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_that_lacks_functions_is_explained_by_its_version() {
        extern "C" fn version(version: &mut i32) -> i32 {
            *version = 50_221_153;
            0
        }
        let resolve = |name: &str| (name == "hipRuntimeGetVersion").then_some(version as *const c_void);
        // SAFETY: the one function has HIP's type.
        let error = unsafe { Hip::with_symbols(&resolve, 0, |_| None) }.err().unwrap();
        assert!(error.to_string().starts_with("HIP 5.2 is too old: wavefuse needs 6.2"), "{error}");
    }
}
