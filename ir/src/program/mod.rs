//! The program: plain data that says how to compute a graph on one or more instruction sets.
//!
//! It is all that the runtime sees of a model, whether it was compiled in the process or ahead of time.

mod gemm;
mod notes;
mod routed;
mod text;
mod verify;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use gemm::{Activation, Gemm, GemmShape, Operand};
pub use notes::{ExecutableNotes, FaultNote, GroupNote, LaunchNote, NodeOrigins};
pub use routed::{Route, Routed, Subject, ValueRange};
pub use verify::MalformedProgram;

use crate::{Expr, Signature, Tensor, TensorType};

/// A compiled graph.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    /// What it takes and gives.
    pub signature: Signature,
    /// The data that is part of the graph, shared by all executables.
    pub constants: Vec<Arc<Tensor>>,
    /// One way to compute the outputs for each instruction set.
    pub executables: Vec<Executable>,
    /// Where in the model the nodes that its notes name were written.
    pub origins: NodeOrigins,
}

/// The code and steps for one instruction set.
#[derive(Clone, Debug, PartialEq)]
pub struct Executable {
    /// The name of its [`Target`](crate::Target).
    pub isa: String,
    /// For `cpu`: the architecture and the extensions that the code uses.
    pub cpu_features: Vec<String>,
    /// Linked AMD code objects, PTX texts, or position-independent CPU functions.
    pub modules: Vec<Vec<u8>>,
    /// The entry points in the modules.
    pub kernels: Vec<EntryPoint>,
    /// What the steps read and write.
    pub buffers: Vec<Buffer>,
    /// Runs once, when the weights are bound, and uses only the symbols that they bind.
    pub prepare: Vec<Step>,
    /// Runs for each call.
    pub steps: Vec<Step>,
    /// The outputs that can be computed in the memory of an input.
    pub updates: Vec<Update>,
    /// What its launches compute, and for which nodes.
    pub notes: ExecutableNotes,
}

/// An output that may be the same memory as an input, although the first step that writes it reads that input. No
/// later step loads the input's elements.
///
/// The `input` may also be a temporary that a scatter updates, and the `output` is then any buffer. Every plan gives
/// those two the same memory, so a step that writes the one counts as writing the other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Update {
    /// What is overwritten.
    pub input: BufferId,
    /// What takes its place.
    pub output: BufferId,
    /// If so, the step loads each element where it then stores. If not, it is a scatter, and its first launch only
    /// copies the input, and must be left out.
    pub is_element_wise: bool,
}

impl Update {
    /// Whether what it overwrites is a temporary, which no caller can want to keep.
    pub fn is_of_temporary(&self, buffers: &[Buffer]) -> bool {
        buffers[self.input.0].role == Role::Temporary
    }
}

/// A kernel in a module.
///
/// Its arguments are 8-byte words: a launch's `reads`, `writes` and `scalars`, in that order. On the CPU
/// the module is one `extern "C" fn(arguments: *const u64, first: i64, end: i64)`, which runs the
/// workgroups `first..end` of a grid whose second extent is 1.
#[derive(Clone, Debug, PartialEq)]
pub struct EntryPoint {
    /// Its symbol.
    pub name: String,
    /// Which of the executable's modules holds it.
    pub module: usize,
    /// The lanes in each workgroup.
    pub workgroup_size: u32,
    /// The shared memory that a launch must ask for, as the kernel does not declare it.
    pub launch_shared_bytes: u32,
}

/// A buffer's place in its executable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub usize);

/// Memory for one dense, row-major tensor.
///
/// It must start at a multiple of 16 bytes, or only of its element's size where the target has
/// [`unaligned_vectors`](crate::Target::unaligned_vectors). An empty one is never accessed.
#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    /// Who fills it, and how long it lives.
    pub role: Role,
    /// The tensor that it holds.
    pub ty: TensorType,
}

/// Who fills a buffer, and how long it lives.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// The signature's input of this number, which may be a weight. Never written.
    Input(usize),
    /// The signature's output of this number. Written by `steps`, which may also read it.
    Output(usize),
    /// The program's constant of this number. Never written.
    Constant(usize),
    /// Written by `prepare`, and read by every run.
    Prepared,
    /// Lives from its first write to its last read, within `prepare` or within `steps`.
    Temporary,
    /// A u32 that is 0 beforehand. A kernel that sets it fails the run with this message.
    Fault(String),
}

/// One thing that the device does. Steps run in order.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Runs a kernel.
    Launch(Launch),
    /// Picks between alternatives with the same results, by the sizes at hand.
    Choose {
        /// The steps of `then` run when this is 0 or more.
        non_negative: Expr,
        /// What runs when the test holds.
        then: Vec<Step>,
        /// What runs when it does not.
        otherwise: Vec<Step>,
    },
    /// Takes one of several routes with the same results, whichever the runtime finds fastest.
    Routed(Box<Routed>),
    /// Calls a library. It stands only in a route.
    Gemm(Box<Gemm>),
}

impl Step {
    /// Every step in `steps`, and in their choices and routes.
    pub fn all(steps: &[Step]) -> Vec<&Step> {
        let all = steps.iter().flat_map(|step| {
            let inner = match step {
                Step::Choose { then, otherwise, .. } => vec![then, otherwise],
                Step::Routed(routed) => routed.routes.iter().map(|route| &route.steps).collect(),
                Step::Launch(_) | Step::Gemm(_) => Vec::new(),
            };
            [step].into_iter().chain(inner.into_iter().flat_map(|steps| Step::all(steps)))
        });
        all.collect()
    }

    /// The buffers that `steps` may read, whichever way their choices and routes go.
    pub fn reads(steps: &[Step]) -> BTreeSet<BufferId> {
        let reads = Step::all(steps).into_iter().flat_map(|step| match step {
            Step::Launch(launch) => launch.reads.clone(),
            Step::Gemm(gemm) => gemm.reads(),
            Step::Choose { .. } | Step::Routed(_) => Vec::new(),
        });
        reads.collect()
    }
}

/// A run of one kernel over a grid of workgroups.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    /// Which of the executable's kernels runs.
    pub kernel: usize,
    /// Workgroups along x and y. The launch is skipped when either is 0 or less.
    pub grid: [Expr; 2],
    /// The buffers that it only reads.
    pub reads: Vec<BufferId>,
    /// The buffers that it writes, and may read. None overlaps another buffer of the launch.
    pub writes: Vec<BufferId>,
    /// Further arguments, as i64.
    pub scalars: Vec<Expr>,
}
