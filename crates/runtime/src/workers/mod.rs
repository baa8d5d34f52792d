//! Reaches the workers. Each has a task of its own, so that one that hangs delays no other.

pub(crate) mod dependencies;
mod kubeconfig;
pub(crate) mod plugins;
mod tokens;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use roadstead_client::{Client, Driver, Opener, Sink, WriteMetrics};
use roadstead_controller::io::{Input, WorkerConnection, WorkerEvent};
use roadstead_controller::multikueue::{Route, TokenSource};
use roadstead_model::cluster::{Command, IoEvent, Key, Kind, WatchEvent};
use roadstead_model::messages::Reason;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

pub use self::kubeconfig::Allowed;
use self::kubeconfig::Resolved;
use self::tokens::Tokens;
pub use self::tokens::{RENEWED_TOKEN, TokenClaims, audience};

/// Shorter than at home: a worker that hangs has to be noticed while there are others to use.
const REQUEST_DEADLINE: Duration = Duration::from_secs(15);
/// Nothing announces a change to a file, or that a program which failed would now work.
const POLL: Duration = Duration::from_secs(5);
const POLLS_BEFORE_A_NEW_LOGIN: u32 = 3;

/// The client of each worker that has one, for what is not dispatch's business.
#[derive(Clone, Default)]
pub struct WorkerClients(Arc<Mutex<HashMap<Key, watch::Receiver<Option<Client>>>>>);

impl WorkerClients {
    pub fn client(&self, cluster: &Key) -> Option<Client> {
        self.lines().get(cluster)?.borrow().clone()
    }

    fn lines(&self) -> MutexGuard<'_, HashMap<Key, watch::Receiver<Option<Client>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What it takes to reach the workers.
pub struct WorkerConnector {
    pub home: Client,
    /// The controller's.
    pub namespace: String,
    pub allowed: Allowed,
    pub clients: WorkerClients,
    /// `None` if the controller listens for none.
    pub tunnels: Option<TunnelByName>,
}

type TunnelByName = Box<dyn Fn(&str) -> Opener + Send + Sync>;

pub struct WorkerDrivers {
    means: Arc<WorkerConnector>,
    signals: mpsc::Sender<Input>,
    metrics: WriteMetrics,
    open: HashMap<Key, (mpsc::UnboundedSender<Vec<Command>>, AbortOnDropHandle<()>)>,
}

#[derive(Clone)]
struct Call {
    connection: WorkerConnection,
    route: Route,
    means: Arc<WorkerConnector>,
    signals: mpsc::Sender<Input>,
}

impl WorkerDrivers {
    pub fn new(means: Arc<WorkerConnector>, signals: mpsc::Sender<Input>, metrics: WriteMetrics) -> Self {
        means.clients.lines().clear();
        Self { means, signals, metrics, open: HashMap::new() }
    }

    pub fn connect(&mut self, connection: WorkerConnection, route: Route) {
        let cluster = connection.cluster.clone();
        let call = Call { connection, route, means: self.means.clone(), signals: self.signals.clone() };
        // A writer has few requests out at a time, which bounds what can wait in this channel.
        let (sender, commands) = mpsc::unbounded_channel();
        let (connected, client) = watch::channel(None);
        self.means.clients.lines().insert(cluster.clone(), client);
        let task = tokio::spawn(call.serve(commands, connected, self.metrics.clone()));
        self.open.insert(cluster, (sender, AbortOnDropHandle::new(task)));
    }

    pub fn disconnect(&mut self, cluster: &Key) {
        self.means.clients.lines().remove(cluster);
        self.open.remove(cluster);
    }

    pub fn execute(&self, cluster: &Key, commands: Vec<Command>) {
        drop(self.open.get(cluster).map(|(sender, _)| sender.send(commands)));
    }
}

impl Call {
    async fn serve(
        self,
        mut orders: mpsc::UnboundedReceiver<Vec<Command>>,
        connected: watch::Sender<Option<Client>>,
        metrics: WriteMetrics,
    ) {
        let (client, resolved, tokens) = loop {
            match self.log_in().await {
                Ok(connected) => break connected,
                Err(words) => self.report(WorkerEvent::Unusable(words)).await,
            }
            sleep(POLL).await;
        };
        connected.send_replace(Some(client.clone()));
        let (call, is_down) = (self.clone(), Arc::new(AtomicBool::new(false)));
        let seen_down = is_down.clone();
        let sink = Sink::new(self.signals.clone(), move |signal| {
            if let IoEvent::Watched { kind: Kind::WORKLOAD, event: report, .. } = &signal {
                seen_down.store(matches!(report, WatchEvent::Lost(_)), Ordering::Relaxed);
            }
            call.signal(WorkerEvent::Io(signal))
        });
        let mut wire = Driver::new(client.clone(), sink, metrics);
        let relay = async {
            while let Some(orders) = orders.recv().await {
                wire.execute(orders);
            }
        };
        tokio::select! {
            () = relay => {}
            () = self.until_files_change(&resolved), if !resolved.files.is_empty() => {}
            () = Tokens::renew(tokens, &client, &self.means) => {}
            () = until_long_down(&is_down), if resolved.runs_a_program() => {}
        }
        self.report(WorkerEvent::CredentialsOutdated).await;
    }

    async fn log_in(&self) -> Result<(Client, Resolved, Option<Tokens>), Reason> {
        let (client, resolved) = self.connect().await?;
        let tokens = match &self.route.tokens {
            TokenSource::Kubeconfig => return Ok((client, resolved, None)),
            TokenSource::Home => {
                let audience = audience(&resolved.config()?.cluster_url, self.route.tunnel.as_deref());
                Tokens::of_home(audience, &self.means).await?
            }
            TokenSource::Worker { secret, lifetime } => {
                Tokens::of_worker(resolved.token.clone(), secret, *lifetime, &self.means).await?
            }
        };
        Ok((client.with_tokens(tokens.subscribe()), resolved, Some(tokens)))
    }

    fn tunnel(&self) -> Result<Option<Opener>, Reason> {
        let deaf =
            || Reason::new("NoTunnel", "Its worker opens a tunnel: run the manager with --tunnel-address.");
        let find = |name: &String| self.means.tunnels.as_ref().map(|find| find(name)).ok_or_else(deaf);
        self.route.tunnel.as_ref().map(find).transpose()
    }

    /// It may read files and run a program, so it keeps off the runtime's own threads.
    async fn connect(&self) -> Result<(Client, Resolved), Reason> {
        let (Self { route, means, .. }, tunnel) = (self.clone(), self.tunnel()?);
        let connecting = spawn_blocking(move || {
            let resolved = kubeconfig::resolve(&route, &means.allowed)?;
            Ok((resolved.client(REQUEST_DEADLINE, tunnel)?.guarded_by(means.home.leader_guard()), resolved))
        });
        let stuck = Reason::new("BadKubeConfig", "The program that its kubeconfig names has not finished.");
        let mut connecting = std::pin::pin!(connecting);
        let finished = match timeout(REQUEST_DEADLINE, &mut connecting).await {
            Ok(finished) => finished,
            // It cannot be stopped, and to start another would only pile them up.
            Err(_) => {
                self.report(WorkerEvent::Unusable(stuck.clone())).await;
                connecting.await
            }
        };
        finished.unwrap_or(Err(stuck))
    }

    async fn until_files_change(&self, resolved: &Resolved) {
        loop {
            sleep(POLL).await;
            let Self { route, means, .. } = self.clone();
            let again = spawn_blocking(move || kubeconfig::resolve(&route, &means.allowed)).await;
            // A file that is missing for a moment is being replaced.
            if again.is_ok_and(|again| again.is_ok_and(|again| again.files != resolved.files)) {
                return;
            }
        }
    }

    fn signal(&self, news: WorkerEvent) -> Input {
        Input::Worker(self.connection.clone(), news)
    }

    async fn report(&self, news: WorkerEvent) {
        // A closed channel means that the loop has ended, and this task is about to.
        drop(self.signals.send(self.signal(news)).await);
    }
}

/// A certificate that a program gave is not renewed within one client, and may have expired.
async fn until_long_down(is_down: &AtomicBool) {
    let mut polls = 0;
    while polls < POLLS_BEFORE_A_NEW_LOGIN {
        sleep(POLL).await;
        polls = if is_down.load(Ordering::Relaxed) { polls + 1 } else { 0 };
    }
}
