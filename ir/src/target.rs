//! The instruction sets that wavefuse compiles for, as data. Passes ask for facts, never for names.

use std::fmt;

use crate::{Bindings, Expr};

/// The symbol that the runtime binds to the device's compute units when it loads a program.
pub const COMPUTE_UNITS: &str = "<compute units>";

/// Whose machine code a target runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Vendor {
    Amd,
    Nvidia,
    /// The processor that the compiler itself runs on.
    Cpu,
}

/// The family of a target's matrix instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Matrix {
    /// CDNA's, for f32, f16, bf16 and i8. The first generation has no f64, and bf16 at half the depth.
    Mfma {
        /// The generation of CDNA, from 1.
        generation: u8,
    },
    /// RDNA 3's, in which both halves of a wave hold the same operands.
    WmmaReplicated,
    /// RDNA 4's.
    Wmma,
    /// NVIDIA's.
    Mma,
}

/// The operand types for which a target has dot instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dot {
    /// f16 and 8-bit integers.
    F16I8,
    /// bf16 too.
    F16Bf16I8,
}

/// An instruction set and the facts about it that the compiler and runtime need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// Its name, which for GPUs is LLVM's.
    pub name: &'static str,
    /// Whose machine code it runs.
    pub vendor: Vendor,
    /// The lanes that run in lockstep; 1 where workgroups have a single lane.
    pub wave_width: u32,
    /// The shared memory that a workgroup may declare.
    pub shared_bytes: u32,
    /// The vector registers that a workgroup shares with the others on its compute unit.
    pub register_bytes: u32,
    /// The fewest and the most compute units that its chips have. On RDNA a pair counts as one, as in HIP.
    pub compute_unit_range: [u32; 2],
    /// Its matrix instructions.
    pub matrix: Option<Matrix>,
    /// Its dot instructions.
    pub dot: Option<Dot>,
    /// The generic ISA whose code also runs on this chip.
    pub generic: Option<&'static str>,
    /// For a generic ISA: what it gives up against its family's best chip.
    pub gives_up: Option<&'static str>,
}

const fn amd(name: &'static str, wave_width: u32, matrix: Option<Matrix>, dot: Option<Dot>) -> Target {
    Target {
        name,
        vendor: Vendor::Amd,
        wave_width,
        shared_bytes: 64 << 10,
        // RDNA gives a workgroup a pair of compute units. CDNA doubled the file in its second generation.
        register_bytes: match (wave_width, matrix) {
            (32, _) | (_, Some(Matrix::Mfma { generation: 2.. })) => 512 << 10,
            _ => 256 << 10,
        },
        compute_unit_range: [1, 1],
        matrix,
        dot,
        generic: None,
        gives_up: None,
    }
}

const fn generic(facts: Target, gives_up: &'static str) -> Target {
    Target { gives_up: Some(gives_up), ..facts }
}

const fn member(name: &'static str, family: Target) -> Target {
    Target { name, generic: Some(family.name), gives_up: None, ..family }
}

const fn nvidia(name: &'static str, shared_kibibytes: u32) -> Target {
    let (shared_bytes, register_bytes) = (shared_kibibytes << 10, 256 << 10);
    Target { vendor: Vendor::Nvidia, shared_bytes, register_bytes, ..amd(name, 32, Some(Matrix::Mma), None) }
}

const fn with_larger_file(chip: Target) -> Target {
    Target { register_bytes: 768 << 10, ..chip }
}

impl Target {
    const fn units(self, fewest: u32, most: u32) -> Target {
        Target { compute_unit_range: [fewest, most], ..self }
    }
}

const fn mfma(generation: u8) -> Option<Matrix> {
    Some(Matrix::Mfma { generation })
}

const GFX9: Target =
    generic(amd("gfx9-generic", 64, None, None), "dot instructions, mixed-precision and two-operand FMA");
const GFX9_4: Target =
    generic(amd("gfx9-4-generic", 64, mfma(3), Some(Dot::F16I8)), "fp8, bf8 and xf32 instructions");
const GFX10_1: Target = generic(amd("gfx10-1-generic", 32, None, None), "dot instructions");
const GFX10_3: Target = generic(amd("gfx10-3-generic", 32, None, Some(Dot::F16I8)), "nothing");
const GFX11: Target = generic(
    amd("gfx11-generic", 32, Some(Matrix::WmmaReplicated), Some(Dot::F16Bf16I8)),
    "scalar float instructions, the larger register file, and some speed to hazard workarounds",
);
const GFX12: Target = generic(amd("gfx12-generic", 32, Some(Matrix::Wmma), Some(Dot::F16Bf16I8)), "nothing");

/// A CPU counts as having so many, whatever its threads, so that no result depends on how many there are.
const CPU_UNITS: u32 = 128;

/// A name that is no target.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("`{name}` is not a known target; the nearest are {}", .nearest.join(", "))]
pub struct UnknownTarget {
    /// The name that was asked for.
    pub name: String,
    /// The known names that are most like it.
    pub nearest: Vec<&'static str>,
}

impl Target {
    /// The processor that the compiler runs on.
    pub const CPU: Target = member("cpu", Target::CPU_GENERIC);

    /// Any processor of its architecture: on x86-64, one with SSE4.2.
    pub const CPU_GENERIC: Target = generic(
        Target { vendor: Vendor::Cpu, shared_bytes: 0, ..amd("cpu-generic", 1, None, None) }
            .units(CPU_UNITS, CPU_UNITS),
        "AVX and fused multiply-add",
    );

    /// Every target.
    pub const ALL: &[Target] = &[
        Target::CPU,
        Target::CPU_GENERIC,
        member("gfx900", GFX9).units(56, 64),
        Target { dot: Some(Dot::F16I8), ..member("gfx906", GFX9) }.units(60, 64),
        member("gfx90c", GFX9).units(5, 8),
        amd("gfx908", 64, mfma(1), Some(Dot::F16I8)).units(120, 120),
        amd("gfx90a", 64, mfma(2), Some(Dot::F16I8)).units(104, 110),
        member("gfx942", GFX9_4).units(80, 304),
        // It loads gfx9-4-generic, but LLVM 22 gives that only gfx942's shorter waits after a matrix instruction.
        Target { shared_bytes: 160 << 10, ..amd("gfx950", 64, mfma(4), Some(Dot::F16Bf16I8)) }
            .units(256, 256),
        member("gfx1010", GFX10_1).units(16, 20),
        member("gfx1030", GFX10_3).units(30, 40),
        member("gfx1031", GFX10_3).units(18, 20),
        member("gfx1032", GFX10_3).units(14, 16),
        member("gfx1033", GFX10_3).units(4, 4),
        member("gfx1034", GFX10_3).units(6, 8),
        member("gfx1035", GFX10_3).units(2, 6),
        member("gfx1036", GFX10_3).units(1, 1),
        with_larger_file(member("gfx1100", GFX11)).units(35, 48),
        with_larger_file(member("gfx1101", GFX11)).units(24, 30),
        member("gfx1102", GFX11).units(14, 16),
        member("gfx1103", GFX11).units(2, 6),
        member("gfx1150", GFX11).units(6, 8),
        with_larger_file(member("gfx1151", GFX11)).units(8, 20),
        member("gfx1152", GFX11).units(2, 4),
        member("gfx1153", GFX11).units(1, 2),
        with_larger_file(member("gfx1200", GFX12)).units(14, 16),
        with_larger_file(member("gfx1201", GFX12)).units(24, 32),
        GFX9.units(5, 64),
        GFX9_4.units(80, 304),
        GFX10_1.units(11, 20),
        GFX10_3.units(1, 40),
        GFX11.units(1, 48),
        GFX12.units(14, 32),
        // sm_80 and sm_87 have 163 KiB, but with 99 their code runs on every later chip.
        nvidia("sm_80", 99).units(56, 108),
        nvidia("sm_86", 99).units(16, 84),
        nvidia("sm_87", 99).units(4, 16),
        nvidia("sm_89", 99).units(20, 142),
        nvidia("sm_90", 227).units(114, 132),
        nvidia("sm_100", 227).units(148, 148),
        nvidia("sm_103", 227).units(148, 160),
        nvidia("sm_110", 227).units(12, 20),
        nvidia("sm_120", 99).units(20, 188),
        nvidia("sm_121", 99).units(48, 48),
    ];

    /// The target of this name, in any letter case.
    pub fn named(name: &str) -> Result<&'static Target, UnknownTarget> {
        let lower = name.trim().to_ascii_lowercase();
        Self::ALL.iter().find(|target| target.name == lower).ok_or_else(|| {
            let mut nearest: Vec<&str> = Self::ALL.iter().map(|target| target.name).collect();
            let shared_prefix =
                |known: &str| known.bytes().zip(lower.bytes()).take_while(|(a, b)| a == b).count();
            nearest.sort_by_key(|known| {
                (strsim::damerau_levenshtein(known, &lower), std::cmp::Reverse(shared_prefix(known)))
            });
            nearest.truncate(4);
            UnknownTarget { name: name.into(), nearest }
        })
    }

    /// The compute units of the device that will run the code. A device outside the target's range counts as the
    /// nearest within it, so the bounds decide most comparisons with a fixed size when the code is compiled.
    pub fn compute_units(&self) -> Expr {
        let [fewest, most] = self.compute_unit_range.map(i64::from);
        Expr::symbol(COMPUTE_UNITS).maximum(fewest).minimum(most)
    }

    /// Gives [`Self::compute_units`] its value.
    pub fn bind_compute_units(bindings: &mut Bindings, count: u32) {
        bindings.insert(COMPUTE_UNITS.into(), count.into());
    }

    /// Whether this is a generic ISA, which runs on a whole family of chips.
    pub fn is_generic(&self) -> bool {
        self.gives_up.is_some()
    }

    /// Whether a workgroup has many lanes, with shuffles, barriers and shared memory between them.
    pub fn has_lanes(&self) -> bool {
        self.wave_width > 1
    }

    /// Whether a lane can have a buffer copied to shared memory, without passing through its registers.
    pub fn copies_asynchronously(&self) -> bool {
        self.vendor == Vendor::Nvidia
    }

    /// Whether it has loads that check their offset against a range, and give zeros outside it with no branch.
    pub fn has_buffer_loads(&self) -> bool {
        self.vendor == Vendor::Amd
    }

    /// Whether a wave must wait for all its loads before it reaches a barrier, as on Vega and CDNA 1.
    pub fn barrier_awaits_loads(&self) -> bool {
        self.wave_width == 64 && !matches!(self.matrix, Some(Matrix::Mfma { generation: 2.. }))
    }

    /// Whether a wave can issue two FMAs of f32 at once (VOPD), as it can from RDNA 3 on.
    pub fn has_dual_issue(&self) -> bool {
        matches!(self.matrix, Some(Matrix::Wmma | Matrix::WmmaReplicated))
    }

    /// The dies (XCDs) of the device, which take workgroups in turn and each have a second-level cache of their own.
    /// From CDNA 3 on they come in pairs, and have up to 38 compute units each.
    pub fn dies(&self) -> Expr {
        match self.matrix {
            Some(Matrix::Mfma { generation: 3.. }) => self.compute_units().div_ceil(2 * 38) * 2,
            _ => 1.into(),
        }
    }

    /// Whether one instruction gives the minimum or maximum of f32, with NaN if either is.
    pub fn extremes_keep_nan(&self) -> bool {
        self.vendor != Vendor::Amd
            || matches!(self.matrix, Some(Matrix::Wmma | Matrix::Mfma { generation: 4.. }))
    }

    /// Whether one instruction gives a multiply-add of f32 or f64 that rounds once. `cpu` stands for this machine.
    pub fn has_fma(&self) -> bool {
        #[cfg(target_arch = "x86_64")]
        if !self.has_lanes() {
            return !self.is_generic() && std::arch::is_x86_feature_detected!("fma");
        }
        true
    }

    /// Whether a long run of loads is spread out to fit the registers, where another back end would spill.
    pub fn paces_loads(&self) -> bool {
        self.vendor == Vendor::Nvidia
    }

    /// Whether a vector access needs no more than its element's alignment.
    pub fn unaligned_vectors(&self) -> bool {
        self.vendor != Vendor::Nvidia
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
