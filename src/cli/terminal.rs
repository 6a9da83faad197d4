//! What the command says to people. Names come from users' files, so nothing goes out that a terminal would obey.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};

use clap::Parser;
use wavefuse_ir::text::{is_unprintable, printable};

/// Writes one line to standard error, if anybody is reading.
pub fn note(message: impl Display) {
    _ = writeln!(io::stderr(), "{}", printable(message));
}

/// Writes a message that may have several lines to standard error.
pub fn error(message: impl Display) {
    _ = writeln!(io::stderr(), "error: {}", printable_lines(&message.to_string()));
}

/// The text with its lines and tabs as they are, and other control characters as escapes. A line break in a
/// name cannot be told from the others here, so whoever puts a name into the text makes it [`printable`].
pub fn printable_lines(text: &str) -> String {
    let line = |line: &str| Vec::from_iter(line.split('\t').map(printable)).join("\t");
    Vec::from_iter(text.split('\n').map(line)).join("\n")
}

/// Indented JSON. Serde escapes only what JSON demands, which leaves out DEL and the controls above it.
pub fn json(value: &impl serde::Serialize) -> String {
    let mut text = String::new();
    for letter in serde_json::to_string_pretty(value).expect("a report's keys are strings").chars() {
        if letter > '~' && is_unprintable(letter) {
            text += &format!("\\u{:04x}", u32::from(letter));
        } else {
            text.push(letter);
        }
    }
    text + "\n"
}

/// Parses the arguments, or exits with clap's message. That repeats the argument which it refuses, so the
/// message is the one for their printable forms.
pub fn parse<Command: Parser>(arguments: &[OsString]) -> Command {
    Command::try_parse_from(arguments).unwrap_or_else(|refusal| {
        let escaped =
            |argument: &OsString| argument.to_str().map_or(argument.clone(), |it| printable(it).into());
        Command::try_parse_from(arguments.iter().map(escaped)).err().unwrap_or(refusal).exit()
    })
}
