//! The `.wfp` file: a program as bytes, and back. The same program always gives the same bytes.
//!
//! | Bytes | Little-endian content |
//! |---|---|
//! | 8 | `\x89WFP\r\n\x1a\n` |
//! | 4 | the format's version, which rises with any change to a type that is stored |
//! | 4 | the CRC-32 of all that follows this header |
//! | 8 | the length of the file |
//! | | [`Contents`] in postcard's encoding |
//! | | each tensor's elements: the first from the next multiple of 4096 bytes, the others of 256 |

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Executable, Program};
use crate::{DType, Graph, Node, NodeId, Op, SharedBytes, Signature, Tensor, TensorError, TensorType};

const MAGIC: &[u8; 8] = b"\x89WFP\r\n\x1a\n";
const VERSION: u32 = 3;
const HEADER_BYTES: usize = 24;
/// The tensors start a page, so that a GPU which maps them in place maps nothing else of the file.
const PAGE_BYTES: usize = 4096;
const TENSOR_ALIGNMENT: usize = 256;

/// What a `.wfp` file holds. `Options` are the compiler's, of which this crate knows nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct ProgramFile<Options> {
    /// The compiled code.
    pub program: Program,
    /// What it was compiled from, so that it can be compiled again for another chip.
    pub source: Option<(Graph, Options)>,
}

/// Why bytes are no program.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum FileError {
    #[error("this is not a wavefuse program: it does not start as a .wfp file does")]
    Foreign,
    #[error("the program has format version {0}, but this wavefuse reads version {VERSION}; {cure}",
        cure = if *.0 > VERSION { "a newer wavefuse wrote it" } else { "compile it again" })]
    Version(u32),
    #[error("the program is truncated: it has {found} bytes, and needs {expected}")]
    Truncated { expected: u64, found: usize },
    #[error("the program is damaged: {0}")]
    Damaged(String),
    #[error(transparent)]
    Tensor(#[from] TensorError),
}

/// Everything but the elements of tensors, which the program and its graph share by number.
#[derive(Serialize, Deserialize)]
struct Contents<Options> {
    tensors: Vec<(DType, Vec<usize>)>,
    signature: Signature,
    constants: Vec<usize>,
    executables: Vec<Executable>,
    source: Option<(StoredGraph, Options)>,
}

#[derive(Serialize, Deserialize)]
struct StoredGraph {
    signature: Signature,
    nodes: Vec<(StoredOp, TensorType)>,
    outputs: Vec<NodeId>,
}

#[derive(Serialize, Deserialize)]
enum StoredOp {
    Const(usize),
    Other(Op),
}

impl<Options: Serialize + DeserializeOwned> ProgramFile<Options> {
    /// The file's bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes).expect("a vector takes every byte");
        bytes
    }

    /// Writes the file, each tensor from where it lies.
    pub fn write(&self, file: &mut dyn Write) -> io::Result<()> {
        let (contents, tensors) = self.encode();
        let (mut pieces, mut length) = (vec![&contents[..]], HEADER_BYTES + contents.len());
        for (number, tensor) in tensors.iter().enumerate() {
            let start = tensor_start(number, length);
            pieces.extend([&[0; PAGE_BYTES][..start - length], tensor.bytes()]);
            length = start + tensor.bytes().len();
        }
        let mut checksum = crc32fast::Hasher::new();
        pieces.iter().for_each(|piece| checksum.update(piece));
        let (checksum, length) = (checksum.finalize().to_le_bytes(), (length as u64).to_le_bytes());
        file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes(), &checksum, &length].concat())?;
        pieces.into_iter().try_for_each(|piece| file.write_all(piece))
    }

    /// The encoded [`Contents`], and the distinct tensors that they refer to.
    fn encode(&self) -> (Vec<u8>, Vec<Arc<Tensor>>) {
        let (mut tensors, mut numbers) = (Vec::new(), HashMap::new());
        let mut number = |tensor: &Arc<Tensor>| {
            *numbers.entry(tensor.clone()).or_insert_with(|| {
                tensors.push(tensor.clone());
                tensors.len() - 1
            })
        };
        let constants = self.program.constants.iter().map(&mut number).collect();
        let source = self.source.as_ref().map(|(graph, options)| {
            let nodes = graph.nodes().map(|(_, Node { op, ty })| match op {
                Op::Const(tensor) => (StoredOp::Const(number(tensor)), ty.clone()),
                _ => (StoredOp::Other(op.clone()), ty.clone()),
            });
            let (signature, outputs) = (graph.signature().clone(), graph.outputs().to_vec());
            (StoredGraph { signature, nodes: nodes.collect(), outputs }, options)
        });
        let contents = Contents {
            tensors: tensors.iter().map(|tensor| (tensor.dtype(), tensor.shape().to_vec())).collect(),
            signature: self.program.signature.clone(),
            constants,
            executables: self.program.executables.clone(),
            source,
        };
        (postcard::to_stdvec(&contents).expect("postcard encodes every stored type"), tensors)
    }

    /// Reads and verifies a file, whose tensors stay where they are. Its machine code cannot be verified.
    pub fn read(file: &SharedBytes) -> Result<Self, FileError> {
        let bytes = (**file).as_ref();
        let (contents, rest): (Contents<Options>, _) =
            postcard::take_from_bytes(checked_body(bytes)?).map_err(damaged)?;
        let mut end = bytes.len() - rest.len();
        let mut tensors = Vec::new();
        for (dtype, shape) in &contents.tensors {
            let start = tensor_start(tensors.len(), end);
            end = start.saturating_add(shape.iter().fold(dtype.bytes(), |bytes, &n| bytes.saturating_mul(n)));
            if end > bytes.len() {
                return Err(damaged("a tensor lies outside the file"));
            }
            tensors.push(Arc::new(Tensor::shared(*dtype, shape, file.clone(), start..end)?));
        }
        let tensor =
            |number: usize| tensors.get(number).cloned().ok_or_else(|| damaged("a tensor is missing"));
        let node = |(op, ty)| match op {
            StoredOp::Const(number) => Ok(Node { op: Op::Const(tensor(number)?), ty }),
            StoredOp::Other(Op::Const(_)) => Err(damaged("a tensor is out of place")),
            StoredOp::Other(op) => Ok(Node { op, ty }),
        };
        let source = contents.source.map(|(StoredGraph { signature, nodes, outputs }, options)| {
            let nodes = nodes.into_iter().map(node).collect::<Result<_, _>>()?;
            Graph::from_parts(signature, nodes, outputs).map(|graph| (graph, options)).map_err(damaged)
        });
        let program = Program {
            signature: contents.signature,
            constants: contents.constants.into_iter().map(tensor).collect::<Result<_, _>>()?,
            executables: contents.executables,
        };
        program.verify().map_err(damaged)?;
        let (source, Signature { inputs, outputs, .. }) = (source.transpose()?, &program.signature);
        let mut signatures = source.iter().map(|(graph, _)| graph.signature());
        if signatures.any(|graph| graph.inputs != *inputs || graph.outputs != *outputs) {
            return Err(damaged("its graph has other inputs or outputs than its code"));
        }
        Ok(Self { program, source })
    }
}

/// Where the tensor of this number starts, if what comes before it ends at `end`.
fn tensor_start(number: usize, end: usize) -> usize {
    end.next_multiple_of(if number == 0 { PAGE_BYTES } else { TENSOR_ALIGNMENT })
}

fn damaged(reason: impl ToString) -> FileError {
    FileError::Damaged(reason.to_string())
}

/// What follows the header, if it is all there and unchanged.
fn checked_body(bytes: &[u8]) -> Result<&[u8], FileError> {
    if bytes.iter().zip(MAGIC).any(|(found, expected)| found != expected) {
        return Err(FileError::Foreign);
    }
    let truncated = |expected| FileError::Truncated { expected, found: bytes.len() };
    let (header, body) = bytes.split_at_checked(HEADER_BYTES).ok_or(truncated(HEADER_BYTES as u64))?;
    let field = |range: std::ops::Range<usize>| {
        header[range].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    };
    let (version, checksum, length) = (field(8..12) as u32, field(12..16) as u32, field(16..24));
    if version != VERSION {
        Err(FileError::Version(version))
    } else if length > bytes.len() as u64 {
        Err(truncated(length))
    } else if length < bytes.len() as u64 {
        Err(damaged(format!("it has {} bytes, but its header says {length}", bytes.len())))
    } else if checksum != crc32fast::hash(body) {
        Err(damaged("its checksum does not match"))
    } else {
        Ok(body)
    }
}
