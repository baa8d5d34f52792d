//! The aggregated APIs, as their clients see them.

use super::*;

#[test]
fn kueues_pending_workloads_are_listed_in_order_and_in_pages() {
    let team = Team::local("pending", 0);
    team.cluster.create(&local_queue("pending/other", "pending"));
    for (name, changes) in
        [("a", json!({})), ("b", labelled("queue-name", "other")), ("c", json!({})), ("d", team.class(5))]
    {
        team.submit_with(name, 1, changes);
        team.until_waiting(name, "ExceedsMaxQuota");
    }
    let get = |version, path| team.cluster.raw(&format!("/apis/visibility.kueue.x-k8s.io/{version}/{path}"));
    let listed = |path| {
        let item = |it: &Value| {
            let job = text(&it["metadata"]["ownerReferences"][0]["name"]);
            format!("{job}{}{}", it["positionInClusterQueue"], it["positionInLocalQueue"])
        };
        get("v1beta2", path).unwrap()["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(item)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(listed("clusterqueues/pending/pendingworkloads"), "d00 a11 b20 c32");
    assert_eq!(listed("clusterqueues/pending/pendingworkloads?offset=2&limit=1"), "b20");
    assert_eq!(listed("clusterqueues/pending/pendingworkloads?offset=-1&limit=-1"), "");
    assert_eq!(listed("namespaces/pending/localqueues/pending/pendingworkloads?offset=1"), "a11 c32");

    let old = get("v1beta1", "namespaces/pending/localqueues/pending/pendingworkloads?limit=1").unwrap();
    assert_eq!(old["kind"], "PendingWorkloadsSummary");
    assert_eq!(old["items"][0]["priority"], json!(5));
    assert_eq!(old["items"][0]["localQueueName"], json!("pending"));
    assert_fails(get("v1beta2", "clusterqueues/absent/pendingworkloads"), r#""absent" not found"#);
    assert_fails(get("v1beta2", "clusterqueues/pending/pendingworkloads?limit=x"), "limit");
}

#[test]
fn kubectl_lists_queued_jobs_in_pages_and_describes_them() {
    let team = Team::local("paged", 0);
    let jobs = ["a", "b", "c"].map(|name| team.submit(name, 1)).map(|it| team.workload_key(it.name()));
    let names = jobs.map(|key| key.replace("paged/", "queuedjob.visibility.roadstead.dev/") + "\n").concat();
    until_eq(|| team.cluster.kubectl("get queuedjobs -n paged --chunk-size=2 -o name", ""), Ok(names));
    assert_contains(&team.cluster.kubectl_ok("describe queuedjob b -n paged"), "Ask for 0 cpu at most");
}

#[test]
fn the_server_answers_nobody_but_the_front_proxy() {
    let port =
        fleet().manager.get("APIService", "v1alpha1.visibility.roadstead.dev")["spec"]["service"]["port"]
            .clone();
    let address = format!("https://127.0.0.1:{port}/apis/visibility.roadstead.dev/v1alpha1/queuedjobs");
    let claims = [("X-Remote-User", "admin"), ("X-Remote-Group", "system:masters")];
    let with_certificate = |folder: &str, name: &str| {
        let read = |end| std::fs::read(fleet().folder.join(format!("{folder}/{name}.{end}"))).unwrap();
        let chain = [ureq::tls::Certificate::from_pem(&read("crt")).unwrap()];
        let identity = ureq::tls::ClientCert::new_with_certs(
            &chain,
            ureq::tls::PrivateKey::from_pem(&read("key")).unwrap(),
        );
        agent_with(tls().disable_verification(true).client_cert(Some(identity)))
    };
    let ask = |agent: ureq::Agent, claims: &[(&str, &str)]| {
        let request =
            claims.iter().fold(agent.get(&address), |request, (name, value)| request.header(*name, *value));
        request.call().ok().map(|reply| reply.status().as_u16())
    };
    assert_eq!(ask(with_certificate("manager", "proxy"), &claims), Some(200));
    assert_eq!(ask(with_certificate("manager", "proxy"), &[("X-Remote-User", "nobody")]), Some(403));
    assert_eq!(ask(with_certificate("worker-1", "proxy"), &claims), None);
    assert_eq!(ask(agent(), &claims), None);
}
