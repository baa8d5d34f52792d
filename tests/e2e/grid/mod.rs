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

/// A team whose queue has nothing of its own, and uses what is idle in that cohort.
fn guests<'a>(cluster: &'a Cluster, name: &'static str, owners: &str, settings: Value) -> Team<'a> {
    cluster.create(&object("QueuePolicy", name, json!({"opportunistic": true})));
    let nothing = with(quota(&[(owners, 0)]), json!({"cohortName": owners}));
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
        self.cluster.patch("PilotPool", &self.key("grid"), json!({"spec": spec}));
    }

    /// Its Jobs or its Pods, but not the probes'.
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
        text(&condition(&pool, type_)["message"]).into()
    }
}
