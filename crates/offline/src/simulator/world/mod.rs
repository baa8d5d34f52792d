//! The queues and workers of one variant, and how they change over time.

mod changes;
mod stage;
mod workers;

use std::collections::BTreeSet;

use roadstead_controller::config_cache::ConfigCache;
use roadstead_engine::Settings;
use roadstead_model::documents::Origin;
use roadstead_model::settings::settings;
use serde_json::Value;

pub use self::stage::Stage;
pub use self::workers::Standing;
use self::workers::Workers;
use super::NAMESPACE;
use super::scenario::{Draft, Listed, QuotaChange, Scenario};
use crate::manifests::{Manifests, Problems};

pub struct World {
    pub settings: Settings,
    /// In order of time. The first is at 0.
    pub stages: Vec<Stage>,
}

/// Everything as it stands at one moment.
struct State<'a> {
    manifests: Manifests,
    workers: Workers,
    origin: &'a Origin,
}

impl World {
    /// With the declarations as they are at the start. There is none if they have errors.
    pub fn build(
        scenario: &Scenario,
        draft: &Draft,
        manifests: &Manifests,
        problems: &mut Problems,
    ) -> Option<(Self, ConfigCache)> {
        let origin = &scenario.origin;
        let mut state = State { manifests: manifests.clone(), workers: Workers::new(draft), origin };
        state.workers.imply_fleet(&mut state.manifests, origin);
        state.change(&draft.apply, &draft.quotas);
        // Starting one at a time delays nothing where pods take no time to start.
        let settings = Settings { one_at_a_time: false, ..settings(&state.manifests.config) };
        let (first, cache) = state.stage(0, problems)?;
        state.workers.check_use(&cache, draft, origin, problems);

        let mut stages = vec![first];
        for at in moments(draft) {
            for (path, event) in draft.events.iter().filter(|(_, event)| event.at.0 == at) {
                state.change(
                    &Listed::new(format!("{path}.apply"), &event.apply),
                    &Listed::new(format!("{path}.quotas"), &event.quotas),
                );
            }
            state.workers.follow_outages(draft, at);
            stages.push(state.stage(at, problems)?.0);
        }
        Some((Self { settings, stages }, cache))
    }
}

/// When anything happens.
fn moments(draft: &Draft) -> BTreeSet<i64> {
    let ends =
        draft.events.iter().filter_map(|(_, event)| Some(event.at.0 + event.outage.as_ref()?.length?.0));
    draft.events.iter().map(|(_, event)| event.at.0).chain(ends).collect()
}

impl State<'_> {
    fn change(&mut self, patches: &Listed<Value>, quotas: &Listed<QuotaChange>) {
        for (path, patch) in patches.iter() {
            self.manifests.amend(patch, &self.origin.inside(&path), NAMESPACE);
        }
        for (path, change) in quotas.iter() {
            match changes::quota(change, &self.manifests, &mut self.workers) {
                Ok(patch) => patch
                    .iter()
                    .for_each(|it| self.manifests.amend(it, &self.origin.inside(&path), NAMESPACE)),
                Err((field, problem)) => self
                    .manifests
                    .problems
                    .errors
                    .push(self.origin.about(&format!("{path}.{field}"), problem)),
            }
        }
    }

    fn stage(&mut self, at: i64, problems: &mut Problems) -> Option<(Stage, ConfigCache)> {
        let (stage, cache, Problems { errors, warnings }) =
            Stage::new(at, self.manifests.clone(), &self.workers, self.origin);
        let is_sound = errors.is_empty();
        problems.errors.extend(errors);
        problems.warnings.extend(warnings);
        is_sound.then_some((stage, cache))
    }
}
