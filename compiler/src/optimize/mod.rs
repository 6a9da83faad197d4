//! The passes from a graph to a better graph: algebraic rewrites, and then the choice of layouts.

pub mod layout;
pub mod rewrite;
