//! Buffers that are filled at load and stay: weights and constants, aliased or uploaded once for all the
//! models on a device, and what is prepared from them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use wavefuse_ir::Tensor;

use super::{Decision, Need, Place, Placer, RawTensor};
use crate::device::{Access, Resource};
use crate::error::Result;
use crate::lock;

/// The device's copy of each tensor, by the tensor's address, which its weak pointer keeps from being reused.
pub type Uploads = Mutex<BTreeMap<usize, (Weak<Tensor>, Weak<Resource>)>>;

fn identity(tensor: &Arc<Tensor>) -> usize {
    Arc::as_ptr(tensor).addr()
}

/// A buffer that is filled at load.
pub struct Resident {
    memory: Arc<Resource>,
    /// What `memory` is an alias of. It is dropped later.
    owner: Option<Arc<Tensor>>,
    pub bytes: u64,
}

impl Resident {
    pub fn address(&self) -> u64 {
        self.memory.handle
    }

    pub fn device_bytes(&self) -> u64 {
        if self.owner.is_some() { 0 } else { self.bytes }
    }
}

impl Placer {
    /// Device memory that is yet to be filled. `bytes` is not 0.
    pub(crate) fn allocate_resident(&self, bytes: u64) -> Result<Resident> {
        Ok(Resident { memory: Arc::new(self.allocate(bytes)?), owner: None, bytes })
    }

    /// Places a weight that is not empty. If its place is [`Place::Uploaded`], the caller must do that.
    pub(crate) fn place_weight(&self, weight: &Arc<Tensor>, is_kept: bool) -> Result<(Resident, Decision)> {
        let tensor = RawTensor::reading(&weight.view());
        let bytes = tensor.bytes.len() as u64;
        let uploaded = lock(&self.uploads).get(&identity(weight)).and_then(|(_, memory)| memory.upgrade());
        // SAFETY: the resident keeps the weight for longer than the alias.
        Ok(match (unsafe { self.place(Need::Weight { is_kept }, &tensor, uploaded.is_some()) }, uploaded) {
            ((decision, Some(alias)), _) => {
                (Resident { memory: Arc::new(alias), owner: Some(weight.clone()), bytes }, decision)
            }
            (_, Some(memory)) => (
                Resident { memory, owner: None, bytes },
                Decision::new(Place::Device, "another model has uploaded it"),
            ),
            ((decision, None), None) => (self.allocate_resident(bytes)?, decision),
        })
    }

    /// Offers weights whose uploads have been waited for to later models.
    pub(crate) fn share<'a>(&self, weights: impl Iterator<Item = (&'a Arc<Tensor>, &'a Resident)>) {
        let mut uploads = lock(&self.uploads);
        uploads.retain(|_, (weight, memory)| weight.strong_count() > 0 && memory.strong_count() > 0);
        for (weight, Resident { memory, .. }) in weights.filter(|(_, resident)| resident.owner.is_none()) {
            uploads.insert(identity(weight), (Arc::downgrade(weight), Arc::downgrade(memory)));
        }
    }

    /// Registers each file at once, for its weights to join. Registering reads and pins all of it, so a file
    /// of which less than half is to be aliased is left to be registered tensor by tensor.
    ///
    /// # Safety
    /// The weights must outlive the result.
    pub(crate) unsafe fn register_files<'a>(
        &self,
        kept: impl Iterator<Item = &'a Arc<Tensor>>,
    ) -> Vec<Resource> {
        if self.rules.decide(Need::Weight { is_kept: true }).place != Place::Aliased {
            return Vec::new();
        }
        let mut files = BTreeMap::<_, usize>::new();
        for (file, weight) in kept.filter_map(|weight| Some(((**weight.block()?).as_ref(), weight))) {
            let RawTensor { dtype, bytes, .. } = RawTensor::reading(&weight.view());
            if bytes.start.is_multiple_of(self.alignment(dtype)) {
                *files.entry((file.as_ptr().addr(), file.len())).or_default() += bytes.len();
            }
        }
        let wanted = files.into_iter().filter(|&((_, length), used)| used > 0 && used >= length / 2);
        // SAFETY: the caller's promise. After a failure, each weight tries for itself and gives the cause.
        let lease = |((start, length), _): ((usize, usize), _)| unsafe {
            self.alias(start..start + length, Access::Read).ok()
        };
        wanted.filter_map(lease).collect()
    }
}
