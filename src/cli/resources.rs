//! What each kernel takes of a GPU, as its own code declares.

use std::collections::BTreeMap;

use object::LittleEndian;
use object::read::elf::{ElfFile64, ProgramHeader};
use serde::{Deserialize, Serialize};
use wavefuse_ir::target::Vendor;

/// The names that are read are those of LLVM's AMDGPUUsage, "Code Object V3 and Above Metadata". NVIDIA's
/// driver allots registers only when it loads the PTX, and the CPU has none of these.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Resources {
    #[serde(rename(deserialize = ".name"), skip_serializing)]
    name: String,
    /// For each lane; on CDNA, accumulation registers included.
    #[serde(rename(deserialize = ".vgpr_count"))]
    pub vector_registers: Option<u32>,
    #[serde(rename(deserialize = ".sgpr_count"))]
    pub scalar_registers: Option<u32>,
    #[serde(rename(deserialize = ".group_segment_fixed_size"))]
    pub shared_bytes: Option<u32>,
    /// For each lane, what did not fit in registers.
    #[serde(rename(deserialize = ".private_segment_fixed_size"))]
    pub scratch_bytes: Option<u32>,
}

/// Each kernel of a module, by name. A module that does not tell has none.
pub fn of_module(module: &[u8], vendor: Vendor) -> BTreeMap<String, Resources> {
    let kernels = match vendor {
        Vendor::Amd => code_object(module).unwrap_or_default(),
        Vendor::Nvidia => ptx(&String::from_utf8_lossy(module)),
        Vendor::Cpu => Vec::new(),
    };
    kernels.into_iter().map(|kernel| (kernel.name.clone(), kernel)).collect()
}

fn code_object(bytes: &[u8]) -> Option<Vec<Resources>> {
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(rename = "amdhsa.kernels")]
        kernels: Vec<Resources>,
    }
    let segments = ElfFile64::<LittleEndian>::parse(bytes).ok()?.elf_program_headers();
    let mut notes = segments.iter().find_map(|segment| segment.notes(LittleEndian, bytes).ok()?)?;
    Some(rmp_serde::from_slice::<Metadata>(notes.next().ok()??.desc()).ok()?.kernels)
}

/// LLVM declares an array that one kernel uses inside it, as `.shared .align 16 .b8 name[bytes];`.
fn ptx(text: &str) -> Vec<Resources> {
    let array_bytes = |line: &str| {
        let (_, rest) = line.trim_start().strip_prefix(".shared")?.split_once('[')?;
        rest.split_once(']')?.0.parse::<u32>().ok()
    };
    let kernel = |entry: &str| {
        let (name, body) = entry.split_once('(')?;
        let shared_bytes = Some(body.lines().filter_map(array_bytes).sum());
        Some(Resources { name: name.trim().into(), shared_bytes, ..Resources::default() })
    };
    text.split(".entry ").skip(1).filter_map(kernel).collect()
}
