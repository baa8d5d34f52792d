//! Keeps a manager's queue at the sum of its workers' quotas, where its fleet asks for that.

use roadstead_api::kueue::{ClusterQueueSpec, QuotaManagement, ResourceGroup};
use roadstead_api::validation::Validate;
use roadstead_engine::{Amount, QueueSpec};
use serde_json::json;

use super::roster::Roster;
use super::status::set_condition;
use super::worker::Survey;
use crate::admission::Declared;
use crate::cluster::{Key, Lane, Now, Stored, Write};
use crate::model::queues::local_queue_id;
use crate::model::resources::{amount, quantity};
use crate::model::words::{Words, excerpt, list};

const CONDITION: &str = "MultiKueueManagerQuotaAutomation";

/// The next write to a ClusterQueue's quotas, or to the condition that speaks of them.
pub fn next_write(roster: &Roster, declared: &Declared, queue: &Key, now: Now) -> Option<Write> {
    let Stored { meta, spec, status: stored } = declared.queues.get(queue)?;
    let fleet = declared.fleet_name(spec).and_then(|name| declared.fleets.get(name)).map(|fleet| &fleet.spec);
    let automated = fleet.filter(|fleet| fleet.quota_management == Some(QuotaManagement::Automated));
    let state =
        match automated.map(|fleet| Tally::take(roster, declared, queue, &fleet.clusters).apply_to(spec)) {
            Some(Ok((groups, _))) if groups != spec.resource_groups => {
                return Some(Write::merge(Lane::Cleanup, meta, json!({"spec": {"resourceGroups": groups}})));
            }
            Some(outcome) => Some(outcome.map(|(_, words)| words)),
            None if stored.conditions.get(CONDITION).is_none() => return None,
            None => None,
        };
    let mut status = stored.clone();
    set_condition(&mut status.conditions, CONDITION, state, meta, now);
    (status != *stored).then(|| Write::replace_status(Lane::Status, meta, status))
}

struct Tally<'a> {
    /// The workers' ClusterQueues that the manager's one leads to.
    queues: Vec<&'a QueueSpec>,
    /// The workers whose quota is not known.
    unknown: Vec<&'a String>,
}

impl<'a> Tally<'a> {
    /// A worker that is out of reach counts as it was last seen, since its jobs still hold quota.
    fn take(roster: &'a Roster, declared: &Declared, queue: &Key, clusters: &'a [String]) -> Self {
        let feeding =
            declared.local_queues.iter().filter(|(_, each)| each.spec.cluster_queue == queue.name());
        let feeding: Vec<_> = feeding.map(|(key, _)| key).collect();
        let mut tally = Self { queues: Vec::new(), unknown: Vec::new() };
        for name in clusters {
            let worker = roster.workers.get(name.as_str());
            let entered: Vec<_> =
                feeding.iter().map(|it| local_queue_id(&declared.entrance(it, name))).collect();
            tally.queues.extend(worker.into_iter().flat_map(|worker| worker.survey.fed_by(&entered)));
            let is_current = worker.is_some_and(|it| Survey::QUOTA.iter().all(|kind| it.link.lists(*kind)));
            tally.unknown.extend((!is_current).then_some(name));
        }
        tally
    }

    /// While the sum is only a part, no quota is lowered to it.
    fn apply_to(&self, spec: &ClusterQueueSpec) -> Result<(Vec<ResourceGroup>, Words), Words> {
        let mut wanted = spec.clone();
        for group in &mut wanted.resource_groups {
            let has_one_flavor = group.flavors.len() == 1;
            for flavor in &mut group.flavors {
                for quota in &mut flavor.resources {
                    let sum = self.sum(&quota.name, (!has_one_flavor).then_some(&flavor.name));
                    let present = amount(&quota.name, quota.nominal_quota);
                    if sum > present || sum < present && self.unknown.is_empty() {
                        quota.nominal_quota = quantity(&quota.name, sum);
                    }
                }
            }
        }
        wanted.validate().map_err(|errors| {
            let problem = excerpt(&errors.to_string());
            Words::new(
                "UnsupportedConfiguration",
                format!("Its workers' quota would make it invalid: {problem}."),
            )
        })?;
        Ok((wanted.resource_groups, self.words()))
    }

    /// In all flavors, or in that of one name.
    fn sum(&self, resource: &str, flavor: Option<&String>) -> Amount {
        let groups = self.queues.iter().flat_map(|queue| &queue.groups);
        let columns =
            groups.filter_map(|it| Some((it, it.resources.iter().position(|each| **each == *resource)?)));
        let quotas = columns.flat_map(|(group, column)| {
            let counted =
                group.flavors.iter().filter(move |each| flavor.is_none_or(|name| *each.flavor == **name));
            counted.filter_map(move |each| each.quotas.get(column))
        });
        quotas.fold(0, |sum, quota| sum.saturating_add(quota.nominal.max(0)))
    }

    fn words(&self) -> Words {
        let unknown = list(self.unknown.iter().map(|name| format!("{name:?}")), ", ");
        let message = match self.unknown.is_empty() {
            true => "Its nominal quota is the sum of its workers'.".into(),
            false => format!(
                "Its nominal quota follows its workers', but only upwards while that of {unknown} is unknown."
            ),
        };
        Words::new("QuotaAutomated", message)
    }
}
