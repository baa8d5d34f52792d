//! Spreading a Deployment's replicas over two workers.

use super::*;

#[test]
fn a_deployment_is_spread_by_weight_and_scaled_without_moving_a_pod() {
    let shares = json!([{"name": "worker-1", "weight": 2, "max": 5}, {"name": "worker-2", "weight": 1}]);
    let fleet = Fleet::with_policy("spread", 20, [20; 2], json!({"replicas": [{"clusters": shares}]}));
    let home = &fleet.home;
    let running = || {
        fleet.workers.each_ref().map(|worker| {
            let pods = worker.all("Pod").into_iter().filter(|pod| pod["status"]["phase"] == "Running");
            pods.map(|pod| text(&pod["metadata"]["uid"]).to_owned()).collect::<Vec<_>>()
        })
    };
    let scale = |replicas: usize, expected: [usize; 2]| {
        home.cluster.patch("Deployment", "spread/serve", json!({"spec": {"replicas": replicas}}));
        until_eq(|| home.get("Deployment", "serve")["status"]["readyReplicas"].clone(), replicas);
        let has_cost = |pod: &Value| {
            pod["metadata"]["annotations"]["controller.kubernetes.io/pod-deletion-cost"].is_string()
        };
        until_eq(|| home.all("Pod").iter().filter(|pod| has_cost(pod)).count(), replicas);
        until(running, |pods| pods.each_ref().map(Vec::len) == expected).concat()
    };
    home.cluster.create(&home.example("Deployment").remove(0));
    let few = scale(3, [2, 1]);
    let many = scale(10, [5, 5]);
    assert!(few.iter().all(|pod| many.contains(pod)));
    assert!(scale(6, [4, 2]).iter().all(|pod| many.contains(pod)));
    assert!(home.all("Pod").iter().all(|pod| pod["spec"]["nodeName"].is_null()));

    home.cluster.kubectl_ok("rollout restart deployment serve -n spread");
    let is_renewed = |pods: &[Vec<String>; 2]| pods.concat().iter().all(|pod| !many.contains(pod));
    until(running, |pods| is_renewed(pods) && pods.each_ref().map(Vec::len) == [4, 2]);
}
