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
use roadstead_controller::views::StateView;
use roadstead_model::cluster::Now;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::server::webhook::LoopQuery;
use crate::tasks::TaskRunner;
use crate::workers::{WorkerConnector, WorkerDrivers};

/// How many inputs may wait in each channel, and so how many one step handles.
const BATCH: usize = 256;
const MAX_WAITING_QUERIES: usize = 64;
/// After answering a query, the loop takes no other for this many times as long, so that most time goes to deciding.
const QUERY_PAUSE_FACTOR: u32 = 2;

pub struct EventLoop {
    pub channels: LoopChannels,
    pub connector: Arc<WorkerConnector>,
    pub metrics: WriteMetrics,
    pub pace: Pace,
    pub stop: CancellationToken,
}

/// How the servers and the leader's tasks talk to the event loop.
#[derive(Clone)]
pub struct LoopHandle {
    pub routes: watch::Receiver<Arc<QueueRoutes>>,
    /// Says which objects are queued. It is `None` until everything is loaded.
    pub scope: watch::Receiver<Option<Arc<Scope>>>,
    /// Is notified each time that the API server's store has gone back in time.
    pub restores: watch::Receiver<()>,
    pub queries: QueryHandle,
    pub admissions: mpsc::Sender<LoopQuery>,
    /// Takes the `catch_up` of `Input::Elected` when this replica becomes the leader.
    pub elected: watch::Sender<Option<bool>>,
}

/// The event loop's ends of the channels in [`LoopHandle`].
pub struct LoopChannels {
    routes: watch::Sender<Arc<QueueRoutes>>,
    scope: watch::Sender<Option<Arc<Scope>>>,
    restores: watch::Sender<()>,
    queries: mpsc::Receiver<Query>,
    admissions: mpsc::Receiver<LoopQuery>,
    elected: watch::Receiver<Option<bool>>,
}

/// The event loop drops a query without running it while the controller is loading, or is a standby.
type Query = Box<dyn FnOnce(StateView) + Send>;

/// Lets a server read the controller's state, which the event loop owns, by sending the loop a closure.
#[derive(Clone)]
pub struct QueryHandle(mpsc::Sender<Query>);

#[derive(Debug, thiserror::Error)]
#[error("the controller is starting, or is not the leader: try again")]
pub struct NotServing;

impl QueryHandle {
    /// Runs `query` on the event loop. Queries run in order, so each server limits how many one caller has waiting.
    pub async fn ask<T: Send + 'static>(
        &self,
        query: impl FnOnce(StateView) -> T + Send + 'static,
    ) -> Result<T, NotServing> {
        let (reply, result) = oneshot::channel();
        let unless_abandoned = move |view: StateView| {
            if !reply.is_closed() {
                drop(reply.send(query(view)));
            }
        };
        self.0.send(Box::new(unless_abandoned)).await.map_err(|_| NotServing)?;
        result.await.map_err(|_| NotServing)
    }
}

pub fn channels() -> (LoopChannels, LoopHandle) {
    let (query_sender, queries) = mpsc::channel(MAX_WAITING_QUERIES);
    let (admission_sender, admissions) = mpsc::channel(BATCH);
    let (elected_sender, elected) = watch::channel(None);
    let (routes, scope, restores) = Default::default();
    let channels = LoopChannels { routes, scope, restores, queries, admissions, elected };
    let handle = LoopHandle {
        routes: channels.routes.subscribe(),
        scope: channels.scope.subscribe(),
        restores: channels.restores.subscribe(),
        queries: QueryHandle(query_sender),
        admissions: admission_sender,
        elected: elected_sender,
    };
    (channels, handle)
}

impl EventLoop {
    /// Returns once `stop` is cancelled, and the machine has saved its state.
    pub async fn run(mut self, mut machine: Machine<'_>) {
        loop {
            run_until_rewound(&mut machine, &mut self).await;
            if self.stop.is_cancelled() {
                return;
            }
            machine = machine.reload(Now::read());
            self.channels.restores.send_replace(());
        }
    }
}

async fn run_until_rewound(machine: &mut Machine<'_>, event_loop: &mut EventLoop) {
    let EventLoop { channels, connector, metrics, pace, stop } = event_loop;
    let LoopChannels { routes, scope, queries, admissions, elected, .. } = channels;
    // Workers have their own channel, so that a busy worker cannot delay this cluster's watches.
    let (to_home, mut from_home) = mpsc::channel(BATCH);
    let (to_workers, mut from_workers) = mpsc::channel(BATCH);
    let sink = Sink::new(to_home, Input::Home);
    let mut home = Driver::new(connector.home.clone(), sink, metrics.clone()).with_pace(pace.clone());
    let mut workers = WorkerDrivers::new(connector.clone(), to_workers, metrics.clone());
    let mut tasks = TaskRunner::new(connector.clone());
    let (mut next_query_at, mut is_stopping) = (Instant::now(), false);
    while !machine.is_rewound() {
        let now = Now::read();
        let commands = machine.step(now);
        if is_stopping && machine.is_usage_saved(now) {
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
                Command::PublishScope(new) => drop(scope.send_replace(Some(new.into()))),
            }
        }

        let wake_at = machine.wake_at(now).map(Instant::from);
        let mut new_objects = Vec::new();
        let next_query = async {
            sleep_until(next_query_at).await;
            queries.recv().await
        };
        let inputs = tokio::select! {
            Some(inputs) = next_batch(&mut from_home) => inputs,
            Some(inputs) = next_batch(&mut from_workers) => inputs,
            inputs = tasks.results() => inputs,
            // The pod that a new pod replaces may have ended, and that event may still be in the channel.
            1.. = admissions.recv_many(&mut new_objects, BATCH) => std::iter::from_fn(|| from_home.try_recv().ok()).take(BATCH).collect(),
            Ok(()) = elected.changed() => Vec::from_iter(elected.borrow().map(|catch_up| Input::Elected { catch_up })),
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
        new_objects.into_iter().for_each(|query| _ = admit(query, machine, now));
    }
}

/// Answers a webhook, unless it has stopped waiting.
fn admit(query: LoopQuery, machine: &mut Machine, now: Now) -> Option<()> {
    match query {
        LoopQuery::Pod(pod, reply) if !reply.is_closed() => reply.send(machine.admit_pod(pod, now)?).ok(),
        LoopQuery::Job(job, reply) if !reply.is_closed() => reply.send(machine.admit_job(job, now)?).ok(),
        _ => None,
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
