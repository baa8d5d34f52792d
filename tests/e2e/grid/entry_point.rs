//! Grid-universe jobs, through HTCondor's own gridmanager and BLAHP.

use super::condor::installation;
use super::*;

const PROGRAM: &str = r#"#!/bin/sh
printf '%s|' "$@" "$GREETING"
cat - data.txt
echo trouble >&2
printf '\000\377' >result.bin
exit 7
"#;

/// Sets up a site as its manual says. Returns a function that runs `roadstead ce` there.
fn site<'a>(condor: &'a Condor, team: &Team) -> impl Fn(&str) -> String + 'a {
    let (home, name) = (&condor.home, team.name);
    let role = include_str!("../../../examples/entry-point-role.yaml").replace("roadstead-ce", name);
    team.cluster.kubectl("apply -f -", &role).unwrap();
    let account = team.cluster.tenant(name, "ce", &[name]);
    home.write("kubeconfig", std::fs::read(&account.kubeconfig).unwrap(), 0o600);
    let container = json!({"name": "job", "image": "example.org/worker-node:1"});
    let template =
        json!({"metadata": {"annotations": {RUN_SECONDS: "9999"}}, "spec": {"containers": [container]}});
    let settings = json!({
        "kubeconfig": "kubeconfig", "stateFolder": "state", "voFrom": "Queue", "queues": {"cms": team.key(name)},
        "template": template,
    });
    home.write("ce.yaml", settings.to_string(), 0o644);

    // HTCondor's user may not be able to read the binary in the build directory.
    let program = home.path("roadstead");
    std::fs::hard_link(ROADSTEAD, &program)
        .or_else(|_| std::fs::copy(ROADSTEAD, &program).map(drop))
        .unwrap();
    let ce = move |arguments: &str| {
        let mut command = home.command(program.to_str().unwrap());
        let (Ok(output) | Err(output)) =
            printed(command.args(["ce", "--config", "ce.yaml"]).args(arguments.split(' ')), "");
        output.trim_end().to_owned()
    };
    let scripts = home.folder("scripts");
    assert_contains(&ce("install scripts"), "supported_lrms");
    let blah = format!("supported_lrms=roadstead\nblah_libexec_directory={}\n", scripts.display());
    let (blah, root) = (home.write("blah.config", blah, 0o644), installation());
    let blahpd =
        format!("#!/bin/sh\nBLAHPD_CONFIG_LOCATION={} exec {}/bin/blahpd\n", blah.display(), root.display());
    home.write("blahpd", blahpd, 0o755);
    until_eq(|| ce("ping"), "0 No error");
    ce
}

fn submit(condor: &Condor, description: &str) {
    condor.submit(&format!(
        "universe = grid\ngrid_resource = batch roadstead\nbatch_queue = cms\n{description}\nqueue\n"
    ));
}

#[track_caller]
fn only_job(team: &Team) -> String {
    until(|| team.all("Job"), |jobs| jobs.len() == 1)[0].name().into()
}

#[test]
fn a_grid_job_runs_on_a_worker_and_its_files_come_back() {
    let policy = json!({"followers": {"secretNamespaces": ["gateway"]}});
    let (condor, fleet) = (Condor::start(), Fleet::with_policy("gateway", 0, [4, 0], policy));
    let (home, files) = (&fleet.home, &condor.home);
    let reader = "--clusterrole=roadstead:secret-reader --user=roadstead:controller";
    home.cluster.kubectl_ok(&format!("create rolebinding reader -n gateway {reader}"));
    let _ce = site(&condor, home);
    for (name, content, mode) in
        [("program", PROGRAM, 0o755), ("in.txt", "typed\n", 0o644), ("data.txt", "sent\n", 0o644)]
    {
        files.write(name, content, mode);
    }
    submit(
        &condor,
        "executable = program\narguments = \"-v 'two words' ;id *\"\nenvironment = \"GREETING='x y'\"\n\
         input = in.txt\noutput = out.txt\nerror = err.txt\ntransfer_input_files = data.txt\n\
         transfer_output_files = result.bin\nrequest_memory = 300\nbatch_runtime = 3600\n\
         +NodeNumber = 2\n+SMPGranularity = 2\nleave_in_queue = JobStatus == 4",
    );
    let name = only_job(home);
    let pod = home.job(&name)["spec"]["template"]["spec"].take();
    assert_eq!(pod["containers"][0]["resources"]["requests"], json!({"cpu": "2", "memory": "300Mi"}));
    assert_eq!(pod["activeDeadlineSeconds"], 3600);
    home.until_message(&name, "cpu");
    until_eq(|| condor.queue("JobStatus GridJobStatus"), "1 IDLE");

    home.edit_queue(quota(&[("gateway", 2)]));
    until_eq(|| condor.queue("JobStatus"), "2");
    Node::serve(&fleet.workers[0], || until_eq(|| condor.queue("JobStatus ExitCode"), "4 7"));
    assert_eq!(files.read("out.txt"), "-v|two words|;id|*|x y|typed\nsent\n");
    assert_eq!(files.read("err.txt"), "trouble\n");
    assert_eq!(std::fs::read(files.path("result.bin")).unwrap(), [0, 255]);
    fleet.until_clean();
    until_eq(|| (home.job(&name), home.get("Secret", &name)), (Value::Null, Value::Null));
}

#[test]
fn a_grid_job_can_be_held_resumed_and_removed() {
    let (condor, home) = (Condor::start(), Team::local("turnstile", 1));
    let ce = site(&condor, &home);
    condor.home.write("program", PROGRAM, 0o755);
    submit(&condor, "executable = program");
    let name = only_job(&home);
    until_eq(|| condor.queue("JobStatus"), "2");
    condor.run("condor_rm -all");
    until_eq(|| (home.job(&name), condor.queue("JobStatus")), (Value::Null, String::new()));

    let id = ce("submit -c program -q cms").replace("BLAHP_JOBID_PREFIX", "");
    let until_status =
        |status| until_contains(|| ce(&format!("status {id}")), &format!("JobStatus={status};"));
    until_status(2);
    for (command, status) in [("hold", 5), ("resume", 2), ("cancel", 3)] {
        assert_eq!(ce(&format!("{command} {}", id.replace("roadstead/", ""))), r" 0 No\ error");
        until_status(status);
    }
    assert_contains(&ce("submit -c program -q atlas"), r#"no queue for VO "atlas""#);
    assert_contains(&ce("status roadstead/turnstile/other"), "1ERROR: turnstile/other was not submitted");
}

#[test]
fn a_grid_job_that_asks_for_a_whole_node_gets_one() {
    let (condor, home) = (Condor::start(), Team::local("spacious", 0));
    let ce = site(&condor, &home);
    condor.home.write("program", PROGRAM, 0o755);
    assert_contains(&ce("submit -c program -q cms -z yes"), "set wholeNode");

    let binding =
        "create clusterrolebinding spacious --clusterrole=spacious-nodes --serviceaccount=spacious:ce";
    home.cluster.kubectl_ok(binding);
    let spot = spot_flavor();
    home.edit_flavor(spot);
    until_contains(|| ce("submit -c program -q cms -z yes"), "BLAHP_JOBID_PREFIX");
    let requests = |job: &str| {
        home.job(job)["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"].take()
    };
    let node = home
        .cluster
        .list("Node", "")
        .into_iter()
        .find(|it| it["metadata"]["labels"]["pool"] == "spot")
        .unwrap();
    assert_eq!(requests(&only_job(&home))["cpu"], node["status"]["allocatable"]["cpu"]);
    home.delete("Job", &only_job(&home));

    let settings: Value = condor.home.read("ce.yaml").parse().unwrap();
    let whole = json!({"cpu": "62", "memory": "240Gi"});
    condor.home.write("ce.yaml", with(settings, json!({"wholeNode": whole})).to_string(), 0o644);
    submit(&condor, "executable = program\n+WholeNodes = true");
    assert_eq!(requests(&only_job(&home)), whole);
}
