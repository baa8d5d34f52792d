//! The read-only commands, and the printing that they share: once, or with `--watch` after each change.

pub mod budgets;
pub mod clusters;
pub mod explain;
pub mod jobs;
pub mod queues;
pub mod reservations;
pub mod strays;
pub mod usage;

use std::collections::HashSet;
use std::time::Duration;

use roadstead_api::visibility::JobState;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::table::{BAD, FAINT, GOOD, PENDING, Table};
use super::target::{Namespaces, Target};
use super::{eprint, print};
use crate::visibility_client::Failure;
use crate::visibility_client::display::{QuotaBar, most_relevant};

const MIN_WATCH_INTERVAL: Duration = Duration::from_secs(1);
const BAR_LENGTH: f64 = 16.0;

#[derive(clap::Args)]
pub struct Listing {
    #[command(flatten)]
    namespaces: Namespaces,
    /// Show only those with these labels, such as team=vision.
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    selector: String,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Printing {
    /// The output format.
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
    /// Keep running, and print what changes.
    #[arg(short, long)]
    watch: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Wide,
    Json,
    Yaml,
}

/// A command's output for people, as opposed to JSON or YAML.
enum Page {
    Table(Table),
    Text(String),
    /// A message that there is nothing to show, which goes to standard error.
    Empty(String),
}

/// The last output, so that `--watch` prints only what has changed.
#[derive(Default)]
struct Screen {
    rows: HashSet<Vec<String>>,
    text: Option<String>,
}

impl Screen {
    fn show(&mut self, page: Page) -> std::io::Result<()> {
        match page {
            Page::Table(table) => {
                let lines = table.lines();
                let new = lines.iter().filter(|line| !self.rows.contains(&line.stable_cells));
                let new: Vec<_> = new.map(|line| line.text.as_str()).collect();
                if !new.is_empty() {
                    print(new.join("\n"))?;
                }
                *self = Self { rows: lines.into_iter().map(|line| line.stable_cells).collect(), text: None };
            }
            Page::Text(text) | Page::Empty(text) if self.text.as_ref() == Some(&text) => {}
            Page::Text(text) => {
                print(format!("{}{}", if self.text.is_some() { "\n" } else { "" }, self.text.insert(text)))?
            }
            Page::Empty(text) => eprint(self.text.insert(text)),
        }
        Ok(())
    }
}

impl Printing {
    /// Fetches and prints a result, repeatedly with `--watch`. The second argument of `page` is whether the output is
    /// wide. After the first result, a transient failure is only a warning.
    async fn show<T>(
        &self,
        fetch: impl AsyncFn() -> Result<T, Failure>,
        to_json: impl Fn(&T) -> Value,
        page: impl Fn(&T, bool) -> Page,
    ) -> anyhow::Result<()> {
        let (mut screen, mut warnings, mut has_succeeded) = (Screen::default(), Screen::default(), false);
        loop {
            let started = Instant::now();
            match fetch().await {
                Ok(result) => {
                    (warnings, has_succeeded) = (Screen::default(), true);
                    screen.show(match self.output {
                        Format::Json => Page::Text(format!("{:#}", to_json(&result))),
                        Format::Yaml => Page::Text(yaml(&to_json(&result))?),
                        format => page(&result, format == Format::Wide),
                    })?
                }
                Err(failure) if failure.is_transient && has_succeeded => {
                    warnings.show(Page::Empty(format!("warning: {failure}")))?
                }
                Err(failure) => return Err(failure.into()),
            }
            if !self.watch {
                return Ok(());
            }
            sleep(MIN_WATCH_INTERVAL.max(2 * started.elapsed())).await;
        }
    }
}

fn yaml(value: &Value) -> anyhow::Result<String> {
    Ok(format!("---\n{}", serde_saphyr::to_string(value)?.trim_end()))
}

fn items(items: &impl Serialize) -> Value {
    json!({"items": items})
}

fn or_dash(text: Option<impl ToString>) -> String {
    text.map(|text| text.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".into())
}

fn style_of(state: JobState) -> anstyle::Style {
    match state {
        JobState::Running | JobState::Starting => GOOD,
        JobState::Waiting | JobState::Held | JobState::Stopping => PENDING,
        JobState::Failed => BAD,
        JobState::Succeeded => FAINT,
    }
}

fn bars<'a>(usage: impl IntoIterator<Item = impl Into<QuotaBar<'a>>>, wide: bool) -> Vec<QuotaBar<'a>> {
    if wide { usage.into_iter().map(Into::into).collect() } else { most_relevant(usage) }
}

/// Draws a bar's four parts: own usage, borrowed quota or others' usage, lent quota, and free quota.
fn draw_bar(bar: &QuotaBar) -> String {
    let (mut text, mut filled) = (String::new(), 0.0);
    for (part, symbol) in bar.parts().into_iter().chain([1.0]).zip(['█', '▓', '▒', '·']) {
        filled = f64::min(filled + part, 1.0);
        let end = (filled * BAR_LENGTH).round().max(if filled > 0.0 { 1.0 } else { 0.0 }) as usize;
        text.extend(std::iter::repeat_n(symbol, end.saturating_sub(text.chars().count())));
    }
    text
}

/// The table rows of one queue or worker: a row for each bar, and one row if there are no bars.
struct BarRows<'a> {
    /// The leading cells of the first row. Further rows have only `indent` in those columns.
    first: Vec<String>,
    indent: String,
    bars: Vec<QuotaBar<'a>>,
    /// Notes for the first row.
    notes: Vec<String>,
    is_healthy: bool,
}

impl BarRows<'_> {
    fn add_to(mut self, table: &mut Table, foreign_label: &str) {
        let mut blank = vec![self.indent];
        blank.resize(self.first.len(), String::new());
        for bar in self.bars.iter().map(Some).chain(self.bars.is_empty().then_some(None)) {
            let drawing = bar.map(draw_bar).unwrap_or_default();
            let mut notes = bar.map(|bar| bar.notes(foreign_label)).unwrap_or_default();
            notes.append(&mut self.notes);
            let notes = notes.join("; ").replace(".; ", ". ");
            let cells = [
                or_dash(bar.map(|bar| bar.resource)),
                or_dash(bar.map(|bar| bar.flavor)),
                or_dash(bar.map(|bar| format!("{drawing} {}", bar.used_of_quota()))),
                notes.clone(),
            ];
            let row = table.row(std::mem::replace(&mut self.first, blank.clone()).into_iter().chain(cells));
            match bar.filter(|_| self.is_healthy) {
                Some(bar) => row.highlight(&drawing, if bar.used < bar.quota { GOOD } else { PENDING }),
                None => row.highlight(&notes, BAD),
            }
        }
    }
}
