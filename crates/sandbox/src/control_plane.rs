//! The control plane of one cluster: etcd, the API server, the controller manager, the scheduler, and Roadstead.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use roadstead_client::Client;
use roadstead_client::certificate::Certificate;
use roadstead_model::cluster::{Key, Kind};
use serde_json::{Value, json};

use super::nodes::{self, NodePool};
use super::ports::Ports;
use super::processes::Processes;
use super::tools::Tools;
use super::{Error, Options, failed, wait_until};

const CONTROLLERS: &str = "job,cronjob,ttl-after-finished,deployment,replicaset,statefulset,\
                           garbagecollector,namespace,serviceaccount,serviceaccount-token,\
                           resourcequota,clusterrole-aggregation,podgc,taint-eviction-controller,\
                           resourceclaim-controller";
/// The user as which the manager connects to its workers.
pub(super) const DISPATCHER: &str = "roadstead:manager";

pub struct ControlPlane {
    pub name: String,
    /// An administrator's kubeconfig for this cluster alone.
    pub kubeconfig: PathBuf,
    pub client: Client,
    /// The port on which the Roadstead controller answers probes and serves metrics.
    pub health_port: u16,
    /// The port on which the Roadstead controller listens for tunnels.
    pub tunnel_port: u16,
    /// The port on which the simulated nodes serve logs.
    pub(super) kubelet_port: u16,
    folder: PathBuf,
    port: u16,
    /// The client port and the peer port.
    etcd_ports: [u16; 2],
    authority: String,
    pub(super) admin_token: String,
    pub(super) dispatcher_token: String,
}

/// Returns a kubeconfig with a context for each control plane. The first is the current context.
pub(super) fn kubeconfig<'a>(
    planes: impl IntoIterator<Item = &'a ControlPlane>,
    token: fn(&ControlPlane) -> &str,
) -> String {
    let planes: Vec<_> = planes.into_iter().collect();
    let each = |field: &str, value: &dyn Fn(&ControlPlane) -> Value| -> Value {
        planes.iter().map(|plane| json!({"name": plane.name, field: value(plane)})).collect()
    };
    let cluster = |ControlPlane { port, authority, .. }: &ControlPlane| {
        let server = url("https", *port);
        json!({"server": server, "certificate-authority-data": authority})
    };
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": planes.first().map(|plane| &plane.name),
        "clusters": each("cluster", &cluster),
        "users": each("user", &|plane| json!({"token": token(plane)})),
        "contexts": each("context", &|plane| json!({"cluster": plane.name, "user": plane.name})),
    });
    format!("{config:#}\n")
}

fn url(scheme: &str, port: u16) -> String {
    format!("{scheme}://127.0.0.1:{port}")
}

fn token() -> Result<String, Error> {
    let bytes = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new()).map_err(failed)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes.expose()))
}

impl ControlPlane {
    /// Creates the control plane's folder and credentials. Nothing runs yet.
    pub(super) fn new(name: &str, root: &Path, ports: &mut Ports) -> Result<Self, Error> {
        let (folder, port) = (root.join(name), ports.take()?);
        let certificate = Certificate::generate(&["127.0.0.1", "localhost"]).map_err(failed)?;
        let (admin_token, dispatcher_token) = (token()?, token()?);

        let mut config = kube::Config::new(url("https", port).parse().map_err(failed)?);
        config.root_cert = Some(vec![certificate.authority_der().map_err(failed)?]);
        config.auth_info.token = Some(admin_token.clone().into());
        let plane = Self {
            name: name.into(),
            kubeconfig: folder.join("kubeconfig"),
            client: Client::new(&config, Duration::from_secs(60)).map_err(failed)?,
            health_port: ports.take()?,
            tunnel_port: ports.take()?,
            kubelet_port: ports.take()?,
            etcd_ports: [ports.take()?, ports.take()?],
            authority: BASE64_STANDARD.encode(&certificate.authority),
            folder,
            port,
            admin_token,
            dispatcher_token,
        };
        plane.write_files(certificate)?;
        Ok(plane)
    }

    fn write_files(&self, certificate: Certificate) -> Result<(), Error> {
        let signer = rcgen::KeyPair::generate().map_err(failed)?;
        let proxy = Certificate::generate(&[]).map_err(failed)?;
        let users = format!(
            "{},admin,admin,system:masters\n{},{DISPATCHER},{DISPATCHER}\n",
            self.admin_token, self.dispatcher_token
        );
        let health = json!({"healthProbeBindAddress": format!("127.0.0.1:{}", self.health_port)});
        let configuration = json!({"health": health, "resources": super::devices::resources()});
        let authentication =
            json!({"apiVersion": "apiserver.config.k8s.io/v1beta1", "kind": "AuthenticationConfiguration"});
        std::fs::create_dir(&self.folder)?;
        for (file, text) in [
            ("kubeconfig", kubeconfig([self], |plane| &plane.admin_token)),
            ("tls.crt", certificate.chain),
            ("tls.key", certificate.key),
            ("proxy-ca.crt", proxy.authority),
            ("proxy.crt", proxy.chain),
            ("proxy.key", proxy.key),
            ("signer.key", signer.serialize_pem()),
            ("signer.pub", signer.public_key_pem()),
            ("users.csv", users),
            ("authentication.yaml", authentication.to_string()),
            ("roadstead.json", configuration.to_string()),
        ] {
            std::fs::write(self.folder.join(file), text)?;
        }
        Ok(())
    }

    pub(super) async fn start(
        &self,
        tools: &Tools,
        processes: &Processes,
        pools: &[NodePool],
        options: &Options,
    ) -> Result<(), Error> {
        let run = |name: &str, program: &Path, arguments: &str| {
            let mut command = Command::new(program);
            command.args(arguments.split_whitespace()).current_dir(&self.folder);
            processes.spawn(command, self.folder.join(format!("{name}.log")))
        };
        let [etcd, peer] = self.etcd_ports.map(|port| url("http", port));
        run("etcd", &tools.etcd, &etcd_arguments(&etcd, &peer))?;
        let gates =
            String::from_iter(options.feature_gates.iter().map(|gate| format!(" --feature-gates={gate}")));
        run("kube-apiserver", &tools.api_server, &(api_server_arguments(&etcd, self.port) + &gates))?;
        let is_ready = async || self.client.is_ready().await;
        wait_until(&format!("the API server of {} is ready", self.name), is_ready).await?;

        // The garbage collector looks for new kinds only twice a minute, so the CRDs go in before it starts.
        if options.has_ray {
            super::ray::install(&self.client).await?;
        }
        if !options.bare {
            let files = "--kubeconfig=kubeconfig --config=roadstead.json";
            let arguments = format!("run --local {files} --tunnel-address=127.0.0.1:{}", self.tunnel_port);
            run("roadstead", &std::env::current_exe()?, &arguments)?;
            let is_ready = async || self.controller_is_ready().await;
            wait_until(&format!("Roadstead is ready on {}", self.name), is_ready).await?;
        }
        let common = format!(
            "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=1000
             --kube-api-burst=2000{gates}"
        );
        let arguments =
            format!("{common} --controllers={CONTROLLERS} --service-account-private-key-file=signer.key");
        run("kube-controller-manager", &tools.controller_manager, &arguments)?;
        run("kube-scheduler", &tools.scheduler, &common)?;
        nodes::create(self, pools).await?;
        let account = Key::new("default", "default").of(Kind::SERVICE_ACCOUNT);
        let has_account = async || matches!(self.client.get(&account).await, Ok(Some(_)));
        wait_until(&format!("{} can create pods", self.name), has_account).await
    }

    async fn controller_is_ready(&self) -> bool {
        let Ok(address) = url("http", self.health_port).parse() else { return false };
        let mut config = kube::Config::new(address);
        config.root_cert = Some(Vec::new());
        let Ok(client) = Client::new(&config, Duration::from_secs(5)) else { return false };
        client.is_ready().await
    }
}

fn etcd_arguments(client: &str, peer: &str) -> String {
    format!(
        "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={client} --advertise-client-urls={client}
         --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
    )
}

/// Streaming lists are off because conda-forge's etcd is too old for them. The taint on new nodes is off
/// because only a real kubelet's heartbeats would lift it.
fn api_server_arguments(etcd: &str, port: u16) -> String {
    format!(
        "--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
         --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=users.csv
         --authorization-mode=RBAC --kubelet-preferred-address-types=InternalIP
         --proxy-client-cert-file=proxy.crt --proxy-client-key-file=proxy.key
         --requestheader-client-ca-file=proxy-ca.crt --requestheader-allowed-names=roadstead
         --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group
         --requestheader-extra-headers-prefix=X-Remote-Extra-
         --authentication-config=authentication.yaml --service-account-issuer=https://127.0.0.1:{port}
         --service-account-key-file=signer.pub
         --service-account-signing-key-file=signer.key --service-cluster-ip-range=127.0.1.0/24
         --endpoint-reconciler-type=none --feature-gates=WatchList=false
         --disable-admission-plugins=TaintNodesByCondition"
    )
}
