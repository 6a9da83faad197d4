//! Reads an AMD code object's header and metadata, as LLVM's AMDGPUUsage lays them out.

use object::LittleEndian;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct CodeObject {
    #[serde(skip)]
    pub abi_version: u8,
    #[serde(skip)]
    pub flags: u32,
    #[serde(rename = "amdhsa.target")]
    pub target: String,
    #[serde(rename = "amdhsa.kernels")]
    pub kernels: Vec<Metadata>,
}

#[derive(Deserialize)]
pub struct Metadata {
    #[serde(rename = ".name")]
    pub name: String,
    #[serde(rename = ".args", default)]
    pub arguments: Vec<Argument>,
    #[serde(rename = ".wavefront_size")]
    pub wave_width: u32,
    #[serde(rename = ".reqd_workgroup_size")]
    pub workgroup_size: [u32; 3],
    #[serde(rename = ".group_segment_fixed_size")]
    pub shared_bytes: u32,
    #[serde(rename = ".vgpr_count")]
    pub vector_registers: u32,
    #[serde(rename = ".private_segment_fixed_size")]
    scratch_bytes: u32,
    #[serde(rename = ".vgpr_spill_count")]
    vector_spills: u32,
}

#[derive(Deserialize)]
pub struct Argument {
    #[serde(rename = ".offset")]
    pub offset: usize,
    #[serde(rename = ".value_kind")]
    kind: String,
}

impl CodeObject {
    pub fn read(bytes: &[u8]) -> Self {
        let file = ElfFile64::<LittleEndian>::parse(bytes).unwrap();
        let header = file.elf_header();
        assert_eq!(header.e_type(LittleEndian), object::elf::ET_DYN, "HIP loads only linked objects");
        let mut notes = file
            .elf_program_headers()
            .iter()
            .find_map(|segment| segment.notes(LittleEndian, bytes).unwrap())
            .unwrap();
        let metadata = rmp_serde::from_slice(notes.next().unwrap().unwrap().desc()).unwrap();
        assert!(notes.next().unwrap().is_none(), "one note describes all kernels");
        Self { abi_version: header.e_ident().abi_version, flags: header.e_flags(LittleEndian).0, ..metadata }
    }

    /// What would slow a launch or make it fail: hidden arguments, the hostcall buffer among them, and spills.
    pub fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        for Metadata { name, arguments, scratch_bytes, vector_spills, .. } in &self.kernels {
            let hidden = arguments.iter().filter(|argument| argument.kind.starts_with("hidden"));
            faults.extend(
                hidden.map(|argument| format!("{name} on {} asks for {}", self.target, argument.kind)),
            );
            if scratch_bytes + vector_spills > 0 {
                faults.push(format!(
                    "{name} on {} spills {vector_spills} registers, to {scratch_bytes} bytes",
                    self.target
                ));
            }
        }
        faults
    }
}
