//! All that a compiled program depends on, as the key of a cache.

use std::hash::{Hash, Hasher};

use wavefuse_ir::{Graph, Op, Target};

use crate::codegen::cranelift;
use crate::optimize::rewrite::MAX_READ_ELEMENTS;
use crate::permissions::Options;

/// Feeds `hasher` what decides the result of [`compile`](crate::compile), short of its large constants'
/// elements: this compiler, the graph, the target and the options.
pub fn fingerprint(graph: &Graph, target: &Target, options: &Options, hasher: &mut impl Hasher) {
    (env!("CARGO_PKG_VERSION"), env!("WAVEFUSE_SOURCES"), cranelift_codegen::VERSION).hash(hasher);
    (graph, target, options).hash(hasher);
    // A tensor's own hash takes only a sample.
    for (_, node) in graph.nodes() {
        match &node.op {
            Op::Const(tensor) if tensor.len() <= MAX_READ_ELEMENTS => hasher.write(tensor.bytes()),
            _ => {}
        }
    }
    if !target.has_lanes() {
        return cranelift::features(target).hash(hasher);
    }
    #[cfg(feature = "llvm")]
    inkwell::support::get_llvm_version().hash(hasher);
}
