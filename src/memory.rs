//! Tensors in memory that a device's driver hands out: pinned on the host, or on the device.

use std::fmt;

use wavefuse_runtime::memory::{Location, RawTensor};
use wavefuse_runtime::{Resource, RuntimeError};

use crate::{DType, Device, Element, Error, Tensor, TensorError, TensorView};

/// A tensor in host memory that a device reaches at no further cost, for the inputs and outputs of many runs.
///
/// Other memory is registered anew for each run. This is pinned once, and is coarse-grained, so that an
/// APU caches it as it does its own. A discrete card copies from and to it with no staging.
///
/// ```
/// use wavefuse::{DType, Device, HostBuffer};
///
/// wavefuse::graph! { fn double(x: f32[n]) -> f32[n] { x + x } }
///
/// let device = Device::open("auto")?;
/// let model = device.compile(&double())?;
/// let mut x = HostBuffer::zeros(&device, DType::F32, &[3])?;
/// let mut y = HostBuffer::zeros(&device, DType::F32, &[3])?;
/// for step in [1_f32, 2.0] {
///     x.as_mut_slice()?.fill(step);
///     model.run_into([&x], [&mut y])?;
///     assert_eq!(y.as_slice::<f32>()?, [2.0 * step; 3]);
/// }
/// # Ok::<(), wavefuse::Error>(())
/// ```
pub struct HostBuffer {
    pub(crate) raw: RawTensor,
    _memory: Resource,
}

/// A tensor that stays on a device between runs, as an input or output of any of its models.
///
/// ```
/// use wavefuse::{Device, DeviceTensor, Tensor};
///
/// wavefuse::graph! { fn double(x: f32[n]) -> f32[n] { x + x } }
///
/// let device = Device::open("auto")?;
/// let model = device.compile(&double())?;
/// let x = DeviceTensor::new(&device, &Tensor::new(&[2], &[1_f32, 2.0])?)?;
/// let twice = model.run_on_device([&x])?;
/// assert_eq!(model.run(&twice)?[0].as_slice::<f32>()?, [4.0, 8.0]);
/// # Ok::<(), wavefuse::Error>(())
/// ```
pub struct DeviceTensor {
    pub(crate) raw: RawTensor,
    pub(crate) device: Device,
    _memory: Resource,
}

/// A tensor in the memory that `allocate` gives for its size.
fn allocated(
    dtype: DType,
    shape: &[usize],
    location: Location,
    allocate: impl FnOnce(usize) -> Result<Resource, RuntimeError>,
) -> Result<(RawTensor, Resource), Error> {
    let bytes = Tensor::byte_length(dtype, shape).filter(|&bytes| isize::try_from(bytes).is_ok());
    let bytes = bytes.ok_or_else(|| TensorError::OutOfMemory { dtype, shape: shape.into() })?;
    let memory = allocate(bytes.max(1)).map_err(Error::runtime)?;
    let bytes = memory.handle as usize..memory.handle as usize + bytes;
    Ok((RawTensor { dtype, shape: shape.into(), location, bytes, is_packed: false }, memory))
}

impl HostBuffer {
    /// A buffer of zeros. Other devices can use it too, but may have to register it.
    pub fn zeros(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self, Error> {
        let (raw, _memory) =
            allocated(dtype, shape, Location::Host, |bytes| device.placer.host_zeros(bytes))?;
        Ok(Self { raw, _memory })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.raw.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.raw.shape
    }

    /// The same tensor, borrowed.
    pub fn view(&self) -> TensorView<'_> {
        // SAFETY: the memory is its own, and a run that writes it has borrowed it mutably.
        unsafe { self.raw.view() }
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T], TensorError> {
        bytemuck::checked::try_cast_slice(self.view().bytes())
            .ok()
            .filter(|_| T::DTYPE == self.dtype())
            .ok_or(TensorError::DType { expected: T::DTYPE, found: self.dtype() })
    }

    /// The elements, to be changed, if they are of type `T`.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T], TensorError> {
        let length = self.as_slice::<T>()?.len();
        // SAFETY: the memory is its own, and was just seen to hold so many valid elements.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.raw.bytes.start as *mut T, length) })
    }
}

impl DeviceTensor {
    /// A copy of a tensor.
    pub fn new<'a>(device: &Device, tensor: impl Into<TensorView<'a>>) -> Result<Self, Error> {
        let view = tensor.into();
        let copy = Self::unfilled(device, view.dtype(), view.shape())?;
        // SAFETY: the memory is new, and has the tensor's size.
        unsafe { device.placer.upload(copy.raw.bytes.start as u64, view.bytes()) }.map_err(Error::runtime)?;
        view.check_file()?;
        Ok(copy)
    }

    /// A tensor of zeros.
    pub fn zeros(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self, Error> {
        let (raw, _memory) =
            allocated(dtype, shape, Location::Device, |bytes| device.placer.device_zeros(bytes))?;
        Ok(Self { raw, device: device.clone(), _memory })
    }

    pub(crate) fn unfilled(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self, Error> {
        let allocate = |bytes| device.placer.allocate(bytes as u64);
        let (raw, _memory) = allocated(dtype, shape, Location::Device, allocate)?;
        Ok(Self { raw, device: device.clone(), _memory })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.raw.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.raw.shape
    }

    /// A copy in host memory.
    pub fn to_tensor(&self) -> Result<Tensor, Error> {
        let mut tensor = Tensor::zeros(self.dtype(), self.shape())?;
        // SAFETY: the memory has this size, and a run that writes it has borrowed it mutably.
        unsafe { self.device.placer.download(tensor.bytes_mut(), self.raw.bytes.start as u64) }
            .map_err(Error::runtime)?;
        Ok(tensor)
    }
}

impl fmt::Debug for HostBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostBuffer({:?})", self.view())
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceTensor({}{:?} on {})", self.dtype(), self.shape(), self.device.name())
    }
}
