//! Clusters that are managers and workers at once.

use super::*;

#[test]
fn two_clusters_work_for_each_other_beside_their_own_jobs() {
    let pairs = [(east(), west()), (west(), east())]
        .map(|(a, b)| JoinedPair::between(a, b, "mesh").join("--quota cpu=4"));
    for JoinedPair { home, .. } in &pairs {
        home.cluster.add("ClusterQueue", "mesh-own", quota(&[("mesh", 4)]));
        home.cluster.create(&local_queue("mesh/own", "mesh-own"));
        home.submit_with("own", 1, labelled("queue-name", "own"));
        home.submit(&format!("from-{}", home.cluster.name), 1);
    }
    for pair @ JoinedPair { home, remote, .. } in &pairs {
        pair.until_running(&format!("from-{}", home.cluster.name));
        home.until_running("own", 1);
        let reserving = |queue: &Value| queue["status"]["reservingWorkloads"].clone();
        let queues = || {
            [
                home.queue(),
                home.cluster.get("ClusterQueue", "mesh-own"),
                remote.cluster.get("ClusterQueue", &pair.id()),
            ]
        };
        until_eq(|| queues().each_ref().map(reserving), [1; 3]);
    }
    assert_eq!(pairs.each_ref().map(|it| (it.home.all("Job").len(), it.home.all("Pod").len())), [(3, 2); 2]);
    pairs.iter().for_each(|pair| pair.finish(&format!("from-{}", pair.home.cluster.name)));

    // By default a copy enters the LocalQueue of the same name, which here would send it straight back.
    let [there, _] = &pairs;
    there.home.cluster.patch("FleetPolicy", "mesh", json!({"spec": {"clusters": []}}));
    let anywhere = there.try_join("--hide-room --local-queue mesh");
    assert_contains(&anywhere.unwrap(), "is connected");
    // A later join without the flag keeps the worker's rule.
    there.try_join("--timeout 90s").unwrap();
    let policy = there.remote.cluster.get("ValidatingAdmissionPolicy", &there.id());
    assert_contains(&policy["spec"]["validations"].to_string(), "must send its jobs to LocalQueue mesh");
    there.home.cluster.patch("ClusterQueue", "mesh", json!({"spec": quota(&[("mesh", 4)])}));
    there.home.submit("circular", 1);
    there.home.until_message("circular", "is a fleet queue, and a copy is never forwarded");
    assert_eq!(there.remote.job("circular"), Value::Null);
}

#[test]
fn a_manager_is_one_of_its_own_workers() {
    let own = JoinedPair::between(east(), east(), "selfish").join("--quota cpu=3");
    let other = JoinedPair::between(east(), west(), "selfish").join("--quota cpu=1");
    let (home, on) = (&own.home, |pair: &JoinedPair| crate::fleet::on(&pair.name));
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
    ["driver", "worker"].iter().for_each(|pod| home.delete("Pod", pod));
    until_eq(|| home.all("Pod").len(), 0);
}

#[test]
fn two_managers_share_a_worker_and_leave_each_others_jobs_alone() {
    let [first, second] =
        [east(), &fleet().manager].map(|it| JoinedPair::between(it, west(), "shared-site").join("--queues"));
    first.home.submit("train", 1);
    first.until_running("train");
    let pods = first.remote.running_pods("train");
    second.home.submit("train", 1);
    second.home.until_message("train", "already has another Job shared-site/train");

    let second = second.join("--queues --rename-copies");
    assert_ne!(second.until_running("train"), "train");
    second.home.cluster.delete("Job", "shared-site/train");
    until_eq(|| first.remote.all("Job").len(), 1);
    until_ok(|| second.leave(""));
    assert_eq!(first.remote.running_pods("train"), pods);
    first.finish("train");
}
