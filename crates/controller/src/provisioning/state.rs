//! The requests and templates of one Workload: which exist, which should, and what its checks say.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::keys;
use roadstead_api::kueue::{CheckState, CheckStatus};
use roadstead_model::cluster::{Kind, Lane, ObjectRef, Write};
use serde_json::Value;

use super::check_status::Made;
use super::request::{Order, evictions};
use crate::config_cache::ConfigCache;
use crate::workloads::{CheckAnswer, Workload};

#[derive(Default)]
pub struct Case {
    pub made: BTreeMap<ObjectRef, Made>,
    /// What to create, as soon as its name is free.
    pub planned: BTreeMap<ObjectRef, Value>,
    /// Why the API server has refused some of that.
    pub refusals: BTreeMap<ObjectRef, String>,
    pub answers: Vec<CheckAnswer>,
    /// Anything else that was made is deleted.
    needed: BTreeSet<ObjectRef>,
}

/// Those that have nodes made, while it is to have any.
fn checks<'a>(Workload { status, .. }: &'a Workload, cache: &'a ConfigCache) -> Vec<&'a CheckStatus> {
    let provisions = |it: &&CheckStatus| cache.checks.get(&*it.name).is_some_and(|it| it.spec.provisions());
    let admission = status.reservation().filter(|_| !status.is_evicted());
    let applies =
        |it: &&CheckStatus| admission.is_some_and(|given| cache.checks_for(given).contains(&&*it.name));
    status.admission_checks.iter().filter(provisions).filter(applies).collect()
}

impl Case {
    pub fn is_empty(&self) -> bool {
        self.made.is_empty() && self.planned.is_empty() && self.answers.is_empty()
    }

    pub fn review(&mut self, workload: Option<&Workload>, cache: &ConfigCache) {
        (self.planned, self.needed, self.answers) = Default::default();
        let Some(workload) = workload else { return };
        for check in checks(workload, cache) {
            let name = cache.checks.get(&*check.name).and_then(|it| it.spec.provisioning_config());
            match name.and_then(|name| cache.provisioning_configs.get(name)) {
                Some(config) => self.pursue(&Order { workload, check, config: &config.spec, cache }),
                // The nodes that a job runs on are not given up for a slip in the settings.
                None if check.state == CheckState::Ready => self.needed.extend(self.made.keys().cloned()),
                None => {}
            }
        }
        self.refusals.retain(|object, _| self.planned.contains_key(object));
    }

    fn pursue(&mut self, order: &Order) {
        let (batches, request) = (order.batches(), order.request());
        let parts = batches.iter().map(|batch| order.template(batch)).chain([request.clone()]);
        let current: Vec<_> =
            parts.filter(|part| self.made.get(part).is_some_and(|it| is_for(it, order))).collect();
        let answer = match self.made.get(&request).filter(|_| current.contains(&request)) {
            _ if matches!(order.check.state, CheckState::Retry | CheckState::Rejected) => None,
            Some(made) => {
                // They may not be those that its settings would give now.
                self.needed
                    .extend(made.spec.templates().map(|it| request.key.sibling(it).of(Kind::POD_TEMPLATE)));
                order.answer(made)
            }
            None if order.check.state == CheckState::Ready => None,
            None if batches.is_empty() => Some(order.say(CheckState::Ready, "It needs no nodes made".into())),
            None => self.plan(order, &current).err().map(|problem| order.say(CheckState::Pending, problem)),
        };
        self.answers.extend(answer);
        self.needed.extend(current);
    }

    /// The autoscaler fails a request whose templates it cannot find, so those come first.
    fn plan(&mut self, order: &Order, current: &[ObjectRef]) -> Result<(), String> {
        let batches = order.batches();
        let missing = batches.iter().filter(|batch| !current.contains(&order.template(batch)));
        let next = missing.map(|batch| Ok((order.template(batch), order.template_manifest(batch)?)));
        let mut next = next.collect::<Result<Vec<_>, String>>()?;
        if next.is_empty() {
            next.push((order.request(), order.request_manifest(&batches)));
        }
        let refusal = next.iter().find_map(|(object, _)| self.refusals.get(object).cloned());
        self.planned.extend(next);
        refusal.map_or(Ok(()), Err)
    }

    pub fn next_write(&self, object: &ObjectRef) -> Option<Write> {
        match self.made.get(object) {
            Some(Made { meta, .. }) => {
                (!self.needed.contains(object) && !meta.deleting).then(|| Write::delete(Lane::Cleanup, meta))
            }
            None => Some(Write::create(Lane::Lifecycle, self.planned.get(object)?.clone())),
        }
    }
}

/// One that has no answer yet is made again if its settings have changed.
fn is_for(Made { meta, spec, .. }: &Made, order: &Order) -> bool {
    let is_as_set = meta.key != order.request().key
        || order.check.state != CheckState::Pending
        || (&spec.provisioning_class_name, &spec.parameters)
            == (&order.config.provisioning_class_name, &order.parameters());
    meta.controller.as_ref().is_some_and(|owner| owner.uid == order.workload.meta.uid)
        && meta.annotation(keys::EVICTIONS).is_none_or(|count| count == evictions(order.workload))
        && !meta.deleting
        && is_as_set
}
