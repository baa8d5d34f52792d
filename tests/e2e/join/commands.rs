//! `roadstead join` and `roadstead leave`.

use super::*;

const KINDS: &str = "serviceaccounts,secrets,roles,rolebindings,clusterroles,clusterrolebindings,\
    validatingadmissionpolicies,validatingadmissionpolicybindings,resourceflavors,clusterqueues,localqueues,\
    multikueueclusters,multikueueconfigs,admissionchecks,fleetpolicies";

impl JoinedPair {
    /// Returns the objects, in both clusters, whose names contain `id` or the test's name.
    fn objects(&self, id: &str) -> Vec<String> {
        let names = [self.home.cluster, self.remote.cluster]
            .map(|it| it.kubectl_ok(&format!("get {KINDS} -A -o name")));
        let matches = |line: &&str| line.contains(id) || line.contains(self.home.name);
        names.iter().flat_map(|names| names.lines()).filter(matches).map(String::from).collect()
    }

    /// Returns a client for the worker that uses the manager's credentials.
    fn account(&self) -> Cluster {
        self.remote.cluster.through_kubeconfig(&self.name, &self.kubeconfig())
    }
}

#[test]
fn one_join_and_one_apply_run_a_job_elsewhere_and_leave_undoes_it() {
    let pair = JoinedPair::between(east(), west(), "newcomer").join("--queues");
    let manifest = versioned(job("newcomer/first", "newcomer", 1));
    pair.home.cluster.kubectl("apply -f -", &manifest.to_string()).unwrap();
    assert_eq!(pair.until_running("first"), "first");
    assert_contains(&pair.home.cluster.roadstead("logs first -n newcomer").unwrap(), "started on worker-2");

    pair.remote.cluster.patch("ClusterQueue", &pair.id(), json!({"spec": quota(&[(&pair.id(), 2)])}));
    let again = pair.try_join("--queues").unwrap();
    let changes: Vec<_> = again.lines().take_while(|line| !line.is_empty()).collect();
    assert!(changes.len() > 10 && changes.iter().all(|line| line.ends_with(" unchanged")), "{again}");
    assert_fails(pair.try_join("--prune"), "would delete LocalQueue");
    let elsewhere = || pair.try_join("--queues --server https://localhost:1 --timeout 3s").unwrap_err();
    assert_contains(&elsewhere(), "would change how the worker is reached under running jobs");
    assert_fails(pair.leave(""), "has 1 job: wait, or add --drain");
    pair.finish("first");
    pair.home.until_workload("first", "Finished", "True/Succeeded");
    assert_contains(&elsewhere(), "give it as --server");
    pair.try_join("--queues").unwrap();

    pair.home.submit("second", 1);
    pair.until_running("second");
    let id = pair.id();
    assert_contains(&pair.leave("--drain").unwrap(), "has left");
    until_eq(|| pair.objects(&id), Vec::<String>::new());
    assert_eq!(pair.remote.all("Pod").len(), 0);
    assert_eq!(pair.home.job("second")["spec"]["suspend"], true);
    assert_contains(&pair.leave("").unwrap(), "has no worker named");
}

#[test]
fn the_account_can_queue_its_own_jobs_in_its_namespace_and_do_nothing_else() {
    let pair = JoinedPair::between(east(), west(), "confined").join("--quota cpu=2");
    let (account, site, queue) = (pair.account(), &pair.remote, pair.id());
    site.cluster.add("ConfigMap", "confined/theirs", Value::Null);
    site.cluster.create(&job("confined/theirs", "any", 1));
    pair.home.submit("ours", 1);
    pair.until_running("ours");
    for command in [
        "get secrets -n confined",
        "get secret any -n confined",
        "get configmaps -n confined",
        "get pods -n default",
        "get jobs -A",
        "get namespaces",
        "get managerleases",
        "create job any --image=any -n default",
        "create token default -n confined",
        "create rolebinding any --clusterrole=admin --user=any -n confined",
        "cordon worker-2-node-1",
        &format!("delete localqueue {queue} -n confined"),
        &format!("label clusterqueue {queue} any=any"),
    ] {
        assert_fails(account.kubectl(command, ""), "forbidden");
    }

    let marks = site.job("ours")["metadata"].clone();
    let marked = |object: Value| {
        let origin = "kueue.x-k8s.io/multikueue-origin";
        with(
            object,
            json!({"metadata": {"annotations": marks["annotations"], "labels": {origin: marks["labels"][origin]}}}),
        )
    };
    until_eq(|| account.dry_run(&job("confined/any", &queue, 1)).is_err(), true);
    for (attempt, refusal) in [
        (job("confined/any", &queue, 1), "may make only marked copies"),
        (marked(with(job("confined/any", &queue, 1), unlabelled())), "must send its jobs to LocalQueue"),
        (marked(job("confined/any", "another", 1)), "must send its jobs to LocalQueue"),
        (marked(with(site.pod("any", 1), unlabelled())), "must send its jobs to LocalQueue"),
        (object("ManagerLease", "another", json!({})), "a manager may have only its own lease"),
    ] {
        assert_fails(account.try_create(&attempt), refusal);
    }
    let unoffered = annotations(json!({"kueue.x-k8s.io/prebuilt-workload-name": null}));
    let refusal = account.try_create(&with(marked(job("confined/any", &queue, 1)), unoffered)).unwrap_err();
    assert_contains(&refusal, "must offer a job before it sends it");
    assert_fails(account.kubectl("delete configmap theirs -n confined", ""), "only its own");
    assert_fails(account.kubectl("delete job theirs -n confined", ""), "may change only its own");
    assert_fails(account.try_patch("ConfigMap", "confined/theirs", marked(json!({}))), "only its own");
    let offer = site.workload_status_key("ours");
    assert_fails(account.try_patch("Workload", &offer, json!({"status": {}})), "forbidden");

    pair.home.submit_pending("large", 3, "ExceedsMaxQuota");
    let outside = Team::new(pair.home.cluster, "unconfined");
    outside.cluster.create(&local_queue("unconfined/unconfined", "confined"));
    outside.submit("job", 1);
    outside.until_message("job", "namespaceSelector");
    pair.home.edit_queue(json!({"namespaceSelector": {"matchExpressions": null}}));
    outside.until_message("job", r#"does not let the manager use namespace "unconfined""#);
}

#[test]
fn applying_the_output_of_a_dry_run_is_the_same_as_joining() {
    let pair = JoinedPair::between(east(), west(), "gitops");
    let print = |side: &str| {
        let flags = format!("--queues --secrets --dry-run -o yaml --only {side}");
        String::from_utf8(fleet().command(&pair.arguments(&flags)).output().unwrap().stdout).unwrap()
    };
    let [at_home, on_worker] = ["manager", "worker"].map(print);
    assert_eq!(pair.objects("gitops"), Vec::<String>::new());
    assert_eq!(pair.remote.cluster.get("Namespace", "gitops"), Value::Null);

    let applied = pair.remote.cluster.kubectl("apply -f - -o name", &on_worker).unwrap();
    let account = applied.lines().find_map(|line| line.strip_prefix("serviceaccount/")).unwrap();
    let token =
        pair.remote.cluster.kubectl(&format!("create token {account} -n kueue-system --duration 24h"), "");
    pair.home.cluster.kubectl("apply -f -", &at_home.replace("TOKEN", token.unwrap().trim())).unwrap();

    let copyable =
        json!({"metadata": {"annotations": {"roadstead.dev/follow": "true"}}, "stringData": {"a": "b"}});
    pair.home.cluster.create(&object_with("Secret", "gitops/key", copyable));
    pair.home.cluster.add("ConfigMap", "gitops/settings", Value::Null);
    let volumes = json!([{"name": "a", "secret": {"secretName": "key"}}, {"name": "b", "configMap": {"name": "settings"}}]);
    for job in ["first", "second"] {
        pair.home.submit_with(job, 1, pod_spec(json!({"volumes": volumes})));
        pair.until_running(job);
    }
    assert_eq!(pair.remote.get("Secret", "key")["data"]["a"], "Yg==");
    let mut token =
        object_with("Secret", "gitops/token", json!({"type": "kubernetes.io/service-account-token"}));
    let marks = pair.remote.get("Secret", "key")["metadata"].clone();
    token["metadata"]["labels"] = marks["labels"].clone();
    token["metadata"]["annotations"] =
        with(marks["annotations"].clone(), json!({"kubernetes.io/service-account.name": "default"}));
    assert_fails(pair.account().try_create(&token), "may not ask for an account's token");
    let service = |spec| {
        with(
            object("Service", "gitops/db", spec),
            json!({"metadata": {"labels": marks["labels"], "annotations": marks["annotations"]}}),
        )
    };
    let of_set = json!({"clusterIP": "None", "selector": {"leaderworkerset.sigs.k8s.io/name": "db"}});
    pair.account().dry_run(&service(of_set.clone())).unwrap();
    for change in [json!({"selector": null}), json!({"clusterIP": null, "ports": [{"port": 80}]})] {
        assert_fails(
            pair.account().dry_run(&service(with(of_set.clone(), change))),
            "only the headless Services",
        );
    }

    let stored = || {
        pair.remote.cluster.kubectl(&format!("get roles,clusterqueues,validatingadmissionpolicies -A -l roadstead.dev/joined={}-worker -o jsonpath={{.items[*].rules}}{{.items[*].spec}}", pair.id()), "")
    };
    let before = (stored().unwrap(), pair.kubeconfig());
    assert!(!pair.try_join("--queues --secrets").unwrap().contains(" created"));
    assert_eq!((stored().unwrap(), pair.kubeconfig()), before);
}

#[test]
fn a_kind_that_the_worker_does_not_queue_cannot_be_used_to_get_past_its_quota() {
    let sandbox = Sandbox::start("--bare --workers 0");
    let mut controller =
        Controller::start(&sandbox.manager, json!({"integrations": {"frameworks": ["batch/job"]}}));
    ["AppWrapper", "RayCluster"].iter().for_each(|kind| sandbox.manager.define(&definition(kind)));
    sandbox.roadstead("join manager manager --queues").unwrap();
    let (site, home) =
        (&sandbox.manager, sandbox.manager.get("Namespace", "kube-system")["metadata"]["uid"].clone());
    let worker = site.get("MultiKueueCluster", "manager");
    let id = text(&worker["metadata"]["labels"]["roadstead.dev/joined"]).replace("-manager", "");
    let marks = json!({"metadata": {
        "labels": {QUEUE_NAME: id, "kueue.x-k8s.io/multikueue-origin": "multikueue"},
        "annotations": {"roadstead.dev/home-cluster": home, "kueue.x-k8s.io/prebuilt-workload-name": "any"},
    }});
    let pod = with(
        Team { cluster: site, name: "default" }.pod("free", 1),
        with(marks.clone(), json!({"apiVersion": "v1"})),
    );
    let create = format!("create -f - --dry-run=server --as system:serviceaccount:kueue-system:{id}");
    let _ = until(
        || site.kubectl(&create, &pod.to_string()),
        |it| it.as_ref().is_err_and(|it| it.contains("must send its jobs held")),
    );

    // The policy has to hold without Roadstead's webhooks, as on a worker that runs Kueue.
    controller.terminate();
    site.roadstead("uninstall --keep-finalizers").unwrap();
    let team = Team { cluster: site, name: "default" };
    let [mut started, mut wrapper] =
        ["RayCluster", "AppWrapper"].map(|kind| with(team.example(kind).remove(0), marks.clone()));
    let label = "kueue.x-k8s.io/multikueue-worker-workload-pod";
    each_template(&mut started, &mut |template| template["metadata"]["labels"][label] = "true".into());
    until_ok(|| site.try_create(&started));
    site.kubectl_ok("create role reader --verb get --resource rayclusters");
    site.kubectl_ok("create rolebinding reader --role reader --group system:authenticated");
    let edit = |path: &str, value| {
        let command = format!(
            "patch raycluster notebook --type json --patch-file /dev/stdin --as system:serviceaccount:kueue-system:{id}"
        );
        site.kubectl(
            &command,
            &json!([{"op": "add", "path": format!("/spec/workerGroupSpecs/0/{path}"), "value": value}])
                .to_string(),
        )
    };
    until_ok(|| edit("replicas", json!(1)));
    assert_fails(edit("template/metadata/labels", json!({})), "may not remove the label");

    wrapper["spec"]["suspend"] = true.into();
    site.kubectl(&create, &wrapper.to_string()).unwrap();
    wrapper["spec"]["components"][0]["template"] =
        object("Service", "default/db", json!({"type": "LoadBalancer"}));
    assert_fails(site.kubectl(&create, &wrapper.to_string()), "may not wrap a Service");
}

#[test]
fn a_mistake_is_reported_before_anything_is_created() {
    for (arguments, error) in [
        ("join manager wroker-1", r#"did you mean "worker-1""#),
        ("join manager worker-1", r#"has another worker named "worker-1": choose a --name"#),
        ("join manager manager", "needs a second queue"),
        ("join worker-1 worker-2 -n kube-system", "could read the cluster's own Secrets"),
        ("join worker-1 worker-2 --quota gpu=1", "such as cpu, memory or nvidia.com/gpu"),
        ("join worker-1 worker-2 --tunnel example.org", "a host and a port"),
        ("join worker-1 worker-2 --server http://127.0.0.1:1", "only verified TLS"),
        ("leave manager worker-1", "was not made by join"),
    ] {
        assert_fails(fleet().roadstead(arguments), error);
    }
}

fn cpu_quota(queue: &Value) -> Value {
    let quotas = queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"].items();
    quotas.filter(|it| it["name"] == "cpu").map(|it| it["nominalQuota"].clone()).next().unwrap_or_default()
}

#[test]
fn a_quota_that_someone_wrote_is_never_overwritten() {
    let pair = JoinedPair::between(east(), west(), "labs").join("--quota cpu=40,memory=8Gi");
    let (manager, automation) = (pair.home.cluster, "MultiKueueManagerQuotaAutomation");
    let lab = Team::new(manager, "labs-chem").with_queue(3, checked_by("labs"));
    pair.try_join("--quota cpu=50").unwrap();
    until_eq(|| cpu_quota(&pair.home.queue()), "50");
    assert_contains(&pair.remote.cluster.get("ClusterQueue", &pair.id())["spec"].to_string(), "8Gi");

    // An earlier version of `join` set this field.
    manager.patch("MultiKueueConfig", "labs", json!({"spec": {"quotaManagement": "Automated"}}));
    until_eq(|| state(&lab.queue(), automation), "False/NotRequested");
    assert_eq!(cpu_quota(&lab.queue()), 3);
    let advice = manager.doctor();
    for part in ["Then remove spec.quotaManagement", "can get round the quotas"] {
        assert_contains(&advice.split_whitespace().collect::<Vec<_>>().join(" "), part);
    }

    pair.home.edit_queue(json!({"resourceGroups": quota(&[("labs", 7)])["resourceGroups"]}));
    until_eq(|| state(&pair.home.queue(), automation), "False/QuotaEdited");
    pair.try_join("-n labs-chem").unwrap();
    assert_eq!((cpu_quota(&pair.home.queue()), lab.get("LocalQueue", "labs")), (json!(7), Value::Null));
}

#[test]
fn joining_again_only_adds_objects_unless_it_prunes() {
    let pair =
        JoinedPair::between(east(), west(), "adding").join("--queues --hide-room --secrets --rename-copies");
    let (id, join) = (pair.id(), |flags| {
        fleet().roadstead(&format!("join {} --timeout 90s {flags}", pair.cluster_arguments())).unwrap()
    });
    let namespaces = || pair.worker()["metadata"]["annotations"]["roadstead.dev/namespaces"].clone();
    let before = pair.objects(&id);
    join("-n adding-chem");
    assert_eq!(namespaces(), "adding,adding-chem");
    let (after, chem) = (pair.objects(&id), Team { cluster: pair.home.cluster, name: "adding-chem" });
    assert!(before.iter().all(|it| after.contains(it) || it.starts_with("secret/")), "{after:?}");
    until_eq(|| state(&pair.worker(), "RoomVisible"), "False/QuotaHidden");
    pair.home.submit("job", 1);
    assert_ne!(pair.until_running("job"), "job");
    pair.finish("job");
    chem.cluster.create(&job("adding-chem/job", "adding", 1));
    chem.until_workload("job", "Admitted", "True/Admitted");

    pair.home.cluster.delete("MultiKueueCluster", &pair.name);
    assert!(!join("-n adding-chem").contains("deleted"), "the worker's objects tell what was joined");
    assert_eq!(namespaces(), "adding,adding-chem");

    join("-n adding-chem --fleet adding --queues --prune");
    assert_eq!(namespaces(), "adding-chem");
    assert_eq!(pair.remote.get("LocalQueue", &id), Value::Null);
}

#[test]
fn a_managers_token_is_short_and_renewed_and_cannot_run_privileged_pods() {
    west().add("Namespace", "tamed-old", Value::Null);
    let pair =
        JoinedPair::between(east(), west(), "tamed").join("--queues -n tamed-old --token-lifetime 10m");
    let (site, id) = (pair.remote.cluster, pair.id());
    let level = |name| {
        site.get("Namespace", name)["metadata"]["labels"]["pod-security.kubernetes.io/enforce"].clone()
    };
    assert_eq!([level("tamed"), level("tamed-old")], [json!("baseline"), Value::Null]);
    let old = Team { cluster: site, name: "tamed-old" };
    until(|| old.get("ServiceAccount", "default"), Value::is_object);
    let (own, sent) =
        (with(old.pod("any", 1), unlabelled()), labelled("multikueue-worker-workload-pod", "true"));
    let try_pod = |changes: &[&Value]| {
        site.dry_run(&changes.iter().fold(own.clone(), |pod, it| with(pod, (*it).clone())))
    };
    let container =
        |context| json!({"containers": [{"name": "main", "image": "any", "securityContext": context}]});
    for spec in [
        json!({"hostPID": true}),
        json!({"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}),
        json!({"securityContext": {"seccompProfile": {"type": "Unconfined"}}}),
        container(json!({"capabilities": {"add": ["SYS_ADMIN"]}})),
    ] {
        let spec = json!({"spec": spec});
        until(
            || try_pod(&[&sent, &spec]).err(),
            |it| it.as_ref().is_some_and(|it| it.contains("a manager's pod may not have")),
        );
        try_pod(&[&spec]).unwrap();
    }
    try_pod(&[&sent]).unwrap();
    try_pod(&[
        &sent,
        &json!({"spec": container(json!({"capabilities": {"add": ["CHOWN"]}, "runAsUser": 7}))}),
    ])
    .unwrap();

    let longer = format!("create token {id} -n kueue-system --duration 1h");
    assert_fails(pair.account().kubectl(&longer, ""), "600 seconds at most");
    assert_eq!(site.get("Secret", &format!("kueue-system/{id}-token")), Value::Null);
    let secret =
        format!("kueue-system/{}", text(&pair.worker()["spec"]["clusterSource"]["kubeConfig"]["location"]));
    let token = || pair.home.cluster.get("Secret", &secret)["data"]["token"].clone();
    let first = token();
    until(token, |later| *later != first);
    pair.home.submit("job", 1);
    pair.until_running("job");
}
