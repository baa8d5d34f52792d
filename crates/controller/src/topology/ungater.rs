//! The topology ungater: chooses a domain of the topology assignment for each gated pod of one pod set.

use std::collections::HashMap;

use roadstead_api::kueue::{TopologyAssignment, TopologyRequest};
use roadstead_engine::{HOSTNAME, Name};

use super::pod::{Action, Domain, Pod};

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

#[cfg(test)]
mod tests {
    use roadstead_api::keys;
    use roadstead_model::cluster::Object;
    use serde_json::value::to_raw_value;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn pod(rank: &str, spec: Value) -> Pod {
        let annotations = json!({keys::WORKLOAD: "w", keys::REQUIRED_TOPOLOGY: "rack"});
        let pod = json!({"metadata": {"labels": {"rank": rank}, "annotations": annotations}, "spec": spec});
        Pod::read(&Object::new(to_raw_value(&pod).unwrap()).unwrap()).unwrap().unwrap().1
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
