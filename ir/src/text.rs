//! Text from users' files and arguments, on its way in and on its way to a terminal.

/// A text file's contents, less the byte order mark with which Windows programs start them.
pub fn decode(bytes: &[u8]) -> Result<&str, String> {
    const ADVICE: &str = "if it is UTF-16 or in another encoding, save it as UTF-8";
    match str::from_utf8(bytes) {
        Ok(text) if text.contains('\0') => {
            Err(format!("this is not UTF-8 text, as it holds a NUL; {ADVICE}"))
        }
        Ok(text) => Ok(text.trim_start_matches('\u{feff}')),
        Err(error) => Err(format!("this is not UTF-8 text ({error}); {ADVICE}")),
    }
}

/// Whether a terminal would obey the character in place of showing it: a control character, a line separator,
/// or one that reverses the direction of what follows.
pub fn is_unprintable(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text as one line, with what [is unprintable](is_unprintable) written as in a Rust string: `\n`, `\u{1b}`.
/// Backslashes stay as they are, so text may pass through here twice.
pub fn printable(text: impl ToString) -> String {
    let mut line = String::new();
    for letter in text.to_string().chars() {
        match letter {
            _ if !is_unprintable(letter) => line.push(letter),
            '\0' => line.push_str("\\0"),
            _ => line.extend(letter.escape_default()),
        }
    }
    line
}
