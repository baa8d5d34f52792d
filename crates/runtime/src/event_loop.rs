//! Waits for something to happen, takes in everything that has, and then has the machine make one step.
//!
//! All state is on this one task, so nothing is locked, and a step sees one consistent picture. Under load,
//! steps simply cover more events each.

use std::sync::Arc;
use std::time::Duration;

use roadstead_client::{Driver, Pace, Sink, WriteMetrics};
use roadstead_controller::jobs::Scope;
use roadstead_controller::machine::{Machine, Outcome};
use roadstead_engine::{Forecast, Snapshot};
use roadstead_model::cluster::Now;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::server::Query;
use crate::server::webhook::PodQuestion;
use crate::workers::{TaskRunner, WorkerConnector, WorkerDrivers};

/// How many signals may wait in each channel, and so how many one step takes in.
const BATCH: usize = 256;
/// After each answer it takes no question for so many times as long, so that deciding keeps most of the time.
const REST: u32 = 2;
/// Jobs that a forecast has not got to by then have no estimate.
const FOR_A_FORECAST: Duration = Duration::from_secs(1);

pub struct LoopChannels {
    pub means: Arc<WorkerConnector>,
    pub metrics: WriteMetrics,
    pub pace: Pace,
    pub scopes: watch::Sender<Option<Arc<Scope>>>,
    pub questions: mpsc::Receiver<Query>,
    pub new_pods: mpsc::Receiver<PodQuestion>,
    /// See `Machine::promote`.
    pub promotions: watch::Receiver<Option<bool>>,
    /// Is told each time that the store has gone back in time.
    pub restores: watch::Sender<()>,
    pub stop: CancellationToken,
}

/// Returns once it has been told to stop, and has saved all.
pub async fn run(mut machine: Machine<'_>, mut surroundings: LoopChannels) {
    loop {
        run_until_rewound(&mut machine, &mut surroundings).await;
        if surroundings.stop.is_cancelled() {
            return;
        }
        machine = machine.afresh(Now::read());
        surroundings.restores.send_replace(());
    }
}

async fn run_until_rewound(machine: &mut Machine<'_>, surroundings: &mut LoopChannels) {
    let LoopChannels { means, metrics, pace, scopes, questions, new_pods, promotions, stop, .. } =
        surroundings;
    let ((to_home, mut from_home), (to_workers, mut from_workers)) =
        (mpsc::channel(BATCH), mpsc::channel(BATCH));
    let mut wire = Driver::new(means.home.clone(), Sink::new(to_home, |signal| signal), metrics.clone())
        .setting(pace.clone());
    let (mut runners, mut wires) =
        (TaskRunner::new(means.clone()), WorkerDrivers::new(means.clone(), to_workers, metrics.clone()));
    let (mut rested_at, mut forecasts) = (Instant::now(), JoinSet::new());
    let (mut probes, mut is_stopping) = (JoinSet::new(), false);
    while !machine.is_rewound() {
        let Outcome { at_home, on_workers, errands, readings, scope, snapshot, wake_at } =
            machine.step(Now::read());
        if is_stopping && machine.is_saved() {
            return;
        }
        wire.execute(at_home);
        for order in on_workers {
            wires.carry_out(order);
        }
        for errand in errands {
            runners.send(errand);
        }
        for reading in readings {
            probes.spawn(crate::pilot_pods::carry_out(reading, means.clone()));
        }
        if let Some(scope) = scope {
            scopes.send_replace(Some(Arc::new(scope)));
        }
        if let Some(snapshot) = snapshot {
            forecasts.spawn_blocking(|| forecast(snapshot));
        }

        let (mut signals, mut worker_signals, mut pods) = (Vec::new(), Vec::new(), Vec::new());
        let next_question = async {
            sleep_until(rested_at).await;
            questions.recv().await
        };
        tokio::select! {
            1.. = from_home.recv_many(&mut signals, BATCH) => {}
            1.. = from_workers.recv_many(&mut worker_signals, BATCH) => {}
            1.. = new_pods.recv_many(&mut pods, BATCH) => {
                // The end of a pod's predecessor may be among the signals that wait.
                signals.extend(std::iter::from_fn(|| from_home.try_recv().ok()).take(BATCH));
            }
            all = runners.tidings() => all.into_iter().for_each(|it| machine.hear_tidings(it, Now::read())),
            Some(Ok((reading, text))) = probes.join_next() => machine.hear_reading(reading, text, Now::read()),
            Ok(()) = promotions.changed() => promotions.borrow().iter().for_each(|catch_up| machine.promote(*catch_up)),
            () = stop.cancelled(), if !is_stopping => {
                machine.save_all(Now::read());
                is_stopping = true;
            }
            Some(question) = next_question => rested_at = answer(question, machine),
            Some(made) = forecasts.join_next() => {
                let (forecast, took) = made.unwrap_or_else(|error| {
                    tracing::error!(%error, "no start times could be estimated");
                    (Forecast::new(), FOR_A_FORECAST)
                });
                machine.hear_forecast(forecast, took, Now::read());
            }
            () = sleep_until(wake_at.map_or_else(Instant::now, Instant::from)), if wake_at.is_some() => {}
        }
        let now = Now::read();
        for signal in worker_signals {
            machine.hear_worker(signal, now);
        }
        for signal in signals {
            machine.hear(signal, now);
        }
        for (pod, reply) in pods.into_iter().filter(|(_, reply)| !reply.is_closed()) {
            if let Some(verdict) = machine.admit_pod(pod, now) {
                reply.send(verdict).unwrap_or_default();
            }
        }
    }
}

/// With how long it took.
fn forecast(snapshot: Snapshot) -> (Forecast, Duration) {
    let start = Instant::now();
    (snapshot.forecast(|| start.elapsed() < FOR_A_FORECAST), start.elapsed())
}

/// Returns when the next may be taken.
fn answer(question: Query, machine: &Machine) -> Instant {
    let asked = Now::read();
    if let Some(view) = machine.view(asked) {
        question(view);
    }
    Instant::now() + REST * asked.steady.elapsed()
}
