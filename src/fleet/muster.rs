//! Keeps the engine's picture of each worker in step with what is known of it.

use std::time::Duration;

use roadstead_engine::ClusterSpec;

use super::Fleet;
use super::roster::State;
use crate::admission::{Admission, Declared};
use crate::cluster::{Agenda, Key, Kind, Now};
use crate::model::fleet::{self, Cordon};

/// How long a worker that left an offer unanswered is a last resort, unless it answers one sooner.
const DISTRUST: Duration = Duration::from_secs(60);

/// All but a worker's queues, nodes and usage, which keep track of their own changes.
#[derive(PartialEq)]
pub struct Muster {
    spec: ClusterSpec,
    state: State,
    fencing: State,
    cordon: Option<Cordon>,
    /// Each kind that it has answered for, and whether it lists it.
    access: Vec<(Kind, Result<(), Option<u16>>)>,
}

impl Fleet {
    /// Connects to a touched worker, or disconnects from it, and touches all that depends on it.
    pub fn review_worker(&mut self, cluster: &Key, admission: &mut Admission, now: Now, agenda: &mut Agenda) {
        self.roster.connect(cluster, now);
        let lease = lease_seconds(cluster, admission.declared());
        self.roster.workers.get_mut(cluster).into_iter().for_each(|worker| worker.review_lease(lease, now));

        let muster = self.muster(cluster, now);
        let before = self.musters.remove(cluster);
        let has_changed = muster != before;
        let state = |muster: &Option<Muster>| muster.as_ref().and_then(|it| it.state.clone());
        let is_back = state(&before) != state(&muster) && log(cluster, state(&muster));
        let is_edited = self.tell_engine(cluster, muster.as_ref(), (has_changed, is_back), admission, now);
        self.musters.extend(muster.map(|muster| (cluster.clone(), muster)));
        if has_changed || is_edited {
            self.touch_dependents(cluster, has_changed, admission.declared(), agenda);
        }
        if let Some(worker) = self.roster.workers.get_mut(cluster) {
            let settles_at = worker.survey.usage.settles_at().filter(|_| worker.is_live());
            let trusted_at = worker.silent_since.map(|since| since + DISTRUST).filter(|at| now.steady < *at);
            worker.review_at =
                [worker.lease.wake_at(now), settles_at, trusted_at].into_iter().flatten().min();
        }
    }

    fn muster(&self, cluster: &Key, now: Now) -> Option<Muster> {
        let (stored, worker) = self.roster.clusters.get(cluster).zip(self.roster.workers.get(cluster))?;
        let fencing = self.roster.fencing(cluster, now);
        let spec = ClusterSpec {
            connected: worker.is_live(),
            fences: matches!(fencing, Some(Ok(_))),
            silent: worker.silent_since.is_some_and(|since| now.steady < since + DISTRUST),
            unserved: worker.unserved().map(|(kind, _)| kind).collect(),
            ..fleet::cluster(&stored.meta)
        };
        let access = worker.link.access().map(|(kind, it)| (kind, it.clone().map_err(|error| error.code())));
        let (state, cordon) = (self.roster.state(cluster), self.roster.cordon(cluster));
        Some(Muster { spec, state, fencing, cordon, access: access.collect() })
    }

    /// Says whether its queues or nodes have changed.
    fn tell_engine(
        &mut self,
        cluster: &Key,
        muster: Option<&Muster>,
        (has_changed, is_back): (bool, bool),
        admission: &mut Admission,
        now: Now,
    ) -> bool {
        let Some((muster, worker)) = muster.zip(self.roster.workers.get_mut(cluster)) else {
            admission.describe_cluster(cluster, None);
            return false;
        };
        let (survey, link, is_live) = (&mut worker.survey, &worker.link, muster.spec.connected);
        let is_edited = is_live && std::mem::take(&mut survey.edited);
        if has_changed || is_edited {
            let spec = ClusterSpec {
                insight: survey.insight(link),
                nodes: survey.nodes(link),
                ..muster.spec.clone()
            };
            admission.describe_cluster(cluster, Some(spec));
        }
        if is_back {
            survey.usage.start_afresh();
        }
        if let Some(others) = is_live.then(|| survey.usage.take_others(now)).flatten() {
            admission.others_use(cluster, others);
        }
        is_edited
    }

    /// A change to its queues or nodes alone does not concern the jobs that are placed there.
    fn touch_dependents(&self, cluster: &Key, has_changed: bool, declared: &Declared, agenda: &mut Agenda) {
        agenda.extend(declared.checks.keys().map(|check| check.of(Kind::ADMISSION_CHECK)));
        agenda.extend(declared.fleet_policies.keys().map(|policy| policy.of(Kind::FLEET_POLICY)));
        agenda.extend(declared.fleet_queues());
        let concerned = self.attempts.iter().filter(|(_, attempts)| {
            attempts.iter().any(|attempt| attempt.is_bid() || has_changed && attempt.cluster == *cluster)
        });
        agenda.extend(concerned.map(|(workload, _)| workload.of(Kind::WORKLOAD)));
    }
}

/// The shortest lease of the fleets that would fence a job that was placed there now.
fn lease_seconds(cluster: &Key, declared: &Declared) -> Option<i64> {
    let with_it =
        declared.fleets.iter().filter(|(_, fleet)| fleet.spec.clusters.iter().any(|it| it == cluster.name()));
    with_it.filter_map(|(fleet, _)| declared.terms(fleet.name()).lease_seconds()).min()
}

/// Says whether the worker is connected.
fn log(cluster: &Key, state: State) -> bool {
    match &state {
        Some(Ok(_)) => tracing::info!(%cluster, "connected to a worker"),
        Some(Err(words)) => {
            tracing::warn!(%cluster, reason = words.reason, problem = words.message, "cannot use a worker")
        }
        None => {}
    }
    matches!(state, Some(Ok(_)))
}
