//! Budgets, and the plan of a change to one.

use super::*;

#[test]
fn a_draining_budget_stops_its_jobs_and_more_hours_start_them_again() {
    let team = Team::local("budget-drain", 4);
    let spec = json!({"subject": {"clusterQueue": team.name}, "period": "Year", "hours": {"cpu": 0.002}, "whenSpent": "Drain"});
    team.cluster.add("Budget", team.name, spec.clone());
    team.cluster.until_condition("Budget", team.name, "Active", "True/Ready");
    team.submit("train", 2);
    team.until_waiting_with("train", "BudgetSpent", "It is renewed at");
    team.cluster.until_condition("Budget", team.name, "Spent", "True/Spent");
    let tenant = team.tenant(&["roadstead:batch-user"]);
    until_contains(|| tenant.roadstead("budgets").unwrap_or_default(), "Spent");

    team.cluster.patch("Budget", team.name, json!({"spec": {"hours": {"cpu": 10}}}));
    team.until_running("train", 2);
    team.submit_with("long", 2, labelled("max-exec-time-seconds", "36000"));
    team.until_waiting_with("long", "BudgetTooLow", "needs 20 more");
}

#[test]
fn a_budget_names_what_is_missing() {
    let cluster = &fleet().manager;
    cluster.add(
        "Budget",
        "of-nothing",
        json!({"subject": {"cohort": "nothing"}, "period": "Day", "hours": {"cpu": 1}}),
    );
    cluster.until_condition("Budget", "of-nothing", "Active", "False/NotFound");
}

#[test]
fn a_plan_of_changes_lists_only_the_jobs_that_a_new_rule_affects() {
    let sandbox = Sandbox::start("--workers 0");
    let team = Team::new(&sandbox.manager, "lab").with_queue(4, json!({}));
    let policy = |jobs: u32| json!({"limits": [{"per": "LocalQueue", "runningJobs": jobs}]});
    set_policy(&team, policy(1));
    team.run("runs", 1);
    team.submit_pending("limited", 1, "LocalQueueLimit");
    team.submit_with("dependent", 1, annotations(json!({"roadstead.dev/after": "runs"})));
    team.until_waiting("dependent", "WaitingForDependencies");
    let file = versioned(object("QueuePolicy", "lab", policy(5))).to_string();
    let plan = |flags: &str| -> Value {
        serde_json::from_str(
            &printed(&mut sandbox.command(&format!("plan --live{flags} -o json -f -")), &file).unwrap(),
        )
        .unwrap()
    };
    let (whole, changes, limited) = (plan(""), plan(" --changes"), team.workload_key("limited"));
    assert_eq!(whole["pending"], json!([team.workload_key("dependent")]));
    assert!(changes["admitted"][limited].is_object() && changes["pending"] == json!([]), "{changes}");
}
