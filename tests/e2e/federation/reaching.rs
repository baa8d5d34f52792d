//! Workers that share no secret with their manager, or that cannot be called.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

#[test]
fn a_worker_trusts_the_managers_own_tokens_once_its_api_server_is_told_to() {
    let pact = Pact::between(east(), west(), "trusted");
    let refusal = pact.try_join("--queues --trust-tokens --timeout 1s").unwrap_err();
    let entry = &refusal[refusal.find("jwt:").unwrap()..refusal.find("The objects stay").unwrap()];
    let file = format!("apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration\n{entry}");
    std::fs::write(west().kubeconfig.with_file_name("authentication.yaml"), file).unwrap();
    until_eq(|| state(&pact.worker(), "Active"), "True/Active");
    pact.home.submit("job", 1);
    pact.finish("job");

    assert_eq!(serde_json::from_str::<Value>(&pact.kubeconfig()).unwrap()["users"][0]["user"], json!({}));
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
    let pact = Pact::between(east(), west(), "tunnelled").join(&flags);
    pact.home.submit("job", 1);
    pact.until_running("job");
    let pods = pact.host.running_pods("job");
    assert_contains(&east().roadstead("logs job -n tunnelled").unwrap(), "started on worker-2");
    assert!(!pact.try_join(&flags).unwrap().contains(" configured"));

    path.cut();
    until_eq(|| state(&pact.worker(), "Active"), "False/ClientConnectionFailed");
    path.heal();
    until_eq(|| state(&pact.worker(), "Active"), "True/Active");
    assert_eq!(pact.host.running_pods("job"), pods);
    pact.finish("job");

    let mut stranger = TcpStream::connect(listener).unwrap();
    stranger.write_all(b"GET /api HTTP/1.0\r\n\r\n").unwrap();
    assert!(stranger.read_to_end(&mut Vec::new()).unwrap_or(0) < 10);

    // It still knows the manager's authority, but has a certificate of another.
    let other = rcgen::generate_simple_self_signed([format!("{}-tunnel", pact.id())]).unwrap();
    let forged =
        json!({"stringData": {"tls.crt": other.cert.pem(), "tls.key": other.signing_key.serialize_pem()}});
    west().patch("Secret", &format!("kueue-system/{}-tunnel", pact.id()), forged);
    let said = || text(&condition(&pact.worker(), "Active")["message"]).to_owned();
    until(said, |said| said.contains("has not opened its tunnel"));
    pact.join(&flags).leave("").unwrap();
}
