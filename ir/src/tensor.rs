//! Dense, row-major tensors in host memory.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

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
}

/// A dense, row-major tensor that owns its elements.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    /// Words, so that the elements are aligned whatever their type.
    words: Vec<u64>,
}

/// A dense, row-major tensor in borrowed memory.
#[derive(Clone, PartialEq, Eq)]
pub struct TensorView<'a> {
    dtype: DType,
    shape: Vec<usize>,
    bytes: &'a [u8],
}

fn byte_length(dtype: DType, shape: &[usize]) -> Option<usize> {
    match shape.contains(&0) {
        true => Some(0),
        false => shape.iter().try_fold(dtype.bytes(), |bytes, &extent| bytes.checked_mul(extent)),
    }
}

impl Tensor {
    /// A tensor with a copy of `elements`, which must fill `shape`.
    pub fn new<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self, TensorError> {
        TensorView::new(shape, elements)?.to_tensor()
    }

    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self, TensorError> {
        let shape = shape.to_vec();
        let words = byte_length(dtype, &shape).map(|bytes| bytemuck::try_zeroed_vec(bytes.div_ceil(8)));
        match words {
            Some(Ok(words)) => Ok(Self { dtype, shape, words }),
            _ => Err(TensorError::OutOfMemory { dtype, shape }),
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
        (0..tensor.len()).for_each(|position| tensor.set(position, element(position)));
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
        match bytemuck::checked::try_cast_slice(self.bytes()) {
            Ok(elements) if T::DTYPE == self.dtype => Ok(elements),
            _ => Err(TensorError::DType { expected: T::DTYPE, found: self.dtype }),
        }
    }

    /// The elements' little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len() * self.dtype.bytes()]
    }

    /// The elements' bytes, for a device to fill. It must write a bool as 0 or 1.
    #[doc(hidden)]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let length = self.len() * self.dtype.bytes();
        &mut bytemuck::cast_slice_mut(&mut self.words)[..length]
    }

    /// The same tensor, borrowed.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { dtype: self.dtype, shape: self.shape.clone(), bytes: self.bytes() }
    }

    /// A copy with each element converted as the graph language's `as` does.
    pub fn cast(&self, dtype: DType) -> Result<Self, TensorError> {
        Self::from_fn(dtype, &self.shape, |position| self.get(position))
    }

    /// The element at a row-major position.
    #[doc(hidden)]
    pub fn get(&self, position: usize) -> Scalar {
        let offset = position * self.dtype.bytes();
        Scalar::from_bits(self.dtype, self.words[offset / 8] >> (offset % 8 * 8))
    }

    /// Sets the element at a row-major position, casting `value` if need be.
    #[doc(hidden)]
    pub fn set(&mut self, position: usize, value: Scalar) {
        let (size, value) =
            (self.dtype.bytes(), if value.dtype() == self.dtype { value } else { value.cast(self.dtype) });
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.words);
        bytes[position * size..][..size].copy_from_slice(&value.bits().to_le_bytes()[..size]);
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
        match byte_length(dtype, &shape) == Some(bytes.len()) {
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
            tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(tensor)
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
