//! Workers that share no secret with their manager, or that the manager reaches only through a tunnel.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

#[test]
fn a_worker_trusts_the_managers_own_tokens_once_its_api_server_is_configured_to() {
    let pair = JoinedPair::between(east(), west(), "trusted");
    let refusal = pair.try_join("--queues --trust-tokens --timeout 1s").unwrap_err();
    let entry = &refusal[refusal.find("jwt:").unwrap()..refusal.find("The objects stay").unwrap()];
    let file = format!("apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration\n{entry}");
    std::fs::write(west().kubeconfig.with_file_name("authentication.yaml"), file).unwrap();
    until_eq(|| state(&pair.worker(), "Active"), "True/Active");
    pair.home.submit("job", 1);
    pair.finish("job");

    assert_eq!(serde_json::from_str::<Value>(&pair.kubeconfig()).unwrap()["users"][0]["user"], json!({}));
    let accepts = |cluster: &Cluster, account: &str, server: &str| {
        let token = east()
            .kubectl(&format!("create token {account} -n kueue-system --audience roadstead:{server}"), "");
        let bearer = cluster
            .through_kubeconfig("bearer", &cluster.kubeconfig_for(json!({"token": token.unwrap().trim()})));
        bearer.kubectl("auth whoami", "").is_ok()
    };
    assert!(accepts(west(), "roadstead-manager", &west().server));
    assert!(!accepts(west(), "default", &west().server));
    assert!(!accepts(west(), "roadstead-manager", &east().server));
    assert!(!accepts(east(), "roadstead-manager", &west().server));
}

#[test]
fn a_worker_with_no_address_is_reached_through_the_tunnel_that_it_opens() {
    let (listener, path) = (&fleet().tunnels[1], Relay::towards(&fleet().tunnels[1]));
    // Nothing listens on that port, so only the tunnel leads to the worker.
    let flags = format!("--queues --tunnel {} --server https://localhost:1", path.address);
    let pair = JoinedPair::between(east(), west(), "tunnelled").join(&flags);
    pair.home.submit("job", 1);
    pair.until_running("job");
    let pods = pair.remote.running_pods("job");
    assert_contains(&east().roadstead("logs job -n tunnelled").unwrap(), "started on worker-2");
    assert!(!pair.try_join(&flags).unwrap().contains(" configured"));

    path.cut();
    until_eq(|| state(&pair.worker(), "Active"), "False/ClientConnectionFailed");
    path.heal();
    until_eq(|| state(&pair.worker(), "Active"), "True/Active");
    assert_eq!(pair.remote.running_pods("job"), pods);
    pair.finish("job");

    let mut stranger = TcpStream::connect(listener).unwrap();
    stranger.write_all(b"GET /api HTTP/1.0\r\n\r\n").unwrap();
    assert!(stranger.read_to_end(&mut Vec::new()).unwrap_or(0) < 10);

    // The worker still trusts the manager's CA, but presents a certificate from another CA.
    let other = rcgen::generate_simple_self_signed([format!("{}-tunnel", pair.id())]).unwrap();
    let forged =
        json!({"stringData": {"tls.crt": other.cert.pem(), "tls.key": other.signing_key.serialize_pem()}});
    west().patch("Secret", &format!("kueue-system/{}-tunnel", pair.id()), forged);
    let message = || message_of(&pair.worker(), "Active").to_owned();
    until_contains(message, "has not opened its tunnel");
    pair.join(&flags).leave("").unwrap();
}
