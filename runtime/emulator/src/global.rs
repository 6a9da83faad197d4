//! What a running kernel can reach by a global address: the device's allocations and registered
//! pages, and its own arguments, dispatch packet and code.

use crate::Cause;
use crate::memory::{AddressSpace, Region};
use crate::shared::Touch;

/// A range of device addresses, and the host memory behind it.
#[derive(Clone, Copy)]
pub struct Window {
    address: u64,
    bytes: u64,
    pointer: *mut u8,
    pub is_allocation: bool,
}

impl Window {
    pub const EMPTY: Window =
        Window { address: 0, bytes: 0, pointer: std::ptr::null_mut(), is_allocation: false };

    fn onto(region: &Region) -> Window {
        let reach = region.reach();
        let pointer = (region.host - (region.address - reach.start)) as *mut u8;
        Window { address: reach.start, bytes: reach.end - reach.start, pointer, is_allocation: true }
    }

    #[inline(always)]
    pub fn holds(&self, address: u64, bytes: usize) -> bool {
        let offset = address.wrapping_sub(self.address);
        (offset < self.bytes) & (offset.wrapping_add(bytes as u64) <= self.bytes)
    }

    /// Valid for the bytes that the window [holds](Self::holds).
    #[inline(always)]
    pub fn pointer(&self, address: u64) -> *mut u8 {
        self.pointer.wrapping_add(address.wrapping_sub(self.address) as usize)
    }
}

pub struct GlobalMemory<'a> {
    pub allocations: &'a AddressSpace,
    /// Read-only data, each at its address.
    pub constants: [(u64, &'a [u8]); 3],
}

impl GlobalMemory<'_> {
    /// The window that holds all of these bytes, and permits the access.
    pub fn window(&self, address: u64, bytes: usize, touch: Touch) -> Result<Window, Cause> {
        for &(start, data) in &self.constants {
            let pointer = data.as_ptr().cast_mut();
            let window = Window { address: start, bytes: data.len() as u64, pointer, is_allocation: false };
            if window.holds(address, bytes) {
                return if touch == Touch::Read { Ok(window) } else { Err(Cause::ReadOnly { address }) };
            }
        }
        self.allocations.window(address, bytes, touch)
    }
}

impl AddressSpace {
    /// As [`GlobalMemory::window`]. Registrations that adjoin on both the host and the device are as one.
    pub fn window(&self, address: u64, bytes: usize, touch: Touch) -> Result<Window, Cause> {
        let outside = || {
            let below = self.below(address).map(|region| (region.address, region.bytes));
            Cause::OutsideAllocation { access: touch.name(), address, bytes, below }
        };
        let at = |address| match self.reaching(address).ok_or_else(outside)? {
            region if region.is_writable || touch == Touch::Read => Ok(Window::onto(region)),
            _ => Err(Cause::ReadOnly { address }),
        };
        let mut window = at(address)?;
        address.checked_add(bytes as u64).ok_or_else(outside)?;
        while !window.holds(address, bytes) {
            let end = window.address + window.bytes;
            let next =
                Some(at(end)?).filter(|next| next.pointer(end) == window.pointer(end)).ok_or_else(outside)?;
            window.bytes = next.address + next.bytes - window.address;
        }
        Ok(window)
    }
}
