//! The topology ungater: chooses a domain of the topology assignment for each gated pod of one pod set, and builds the
//! patch that sets the pod's node selector and removes its topology gate.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::{TopologyAssignment, TopologyRequest};
use roadstead_api::time::Time;
use roadstead_engine::{HOSTNAME, Name};
use roadstead_model::cluster::{Key, Kind, KubeEvent, Lane, Meta, Object, Stored, Write};
use roadstead_model::topology::has_topology_assignment;
use serde::Deserialize;
use serde_json::json;

use super::node_usage::PodUsage;
use crate::coverage::{Gate, QUOTA_GATES};
use crate::workloads::STATUS_MANAGER;
use crate::workloads::slices::chain_in;

pub struct Ungater<'a> {
    levels: &'a [String],
    /// The assigned domains in order of rank, each with the rank after its last pod. A domain may occur twice or more.
    by_rank: Vec<(Domain, u64)>,
    /// How many more pods each domain can take.
    free: HashMap<Domain, u64>,
}

impl<'a> Ungater<'a> {
    /// Treats the `unhealthy` nodes as full.
    pub fn new(assignment: &'a TopologyAssignment, unhealthy: &[Name]) -> Self {
        let (mut by_rank, mut free, mut ranks) = (Vec::new(), HashMap::<Domain, u64>::new(), 0);
        for assigned in assignment.domains() {
            let domain: Domain = assignment.levels.iter().cloned().zip(assigned.values).collect();
            let count = assigned.count.try_into().unwrap_or(0);
            if !unhealthy.iter().any(|host| domain.get(HOSTNAME).is_some_and(|name| **name == **host)) {
                *free.entry(domain.clone()).or_default() += count;
            }
            ranks += count;
            by_rank.push((domain, ranks));
        }
        Self { levels: &assignment.levels, by_rank, free }
    }

    /// Sets each pod's action, and returns how many pods are left without a domain. A pod that has a domain keeps it.
    /// Any other pod gets the domain of its rank if that has a free place, or else the first domain that has one.
    pub fn assign(mut self, mut pods: Vec<&mut Pod>, request: Option<&TopologyRequest>) -> usize {
        pods.sort_by_key(|pod| (!pod.is_bound(), pod.is_gated(), pod.meta.created));
        let (mut to_place, mut displaced) = (Vec::new(), 0);
        for pod in pods {
            let domain = pod.domain(self.levels);
            let has_domain = domain.as_ref().is_some_and(|domain| self.take(domain));
            if !pod.is_gated() {
                let is_displaced = !has_domain && !pod.is_bound() && domain.is_some();
                pod.action = is_displaced.then_some(Action::Fail);
                displaced += usize::from(is_displaced);
            } else if !has_domain {
                to_place.push(pod);
            }
        }
        let count = self.by_rank.last().map_or(0, |(_, end)| *end);
        for pod in &mut to_place {
            pod.action =
                request.and_then(|request| self.take_at(self.index_of_rank(pod.rank(request, count)?)));
        }
        let mut remaining = 0..self.by_rank.len();
        for pod in to_place.iter_mut().filter(|pod| pod.action.is_none()) {
            pod.action = remaining.clone().find_map(|index| {
                remaining.start = index;
                self.take_at(index)
            });
        }
        displaced + to_place.iter().filter(|pod| pod.action.is_none()).count()
    }

    fn index_of_rank(&self, rank: u64) -> usize {
        self.by_rank.partition_point(|(_, end)| *end <= rank)
    }

    fn take_at(&mut self, index: usize) -> Option<Action> {
        let domain = self.by_rank.get(index)?.0.clone();
        self.take(&domain).then_some(Action::Ungate(domain))
    }

    fn take(&mut self, domain: &Domain) -> bool {
        self.free.get_mut(domain).filter(|free| **free > 0).map(|free| *free -= 1).is_some()
    }
}

/// The node labels that identify a domain of the lowest level.
pub type Domain = BTreeMap<String, String>;

/// A TAS pod: a pod that a topology assignment covers, or that is gated until its domain is chosen.
pub struct Pod {
    pub meta: Meta,
    spec: Spec,
    /// `None` until the pod is bound.
    pub usage: Option<PodUsage>,
    pub action: Option<Action>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Ungate the pod into this domain. The choice is kept until the watch shows it, so no other pod takes the place.
    Ungate(Domain),
    /// Fail the pod. The assignment no longer has a place in its domain, and a pod's node selector cannot be changed.
    Fail,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    node_name: Option<String>,
    node_selector: Domain,
    scheduling_gates: Vec<Gate>,
}

impl Pod {
    /// Returns a TAS pod with its Workload's key. A terminating pod gives `None`: its replacement may take its place.
    pub fn read(object: &Object) -> Result<Option<(Key, Self)>, String> {
        let is_tas_pod = has_topology_assignment(|key| object.meta.annotation(key)) && !object.meta.deleting;
        let Some(workload) = chain_in(|key| object.meta.annotation(key)).filter(|_| is_tas_pod) else {
            return Ok(None);
        };
        let Stored::<Spec> { meta, spec, .. } = object.stored()?;
        // A pod that waits for quota must not take the place of a pod that has quota.
        if spec.scheduling_gates.iter().any(|gate| QUOTA_GATES.contains(&gate.name.as_str())) {
            return Ok(None);
        }
        let workload = meta.key.sibling(workload);
        Ok(Some((workload, Self { meta, spec, usage: PodUsage::of(object)?, action: None })))
    }

    pub fn pod_set(&self) -> &str {
        self.meta.label(keys::POD_SET).unwrap_or_default()
    }

    /// Whether the pod may belong to this pod set. A pod without the pod set label may belong to any.
    pub fn may_belong_to(&self, pod_set: &str) -> bool {
        ["", pod_set].contains(&self.pod_set())
    }

    pub fn is_gated(&self) -> bool {
        self.spec.scheduling_gates.iter().any(|gate| gate.name == keys::TOPOLOGY_GATE)
    }

    pub fn is_bound(&self) -> bool {
        self.usage.is_some()
    }

    pub fn host(&self) -> Option<&str> {
        self.spec.node_selector.get(HOSTNAME).or(self.spec.node_name.as_ref()).map(String::as_str)
    }

    /// Returns the domain that the pod was ungated into, or is about to be.
    pub fn domain(&self, levels: &[String]) -> Option<Domain> {
        let selected = |level: &String| Some((level.clone(), self.spec.node_selector.get(level)?.clone()));
        match &self.action {
            _ if !self.is_gated() => levels.iter().map(selected).collect(),
            Some(Action::Ungate(domain)) => Some(domain.clone()),
            _ => None,
        }
    }

    /// Returns the pod's rank among the `count` pods of its pod set, if its labels give one.
    pub fn rank(&self, request: &TopologyRequest, count: u64) -> Option<u64> {
        let number = |label: &str| self.meta.label(label)?.parse::<u64>().ok();
        let first_of_group = match request.sub_group_index_label.as_deref().zip(request.sub_group_count) {
            Some((label, groups)) => {
                number(label)?.checked_mul(count.checked_div(groups.try_into().ok()?)?)?
            }
            None => 0,
        };
        let offset =
            self.meta.annotation(keys::INDEX_OFFSET).map_or(Some(0), |offset| offset.parse().ok())?;
        number(request.pod_index_label.as_deref()?)?.checked_add(first_of_group)?.checked_sub(offset)
    }

    pub fn next_write(&self, now: Timestamp) -> Option<Write> {
        match self.action.as_ref()? {
            Action::Ungate(domain) => {
                let others = self.spec.scheduling_gates.iter().filter(|it| it.name != keys::TOPOLOGY_GATE);
                let gates: Vec<_> = others.map(|gate| json!({"name": gate.name})).collect();
                let patch = json!({"spec": {"nodeSelector": domain, "schedulingGates": gates}});
                self.is_gated().then(|| Write::merge(Lane::Lifecycle, &self.meta, patch))
            }
            Action::Fail => (!self.is_bound()).then(|| self.fail(now)),
        }
    }

    /// Fails the pod with Kueue's condition, which a Job's `podFailurePolicy` can ignore.
    fn fail(&self, now: Timestamp) -> Write {
        let message = "The pod was assigned to a node that can no longer take it.";
        let condition = json!({
            "type": "TerminatedByKueue", "status": "True", "reason": "UnschedulableOnAssignedNode",
            "message": message, "lastTransitionTime": Time::from(now),
        });
        let status = json!({"phase": "Failed", "message": message, "conditions": [condition]});
        Write::replace_status(Lane::Lifecycle, &self.meta, status)
            .with_events([self.event("PodTerminatedByKueue", message)])
    }

    pub fn event(&self, reason: &str, message: &str) -> KubeEvent {
        KubeEvent::new(Kind::POD, &self.meta, STATUS_MANAGER, reason, message)
    }
}

#[cfg(test)]
mod tests {
    use roadstead_api::keys;
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::fixtures;

    fn pod(rank: &str, spec: Value) -> Pod {
        let annotations = json!({keys::WORKLOAD: "w", keys::REQUIRED_TOPOLOGY: "rack"});
        let pod = json!({"metadata": {"labels": {"rank": rank}, "annotations": annotations}, "spec": spec});
        Pod::read(&fixtures::object(&pod)).unwrap().unwrap().1
    }

    fn gated(rank: &str) -> Pod {
        pod(rank, json!({"schedulingGates": [{"name": keys::TOPOLOGY_GATE}]}))
    }

    /// Runs the ungater with two places on host `a` and one on `b`. Shows each pod's host, or `x` if it is to fail.
    fn assign(pods: &mut [Pod], unhealthy: &[Name]) -> (String, usize) {
        let domains: Vec<_> =
            from_value(json!([{"values": ["a"], "count": 2}, {"values": ["b"], "count": 1}])).unwrap();
        let assignment = TopologyAssignment::new(vec![HOSTNAME.into()], &domains);
        let request = TopologyRequest { pod_index_label: Some("rank".into()), ..TopologyRequest::default() };
        let unplaced = Ungater::new(&assignment, unhealthy).assign(pods.iter_mut().collect(), Some(&request));
        let hosts = pods.iter().map(|pod| match &pod.action {
            Some(Action::Ungate(domain)) => &domain[HOSTNAME],
            Some(Action::Fail) => "x",
            None => "-",
        });
        (hosts.collect(), unplaced)
    }

    #[test]
    fn pods_get_the_domain_of_their_rank_and_the_rest_fill_free_places() {
        assert_eq!(assign(&mut ["none", "2", "7"].map(gated), &[]), ("aba".into(), 0));
        assert_eq!(assign(&mut ["0", "0", "0", "0"].map(gated), &[]), ("aab-".into(), 1));
    }

    #[test]
    fn a_chosen_domain_is_not_given_to_another_pod() {
        let mut pods = vec![gated("2")];
        assign(&mut pods, &[]);
        pods.insert(0, gated("2"));
        assert_eq!(assign(&mut pods, &[]), ("ab".into(), 0));
    }

    #[test]
    fn only_unbound_pods_are_failed_on_an_unhealthy_node() {
        let sent = |node: Option<&str>| pod("0", json!({"nodeSelector": {HOSTNAME: "a"}, "nodeName": node}));
        assert_eq!(assign(&mut [sent(Some("a")), gated("1")], &["a".into()]), ("-b".into(), 0));
        assert_eq!(assign(&mut [sent(Some("a")), sent(None)], &["a".into()]), ("-x".into(), 1));
    }
}
