//! A device whose kernels are Rust functions, and which counts its memory and fails on demand.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::Duration;

use wavefuse_runtime::device::Sharing;
use wavefuse_runtime::device::cpu::Cpu;
use wavefuse_runtime::{Description, Device, Function, Resource, RuntimeError};

type Result<T> = std::result::Result<T, RuntimeError>;

pub const CAPACITY_BYTES: u64 = 1 << 20;
pub const MAX_WORKGROUPS: u64 = 1 << 19;

#[derive(Default)]
pub struct Counts {
    pub live_bytes: AtomicU64,
    pub peak_bytes: AtomicU64,
    pub allocations: AtomicU64,
    /// The call that brings this down to 0 fails.
    pub calls_to_failure: AtomicI64,
    /// Whether it does so by a panic.
    pub panics: AtomicBool,
    /// Whether a launch has not been waited for.
    is_busy: AtomicBool,
    /// How often memory was freed meanwhile.
    pub early_frees: AtomicU64,
}

pub struct Mock {
    cpu: Cpu,
    description: Description,
    pub counts: Arc<Counts>,
}

impl Mock {
    pub fn new(shares_memory: bool) -> Arc<Self> {
        let cpu = Cpu::default();
        let sharing = if shares_memory { Sharing::Host } else { Sharing::Discrete };
        let description = Description { max_grid: [MAX_WORKGROUPS, 1], sharing, ..cpu.description().clone() };
        Arc::new(Self { cpu, description, counts: Arc::default() })
    }

    fn call(&self) -> Result<&Cpu> {
        match self.counts.calls_to_failure.fetch_sub(1, SeqCst) {
            1 if self.counts.panics.load(SeqCst) => std::panic::resume_unwind(Box::new("injected")),
            1 => Err(RuntimeError::Driver { call: "a call", cause: "injected".into() }),
            _ => Ok(&self.cpu),
        }
    }
}

/// `to[i] = from[i] + amount`, with one workgroup for each i32. A negative sum sets the flag.
unsafe extern "C" fn add(arguments: *const u64, first: i64, end: i64) {
    // SAFETY: the tests' launches have these arguments, and a workgroup for each element.
    unsafe {
        let [from, to, flag, amount] = *arguments.cast::<[u64; 4]>();
        for index in first as usize..end as usize {
            let sum = *(from as *const i32).add(index) + amount as i32;
            *(to as *mut i32).add(index) = sum;
            if sum < 0 {
                *(flag as *mut u32) = 1;
            }
        }
    }
}

impl Device for Mock {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, bytes: u64) -> Result<Resource> {
        let counts = self.counts.clone();
        let free = CAPACITY_BYTES - counts.live_bytes.load(SeqCst);
        if bytes > free {
            return Err(RuntimeError::OutOfMemory { requested_bytes: bytes, free_bytes: Some(free) });
        }
        let memory = self.call()?.allocate(bytes)?;
        // SAFETY: the memory has this size. Real devices do not hand out zeros either.
        unsafe { (memory.handle as *mut u8).write_bytes(0xa5, bytes as usize) };
        counts.allocations.fetch_add(1, SeqCst);
        counts.peak_bytes.fetch_max(counts.live_bytes.fetch_add(bytes, SeqCst) + bytes, SeqCst);
        Ok(Resource::new(memory.handle, move || {
            drop(memory);
            counts.early_frees.fetch_add(counts.is_busy.load(SeqCst).into(), SeqCst);
            counts.live_bytes.fetch_sub(bytes, SeqCst);
        }))
    }

    unsafe fn load_module(&self, _image: &[u8]) -> Result<Resource> {
        self.call().map(|_| Resource::unowned(0))
    }

    unsafe fn function(&self, _module: &Resource, _name: &str, _shared_bytes: u32) -> Result<u64> {
        self.call().map(|_| add as *const () as u64)
    }

    fn create_stream(&self) -> Result<Resource> {
        self.call()?.create_stream()
    }

    unsafe fn upload(&self, stream: &Resource, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.call()?.upload(stream, to, from) }
    }

    unsafe fn download(&self, stream: &Resource, to: *mut [u8], from: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.call()?.download(stream, to, from) }
    }

    unsafe fn copy(&self, stream: &Resource, to: u64, from: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.call()?.copy(stream, to, from, bytes) }
    }

    unsafe fn zero(&self, stream: &Resource, to: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.call()?.zero(stream, to, bytes) }
    }

    unsafe fn launch(
        &self,
        stream: &Resource,
        function: Function,
        grid: [u64; 2],
        arguments: &[u64],
    ) -> Result<()> {
        self.counts.is_busy.store(true, SeqCst);
        // SAFETY: the caller's promise.
        unsafe { self.call()?.launch(stream, function, grid, arguments) }
    }

    unsafe fn timestamp(&self, stream: &Resource) -> Result<Resource> {
        // SAFETY: the caller's promise.
        unsafe { self.call()?.timestamp(stream) }
    }

    unsafe fn wait(&self, _stream: &Resource) -> Result<()> {
        self.call().map(|_| self.counts.is_busy.store(false, SeqCst))
    }

    unsafe fn elapsed(&self, start: &Resource, end: &Resource) -> Result<Duration> {
        // SAFETY: the caller's promise.
        unsafe { self.call()?.elapsed(start, end) }
    }
}
