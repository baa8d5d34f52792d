//! Topology-aware scheduling and provisioning, with the real scheduler. Each test adds nodes for its pods only.

mod autoscaler;
mod topology;

use crate::support::*;

const RACK: &str = "example.org/rack";
const HOSTNAME: &str = "kubernetes.io/hostname";
const POOL: &str = "example.org/pool";
const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";

/// Returns a patch that puts these annotations on a Job's pods, and makes the Job indexed so that they have ranks.
fn indexed_with(annotations: Value) -> Value {
    json!({"spec": {"completionMode": "Indexed", "template": {"metadata": {"annotations": annotations}}}})
}

fn in_one_rack() -> Value {
    indexed_with(json!({REQUIRED: RACK}))
}

impl Team<'_> {
    /// Creates a Topology with these levels, and restricts the team's flavor to the team's own nodes.
    fn with_own_nodes(self, levels: &[&str]) -> Self {
        let levels = Value::from_iter(levels.iter().map(|level| json!({"nodeLabel": level})));
        self.cluster.add("Topology", self.name, json!({"levels": levels}));
        let spec = json!({"nodeLabels": {POOL: self.name}, "tolerations": [self.toleration()], "topologyName": self.name});
        self.edit_flavor(spec);
        self
    }

    fn toleration(&self) -> Value {
        json!({"key": POOL, "value": self.name})
    }

    /// Creates a node for each word in `names`. The first letter of a name is the node's rack.
    fn add_nodes(&self, names: &str, cpu: u32) {
        for name in names.split(' ') {
            let (host, allocatable) = (self.host(name), json!({"cpu": cpu, "memory": "99Gi", "pods": 110}));
            let taint = with(self.toleration(), json!({"effect": "NoSchedule"}));
            let rest = json!({
                "metadata": {"labels": {POOL: self.name, RACK: name[..1], HOSTNAME: host}},
                "status": {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]},
            });
            self.cluster.create(&with(object("Node", &host, json!({"taints": [taint]})), rest));
        }
    }

    fn host(&self, node: &str) -> String {
        format!("{}-{node}", self.name)
    }

    fn node_of(&self, pod: &Value) -> String {
        text(&pod["spec"]["nodeName"]).replace(&self.host(""), "")
    }

    /// Waits until the job's pods run on these nodes, in the order of their ranks.
    #[track_caller]
    fn until_on(&self, job: &str, nodes: &str) -> Vec<Value> {
        let ranked = || {
            let mut pods = self.running_pods(job);
            pods.sort_by_key(|pod| {
                text(&pod["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"]).to_owned()
            });
            pods
        };
        until_eq(|| Vec::from_iter(ranked().iter().map(|pod| self.node_of(pod))).join(" "), nodes);
        ranked()
    }

    fn assignment(&self, job: &str) -> Value {
        self.workload(job)["status"]["admission"]["podSetAssignments"][0].take()
    }
}
