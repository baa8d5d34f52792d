//! Compares output with the files in `tests/snapshots`. `UPDATE_SNAPSHOTS=1` rewrites those files.

use std::sync::LazyLock;

use regex::Regex;

use super::*;

/// A snapshot is rewritten once the output has not changed for this long, since there is no expected text to wait for.
const STABLE_FOR: Duration = Duration::from_secs(6);

/// Patterns for text that differs from run to run, each with its placeholder.
static VOLATILE: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
    [
        (r"\d{4}-\d\d-\d\dT[\d:]{8}Z", "TIME"),
        (r"\b(job-[a-z-]+)-[0-9a-f]{5}\b", "$1-HASH"),
        (r"\b(\d+[sm]|AGE) +", "AGE   "),
        (r"than \d+ seconds", "than SOME seconds"),
        (r"https://127\.0\.0\.1:\d+", "SERVER"),
        (r"(?m) +$", ""),
    ]
    .map(|(pattern, mark)| (Regex::new(pattern).unwrap(), mark))
});

/// Waits until `observe` returns the text of the snapshot `name`.
#[track_caller]
pub fn until_snapshot(name: &str, mut observe: impl FnMut() -> String) {
    let path = in_project(&format!("tests/snapshots/{name}.txt"));
    let mut steady =
        || VOLATILE.iter().fold(observe(), |text, (it, mark)| it.replace_all(&text, *mark).into());
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        let (mut last, mut since) = (steady(), Instant::now());
        while since.elapsed() < STABLE_FOR {
            let earlier = std::mem::replace(&mut last, steady());
            since = if earlier == last { since } else { Instant::now() };
        }
        return std::fs::write(path, last).unwrap();
    }
    let expected = std::fs::read_to_string(path).unwrap() + "(the end)";
    let first_difference = || {
        let seen = steady() + "(the end)";
        let mut pairs = seen.lines().zip(expected.lines()).zip(1..);
        pairs
            .find(|((seen, it), _)| seen != it)
            .map(|((seen, it), line)| format!("{name}:{line}: {seen} in place of {it}"))
    };
    until(first_difference, Option::is_none);
}

/// Returns the blocks of `kubectl describe` output that have these titles. A title includes its indentation.
pub fn blocks(described: &str, titles: &[&str]) -> String {
    let (mut kept, mut depth) = (String::new(), None);
    for line in described.lines() {
        let indent = line.len() - line.trim_start().len();
        let is_wanted = titles.iter().any(|title| line.starts_with(&format!("{title}:")));
        depth = depth.filter(|depth| indent > *depth).or(is_wanted.then_some(indent));
        kept.extend(depth.map(|_| format!("{line}\n")));
    }
    kept
}
