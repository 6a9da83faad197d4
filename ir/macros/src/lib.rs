//! The graph! macro of wavefuse.
