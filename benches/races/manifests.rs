//! The objects that the races create. None is of a kind that only Roadstead has.

use serde_json::{Value, json};

use crate::cluster::Cluster;

pub const FLEET: &str = "fleet";

pub fn with(mut object: Value, changes: Value) -> Value {
    json_patch::merge(&mut object, &changes);
    object
}

pub fn object(kind: &str, namespace: Option<&str>, name: &str) -> Value {
    let version = match kind {
        "Namespace" | "Node" | "Pod" | "Secret" => "v1",
        "Job" => "batch/v1",
        _ => "kueue.x-k8s.io/v1beta2",
    };
    with(
        json!({}),
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}}),
    )
}

pub fn global(kind: &str, name: &str, spec: Value) -> Value {
    with(object(kind, None, name), json!({"spec": spec}))
}

/// A race's queues. Their namespace and flavor are named after the race.
#[derive(Clone, Copy)]
pub struct Queues<'a> {
    pub race: &'a str,
    pub count: usize,
    /// How many jobs each queue has quota for.
    pub capacity: usize,
}

impl Queues<'_> {
    fn name(&self, job: usize) -> String {
        format!("{}-{}", self.race, job % self.count)
    }

    pub fn cluster_queues(&self, spec: Value) -> impl Iterator<Item = Value> {
        (0..self.count).map(move |index| global("ClusterQueue", &self.name(index), spec.clone()))
    }

    pub async fn create(&self, cluster: &Cluster, more: Value) -> anyhow::Result<()> {
        let quotas = json!([{"name": "cpu", "nominalQuota": self.capacity}, {"name": "memory", "nominalQuota": format!("{}Gi", self.capacity)}]);
        let group = json!({"coveredResources": ["cpu", "memory"], "flavors": [{"name": self.race, "resources": quotas}]});
        let spec = with(json!({"namespaceSelector": {}, "resourceGroups": [group]}), more);
        let local = (0..self.count).map(|index| self.name(index));
        let local = local.map(|name| {
            with(object("LocalQueue", Some(self.race), &name), json!({"spec": {"clusterQueue": name}}))
        });
        cluster
            .create([object("Namespace", None, self.race), object("ResourceFlavor", None, self.race)])
            .await?;
        cluster.create(self.cluster_queues(spec).chain(local)).await
    }

    pub fn job(&self, index: usize) -> Value {
        let labels = json!({"kueue.x-k8s.io/queue-name": self.name(index)});
        let job = object("Job", Some(self.race), &format!("job-{index}"));
        with(job, json!({"metadata": {"labels": labels}, "spec": {"suspend": true, "template": template()}}))
    }

    pub fn workload(&self, index: usize) -> Value {
        let pod_sets = json!([{"name": "main", "count": 1, "template": template()}]);
        let spec = json!({"queueName": self.name(index), "priority": 0, "podSets": pod_sets});
        with(object("Workload", Some(self.race), &format!("workload-{index}")), json!({"spec": spec}))
    }
}

/// Returns a pod template that no scheduler binds, so that starting a job costs the sandbox little.
fn template() -> Value {
    let container = json!({"name": "main", "image": "example.org/train:1", "resources": {"requests": {"cpu": "1", "memory": "1Gi"}}});
    json!({"spec": {"restartPolicy": "Never", "schedulerName": "none", "containers": [container]}})
}

/// Returns the objects that connect a manager to its workers.
pub fn fleet(workers: &[Cluster]) -> impl Iterator<Item = Value> {
    let registration = |Cluster { name, kubeconfig, .. }: &Cluster| {
        let source = json!({"kubeConfig": {"locationType": "Secret", "location": name}});
        [
            with(
                object("Secret", Some("kueue-system"), name),
                json!({"stringData": {"kubeconfig": kubeconfig}}),
            ),
            global("MultiKueueCluster", name, json!({"clusterSource": source})),
        ]
    };
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": FLEET});
    workers.iter().flat_map(registration).chain([
        global(
            "MultiKueueConfig",
            FLEET,
            json!({"clusters": Vec::from_iter(workers.iter().map(|it| &it.name))}),
        ),
        global(
            "AdmissionCheck",
            FLEET,
            json!({"controllerName": "kueue.x-k8s.io/multikueue", "parameters": parameters}),
        ),
    ])
}
