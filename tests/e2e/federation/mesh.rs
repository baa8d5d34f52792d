//! Clusters that are managers and workers at once.

use super::*;

#[test]
fn two_clusters_work_for_each_other_beside_their_own_jobs() {
    let pacts =
        [(east(), west()), (west(), east())].map(|(a, b)| Pact::between(a, b, "mesh").join("--quota cpu=4"));
    for Pact { home, .. } in &pacts {
        home.cluster.create(&object("ClusterQueue", "mesh-own", quota(&[("mesh", 4)])));
        home.cluster.create(&object("LocalQueue", "mesh/own", json!({"clusterQueue": "mesh-own"})));
        home.submit_with("own", 1, labelled("queue-name", "own"));
        home.submit(&format!("from-{}", home.cluster.name), 1);
    }
    for pact @ Pact { home, host, .. } in &pacts {
        pact.until_running(&format!("from-{}", home.cluster.name));
        home.until_running("own", 1);
        let holding = |queue: &Value| queue["status"]["reservingWorkloads"].clone();
        let queues = || {
            [
                home.queue(),
                home.cluster.get("ClusterQueue", "mesh-own"),
                host.cluster.get("ClusterQueue", &pact.id()),
            ]
        };
        until_eq(|| queues().each_ref().map(holding), [1; 3]);
    }
    assert_eq!(pacts.each_ref().map(|it| (it.home.all("Job").len(), it.home.all("Pod").len())), [(3, 2); 2]);
    pacts.iter().for_each(|pact| pact.finish(&format!("from-{}", pact.home.cluster.name)));

    // By default a job enters the queue of the same name, which leads straight back.
    let [there, _] = &pacts;
    there.home.cluster.patch("FleetPolicy", "mesh", json!({"spec": {"clusters": []}}));
    let anywhere = there.try_join("--hide-room --local-queue mesh");
    assert_contains(&anywhere.unwrap(), "is connected");
    there.home.cluster.patch("ClusterQueue", "mesh", json!({"spec": quota(&[("mesh", 4)])}));
    there.home.submit("circular", 1);
    there.home.until_told("circular", "is a fleet queue, and a copy is never forwarded");
    assert_eq!(there.host.job("circular"), Value::Null);
}

#[test]
fn a_manager_is_one_of_its_own_workers() {
    let own = Pact::between(east(), east(), "selfish").join("--quota cpu=3");
    let other = Pact::between(east(), west(), "selfish").join("--quota cpu=1");
    let (home, on) = (&own.home, |pact: &Pact| crate::fleet::on(&pact.name));
    home.submit_with("away", 1, on(&other));
    home.submit_with("here", 1, on(&own));
    let copy = own.until_running("here");
    assert!(copy.starts_with("here-") && other.until_running("away") == "away");
    assert_contains(
        &home.cluster.roadstead("logs here -n selfish").unwrap(),
        &format!("pod selfish/{copy}-"),
    );
    until_eq(
        || {
            [
                home.reserved_cpu(),
                home.cluster.get("ClusterQueue", &own.id())["status"]["reservingWorkloads"].clone(),
            ]
        },
        [json!("2"), json!(1)],
    );
    own.finish("here");
    home.cluster.delete("Job", "selfish/here");
    until_eq(|| home.all("Pod").len(), 0);

    // Neither the ReplicaSet nor the group may take a copy for one of its own pods.
    home.cluster.create(&home.example("Deployment").remove(0));
    until_eq(|| home.get("Deployment", "serve")["status"]["readyReplicas"].clone(), 2);
    assert_eq!(home.all("Pod").len(), 4);
    home.cluster.delete("Deployment", "selfish/serve");
    home.cluster.create_all(home.example("Pod group"));
    ["driver", "worker"].iter().for_each(|pod| drop(home.until_pod(pod, "Running")));
    let is_copy = |pod: &Value| pod["spec"]["nodeName"].is_string();
    home.all("Pod").iter().filter(|pod| is_copy(pod)).for_each(|pod| home.end_pod(pod, 0));
    ["driver", "worker"].iter().for_each(|pod| drop(home.until_pod(pod, "Succeeded")));
    ["driver", "worker"].iter().for_each(|pod| home.cluster.delete("Pod", &home.key(pod)));
    until_eq(|| home.all("Pod").len(), 0);
}

#[test]
fn two_managers_share_a_worker_and_keep_to_their_own() {
    let [first, second] =
        [east(), &fleet().manager].map(|it| Pact::between(it, west(), "shared-site").join("--queues"));
    first.home.submit("train", 1);
    first.until_running("train");
    let pods = first.host.running_pods("train");
    second.home.submit("train", 1);
    second.home.until_told("train", "already has another Job shared-site/train");

    let second = second.join("--queues --rename-copies");
    assert_ne!(second.until_running("train"), "train");
    second.home.cluster.delete("Job", "shared-site/train");
    until_eq(|| first.host.all("Job").len(), 1);
    second.leave("").unwrap();
    assert_eq!(first.host.running_pods("train"), pods);
    first.finish("train");
}
