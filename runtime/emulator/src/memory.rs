//! The memory that a device can reach: regions of host memory, each at a device address.
//!
//! A discrete card's addresses are never reused, lie far apart, and are not valid on the host. So a use
//! after free, a long overrun and a host dereference all fail, and do not land in other data.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use memmap2::{MmapOptions, MmapRaw};

/// What fresh memory holds: NaN in every float type.
pub const POISON: u8 = 0xff;

/// Away from the host's addresses, and within the 48 bits that a buffer descriptor holds.
const DEVICE_ONLY: std::ops::Range<u64> = 1 << 47..1 << 48;
/// The unallocated distance that follows each region.
const GAP_BYTES: usize = 1 << 20;
const POISON_CHUNK_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// From `hipMalloc`.
    Device,
    /// From `hipHostMalloc`.
    Host,
}

/// One allocation.
pub struct Region {
    pub address: u64,
    pub bytes: usize,
    pub origin: Origin,
    backing: MmapRaw,
}

impl Region {
    /// Poisoned memory. If it is `host_visible`, its device address is its host address.
    pub fn allocate(bytes: usize, origin: Origin, host_visible: bool) -> Option<Region> {
        let backing = poisoned(bytes).ok()?;
        let address = if host_visible { backing.as_ptr() as u64 } else { reserve_addresses(bytes)? };
        Some(Region { address, bytes, origin, backing })
    }

    /// The host's pointer to these bytes, if all of them are inside the region.
    pub fn translate(&self, address: u64, bytes: usize) -> Option<*mut u8> {
        let offset = usize::try_from(address.checked_sub(self.address)?).ok()?;
        (offset.checked_add(bytes)? <= self.bytes).then(|| self.backing.as_mut_ptr().wrapping_add(offset))
    }
}

/// The first device-only address that has not been given out.
static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(DEVICE_ONLY.start + GAP_BYTES as u64);

fn reserve_addresses(bytes: usize) -> Option<u64> {
    let length = bytes.checked_add(GAP_BYTES)?.checked_next_multiple_of(GAP_BYTES)? as u64;
    let advance = |next: u64| next.checked_add(length).filter(|end| DEVICE_ONLY.contains(end));
    NEXT_ADDRESS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, advance).ok()
}

pub fn is_device_only(address: u64) -> bool {
    (DEVICE_ONLY.start..NEXT_ADDRESS.load(Ordering::Relaxed)).contains(&address)
}

/// Maps `bytes` of poison. Whole chunks are copy-on-write views of one file, and cost nothing until used.
fn poisoned(bytes: usize) -> io::Result<MmapRaw> {
    static CHUNK: LazyLock<io::Result<File>> = LazyLock::new(|| {
        let mut file = tempfile::tempfile()?;
        io::copy(&mut io::Read::take(io::repeat(POISON), POISON_CHUNK_BYTES as u64), &mut file)?;
        file.flush().map(|()| file)
    });
    let mut map = MmapOptions::new().len(bytes.saturating_add(GAP_BYTES)).no_reserve_swap().map_anon()?;
    for chunk in map[..bytes].chunks_mut(POISON_CHUNK_BYTES) {
        let Some(file) = (chunk.len() == POISON_CHUNK_BYTES).then(|| CHUNK.as_ref().ok()).flatten() else {
            chunk.fill(POISON);
            continue;
        };
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE;
        // SAFETY: the chunk is whole pages of a mapping that only this function knows, and that will
        // unmap their replacement. Nobody else can reach the unnamed file.
        let view = unsafe {
            libc::mmap(chunk.as_mut_ptr().cast(), chunk.len(), protection, flags, file.as_raw_fd(), 0)
        };
        if view == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(map.into())
}

/// A device's regions, in order of address. A clone keeps them alive.
#[derive(Clone, Default)]
pub struct AddressSpace {
    regions: Vec<Arc<Region>>,
}

impl AddressSpace {
    pub fn insert(&mut self, region: Region) {
        let position = self.regions.partition_point(|other| other.address < region.address);
        self.regions.insert(position, Arc::new(region));
    }

    /// Whether there was a region that starts at this address.
    pub fn remove(&mut self, address: u64) -> bool {
        let position = self.regions.binary_search_by_key(&address, |region| region.address);
        position.map(|position| self.regions.remove(position)).is_ok()
    }

    /// The last region that starts at or below the address.
    pub fn below(&self, address: u64) -> Option<&Arc<Region>> {
        self.regions[..self.regions.partition_point(|region| region.address <= address)].last()
    }

    pub fn containing(&self, address: u64) -> Option<&Arc<Region>> {
        self.below(address).filter(|region| region.translate(address, 1).is_some())
    }

    pub fn allocated_bytes(&self, origin: Origin) -> u64 {
        self.regions.iter().filter(|region| region.origin == origin).map(|region| region.bytes as u64).sum()
    }
}
