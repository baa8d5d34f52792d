//! I/O to worker clusters. Each worker has a task of its own, so that a worker that hangs delays no other.

mod connection;
pub(crate) mod dependencies;
mod kubeconfig;
pub(crate) mod plugins;
mod tokens;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use roadstead_client::{Client, WriteMetrics};
use roadstead_controller::io::{Input, WorkerConnection};
use roadstead_controller::multikueue::Route;
use roadstead_model::cluster::{Command, Key};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use self::connection::ConnectionTask;
pub use self::kubeconfig::Allowlist;
pub use self::tokens::{RENEWED_TOKEN_KEY, TokenClaims, audience};
use crate::lock;
use crate::server::tunnel::TunnelListener;

/// The client of each connected worker, for requests outside the state machine, such as reading logs.
#[derive(Clone, Default)]
pub(crate) struct WorkerClients(Arc<Mutex<HashMap<Key, watch::Receiver<Option<Client>>>>>);

impl WorkerClients {
    pub fn client(&self, cluster: &Key) -> Option<Client> {
        lock(&self.0).get(cluster)?.borrow().clone()
    }
}

/// What is needed to connect to workers.
pub(crate) struct WorkerConnector {
    pub home: Client,
    /// The controller's namespace.
    pub namespace: String,
    pub allowlist: Allowlist,
    pub clients: WorkerClients,
    /// `None` if the controller does not listen for tunnels.
    pub tunnels: Option<Arc<TunnelListener>>,
}

/// Executes the state machine's commands for workers, by passing them to each worker's task.
pub(crate) struct WorkerDrivers {
    connector: Arc<WorkerConnector>,
    inputs: mpsc::Sender<Input>,
    metrics: WriteMetrics,
    tasks: HashMap<Key, (mpsc::UnboundedSender<Vec<Command>>, AbortOnDropHandle<()>)>,
}

impl WorkerDrivers {
    pub fn new(connector: Arc<WorkerConnector>, inputs: mpsc::Sender<Input>, metrics: WriteMetrics) -> Self {
        lock(&connector.clients.0).clear();
        Self { connector, inputs, metrics, tasks: HashMap::new() }
    }

    pub fn connect(&mut self, connection: WorkerConnection, route: Route) {
        let cluster = connection.cluster.clone();
        // A writer has few requests in flight at a time, which bounds what can wait in this channel.
        let (sender, commands) = mpsc::unbounded_channel();
        let (connected, client) = watch::channel(None);
        lock(&self.connector.clients.0).insert(cluster.clone(), client);
        let (connector, inputs) = (self.connector.clone(), self.inputs.clone());
        let task = ConnectionTask { connection, route, connector, inputs };
        let task = tokio::spawn(task.run(commands, connected, self.metrics.clone()));
        self.tasks.insert(cluster, (sender, AbortOnDropHandle::new(task)));
    }

    pub fn disconnect(&mut self, cluster: &Key) {
        lock(&self.connector.clients.0).remove(cluster);
        self.tasks.remove(cluster);
    }

    pub fn execute(&self, cluster: &Key, commands: Vec<Command>) {
        drop(self.tasks.get(cluster).map(|(sender, _)| sender.send(commands)));
    }
}
