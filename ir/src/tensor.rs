//! Dense, row-major tensors in host memory.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::panic::RefUnwindSafe;
use std::sync::{Arc, LazyLock};

use half::{bf16, f16};

use crate::files::Watches;
use crate::{DType, Scalar, comma_separated};

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {}
}

/// A Rust type that a tensor can hold.
pub trait Element: sealed::Sealed {
    /// The same type, as a value.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
elements!(bool => Bool, i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32,
    u64 => U64, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);

/// Why a tensor could not be made or read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say it")]
pub enum TensorError {
    #[error("{bytes} bytes are no tensor of type {dtype}{shape:?}")]
    Length { dtype: DType, shape: Vec<usize>, bytes: usize },
    #[error("there is not enough memory for a tensor of type {dtype}{shape:?}")]
    OutOfMemory { dtype: DType, shape: Vec<usize> },
    #[error("the tensor holds {found}, not {expected}")]
    DType { expected: DType, found: DType },
    #[error("the tensor's elements are not aligned in memory, so they are no slice")]
    Misaligned,
    #[error("{0}")]
    FileChanged(String),
}

/// Bytes that neither move nor change, in which many tensors may lie: a mapped file, a `&'static [u8]`.
pub type SharedBytes = Arc<dyn AsRef<[u8]> + Send + Sync + RefUnwindSafe>;

/// A dense, row-major tensor that owns its elements.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    storage: Storage,
    checksum: Option<Checksum>,
}

/// Tells whether a tensor's bytes have the CRC-32 that they were stored with. Only its first call reads them.
type Checksum = Arc<dyn Fn() -> bool + Send + Sync + RefUnwindSafe>;

#[derive(Clone)]
enum Storage {
    /// Words, so that the elements are aligned whatever their type.
    Owned(Vec<u64>),
    Shared(SharedBytes, Range<usize>),
}

/// A dense, row-major tensor in borrowed memory.
#[derive(Clone, PartialEq, Eq)]
pub struct TensorView<'a> {
    dtype: DType,
    shape: Vec<usize>,
    bytes: &'a [u8],
}

impl Tensor {
    /// A tensor with a copy of `elements`, which must fill `shape`.
    pub fn new<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self, TensorError> {
        TensorView::new(shape, elements)?.to_tensor()
    }

    /// The size of such a tensor, unless that overflows.
    #[doc(hidden)]
    pub fn byte_length(dtype: DType, shape: &[usize]) -> Option<usize> {
        match shape.contains(&0) {
            true => Some(0),
            false => shape.iter().try_fold(dtype.bytes(), |bytes, &extent| bytes.checked_mul(extent)),
        }
    }

    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self, TensorError> {
        let shape = shape.to_vec();
        let words =
            Tensor::byte_length(dtype, &shape).map(|bytes| bytemuck::try_zeroed_vec(bytes.div_ceil(8)));
        match words {
            Some(Ok(words)) => Ok(Self { dtype, shape, storage: Storage::Owned(words), checksum: None }),
            _ => Err(TensorError::OutOfMemory { dtype, shape }),
        }
    }

    /// The little-endian elements in a range of `block`, without a copy. They need no alignment, but
    /// [`Self::as_slice`] fails if they lack it. Clones share them, until one is written to.
    #[doc(hidden)]
    pub fn shared(
        dtype: DType,
        shape: &[usize],
        block: SharedBytes,
        range: Range<usize>,
    ) -> Result<Self, TensorError> {
        let view = TensorView::from_bytes(dtype, shape, (*block).as_ref().get(range.clone()).unwrap_or(&[]))?;
        if view.bytes.is_empty() || dtype == DType::Bool && view.bytes.iter().any(|&byte| byte > 1) {
            return view.to_tensor();
        }
        Ok(Self { dtype, shape: view.shape, storage: Storage::Shared(block, range), checksum: None })
    }

    /// As [`Self::shared`], for elements that wavefuse stored, none of which it reads. The tensor is
    /// [intact](Self::is_intact) only if the bytes from `checked_start` to its end have the CRC-32 `expected`.
    #[doc(hidden)]
    pub fn stored(
        dtype: DType,
        shape: &[usize],
        block: SharedBytes,
        range: Range<usize>,
        checked_start: usize,
        expected: u32,
    ) -> Result<Self, TensorError> {
        let bytes = (*block).as_ref().get(range.clone()).unwrap_or(&[]);
        let shape = TensorView::from_bytes(dtype, shape, bytes)?.shape;
        let (file, checked) = (block.clone(), checked_start..range.end);
        let matches = LazyLock::new(move || crc32fast::hash(&(*file).as_ref()[checked]) == expected);
        let checksum: Option<Checksum> = Some(Arc::new(move || *matches));
        let storage =
            if range.is_empty() { Storage::Owned(Vec::new()) } else { Storage::Shared(block, range) };
        Ok(Self { dtype, shape, storage, checksum })
    }

    /// Whether it was [stored](Self::stored) with a checksum.
    #[doc(hidden)]
    pub fn has_checksum(&self) -> bool {
        self.checksum.is_some()
    }

    /// Whether it matches its checksum, if it has one. The first call reads all of it.
    #[doc(hidden)]
    pub fn is_intact(&self) -> bool {
        self.checksum.as_ref().is_none_or(|matches| matches())
    }

    /// The block in which the elements lie, if they are [shared](Self::shared).
    #[doc(hidden)]
    pub fn block(&self) -> Option<&SharedBytes> {
        match &self.storage {
            Storage::Owned(_) => None,
            Storage::Shared(block, _) => Some(block),
        }
    }

    /// A tensor whose element at each row-major position is `element(position)`, cast to `dtype`.
    #[doc(hidden)]
    pub fn from_fn(
        dtype: DType,
        shape: &[usize],
        mut element: impl FnMut(usize) -> Scalar,
    ) -> Result<Self, TensorError> {
        let mut tensor = Self::zeros(dtype, shape)?;
        for position in 0..tensor.len() {
            tensor.set(position, element(position));
        }
        Ok(tensor)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        if self.is_empty() { 0 } else { self.shape.iter().product() }
    }

    /// Whether an axis has the extent 0.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T], TensorError> {
        if T::DTYPE != self.dtype {
            return Err(TensorError::DType { expected: T::DTYPE, found: self.dtype });
        }
        bytemuck::checked::try_cast_slice(self.bytes()).map_err(|_| TensorError::Misaligned)
    }

    /// The elements' little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Owned(words) => &bytemuck::cast_slice(words)[..self.len() * self.dtype.bytes()],
            Storage::Shared(block, range) => &(**block).as_ref()[range.clone()],
        }
    }

    /// The elements' bytes, for a device to fill. It must write a bool as 0 or 1.
    #[doc(hidden)]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let length = self.len() * self.dtype.bytes();
        &mut self.own_bytes()[..length]
    }

    /// The elements and their padding, copied first if they were shared.
    fn own_bytes(&mut self) -> &mut [u8] {
        if self.block().is_some() {
            self.storage = Storage::Owned(bytemuck::pod_collect_to_vec(self.bytes()));
        }
        let Storage::Owned(words) = &mut self.storage else { unreachable!("they were just copied") };
        bytemuck::cast_slice_mut(words)
    }

    /// The same tensor, borrowed.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { dtype: self.dtype, shape: self.shape.clone(), bytes: self.bytes() }
    }

    /// A copy with each element converted as the graph language's `as` does.
    pub fn cast(&self, dtype: DType) -> Result<Self, TensorError> {
        let tensor = Self::from_fn(dtype, &self.shape, |position| self.get(position))?;
        self.view().check_file().map(|()| tensor)
    }

    /// The element at a row-major position.
    #[doc(hidden)]
    pub fn get(&self, position: usize) -> Scalar {
        let offset = position * self.dtype.bytes();
        let bits = match &self.storage {
            Storage::Owned(words) => words[offset / 8] >> (offset % 8 * 8),
            Storage::Shared(..) => {
                let element = &self.bytes()[offset..][..self.dtype.bytes()];
                element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
            }
        };
        Scalar::from_bits(self.dtype, bits)
    }

    /// Sets the element at a row-major position, casting `value` if need be.
    #[doc(hidden)]
    pub fn set(&mut self, position: usize, value: Scalar) {
        let (size, value) =
            (self.dtype.bytes(), if value.dtype() == self.dtype { value } else { value.cast(self.dtype) });
        self.own_bytes()[position * size..][..size].copy_from_slice(&value.bits().to_le_bytes()[..size]);
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        let (own, theirs) = (self.bytes(), other.bytes());
        self.dtype == other.dtype && self.shape == other.shape && (std::ptr::eq(own, theirs) || own == theirs)
    }
}

impl Eq for Tensor {}

/// Every pass hashes a graph's constants, so this reads only a sample of a large tensor.
impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        const SAMPLES: usize = 8;
        const SAMPLE_BYTES: usize = 128;
        (self.dtype, &self.shape).hash(state);
        let bytes = self.bytes();
        for part in bytes.chunks(bytes.len().div_ceil(SAMPLES).max(SAMPLE_BYTES)) {
            state.write(&part[..part.len().min(SAMPLE_BYTES)]);
        }
    }
}

impl<'a> TensorView<'a> {
    /// A view of `elements`, which must fill `shape`.
    pub fn new<T: Element>(shape: &[usize], elements: &'a [T]) -> Result<Self, TensorError> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(elements))
    }

    /// A view of little-endian `bytes`, which must fill `shape` and need no alignment.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &'a [u8]) -> Result<Self, TensorError> {
        let shape = shape.to_vec();
        match Tensor::byte_length(dtype, &shape) == Some(bytes.len()) {
            true => Ok(Self { dtype, shape, bytes }),
            false => Err(TensorError::Length { dtype, shape, bytes: bytes.len() }),
        }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements' little-endian bytes.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// A copy that owns its elements.
    pub fn to_tensor(&self) -> Result<Tensor, TensorError> {
        let mut tensor = Tensor::zeros(self.dtype, &self.shape)?;
        tensor.bytes_mut().copy_from_slice(self.bytes);
        if self.dtype == DType::Bool {
            for byte in tensor.bytes_mut() {
                *byte = u8::from(*byte != 0);
            }
        }
        self.check_file().map(|()| tensor)
    }

    /// Fails if the elements lie in a mapped file that has been changed in place. A copy no longer knows its
    /// file, so whoever makes one asks this afterwards.
    #[doc(hidden)]
    pub fn check_file(&self) -> Result<(), TensorError> {
        let address = self.bytes.first().map(|first| std::ptr::from_ref(first).addr());
        Watches::of(address).check().map_err(|changed| {
            TensorError::FileChanged(format!("{}: {changed}", changed.path.to_string_lossy().escape_debug()))
        })
    }
}

impl<'a> From<&'a Tensor> for TensorView<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view()
    }
}

impl<'a> From<&TensorView<'a>> for TensorView<'a> {
    fn from(view: &TensorView<'a>) -> Self {
        view.clone()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        let elements = comma_separated((0..self.len().min(SHOWN)).map(|position| self.get(position)));
        let rest = if self.len() > SHOWN { ", ..." } else { "" };
        write!(f, "{:?} {{{elements}{rest}}}", self.view())
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, RandomState};

    use super::*;

    #[test]
    fn a_shared_tensor_is_its_owned_twin_at_any_offset_until_it_is_written() {
        let owned = Tensor::new(&[3, 500], &Vec::from_iter(0..1500_i32)).unwrap();
        for offset in 0..4 {
            let block: SharedBytes = Arc::new([&vec![0; offset], owned.bytes()].concat());
            let shared = Tensor::shared(DType::I32, &[3, 500], block.clone(), offset..offset + 6000).unwrap();
            assert!(std::ptr::eq(shared.bytes(), &(*block).as_ref()[offset..]));
            assert_eq!((&shared, shared.get(1499)), (&owned, owned.get(1499)));
            let hasher = RandomState::new();
            assert_eq!(hasher.hash_one(&shared), hasher.hash_one(&owned));

            let mut written = shared.clone();
            written.set(700, owned.get(0));
            assert_eq!(written.as_slice::<i32>().unwrap()[699..702], [699, 0, 701]);
            assert!(written != owned && shared == owned);
            assert!(Tensor::shared(DType::I32, &[3, 500], block, offset + 1..offset + 6001).is_err());
        }
    }

    #[test]
    fn shared_bools_are_zero_or_one() {
        let tensor = Tensor::shared(DType::Bool, &[3], Arc::new([0, 1, 7]), 0..3).unwrap();
        assert_eq!(tensor.as_slice::<bool>().unwrap(), [false, true, true]);
    }
}
