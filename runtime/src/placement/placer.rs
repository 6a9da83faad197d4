//! Carries out the rules' decisions on an open device. Whatever keeps a tensor from being aliased
//! becomes the reason for its copy.

use std::ops::Range;
use std::sync::Arc;

use wavefuse_ir::{DType, Shaped, Tensor, TensorView};

use super::pages::overlap;
use super::resident::Uploads;
use super::{Access, Decision, Need, Place, Rules, Sharing, Staging};
use crate::cpu;
use crate::device::{Device, Resource};
use crate::error::Result;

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

/// An open device with its rules. Clones share the weights that were uploaded.
#[derive(Clone)]
pub struct Placer {
    /// The device.
    pub device: Arc<dyn Device>,
    /// What decides.
    pub rules: Rules,
    pub(super) uploads: Arc<Uploads>,
}

impl Placer {
    /// With the places that suit the device, untuned.
    pub fn new(device: Arc<dyn Device>) -> Self {
        let rules = Rules::new(device.description().isas[0], device.description().sharing);
        Self { device, rules, uploads: Arc::default() }
    }

    /// The decision for a tensor in host memory that is not empty, with its alias if that is its place.
    /// `has_room` says that memory for a copy is already there.
    ///
    /// # Safety
    /// The tensor must outlive the alias, which must outlive the device's use of it.
    pub(crate) unsafe fn place(
        &self,
        need: Need,
        tensor: &RawTensor,
        has_room: bool,
    ) -> (Decision, Option<Resource>) {
        let mut decision = self.rules.untuned(need);
        if let Some(copy) = self.rules.faster_copy(need) {
            if self.device.pinning().is_some_and(|pinning| pinning.is_buffer(&tensor.bytes)) {
                decision.reason = "it is in a host buffer, which is coarse-grained".into();
            } else if has_room || self.can_spare(tensor.bytes.len() as u64) {
                return (copy, None);
            } else {
                decision.reason =
                    "a copy would be read faster, but would fill over half of the GPU's memory".into();
            }
        }
        if decision.place != Place::Aliased {
            return (decision, None);
        }
        if tensor.is_packed {
            decision = need.copied("it is not in row-major order, so the host packed it into a copy");
        }
        let alignment = self.rules.alignment.max(tensor.dtype.bytes());
        if !tensor.bytes.start.is_multiple_of(alignment) {
            return (need.copied(format!("its address is no multiple of {alignment} bytes")), None);
        }
        let access = if matches!(need, Need::Output { .. }) { Access::Write } else { Access::Read };
        // SAFETY: the caller's promise.
        match unsafe { self.alias(tensor.bytes.clone(), access) } {
            Ok(alias) => (decision, Some(alias)),
            Err(cause) => (need.copied(format!("it could not be aliased: {cause}")), None),
        }
    }

    /// # Safety
    /// As for [`Self::place`].
    pub(super) unsafe fn alias(
        &self,
        bytes: Range<usize>,
        access: Access,
    ) -> std::result::Result<Resource, String> {
        match self.device.pinning() {
            // SAFETY: the caller's promise.
            Some(pinning) => unsafe { pinning.lease(bytes, access) },
            None if self.rules.sharing == Sharing::Host => Ok(Resource::unowned(bytes.start as u64)),
            None => Err("the device cannot reach the host's memory".into()),
        }
    }

    /// A copy that is only for speed leaves half of the device's memory to what must be there.
    fn can_spare(&self, bytes: u64) -> bool {
        self.device
            .free_and_total_bytes()
            .is_some_and(|[free, total]| free.saturating_sub(bytes) >= total / 2)
    }

    /// Whether a run that reads this input once would read it where it lies in host memory.
    ///
    /// # Safety
    /// Its memory must be valid.
    pub unsafe fn would_alias(&self, input: &RawTensor) -> bool {
        let need = Need::Input { reads: 1 };
        match (input.location, input.bytes.is_empty()) {
            _ if input.is_packed => false,
            (Location::Device, _) => false,
            (Location::Host, true) => self.rules.decide(need).place == Place::Aliased,
            // SAFETY: the caller's promise; the alias ends here, unused.
            (Location::Host, false) => unsafe { self.place(need, input, false) }.1.is_some(),
        }
    }

    /// Zeroed host memory that the device reaches with no further registration. `bytes` is not 0.
    pub fn host_zeros(&self, bytes: usize) -> Result<Resource> {
        let Some(pinning) = self.device.pinning() else { return cpu::allocate(bytes as u64) };
        let memory = pinning.allocate(bytes)?;
        // SAFETY: the memory is new, and has this size.
        unsafe { (memory.handle as *mut u8).write_bytes(0, bytes) };
        Ok(memory)
    }

    /// Device memory that holds zeros. `bytes` is not 0.
    pub fn device_zeros(&self, bytes: usize) -> Result<Resource> {
        let memory = self.device.allocate(bytes as u64)?;
        // SAFETY: the memory has this size, and outlives the wait.
        self.alone(|_, stream| unsafe { self.device.zero(stream, memory.handle, bytes as u64) })?;
        Ok(memory)
    }

    /// Copies to the device, and waits.
    ///
    /// # Safety
    /// `to` must be this device's memory, with room for the bytes, and nothing else may be using it.
    pub unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()> {
        let from = from.as_ptr().expose_provenance()..from.as_ptr_range().end.addr();
        // SAFETY: the caller's promise; both ends outlive the wait.
        self.alone(|staging, stream| unsafe { staging.upload(&*self.device, stream, to, from) })
    }

    /// Copies to the host, and waits.
    ///
    /// # Safety
    /// `from` must be so many bytes of this device's memory, which nothing is writing.
    pub unsafe fn download(&self, to: &mut [u8], from: u64) -> Result<()> {
        let start = to.as_mut_ptr().expose_provenance();
        // SAFETY: the caller's promise; both ends outlive the wait.
        self.alone(|staging, stream| unsafe {
            staging.download(&*self.device, stream, start..start + to.len(), from)
        })
    }

    /// Does work on a stream of its own, and waits for it even if it fails.
    fn alone(&self, queue: impl FnOnce(&mut Staging, &Resource) -> Result<()>) -> Result<()> {
        let (stream, mut staging) = (self.device.create_stream()?, Staging::default());
        // SAFETY: the stream is this device's.
        unsafe {
            match queue(&mut staging, &stream) {
                Ok(()) => staging.finish(&*self.device, &stream),
                Err(error) => self.device.settle(&stream).and(Err(error)),
            }
        }
    }
}
