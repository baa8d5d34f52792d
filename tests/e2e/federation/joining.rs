//! `roadstead join` and `roadstead leave`.

use super::*;

const KINDS: &str = "serviceaccounts,secrets,roles,rolebindings,clusterroles,clusterrolebindings,\
    validatingadmissionpolicies,validatingadmissionpolicybindings,resourceflavors,clusterqueues,localqueues,\
    multikueueclusters,multikueueconfigs,admissionchecks,fleetpolicies";

impl Pact {
    /// What has its id or the test's name in its own name, on both sides.
    fn objects(&self, id: &str) -> Vec<String> {
        let names = [self.home.cluster, self.host.cluster]
            .map(|it| it.kubectl(&format!("get {KINDS} -A -o name"), "").unwrap());
        let is_its = |line: &&str| line.contains(id) || line.contains(self.home.name);
        names.iter().flat_map(|names| names.lines()).filter(is_its).map(String::from).collect()
    }

    /// The worker, as the manager is allowed to use it.
    fn account(&self) -> Cluster {
        self.host.cluster.through_kubeconfig(&self.name, &self.kubeconfig())
    }
}

#[test]
fn one_join_and_one_apply_run_a_job_elsewhere_and_leave_undoes_it() {
    let pact = Pact::between(east(), west(), "newcomer").join("--queues");
    let manifest = with(job("newcomer/first", "newcomer", 1), json!({"apiVersion": "batch/v1"}));
    pact.home.cluster.kubectl("apply -f -", &manifest.to_string()).unwrap();
    assert_eq!(pact.until_running("first"), "first");
    assert_contains(&pact.home.cluster.roadstead("logs first -n newcomer").unwrap(), "started on worker-2");

    pact.host.cluster.patch("ClusterQueue", &pact.id(), json!({"spec": quota(&[(&pact.id(), 2)])}));
    let again = pact.try_join("--queues").unwrap();
    let changes: Vec<_> = again.lines().take_while(|line| !line.is_empty()).collect();
    assert!(changes.len() > 10 && changes.iter().all(|line| line.ends_with(" unchanged")), "{again}");
    assert_contains(&pact.try_join("--prune").unwrap_err(), "would delete LocalQueue");
    let elsewhere = || pact.try_join("--queues --server https://localhost:1 --timeout 3s").unwrap_err();
    assert_contains(&elsewhere(), "would change how the worker is reached under running jobs");
    assert_contains(&pact.leave("").unwrap_err(), "has 1 job: wait, or add --drain");
    pact.finish("first");
    pact.home.until_workload("first", "Finished", "True/Succeeded");
    assert_contains(&elsewhere(), "give it as --server");
    pact.try_join("--queues").unwrap();

    pact.home.submit("second", 1);
    pact.until_running("second");
    let id = pact.id();
    assert_contains(&pact.leave("--drain").unwrap(), "has left");
    until_eq(|| pact.objects(&id), Vec::<String>::new());
    assert_eq!((pact.host.all("Pod").len(), &pact.home.job("second")["spec"]["suspend"]), (0, &json!(true)));
    assert_contains(&pact.leave("").unwrap(), "has no worker named");
}

#[test]
fn the_account_can_queue_its_own_jobs_in_its_namespace_and_do_nothing_else() {
    let pact = Pact::between(east(), west(), "confined").join("--quota cpu=2");
    let (account, site, queue) = (pact.account(), &pact.host, pact.id());
    site.cluster.create(&object("ConfigMap", "confined/theirs", Value::Null));
    site.cluster.create(&job("confined/theirs", "any", 1));
    pact.home.submit("ours", 1);
    pact.until_running("ours");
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
        assert_contains(&account.kubectl(command, "").unwrap_err(), "forbidden");
    }

    let marks = site.job("ours")["metadata"].clone();
    let marked = |object: Value| {
        let origin = "kueue.x-k8s.io/multikueue-origin";
        with(
            object,
            json!({"metadata": {"annotations": marks["annotations"], "labels": {origin: marks["labels"][origin]}}}),
        )
    };
    until_eq(|| account.try_create_with(&job("confined/any", &queue, 1), "?dryRun=All").is_err(), true);
    for (attempt, refusal) in [
        (job("confined/any", &queue, 1), "may make only marked copies"),
        (marked(with(job("confined/any", &queue, 1), unlabelled())), "must send its jobs to LocalQueue"),
        (marked(job("confined/any", "another", 1)), "must send its jobs to LocalQueue"),
        (marked(with(site.pod("any", 1), unlabelled())), "must send its jobs to LocalQueue"),
        (object("ManagerLease", "another", json!({})), "a manager may have only its own lease"),
    ] {
        assert_contains(&account.try_create(&attempt).unwrap_err(), refusal);
    }
    let unoffered = json!({"metadata": {"annotations": {"kueue.x-k8s.io/prebuilt-workload-name": null}}});
    let refusal = account.try_create(&with(marked(job("confined/any", &queue, 1)), unoffered)).unwrap_err();
    assert_contains(&refusal, "must offer a job before it sends it");
    assert_contains(&account.kubectl("delete configmap theirs -n confined", "").unwrap_err(), "only its own");
    assert_contains(
        &account.kubectl("delete job theirs -n confined", "").unwrap_err(),
        "may change only its own",
    );
    assert_contains(
        &account.try_patch("ConfigMap", "confined/theirs", marked(json!({}))).unwrap_err(),
        "only its own",
    );
    let offer = format!("{}/status", site.workload_key("ours"));
    assert_contains(&account.try_patch("Workload", &offer, json!({"status": {}})).unwrap_err(), "forbidden");

    pact.home.submit("large", 3);
    pact.home.until_waiting("large", "ExceedsMaxQuota");
    let outside = Team::new(pact.home.cluster, "unconfined");
    outside.cluster.create(&object(
        "LocalQueue",
        "unconfined/unconfined",
        json!({"clusterQueue": "confined"}),
    ));
    outside.submit("job", 1);
    outside.until_told("job", "namespaceSelector");
    pact.home.edit_queue(json!({"namespaceSelector": {"matchExpressions": null}}));
    outside.until_told("job", r#"does not let the manager use namespace "unconfined""#);
}

#[test]
fn what_a_dry_run_prints_makes_the_same_joining_with_kubectl() {
    let pact = Pact::between(east(), west(), "gitops");
    let print = |side: &str| {
        let flags = format!("--queues --secrets --dry-run -o yaml --only {side}");
        String::from_utf8(fleet().command(&pact.arguments(&flags)).output().unwrap().stdout).unwrap()
    };
    let [at_home, on_worker] = ["manager", "worker"].map(print);
    assert_eq!((pact.objects("gitops"), pact.host.cluster.get("Namespace", "gitops")), (vec![], Value::Null));

    let applied = pact.host.cluster.kubectl("apply -f - -o name", &on_worker).unwrap();
    let account = applied.lines().find_map(|line| line.strip_prefix("serviceaccount/")).unwrap();
    let token =
        pact.host.cluster.kubectl(&format!("create token {account} -n kueue-system --duration 24h"), "");
    pact.home.cluster.kubectl("apply -f -", &at_home.replace("TOKEN", token.unwrap().trim())).unwrap();

    let follows =
        json!({"metadata": {"annotations": {"roadstead.dev/follow": "true"}}, "stringData": {"a": "b"}});
    pact.home.cluster.create(&with(object("Secret", "gitops/key", Value::Null), follows));
    pact.home.cluster.create(&object("ConfigMap", "gitops/settings", Value::Null));
    let volumes = json!([{"name": "a", "secret": {"secretName": "key"}}, {"name": "b", "configMap": {"name": "settings"}}]);
    for job in ["first", "second"] {
        pact.home.submit_with(job, 1, json!({"spec": {"template": {"spec": {"volumes": volumes}}}}));
        pact.until_running(job);
    }
    assert_eq!(pact.host.get("Secret", "key")["data"]["a"], "Yg==");
    let mut token = with(
        object("Secret", "gitops/token", Value::Null),
        json!({"type": "kubernetes.io/service-account-token"}),
    );
    let marks = pact.host.get("Secret", "key")["metadata"].clone();
    token["metadata"]["labels"] = marks["labels"].clone();
    token["metadata"]["annotations"] =
        with(marks["annotations"].clone(), json!({"kubernetes.io/service-account.name": "default"}));
    assert_contains(&pact.account().try_create(&token).unwrap_err(), "may not ask for an account's token");

    let stored = || {
        pact.host.cluster.kubectl(&format!("get roles,clusterqueues,validatingadmissionpolicies -A -l roadstead.dev/joined={}-worker -o jsonpath={{.items[*].rules}}{{.items[*].spec}}", pact.id()), "")
    };
    let before = (stored().unwrap(), pact.kubeconfig());
    assert!(!pact.try_join("--queues --secrets").unwrap().contains(" created"));
    assert_eq!((stored().unwrap(), pact.kubeconfig()), before);
}

#[test]
fn a_kind_that_the_worker_does_not_queue_cannot_be_used_to_get_past_its_quota() {
    let sandbox = Sandbox::start("--bare --workers 0");
    let _controller =
        Controller::start(&sandbox.manager, json!({"integrations": {"frameworks": ["batch/job"]}}));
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
        with(marks, json!({"apiVersion": "v1"})),
    );
    let create = format!("create -f - --dry-run=server --as system:serviceaccount:kueue-system:{id}");
    let _ = until(
        || site.kubectl(&create, &pod.to_string()),
        |it| it.as_ref().is_err_and(|it| it.contains("must send its jobs held")),
    );
}

#[test]
fn a_mistake_is_named_before_anything_is_made() {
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
        assert_contains(&fleet().roadstead(arguments).unwrap_err(), error);
    }
}

fn cpu_quota(queue: &Value) -> Value {
    let quotas =
        queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"].as_array().into_iter().flatten();
    quotas.filter(|it| it["name"] == "cpu").map(|it| it["nominalQuota"].clone()).next().unwrap_or_default()
}

#[test]
fn a_quota_that_someone_wrote_is_never_overwritten() {
    let pact = Pact::between(east(), west(), "labs").join("--quota cpu=40,memory=8Gi");
    let (manager, automation) = (pact.home.cluster, "MultiKueueManagerQuotaAutomation");
    let lab = Team::new(manager, "labs-chem").with_queue(3, checked_by("labs"));
    pact.try_join("--quota cpu=50").unwrap();
    until_eq(|| cpu_quota(&pact.home.queue()), "50");
    assert_contains(&pact.host.cluster.get("ClusterQueue", &pact.id())["spec"].to_string(), "8Gi");

    // As an earlier join left it.
    manager.patch("MultiKueueConfig", "labs", json!({"spec": {"quotaManagement": "Automated"}}));
    until_eq(|| state(&lab.queue(), automation), "False/NotRequested");
    assert_eq!(cpu_quota(&lab.queue()), 3);
    let (Ok(advice) | Err(advice)) = manager.roadstead("doctor");
    for part in ["Then remove spec.quotaManagement", "can get round the quotas"] {
        assert_contains(&advice.split_whitespace().collect::<Vec<_>>().join(" "), part);
    }

    pact.home.edit_queue(json!({"resourceGroups": quota(&[("labs", 7)])["resourceGroups"]}));
    until_eq(|| state(&pact.home.queue(), automation), "False/QuotaEdited");
    pact.try_join("-n labs-chem").unwrap();
    assert_eq!((cpu_quota(&pact.home.queue()), lab.get("LocalQueue", "labs")), (json!(7), Value::Null));
}

#[test]
fn to_join_again_adds_and_only_prune_takes_away() {
    let pact = Pact::between(east(), west(), "adding").join("--queues --hide-room --secrets --rename-copies");
    let (id, join) = (pact.id(), |flags| {
        fleet().roadstead(&format!("join {} --timeout 90s {flags}", pact.pair())).unwrap()
    });
    let namespaces = || pact.worker()["metadata"]["annotations"]["roadstead.dev/namespaces"].clone();
    let before = pact.objects(&id);
    join("-n adding-chem");
    assert_eq!(namespaces(), "adding,adding-chem");
    let (after, chem) = (pact.objects(&id), Team { cluster: pact.home.cluster, name: "adding-chem" });
    assert!(before.iter().all(|it| after.contains(it) || it.starts_with("secret/")), "{after:?}");
    until_eq(|| state(&pact.worker(), "RoomVisible"), "False/QuotaHidden");
    pact.home.submit("job", 1);
    assert_ne!(pact.until_running("job"), "job");
    pact.finish("job");
    chem.cluster.create(&job("adding-chem/job", "adding", 1));
    chem.until_workload("job", "Admitted", "True/Admitted");

    pact.home.cluster.delete("MultiKueueCluster", &pact.name);
    assert!(!join("-n adding-chem").contains("deleted"), "the worker's objects tell what was joined");
    assert_eq!(namespaces(), "adding,adding-chem");

    join("-n adding-chem --fleet adding --queues --prune");
    assert_eq!(namespaces(), "adding-chem");
    assert_eq!(pact.host.get("LocalQueue", &id), Value::Null);
}

#[test]
fn a_managers_token_is_short_and_renewed_and_cannot_run_privileged_pods() {
    west().create(&object("Namespace", "tamed-old", Value::Null));
    let pact = Pact::between(east(), west(), "tamed").join("--queues -n tamed-old --token-lifetime 10m");
    let (site, id) = (pact.host.cluster, pact.id());
    let level = |name| {
        site.get("Namespace", name)["metadata"]["labels"]["pod-security.kubernetes.io/enforce"].clone()
    };
    assert_eq!([level("tamed"), level("tamed-old")], [json!("baseline"), Value::Null]);
    let old = Team { cluster: site, name: "tamed-old" };
    until(|| old.get("ServiceAccount", "default"), Value::is_object);
    let (own, sent) =
        (with(old.pod("any", 1), unlabelled()), labelled("multikueue-worker-workload-pod", "true"));
    let try_pod = |changes: &[&Value]| {
        site.try_create_with(
            &changes.iter().fold(own.clone(), |pod, it| with(pod, (*it).clone())),
            "?dryRun=All",
        )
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
    assert_contains(&pact.account().kubectl(&longer, "").unwrap_err(), "600 seconds at most");
    assert_eq!(site.get("Secret", &format!("kueue-system/{id}-token")), Value::Null);
    let secret =
        format!("kueue-system/{}", text(&pact.worker()["spec"]["clusterSource"]["kubeConfig"]["location"]));
    let token = || pact.home.cluster.get("Secret", &secret)["data"]["token"].clone();
    let first = token();
    until(token, |later| *later != first);
    pact.home.submit("job", 1);
    pact.until_running("job");
}
