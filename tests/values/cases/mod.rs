//! The cases, by topic. Each takes a device. Compiling is what costs, so a graph has many outputs.

pub mod attention;
pub mod attention_masks;
pub mod attention_steps;
pub mod cascades;
pub mod contract;
pub mod decoding;
pub mod elementwise;
pub mod equal_layers;
pub mod examples;
pub mod free_sizes;
pub mod gemm_edges;
pub mod gemms;
pub mod implicit_gemms;
pub mod large;
pub mod launches;
pub mod layers;
pub mod layouts;
pub mod movement;
pub mod neighbours;
pub mod order;
pub mod pitfalls;
pub mod plain_views;
pub mod reductions;
pub mod routes;
pub mod row_forms;
pub mod scatters;
pub mod statistics;
pub mod teams;
pub mod transposed;
pub mod windows;
pub mod written_out;

use wavefuse::DType::{self, *};

const FLOATS: &[DType] = &[F16, BF16, F32, F64];
const INTEGERS: &[DType] = &[I8, I16, I32, I64, U8, U16, U32, U64];
/// A type of each size, for what only moves elements.
const WIDTHS: &[DType] = &[U8, F16, F32, I64];

/// 0, 1, primes, and the widths of vectors, waves and workgroups with their neighbours.
const LENGTHS: [usize; 21] =
    [0, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 33, 64, 65, 256, 257, 1024, 1025, 4099];
