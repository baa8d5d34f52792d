//! Handles rows that have more or fewer cells than the header has titles.
//!
//! `sacct` quotes nothing, so a job named `a|b` has a cell too many. Such a row is read only if there is exactly one
//! way to put the cells that are needed under their titles.

use std::borrow::Cow;
use std::ops::Range;

use super::columns::normalize;

/// Slurm's columns in which people can write any text.
const FREE_TEXT: &str = "jobname constraints submitline comment admincomment systemcomment extra wckey licenses \
                         workdir container stdin stdout stderr";

/// How a table's rows may differ from its header.
#[derive(Clone, Copy)]
pub struct RowFormat {
    /// Whether cells can be quoted. Such a format may also omit empty cells at the end of a row.
    pub has_quotes: bool,
    /// How many empty cells every row has after the last title.
    pub padding: usize,
}

pub struct Alignment<'a> {
    titles: &'a [String],
    /// What a cell under each title must look like.
    cell_tests: Vec<fn(&str) -> bool>,
    /// The columns that are read.
    read: Vec<usize>,
    /// The columns whose cells may have the separator in them.
    free_text: Vec<usize>,
    format: RowFormat,
}

/// Returns the test for cells under a title. Each test is loose, because it must accept whatever Slurm prints there.
fn cell_test(title: &str) -> fn(&str) -> bool {
    fn is_numeric(cell: &str) -> bool {
        cell.starts_with(|first: char| first.is_ascii_digit())
    }
    match title {
        "Submit" | "Start" | "End" | "Eligible" => {
            |cell| is_numeric(cell) && cell.len() >= 10 || ["None", "Unknown"].contains(&cell)
        }
        "Elapsed" | "CPUTime" | "TotalCPU" | "UserCPU" => |cell| is_numeric(cell) && cell.contains(':'),
        "JobID" | "ElapsedRaw" | "NCPUS" | "AllocCPUS" | "ReqCPUS" | "NNodes" | "AllocNodes" => is_numeric,
        _ => |_| true,
    }
}

impl<'a> Alignment<'a> {
    pub fn new(titles: &'a [String], read: Vec<usize>, format: RowFormat) -> Self {
        let mut cell_tests: Vec<_> = titles.iter().map(|title| cell_test(title)).collect();
        // With `--parsable`, a separator ends each line.
        if let Some((cell_test, "")) = cell_tests.last_mut().zip(titles.last().map(String::as_str)) {
            *cell_test = str::is_empty;
        }
        let is_free = |index: &usize| FREE_TEXT.split(' ').any(|title| title == normalize(&titles[*index]));
        let free_text = (0..titles.len()).filter(|index| !format.has_quotes && is_free(index)).collect();
        Self { titles, cell_tests, read, free_text, format }
    }

    /// Returns the cells in the order of the titles. The cells of columns that are not read may be blank.
    pub fn align<'c>(&self, cells: &'c [&'c str]) -> Result<Cow<'c, [&'c str]>, String> {
        let expected = self.titles.len();
        match cells.len().checked_sub(expected) {
            Some(0) => Ok(cells.into()),
            None if self.format.has_quotes => Ok(cells.into()),
            None => Err(format!(
                "column {} ({}) is missing: a row has {expected}. If a job's name or command has a line break, \
                 export the trace without that column",
                cells.len() + 1,
                self.titles[cells.len()]
            )),
            Some(_) if self.free_text.is_empty() && self.is_only_padded(cells) => Ok(cells.into()),
            Some(_) if self.free_text.is_empty() => Err(format!(
                "column {} has no title: quote any cell that has the separator in it, or export with sacct --parsable2",
                expected + 1
            )),
            Some(surplus) => self.realign(cells, surplus).map(Cow::Owned).ok_or_else(|| {
                let titles: Vec<_> = self.free_text.iter().map(|index| self.titles[*index].as_str()).collect();
                format!(
                    "it has {} cells for {expected} titles, as if a cell had the separator in it: export the trace without {}",
                    cells.len(),
                    titles.join(", ")
                )
            }),
        }
    }

    /// Whether the extra cells are only padding. An unquoted separator can also push an empty cell past the last title.
    fn is_only_padded(&self, cells: &[&str]) -> bool {
        let extra = &cells[self.titles.len()..];
        let has_usual_padding = extra.len() == self.format.padding;
        has_usual_padding
            && extra.iter().all(|cell| cell.is_empty())
            && self.fits(0..self.titles.len(), cells)
    }

    fn fits(&self, columns: Range<usize>, cells: &[&str]) -> bool {
        columns.into_iter().all(|index| self.cell_tests[index](cells[index]))
    }

    /// Realigns a row with extra cells. Free-text columns divide the others into runs, and each run shifts as a whole.
    fn realign<'c>(&self, cells: &[&'c str], surplus: usize) -> Option<Vec<&'c str>> {
        if self.free_text.iter().any(|index| self.read.contains(index)) {
            return None;
        }
        let expected = self.titles.len();
        let starts = [0].into_iter().chain(self.free_text.iter().map(|index| index + 1));
        let ends = self.free_text.iter().copied().chain([expected]);
        let mut aligned = vec![""; expected];
        for run in starts.zip(ends).map(|(start, end)| start..end) {
            if !self.read.iter().any(|index| run.contains(index)) {
                continue;
            }
            let possible = match (run.start, run.end == expected) {
                (0, _) => 0..=0,
                (_, true) => surplus.saturating_sub(self.format.padding)..=surplus,
                (_, false) => 0..=surplus,
            };
            let mut fitting = possible.filter(|shift| self.fits(run.clone(), &cells[*shift..]));
            let shift = fitting.next().filter(|_| fitting.next().is_none())?;
            aligned[run.clone()].copy_from_slice(&cells[shift..][run]);
        }
        Some(aligned)
    }
}
