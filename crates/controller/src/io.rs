//! All that passes between the state machine and the runtime. Work leaves as a [`Command`], and results come back as an
//! [`Input`].

use std::sync::Arc;
use std::time::Duration;

use roadstead_engine::{EngineSnapshot, Forecast};
use roadstead_model::cluster::{self, IoEvent, Key};
use roadstead_model::messages::Reason;

use crate::config_cache::QueueRoutes;
use crate::jobs::Scope;
use crate::multikueue::Route;
use crate::multikueue::tasks::{DependencySync, PrefilterRequest, PrefilterResult, PrefilterTargets};
use crate::pilots::Inspection;

pub enum Command {
    /// Watches and writes for this cluster's API server.
    Home(Vec<cluster::Command>),
    /// Watches and writes for a worker cluster's API server.
    Worker(Key, Vec<cluster::Command>),
    /// Connects to a worker cluster, in place of any connection that it has.
    Connect(WorkerConnection, Route),
    Disconnect(Key),
    Run(Task),
    /// Gives the webhooks new routes. The first routes come before the first scope.
    PublishRoutes(QueueRoutes),
    /// Tells the webhooks which objects to queue. The first scope comes once everything is loaded.
    PublishScope(Scope),
}

/// Background work. Each task ends with the `Input` that is named after it.
pub enum Task {
    Prefilter(PrefilterRequest, Arc<PrefilterTargets>),
    SyncDependencies(DependencySync),
    InspectPilot(Inspection),
    /// Estimates start times. No other forecast is asked for until this one has ended.
    Forecast(Box<EngineSnapshot>),
}

pub enum Input {
    Home(IoEvent),
    Worker(WorkerConnection, WorkerEvent),
    Prefiltered(PrefilterRequest, PrefilterResult),
    /// An error is a phrase that follows the worker's name in a message.
    DependenciesSynced(DependencySync, Result<(), String>),
    /// The pod's log, or why the pod is stuck. An error says why the pod could not be read.
    PilotInspected(Inspection, Result<String, String>),
    /// The forecast, and how long it took to make.
    Forecasted(Forecast, Duration),
    /// This replica is now the leader. `catch_up` is set if another replica may have written since this one began to
    /// load.
    Elected {
        catch_up: bool,
    },
    /// The process is about to stop. The next step saves what only this process knows.
    Stopping,
}

/// One connection to a worker cluster. The `id` tells it from a connection that it has replaced.
#[derive(Clone)]
pub struct WorkerConnection {
    pub cluster: Key,
    pub id: u64,
}

pub enum WorkerEvent {
    Io(IoEvent),
    /// No connection can be made with the worker's credentials. The runtime keeps trying.
    Unusable(Reason),
    /// The worker's credentials have to be read again.
    CredentialsOutdated,
}
