//! Each rule against the interpreter, and the pass as a whole.
