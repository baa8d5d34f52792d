//! Converts ClusterQueues, LocalQueues, Cohorts and ResourceFlavors to engine values.

use std::collections::BTreeMap;

use roadstead_api::config::{CustomLabel, LocalQueueMetrics};
use roadstead_api::kueue::{self as api, FungibilityPolicy, QueueingStrategy, StopPolicy};
use roadstead_api::meta::{LabelOperator, LabelSelector};
use roadstead_api::pod::{self, TaintEffect};
use roadstead_api::policy::QueuePolicySpec;
use roadstead_api::validation::Validate;
use roadstead_engine::{
    CheckRule, CohortSpec, DisabledReason, FlavorFungibility, FlavorQuota, FlavorSpec, Labels, LocalQueueId,
    LocalQueueSpec, Name, Operator, PreemptionPolicy, Preempts, QueueSpec, Quota, Requirement, ResourceGroup,
    Taint, Toleration, Weight,
};

use super::resources::amount;
use super::settings::millis;
use super::site_policy::queue_rules;
use crate::cluster::{Key, Meta};

/// Converts a ClusterQueue. An invalid queue, which can be stored before the webhook is registered, admits nothing.
pub fn cluster_queue(
    spec: &api::ClusterQueueSpec,
    policy: Option<&QueuePolicySpec>,
    terminating: bool,
) -> QueueSpec {
    let disabled_reason = if terminating {
        Some(DisabledReason::Terminating)
    } else if spec.stop_policy != StopPolicy::None {
        Some(DisabledReason::Stopped)
    } else {
        spec.validate().err().map(|errors| DisabledReason::Invalid(errors.to_string()))
    };
    let rule = |rule: &api::AdmissionCheckRule| {
        let is_left_out = |flavor| !rule.on_flavors.iter().any(|on| on == flavor);
        let is_partial = !rule.on_flavors.is_empty() && spec.flavors().any(is_left_out);
        CheckRule {
            check: rule.name.as_str().into(),
            on_flavors: is_partial.then(|| names(&rule.on_flavors)),
        }
    };
    QueueSpec {
        cohort: spec.cohort_name.as_deref().map(Name::from),
        groups: spec.resource_groups.iter().map(group).collect(),
        strict_fifo: spec.queueing_strategy == QueueingStrategy::StrictFIFO,
        backfill_after: policy.and_then(|policy| Some(millis(policy.backfill.as_ref()?.reserve_after.0))),
        opportunistic: policy.is_some_and(|policy| policy.opportunistic),
        reuses_quota: policy.is_some_and(|policy| policy.reuse_quota_between_stages),
        ignores_uncovered: false,
        namespace_selector: spec.namespace_selector.as_ref().map(selector),
        fungibility: fungibility(spec.flavor_fungibility),
        preemption: preemption(spec.preemption, policy),
        weight: weight(spec.fair_sharing.as_ref()),
        admission_fair_sharing: spec.is_usage_based(),
        rules: policy.map(queue_rules).unwrap_or_default(),
        checks: spec.checks().iter().map(rule).collect(),
        disabled: disabled_reason,
    }
}

/// Converts `whenCanBorrow`, `whenCanPreempt` and `preference`.
fn fungibility(spec: api::FlavorFungibility) -> FlavorFungibility {
    FlavorFungibility {
        next_if_borrowing: spec.when_can_borrow == FungibilityPolicy::TryNextFlavor,
        next_if_preempting: spec.when_can_preempt == FungibilityPolicy::TryNextFlavor,
        prefers_preempting: spec.preference == Some(api::FungibilityPreference::PreemptionOverBorrowing),
    }
}

/// Converts `withinClusterQueue`, `reclaimWithinCohort`, `borrowWithinCohort` and the policy's `minRuntime`.
fn preemption(spec: api::Preemption, policy: Option<&QueuePolicySpec>) -> PreemptionPolicy {
    // An admission's time is stored in whole seconds. The lost fraction must not shorten the minimum runtime.
    const LOST_FRACTION_MILLIS: i64 = 999;
    let min_runtime = policy.and_then(|policy| policy.preemption.as_ref()?.min_runtime);
    let min_runtime = min_runtime.map(|duration| millis(duration.0)).filter(|millis| *millis > 0);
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
        min_runtime_millis: min_runtime.map_or(0, |millis| millis.saturating_add(LOST_FRACTION_MILLIS)),
    }
}

fn weight(settings: Option<&api::FairSharing>) -> Weight {
    settings.and_then(|settings| settings.weight).map(|weight| Weight(weight.to_f64())).unwrap_or_default()
}

pub fn cohort(spec: &api::CohortSpec) -> CohortSpec {
    let groups = spec.resource_groups.iter().map(group).collect();
    let parent = spec.parent_name.as_deref().map(Name::from);
    CohortSpec { parent, groups, weight: weight(spec.fair_sharing.as_ref()) }
}

pub fn local_queue(spec: &api::LocalQueueSpec) -> LocalQueueSpec {
    LocalQueueSpec {
        cluster_queue: spec.cluster_queue.as_str().into(),
        stopped: spec.stop_policy != StopPolicy::None,
        weight: weight(spec.fair_sharing.as_ref()),
    }
}

pub fn has_metrics(queue: &Meta, settings: &LocalQueueMetrics) -> bool {
    let requirements = settings.local_queue_selector.as_ref().map(selector).unwrap_or_default();
    settings.enable != Some(false) && matches_labels(queue, &requirements)
}

/// Returns the value that an object gives to a custom label of its metrics.
pub fn custom_value<'a>(label: &CustomLabel, meta: &'a Meta) -> &'a str {
    let annotated = || meta.annotation(label.source_annotation_key.as_deref()?);
    label.value(label.label_key().map_or_else(annotated, |key| meta.label(key)))
}

pub fn matches_labels(object: &Meta, requirements: &[Requirement]) -> bool {
    requirements.is_empty() || {
        let labels = labels(&object.labels);
        requirements.iter().all(|requirement| requirement.matches(&labels))
    }
}

/// True if the labels match the selector, or if there is no selector.
pub fn selects(written: Option<&LabelSelector>, labels: &Labels) -> bool {
    written.is_none_or(|written| selector(written).iter().all(|requirement| requirement.matches(labels)))
}

pub fn local_queue_id(key: &Key) -> LocalQueueId {
    LocalQueueId { namespace: key.namespace().unwrap_or_default().into(), name: key.name().into() }
}

pub fn flavor(spec: &api::ResourceFlavorSpec) -> FlavorSpec {
    FlavorSpec {
        labels: labels(&spec.node_labels),
        taints: hard_taints(&spec.node_taints),
        tolerations: spec.tolerations.iter().map(toleration).collect(),
        topology: spec.topology_name.as_deref().map(Name::from),
    }
}

/// Returns the taints that keep pods away, which are all but `PreferNoSchedule`.
pub(super) fn hard_taints(taints: &[pod::Taint]) -> Vec<Taint> {
    taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule).map(taint).collect()
}

pub(super) fn taint(pod::Taint { key, value, effect, .. }: &pod::Taint) -> Taint {
    Taint { key: key.as_str().into(), value: value.as_str().into(), effect: format!("{effect:?}").into() }
}

fn group(group: &api::ResourceGroup) -> ResourceGroup {
    let quota = |flavor: &api::FlavorQuotas, resource: &str| {
        let listed = flavor.resources.iter().find(|quota| quota.name == resource);
        listed.map_or_else(Quota::default, |quota| Quota {
            nominal: amount(resource, quota.nominal_quota),
            borrowing_limit: quota.borrowing_limit.map(|limit| amount(resource, limit)),
            lending_limit: quota.lending_limit.map(|limit| amount(resource, limit)),
        })
    };
    let flavors = group.flavors.iter().map(|flavor| FlavorQuota {
        flavor: flavor.name.as_str().into(),
        quotas: group.covered_resources.iter().map(|resource| quota(flavor, resource)).collect(),
    });
    ResourceGroup { resources: names(&group.covered_resources), flavors: flavors.collect() }
}

pub(super) fn selector(selector: &LabelSelector) -> Vec<Requirement> {
    let expressions = selector.match_expressions.iter().map(|requirement| Requirement {
        key: requirement.key.as_str().into(),
        operator: match requirement.operator {
            LabelOperator::In => Operator::In(names(&requirement.values)),
            LabelOperator::NotIn => Operator::NotIn(names(&requirement.values)),
            LabelOperator::Exists => Operator::Exists,
            LabelOperator::DoesNotExist => Operator::DoesNotExist,
        },
    });
    equality_requirements(&selector.match_labels).chain(expressions).collect()
}

/// Returns the requirements that each of these labels has exactly its value.
pub fn equality_requirements(labels: &BTreeMap<String, String>) -> impl Iterator<Item = Requirement> {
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
