//! Isolates one test in a shared cluster. A `Team` is a namespace, with a ResourceFlavor, a ClusterQueue and a
//! LocalQueue of the same name. Its methods take the names of objects in that namespace.

use super::*;

pub struct Team<'a> {
    pub cluster: &'a Cluster,
    pub name: &'static str,
}

impl Team<'static> {
    /// Creates a team on the shared manager, with a quota of `cpu`. The team's jobs run on the manager itself.
    pub fn local(name: &'static str, cpu: u32) -> Self {
        Self::new(&fleet().manager, name).with_queue(cpu, json!({}))
    }

    /// Like `local`, after installing every job kind that the manual has an example of.
    pub fn with_kinds(name: &'static str, cpu: u32) -> Self {
        fleet_with_kinds();
        Self::local(name, cpu)
    }
}

impl<'a> Team<'a> {
    /// Creates the namespace and the flavor, but no queues.
    pub fn new(cluster: &'a Cluster, name: &'static str) -> Self {
        cluster.add("Namespace", name, Value::Null);
        cluster.add("ResourceFlavor", name, Value::Null);
        until(|| cluster.get("ServiceAccount", &format!("{name}/default")), Value::is_object);
        Self { cluster, name }
    }

    pub fn with_queue(self, cpu: u32, settings: Value) -> Self {
        self.cluster.add("ClusterQueue", self.name, with(quota(&[(self.name, cpu)]), settings));
        self.cluster.create(&local_queue(&self.key(self.name), self.name));
        self
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    /// Returns a client for a user who has these ClusterRoles in the team's namespace.
    pub fn tenant(&self, roles: &[&str]) -> Cluster {
        let tenant = self.cluster.tenant(self.name, "tenant", roles);
        until_ok(|| tenant.kubectl("get jobs", ""));
        tenant
    }

    pub fn queue(&self) -> Value {
        self.cluster.get("ClusterQueue", self.name)
    }

    pub fn edit_queue(&self, spec: Value) {
        self.cluster.patch("ClusterQueue", self.name, json!({"spec": spec}));
    }

    #[track_caller]
    pub fn edit_flavor(&self, spec: Value) {
        self.cluster.patch("ResourceFlavor", self.name, json!({"spec": spec}));
    }

    pub fn submit(&self, name: &str, pods: u32) -> Value {
        self.submit_with(name, pods, json!({}))
    }

    /// Submits a Job, and waits until all its pods run.
    #[track_caller]
    pub fn run(&self, name: &str, pods: u32) {
        self.run_with(name, pods, json!({}));
    }

    #[track_caller]
    pub fn run_with(&self, name: &str, pods: u32, changes: Value) {
        self.submit_with(name, pods, changes);
        self.until_running(name, pods as usize);
    }

    /// Creates a queued pod with 1 CPU, and waits until it runs.
    #[track_caller]
    pub fn run_pod(&self, name: &str) {
        self.cluster.create(&self.pod(name, 1));
        self.until_pod(name, "Running");
    }

    /// Submits a Job, and waits until the Job is pending for `reason`.
    #[track_caller]
    pub fn submit_pending(&self, name: &str, pods: u32, reason: &str) {
        self.submit(name, pods);
        self.until_waiting(name, reason);
    }

    pub fn submit_with(&self, name: &str, pods: u32, changes: Value) -> Value {
        self.cluster.create(&with(job(&self.key(name), self.name, pods), changes))
    }

    /// Creates a WorkloadPriorityClass named after the team, and returns the patch that puts a job in that class.
    pub fn class(&self, value: i32) -> Value {
        self.cluster.create(&object_with("WorkloadPriorityClass", self.name, json!({"value": value})));
        labelled("priority-class", self.name)
    }

    /// Returns the CPU that the ClusterQueue's Workloads have reserved.
    pub fn reserved_cpu(&self) -> Value {
        self.queue()["status"]["flavorsReservation"][0]["resources"][0]["total"].clone()
    }

    pub fn evictions(&self, job: &str) -> Value {
        self.workload(job)["status"]["schedulingStats"]["evictions"].clone()
    }

    /// Starts a Job that the Job controller ignores, and reports its pods as active.
    /// The Job stops only when the test reports that it has.
    pub fn run_managed_by_test(&self, name: &str, pods: u32) {
        self.submit_with(name, pods, managed_by_test());
        self.until_unsuspended(name);
        self.report(name, json!({"active": pods}));
    }

    pub fn report(&self, job: &str, status: Value) {
        self.patch("Job", &format!("{job}/status"), json!({"status": status}));
    }

    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.cluster.get(kind, &self.key(name))
    }

    pub fn try_patch(&self, kind: &str, name: &str, patch: Value) -> Result<Value, String> {
        self.cluster.try_patch(kind, &self.key(name), patch)
    }

    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) {
        self.cluster.patch(kind, &self.key(name), patch);
    }

    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        self.cluster.delete(kind, &self.key(name));
    }

    #[track_caller]
    pub fn until_condition(&self, kind: &str, name: &str, type_: &str, wanted: &str) {
        self.cluster.until_condition(kind, &self.key(name), type_, wanted);
    }

    pub fn job(&self, name: &str) -> Value {
        self.get("Job", name)
    }

    /// Returns the manifest of a queued pod that runs until the test ends it.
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

    /// Returns the job's Workload, or null if the job has none.
    pub fn workload(&self, job: &str) -> Value {
        self.owned_by("Workload", job).next().unwrap_or_default()
    }

    pub fn workload_key(&self, job: &str) -> String {
        self.key(until(|| self.workload(job), Value::is_object).name())
    }

    pub fn workload_status_key(&self, job: &str) -> String {
        format!("{}/status", self.workload_key(job))
    }

    #[track_caller]
    pub fn patch_workload_status(&self, job: &str, status: Value) {
        self.cluster.patch("Workload", &self.workload_status_key(job), json!({"status": status}));
    }

    /// Deactivates a Job's Workload, and waits until the Job is suspended.
    #[track_caller]
    pub fn deactivate(&self, job: &str) {
        self.set_active(job, false);
        self.until_waiting(job, "Deactivated");
    }

    pub fn set_active(&self, job: &str, active: bool) {
        self.cluster.patch("Workload", &self.workload_key(job), json!({"spec": {"active": active}}));
    }

    /// Waits until a condition of the job's Workload is `Status/Reason`, and returns its message.
    #[track_caller]
    pub fn until_workload(&self, job: &str, type_: &str, wanted: &str) -> String {
        let workload = until(|| self.workload(job), |workload| state(workload, type_) == wanted);
        message_of(&workload, type_).into()
    }

    /// Like `until_workload`, and checks that the message contains `part`.
    #[track_caller]
    pub fn until_workload_with(&self, job: &str, type_: &str, wanted: &str, part: &str) {
        assert_contains(&self.until_workload(job, type_, wanted), part);
    }

    #[track_caller]
    pub fn until_unsuspended(&self, job: &str) {
        until_eq(|| self.job(job)["spec"]["suspend"].clone(), false);
    }

    /// Waits until the Job is pending for `reason`, checks that it is suspended, and returns the message.
    #[track_caller]
    pub fn until_waiting(&self, job: &str, reason: &str) -> String {
        let message = self.until_workload(job, "QuotaReserved", &format!("False/{reason}"));
        assert_eq!(self.job(job)["spec"]["suspend"], true);
        message
    }

    /// Like `until_waiting`, and checks that the message contains `part`.
    #[track_caller]
    pub fn until_waiting_with(&self, job: &str, reason: &str, part: &str) {
        assert_contains(&self.until_waiting(job, reason), part);
    }

    /// Waits until the message of the job's `QuotaReserved` condition contains `part`.
    #[track_caller]
    pub fn until_message(&self, job: &str, part: &str) {
        let message = || message_of(&self.workload(job), "QuotaReserved").to_owned();
        until_contains(message, part);
    }

    /// Moves the transition time of every condition of the job's Workload into the distant past.
    pub fn backdate(&self, job: &str) {
        self.backdate_to(job, "2020-01-01T00:00:00Z".parse().unwrap());
    }

    pub fn backdate_to(&self, job: &str, time: jiff::Timestamp) {
        let mut conditions = self.workload(job)["status"]["conditions"].as_array().unwrap().clone();
        conditions.iter_mut().for_each(|each| each["lastTransitionTime"] = json!(time));
        self.patch_workload_status(job, json!({"conditions": conditions}));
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

    /// Makes the job's running pods succeed, and waits until its Workload has finished.
    #[track_caller]
    pub fn complete(&self, job: &str) {
        self.end_pods(job, 0);
        self.until_workload(job, "Finished", "True/Succeeded");
    }

    pub fn end_pod(&self, pod: &Value, exit_code: u8) {
        let annotations = json!({RUN_SECONDS: "0", "roadstead.dev/exit-code": exit_code.to_string()});
        let key = self.key(pod.name());
        // When one pod of a Job fails, the Job controller may delete the next before this patch arrives.
        let _ = self.cluster.try_patch("Pod", &key, json!({"metadata": {"annotations": annotations}}));
    }

    /// Returns the RayCluster of a RayJob's current run, or null if there is none.
    pub fn ray_cluster_of(&self, ray_job: &str) -> Value {
        let status = &self.get("RayJob", ray_job)["status"];
        status["rayClusterName"].as_str().map(|name| self.get("RayCluster", name)).unwrap_or_default()
    }

    /// Waits until a RayJob's head runs, and makes the entrypoint exit. The head and the workers keep running.
    #[track_caller]
    pub fn end_ray_job(&self, ray_job: &str, exit_code: u8) {
        let head = || {
            let pods = self.running_pods(self.ray_cluster_of(ray_job).name());
            pods.into_iter().find(|pod| pod["metadata"]["labels"]["ray.io/node-type"] == "head")
        };
        self.end_pod(&until_some(head), exit_code);
    }

    /// Waits for an event on a job, and returns its message.
    #[track_caller]
    pub fn until_event(&self, job: &str, reason: &str) -> String {
        let about = |event: &Value| {
            event["involvedObject"]["kind"] != "Workload" && event["involvedObject"]["name"] == job
        };
        let find = || self.all("Event").into_iter().find(|event| about(event) && event["reason"] == reason);
        text(&until_some(find)["message"]).into()
    }

    /// Like `until_event`, and checks that the message contains `part`.
    #[track_caller]
    pub fn until_event_with(&self, job: &str, reason: &str, part: &str) {
        assert_contains(&self.until_event(job, reason), part);
    }

    /// Makes the API server refuse status updates to the team's Workloads unless the CEL expression `allowed` is true.
    pub fn restrict_status_updates(&self, allowed: &str) {
        self.restrict_updates("workloads/status", allowed);
    }

    /// Makes the API server refuse updates to `resource` unless the CEL expression `allowed` is true.
    /// The policy always refuses the Workload `canary`, which shows when the policy is in force.
    pub fn restrict_updates(&self, resource: &str, allowed: &str) {
        let rule = json!({
            "apiGroups": ["*"],
            "apiVersions": ["*"],
            "operations": ["UPDATE"],
            "resources": [resource],
        });
        let canary =
            with(rule.clone(), json!({"resources": ["workloads/status"], "resourceNames": ["canary"]}));
        let expression = format!("object.metadata.name != 'canary' && ({allowed})");
        self.add_policy(json!([rule, canary]), &expression, "not today");
        self.cluster.add("Workload", &self.key("canary"), json!({"podSets": [{"template": {}}]}));
        let canary = self.key("canary/status");
        until_eq(|| self.cluster.try_patch("Workload", &canary, json!({"status": {}})).is_err(), true);
    }

    /// Makes the API server refuse to create the team's Jobs if they have the label `refused`.
    pub fn refuse_labelled_jobs(&self) {
        let rule = json!({"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["jobs"]});
        self.add_policy(json!([rule]), "!('refused' in object.metadata.labels)", "not this image");
        let probe =
            with(job(&self.key("probe"), self.name, 1), json!({"metadata": {"labels": {"refused": ""}}}));
        until_eq(|| self.cluster.dry_run(&probe).is_err(), true);
    }

    /// Returns the manifest of a pod with 1 CPU, in the pod group named `group`.
    pub fn group_pod(&self, name: &str, size: u32) -> Value {
        self.sized_group_pod(name, 1, size)
    }

    pub fn sized_group_pod(&self, name: &str, cpu: u32, size: u32) -> Value {
        let size = annotations(json!({"kueue.x-k8s.io/pod-group-total-count": size.to_string()}));
        with(with(self.pod(name, cpu), labelled("pod-group-name", "group")), size)
    }

    /// Creates and binds a ValidatingAdmissionPolicy for the team's namespace.
    fn add_policy(&self, rules: Value, expression: &str, message: &str) {
        let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": self.name}});
        let policy = json!({
            "matchConstraints": {"resourceRules": rules, "namespaceSelector": selector},
            "validations": [{"expression": expression, "message": message}],
        });
        let binding = json!({"policyName": self.name, "validationActions": ["Deny"]});
        self.cluster.add("ValidatingAdmissionPolicy", self.name, policy);
        self.cluster.add("ValidatingAdmissionPolicyBinding", self.name, binding);
    }

    pub fn remove_policy(&self) {
        self.cluster.delete("ValidatingAdmissionPolicyBinding", self.name);
    }
}

/// Prints the namespace's events if the test has failed.
impl Drop for Team<'_> {
    fn drop(&mut self) {
        for event in std::thread::panicking().then(|| self.all("Event")).into_iter().flatten() {
            let fields = ["/lastTimestamp", "/involvedObject/name", "/reason", "/message"];
            let fields = fields.map(|field| event.pointer(field).map(text).unwrap_or_default());
            eprintln!("{}/{}: {}", self.cluster.name, self.name, fields.join(" "));
        }
    }
}
