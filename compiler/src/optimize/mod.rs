//! The passes from a graph to a better graph: algebraic rewrites, and then the choice of layouts.

mod layout;
pub mod rewrite;

use wavefuse_ir::{Graph, GraphError};

use crate::permissions::Options;

pub fn optimize(graph: &Graph, options: &Options) -> Result<Graph, GraphError> {
    let mut optimized = rewrite::rewrite(graph, options.rules);
    if options.rules.permissions().channels_last {
        optimized = layout::channels_last(&optimized).unwrap_or(optimized);
    }
    optimized.verify().map(|()| optimized)
}
