//! Helpers for scenarios with workers. Each worker's LocalQueues all point to one ClusterQueue.

use roadstead_engine::*;

use crate::world::*;

pub fn shape_in(queue: &str, cpu: Amount, priority: i32) -> Shape {
    Shape { runs: Runs::OnWorkers, ..ranked(queue, cpu, priority) }
}

pub fn job(cpu: Amount) -> Shape {
    shape_in("q", cpu, 0)
}

pub fn constrained(constraints: ClusterConstraints) -> Shape {
    Shape { constraints: Some(constraints.into()), ..job(1) }
}

pub fn to_fleet(spec: QueueSpec) -> QueueSpec {
    QueueSpec { checks: vec![CheckRule { check: "fleet".into(), on_flavors: None }], ..spec }
}

pub fn hidden() -> ClusterSpec {
    ClusterSpec { connected: true, ..ClusterSpec::default() }
}

pub fn visible(cpu: Amount) -> ClusterSpec {
    let queues = WorkerQueues {
        routes: ["q", "a", "b", "z"].map(|name| (local_queue(name), Some("shared".into()))).into(),
        queues: [("shared".into(), queue(cpu))].into(),
        flavors: [("any".into(), FlavorSpec::default())].into(),
        ..WorkerQueues::default()
    };
    ClusterSpec { quota_view: WorkerQuotaView::Visible(queues), ..hidden() }
}

pub fn edited(mut worker: ClusterSpec, edit: impl FnOnce(&mut WorkerQueues)) -> ClusterSpec {
    if let WorkerQuotaView::Visible(queues) = &mut worker.quota_view {
        edit(queues);
    }
    worker
}

pub fn cpu_there(amount: Amount) -> CapacityAmounts {
    [(CapacityKey { pool: "shared".into(), flavor: "any".into(), resource: "cpu".into() }, amount)].into()
}

/// Returns a world with these workers, and a queue `q` that has quota to spare.
pub fn fleet(workers: &[(&str, ClusterSpec)]) -> World {
    let mut world = World::default();
    world.declare("q", to_fleet(queue(100))).join(workers);
    world
}

impl World {
    pub fn join(&mut self, workers: &[(&str, ClusterSpec)]) -> &mut Self {
        workers.iter().for_each(|(name, spec)| _ = self.worker(name, spec.clone()));
        let members =
            workers.iter().map(|(name, _)| FleetMember { name: (*name).into(), ..FleetMember::default() });
        self.edit_fleet(|fleet| fleet.members = members.collect())
    }

    pub fn worker(&mut self, name: &str, spec: ClusterSpec) -> &mut Self {
        self.apply(Event::Cluster(name.into(), Some(spec)))
    }

    pub fn edit_fleet(&mut self, edit: impl FnOnce(&mut FleetSpec)) -> &mut Self {
        edit(&mut self.fleet);
        let spec = CheckSpec { active: true, fleet: Some(self.fleet.clone()), provisions: false };
        self.apply(Event::Check("fleet".into(), Some(spec)))
    }

    /// Returns why each worker was unavailable.
    pub fn unavailable(&self, workload: &str) -> Vec<Unavailable> {
        let Some(PendingReason::NoWorker(workers)) = self.reason(workload) else { return vec![] };
        workers.iter().map(|(_, why)| why.clone()).collect()
    }

    fn offer(&self, workload: &str) -> Offer {
        let deferred = self.engine.deferred_admission(workload);
        let placement =
            deferred.map_or_else(|| &self.given[workload].placement, |deferred| &deferred.placement);
        let (shape, cluster) = (self.submitted[workload].shape.clone(), placement.cluster.clone().unwrap());
        Offer { workload: workload.into(), cluster, shape, trial: placement.trial }
    }

    /// Has the worker admit a workload, and the manager store that.
    pub fn accept(&mut self, workload: &str) -> &mut Self {
        self.apply(Event::Accepted(self.offer(workload))).report(workload, |_| ())
    }

    /// Returns whether the engine next wakes after this many milliseconds, plus jitter.
    pub fn is_paused_for(&mut self, millis: i64) -> bool {
        self.decide().wake_at.is_some_and(|Instant(at)| (millis..millis * 6 / 5).contains(&(at - self.now)))
    }

    #[track_caller]
    pub fn await_pause(&mut self, millis: i64) -> &mut Self {
        assert!(self.is_paused_for(millis), "{:?}", self.decide().wake_at);
        self.now = self.decide().wake_at.unwrap().0;
        self
    }

    /// Has the worker refuse a workload, which becomes pending again.
    pub fn refuse(&mut self, workload: &str, full: bool) -> &mut Self {
        let refusal = Refusal { reason: "says no".into(), full };
        self.apply(Event::Refused { offer: self.offer(workload), refusal, at: Instant(self.now) })
            .stop(workload)
    }
}
