//! The queues and workers of one variant, and how they change over time.

mod period;
mod workers;

use std::collections::BTreeSet;

use jiff::Timestamp;
use roadstead_api::validation::FieldError;
use roadstead_controller::config_cache::ConfigCache;
use roadstead_engine::Settings;
use roadstead_model::cluster::{Key, Kind};
use roadstead_model::documents::Origin;
use roadstead_model::settings::settings;
use roadstead_model::spelling::suggestion;
use serde_json::{Value, json};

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
    start: Timestamp,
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
        let mut state = State {
            manifests: manifests.clone(),
            workers: Workers::new(variant),
            origin,
            start: scenario.spec.start,
        };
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
            if let Err(FieldError { field, problem }) = self.change_quota(change, &path) {
                self.manifests.problems.errors.push(self.origin.message(&format!("{path}.{field}"), problem));
            }
        }
    }

    /// Resizes a worker, or changes the quota of a ClusterQueue or a cohort. A scenario has `quotas` for this because
    /// quotas are in lists, so that a plain merge patch would have to repeat all the others.
    fn change_quota(&mut self, change: &QuotaChange, path: &str) -> Result<(), FieldError> {
        let (field, kind, name) = match (&change.cluster_queue, &change.cohort, &change.worker) {
            (Some(name), ..) => ("clusterQueue", Kind::CLUSTER_QUEUE, name),
            (_, Some(name), _) => ("cohort", Kind::COHORT, name),
            (.., worker) => {
                let name = worker.as_deref().unwrap_or_default();
                return self.workers.resize(name, &change.resource, change.to);
            }
        };
        let manifest = self.manifests.objects.get(&Key::global(name).of(kind));
        let Some(mut patch) = manifest.and_then(|manifest| manifest.object.read::<Value>().ok()) else {
            let known = self.manifests.objects.keys().filter(|it| it.kind == kind).map(|it| it.key.name());
            let advice = suggestion(name, known).unwrap_or_else(|| "add one".into());
            return Err(FieldError::new(field, format!("there is no such {kind}: {advice}")));
        };
        let is_named =
            |flavor: &&mut Value| change.flavor.as_ref().is_none_or(|name| flavor["name"] == **name);
        let flavors = items(&mut patch, "/spec/resourceGroups").flat_map(|group| items(group, "/flavors"));
        let quotas = flavors.filter(is_named).flat_map(|flavor| items(flavor, "/resources"));
        let error = |field, problem| Err(FieldError::new(field, format!("{kind} {name:?} {problem}")));
        match &mut quotas.filter(|quota| quota["name"] == *change.resource).collect::<Vec<_>>()[..] {
            [quota] => quota["nominalQuota"] = json!(change.to),
            [] => return error("resource", "has no such quota: check the resource and the flavor"),
            _ => return error("flavor", "has that resource in several flavors: name one"),
        }
        self.manifests.apply_patch(&patch, &self.origin.inside(path), NAMESPACE);
        Ok(())
    }
}

fn items<'a>(value: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}
