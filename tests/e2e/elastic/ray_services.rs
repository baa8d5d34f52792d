//! RayServices. The tests act as KubeRay's controller for them, and the sandbox runs their RayClusters.

use super::*;
use crate::fleet::Fleet;

const KIND: &str = "RayService";

impl Team<'_> {
    /// Creates a RayCluster from the service's present spec, and names it in a part of the service's status.
    fn create_serving_cluster(&self, name: &str, part: &str) {
        let is_started = |service: &Value| service["spec"]["rayClusterConfig"]["suspend"] == false;
        let service = until(|| self.get(KIND, "chat"), is_started);
        self.patch(KIND, "chat/status", json!({"status": {part: {"rayClusterName": name}}}));
        let cluster = object("RayCluster", &self.key(name), service["spec"]["rayClusterConfig"].clone());
        self.cluster.create(&with(cluster, owned_by(&service)));
    }
}

/// Upgrades a service that is submitted to `home`, which has quota for only one of its clusters, and runs in `site`.
fn upgrade(home: &Team, site: &Team) {
    let service = home.example(KIND).remove(0);
    home.cluster.create(&service);
    site.create_serving_cluster("old", "activeServiceStatus");
    let worker = site.until_running("old", 3).into_iter().find(|pod| pod.name().contains("worker")).unwrap();

    let upgraded = service.to_string().replace("ray:1", "ray:2");
    home.patch(KIND, "chat", upgraded.parse().unwrap());
    until_contains(|| site.get(KIND, "chat")["spec"].to_string(), "ray:2");
    site.create_serving_cluster("new", "pendingServiceStatus");
    home.until_slices("chat", &[2, 4]);
    until_eq(|| site.all("Pod").len(), 6);
    site.delete("Pod", worker.name());
    until_eq(|| site.get("Pod", worker.name()), Value::Null);
    let old_pods = uids(&site.until_running("old", 3));
    assert!(site.running_pods("new").is_empty());

    home.edit_queue(quota(&[(home.name, 6)]));
    site.until_running("new", 3);
    assert_eq!(uids(&site.running_pods("old")), old_pods);
    until_eq(|| home.reserved_cpu(), "6");

    let status = json!({"activeServiceStatus": {"rayClusterName": "new"}, "pendingServiceStatus": null});
    site.patch(KIND, "chat/status", json!({"status": status}));
    site.delete("RayCluster", "old");
    until_eq(|| [home.reserved_cpu(), site.reserved_cpu()], ["3", "3"]);
    until_eq(|| home.get(KIND, "chat")["status"]["activeServiceStatus"]["rayClusterName"].take(), "new");

    home.cluster.roadstead(&format!("hold --drain -n {} rayservice/chat", home.name)).unwrap();
    until_eq(|| (site.all("Pod").len(), home.reserved_cpu()), (0, json!("0")));
}

#[test]
fn both_clusters_of_an_upgrade_are_charged() {
    let team = Team::with_kinds("serves", 4);
    upgrade(&team, &team);
}

#[test]
fn an_upgrade_reaches_the_worker_and_is_charged_at_home() {
    fleet_with_kinds();
    let Fleet { home, workers: [worker, _], .. } = &Fleet::new("serves-far", 4, [Some(20), None]);
    upgrade(home, worker);
}
