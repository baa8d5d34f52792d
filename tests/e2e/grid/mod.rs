//! Pilots and the compute entry point, with HTCondor's own daemons on loopback.

mod condor;
mod entry_point;
mod node;
mod pilots;
mod pools;

use self::condor::Condor;
use self::node::Node;
use crate::fleet::Fleet;
use crate::support::*;

const TOKEN: &str = "pool-token";

/// Creates a team whose opportunistic queue has no quota, and uses the idle quota of `cohort`.
fn opportunistic_team<'a>(
    cluster: &'a Cluster,
    name: &'static str,
    cohort: &str,
    settings: Value,
) -> Team<'a> {
    cluster.add("QueuePolicy", name, json!({"opportunistic": true}));
    let nothing = with(quota(&[(cohort, 0)]), json!({"cohortName": cohort}));
    Team::new(cluster, name).with_queue(0, with(nothing, settings))
}

impl Team<'_> {
    fn pilot_pool(&self, changes: Value) -> Value {
        let container = json!({
            "name": "pilot",
            "image": "example.org/pilot:1",
            "command": ["condor_master", "-f"],
            "resources": {"requests": {"cpu": "1", "memory": "512Mi"}},
        });
        let spec = json!({
            "queueName": self.name,
            "pool": {"address": "127.0.0.1:1", "tokenSecret": {"name": TOKEN}},
            "template": {"metadata": {"annotations": {RUN_SECONDS: "9999"}}, "spec": {"containers": [container]}},
        });
        object("PilotPool", &self.key("grid"), with(spec, changes))
    }

    fn pool(&self) -> Value {
        self.get("PilotPool", "grid")
    }

    fn edit_pool(&self, spec: Value) {
        self.patch("PilotPool", "grid", json!({"spec": spec}));
    }

    /// Returns the pilots' Jobs or Pods, excluding those of probes.
    fn pilots(&self, kind: &str) -> Vec<Value> {
        let is_pilot = |it: &Value| it["metadata"]["labels"]["roadstead.dev/pilot-role"] == "pilot";
        self.all(kind).into_iter().filter(is_pilot).collect()
    }

    #[track_caller]
    fn until_pilots(&self, waiting: u32, running: u32) {
        let counts = |status: &Value| json!([status["waiting"], status["running"]]);
        until(|| self.pool()["status"].take(), |status| counts(status) == json!([waiting, running]));
    }

    /// Waits until a condition of the pool is `Status/Reason`, and returns its message.
    #[track_caller]
    fn until_pool(&self, type_: &str, wanted: &str) -> String {
        let pool = until(|| self.pool(), |pool| state(pool, type_) == wanted);
        message_of(&pool, type_).into()
    }
}
