//! Names the kernels that write a buffer, and the operations that were fused in one.

use std::collections::HashMap;

use wavefuse_ir::program::{BufferId, Executable, Step};
use wavefuse_ir::{Graph, NodeId};

/// The kernels that may write each buffer, whichever way choices and routes go.
pub fn writers(executable: &Executable) -> HashMap<BufferId, Vec<&str>> {
    let mut writers = HashMap::<_, Vec<_>>::new();
    for step in Step::all(&executable.prepare).into_iter().chain(Step::all(&executable.steps)) {
        let Step::Launch(launch) = step else { continue };
        let name = executable.kernels[launch.kernel].name.as_str();
        for &buffer in &launch.writes {
            let names = writers.entry(buffer).or_default();
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    writers
}

/// Each as `%3 add`.
pub fn operations(graph: &Graph, nodes: &[NodeId]) -> Vec<String> {
    nodes.iter().map(|&node| format!("{node} {}", graph[node].op.name())).collect()
}
