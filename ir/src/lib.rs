//! The graph, program and target types that wavefuse's parts share.
