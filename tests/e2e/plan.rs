//! `roadstead plan` on files as people write them.

use crate::support::*;

const CLEAN: &str = r#"apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: "2024"
spec:
  nodeLabels: {generation: "5"}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: lab
spec:
  cohortName: all
  namespaceSelector: {}
  flavorFungibility: {whenCanBorrow: MayStopSearch}
  resourceGroups:
  - coveredResources: [cpu]
    flavors:
    - name: "2024"
      resources:
      - {name: cpu, nominalQuota: "2.5"}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: "no"}
spec: {clusterQueue: lab}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: zebra
  labels: {kueue.x-k8s.io/queue-name: "no"}
  annotations: {kueue.x-k8s.io/job-min-parallelism: "2"}
spec:
  parallelism: 8
  template: {spec: {containers: [{name: main, resources: {requests: {cpu: "0.5"}}}]}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: antelope
  labels: {kueue.x-k8s.io/queue-name: "no"}
spec:
  template: {spec: {containers: [{name: main, resources: {requests: {cpu: "0.5"}}}]}}
"#;

fn errors(input: &str) -> String {
    plan("-f in.yaml", &[("in.yaml", input.as_bytes())]).unwrap_err()
}

#[test]
fn jobs_are_planned_in_the_order_of_the_file() {
    let given = json!({"clusterQueue": "lab", "podSets": {"main": {"count": 5, "flavors": {"cpu": "2024"}}}});
    let decided = planned(CLEAN);
    assert_eq!(decided["admitted"], json!({"default/job-zebra": given}));
    assert_eq!(decided["pending"], json!(["default/job-antelope"]));
    assert_eq!(decided["explanations"]["default/job-antelope"]["reason"], "WaitingForQuota");

    let (table, warnings) = plan("-f - -n team", &[("-", CLEAN.as_bytes())]).unwrap();
    assert_contains(&table, "team/job-zebra   lab            5      2024      at once");
    assert_contains(&table, r#"it needs 500m cpu, and flavor "2024" has 0 free for it in cohort "all"."#);
    assert_eq!(warnings, "");
}

#[test]
fn a_file_as_people_save_it_gives_the_same_plan_as_a_clean_one() {
    let (windows, documents) =
        (CLEAN.replace('\n', "\r\n"), serde_saphyr::from_multiple::<Value>(CLEAN).unwrap());
    let template = r#"{spec: {containers: [{name: main, resources: {requests: {cpu: "0.5"}}}]}}"#;
    let list = json!({"apiVersion": "v1", "kind": "List", "items": documents});
    let anchored = list.to_string().replacen(r#""template":"#, r#""template": &pod "#, 1);
    let last_template = anchored.rfind(r#""template":"#).unwrap();
    for variant in [
        format!("\u{feff}{windows}").into_bytes(),
        format!("\u{feff}{windows}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("\u{feff}{list:#}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("# Ours.\n---\n---\n{}\n---\n# The end.\n", CLEAN.replace("\nspec:\n", "\nspec:  # Mind.\n"))
            .into(),
        CLEAN.replace('"', "").replace("parallelism: 8", "parallelism: 8.0").into(),
        CLEAN.replace("---\n", "---\n\u{feff}").into(),
        [b"# caf\xe9\n", CLEAN.as_bytes()].concat(),
        CLEAN.replace("  parallelism: 8\n", "  <<: {parallelism: 8}\n  completions:\n  suspend: no\n").into(),
        CLEAN.replace(template, &format!("&pod {template}")).into(),
        format!(r#"{}"template": *pod}}}}], "kind": "List"}}"#, &anchored[..last_template]).into(),
        CLEAN
            .replace("v1beta2", "v1beta1")
            .replace("cohortName", "cohort")
            .replace("MayStopSearch", "Borrow")
            .into(),
        format!("{CLEAN}---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: other}}\nanything: 1\n")
            .into(),
        serde_saphyr::to_string(&list).unwrap().into(),
        documents.iter().map(|document| format!("{document:#}\n")).collect::<String>().into(),
    ] {
        assert_eq!(planned(&variant), planned(CLEAN), "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn a_later_file_replaces_an_object_and_a_folder_is_read_in_order() {
    let raised = CLEAN.split("---\n").nth(1).unwrap().replace("2.5", "9");
    let files: [(&str, &[u8]); 4] = [
        ("all/1.yaml", CLEAN.as_bytes()),
        ("all/new/quota.YML", raised.as_bytes()),
        ("all/notes.txt", b"Not: [yaml"),
        ("all/.1.yaml", b"Not: [yaml"),
    ];
    for (arguments, admitted) in
        [("-f all", 1), ("-R -f all", 2), ("-f all all/new", 2), ("-f all/new -f all", 1)]
    {
        assert_contains(&plan(arguments, &files).unwrap().0, &format!("{admitted} would be admitted"));
    }
}

#[test]
fn a_mistake_is_named_with_its_file_line_and_field() {
    for (from, to, expected) in [
        (
            "cohortName",
            "cohort",
            r#"in.yaml:13: ClusterQueue "lab": spec.cohort: unknown field: did you mean "cohortName"?"#,
        ),
        (
            "\"2.5\"",
            "8GB",
            "in.yaml:21: ClusterQueue \"lab\": spec.resourceGroups[0].flavors[0].resources[0].nominalQuota: \"8GB\"",
        ),
        (
            "\"2.5\"",
            "-1",
            "in.yaml:21: ClusterQueue \"lab\": spec.resourceGroups[0].flavors[0].resources[0].nominalQuota: must be",
        ),
        (
            "kind: LocalQueue",
            "kind: LocalQeue",
            r#"in.yaml:24: LocalQeue "no": kind: kueue.x-k8s.io has no such kind: did you mean"#,
        ),
        ("kind: LocalQueue\n", "", "in.yaml:23: this is not a Kubernetes object"),
        ("batch/v1", "batch/v2", r#"in.yaml:28: Job "zebra": apiVersion: unknown version: use batch/v1"#),
        ("name: zebra", "name: Zebra", r#"in.yaml:31: Job "Zebra": metadata.name: must be"#),
        ("parallelism: 8", "parallelism: many", r#"in.yaml:35: Job "zebra": spec.parallelism: invalid type"#),
        (
            "parallelism: 8",
            "parallelism: 2",
            r#"in.yaml:33: Job "zebra": metadata.annotations[kueue.x-k8s.io/job-min-parallelism]: must"#,
        ),
        (
            "requests",
            "request",
            r#"in.yaml:44: Job "antelope": spec.template.spec.containers[0].resources.request: unknown field"#,
        ),
        (
            "\"0.5\"",
            "half",
            r#"in.yaml:36: Job "zebra": spec.template.spec.containers[0].resources.requests.cpu: "half" is not"#,
        ),
        (
            "  name: lab\n",
            "  name: lab\n  name: other\n",
            "in.yaml:12: it is not valid YAML: duplicate mapping key: name",
        ),
        (
            "parallelism: 8",
            "parallelism: -1",
            r#"in.yaml:35: Job "zebra": spec.parallelism: must be 0 or more"#,
        ),
        ("---\n", "", "put a line of --- between two objects"),
        ("[cpu]", "[cpu", "it is not valid YAML"),
    ] {
        assert_contains(&errors(&CLEAN.replace(from, to)), expected);
    }
    let items = serde_saphyr::from_multiple::<Value>(&CLEAN.replace("nodeLabels", "nodeLabel")).unwrap();
    assert_contains(
        &errors(&format!("{:#}", json!({"kind": "List", "items": items}))),
        "in.yaml:10: ResourceFlavor",
    );
    assert_contains(&errors("{\"kind\": \"List\",\n \"items\": [}"), "in.yaml:2: it is not valid JSON");
    assert_contains(&errors("# Nothing yet.\n"), "is it the right input?");
    assert_fails(plan("-f absent.yaml", &[]), "cannot read absent.yaml");
}

#[test]
fn input_past_a_limit_is_refused() {
    let doubling = |level: usize| format!("a{}: &a{0} [*a{level}, *a{level}]\n", level + 1);
    let laughs = format!("a0: &a0 [ha]\n{}", (0..40).map(doubling).collect::<String>());
    let echoes = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(10_000));
    for bomb in [laughs, echoes] {
        assert_contains(&errors(&bomb), "its aliases expand to more than");
    }
    for deep in [
        "[".repeat(100_000),
        "[".repeat(70) + &"]".repeat(70),
        "- ".repeat(100_000),
        "a: ".to_owned() + &"{a: ".repeat(999),
    ] {
        assert_contains(&errors(&deep), "nested more than 64 levels");
    }
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(1 << 40).unwrap();
    assert_fails(plan(&format!("-f {}", huge.path().display()), &[]), "larger than 256 MiB");
}

#[test]
fn the_examples_are_planned_as_the_fleet_runs_them() {
    let fleet = fleet_of("fleet", &["east", "west"]).into_iter();
    let fleet: Value = fleet.map(versioned).collect();
    let examples = format!("{}/examples", env!("CARGO_MANIFEST_DIR"));
    let arguments = format!("-f - {examples}/manager-queues.yaml {examples}/jobs.yaml");
    let (table, _) = plan(&arguments, &[("-", fleet.to_string().as_bytes())]).unwrap();
    assert_contains(
        &table,
        "default/job-vision-rush   vision         2      gpu       on east, after check fleet",
    );
    assert_contains(&table, "4 would be admitted, 3 would wait");
    assert_contains(&table, "on west");

    let in_order = format!("{arguments} {examples}/fleet-policy.yaml");
    let (table, _) = plan(&in_order, &[("-", fleet.to_string().as_bytes())]).unwrap();
    assert_eq!(table.matches("on east").count(), 4);
}

#[test]
fn a_policy_that_would_do_nothing_is_warned_of() {
    let objects = json!([
        versioned(object("MultiKueueConfig", "one", json!({"clusters": ["east"]}))),
        versioned(object("MultiKueueConfig", "two", json!({"clusters": ["east"]}))),
        versioned(worker("east", "")[1].clone()),
        versioned(object("FleetPolicy", "one", json!({"clusters": [{"name": "eats"}]}))),
        versioned(object(
            "FleetPolicy",
            "two",
            json!({"clusterSelector": {"matchLabels": {"region": "eu"}}})
        )),
        versioned(object("FleetPolicy", "three", json!({}))),
        versioned(object("QueuePolicy", "four", json!({}))),
    ]);
    let (_, warnings) = plan("-f -", &[("-", objects.to_string().as_bytes())]).unwrap();
    assert_contains(&warnings, r#"in spec.clusters or spec.replicas, but not in the fleet: "eats""#);
    assert_contains(&warnings, "spec.clusterSelector matches none");
    assert_contains(&warnings, r#"MultiKueueConfig "three" does not exist"#);
    assert_contains(&warnings, r#"ClusterQueue "four" does not exist"#);
}

#[test]
fn exported_objects_are_planned_with_each_job_counted_once() {
    let team = Team::local("export", 2);
    team.run("running", 2);
    team.submit_pending("waiting", 3, "ExceedsMaxQuota");
    let export = |arguments| team.cluster.kubectl_ok(&format!("get -n export -o yaml {arguments}"));
    let stored = export("ns/export rf/export cq/export lq/export")
        + "---\n"
        + &export("jobs,workloads,pods --show-managed-fields");
    let (waiting, as_it_is) = (team.workload_key("waiting"), planned(&stored));
    assert_eq!((&as_it_is["admitted"], &as_it_is["pending"]), (&json!({}), &json!([waiting])));

    let raised = |cpu| versioned(object("ClusterQueue", "export", quota(&[("export", cpu)])));
    assert_eq!(planned(format!("{stored}---\n{}", raised(4)))["pending"], json!([waiting]));
    assert_eq!(
        planned(format!("{stored}---\n{}", raised(5)))["admitted"][&waiting]["podSets"]["main"]["count"],
        3
    );

    let smaller = versioned(job("export/waiting", "export", 1));
    assert!(planned(format!("{stored}---\n{}\n---\n{smaller}", raised(3)))["admitted"][&waiting].is_object());

    let newer = stored.replace("dnsPolicy:", "fieldOfTheFuture:");
    let (_, warnings) = plan("-f -", &[("-", newer.as_bytes())]).unwrap();
    assert_contains(&warnings, "spec.template.spec.fieldOfTheFuture: unknown field");
    assert_contains(
        &errors(&stored.replace("queueingStrategy", "queueStrategy")),
        "spec.queueStrategy: unknown field",
    );
}

#[test]
fn a_new_value_of_a_class_is_planned_for_the_workloads_that_have_it() {
    let class = json!({"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "class"});
    let template = job("default/any", "q", 1)["spec"]["template"].clone();
    let workload = |name, priority, class| {
        let spec = json!({
            "queueName": "q",
            "priority": priority,
            "priorityClassRef": class,
            "podSets": [{"template": template}],
        });
        object("Workload", name, spec)
    };
    for (value, winner) in [(0, "default/plain"), (9, "default/classed")] {
        let objects = [
            object("ResourceFlavor", "f", Value::Null),
            object("ClusterQueue", "q", quota(&[("f", 1)])),
            local_queue("q", "q"),
            object_with("WorkloadPriorityClass", "class", json!({"value": value})),
            workload("plain", 5, Value::Null),
            workload("classed", 0, class.clone()),
        ];
        let objects = objects.map(versioned);
        assert!(planned(json!(objects).to_string())["admitted"][winner].is_object(), "{value}");
    }
}

#[test]
fn a_typo_in_a_kind_or_version_is_reported() {
    let flavor = "apiVersion: kueue.x-k8s.io/v1beta2\nkind: ResourceFlavor\nmetadata: {name: any}";
    for (version, kind, meant) in [
        ("kueue.x-k8s.io/v1beta2", "ClusterQeue", "ClusterQueue"),
        ("kueue.k8s.io/v1beta2", "LocalQueue", "kueue.x-k8s.io/v1beta2"),
        ("kueue.x-k8s.io/v1beta3", "Cohort", "kueue.x-k8s.io/v1beta2"),
        ("config.kueue.x-k8s.io/v1beta2", "Configuraton", "Configuration"),
        ("roadstead.io/v1alpha1", "queuepolicy", "QueuePolicy"),
        ("batch/v1", "job", "Job"),
        ("v1", "Job", "batch/v1"),
    ] {
        let input = format!("{flavor}\n---\napiVersion: {version}\nkind: {kind}\nmetadata: {{name: x}}\n");
        let (Ok((_, output)) | Err(output)) = plan("-f -", &[("-", input.as_bytes())]);
        assert!(output.contains(meant), "{version} {kind}: {output}");
    }
}
