//! From a token to the line of the user's file on which it stands.

use std::sync::Arc;

use proc_macro2::Span;
use wavefuse_ir::origin::{Position, file_name, rust_file};

/// The file that a text comes from.
pub(crate) struct Lines<'a> {
    file: Arc<str>,
    /// The file's line for each line of the text. It is empty if the text is the whole file.
    in_file: &'a [u32],
}

impl<'a> Lines<'a> {
    /// Only the file's name is kept, so that a model compiles to the same bytes wherever it lies.
    pub fn of_file(path: &str) -> Self {
        Self { file: file_name(path).into(), in_file: &[] }
    }

    /// For the text of a `graph!` block.
    pub fn of_block(path: &str, in_file: &'a [u32]) -> Self {
        Self { file: rust_file(path).into(), in_file }
    }

    /// Where a token of the text stands.
    pub fn position(&self, span: Span) -> Position {
        let in_text = span.start().line;
        let line = self.in_file.get(in_text.saturating_sub(1)).copied().unwrap_or(in_text as u32);
        Position::Line { file: self.file.clone(), line }
    }
}
