//! What a user who is limited to one namespace can learn of another.

use super::*;

/// Every job of the other namespace has this word in its name, and so do its Workload, its pods and their logs.
const SECRET: &str = "zebra";
const API: &str = "/apis/visibility.roadstead.dev/v1alpha1";

/// Sets up two namespaces that share a queue, and have each preempted the other. Of the tenant's jobs, `victim` has
/// been preempted, `runs` has preempted, and `awaits` is preempting in a queue that runs its jobs on the manager.
fn tenants_sharing_a_queue() -> (Fleet<'static>, Fleet<'static>) {
    let (ours, theirs) =
        (Fleet::new("tenant", 2, [Some(4), None]), Fleet::new("neighbour", 0, [Some(4), None]));
    ours.home.edit_queue(preempting_lower_priority());
    let here = add_queue(&ours.home, "here", 1, preempting_lower_priority());
    for (name, queue) in [("shared", "tenant"), ("tenant-here", "tenant-here")] {
        theirs.home.cluster.create(&local_queue(&theirs.home.key(name), queue));
    }
    theirs.workers[0].cluster.create(&local_queue("neighbour/shared", "tenant"));
    let (shared, urgent) = (labelled("queue-name", "shared"), ours.home.class(9));
    ours.run("victim", 1, json!({}));
    theirs.run("zebra-victim", 1, with(shared.clone(), theirs.home.class(1)));
    theirs.run("zebra-runs", 1, with(shared.clone(), urgent.clone()));
    ours.run("runs", 1, urgent.clone());
    theirs.home.submit_with("zebra-waits", 1, with(shared, urgent.clone()));
    theirs.home.submit_with("zebra-slow", 1, with(here.clone(), managed_by_test()));
    theirs.home.until_unsuspended("zebra-slow");
    theirs.home.report("zebra-slow", json!({"active": 1}));
    ours.home.submit_with("awaits", 1, with(here, urgent));
    let explanation = |job| {
        text(&ours.home.job(job)["metadata"]["annotations"]["roadstead.dev/explanation"]).replace('\n', " ")
    };
    until(|| explanation("victim"), |it| it.starts_with("WaitingForQuota") && it.contains("Preempted by"));
    until_contains(|| explanation("awaits"), "1 job in other namespaces to stop");
    (ours, theirs)
}

fn reader_of(cluster: &Cluster, role: &str, groups: &[&str], resources: &[&str]) {
    let rules = json!({"rules": [{"apiGroups": groups, "resources": resources, "verbs": ["get", "list"]}]});
    cluster.create(&object_with("ClusterRole", role, rules));
}

/// Returns the output or error of every command, API and dashboard page that `caller` might learn from.
fn everything(caller: &Cluster, workloads: &[Value]) -> Vec<String> {
    let either = |result: Result<String, String>| result.unwrap_or_else(|refusal| refusal);
    let lists = [
        "jobs",
        "jobs -A",
        "jobs -n neighbour",
        "jobs --queue tenant",
        "queues",
        "queues -A",
        "clusters",
        "usage",
        "usage --by user",
        "budgets",
        "reservations",
    ];
    let named = ["explain victim", "explain runs", "explain awaits"];
    let formats =
        lists.iter().chain(&named).flat_map(|it| ["wide", "json"].map(|format| format!("{it} -o {format}")));
    let guesses = [
        "explain zebr",
        "explain -n neighbour zebr",
        "logs zebr",
        "logs -n neighbour zebr",
        "logs runs",
        "plan --live",
    ];
    let mut seen: Vec<_> =
        formats.chain(guesses.map(String::from)).map(|it| either(caller.roadstead(&it))).collect();
    let kueues = "get --raw /apis/visibility.kueue.x-k8s.io/v1beta2";
    for arguments in [
        "describe jobs,workloads,localqueues,queuedjobs -n tenant".into(),
        "get jobs,workloads,localqueues,events -n tenant -o yaml".into(),
        "describe clusterqueue tenant".into(),
        format!("{kueues}/namespaces/tenant/localqueues/tenant/pendingworkloads"),
        format!("{kueues}/namespaces/neighbour/localqueues/shared/pendingworkloads"),
        format!("{kueues}/clusterqueues/tenant/pendingworkloads"),
        format!("{kueues}/namespaces/tenant/clusterqueues/tenant/pendingworkloads"),
        format!("get --raw {API}/namespaces/tenant/snapshots/current"),
        format!("get --raw {API}/namespaces/tenant/queuedjobs?continue=a&search=z"),
    ] {
        seen.push(either(caller.kubectl(&arguments, "")));
    }
    let (_dashboard, address) = open_dashboard(caller, "");
    let pages = workloads.iter().map(|it| format!("jobs/tenant/{}", it.name()));
    seen.extend(
        pages.chain(["?queue=tenant".into()]).map(|page| fetch(&format!("{address}{page}"), &[]).unwrap().1),
    );
    seen
}

#[test]
fn a_tenant_gets_no_other_namespaces_job_names_or_logs() {
    let (ours, theirs) = tenants_sharing_a_queue();
    let (cluster, workloads) = (ours.home.cluster, ours.home.all("Workload"));
    reader_of(cluster, "tenant-of-kueue", &["kueue.x-k8s.io", "visibility.roadstead.dev"], &["*"]);
    let tenant = cluster.tenant("tenant", "ann", &["view", "tenant-of-kueue"]);
    until_eq(|| tenant.roadstead("explain victim").is_ok(), true);

    let seen = everything(&tenant, &workloads);
    assert_eq!(seen.iter().find(|text| text.contains(SECRET)), None);
    for own in [
        "Preempted by a job of another namespace",
        "PreemptedWorkload",
        "Who holds the quota",
        "pod tenant/runs-",
    ] {
        assert_contains(&seen.concat(), own);
    }
    assert_contains(&cluster.roadstead("explain -n tenant victim").unwrap(), "neighbour/zebra-runs");
    assert_contains(&cluster.roadstead("logs -n neighbour zebra-runs").unwrap(), SECRET);
    assert_fails(tenant.roadstead("logs -n neighbour zebra-runs"), "may not get pods/log");

    // The worker's own users have a namespace of the same name.
    ours.workers[0].submit("native", 1);
    for pod in
        [ours.workers[0].until_running("native", 1), theirs.workers[0].running_pods("zebra-runs")].concat()
    {
        let path = format!("{API}/namespaces/tenant/queuedjobs/runs/log?container=main&pod={}", pod.name());
        assert_fails(tenant.raw(&path), "the job has no pod");
    }

    reader_of(cluster, "reader-of-logs", &[""], &["pods/log"]);
    let onlooker = cluster.tenant("tenant", "bob", &["roadstead:viewer"]);
    until_eq(|| onlooker.roadstead("jobs").is_ok(), true);
    assert_contains(&onlooker.kubectl_ok("describe localqueues,workloads -n tenant"), "Summary:");
    assert_fails(onlooker.roadstead("logs runs"), "may not get pods/log");
    assert_fails(onlooker.roadstead("hold victim"), "cannot patch resource \"jobs\"");
    let reader = cluster.tenant("tenant", "cy", &["reader-of-logs"]);
    until_eq(|| reader.roadstead("logs runs").is_ok(), true);
    until_snapshot("refusals", || {
        reader.transcript(&["jobs", "jobs -A", "queues", "dashboard", "plan --live"])
    });
}
