//! Where in the user's model a node was written, for errors and profiles. No result depends on it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use crate::text::printable;

/// Longer names are cut, as every message and every row of a report repeats them. Exporters' have about 100.
const MAX_NAME_CHARS: usize = 256;

/// A position in a model's source.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Position {
    /// A line, counted from 1, of a `.wf` or Rust file.
    Line { file: Arc<str>, line: u32 },
    /// A node of an ONNX model.
    Node { operator: Arc<str>, name: Arc<str> },
    /// A node of an ONNX model that has no name, and so goes by its first output.
    UnnamedNode { operator: Arc<str>, output: Arc<str> },
}

impl Position {
    /// A node of an ONNX model, by its name or, if that is empty, by `output`.
    pub fn in_onnx(operator: &str, name: &str, output: &str) -> Self {
        let cut = |name: &str| Arc::from(String::from_iter(name.chars().take(MAX_NAME_CHARS)));
        match name {
            "" => Position::UnnamedNode { operator: cut(operator), output: cut(output) },
            _ => Position::Node { operator: cut(operator), name: cut(name) },
        }
    }
}

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// What is kept of a Rust file's path, as `file!()` gives it. That is relative to the workspace, except in a
/// dependency. There only the file's name is kept, so that a program does not depend on where it was built.
pub fn rust_file(path: &str) -> &str {
    if Path::new(path).is_absolute() { file_name(path) } else { path }
}

/// Where a node was written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    /// The operation itself.
    pub position: Position,
    /// If that stands in a function, the outermost call that led there. It tells a model's layers apart.
    pub caller: Option<Position>,
}

impl Origin {
    /// The same operation, reached through a call at `caller`, if there is one.
    #[must_use]
    pub fn called_from(self, caller: Option<&Origin>) -> Self {
        let outermost = caller.map(|call| call.caller.as_ref().unwrap_or(&call.position).clone());
        Self { position: self.position, caller: outermost.or(self.caller) }
    }
}

impl From<Position> for Origin {
    fn from(position: Position) -> Self {
        Self { position, caller: None }
    }
}

/// The message with its origins before it, as in `model.wf:3: message`. With several, any one may be the cause.
pub fn located<'a>(origins: impl IntoIterator<Item = &'a Origin>, message: impl fmt::Display) -> String {
    match Vec::from_iter(origins.into_iter().map(Origin::to_string)).join(" or ") {
        nowhere if nowhere.is_empty() => message.to_string(),
        origins => format!("{origins}: {message}"),
    }
}

/// It is one line, which is safe to print.
impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(match self {
            Position::Line { file, line } => format!("{file}:{line}"),
            Position::Node { operator, name } => format!("{operator} node `{name}`"),
            Position::UnnamedNode { operator, output } => {
                format!("the {operator} node that gives `{output}`")
            }
        }))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.caller {
            Some(caller) if *caller != self.position => write!(f, "{} (called from {caller})", self.position),
            _ => self.position.fmt(f),
        }
    }
}

/// A field that takes no part in its owner's equality or hash. So a model whose lines have moved is the same
/// model, and has the same key in the cache.
#[derive(Clone, Debug, Default)]
pub struct Uncompared<T>(pub T);

impl<T> PartialEq for Uncompared<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Uncompared<T> {}

impl<T> Hash for Uncompared<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
