//! The wavefuse compiler, from graphs to programs.
