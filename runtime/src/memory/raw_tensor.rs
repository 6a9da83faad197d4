//! A caller's tensor by its address, which is how the runtime sees every kind of input and output.

use std::ops::Range;

use wavefuse_ir::{DType, Shaped, Tensor, TensorView};

use super::pages::overlap;

/// Whose address a tensor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// The host's.
    Host,
    /// That of the device which is to use it.
    Device,
}

/// A caller's dense tensor, by its address. Whoever passes one vouches for its memory.
#[derive(Clone, Debug)]
pub struct RawTensor {
    /// The type of the elements.
    pub dtype: DType,
    /// The extent of each axis.
    pub shape: Vec<usize>,
    /// Whose addresses `bytes` are.
    pub location: Location,
    /// Where the elements lie.
    pub bytes: Range<usize>,
    /// Whether it is itself a copy, of a tensor that was not dense.
    pub is_packed: bool,
}

impl RawTensor {
    /// A tensor in host memory, which may be written if the pointer allows that.
    pub fn host(dtype: DType, shape: &[usize], bytes: *const [u8]) -> Self {
        let start = bytes.expose_provenance();
        let bytes = start..start + bytes.len();
        Self { dtype, shape: shape.to_vec(), location: Location::Host, bytes, is_packed: false }
    }

    /// A tensor that is to be read.
    pub fn reading(view: &TensorView<'_>) -> Self {
        Self::host(view.dtype(), view.shape(), view.bytes())
    }

    /// A tensor that is to be written.
    pub fn writing(tensor: &mut Tensor) -> Self {
        let (dtype, shape) = (tensor.dtype(), tensor.shape().to_vec());
        Self::host(dtype, &shape, &raw mut *tensor.bytes_mut())
    }

    /// Its elements.
    ///
    /// # Safety
    /// They must be in the host's reach, and stay as they are while the view lives.
    pub unsafe fn view(&self) -> TensorView<'_> {
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts(self.bytes.start as *const u8, self.bytes.len()) };
        TensorView::from_bytes(self.dtype, &self.shape, bytes).expect("its bytes fill its shape")
    }

    pub(crate) fn overlaps(&self, other: &RawTensor) -> bool {
        self.location == other.location && overlap(&self.bytes, &other.bytes)
    }
}

impl Shaped for RawTensor {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }
}
