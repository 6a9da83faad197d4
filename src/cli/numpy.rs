//! NumPy's files: `.npy` holds one array, and `.npz` is a zip archive of those.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

use npyz::{Endianness, NpyHeader, Order, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::{DType, Error, Tensor, Weights, files};

/// A plain array's header has two.
const MAX_BRACKETS: usize = 8;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// NumPy's letter for the kind of a type. It has no bf16; `ml_dtypes` saves that as two raw bytes.
fn kind(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "b",
        DType::BF16 => "V",
        _ if dtype.is_float() => "f",
        _ if dtype.is_signed() => "i",
        _ => "u",
    }
}

/// Stops a header with many brackets before the parser, whose time doubles with each that is nested.
struct FewBrackets<R> {
    header: R,
    brackets: usize,
}

impl<R: Read> Read for FewBrackets<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.header.read(buffer)?;
        self.brackets += buffer[..count].iter().filter(|byte| b"([{".contains(byte)).count();
        if self.brackets > MAX_BRACKETS {
            return Err(io::Error::other("its header describes no plain array of numbers"));
        }
        Ok(count)
    }
}

/// How an array's elements follow its header.
struct ArrayHeader {
    dtype: DType,
    shape: Vec<usize>,
    element_bytes: usize,
    is_big_endian: bool,
    is_column_major: bool,
}

impl ArrayHeader {
    /// Reads the header of a file of `file_bytes`.
    fn read(file: &mut impl Read, file_bytes: u64) -> Outcome<Self> {
        let mut rest = file.take(file_bytes);
        let mut start = Vec::new();
        rest.by_ref().take(12).read_to_end(&mut start)?;
        // From version 2 on, the header's length has four bytes, and the parser allocates whatever they say.
        if matches!(start[..], [0x93, _, _, _, _, _, 2 | 3, _, _, _, a, b] if [a, b] != [0, 0]) {
            return Err("this is no .npy array of numbers: its header is above the limit of 64 KiB".into());
        }
        let header = NpyHeader::from_reader(FewBrackets { header: start.chain(&mut rest), brackets: 0 })
            .map_err(|error| format!("this is no .npy array: {error}"))?;
        let unsupported =
            || format!("it holds NumPy's type {}, which wavefuse lacks", header.dtype().descr());
        let npyz::DType::Plain(ty) = header.dtype() else { return Err(unsupported().into()) };
        let fits =
            |&dtype: &DType| kind(dtype) == ty.type_char().to_str() && Some(dtype.bytes()) == ty.num_bytes();
        let dtype = DType::ALL.iter().copied().find(fits).ok_or_else(unsupported)?;
        let needed =
            header.shape().iter().fold(dtype.bytes() as u64, |bytes, &extent| bytes.saturating_mul(extent));
        // More may follow, such as a second array that was saved to the same open file. NumPy reads the first.
        if needed > rest.limit() {
            let (shape, found) = (header.shape(), rest.limit());
            return Err(
                format!("{dtype}{shape:?} needs {needed} bytes, but {found} follow the header").into()
            );
        }
        Ok(Self {
            dtype,
            shape: header.shape().iter().map(|&extent| extent as usize).collect(),
            element_bytes: needed as usize,
            is_big_endian: ty.endianness() == Endianness::Big,
            is_column_major: header.order() == Order::Fortran,
        })
    }

    fn read_elements(&self, file: &mut impl Read) -> Outcome<Tensor> {
        let mut tensor = Tensor::zeros(self.dtype, &self.shape)?;
        file.read_exact(tensor.bytes_mut())?;
        // A zip archive compares its checksum at the end.
        io::copy(file, &mut io::sink())?;
        if self.dtype == DType::Bool {
            tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        if self.is_big_endian {
            tensor.bytes_mut().chunks_mut(self.dtype.bytes()).for_each(<[u8]>::reverse);
        }
        if !self.is_column_major {
            return Ok(tensor);
        }
        // The last axis varies fastest in our position, and slowest in the file's.
        let stored = |position: usize| {
            let axes = self.shape.iter().rev();
            axes.fold((position, 0), |(rest, stored), extent| {
                (rest / extent, stored * extent + rest % extent)
            })
            .1
        };
        Ok(Tensor::from_fn(self.dtype, &self.shape, |position| tensor.get(stored(position)))?)
    }
}

/// The array in a `.npy` file, which stays in the mapped file if it is laid out as a tensor is.
pub fn read_array(path: &Path) -> Result<Arc<Tensor>, Error> {
    let file = Arc::new(files::map(path)?);
    let read = || -> Outcome<Arc<Tensor>> {
        let mut rest = &file[..];
        let header = ArrayHeader::read(&mut rest, file.len() as u64)?;
        if header.is_big_endian || header.is_column_major {
            return Ok(Arc::new(header.read_elements(&mut rest)?));
        }
        let start = file.len() - rest.len();
        let elements = start..start + header.element_bytes;
        Ok(Arc::new(Tensor::shared(header.dtype, &header.shape, file.clone(), elements)?))
    };
    read().map_err(|cause| Error::file(path, cause))
}

/// The arrays in a `.npz` file. Those that are not wanted are listed, but not read.
pub fn read_archive(path: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Weights, Error> {
    // The mapping only vets the file: to read through it would hold each array in memory twice.
    files::map(path)?;
    let file = BufReader::new(File::open(path).map_err(|error| Error::file(path, error))?);
    let refused = |error| Error::file(path, format!("this is not a whole .npz file: {error}"));
    let (mut archive, mut tensors) = (ZipArchive::new(file).map_err(refused)?, Weights::new());
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(refused)?;
        let (name, bytes) = (entry.name().map_err(refused)?.into_owned(), entry.size());
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        let tensor = match is_wanted(name) {
            true if tensors.contains(name) => Err("two members of the archive have this name".into()),
            true => ArrayHeader::read(&mut entry, bytes).and_then(|header| header.read_elements(&mut entry)),
            false => Err("the model has no such input".into()),
        };
        let tensor = tensor.map_err(|cause| Error::file(path, format!("`{}`: {cause}", name.escape_debug())));
        tensors.put(name.into(), tensor.map(Arc::new));
    }
    Ok(tensors)
}

/// Writes a `.npy` file.
pub fn write_array(file: &mut impl Write, tensor: &Tensor) -> io::Result<()> {
    let (dtype, shape) = (tensor.dtype(), Vec::from_iter(tensor.shape().iter().map(|&extent| extent as u64)));
    let order = if dtype.bytes() == 1 { '|' } else { '<' };
    let ty = format!("{order}{}{}", kind(dtype), dtype.bytes()).parse().map_err(io::Error::other)?;
    let options = npyz::WriteOptions::new_header_only().dtype(npyz::DType::Plain(ty));
    options.shape(&shape).writer(file).write_header_only()?.write_all(tensor.bytes())
}

/// Whether NumPy would read this name back from a `.npz` file.
pub fn is_storable(name: &str) -> bool {
    name.len() + ".npy".len() <= u16::MAX.into() && !name.contains('\0')
}

/// A name that is another one with `.npy` added. NumPy takes it for the other's member of the archive.
pub fn shadowed_name<'a>(names: &BTreeSet<&'a str>) -> Option<&'a str> {
    names.iter().copied().find(|name| name.strip_suffix(".npy").is_some_and(|stem| names.contains(stem)))
}

/// Writes a `.npz` file.
pub fn write_archive<'a>(
    file: impl Write,
    tensors: impl Iterator<Item = (&'a str, &'a Tensor)>,
) -> io::Result<()> {
    let mut archive = ZipWriter::new_stream(file);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, tensor) in tensors {
        archive.start_file(format!("{name}.npy"), options)?;
        write_array(&mut archive, tensor)?;
    }
    Ok(archive.finish().map(drop)?)
}
