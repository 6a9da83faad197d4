//! A workgroup's shared memory (LDS), and the detection of races on it.
//!
//! Between two barriers the waves run one after the other, each for one turn. Two of them race if both
//! touch a byte in that interval, unless both only read it, both use atomics, or both write the same
//! value. So a race is found whichever order would have exposed it.

use crate::Cause;
use crate::memory::POISON;

/// On a chip, a read beyond a workgroup's shared memory gives zeros (CDNA 3's manual, "Out-of-Range behavior"). That
/// is nearly always a mistake, but Tensile's kernels clear their accumulators by reading here (its `ldsOOB`).
const ZEROS_ADDRESS: usize = 0xf0_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Touch {
    Read,
    Write,
    Atomic,
}

impl Touch {
    pub fn name(self) -> &'static str {
        ["read", "write", "atomic update"][self as usize]
    }
}

/// Who has touched 64 bytes since the last barrier: a bit for each byte, for each kind of touch.
#[derive(Clone, Copy, Default)]
struct Marks {
    this_wave: [u64; 3],
    earlier_waves: [u64; 3],
}

pub struct SharedMemory {
    bytes: Vec<u8>,
    marks: Vec<Marks>,
    /// Whether any wave has written since the last barrier.
    is_changing: bool,
    /// What a read at [`ZEROS_ADDRESS`] finds.
    zeros: [u8; 64],
}

impl SharedMemory {
    pub fn new(bytes: usize) -> SharedMemory {
        SharedMemory {
            bytes: vec![POISON; bytes],
            marks: vec![Marks::default(); bytes.div_ceil(64)],
            is_changing: false,
            zeros: [0; 64],
        }
    }

    pub fn start_workgroup(&mut self) {
        self.bytes.fill(POISON);
    }

    pub fn end_turn(&mut self) {
        for Marks { this_wave, earlier_waves } in &mut self.marks {
            *earlier_waves = std::array::from_fn(|touch| earlier_waves[touch] | this_wave[touch]);
            *this_wave = [0; 3];
        }
    }

    pub fn pass_barrier(&mut self) {
        self.marks.fill(Marks::default());
        self.is_changing = false;
    }

    /// The common case of [`Self::access`], for many lanes at once: reads that cannot race with anything
    /// earlier, each in bounds and aligned to its size. Returns the first byte's pointer if this is that case.
    #[inline(always)]
    pub fn read_quickly(&mut self, addresses: &[u64], bytes: usize) -> Option<*mut u8> {
        let combined =
            |(any, highest): (u32, u32), &address: &u64| (any | address as u32, highest.max(address as u32));
        let (any, highest) = addresses.iter().fold((0, 0), combined);
        let is_aligned = bytes.is_power_of_two() && any as usize & (bytes - 1) == 0;
        if self.is_changing || !is_aligned || highest as usize + bytes > self.bytes.len() {
            return None;
        }
        let span = u64::MAX >> (64 - bytes);
        for &address in addresses {
            self.marks[address as u32 as usize / 64].this_wave[Touch::Read as usize] |=
                span << (address % 64);
        }
        Some(self.bytes.as_mut_ptr())
    }

    /// Checks and records an access of at most 64 bytes, and returns a pointer to them. `is_repeat`
    /// tells whether a write would leave these bytes as they are.
    #[inline(always)]
    pub fn access(
        &mut self,
        address: u64,
        bytes: usize,
        touch: Touch,
        is_repeat: impl Fn(&[u8]) -> bool,
    ) -> Result<*mut u8, Cause> {
        let start = address as u32 as usize;
        let Some(current) = self.bytes.get(start..start + bytes) else {
            if (start, touch) == (ZEROS_ADDRESS, Touch::Read) {
                return Ok(self.zeros.as_mut_ptr());
            }
            return Err(Cause::OutsideShared { address: start as u64, bytes, size: self.bytes.len() });
        };
        self.is_changing |= touch != Touch::Read;
        let (span, shift) = (u64::MAX >> (64 - bytes), start % 64);
        let mut record = |marks: usize, bits: u64| {
            let marks = &mut self.marks[marks];
            let [read, written, updated] = marks.earlier_waves;
            let suspects = if touch == Touch::Read { written | updated } else { read | written | updated };
            if suspects & bits != 0 {
                marks.check(bits, touch, touch == Touch::Write && is_repeat(current), start)?;
            }
            marks.this_wave[touch as usize] |= bits;
            Ok(())
        };
        record(start / 64, span << shift)?;
        if shift + bytes > 64 {
            record(start / 64 + 1, span >> (64 - shift))?;
        }
        Ok(self.bytes.as_mut_ptr().wrapping_add(start))
    }
}

impl Marks {
    #[cold]
    fn check(&self, bits: u64, touch: Touch, is_repeat: bool, address: usize) -> Result<(), Cause> {
        let [read, written, updated] = self.earlier_waves;
        // Waves that all write one value may each read it back.
        let conflicts = match touch {
            Touch::Read => [0, written & !self.this_wave[Touch::Write as usize], updated],
            Touch::Write if is_repeat => [read & !written, 0, updated],
            Touch::Write => [read, written, updated],
            Touch::Atomic => [read, written, 0],
        };
        let mut touches = [Touch::Read, Touch::Write, Touch::Atomic].into_iter();
        touches.find(|&earlier| conflicts[earlier as usize] & bits != 0).map_or(Ok(()), |earlier| {
            Err(Cause::SharedRace { address: address as u64, access: touch.name(), earlier: earlier.name() })
        })
    }
}
