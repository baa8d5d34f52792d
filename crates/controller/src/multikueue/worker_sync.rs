//! Keeps the engine's picture of each worker in step with what is known of it.

use std::collections::BTreeMap;
use std::time::Instant;

use roadstead_api::keys;
use roadstead_engine::{ClusterSpec, LocalQueueId};
use roadstead_model::cluster::{Agenda, Key, Kind, Now};
use roadstead_model::fleet;
use roadstead_model::fleet::Cordon;
use roadstead_model::messages::Words;

use super::Fleet;
use super::identity::AttemptId;
use super::registry::State;
use super::strays::is_marked_for_deletion;
use super::worker::{Liveness, Worker};
use crate::workloads::{Admission, Declared, Workload};

/// All but a worker's queues, nodes and usage, which keep track of their own changes.
#[derive(PartialEq)]
pub struct Muster {
    spec: ClusterSpec,
    aliases: BTreeMap<LocalQueueId, LocalQueueId>,
    state: State,
    fencing: State,
    cordon: Option<Cordon>,
    /// The strays that are to be deleted.
    marked_for_deletion: Option<String>,
    other_managers: Vec<(Liveness, usize)>,
    /// Each kind that it has answered for, and whether it lists it.
    access: Vec<(Kind, Result<(), Option<u16>>)>,
}

impl Fleet {
    /// Connects to a touched worker, or disconnects from it, and touches all that depends on it.
    pub fn review_worker(&mut self, cluster: &Key, admission: &mut Admission, now: Now, agenda: &mut Agenda) {
        self.roster.connect(cluster, now);
        let lease = lease_seconds(cluster, admission.declared());
        if let Some(worker) = self.roster.workers.get_mut(cluster) {
            worker.review_lease(lease, now);
        }
        let (before, muster) =
            (self.musters.remove(cluster), self.muster(cluster, admission.declared(), now));
        let (has_changed, mut is_edited) = (muster != before, false);
        match muster.zip(self.roster.workers.get_mut(cluster)) {
            Some((muster, worker)) => {
                muster.log(cluster, before.as_ref());
                is_edited = muster.tell_engine(cluster, before.as_ref(), worker, admission, now);
                worker.pulse.review_at = next_review(worker, now);
                self.musters.insert(cluster.clone(), muster);
            }
            None => admission.describe_cluster(cluster, None),
        }
        if has_changed {
            self.vetting.cases.hasten(now.steady);
            self.review_contents(cluster, admission, now, agenda);
        }
        if has_changed || is_edited {
            self.touch_dependents(cluster, has_changed, admission.declared(), agenda);
        }
    }

    /// Has all that a worker holds matched with what home knows, and the Workloads that waited for that looked at.
    fn review_contents(&mut self, cluster: &Key, admission: &Admission, now: Now, agenda: &mut Agenda) {
        agenda.extend(self.searches.keys().map(|workload| workload.of(Kind::WORKLOAD)));
        let has_ended_there = |it: &&Workload| {
            it.status.is_finished()
                && it.status.placed_on() == Some(cluster.name())
                && it.meta.has_finalizer(keys::IN_USE)
        };
        agenda.extend(admission.workloads().filter(has_ended_there).map(|it| it.meta.key.of(Kind::WORKLOAD)));
        let Some((stored, worker)) =
            self.roster.clusters.get(cluster).zip(self.roster.workers.get_mut(cluster))
        else {
            return;
        };
        let abandoned = worker.others.abandoned(now).map(|(_, offer)| &offer.meta);
        let marked_for_deletion =
            abandoned.filter(|it| is_marked_for_deletion(it, &stored.meta)).filter_map(AttemptId::on);
        for uid in Vec::from_iter(marked_for_deletion.map(|id| id.uid.to_owned())) {
            worker.take_over(&uid, now);
        }
        agenda.extend(worker.home_names());
        let is_ahead_of_home = worker.last_view().offers().any(|offer| {
            let (id, home) = (AttemptId::on(&offer.meta), admission.workload(&offer.meta.key));
            id.zip(home)
                .is_some_and(|(id, home)| id.uid == home.meta.uid && id.number > home.status.attempt())
        });
        self.restored_at = self.restored_at.or(is_ahead_of_home.then_some(now.time));
    }

    fn muster(&self, cluster: &Key, declared: &Declared, now: Now) -> Option<Muster> {
        let (stored, worker) = self.roster.clusters.get(cluster).zip(self.roster.workers.get(cluster))?;
        let fencing = self.roster.fencing(cluster, now);
        let spec = ClusterSpec {
            connected: worker.is_surveyed(),
            fences: matches!(fencing, Some(Ok(_))),
            silent: worker.pulse.distrusted_until(now).is_some(),
            outages: worker.rejections.outages().collect(),
            unserved: worker.unserved(None).map(|(kind, _)| kind).collect(),
            namespaces: worker.namespaces(),
            ..fleet::cluster(&stored.meta)
        };
        let access = worker.link.access().map(|(kind, it)| (kind, it.clone().map_err(|error| error.code())));
        let (state, cordon) = (self.roster.state(cluster), self.roster.cordon(cluster));
        let aliases = declared.aliases_on(cluster.name());
        let marked_for_deletion = stored.meta.annotation(keys::DELETE_STRAYS).map(String::from);
        let other_managers = worker.others.summary(now);
        Some(Muster {
            spec,
            aliases,
            state,
            fencing,
            cordon,
            marked_for_deletion,
            other_managers,
            access: access.collect(),
        })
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

fn next_review(worker: &Worker, now: Now) -> Option<Instant> {
    let settles_at = worker.survey.usage.settles_at().filter(|_| worker.is_surveyed());
    let ends = [worker.pulse.distrusted_until(now), worker.others.wake_at(now)];
    [worker.lease.wake_at(now), settles_at].into_iter().chain(ends).flatten().min()
}

impl Muster {
    fn log(&self, cluster: &Key, before: Option<&Self>) {
        match self.state.as_ref().filter(|_| before.is_none_or(|before| before.state != self.state)) {
            Some(Ok(_)) => tracing::info!(%cluster, "connected to a worker"),
            Some(Err(Words { reason, message })) => {
                tracing::warn!(%cluster, reason, problem = message, "cannot use a worker")
            }
            None => {}
        }
    }

    /// Says whether the worker's queues or nodes have changed.
    fn tell_engine(
        &self,
        cluster: &Key,
        before: Option<&Self>,
        worker: &mut Worker,
        admission: &mut Admission,
        now: Now,
    ) -> bool {
        let (survey, link, connected) = (&mut worker.survey, &worker.link, self.spec.connected);
        let is_edited = connected && std::mem::take(&mut survey.edited);
        if is_edited || before != Some(self) {
            let knows = |kind| link.knows(kind);
            let spec = ClusterSpec {
                insight: survey.insight(knows),
                nodes: survey.nodes(knows),
                ..self.spec.clone()
            };
            admission.describe_cluster(cluster, Some(fleet::with_aliases(spec, self.aliases.clone())));
        }
        if connected && before.is_none_or(|before| !before.spec.connected) {
            survey.usage.start_afresh();
        }
        if connected && let Some(others) = survey.usage.take_others(now) {
            admission.others_use(cluster, others);
        }
        is_edited
    }
}
