//! The task of one worker connection. It logs in, and then executes commands until its credentials are out of date.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use roadstead_client::{Client, Dialer, Driver, Sink, WriteMetrics};
use roadstead_controller::io::{Input, WorkerConnection, WorkerEvent};
use roadstead_controller::multikueue::{Route, TokenSource};
use roadstead_model::cluster::{Command, IoEvent, Kind, WatchEvent};
use roadstead_model::messages::Reason;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::WorkerConnector;
use super::kubeconfig::{self, ResolvedKubeconfig};
use super::tokens::{TokenRenewer, audience};

/// This is shorter than at home, so that a worker that hangs is noticed while other workers can still take its jobs.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// How often to look for a changed file, and to retry a failed login. Nothing announces either.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
const POLLS_BEFORE_NEW_LOGIN: u32 = 3;

#[derive(Clone)]
pub struct ConnectionTask {
    pub connection: WorkerConnection,
    pub route: Route,
    pub connector: Arc<WorkerConnector>,
    pub inputs: mpsc::Sender<Input>,
}

impl ConnectionTask {
    pub async fn run(
        self,
        mut commands: mpsc::UnboundedReceiver<Vec<Command>>,
        connected: watch::Sender<Option<Client>>,
        metrics: WriteMetrics,
    ) {
        let (client, resolved, tokens) = loop {
            match self.log_in().await {
                Ok(login) => break login,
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
        Ok((client.with_tokens(tokens.subscribe()), resolved, Some(tokens)))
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
