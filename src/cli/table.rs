//! Text in columns.

use wavefuse_ir::text::printable;

/// A longer cell, such as a long name or expression, juts out, so that the other rows are not padded to its length.
const MAX_WIDTH: usize = 200;

/// Indented lines in which the first column is flush left and the others flush right.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = Vec::from_iter(
        [header.map(String::from)].into_iter().chain(rows.into_iter().map(|row| row.map(printable))),
    );
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(MAX_WIDTH)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| match column {
            0 => format!("  {cell:<width$}"),
            _ => format!("  {cell:>width$}"),
        });
        String::from_iter(cells).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A cell for what may be unknown.
pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_very_long_cell_is_whole_and_pads_no_other_row_to_its_length() {
        let long = "x".repeat(70_000);
        let text = table(["name", "size"], [[long.clone(), "1".into()], ["y".into(), "2".into()]]);
        let lines = Vec::from_iter(text.lines());
        assert!(lines[1].contains(&long));
        assert!(lines[2].len() < 2 * MAX_WIDTH, "{}", lines[2].len());
    }
}
