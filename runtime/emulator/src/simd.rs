//! Rows of lanes, and the choice of host instructions for the loops over them.

use std::ops::{Deref, DerefMut};

pub const MAX_LANES: usize = 64;

/// One vector register: a word for each lane. A wave of 32 lanes uses the first half.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Row(pub [u32; MAX_LANES]);

impl Row {
    pub const ZERO: Row = Row([0; MAX_LANES]);

    /// Sets each lane to all ones or all zeros, by its bit of the mask.
    #[inline(always)]
    pub fn expand(&mut self, mask: u64, width: Width) {
        for (half, lanes) in self.as_chunks_mut::<32>().0.iter_mut().enumerate().take(width.lanes() / 32) {
            let bits = (mask >> (32 * half)) as u32;
            for (lane, word) in lanes.iter_mut().enumerate() {
                *word = if bits & 1 << lane != 0 { !0 } else { 0 };
            }
        }
    }

    /// The inverse of [`Row::expand`].
    #[inline(always)]
    pub fn compress(&self, width: Width) -> u64 {
        let mut mask = 0;
        for (half, lanes) in self.as_chunks::<32>().0.iter().enumerate().take(width.lanes() / 32) {
            let bits = lanes.iter().enumerate().fold(0, |bits, (lane, word)| bits | word & 1 << lane);
            mask |= u64::from(bits) << (32 * half);
        }
        mask
    }
}

impl Deref for Row {
    type Target = [u32; MAX_LANES];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Row {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// The lanes of a wave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Width(u32);

impl Width {
    pub const WAVE32: Width = Width(32);
    pub const WAVE64: Width = Width(64);

    /// The arithmetic changes nothing, but lets loops drop their bounds checks and remainders.
    #[inline(always)]
    pub fn lanes(self) -> usize {
        (self.0 as usize & !31).min(MAX_LANES)
    }

    #[inline(always)]
    pub fn all(self) -> u64 {
        u64::MAX >> (MAX_LANES - self.lanes())
    }
}

/// The lanes whose bits are set, lowest first.
#[inline(always)]
pub fn active(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % MAX_LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// Whether this host may call the functions that are compiled for AVX2, FMA and BMI on x86-64.
pub fn is_supported() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2");
    #[cfg(not(target_arch = "x86_64"))]
    true
}

/// Runs `body` with the host's wide vectors. That reaches only code that is inlined into it, hence the
/// `#[inline(always)]` on the path of every frequent instruction.
#[inline(always)]
pub fn vectorized<R>(body: impl FnOnce() -> R) -> R {
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,bmi1,bmi2"))]
    #[inline(never)]
    unsafe fn widened<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
    // SAFETY: the host has the features.
    if is_supported() { unsafe { widened(body) } } else { body() }
}
