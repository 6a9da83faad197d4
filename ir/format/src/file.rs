//! The `.wfp` file: a program as bytes, and back. The same program always gives the same bytes.
//!
//! | Bytes | Little-endian content |
//! |---|---|
//! | 8 | `\x89WFP\r\n\x1a\n` |
//! | 4 | the version, which rises only if this table changes |
//! | 4 | the CRC-32 of all from here to the first tensor |
//! | 8 | the length of the file |
//! | 8 | the length of the contents |
//! | | the [`Contents`] |
//! | | each tensor's elements: the first from the next multiple of 4096 bytes, the others of 256 |
//!
//! Each tensor has a checksum of its own, so reading a file does not read its weights.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use prost::Message;
use wavefuse_ir::{Graph, Program, SharedBytes, Tensor};

use crate::convert::{self, Stored, restore};
use crate::schema::{self, Contents, Notes};
use crate::{CompilerOptions, FormatError, Result, Source, damaged, version3};

pub const VERSION: u32 = 4;
const MAGIC: &[u8; 8] = b"\x89WFP\r\n\x1a\n";
/// The fields up to the length of the file, which every version has.
const HEADER_BYTES: usize = 24;
/// Where the bytes that the header's checksum covers start.
const CHECKED_START: usize = 16;
const CONTENTS_START: usize = 32;
/// The tensors start a page, so that a GPU which maps them in place maps nothing else of the file.
const PAGE_BYTES: usize = 4096;
const TENSOR_ALIGNMENT: usize = 256;

/// What a `.wfp` file holds.
#[derive(Clone, Debug, PartialEq)]
pub struct ProgramFile {
    /// The compiled code.
    pub program: Program,
    /// What it was compiled from, unless it is saved without.
    pub source: Option<Source>,
}

impl ProgramFile {
    /// The graph and the options, if it has them. The first call decodes them.
    pub fn decode_source(&self) -> Result<Option<(&Graph, &CompilerOptions)>> {
        self.source.as_ref().map(|source| source.decode(&self.program)).transpose()
    }

    /// The constants of the code, and then those of the graph, which are mostly the same tensors.
    pub fn tensors(&self) -> impl Iterator<Item = &Arc<Tensor>> + Clone {
        self.program.constants.iter().chain(self.source.iter().flat_map(|source| &source.constants))
    }

    /// The bytes that [`Self::write`] writes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes).expect("a vector takes every byte");
        bytes
    }

    /// Writes the file, each tensor from where it lies. The tensors get new checksums, so the caller must see
    /// that they are [intact](Tensor::is_intact).
    pub fn write(&self, file: &mut dyn Write) -> io::Result<()> {
        let (mut contents, tensors) = self.contents();
        let (mut data, mut data_bytes) = (Vec::new(), 0_usize);
        for tensor in &tensors {
            let pieces = [padding(data_bytes, TENSOR_ALIGNMENT), tensor.bytes()];
            let (dtype, shape) = (tensor.dtype().store(), tensor.shape().to_vec().store());
            contents.tensors.push(schema::Tensor { dtype, shape, checksum: checksum(&pieces) });
            data_bytes += pieces[0].len() + pieces[1].len();
            data.extend(pieces);
        }
        let contents = contents.encode_to_vec();
        let contents_end = CONTENTS_START + contents.len();
        let zeros = if data.is_empty() { &[] } else { padding(contents_end, PAGE_BYTES) };
        let lengths = [contents_end + zeros.len() + data_bytes, contents.len()];
        let lengths = lengths.map(|length| (length as u64).to_le_bytes());
        let checked = [lengths.as_flattened(), &contents, zeros];
        file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes(), &checksum(&checked).to_le_bytes()].concat())?;
        checked.into_iter().chain(data).try_for_each(|piece| file.write_all(piece))
    }

    /// The contents, but for their list of tensors, and the distinct tensors that they refer to by number.
    fn contents(&self) -> (Contents, Vec<Arc<Tensor>>) {
        let (mut tensors, mut numbers) = (Vec::new(), HashMap::new());
        let mut number = |tensor: &Arc<Tensor>| {
            *numbers.entry(tensor.clone()).or_insert_with(|| {
                tensors.push(tensor.clone());
                tensors.len() as u64 - 1
            })
        };
        let constants = self.program.constants.iter().map(&mut number).collect();
        let source = self.source.as_ref().map(|source| schema::Source {
            graph: source.encoded.clone(),
            constants: source.constants.iter().map(&mut number).collect(),
        });
        let origins = convert::store_origins(&self.program);
        let notes = Notes { origins, ..convert::store_notes(&self.program) }.encode_to_vec();
        let program = convert::store_program(&self.program, constants);
        (Contents { notes, tensors: Vec::new(), program, source }, tensors)
    }

    /// Reads a file of any version, and verifies its steps. Its tensors stay where they are, unread: the caller
    /// must see that they are [intact](Tensor::is_intact) before it uses them.
    pub fn read(file: &SharedBytes) -> Result<Self> {
        let bytes = (**file).as_ref();
        let (version, expected) = read_header(bytes)?;
        let (contents, contents_end) = match version {
            VERSION => read_contents(bytes, expected)?,
            _ => {
                // Version 3 has one checksum for all that follows the header, weights included.
                let (contents, rest) = version3::read(verified(&bytes[HEADER_BYTES..], expected)?)?;
                (contents, bytes.len() - rest.len())
            }
        };
        let tensors = read_tensors(file, contents.tensors, contents_end, version == VERSION)?;
        Ok(Self {
            program: convert::restore_program(contents.program, &contents.notes, &tensors)?,
            source: contents.source.map(|source| Source::restore(source, &tensors)).transpose()?,
        })
    }
}

/// The zeros from `position` to the next multiple of `alignment`.
fn padding(position: usize, alignment: usize) -> &'static [u8] {
    &[0; PAGE_BYTES][..position.next_multiple_of(alignment) - position]
}

fn checksum(pieces: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for piece in pieces {
        hasher.update(piece);
    }
    hasher.finalize()
}

fn verified(bytes: &[u8], expected: u32) -> Result<&[u8]> {
    if checksum(&[bytes]) == expected { Ok(bytes) } else { Err(damaged("its checksum does not match")) }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// The version and the checksum, if the file is all there and of a version that we read.
fn read_header(bytes: &[u8]) -> Result<(u32, u32)> {
    if bytes.iter().zip(MAGIC).any(|(found, expected)| found != expected) {
        return Err(FormatError::Foreign);
    }
    let truncated = |expected| FormatError::Truncated { expected, found: bytes.len() };
    let header = bytes.get(..HEADER_BYTES).ok_or(truncated(HEADER_BYTES as u64))?;
    let [version, checksum, length] = [8..12, 12..16, 16..24].map(|field| little_endian(&header[field]));
    if ![version3::VERSION, VERSION].contains(&(version as u32)) {
        Err(FormatError::Version(version as u32))
    } else if length > bytes.len() as u64 {
        Err(truncated(length))
    } else if length < bytes.len() as u64 {
        Err(damaged(format!("it has {} bytes, but its header says {length}", bytes.len())))
    } else {
        Ok((version as u32, checksum as u32))
    }
}

/// The contents, and where they end.
fn read_contents(bytes: &[u8], expected_checksum: u32) -> Result<(Contents, usize)> {
    let length = bytes.get(HEADER_BYTES..CONTENTS_START).map(little_endian);
    let encoded = length.and_then(|length| bytes[CONTENTS_START..].get(..length.try_into().ok()?));
    let encoded = encoded.ok_or_else(|| damaged("its contents lie outside the file"))?;
    let end = CONTENTS_START + encoded.len();
    verified(&bytes[CHECKED_START..end.next_multiple_of(PAGE_BYTES).min(bytes.len())], expected_checksum)?;
    let contents = schema::decode(encoded).map_err(|error| match (error, release(encoded)) {
        (FormatError::Unknown(what), Some(release)) => {
            FormatError::Unknown(format!("{what} of release {}", release.escape_debug()))
        }
        (error, _) => error,
    })?;
    Ok((contents, end))
}

/// The release that wrote these contents, whatever else they hold.
fn release(encoded: &[u8]) -> Option<String> {
    let notes = Notes::decode(&Contents::decode(encoded).ok()?.notes[..]).ok()?;
    Some(notes.release).filter(|release| !release.is_empty())
}

/// The tensors that follow the contents, and fill the rest of the file.
fn read_tensors(
    file: &SharedBytes,
    entries: Vec<schema::Tensor>,
    contents_end: usize,
    have_checksums: bool,
) -> Result<Vec<Arc<Tensor>>> {
    let file_bytes = (**file).as_ref().len();
    let mut end = if entries.is_empty() { contents_end } else { contents_end.next_multiple_of(PAGE_BYTES) };
    let mut tensors = Vec::new();
    for entry in entries {
        let (dtype, shape): (_, Vec<usize>) = (restore(entry.dtype)?, restore(entry.shape)?);
        let (padding_start, start) = (end, end.next_multiple_of(TENSOR_ALIGNMENT));
        end = Tensor::byte_length(dtype, &shape)
            .and_then(|bytes| start.checked_add(bytes))
            .filter(|&end| end <= file_bytes)
            .ok_or_else(|| damaged("a tensor lies outside the file"))?;
        let tensor = match have_checksums {
            true => Tensor::stored(dtype, &shape, file.clone(), start..end, padding_start, entry.checksum),
            false => Tensor::shared(dtype, &shape, file.clone(), start..end),
        };
        tensors.push(Arc::new(tensor?));
    }
    if end == file_bytes { Ok(tensors) } else { Err(damaged("it goes on after its last tensor")) }
}
