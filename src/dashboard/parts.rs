//! What both pages are made of.

use maud::{Markup, html};
use roadstead_api::visibility::JobState;

use crate::visibility_client::shown::Bar;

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

/// Its lengths are attributes of a drawing, since the page allows no styles of its own elements. `foreign`
/// says what that part is.
pub fn bar(bar: &Bar, foreign: &str) -> Markup {
    let ([own, beyond, lent], percent) = (bar.parts(), |part: f64| format!("{:.1}%", 100.0 * part));
    html! {
        div.quota {
            svg.bar role="img" aria-label=(bar.figures()) {
                rect.own height="100%" width=(percent(own)) {}
                rect.foreign height="100%" x=(percent(own)) width=(percent(beyond)) {}
                rect.lent height="100%" x=(percent(own + beyond)) width=(percent(lent)) {}
            }
            span {
                (bar.figures()) " " (bar.resource)
                span.faint { " (" (bar.flavor) ")" @for remark in bar.remarks(foreign) { " · " (remark) } }
            }
        }
    }
}
