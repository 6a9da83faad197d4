//! The host's processor as a device. Its memory is the host's, and work is done as soon as it is queued.

mod features;
pub(crate) mod grid;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

pub use features::missing_features;
use memmap2::MmapMut;
use wavefuse_ir::Target;
use wavefuse_ir::program::Executable;

use crate::device::{Description, Device, Function, Resource, Sharing};
use crate::error::{Result, RuntimeError};

/// The host's processor.
pub struct Cpu {
    description: Description,
    opened: Instant,
}

impl Default for Cpu {
    fn default() -> Self {
        let description = Description {
            name: format!("{} processor", std::env::consts::ARCH),
            chip: model_name().unwrap_or(std::env::consts::ARCH.into()),
            compute_units: rayon::current_num_threads() as u32,
            driver_version: 0,
            sharing: Sharing::Host,
            isas: vec![&Target::CPU, &Target::CPU_GENERIC],
            caveat: None,
            max_grid: [i64::MAX as u64, 1],
            max_lanes: u64::MAX,
        };
        Self { description, opened: Instant::now() }
    }
}

fn model_name() -> Option<String> {
    let mut lines = BufReader::new(File::open("/proc/cpuinfo").ok()?).lines().map_while(|line| line.ok());
    Some(lines.find(|line| line.starts_with("model name"))?.split_once(':')?.1.trim().into())
}

/// Zeroed pages of the host's.
pub(crate) fn allocate(bytes: u64) -> Result<Resource> {
    let mut memory = map(bytes)?;
    Ok(Resource::new(memory.as_mut_ptr() as u64, move || drop(memory)))
}

fn map(bytes: u64) -> Result<MmapMut> {
    (usize::try_from(bytes).ok().and_then(|bytes| MmapMut::map_anon(bytes).ok()))
        .ok_or(RuntimeError::OutOfMemory { requested_bytes: bytes, free_bytes: None })
}

/// Makes instruction fetches see code that was just written. On x86 they always do.
fn synchronize_instruction_cache(_code: &[u8]) {
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
    {
        unsafe extern "C" {
            fn __clear_cache(start: *const u8, end: *const u8);
        }
        let range = _code.as_ptr_range();
        // SAFETY: the range is mapped. The C compiler's support library has this function.
        unsafe { __clear_cache(range.start, range.end) };
    }
}

impl Device for Cpu {
    fn description(&self) -> &Description {
        &self.description
    }

    fn runs(&self, executable: &Executable) -> bool {
        self.description.isas.iter().any(|isa| isa.name == executable.isa)
            && missing_features(executable).is_empty()
    }

    fn allocate(&self, bytes: u64) -> Result<Resource> {
        allocate(bytes)
    }

    unsafe fn load_module(&self, image: &[u8]) -> Result<Resource> {
        let mut code = map(image.len() as u64)?;
        code.copy_from_slice(image);
        let code = code.make_exec().map_err(|error| RuntimeError::Driver {
            call: "making code executable",
            cause: error.to_string(),
        })?;
        synchronize_instruction_cache(&code);
        Ok(Resource::new(code.as_ptr() as u64, move || drop(code)))
    }

    unsafe fn function(&self, module: &Resource, _name: &str, _shared_bytes: u32) -> Result<u64> {
        Ok(module.handle)
    }

    fn create_stream(&self) -> Result<Resource> {
        Ok(Resource::unowned(0))
    }

    unsafe fn upload(&self, _stream: &Resource, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { (to as *mut u8).copy_from_nonoverlapping(from.as_ptr(), from.len()) };
        Ok(())
    }

    unsafe fn download(&self, _stream: &Resource, to: *mut [u8], from: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<u8>().copy_from_nonoverlapping(from as *const u8, to.len()) };
        Ok(())
    }

    unsafe fn copy(&self, _stream: &Resource, to: u64, from: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { (to as *mut u8).copy_from_nonoverlapping(from as *const u8, bytes as usize) };
        Ok(())
    }

    unsafe fn zero(&self, _stream: &Resource, to: u64, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { (to as *mut u8).write_bytes(0, bytes as usize) };
        Ok(())
    }

    unsafe fn launch(
        &self,
        _stream: &Resource,
        function: Function,
        grid: [u64; 2],
        arguments: &[u64],
    ) -> Result<()> {
        // SAFETY: a CPU module starts with a function of this type, and the caller vouches for the rest.
        unsafe {
            grid::run(
                std::mem::transmute::<usize, grid::Kernel>(function.handle as usize),
                arguments,
                grid[0],
            )
        };
        Ok(())
    }

    unsafe fn timestamp(&self, _stream: &Resource) -> Result<Resource> {
        Ok(Resource::unowned(self.opened.elapsed().as_nanos() as u64))
    }

    unsafe fn wait(&self, _stream: &Resource) -> Result<()> {
        Ok(())
    }

    unsafe fn elapsed(&self, start: &Resource, end: &Resource) -> Result<Duration> {
        Ok(Duration::from_nanos(end.handle - start.handle))
    }
}
