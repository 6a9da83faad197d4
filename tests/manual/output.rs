//! Holds the output that the manual shows against the real one.

/// The line that stands for any number of lines.
const ELLIPSIS: &str = "...";

/// The lines must be the same, but for their indentation.
pub fn compare(shown: &str, real: &str) -> Result<(), String> {
    let [shown_lines, real_lines] =
        [shown, real].map(|text| Vec::from_iter(text.trim().lines().map(str::trim)));
    match lines_match(&shown_lines, &real_lines) {
        true => Ok(()),
        false => Err(format!("the manual shows\n{shown}\nbut it is\n{real}")),
    }
}

fn lines_match(shown: &[&str], real: &[&str]) -> bool {
    match shown.split_first() {
        None => real.is_empty(),
        Some((&ELLIPSIS, rest)) => (0..=real.len()).any(|skipped| lines_match(rest, &real[skipped..])),
        Some((line, rest)) => real.first() == Some(line) && lines_match(rest, &real[1..]),
    }
}

/// For output with measurements: each line's words must be those of a real line. Numbers differ from run to run,
/// and with them the widths of columns and the order of rows.
pub fn compare_words(shown: &str, real: &str) -> Result<(), String> {
    fn words(line: &str) -> Vec<&str> {
        line.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty()).collect()
    }
    let real_lines = Vec::from_iter(real.lines().map(words));
    match shown.lines().find(|line| !words(line).is_empty() && !real_lines.contains(&words(line))) {
        None => Ok(()),
        Some(line) => Err(format!("the manual shows\n{line}\nbut it is\n{real}")),
    }
}

pub fn finds_wrong_output() -> Result<(), String> {
    let real = "a 1\nb 2\nc 3\n";
    for (shown, is_exact, has_the_words) in [
        ("a 1\nb 2\nc 3", true, true),
        ("a 1\n...\nc 3\n...", true, true),
        ("a 1\nb 2", false, true),
        ("...\nc 3\n...\na 1\n...", false, true),
        ("a 1\nb 2.5\nc 3", false, true),
        ("...\nd 3", false, false),
    ] {
        if (compare(shown, real).is_ok(), compare_words(shown, real).is_ok()) != (is_exact, has_the_words) {
            return Err(format!("{shown:?} is judged wrongly"));
        }
    }
    Ok(())
}
