//! Columns of fixed width under a rule of dashes, as `sacct` prints them by default.

/// Returns the width of each column, if the line is such a rule.
pub fn widths(rule: &str) -> Option<Vec<usize>> {
    let is_rule =
        rule.starts_with('-') && rule.contains("- -") && rule.bytes().all(|byte| b"- ".contains(&byte));
    is_rule.then(|| rule.trim_end().split(' ').map(str::len).collect())
}

/// Splits a line into cells. Returns `None` if the cells do not line up with the dashes.
///
/// `sacct` pads by bytes. If the file was not saved as UTF-8, each of those bytes is now one character, so a line that
/// does not line up by bytes is measured by characters.
pub fn cells<'t>(line: &'t str, widths: &[usize]) -> Option<Vec<&'t str>> {
    let bytes = |rest: &str, count: usize| count.min(rest.len());
    let characters =
        |rest: &str, count| rest.char_indices().nth(count).map_or(rest.len(), |(offset, _)| offset);
    split(line, widths, bytes).or_else(|| split(line, widths, characters))
}

fn split<'t>(line: &'t str, widths: &[usize], length: fn(&str, usize) -> usize) -> Option<Vec<&'t str>> {
    let (mut rest, mut cells) = (line, Vec::new());
    for width in widths {
        let (mut cell, mut after) = rest.split_at_checked(length(rest, *width))?;
        // `sacct` truncates text to fit. A number or a time overflows instead, and shifts the cells after it.
        if cell.starts_with(|first: char| first.is_ascii_digit()) && !cell.contains(' ') {
            (cell, after) = rest.split_at(rest.find(' ').unwrap_or(rest.len()));
        }
        rest = if after.is_empty() { after } else { after.strip_prefix(' ')? };
        cells.push(cell.trim());
    }
    rest.trim().is_empty().then_some(cells)
}
