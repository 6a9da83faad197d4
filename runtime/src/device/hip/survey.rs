//! Asks this machine's HIP library what it is and which GPUs it sees.

use serde::Serialize;

use super::api::{Api, Properties, Version};
use super::{Hip, library};
use crate::device::until_zero;
use crate::error::Result;

/// A HIP library that loads, and that is new enough for wavefuse.
#[derive(Clone, Debug, Serialize)]
pub struct Survey {
    /// The file that was loaded.
    pub file: String,
    /// Such as `6.4`.
    pub version: String,
    /// The status with which it failed to start, as it does when it sees no GPU.
    pub failure: Option<String>,
    /// Its GPUs, in the order of `hip:N`.
    pub gpus: Vec<SurveyedGpu>,
}

/// A GPU as HIP sees it.
#[derive(Clone, Debug, Serialize)]
pub struct SurveyedGpu {
    /// Its PCI address, by which it is the kernel's GPU of that address.
    pub address: String,
    /// Whether it is an APU, which shares the system's memory.
    pub integrated: bool,
    /// What `hipMalloc` draws on.
    pub memory_bytes: u64,
    /// Such as `gfx1152`. An override changes it.
    pub chip: String,
    /// Why wavefuse cannot open it.
    pub refusal: Option<String>,
}

impl Survey {
    /// Loads and starts HIP, as opening a device does.
    pub fn take() -> Result<Self> {
        let resolve = library::load()?;
        let (mut version, mut count) = (Version(0), 0);
        // SAFETY: the library is HIP's and stays loaded; each pointer is to a local of the type that it fills.
        unsafe {
            let api = Api::new(resolve)?;
            let failure = |status| (status != 0).then(|| api.explain(status));
            (api.hipRuntimeGetVersion)(&mut version.0);
            let not_started =
                failure((api.hipInit)(0)).or_else(|| failure((api.hipGetDeviceCount)(&mut count)));
            let gpu = |ordinal| {
                let (mut properties, mut address) = (Properties::EMPTY, [0; 32]);
                let refusal = failure((api.hipGetDevicePropertiesR0600)(&mut properties, ordinal))
                    .or_else(|| {
                        failure((api.hipDeviceGetPCIBusId)(
                            address.as_mut_ptr(),
                            address.len() as i32,
                            ordinal,
                        ))
                    })
                    .or_else(|| Some(Hip::open(ordinal).err()?.to_string()));
                SurveyedGpu {
                    address: until_zero(&address),
                    integrated: properties.integrated(),
                    memory_bytes: properties.memory_bytes(),
                    chip: properties.chip(),
                    refusal,
                }
            };
            Ok(Self {
                file: api.file().unwrap_or_default().display().to_string(),
                version: version.to_string(),
                failure: not_started,
                gpus: (0..count).map(gpu).collect(),
            })
        }
    }
}
