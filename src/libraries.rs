//! The GEMM libraries of each kind of device.

use std::sync::Arc;

use wavefuse_runtime::hip::Hip;
use wavefuse_runtime::routing::Libraries;

/// Those of an AMD GPU.
pub(crate) fn rocm(_hip: &Arc<Hip>, _is_emulated: bool) -> Libraries {
    Libraries::default()
}
