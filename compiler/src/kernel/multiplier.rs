//! The matrix instructions (MFMA, WMMA, `mma`) and dot instructions, as one table. The facts are from AMD's ISA
//! manuals and matrix instruction calculator, and from the PTX manual's section on `mma`.

use wavefuse_ir::DType::{self, BF16, F16, F32, F64, I8};
use wavefuse_ir::Target;
use wavefuse_ir::target::{Dot, Matrix};

/// A matrix instruction, which adds to a wave's 16 by 16 sums, or a dot instruction, which adds to a lane's one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Multiplier {
    /// The 32-bit words of each operand that a lane gives it.
    pub words: usize,
    /// LLVM's name for it.
    pub intrinsic: &'static str,
}

impl Multiplier {
    /// The one that a target has for operands of this type.
    pub fn of(target: &Target, dtype: DType) -> Option<Self> {
        use Matrix::*;
        let (words, intrinsic) = match (target.matrix, dtype) {
            (Some(Mfma { generation: 4.. }), F16) => (4, "llvm.amdgcn.mfma.f32.16x16x32.f16"),
            (Some(Mfma { generation: 4.. }), BF16) => (4, "llvm.amdgcn.mfma.f32.16x16x32.bf16"),
            (Some(Mfma { generation: 4.. }), I8) => (4, "llvm.amdgcn.mfma.i32.16x16x64.i8"),
            (Some(Mfma { generation: 3 }), I8) => (2, "llvm.amdgcn.mfma.i32.16x16x32.i8"),
            (Some(Mfma { generation: 2.. }), BF16) => (2, "llvm.amdgcn.mfma.f32.16x16x16bf16.1k"),
            (Some(Mfma { generation: 2.. }), F64) => (2, "llvm.amdgcn.mfma.f64.16x16x4f64"),
            (Some(Mfma { .. }), F16) => (2, "llvm.amdgcn.mfma.f32.16x16x16f16"),
            (Some(Mfma { .. }), BF16) => (1, "llvm.amdgcn.mfma.f32.16x16x8bf16"),
            (Some(Mfma { .. }), F32) => (1, "llvm.amdgcn.mfma.f32.16x16x4f32"),
            (Some(Mfma { .. }), I8) => (1, "llvm.amdgcn.mfma.i32.16x16x16i8"),
            (Some(WmmaReplicated), F16) => (8, "llvm.amdgcn.wmma.f32.16x16x16.f16"),
            (Some(WmmaReplicated), BF16) => (8, "llvm.amdgcn.wmma.f32.16x16x16.bf16"),
            (Some(WmmaReplicated), I8) => (4, "llvm.amdgcn.wmma.i32.16x16x16.iu8"),
            (Some(Wmma), F16) => (4, "llvm.amdgcn.wmma.f32.16x16x16.f16"),
            (Some(Wmma), BF16) => (4, "llvm.amdgcn.wmma.f32.16x16x16.bf16"),
            (Some(Wmma), I8) => (2, "llvm.amdgcn.wmma.i32.16x16x16.iu8"),
            // These are 8 columns wide, and come in pairs.
            (Some(Mma), F16) => (4, "llvm.nvvm.mma.m16n8k16.row.col.f32.f32"),
            (Some(Mma), BF16) => (4, "llvm.nvvm.mma.m16n8k16.row.col.bf16"),
            (Some(Mma), I8) => (4, "llvm.nvvm.mma.m16n8k32.row.col.s8"),
            (None, _) => return Self::dot(target, dtype),
            _ => return None,
        };
        Some(Self { words, intrinsic })
    }

    /// The dot instruction that a target has for this type, whether or not it has a matrix instruction too. CDNA's for
    /// floats and RDNA 3's for bf16 are left out, as they take subnormal numbers for zero.
    pub fn dot(target: &Target, dtype: DType) -> Option<Self> {
        let intrinsic = match (target.dot?, dtype) {
            (_, I8) => "llvm.amdgcn.sdot4",
            _ if matches!(target.matrix, Some(Matrix::Mfma { .. })) => return None,
            (_, F16) => "llvm.amdgcn.fdot2",
            (Dot::F16Bf16I8, BF16) if target.matrix != Some(Matrix::WmmaReplicated) => {
                "llvm.amdgcn.fdot2.f32.bf16"
            }
            _ => return None,
        };
        Some(Self { words: 1, intrinsic })
    }

    /// The one that adds to so many sums of a lane: a dot instruction if there is one sum.
    pub fn adding_to(sums: usize, target: &Target, dtype: DType) -> Option<Self> {
        if sums == 1 { Self::dot(target, dtype) } else { target.matrix.and(Self::of(target, dtype)) }
    }
}
