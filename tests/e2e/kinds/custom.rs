//! Custom job kinds, which a JobKind declares.

use crate::support::*;

fn job_kind(kind: &str) -> Value {
    let spec = json!({
        "kind": kind, "version": "v1", "suspend": {"path": "spec.paused"},
        "podSets": [{"template": "spec.template"}], "succeeded": [{"field": "status.done"}],
    });
    object("JobKind", &format!("{}.example.org", plural(kind)), spec)
}

fn job_of(kind: &str, team: &Team) -> Value {
    let template = json!({"spec": team.pod("", 1)["spec"]});
    with(object(kind, &team.key("job"), json!({"template": template})), labelled("queue-name", team.name))
}

#[test]
fn fields_that_are_unknown_or_explicitly_false_survive_every_write() {
    let team = Team::local("sweep", 1);
    let frozen = json!({
        "type": "array", "maxItems": 4,
        "items": {
            "type": "object",
            "properties": {
                "name": {"type": "string", "maxLength": 9},
                "readOnly": {"type": "boolean"},
                "novel": {"type": "integer"},
            },
        },
        "x-kubernetes-validations": [{"rule": "self == oldSelf"}],
    });
    let open = |field: &str, schema| {
        json!({
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": {field: schema},
        })
    };
    let mut crd = definition("Sweep");
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        open("spec", open("template", open("spec", open("mounts", frozen))));
    team.cluster.define(&crd);
    team.cluster.create(&job_kind("Sweep"));
    let mounts = json!({"template": {"spec": {"mounts": [{"name": "data", "readOnly": false, "novel": 1}]}}});
    let manifest = with(job_of("Sweep", &team), json!({"spec": mounts}));
    team.cluster.until_intercepted(&manifest);
    let written = team.cluster.create(&manifest);

    let until_paused =
        |paused: bool| until(|| team.get("Sweep", "job"), |job| job["spec"]["paused"] == paused);
    until_paused(false);
    team.set_active("job", false);
    team.until_workload("job", "QuotaReserved", "False/Deactivated");
    assert_eq!(until_paused(true)["spec"], written["spec"]);
    team.set_active("job", true);
    assert_eq!(until_paused(false)["spec"]["template"]["spec"], written["spec"]["template"]["spec"]);
    assert!(team.all("Event").iter().all(|event| event["reason"] != "WriteRefused"));
}

#[test]
fn fields_that_are_unknown_reach_the_worker() {
    let worker = Team::new(&fleet_with_kinds().workers[0], "novel").with_queue(4, json!({}));
    let home = Team::new(&fleet().manager, "novel").with_queue(4, checked_by("fleet"));
    let novel = json!({"novel": {"empty": [], "off": false}, "solver": {"template": {"spec": {"novel": 0}}}});
    let written = home.cluster.create(&with(home.example("Simulation").remove(0), json!({"spec": novel})));
    let copy = until(|| worker.get("Simulation", "tides"), |copy| copy["spec"]["paused"] == false);
    for path in ["/spec/novel", "/spec/solver/template/spec"] {
        assert_eq!(copy.pointer(path), written.pointer(path));
    }
    assert_eq!(written["spec"]["runner"], json!("kueue.x-k8s.io/multikueue"));
    assert_eq!(copy["spec"]["runner"], Value::Null);
}

#[test]
fn a_job_kind_says_what_it_lacks_follows_edits_and_outlives_its_jobs() {
    let team = Team::local("render", 2);
    let (cluster, name) = (team.cluster, "renders.example.org");
    let active = || state(&cluster.get("JobKind", name), "Active");
    let edit = |spec| cluster.try_patch("JobKind", name, json!({"spec": spec}));
    cluster.create(&with(job_kind("Render"), json!({"spec": {"version": "v2"}})));
    until_eq(active, "False/DefinitionNotFound");
    let mut crd = definition("Render");
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let fields = json!({"paused": {"type": "boolean"}, "frames": {"type": "integer"}, "template": open});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"spec": {"type": "object", "properties": fields}});
    cluster.define(&crd);
    until_eq(active, "False/NotServed");
    for (mistake, error) in [
        (
            json!({"kind": "Rendre"}),
            r#"spec.kind: must be "Render", as in the CRD; spec.version: must be one that"#,
        ),
        (
            json!({"version": "v1", "suspend": {"path": "spec.held"}}),
            "spec.suspend.path: the CRD has no field spec.held",
        ),
    ] {
        assert_fails(edit(mistake), error);
    }
    assert_fails(
        edit(json!({"suspend": {"path": "paused"}})),
        "spec.suspend.path: must be a path inside spec",
    );
    edit(json!({"version": "v1"})).unwrap();
    until_eq(active, "True/Ready");

    let manifest = with(job_of("Render", &team), json!({"spec": {"frames": 2}}));
    cluster.until_intercepted(&manifest);
    let far = Team::new(cluster, "render-far").with_queue(1, checked_by("fleet"));
    assert_fails(cluster.try_create(&job_of("Render", &far)), "has no spec.managedBy");
    cluster.create(&manifest);
    until_eq(|| team.reserved_cpu(), "1");
    edit(json!({"podSets": [{"template": "spec.template", "count": [{"path": "spec.frames"}]}]})).unwrap();
    until_eq(|| team.reserved_cpu(), "2");

    cluster.delete("JobKind", name);
    until_eq(active, "False/Terminating");
    cluster.patch("Render", "render/job/status", json!({"status": {"done": true}}));
    until_eq(|| (cluster.get("JobKind", name), team.reserved_cpu()), (Value::Null, json!("0")));
}

#[test]
fn a_job_kind_cannot_redefine_a_built_in_kind() {
    let cluster = &fleet().manager;
    let named = |name| with(job_kind("RayJob"), json!({"metadata": {"name": name}}));
    for name in ["jobs.batch", "workloads.kueue.x-k8s.io"] {
        assert_fails(cluster.try_create(&named(name)), "metadata.name: must");
    }
    let fields =
        json!({"suspend": {"path": "spec.suspend"}, "podSets": [{"template": "spec.submitterPodTemplate"}]});
    cluster.create(&with(named("rayjobs.ray.io"), json!({"spec": fields})));
    cluster.until_condition("JobKind", "rayjobs.ray.io", "Active", "False/BuiltIn");
}

#[test]
fn a_job_kind_for_app_wrappers_is_used_in_place_of_the_built_in_kind() {
    let sandbox = Sandbox::start("--workers 0 --no-ray");
    let team = Team::new(&sandbox.manager, "wrapped").with_queue(9, json!({}));
    team.cluster.define(&definition("AppWrapper"));
    let pod_sets = json!([{"name": "own", "template": "spec.pod"}]);
    let spec = json!({"kind": "AppWrapper", "version": "v1beta2", "suspend": {"path": "spec.suspend"}, "podSets": pod_sets});
    let name = "appwrappers.workload.codeflare.dev";
    team.cluster.add("JobKind", name, spec);
    team.cluster.until_condition("JobKind", name, "Active", "True/Ready");
    let pod = job("wrapped/any", "wrapped", 1)["spec"]["template"].take();
    team.cluster.create(&with(team.example("AppWrapper").remove(0), json!({"spec": {"pod": pod}})));
    team.until_workload("bundle", "Admitted", "True/Admitted");
    assert_eq!(team.workload("bundle")["spec"]["podSets"][0]["name"], "own");
}
