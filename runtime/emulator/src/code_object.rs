//! Reads a linked AMD code object: its loaded image, and each kernel's descriptor and metadata.
//!
//! The formats are in LLVM's AMDGPUUsage: "ELF Code Object" and "Code Object V5 Metadata".

use std::sync::{Arc, OnceLock};

use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol, elf};
use serde::Deserialize;

use crate::chip::Chip;
use crate::descriptor::Descriptor;
use crate::hip::Status;
use crate::instructions::Program;

type File<'a> = ElfFile64<'a, LittleEndian>;

pub const HEADER_BYTES: usize = 64;
const ELFOSABI_AMDGPU_HSA: u8 = 64;
const NT_AMDGPU_METADATA: u32 = 32;
/// Far more than any code object or argument list needs, and little enough to allocate.
const SIZE_LIMIT_BYTES: usize = 1 << 28;
/// More than any chip gives a lane.
const SCRATCH_LIMIT_BYTES: u32 = 2 << 20;

pub struct Kernel {
    pub chip: &'static Chip,
    pub metadata: Metadata,
    pub descriptor: Descriptor,
    /// The loadable segments of its code object, laid out as in device memory.
    pub image: Arc<[u8]>,
    /// Where the kernel's instructions are in the image.
    pub code: std::ops::Range<usize>,
    program: OnceLock<Program>,
}

impl Kernel {
    /// The instructions, decoded at the first launch.
    pub fn program(&self) -> &Program {
        self.program.get_or_init(|| Program::decode(self))
    }
}

#[derive(Deserialize)]
struct Note {
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<Metadata>,
}

#[derive(Deserialize)]
pub struct Metadata {
    #[serde(rename = ".name")]
    pub name: String,
    #[serde(rename = ".symbol")]
    symbol: String,
    #[serde(rename = ".args", default)]
    pub arguments: Vec<Argument>,
    #[serde(rename = ".kernarg_segment_size")]
    pub argument_bytes: usize,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub max_workgroup_size: u32,
}

#[derive(Deserialize)]
pub struct Argument {
    #[serde(rename = ".offset")]
    pub offset: usize,
    #[serde(rename = ".size")]
    pub bytes: usize,
    #[serde(rename = ".value_kind")]
    pub kind: String,
}

impl Argument {
    /// Whether the runtime supplies it, and not the caller.
    pub fn is_hidden(&self) -> bool {
        self.kind.starts_with("hidden_")
    }
}

/// The length of the ELF file with this header. HIP is given none, and also takes it from the end of
/// the section table.
pub fn length(header: &[u8; HEADER_BYTES]) -> Option<usize> {
    let header = elf::FileHeader64::<LittleEndian>::parse(&header[..]).ok()?;
    let table_bytes = u64::from(header.e_shnum(LittleEndian)) * u64::from(header.e_shentsize(LittleEndian));
    let bytes = usize::try_from(header.e_shoff(LittleEndian).checked_add(table_bytes)?).ok()?;
    (bytes <= SIZE_LIMIT_BYTES).then_some(bytes)
}

/// Loads a code object as HIP of this version would on this chip.
pub fn load(bytes: &[u8], chip: &'static Chip, hip_version: i32) -> Result<Vec<Kernel>, Status> {
    let file = File::parse(bytes).map_err(|_| Status::InvalidImage)?;
    let header = file.elf_header();
    let code_object_version = u32::from(header.e_ident().abi_version) + 2;
    if header.e_machine(LittleEndian) != elf::EM_AMDGPU
        || header.e_type(LittleEndian) != elf::ET_DYN
        || header.e_ident().os_abi.0 != ELFOSABI_AMDGPU_HSA
        || !(4..=6).contains(&code_object_version)
    {
        return Err(Status::InvalidImage);
    }
    let knows_generics = hip_version >= 60_400_000 && code_object_version >= 6;
    if !chip.loads(header.e_flags(LittleEndian).0, knows_generics) {
        return Err(Status::NoBinaryForGpu);
    }
    read_kernels(&file, chip).ok_or(Status::InvalidKernelFile)
}

fn read_kernels(file: &File, chip: &'static Chip) -> Option<Vec<Kernel>> {
    // Nothing defines a symbol for a module, and relocations are not applied.
    if file.dynamic_symbols().any(|symbol| symbol.is_undefined())
        || file.dynamic_relocations().is_some_and(|mut relocations| relocations.next().is_some())
    {
        return None;
    }
    let image = read_image(file)?;
    read_note(file)?.kernels.into_iter().map(|metadata| read_kernel(file, chip, &image, metadata)).collect()
}

fn read_image(file: &File) -> Option<Arc<[u8]>> {
    let mut bytes = Vec::new();
    for segment in file.segments() {
        let end = usize::try_from(segment.address().checked_add(segment.size())?).ok()?;
        if end > SIZE_LIMIT_BYTES {
            return None;
        }
        bytes.resize(bytes.len().max(end), 0);
        let data = segment.data().ok()?;
        bytes[segment.address() as usize..].get_mut(..data.len())?.copy_from_slice(data);
    }
    Some(bytes.into())
}

fn read_note(file: &File) -> Option<Note> {
    let segments = file.elf_program_headers().iter();
    let notes = segments.filter_map(|segment| segment.notes(LittleEndian, file.data()).ok().flatten());
    let note = notes
        .flat_map(|notes| notes.map_while(Result::ok))
        .find(|note| note.name() == b"AMDGPU" && note.n_type(LittleEndian).0 == NT_AMDGPU_METADATA)?;
    rmp_serde::from_slice(note.desc()).ok()
}

fn read_kernel(file: &File, chip: &'static Chip, image: &Arc<[u8]>, metadata: Metadata) -> Option<Kernel> {
    let address = file.dynamic_symbols().find(|symbol| symbol.name() == Ok(&metadata.symbol))?.address();
    let descriptor = Descriptor::read(image.get(address as usize..)?.first_chunk()?);
    let entry = address.checked_add_signed(descriptor.entry_offset)?;
    let section = file.section_by_name(".text")?;
    let section_end = section.address().checked_add(section.size())?;
    let later_symbols = file.dynamic_symbols().map(|symbol| symbol.address()).filter(|&start| start > entry);
    let code = entry as usize..later_symbols.fold(section_end, u64::min) as usize;
    let fits =
        |argument: &Argument| argument.offset.saturating_add(argument.bytes) <= metadata.argument_bytes;
    let is_sound = image.get(code.clone()).is_some()
        && descriptor.scratch_bytes <= SCRATCH_LIMIT_BYTES
        && metadata.argument_bytes <= SIZE_LIMIT_BYTES
        && metadata.arguments.iter().all(fits);
    is_sound.then(|| Kernel {
        chip,
        metadata,
        descriptor,
        image: image.clone(),
        code,
        program: OnceLock::new(),
    })
}
