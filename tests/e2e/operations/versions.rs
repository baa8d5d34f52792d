//! Manifests in Kueue's `v1beta1` API.

use super::*;

const OLD: &str = "
apiVersion: kueue.x-k8s.io/v1beta1
kind: ClusterQueue
metadata: {name: vintage}
spec:
  cohort: vintage
  namespaceSelector: {}
  flavorFungibility: {whenCanBorrow: Borrow}
  resourceGroups:
  - coveredResources: [cpu]
    flavors: [{name: vintage, resources: [{name: cpu, nominalQuota: 1.5}]}]
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: LocalQueue
metadata: {name: vintage, namespace: vintage}
spec: {clusterQueue: vintage}
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: AdmissionCheck
metadata: {name: vintage}
spec: {controllerName: example.org/test, retryDelayMinutes: 15}
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: Workload
metadata: {name: vintage, namespace: vintage}
spec:
  queueName: vintage
  priority: 7
  priorityClassName: vintage
  priorityClassSource: scheduling.k8s.io/priorityclass
  podSets: [{template: {spec: {containers: [{resources: {requests: {cpu: 1}}}]}}}]
";

#[test]
fn v1beta1_manifests_apply_repeatedly_and_read_back() {
    let team = Team::new(&fleet().manager, "vintage");
    let kubectl = |arguments: &str, input: &str| team.cluster.kubectl(arguments, input);
    kubectl("apply -f -", OLD).unwrap();
    team.until_condition("Workload", "vintage", "Admitted", "True/Admitted");
    let spec = team.queue()["spec"].take();
    assert_eq!(spec["cohortName"], json!("vintage"));
    assert_eq!(spec["flavorFungibility"]["whenCanBorrow"], json!("MayStopSearch"));
    assert_eq!(team.get("Workload", "vintage")["spec"]["priorityClassRef"]["kind"], "PriorityClass");

    let old = |path: &str| team.cluster.raw(&format!("/apis/kueue.x-k8s.io/v1beta1/{path}/vintage")).unwrap();
    assert_eq!(old("clusterqueues")["spec"]["cohort"], "vintage");
    assert_eq!(old("namespaces/vintage/workloads")["spec"]["priorityClassRef"]["name"], "vintage");
    let (queues, workload) = OLD.rsplit_once("---").unwrap();
    for apply in ["apply -f -", "apply --server-side --force-conflicts -f -", "apply --server-side -f -"] {
        kubectl(apply, workload).unwrap();
    }
    let patch = |spec: Value| {
        let patch = format!("--type merge -p {}", json!({"spec": spec}));
        kubectl(&format!("patch workloads.v1beta1.kueue.x-k8s.io vintage -n vintage {patch}"), "")
    };
    patch(json!({"priorityClassRef": null})).unwrap();
    let class = team.get("Workload", "vintage")["spec"]["priorityClassRef"]["name"].take();
    assert_eq!(class, "vintage", "as a client that does not know it");
    let renamed = patch(json!({"priorityClassName": "other"}));
    assert_fails(renamed, "spec.priorityClassRef: cannot change while quota is reserved");
    let mixed = workload.replace("v1beta1", "v1beta2").replace("name: vintage", "name: mixed");
    assert_fails(kubectl("apply -f -", &mixed), "use spec.priorityClassRef");
    until_eq(|| old("namespaces/vintage/localqueues")["status"]["flavorUsage"][0]["name"].clone(), "vintage");

    kubectl("apply -f -", &queues.replace("cohort: vintage", "admissionChecks: [vintage]")).unwrap();
    let spec = team.queue()["spec"].take();
    assert_eq!(spec["cohortName"], Value::Null);
    assert_eq!(spec["admissionChecksStrategy"], checked_by("vintage")["admissionChecksStrategy"]);
    assert_eq!(old("clusterqueues")["spec"]["admissionChecks"], json!(["vintage"]));
    kubectl("apply -f -", queues).unwrap();
    assert_eq!(team.queue()["spec"]["admissionChecksStrategy"], Value::Null);
    assert_fails(kubectl("apply -f -", &queues.replace("cohort:", "cohrot:")), "cohrot");
}
