//! Drives the state machine: waits for inputs, hands it all that have arrived, steps it, and executes its commands.
//!
//! All state is on this one task, so nothing is locked and each step sees one consistent state. Under load, each step
//! covers more inputs.

use std::sync::Arc;

use roadstead_client::{Driver, Pace, Sink, WriteMetrics};
use roadstead_controller::config_cache::QueueRoutes;
use roadstead_controller::io::{Command, Input};
use roadstead_controller::jobs::Scope;
use roadstead_controller::machine::Machine;
use roadstead_model::cluster::Now;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::server::Query;
use crate::server::webhook::PodQuestion;
use crate::tasks::TaskRunner;
use crate::workers::{WorkerConnector, WorkerDrivers};

/// How many inputs may wait in each channel, and so how many one step handles.
const BATCH: usize = 256;
/// After answering a query, the loop takes no other for this many times as long, so that most time goes to deciding.
const QUERY_PAUSE_FACTOR: u32 = 2;

pub struct LoopChannels {
    pub connector: Arc<WorkerConnector>,
    pub metrics: WriteMetrics,
    pub pace: Pace,
    pub routes: watch::Sender<Arc<QueueRoutes>>,
    pub scopes: watch::Sender<Option<Arc<Scope>>>,
    pub queries: mpsc::Receiver<Query>,
    pub new_pods: mpsc::Receiver<PodQuestion>,
    /// Gets the `catch_up` of `Input::Elected` when this replica becomes the leader.
    pub promotions: watch::Receiver<Option<bool>>,
    /// Is notified each time that the API server's store has gone back in time.
    pub restores: watch::Sender<()>,
    pub stop: CancellationToken,
}

/// Returns once it has been told to stop, and the machine has saved its state.
pub async fn run(mut machine: Machine<'_>, mut channels: LoopChannels) {
    loop {
        run_until_rewound(&mut machine, &mut channels).await;
        if channels.stop.is_cancelled() {
            return;
        }
        machine = machine.reload(Now::read());
        channels.restores.send_replace(());
    }
}

async fn run_until_rewound(machine: &mut Machine<'_>, channels: &mut LoopChannels) {
    let LoopChannels {
        connector, metrics, pace, routes, scopes, queries, new_pods, promotions, stop, ..
    } = channels;
    // With a channel of its own, a busy worker cannot delay this cluster's watches.
    let ((to_home, mut from_home), (to_workers, mut from_workers)) =
        (mpsc::channel(BATCH), mpsc::channel(BATCH));
    let mut home = Driver::new(connector.home.clone(), Sink::new(to_home, Input::Home), metrics.clone())
        .setting(pace.clone());
    let mut workers = WorkerDrivers::new(connector.clone(), to_workers, metrics.clone());
    let mut tasks = TaskRunner::new(connector.clone());
    let (mut next_query_at, mut is_stopping) = (Instant::now(), false);
    while !machine.is_rewound() {
        let now = Now::read();
        let commands = machine.step(now);
        if is_stopping && machine.is_saved() {
            return;
        }
        for command in commands {
            match command {
                Command::Home(commands) => home.execute(commands),
                Command::Worker(cluster, commands) => workers.execute(&cluster, commands),
                Command::Connect(connection, route) => workers.connect(connection, route),
                Command::Disconnect(cluster) => workers.disconnect(&cluster),
                Command::Run(task) => tasks.spawn(task),
                Command::PublishRoutes(new) => drop(routes.send_replace(new.into())),
                Command::PublishScope(new) => drop(scopes.send_replace(Some(new.into()))),
            }
        }

        let (wake_at, mut pods) = (machine.wake_at(now).map(Instant::from), Vec::new());
        let next_query = async {
            sleep_until(next_query_at).await;
            queries.recv().await
        };
        let inputs = tokio::select! {
            Some(inputs) = next_batch(&mut from_home) => inputs,
            Some(inputs) = next_batch(&mut from_workers) => inputs,
            inputs = tasks.results() => inputs,
            // The pod that a new pod replaces may have ended, and that event may still be in the channel.
            1.. = new_pods.recv_many(&mut pods, BATCH) => std::iter::from_fn(|| from_home.try_recv().ok()).take(BATCH).collect(),
            Ok(()) = promotions.changed() => Vec::from_iter(promotions.borrow().map(|catch_up| Input::Elected { catch_up })),
            () = stop.cancelled(), if !is_stopping => {
                is_stopping = true;
                vec![Input::Stopping]
            }
            Some(query) = next_query => {
                next_query_at = answer(query, machine);
                Vec::new()
            }
            () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => Vec::new(),
        };
        let now = Now::read();
        inputs.into_iter().for_each(|input| machine.handle(input, now));
        for (pod, reply) in pods.into_iter().filter(|(_, reply)| !reply.is_closed()) {
            if let Some(verdict) = machine.admit_pod(pod, now) {
                reply.send(verdict).unwrap_or_default();
            }
        }
    }
}

async fn next_batch(channel: &mut mpsc::Receiver<Input>) -> Option<Vec<Input>> {
    let mut inputs = Vec::new();
    (channel.recv_many(&mut inputs, BATCH).await > 0).then_some(inputs)
}

/// Answers a query, and returns when the next may be answered.
fn answer(query: Query, machine: &Machine) -> Instant {
    let asked = Now::read();
    if let Some(view) = machine.view(asked) {
        query(view);
    }
    Instant::now() + QUERY_PAUSE_FACTOR * asked.steady.elapsed()
}
