//! Kubeconfig support. kubectl and Roadstead get the same kubeconfig, and both must connect by the same route.

use super::*;

/// Returns a cluster's kubeconfig, with `changes` merged into its `cluster` and its `user`.
fn edited(cluster: &Cluster, changes: Value) -> String {
    let mut config: Value = cluster.read_kubeconfig().parse().unwrap();
    for part in ["cluster", "user"].into_iter().filter(|part| changes[part].is_object()) {
        json_patch::merge(&mut config[format!("{part}s")][0][part], &changes[part]);
    }
    config.to_string()
}

/// Runs kubectl and then `roadstead`, and calls `check` after each.
fn with_both(
    cluster: &Cluster,
    folder: &Path,
    kubeconfig: &str,
    environment: &[(&str, &str)],
    check: impl Fn(),
) {
    std::fs::write(folder.join("kubeconfig"), kubeconfig).unwrap();
    let list = std::env::join_paths(["absent", "kubeconfig"].map(|name| folder.join(name))).unwrap();
    for (program, arguments) in
        [(&*cluster.kubectl, "get --raw /api/v1/nodes"), (Path::new(ROADSTEAD), "queues")]
    {
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).env_clear().env("HOME", folder).env("KUBECONFIG", &list);
        let outcome = printed(command.envs(environment.iter().copied()), "").map(drop);
        assert_eq!(outcome, Ok(()), "{} with {environment:?} and {kubeconfig}", program.display());
        check();
    }
}

#[test]
fn a_proxy_is_used_when_kubectl_uses_it() {
    let (cluster, folder) = (&fleet().manager, tempfile::tempdir().unwrap());
    let proxy = Proxy::to(cluster);
    let [http, socks, with_password] =
        ["http://", "socks5://", "http://ann:secret@"].map(|it| format!("{it}{}", proxy.address));
    // 0.0.0.0 reaches this machine, but clients do not treat it as loopback, for which they would skip the proxy.
    let far =
        json!({"server": cluster.server.replace("127.0.0.1", "0.0.0.0"), "tls-server-name": "localhost"});
    for (settings, environment, expected) in [
        (json!({"proxy-url": http}), &[("NO_PROXY", "*")][..], "CONNECT 127.0.0.1"),
        (json!({"proxy-url": with_password}), &[], "Basic YW5uOnNlY3JldA=="),
        (json!({"proxy-url": socks}), &[], "SOCKS"),
        (far.clone(), &[("HTTPS_PROXY", &*http)], "CONNECT 0.0.0.0"),
        (far.clone(), &[("https_proxy", &*proxy.address)], "CONNECT 0.0.0.0"),
        (far.clone(), &[("HTTPS_PROXY", &*http), ("NO_PROXY", "*")], ""),
        (far.clone(), &[("HTTPS_PROXY", &*http), ("NO_PROXY", &far["server"].as_str().unwrap()[8..])], ""),
        (far.clone(), &[("HTTPS_PROXY", &*http), ("NO_PROXY", "0.0.0.0:1")], "CONNECT 0.0.0.0"),
        (far.clone(), &[("HTTPS_PROXY", &*http), ("NO_PROXY", "example.org,0.0.0.0/8")], ""),
        (json!({}), &[("HTTPS_PROXY", &*http)], ""),
    ] {
        with_both(
            cluster,
            folder.path(),
            &edited(cluster, json!({"cluster": settings})),
            environment,
            || {
                let request = proxy.take_request();
                assert!(
                    request.contains(expected) && request.is_empty() == expected.is_empty(),
                    "{settings}: {request}"
                );
            },
        );
    }
}

#[test]
fn a_worker_is_reached_through_the_proxy_that_its_kubeconfig_names() {
    let (manager, far) = (&fleet().manager, &fleet().workers[0]);
    let proxy = Proxy::to(far);
    let through = json!({"server": "https://worker.invalid", "tls-server-name": "localhost", "proxy-url": format!("http://{}", proxy.address)});
    manager.create_all(worker("proxied", &edited(far, json!({"cluster": through}))));
    manager.until_condition("MultiKueueCluster", "proxied", "Active", "True/Active");
    assert_contains(&proxy.take_request(), "CONNECT worker.invalid:443");
    manager.delete("MultiKueueCluster", "proxied");
}

#[test]
fn every_sort_of_credential_is_taken() {
    let (first, folder) = (&fleet().manager, tempfile::tempdir().unwrap());
    // Without extensions, OpenSSL before 3.2 makes a certificate of X.509 version 1.
    let certificates = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -keyout ca.key -out ca.crt
        openssl req -new -newkey rsa:2048 -nodes -subj /O=system:masters/CN=ann -keyout ann.key -out ann.csr
        openssl x509 -req -in ann.csr -CA ca.crt -CAkey ca.key -set_serial 1 -out ann.crt";
    printed(Command::new("sh").args(["-ec", certificates]).current_dir(&folder), "").unwrap();
    let server =
        ApiServer::with(first, vec![format!("--client-ca-file={}", folder.path().join("ca.crt").display())]);
    let cluster = &server.cluster;
    until_ok(|| cluster.roadstead("queues"));

    std::fs::write(folder.path().join("token"), format!("{}\n", cluster.token)).unwrap();
    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": cluster.token}});
    let plugin = json!({"apiVersion": version, "command": "/bin/echo", "args": [credential.to_string()], "interactiveMode": "Never"});
    for changes in [
        json!({"user": {"token": null, "client-certificate": "ann.crt", "client-key": "ann.key"}}),
        json!({"user": {"token": null, "tokenFile": "token"}}),
        json!({"user": {"token": null, "exec": plugin}}),
        json!({"user": {"as": "ann", "as-groups": ["system:masters"]}}),
        json!({"cluster": {"certificate-authority-data": null, "insecure-skip-tls-verify": true}}),
    ] {
        with_both(cluster, folder.path(), &edited(cluster, changes), &[], || ());
    }
}

#[test]
fn an_error_names_the_part_of_the_kubeconfig_that_fails_and_shows_no_secret() {
    let cluster = &fleet().manager;
    let plugin = |command: &str, script: &str| {
        let exec = json!({
            "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "installHint": "Ask for it.",
            "command": command, "args": ["-c", script], "env": [{"name": "PASSWORD", "value": "hunter2"}],
        });
        json!({"user": {"token": null, "exec": exec}})
    };
    // A port that is bound and not listened on refuses every connection.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let proxy = closed.local_addr().unwrap();
    for (changes, expected) in [
        (plugin("/bin/sh", "echo $PASSWORD; exit 3"), "plug-in failed with exit status: 3"),
        (plugin("/bin/sh", "echo \"status: {token: $PASSWORD\""), "plug-in gave no credentials"),
        (plugin("/absent", ""), r#"Try running "/absent" yourself. Ask for it."#),
        (json!({"user": {"token": null, "tokenFile": "/absent"}}), "its tokenFile /absent cannot be read"),
        (
            json!({"cluster": {"proxy-url": format!("http://ann:hunter2@{proxy}")}}),
            &format!("through the proxy http://{proxy}"),
        ),
        (
            json!({"cluster": {"proxy-url": format!("socks5://ann:hunter2@{proxy}")}}),
            &format!("through the proxy socks5://{proxy}"),
        ),
        (json!({"cluster": {"tls-server-name": "other.invalid"}}), "cannot be trusted"),
    ] {
        let error =
            offline("queues --kubeconfig k", &[("k", edited(cluster, changes).as_bytes())]).unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{expected}: {error}");
    }
}

#[test]
fn a_server_with_no_scheme_is_called_over_tls() {
    let cluster = &fleet().manager;
    let bare = edited(cluster, json!({"cluster": {"server": cluster.server.trim_start_matches("https://")}}));
    assert_eq!(offline("queues --kubeconfig k", &[("k", bare.as_bytes())]).map(drop), Ok(()));
}
