//! Columns of fixed width under a rule of dashes, as `sacct` prints them by default.

/// The width of each column, if the line is such a rule.
pub fn widths(rule: &str) -> Option<Vec<usize>> {
    let is_rule =
        rule.starts_with('-') && rule.contains("- -") && rule.bytes().all(|byte| b"- ".contains(&byte));
    is_rule.then(|| rule.trim_end().split(' ').map(str::len).collect())
}

/// Returns `None` if the cells do not lie under their dashes.
///
/// `sacct` counts bytes. In a file that was not UTF-8, each of those has become one character.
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
        // Text is cut to fit, but a number or a time is not, and moves all that follows it.
        if cell.starts_with(|it: char| it.is_ascii_digit()) && !cell.contains(' ') {
            (cell, after) = rest.split_at(rest.find(' ').unwrap_or(rest.len()));
        }
        rest = if after.is_empty() { after } else { after.strip_prefix(' ')? };
        cells.push(cell.trim());
    }
    rest.trim().is_empty().then_some(cells)
}
