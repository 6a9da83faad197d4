//! What a compute unit gets done in a cycle, for the [estimates](super::estimate).
//!
//! NVIDIA's rates were fitted on an H100. AMD's are the peaks of its documentation, of which a loop is taken to reach
//! the same share. On RDNA a unit is a pair of compute units, with four SIMDs of 32 lanes. Before it, a unit has four of 16.

use wavefuse_ir::target::{Matrix, Vendor};
use wavefuse_ir::{DType, Target};

use super::mma::WaveMma;

/// The share of a matrix instruction's peak that a main loop reaches.
const SHARE_OF_PEAK: f64 = 0.83;

#[derive(Clone, Copy)]
pub struct Rates {
    /// The instructions of single lanes.
    pub instructions: f64,
    /// The bytes that it brings from the second-level cache to its shared memory.
    pub fill_bytes: f64,
    target: &'static Target,
}

impl Rates {
    pub fn of(target: &'static Target) -> Self {
        // AMD's bytes pass the first-level cache at 64 a cycle, and are then stored to shared memory at the same rate.
        let (instructions, fill_bytes) = match (target.vendor, target.wave_width) {
            (Vendor::Amd, 64) => (50.0, 32.0),
            (Vendor::Amd, _) => (100.0, 64.0),
            _ => (100.0, 72.0),
        };
        Self { instructions, fill_bytes, target }
    }

    /// The cycles for which a wave keeps shared memory busy with one element of its fragments. NVIDIA's are part of its
    /// fitted rates, and without a matrix instruction the arithmetic hides them.
    pub fn fragment_cycles(&self, mma: WaveMma) -> f64 {
        let bytes_per_cycle = match mma.matrix {
            None | Some(Matrix::Mma) => return 0.0,
            // A pair of RDNA's units reads 256 bytes, but on RDNA 3 each half of a wave needs them all.
            Some(Matrix::Mfma { generation: ..4 } | Matrix::WmmaReplicated) => 128.0,
            Some(Matrix::Mfma { .. } | Matrix::Wmma) => 256.0,
        };
        mma.dtype.bytes() as f64 / bytes_per_cycle
    }

    /// The multiply-adds of an MMA.
    pub fn multiply_adds(&self, mma: WaveMma) -> f64 {
        let Some(matrix) = mma.matrix else {
            // A dot instruction takes a word of each operand, and f64 is taken to run at half the rate of f32.
            let pairing = if mma.issues_dual(self.target) { 2.0 } else { 1.0 };
            return self.instructions * pairing * 4.0 / mma.dtype.bytes() as f64;
        };
        let peak = match (matrix, mma.dtype) {
            (Matrix::Mma, dtype) => return 3400.0 / dtype.bytes() as f64,
            (Matrix::Mfma { generation: 4.. }, DType::F64) => 64,
            (Matrix::Mfma { .. }, DType::F32 | DType::F64) => 128,
            (Matrix::Mfma { generation: 1 }, DType::BF16) => 256,
            (Matrix::Mfma { generation: ..3 } | Matrix::WmmaReplicated, _) => 512,
            (Matrix::Mfma { generation: 3 } | Matrix::Wmma, dtype) => 2048 / dtype.bytes(),
            (Matrix::Mfma { .. }, dtype) => 4096 / dtype.bytes(),
        };
        SHARE_OF_PEAK * peak as f64
    }
}
