//! I/O to worker clusters. Each worker has a task of its own, so that a worker that hangs delays no other.

pub(crate) mod dependencies;
mod kubeconfig;
pub(crate) mod plugins;
mod tokens;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use roadstead_client::{Client, Dialer, Driver, Sink, WriteMetrics};
use roadstead_controller::io::{Input, WorkerConnection, WorkerEvent};
use roadstead_controller::multikueue::{Credentials, Route, TokenSource};
use roadstead_model::cluster::{Command, IoEvent, Key, Kind, WatchEvent};
use roadstead_model::messages::Reason;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

pub use self::kubeconfig::Allowlist;
use self::kubeconfig::ResolvedKubeconfig;
use self::tokens::TokenRenewer;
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

pub(crate) struct WorkerConnector {
    pub home: Client,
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

/// This is shorter than at home, so that a worker that hangs is noticed while other workers can still take its jobs.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// How often to look for a changed file, and to retry a failed login. Nothing announces either.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
const POLLS_BEFORE_NEW_LOGIN: u32 = 3;

/// The task of one worker connection. It logs in, and then executes commands until its credentials are out of date.
#[derive(Clone)]
struct ConnectionTask {
    connection: WorkerConnection,
    route: Route,
    connector: Arc<WorkerConnector>,
    inputs: mpsc::Sender<Input>,
}

impl ConnectionTask {
    async fn run(
        self,
        mut commands: mpsc::UnboundedReceiver<Vec<Command>>,
        connected: watch::Sender<Option<Client>>,
        metrics: WriteMetrics,
    ) {
        let (client, resolved, tokens) = loop {
            match self.log_in().await {
                Ok(login) => break login,
                Err(Reason { message, .. }) if matches!(self.route.credentials, Credentials::Profile(_)) => {
                    let message =
                        format!("The kubeconfig that its ClusterProfile gives does not work. {message}");
                    self.report(WorkerEvent::Unusable(Reason::new("BadRestConfig", message))).await
                }
                Err(reason) => self.report(WorkerEvent::Unusable(reason)).await,
            }
            sleep(POLL_INTERVAL).await;
        };
        connected.send_replace(Some(client.clone()));
        let is_down = Arc::new(AtomicBool::new(false));
        let mut driver = Driver::new(client.clone(), self.sink(is_down.clone()), metrics);
        let execute = async {
            while let Some(commands) = commands.recv().await {
                driver.execute(commands);
            }
        };
        tokio::select! {
            () = execute => {}
            () = self.until_files_change(&resolved), if !resolved.files.is_empty() => {}
            () = TokenRenewer::run(tokens, &client, &self.connector) => {}
            () = until_long_down(&is_down), if resolved.has_exec_plugin() => {}
        }
        self.report(WorkerEvent::CredentialsOutdated).await;
    }

    /// Returns a sink for the driver's events, which also records whether the watch of Workloads `is_down`.
    fn sink(&self, is_down: Arc<AtomicBool>) -> Sink {
        let connection = self.connection.clone();
        Sink::new(self.inputs.clone(), move |event| {
            if let IoEvent::Watched { kind: Kind::WORKLOAD, event, .. } = &event {
                is_down.store(matches!(event, WatchEvent::RequiredFailed(_)), Ordering::Relaxed);
            }
            Input::Worker(connection.clone(), WorkerEvent::Io(event))
        })
    }

    async fn log_in(&self) -> Result<(Client, ResolvedKubeconfig, Option<TokenRenewer>), Reason> {
        let (client, resolved) = self.create_client().await?;
        let tokens = match &self.route.tokens {
            TokenSource::Kubeconfig => return Ok((client, resolved, None)),
            TokenSource::Home => {
                let audience = audience(&resolved.config()?.cluster_url, self.route.tunnel.as_deref());
                TokenRenewer::from_home(audience, &self.connector).await?
            }
            TokenSource::Worker { secret, lifetime } => {
                TokenRenewer::from_worker(resolved.token.clone(), secret, *lifetime, &self.connector).await?
            }
        };
        Ok((client.with_tokens(tokens.latest.subscribe()), resolved, Some(tokens)))
    }

    fn tunnel(&self) -> Result<Option<Dialer>, Reason> {
        let Some(name) = &self.route.tunnel else { return Ok(None) };
        let message = "Its worker opens a tunnel: run the manager with --tunnel-address.";
        let tunnels = self.connector.tunnels.as_ref().ok_or_else(|| Reason::new("NoTunnel", message))?;
        Ok(Some(tunnels.dialer(name)))
    }

    /// Creates the client on a blocking thread, because that may read files and run an exec plug-in.
    async fn create_client(&self) -> Result<(Client, ResolvedKubeconfig), Reason> {
        let tunnel = self.tunnel()?;
        let Self { route, connector, .. } = self.clone();
        let mut creating = spawn_blocking(move || {
            let resolved = kubeconfig::resolve(&route, &connector.allowlist)?;
            let client = resolved.client(REQUEST_TIMEOUT, tunnel)?;
            Ok((client.guarded_by(connector.home.leader_guard()), resolved))
        });
        let stuck = Reason::new("BadKubeConfig", "The program that its kubeconfig names has not finished.");
        let finished = match timeout(REQUEST_TIMEOUT, &mut creating).await {
            Ok(finished) => finished,
            // The plug-in cannot be stopped, and starting it again would only pile up processes.
            Err(_) => {
                self.report(WorkerEvent::Unusable(stuck.clone())).await;
                creating.await
            }
        };
        finished.unwrap_or(Err(stuck))
    }

    async fn until_files_change(&self, resolved: &ResolvedKubeconfig) {
        loop {
            sleep(POLL_INTERVAL).await;
            let Self { route, connector, .. } = self.clone();
            let latest = spawn_blocking(move || kubeconfig::resolve(&route, &connector.allowlist)).await;
            // An error is ignored, because a file is missing for a moment while it is being replaced.
            if matches!(latest, Ok(Ok(latest)) if latest.files != resolved.files) {
                return;
            }
        }
    }

    async fn report(&self, event: WorkerEvent) {
        // A closed channel means that the event loop has ended, and that this task is about to be aborted.
        drop(self.inputs.send(Input::Worker(self.connection.clone(), event)).await);
    }
}

/// Returns once the worker has been down for several polls in a row. A client never renews a certificate from an exec
/// plug-in, so the cause may be that the certificate has expired.
async fn until_long_down(is_down: &AtomicBool) {
    let mut polls = 0;
    while polls < POLLS_BEFORE_NEW_LOGIN {
        sleep(POLL_INTERVAL).await;
        polls = if is_down.load(Ordering::Relaxed) { polls + 1 } else { 0 };
    }
}
