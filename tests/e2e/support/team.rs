//! One test's corner of a cluster: a namespace, and a flavor, ClusterQueue and LocalQueue of the same name.

use super::*;

pub struct Team<'a> {
    pub cluster: &'a Cluster,
    pub name: &'static str,
}

impl Team<'static> {
    /// On the shared manager, with a queue of `cpu` that runs its jobs there.
    pub fn local(name: &'static str, cpu: u32) -> Self {
        Self::new(&fleet().manager, name).with_queue(cpu, json!({}))
    }
}

impl<'a> Team<'a> {
    /// It has no queue yet.
    pub fn new(cluster: &'a Cluster, name: &'static str) -> Self {
        cluster.create(&object("Namespace", name, Value::Null));
        cluster.create(&object("ResourceFlavor", name, Value::Null));
        until(|| cluster.get("ServiceAccount", &format!("{name}/default")), Value::is_object);
        Self { cluster, name }
    }

    pub fn with_queue(self, cpu: u32, settings: Value) -> Self {
        self.cluster.create(&object("ClusterQueue", self.name, with(quota(&[(self.name, cpu)]), settings)));
        self.cluster.create(&object("LocalQueue", &self.key(self.name), json!({"clusterQueue": self.name})));
        self
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    /// The access of someone who has these ClusterRoles in the team's namespace.
    pub fn tenant(&self, roles: &[&str]) -> Cluster {
        let tenant = self.cluster.tenant(self.name, "tenant", roles);
        until(|| tenant.kubectl("get jobs", ""), Result::is_ok).unwrap();
        tenant
    }

    pub fn queue(&self) -> Value {
        self.cluster.get("ClusterQueue", self.name)
    }

    pub fn edit_queue(&self, spec: Value) {
        self.cluster.patch("ClusterQueue", self.name, json!({"spec": spec}));
    }

    pub fn submit(&self, name: &str, pods: u32) -> Value {
        self.submit_with(name, pods, json!({}))
    }

    pub fn submit_with(&self, name: &str, pods: u32, changes: Value) -> Value {
        self.cluster.create(&with(job(&self.key(name), self.name, pods), changes))
    }

    /// Makes a WorkloadPriorityClass of the team's name, and returns the change that puts a job in it.
    pub fn class(&self, value: i32) -> Value {
        self.cluster
            .create(&with(object("WorkloadPriorityClass", self.name, Value::Null), json!({"value": value})));
        labelled("priority-class", self.name)
    }

    /// The CPU that the ClusterQueue's workloads hold.
    pub fn reserved_cpu(&self) -> Value {
        self.queue()["status"]["flavorsReservation"][0]["resources"][0]["total"].clone()
    }

    pub fn evictions(&self, job: &str) -> Value {
        self.workload(job)["status"]["schedulingStats"]["evictions"].clone()
    }

    /// Submits a Job that no controller looks after, and has it report a pod, so that it stops when the test
    /// says so.
    pub fn run_by_hand(&self, name: &str, pods: u32) {
        self.submit_with(name, pods, json!({"spec": {"managedBy": "example.org/test"}}));
        until_eq(|| self.job(name)["spec"]["suspend"].clone(), false);
        self.report(name, json!({"active": pods}));
    }

    pub fn report(&self, job: &str, status: Value) {
        self.cluster.patch("Job", &self.key(&format!("{job}/status")), json!({"status": status}));
    }

    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.cluster.get(kind, &self.key(name))
    }

    pub fn job(&self, name: &str) -> Value {
        self.get("Job", name)
    }

    /// The manifest of a queued pod that runs until it is told to end.
    pub fn pod(&self, name: &str, cpu: u32) -> Value {
        let container =
            json!({"name": "main", "image": "example.org/train:1", "resources": {"requests": {"cpu": cpu}}});
        let metadata = json!({"labels": {QUEUE_NAME: self.name}, "annotations": {RUN_SECONDS: "9999"}});
        let spec = json!({"restartPolicy": "Never", "containers": [container]});
        with(object("Pod", &self.key(name), spec), json!({"metadata": metadata}))
    }

    #[track_caller]
    pub fn until_pod(&self, name: &str, phase: &str) -> Value {
        until(|| self.get("Pod", name), |pod| pod["status"]["phase"] == phase)
    }

    pub fn all(&self, kind: &str) -> Vec<Value> {
        self.cluster.list(kind, self.name)
    }

    fn owned_by(&self, kind: &str, job: &str) -> impl Iterator<Item = Value> {
        self.all(kind).into_iter().filter(move |each| each["metadata"]["ownerReferences"][0]["name"] == job)
    }

    /// Null if the job has none.
    pub fn workload(&self, job: &str) -> Value {
        self.owned_by("Workload", job).next().unwrap_or_default()
    }

    pub fn workload_key(&self, job: &str) -> String {
        self.key(text(&until(|| self.workload(job), Value::is_object)["metadata"]["name"]))
    }

    pub fn set_active(&self, job: &str, active: bool) {
        self.cluster.patch("Workload", &self.workload_key(job), json!({"spec": {"active": active}}));
    }

    /// Waits until a condition of the job's Workload is `Status/Reason`, and returns its message.
    #[track_caller]
    pub fn until_workload(&self, job: &str, type_: &str, wanted: &str) -> String {
        let workload = until(|| self.workload(job), |workload| state(workload, type_) == wanted);
        text(&condition(&workload, type_)["message"]).into()
    }

    /// Waits until the job is told why it waits, checks that it is held, and returns the message.
    #[track_caller]
    pub fn until_waiting(&self, job: &str, reason: &str) -> String {
        let message = self.until_workload(job, "QuotaReserved", &format!("False/{reason}"));
        assert_eq!(self.job(job)["spec"]["suspend"], true);
        message
    }

    /// Waits until the reason for which a job waits includes this.
    #[track_caller]
    pub fn until_told(&self, job: &str, part: &str) {
        let message = || text(&condition(&self.workload(job), "QuotaReserved")["message"]).to_owned();
        until(message, |message| message.contains(part));
    }

    /// Makes it seem that all the conditions of a job's Workload came about long ago.
    pub fn backdate(&self, job: &str) {
        self.backdate_to(job, "2020-01-01T00:00:00Z".parse().unwrap());
    }

    pub fn backdate_to(&self, job: &str, time: jiff::Timestamp) {
        let mut conditions = self.workload(job)["status"]["conditions"].as_array().unwrap().clone();
        conditions.iter_mut().for_each(|each| each["lastTransitionTime"] = json!(time));
        let status = format!("{}/status", self.workload_key(job));
        self.cluster.patch("Workload", &status, json!({"status": {"conditions": conditions}}));
    }

    pub fn running_pods(&self, job: &str) -> Vec<Value> {
        let running = |pod: &Value| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        };
        self.owned_by("Pod", job).filter(running).collect()
    }

    #[track_caller]
    pub fn until_running(&self, job: &str, pods: usize) -> Vec<Value> {
        until(|| self.running_pods(job), |running| running.len() == pods)
    }

    pub fn end_pods(&self, job: &str, exit_code: u8) {
        self.running_pods(job).iter().for_each(|pod| self.end_pod(pod, exit_code));
    }

    pub fn end_pod(&self, pod: &Value, exit_code: u8) {
        let annotations = json!({RUN_SECONDS: "0", "roadstead.dev/exit-code": exit_code.to_string()});
        let key = self.key(text(&pod["metadata"]["name"]));
        // When one pod of a Job fails, the Job controller may delete the next before we come to it.
        let _ = self.cluster.try_patch("Pod", &key, json!({"metadata": {"annotations": annotations}}));
    }

    /// The RayCluster of a RayJob's present run, or null if it has none.
    pub fn ray_cluster_of(&self, ray_job: &str) -> Value {
        let status = &self.get("RayJob", ray_job)["status"];
        status["rayClusterName"].as_str().map(|name| self.get("RayCluster", name)).unwrap_or_default()
    }

    /// Has a RayJob's entrypoint exit, once its head runs. The head and the workers run on.
    #[track_caller]
    pub fn end_ray_job(&self, ray_job: &str, exit_code: u8) {
        let head = || {
            let pods = self.running_pods(text(&self.ray_cluster_of(ray_job)["metadata"]["name"]));
            pods.into_iter().find(|pod| pod["metadata"]["labels"]["ray.io/node-type"] == "head")
        };
        self.end_pod(&until(head, Option::is_some).unwrap(), exit_code);
    }

    /// Waits for an event on a job, and returns its message.
    #[track_caller]
    pub fn until_event(&self, job: &str, reason: &str) -> String {
        let about = |event: &Value| {
            event["involvedObject"]["kind"] != "Workload" && event["involvedObject"]["name"] == job
        };
        let find = || self.all("Event").into_iter().find(|event| about(event) && event["reason"] == reason);
        text(&until(find, Option::is_some).unwrap()["message"]).into()
    }

    /// Has the API server refuse changes to the statuses of this team's Workloads unless `allowed` holds.
    pub fn guard_statuses(&self, allowed: &str) {
        self.guard("workloads/status", allowed);
    }

    /// The same for any resource. A Workload named `canary` shows when that is in force.
    pub fn guard(&self, resource: &str, allowed: &str) {
        let rule = json!({
            "apiGroups": ["*"],
            "apiVersions": ["*"],
            "operations": ["UPDATE"],
            "resources": [resource],
        });
        let canary =
            with(rule.clone(), json!({"resources": ["workloads/status"], "resourceNames": ["canary"]}));
        let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": self.name}});
        let validation = json!({
            "expression": format!("object.metadata.name != 'canary' && ({allowed})"),
            "message": "not today",
        });
        let policy = json!({
            "matchConstraints": {"resourceRules": [rule, canary], "namespaceSelector": selector},
            "validations": [validation],
        });
        self.cluster.create(&object("ValidatingAdmissionPolicy", self.name, policy));
        self.cluster.create(&object(
            "ValidatingAdmissionPolicyBinding",
            self.name,
            json!({"policyName": self.name, "validationActions": ["Deny"]}),
        ));
        self.cluster.create(&object("Workload", &self.key("canary"), json!({"podSets": [{"template": {}}]})));
        let canary = self.key("canary/status");
        until_eq(|| self.cluster.try_patch("Workload", &canary, json!({"status": {}})).is_err(), true);
    }

    /// Has the API server refuse to create this team's Jobs if they have the label `refused`.
    pub fn refuse_marked_jobs(&self) {
        let rule = json!({"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["jobs"]});
        let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": self.name}});
        let validation =
            json!({"expression": "!('refused' in object.metadata.labels)", "message": "not this image"});
        let constraints = json!({"resourceRules": [rule], "namespaceSelector": selector});
        let binding = json!({"policyName": self.name, "validationActions": ["Deny"]});
        self.cluster.create_all([
            object(
                "ValidatingAdmissionPolicy",
                self.name,
                json!({"matchConstraints": constraints, "validations": [validation]}),
            ),
            object("ValidatingAdmissionPolicyBinding", self.name, binding),
        ]);
        let probe =
            with(job(&self.key("probe"), self.name, 1), json!({"metadata": {"labels": {"refused": ""}}}));
        until_eq(|| self.cluster.try_create_with(&probe, "?dryRun=All").is_err(), true);
    }

    /// The manifest of a pod with 1 CPU, of the group named `group`.
    pub fn group_pod(&self, name: &str, size: u32) -> Value {
        let size =
            json!({"metadata": {"annotations": {"kueue.x-k8s.io/pod-group-total-count": size.to_string()}}});
        with(with(self.pod(name, 1), labelled("pod-group-name", "group")), size)
    }

    pub fn lift_guard(&self) {
        self.cluster.delete("ValidatingAdmissionPolicyBinding", self.name);
    }
}

/// A test that fails shows what its jobs were told.
impl Drop for Team<'_> {
    fn drop(&mut self) {
        for event in std::thread::panicking().then(|| self.all("Event")).into_iter().flatten() {
            let said = ["/lastTimestamp", "/involvedObject/name", "/reason", "/message"];
            let said = said.map(|field| event.pointer(field).map(text).unwrap_or_default());
            eprintln!("{}/{}: {}", self.cluster.name, self.name, said.join(" "));
        }
    }
}
