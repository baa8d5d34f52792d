//! The queues and workers of one variant, and how they change over time.

mod period;
mod quota_changes;
mod workers;

use std::collections::BTreeSet;

use roadstead_api::validation::FieldError;
use roadstead_controller::config_cache::ConfigCache;
use roadstead_engine::Settings;
use roadstead_model::documents::Origin;
use roadstead_model::settings::settings;
use serde_json::Value;

pub use self::period::Period;
pub use self::workers::WorkerState;
use self::workers::Workers;
use super::NAMESPACE;
use super::scenario::{FieldList, QuotaChange, ResolvedVariant, Scenario};
use crate::manifests::{Manifests, Problems};

pub struct Timeline {
    pub settings: Settings,
    /// In order of time. The first starts at 0.
    pub periods: Vec<Period>,
}

/// The manifests and workers at one moment.
struct State<'a> {
    manifests: Manifests,
    workers: Workers,
    origin: &'a Origin,
}

impl Timeline {
    /// Returns the timeline, and the configuration at time 0. Returns `None` if the manifests have errors at any time.
    pub fn build(
        scenario: &Scenario,
        variant: &ResolvedVariant,
        manifests: &Manifests,
        problems: &mut Problems,
    ) -> Option<(Self, ConfigCache)> {
        let origin = &scenario.origin;
        let mut state = State { manifests: manifests.clone(), workers: Workers::new(variant), origin };
        state.workers.add_fleet(&mut state.manifests, origin);
        state.change(&variant.apply, &variant.quotas);
        // `blockAdmission` delays nothing here, because simulated pods start at once.
        let settings = Settings { block_admission: false, ..settings(&state.manifests.config) };
        let (first, cache) = state.period(0, problems)?;
        state.workers.validate(&cache, variant, origin, problems);

        let mut periods = vec![first];
        for at in change_times(variant) {
            for (path, event) in variant.events.iter().filter(|(_, event)| event.at.0 == at) {
                let patches = FieldList::new(format!("{path}.apply"), &event.apply);
                state.change(&patches, &FieldList::new(format!("{path}.quotas"), &event.quotas));
            }
            state.workers.update_outages(variant, at);
            periods.push(state.period(at, problems)?.0);
        }
        Some((Self { settings, periods }, cache))
    }
}

/// Returns the times at which an event happens or an outage ends.
fn change_times(variant: &ResolvedVariant) -> BTreeSet<i64> {
    let ends =
        variant.events.iter().filter_map(|(_, event)| Some(event.at.0 + event.outage.as_ref()?.length?.0));
    variant.events.iter().map(|(_, event)| event.at.0).chain(ends).collect()
}

impl State<'_> {
    fn change(&mut self, patches: &FieldList<Value>, quotas: &FieldList<QuotaChange>) {
        for (path, patch) in patches.iter() {
            self.manifests.apply_patch(patch, &self.origin.inside(&path), NAMESPACE);
        }
        for (path, change) in quotas.iter() {
            match quota_changes::apply(change, &self.manifests, &mut self.workers) {
                Ok(Some(patch)) => self.manifests.apply_patch(&patch, &self.origin.inside(&path), NAMESPACE),
                Ok(None) => {}
                Err(FieldError { field, problem }) => {
                    let error = self.origin.message(&format!("{path}.{field}"), problem);
                    self.manifests.problems.errors.push(error);
                }
            }
        }
    }

    fn period(&mut self, at: i64, problems: &mut Problems) -> Option<(Period, ConfigCache)> {
        let (period, cache, Problems { errors, warnings }) =
            Period::new(at, self.manifests.clone(), &self.workers, self.origin);
        let is_valid = errors.is_empty();
        problems.errors.extend(errors);
        problems.warnings.extend(warnings);
        is_valid.then_some((period, cache))
    }
}
