//! The GEMM libraries of each kind of device.

use std::path::PathBuf;
use std::sync::Arc;

use wavefuse_runtime::hip::Hip;
use wavefuse_runtime::routing::{Libraries, rocm};

/// Those of an AMD GPU.
pub(crate) fn rocm(hip: &Arc<Hip>, is_emulated: bool) -> Libraries {
    if is_emulated { Libraries::default() } else { rocm::providers(hip, verdicts().as_deref()) }
}

/// The folder that keeps the verdicts of the ROCm libraries' trials.
pub(crate) fn verdicts() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("wavefuse/libraries"))
}
