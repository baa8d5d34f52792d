//! Parses the query string of a request. Unknown parameters, such as some that kubectl adds, are ignored.

use jiff::civil::Date;
use roadstead_api::visibility::JobState;
use roadstead_controller::views::{JobFilter, JobOrder};
use roadstead_engine::Requirement;
use roadstead_model::cluster_constraints;
use serde::Deserialize;

use super::error::StatusError;

const DEFAULT_LIMIT: usize = 1000;
const MAX_JOBS: usize = 5000;
/// Kueue's limit on the pending workloads in one response.
const MAX_PENDING: usize = 100_000;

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
    /// A comma-separated list.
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
    pub fn labels(&self) -> Result<Vec<Requirement>, StatusError> {
        if !self.field_selector.is_empty() {
            return Err(StatusError::bad_parameter("fieldSelector", "it is not supported"));
        }
        cluster_constraints::selector(&self.label_selector)
            .map_err(|problem| StatusError::bad_parameter("labelSelector", problem))
    }

    /// Returns the offset and the limit. As in Kueue, values that are out of range are clamped.
    pub fn offset_and_limit(&self) -> (usize, usize) {
        let count = |number: i64| usize::try_from(number).unwrap_or(0);
        (count(self.offset), self.limit.map_or(DEFAULT_LIMIT, count).min(MAX_PENDING))
    }

    pub fn for_jobs(self) -> Result<(JobFilter, JobOrder, usize), StatusError> {
        let state = |name: &str| {
            let known = JobState::ALL.into_iter().find(|state| state.to_string().eq_ignore_ascii_case(name));
            let problem = format!("use some of {:?}", JobState::ALL);
            known.ok_or_else(|| StatusError::bad_parameter("states", problem))
        };
        let states =
            self.states.split(',').filter(|name| !name.is_empty()).map(state).collect::<Result<_, _>>()?;
        let limit = Some(self.offset_and_limit().1).filter(|limit| *limit > 0).unwrap_or(DEFAULT_LIMIT);
        let labels = self.labels()?;
        let Self { queue, cluster, search, order, after, .. } = self;
        let order = match order {
            Order::Name => JobOrder::Name { after },
            Order::Standing if after.is_empty() => JobOrder::State,
            Order::Standing => {
                return Err(StatusError::bad_parameter("continue", "it works only with order=name"));
            }
        };
        Ok((JobFilter { labels, states, queue, cluster, search }, order, limit.min(MAX_JOBS)))
    }
}
