//! A small vocabulary for scenarios, with one resource (`cpu`) and one namespace unless a test says
//! otherwise.

use roadstead_engine::*;

#[derive(Default)]
pub struct World {
    pub engine: Engine,
    pub now: i64,
    arrivals: i64,
}

pub fn owning(nominal: Amount) -> Quota {
    Quota { nominal, ..Quota::default() }
}

pub fn groups(flavors: &[(&str, Quota)]) -> Vec<ResourceGroup> {
    let flavors =
        flavors.iter().map(|(name, quota)| FlavorQuota { flavor: (*name).into(), quotas: vec![*quota] });
    vec![ResourceGroup { resources: vec!["cpu".into()], flavors: flavors.collect() }]
}

pub fn queue(cpu: Amount) -> QueueSpec {
    QueueSpec {
        groups: groups(&[("any", owning(cpu))]),
        namespaces: Some(Vec::new()),
        ..QueueSpec::default()
    }
}

pub fn member(cohort: &str, cpu: Amount) -> QueueSpec {
    QueueSpec { cohort: Some(cohort.into()), ..queue(cpu) }
}

pub fn local_queue(name: &str) -> LocalQueueId {
    LocalQueueId { namespace: "team".into(), name: name.into() }
}

pub fn shape(queue: &str, cpu: Amount) -> Shape {
    let pod_set = PodSet {
        name: "main".into(),
        count: 1,
        request: vec![("cpu".into(), cpu)],
        node_selector: Vec::new(),
        node_affinity: Vec::new(),
        tolerations: Vec::new(),
    };
    Shape {
        local_queue: local_queue(queue),
        priority: 0,
        pod_sets: vec![pod_set],
        runs: Runs::Here,
        apart: None,
    }
}

impl World {
    /// Declares a ClusterQueue, its flavors, and a LocalQueue of the same name.
    pub fn declare(&mut self, name: &str, spec: QueueSpec) -> &mut Self {
        for each in spec.groups.iter().flat_map(|group| &group.flavors) {
            self.engine.apply(Event::Flavor(each.flavor.clone(), Some(FlavorSpec::default())));
        }
        let feed = LocalQueueSpec { cluster_queue: name.into(), stopped: false };
        self.apply(Event::Queue(name.into(), Some(spec)))
            .apply(Event::LocalQueue(local_queue(name), Some(feed)))
    }

    pub fn cohort(&mut self, name: &str, parent: Option<&str>, cpu: Amount) -> &mut Self {
        let spec = CohortSpec { parent: parent.map(Name::from), groups: groups(&[("any", owning(cpu))]) };
        self.apply(Event::Cohort(name.into(), Some(spec)))
    }

    pub fn apply(&mut self, event: Event) -> &mut Self {
        self.engine.apply(event);
        self
    }

    /// Each is younger than the last.
    pub fn submit(&mut self, name: &str, shape: Shape) -> &mut Self {
        self.arrivals += 1;
        let waiting = Waiting { shape, created: Instant(self.arrivals) };
        self.apply(Event::Workload(name.into(), Some(Workload::Waiting(waiting))))
    }

    pub fn finish(&mut self, name: &str) -> &mut Self {
        self.apply(Event::Workload(name.into(), None))
    }

    pub fn decide(&mut self) -> Outcome {
        self.engine.decide(Instant(self.now))
    }

    /// The names of those admitted, in order, with `@cluster` after each that is placed on one.
    pub fn admitted(&mut self) -> String {
        let describe = |each: &Reservation| match &each.place.cluster {
            Some(cluster) => format!("{}@{cluster}", each.workload),
            None => each.workload.to_string(),
        };
        self.decide().reservations.iter().map(describe).collect::<Vec<_>>().join(" ")
    }
}
