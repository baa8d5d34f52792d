//! The commands that only look: how each is printed, once or whenever it changes.

pub mod clusters;
pub mod explain;
pub mod jobs;
mod pilots;
pub mod queues;
pub mod strays;
pub mod usage;

use std::collections::HashSet;
use std::time::Duration;

use roadstead_api::visibility::JobState;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::table::{BAD, FAINT, GOOD, PENDING, Table};
use super::{remark, say};
use crate::visibility_client::Failure;
use crate::visibility_client::shown::Bar;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const BAR_LENGTH: f64 = 16.0;

#[derive(clap::Args)]
pub struct Printing {
    /// How to show it.
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
    /// Go on to show what changes.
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

/// What a command has for people.
enum Page {
    Table(Table),
    Text(String),
    /// Why there is nothing.
    Empty(String),
}

/// What has been printed last.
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
                let new = lines.iter().filter(|line| !self.rows.contains(&line.substance));
                let new: Vec<_> = new.map(|line| line.text.as_str()).collect();
                if !new.is_empty() {
                    say(new.join("\n"))?;
                }
                *self = Self { rows: lines.into_iter().map(|line| line.substance).collect(), text: None };
            }
            Page::Text(text) | Page::Empty(text) if self.text.as_ref() == Some(&text) => {}
            Page::Text(text) => {
                say(format!("{}{}", if self.text.is_some() { "\n" } else { "" }, self.text.insert(text)))?
            }
            Page::Empty(text) => remark(self.text.insert(text)),
        }
        Ok(())
    }
}

impl Printing {
    /// `data` is what programs get, and `page` what people do, with whether it is to be wide. A watch rides
    /// out a controller that is away.
    async fn show<T>(
        &self,
        fetch: impl AsyncFn() -> Result<T, Failure>,
        data: impl Fn(&T) -> Value,
        page: impl Fn(&T, bool) -> Page,
    ) -> anyhow::Result<()> {
        let (mut screen, mut warnings, mut has_answered) = (Screen::default(), Screen::default(), false);
        loop {
            let asked_at = Instant::now();
            match fetch().await {
                Ok(answer) => {
                    (warnings, has_answered) = (Screen::default(), true);
                    screen.show(match self.output {
                        Format::Json => Page::Text(format!("{:#}", data(&answer))),
                        Format::Yaml => Page::Text(yaml(&data(&answer))?),
                        format => page(&answer, format == Format::Wide),
                    })?
                }
                Err(failure) if failure.is_passing && has_answered => {
                    warnings.show(Page::Empty(format!("warning: {failure}")))?
                }
                Err(failure) => return Err(failure.into()),
            }
            if !self.watch {
                return Ok(());
            }
            sleep(SHORTEST_PAUSE.max(2 * asked_at.elapsed())).await;
        }
    }
}

fn yaml(data: &Value) -> anyhow::Result<String> {
    Ok(format!("---\n{}", serde_saphyr::to_string(data)?.trim_end()))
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

/// Own use, what is borrowed or someone else's, what is lent, and what is free.
fn drawn(bar: &Bar) -> String {
    let (mut text, mut reached) = (String::new(), 0.0);
    for (part, mark) in bar.parts().into_iter().chain([1.0]).zip(['█', '▓', '▒', '·']) {
        reached = f64::min(reached + part, 1.0);
        let end = (reached * BAR_LENGTH).round().max(if reached > 0.0 { 1.0 } else { 0.0 }) as usize;
        text.extend(std::iter::repeat_n(mark, end.saturating_sub(text.chars().count())));
    }
    text
}

/// Adds a row for each bar, or one without any. Only the first has what `leads` and `remarks` say.
fn add_bars(
    table: &mut Table,
    leads: [Vec<String>; 2],
    bars: &[Bar],
    foreign: &str,
    mut remarks: Vec<String>,
    is_sound: bool,
) {
    let [first, rest] = leads;
    let mut lead = Some(first);
    for bar in bars.iter().map(Some).chain(bars.is_empty().then_some(None)) {
        let drawing = bar.map(drawn).unwrap_or_default();
        let cells = [
            or_dash(bar.map(|it| it.resource)),
            or_dash(bar.map(|it| it.flavor)),
            or_dash(bar.map(|it| format!("{drawing} {}", it.figures()))),
        ];
        let said =
            [bar.map(|it| it.remarks(foreign)).unwrap_or_default(), std::mem::take(&mut remarks)].concat();
        let said = said.join("; ").replace(".; ", ". ");
        let row = table
            .row(lead.take().unwrap_or_else(|| rest.clone()).into_iter().chain(cells).chain([said.clone()]));
        match bar {
            Some(bar) if is_sound => row.accent(&drawing, if bar.used < bar.quota { GOOD } else { PENDING }),
            _ => row.accent(&said, BAD),
        }
    }
}
