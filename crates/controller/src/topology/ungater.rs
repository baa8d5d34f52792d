//! Which seat each pod of one set gets.

use std::collections::HashMap;

use roadstead_api::kueue::{TopologyAssignment, TopologyRequest};
use roadstead_engine::{HOSTNAME, Name};

use super::pod::{Domain, Due, Pod};

/// The seats of one pod set.
pub struct Ungater<'a> {
    levels: &'a [String],
    /// In the order of ranks, each with the rank that follows its last. A domain may come more than once.
    rows: Vec<(Domain, u64)>,
    free: HashMap<Domain, u64>,
}

impl<'a> Ungater<'a> {
    /// Nobody is sent to the hosts that are `lost`.
    pub fn new(assignment: &'a TopologyAssignment, lost: &[Name]) -> Self {
        let (mut rows, mut free, mut ranks) = (Vec::new(), HashMap::<Domain, u64>::new(), 0);
        for assigned in assignment.domains() {
            let domain: Domain = assignment.levels.iter().cloned().zip(assigned.values).collect();
            let count = assigned.count.try_into().unwrap_or(0);
            if !lost.iter().any(|host| domain.get(HOSTNAME).is_some_and(|it| **it == **host)) {
                *free.entry(domain.clone()).or_default() += count;
            }
            ranks += count;
            rows.push((domain, ranks));
        }
        Self { levels: &assignment.levels, rows, free }
    }

    /// Sets what is due to each pod, and says how many are left without a seat. Those that have one keep it. The rest
    /// get that of their rank if it is free, or else the first that is.
    pub fn seat(mut self, mut pods: Vec<&mut Pod>, request: Option<&TopologyRequest>) -> usize {
        pods.sort_by_key(|pod| (!pod.is_bound(), pod.is_gated(), pod.meta.created));
        let (mut standing, mut strays) = (Vec::new(), 0);
        for pod in pods {
            let domain = pod.domain(self.levels);
            let has_seat = domain.as_ref().is_some_and(|domain| self.take(domain));
            if !pod.is_gated() {
                let is_stray = !has_seat && !pod.is_bound() && domain.is_some();
                pod.due = is_stray.then_some(Due::Replace);
                strays += usize::from(is_stray);
            } else if !has_seat {
                standing.push(pod);
            }
        }
        let count = self.rows.last().map_or(0, |(_, end)| *end);
        for pod in &mut standing {
            pod.due = request.and_then(|it| self.take_row(self.row_of(pod.rank(it, count)?)));
        }
        let mut rows = 0..self.rows.len();
        for pod in standing.iter_mut().filter(|pod| pod.due.is_none()) {
            pod.due = rows.clone().find_map(|row| {
                rows.start = row;
                self.take_row(row)
            });
        }
        strays + standing.iter().filter(|pod| pod.due.is_none()).count()
    }

    fn row_of(&self, rank: u64) -> usize {
        self.rows.partition_point(|(_, end)| *end <= rank)
    }

    fn take_row(&mut self, row: usize) -> Option<Due> {
        let domain = self.rows.get(row)?.0.clone();
        self.take(&domain).then_some(Due::SendTo(domain))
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

    /// Host `a` has two seats, and `b` has one.
    fn seat(pods: &mut [Pod], lost: &[Name]) -> (String, usize) {
        let domains: Vec<_> =
            from_value(json!([{"values": ["a"], "count": 2}, {"values": ["b"], "count": 1}])).unwrap();
        let assignment = TopologyAssignment::new(vec![HOSTNAME.into()], &domains);
        let request = TopologyRequest { pod_index_label: Some("rank".into()), ..TopologyRequest::default() };
        let unseated = Ungater::new(&assignment, lost).seat(pods.iter_mut().collect(), Some(&request));
        let shown = pods.iter().map(|pod| match &pod.due {
            Some(Due::SendTo(domain)) => &domain[HOSTNAME],
            Some(Due::Replace) => "x",
            None => "-",
        });
        (shown.collect(), unseated)
    }

    #[test]
    fn ranks_choose_first_and_the_rest_fill_up() {
        assert_eq!(seat(&mut ["none", "2", "7"].map(gated), &[]), ("aba".into(), 0));
        assert_eq!(seat(&mut ["0", "0", "0", "0"].map(gated), &[]), ("aab-".into(), 1));
    }

    #[test]
    fn a_seat_that_is_promised_goes_to_no_other() {
        let mut pods = vec![gated("2")];
        seat(&mut pods, &[]);
        pods.insert(0, gated("2"));
        assert_eq!(seat(&mut pods, &[]), ("ab".into(), 0));
    }

    #[test]
    fn only_a_pod_that_is_not_bound_is_taken_from_a_lost_host() {
        let sent = |node: Option<&str>| pod("0", json!({"nodeSelector": {HOSTNAME: "a"}, "nodeName": node}));
        assert_eq!(seat(&mut [sent(Some("a")), gated("1")], &["a".into()]), ("-b".into(), 0));
        assert_eq!(seat(&mut [sent(Some("a")), sent(None)], &["a".into()]), ("-x".into(), 1));
    }
}
