//! Mistakes in a program, and how they are shown.

use std::fmt::{self, Write};

use proc_macro2::Span;
use wavefuse_ir::text::{is_unprintable, printable};

/// How many characters of a long line are shown on each side of the mistake.
const CONTEXT: usize = 100;

/// What is wrong with a program, and at which token.
pub(crate) struct Mistake {
    pub span: Option<Span>,
    pub message: String,
}

/// A mistake in a program. It prints as `file:line:column: message`, the line, and a caret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SourceError(String);

impl Mistake {
    pub fn at(span: Span, message: impl ToString) -> Self {
        Self { span: Some(span), message: message.to_string() }
    }

    pub fn general(message: impl ToString) -> Self {
        Self { span: None, message: message.to_string() }
    }

    /// The mistake with its place in `text`, which this thread has lexed.
    pub fn located(self, text: &str, origin: &str) -> SourceError {
        let (span, message, origin) = (self.span, printable(self.message), printable(origin));
        let Some(start) = span.map(|span| span.start()) else {
            return SourceError(format!("{origin}: {message}"));
        };
        let mut report = format!("{origin}:{}:{}: {message}", start.line, start.column + 1);
        let line = text.lines().nth(start.line.saturating_sub(1)).unwrap_or_default();
        excerpt(&mut report, line, start.line, start.column).expect("a string takes any text");
        SourceError(report)
    }
}

fn excerpt(report: &mut String, line: &str, number: usize, column: usize) -> fmt::Result {
    let skipped = column.saturating_sub(CONTEXT);
    let visible = |letter: char| if is_unprintable(letter) && letter != '\t' { '\u{fffd}' } else { letter };
    let shown: String = line.chars().skip(skipped).take(2 * CONTEXT).map(visible).collect();
    let blank = |letter| if letter == '\t' { letter } else { ' ' };
    let indent: String = shown.chars().take(column - skipped).map(blank).collect();
    write!(report, "\n{number:>5} | {shown}\n{:>5} | {indent}^", "")
}

/// Says that `name` is not a known `kind` of thing, and which of `known` is nearest, if any is near.
pub(crate) fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let (lowered, tolerance) = (name.to_lowercase(), name.len().div_ceil(3).min(4));
    let comparable = known.into_iter().filter(|other| other.len().abs_diff(name.len()) <= tolerance);
    let distances = comparable.map(|other| (strsim::osa_distance(&lowered, &other.to_lowercase()), other));
    match distances.min_by_key(|(distance, _)| *distance) {
        Some((distance, nearest)) if distance <= tolerance && distance < name.len() && nearest != name => {
            format!("unknown {kind} `{name}`; did you mean `{nearest}`?")
        }
        _ => format!("unknown {kind} `{name}`"),
    }
}
