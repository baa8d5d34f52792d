//! Queues, cohorts and flavors, as the engine wants them.

use std::collections::BTreeMap;

use roadstead_api::config::{CustomLabel, LocalQueueMetrics};
use roadstead_api::kueue::{self as api, FungibilityPolicy, QueueingStrategy, StopPolicy};
use roadstead_api::meta::{LabelOperator, LabelSelector};
use roadstead_api::pod::{self, TaintEffect};
use roadstead_api::policy::QueuePolicySpec;
use roadstead_api::validation::Validate;
use roadstead_engine::{
    CheckRule, CohortSpec, FlavorQuota, FlavorSpec, Fungibility, Halt, Labels, LocalQueueId, LocalQueueSpec,
    Name, Operator, PreemptionPolicy, Preempts, QueueSpec, Quota, Requirement, ResourceGroup, Taint,
    Toleration, Weight,
};

use super::resources::amount;
use super::settings::millis;
use crate::cluster::{Key, Meta};

/// An invalid queue can be stored while the webhook is not yet registered. It admits nothing.
pub fn cluster_queue(
    spec: &api::ClusterQueueSpec,
    policy: Option<&QueuePolicySpec>,
    terminating: bool,
) -> QueueSpec {
    let halt = (terminating.then_some(Halt::Terminating))
        .or_else(|| (spec.stop_policy != StopPolicy::None).then_some(Halt::Stopped))
        .or_else(|| spec.validate().err().map(|errors| Halt::Invalid(errors.to_string())));
    let rule = |rule: &api::AdmissionCheckRule| {
        let is_left_out = |flavor| !rule.on_flavors.iter().any(|on| on == flavor);
        let is_partial = !rule.on_flavors.is_empty() && spec.flavors().any(is_left_out);
        CheckRule { check: rule.name.as_str().into(), only: is_partial.then(|| names(&rule.on_flavors)) }
    };
    QueueSpec {
        cohort: spec.cohort_name.as_deref().map(Name::from),
        groups: spec.resource_groups.iter().map(group).collect(),
        strict: spec.queueing_strategy == QueueingStrategy::StrictFIFO,
        books_after: policy.and_then(|it| it.backfill.as_ref()).map(|it| millis(it.reserve_after.0)),
        opportunistic: policy.is_some_and(|it| it.opportunistic),
        ignores_uncovered: false,
        namespaces: spec.namespace_selector.as_ref().map(selector),
        fungibility: fungibility(spec.flavor_fungibility),
        preemption: preemption(spec.preemption, policy),
        weight: weight(spec.fair_sharing.as_ref()),
        takes_turns: spec.takes_turns(),
        checks: spec.checks().iter().map(rule).collect(),
        halt,
    }
}

fn fungibility(spec: api::FlavorFungibility) -> Fungibility {
    Fungibility {
        looks_past_borrowing: spec.when_can_borrow == FungibilityPolicy::TryNextFlavor,
        looks_past_preempting: spec.when_can_preempt == FungibilityPolicy::TryNextFlavor,
        prefers_preempting: spec.preference == Some(api::FungibilityPreference::PreemptionOverBorrowing),
    }
}

fn preemption(spec: api::Preemption, policy: Option<&QueuePolicySpec>) -> PreemptionPolicy {
    // An admission's time is stored without its fraction of a second, which must not come off the runtime.
    const LOST_FRACTION_MILLIS: i64 = 999;
    let min_runtime =
        policy.and_then(|policy| policy.preemption.as_ref()?.min_runtime).map(|each| millis(each.0));
    let borrowing = spec.borrow_within_cohort;
    PreemptionPolicy {
        within_queue: match spec.within_cluster_queue {
            api::WithinQueuePolicy::Never => Preempts::Never,
            api::WithinQueuePolicy::LowerPriority => Preempts::LowerPriority,
            api::WithinQueuePolicy::LowerOrNewerEqualPriority => Preempts::LowerOrNewer,
        },
        reclaim: match spec.reclaim_within_cohort {
            api::ReclaimPolicy::Never => Preempts::Never,
            api::ReclaimPolicy::LowerPriority => Preempts::LowerPriority,
            api::ReclaimPolicy::Any => Preempts::Any,
        },
        while_borrowing: (borrowing.policy != api::BorrowPolicy::Never)
            .then(|| borrowing.max_priority_threshold.unwrap_or(i32::MAX)),
        min_runtime_millis: min_runtime
            .filter(|least| *least > 0)
            .map_or(0, |least| least.saturating_add(LOST_FRACTION_MILLIS)),
    }
}

fn weight(settings: Option<&api::FairSharing>) -> Weight {
    settings.and_then(|settings| settings.weight).map(|weight| Weight(weight.to_f64())).unwrap_or_default()
}

pub fn cohort(spec: &api::CohortSpec) -> CohortSpec {
    let groups = spec.resource_groups.iter().map(group).collect();
    CohortSpec {
        parent: spec.parent_name.as_deref().map(Name::from),
        groups,
        weight: weight(spec.fair_sharing.as_ref()),
    }
}

pub fn local_queue(spec: &api::LocalQueueSpec) -> LocalQueueSpec {
    LocalQueueSpec {
        cluster_queue: spec.cluster_queue.as_str().into(),
        stopped: spec.stop_policy != StopPolicy::None,
        weight: weight(spec.fair_sharing.as_ref()),
    }
}

/// Whether a LocalQueue has metrics of its own.
pub fn has_metrics(queue: &Meta, settings: &LocalQueueMetrics) -> bool {
    let tests = settings.local_queue_selector.as_ref().map(selector).unwrap_or_default();
    settings.enable != Some(false) && passes(queue, &tests)
}

/// The value that an object gives a custom label of its metrics.
pub fn custom_value<'a>(label: &CustomLabel, meta: &'a Meta) -> &'a str {
    let annotated = || meta.annotation(label.source_annotation_key.as_deref()?);
    label.value(label.label_key().map_or_else(annotated, |key| meta.label(key)))
}

/// Whether an object's labels pass all these tests.
pub fn passes(object: &Meta, tests: &[Requirement]) -> bool {
    tests.is_empty() || {
        let labels = labels(&object.labels);
        tests.iter().all(|test| test.matches(&labels))
    }
}

/// No selector at all selects everything.
pub fn selects(written: Option<&LabelSelector>, labels: &Labels) -> bool {
    written.is_none_or(|written| selector(written).iter().all(|test| test.matches(labels)))
}

pub fn local_queue_id(key: &Key) -> LocalQueueId {
    LocalQueueId { namespace: key.namespace().unwrap_or_default().into(), name: key.name().into() }
}

pub fn flavor(spec: &api::ResourceFlavorSpec) -> FlavorSpec {
    FlavorSpec {
        labels: labels(&spec.node_labels),
        taints: binding_taints(&spec.node_taints),
        tolerations: spec.tolerations.iter().map(toleration).collect(),
        topology: spec.topology_name.as_deref().map(Name::from),
    }
}

pub(super) fn binding_taints(taints: &[pod::Taint]) -> Vec<Taint> {
    taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule).map(taint).collect()
}

pub(super) fn taint(pod::Taint { key, value, effect, .. }: &pod::Taint) -> Taint {
    Taint { key: key.as_str().into(), value: value.as_str().into(), effect: format!("{effect:?}").into() }
}

fn group(group: &api::ResourceGroup) -> ResourceGroup {
    let quota = |flavor: &api::FlavorQuotas, resource: &str| {
        flavor.resources.iter().find(|quota| quota.name == resource).map_or_else(Quota::default, |quota| {
            Quota {
                nominal: amount(resource, quota.nominal_quota),
                borrowing_limit: quota.borrowing_limit.map(|limit| amount(resource, limit)),
                lending_limit: quota.lending_limit.map(|limit| amount(resource, limit)),
            }
        })
    };
    let flavors = group.flavors.iter().map(|flavor| FlavorQuota {
        flavor: flavor.name.as_str().into(),
        quotas: group.covered_resources.iter().map(|resource| quota(flavor, resource)).collect(),
    });
    ResourceGroup { resources: names(&group.covered_resources), flavors: flavors.collect() }
}

pub(super) fn selector(selector: &LabelSelector) -> Vec<Requirement> {
    let expressions = selector.match_expressions.iter().map(|test| Requirement {
        key: test.key.as_str().into(),
        operator: match test.operator {
            LabelOperator::In => Operator::In(names(&test.values)),
            LabelOperator::NotIn => Operator::NotIn(names(&test.values)),
            LabelOperator::Exists => Operator::Exists,
            LabelOperator::DoesNotExist => Operator::DoesNotExist,
        },
    });
    exactly(&selector.match_labels).chain(expressions).collect()
}

pub fn exactly(labels: &BTreeMap<String, String>) -> impl Iterator<Item = Requirement> {
    let equals = |value: &String| Operator::In(vec![value.as_str().into()]);
    labels.iter().map(move |(key, value)| Requirement { key: key.as_str().into(), operator: equals(value) })
}

pub fn toleration(toleration: &pod::Toleration) -> Toleration {
    let unless_empty = |text: &str| (!text.is_empty()).then(|| text.into());
    Toleration {
        key: unless_empty(&toleration.key),
        value: (toleration.operator != "Exists").then(|| toleration.value.as_str().into()),
        effect: unless_empty(&toleration.effect),
    }
}

pub fn labels<'a>(labels: impl IntoIterator<Item = (&'a String, &'a String)>) -> Labels {
    labels.into_iter().map(|(key, value)| (key.as_str().into(), value.as_str().into())).collect()
}

pub fn names(texts: &[String]) -> Vec<Name> {
    texts.iter().map(|text| text.as_str().into()).collect()
}
