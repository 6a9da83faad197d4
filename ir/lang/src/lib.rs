//! The parser of wavefuse's graph language.
