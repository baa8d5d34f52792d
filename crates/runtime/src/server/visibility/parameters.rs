//! The query of a request. Those that kubectl adds and we have no use for are passed over.

use jiff::civil::Date;
use roadstead_api::visibility::JobState;
use roadstead_controller::views::{JobFilter, JobOrder};
use roadstead_engine::Requirement;
use roadstead_model::cluster_constraints;
use serde::Deserialize;

use super::refusal::Refusal;

const USUAL_PAGE: usize = 1000;
const LARGEST_PAGE: usize = 5000;
/// Kueue's.
const MOST_PENDING: usize = 100_000;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Parameters {
    pub watch: bool,
    label_selector: String,
    field_selector: String,
    limit: Option<i64>,
    offset: i64,
    #[serde(rename = "continue")]
    after: String,
    order: Order,
    /// With commas between them.
    states: String,
    queue: Option<String>,
    cluster: Option<String>,
    search: Option<String>,
    pub kind: Option<String>,
    pub since: Option<Date>,
    pub pod: String,
    pub container: String,
    pub follow: bool,
    pub timestamps: bool,
    pub previous: bool,
    pub tail_lines: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Order {
    #[default]
    Name,
    Standing,
}

impl Parameters {
    pub fn labels(&self) -> Result<Vec<Requirement>, Refusal> {
        if !self.field_selector.is_empty() {
            return Err(Refusal::bad_parameter("fieldSelector", "it is not supported"));
        }
        cluster_constraints::selector(&self.label_selector)
            .map_err(|problem| Refusal::bad_parameter("labelSelector", problem))
    }

    /// As in Kueue, what is out of range is brought within it.
    pub fn offset_and_limit(&self) -> (usize, usize) {
        let count = |number: i64| usize::try_from(number).unwrap_or(0);
        (count(self.offset), self.limit.map_or(USUAL_PAGE, count).min(MOST_PENDING))
    }

    pub fn for_jobs(self) -> Result<(JobFilter, JobOrder, usize), Refusal> {
        let state = |word: &str| {
            let known = JobState::ALL.into_iter().find(|state| state.to_string().eq_ignore_ascii_case(word));
            known.ok_or_else(|| Refusal::bad_parameter("states", format!("use some of {:?}", JobState::ALL)))
        };
        let states =
            self.states.split(',').filter(|word| !word.is_empty()).map(state).collect::<Result<_, _>>()?;
        let limit = Some(self.offset_and_limit().1).filter(|limit| *limit > 0).unwrap_or(USUAL_PAGE);
        let (labels, Self { queue, cluster, search, order, after, .. }) = (self.labels()?, self);
        let order = match order {
            Order::Name => JobOrder::Name { after },
            Order::Standing if after.is_empty() => JobOrder::Standing,
            Order::Standing => {
                return Err(Refusal::bad_parameter("continue", "it works only with order=name"));
            }
        };
        Ok((JobFilter { labels, states, queue, cluster, search }, order, limit.min(LARGEST_PAGE)))
    }
}
