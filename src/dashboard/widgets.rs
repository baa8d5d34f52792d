//! The badges and quota bars that both pages use.

use maud::{Markup, html};
use roadstead_api::visibility::JobState;

use crate::visibility_client::display::QuotaBar;

pub fn badge(text: &str, tone: &str) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

pub fn state_badge(state: JobState) -> Markup {
    let tone = match state {
        JobState::Starting | JobState::Running => "good",
        JobState::Waiting | JobState::Held | JobState::Stopping => "pending",
        JobState::Failed => "bad",
        JobState::Succeeded => "done",
    };
    badge(&state.to_string(), tone)
}

/// Draws a quota bar as SVG, since the content security policy forbids inline styles.
pub fn bar(bar: &QuotaBar, foreign_label: &str) -> Markup {
    let ([own, foreign, lent], percent) = (bar.parts(), |part: f64| format!("{:.1}%", 100.0 * part));
    html! {
        div.quota {
            svg.bar role="img" aria-label=(bar.used_of_quota()) {
                rect.own height="100%" width=(percent(own)) {}
                rect.foreign height="100%" x=(percent(own)) width=(percent(foreign)) {}
                rect.lent height="100%" x=(percent(own + foreign)) width=(percent(lent)) {}
            }
            span {
                (bar.used_of_quota()) " " (bar.resource)
                span.faint { " (" (bar.flavor) ")" @for note in bar.notes(foreign_label) { " · " (note) } }
            }
        }
    }
}
