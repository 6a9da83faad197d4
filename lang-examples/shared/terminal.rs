//! Text from files and arguments is shown, and never acts on the terminal as an escape code would.

use std::ffi::OsStr;

/// A name or a line as it is, or in quotes and with escapes if it has a control character.
pub fn quoted(name: impl AsRef<OsStr>) -> String {
    let name = name.as_ref().to_string_lossy();
    if name.contains(char::is_control) { format!("{name:?}") } else { name.into() }
}

/// Running text, with an escape for each control character but newline and tab.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for letter in text.chars() {
        if letter.is_control() && !"\n\t".contains(letter) {
            shown.extend(letter.escape_debug());
        } else {
            shown.push(letter);
        }
    }
    shown
}
