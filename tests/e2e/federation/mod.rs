//! Clusters that join as equals. The shared fleet's two workers run Roadstead, and know nothing of each other.

mod joining;
mod mesh;
mod reaching;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::*;

/// One cluster as another's worker, in a namespace and a fleet of the test's name.
struct Pact {
    home: Team<'static>,
    host: Team<'static>,
    /// The manager's name for the worker.
    name: String,
}

fn east() -> &'static Cluster {
    &fleet().workers[0]
}

fn west() -> &'static Cluster {
    &fleet().workers[1]
}

fn decoded(data: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text(data)).unwrap()).unwrap()
}

impl Pact {
    fn between(manager: &'static Cluster, worker: &'static Cluster, name: &'static str) -> Self {
        let (home, host) = (Team { cluster: manager, name }, Team { cluster: worker, name });
        Self { home, host, name: format!("{name}-{}", worker.name) }
    }

    fn pair(&self) -> String {
        format!("{} {} --name {}", self.home.cluster.name, self.host.cluster.name, self.name)
    }

    fn arguments(&self, flags: &str) -> String {
        format!("join {} -n {name} --fleet {name} {flags}", self.pair(), name = self.home.name)
    }

    fn try_join(&self, flags: &str) -> Result<String, String> {
        fleet().roadstead(&self.arguments(flags))
    }

    #[track_caller]
    fn join(self, flags: &str) -> Self {
        self.try_join(&format!("--timeout 90s {flags}")).unwrap();
        self
    }

    fn leave(&self, flags: &str) -> Result<String, String> {
        fleet().roadstead(format!("leave {} {flags}", self.pair()).trim_end())
    }

    fn worker(&self) -> Value {
        self.home.cluster.get("MultiKueueCluster", &self.name)
    }

    /// The name of what was made for it.
    fn id(&self) -> String {
        text(&self.worker()["metadata"]["labels"]["roadstead.dev/joined"]).replace("-manager", "")
    }

    fn kubeconfig(&self) -> String {
        let name = self.worker()["spec"]["clusterSource"]["kubeConfig"]["location"].clone();
        decoded(
            &self.home.cluster.get("Secret", &format!("kueue-system/{}", text(&name)))["data"]["kubeconfig"],
        )
    }

    /// Waits until a job runs on the worker and says so at home, and returns the name that it has there.
    #[track_caller]
    fn until_running(&self, job: &str) -> String {
        let uid = self.home.job(job)["metadata"]["uid"].clone();
        let is_copy = |it: &Value| it["metadata"]["annotations"]["roadstead.dev/home-job"] == uid;
        let copy = until(|| self.host.all("Job").into_iter().find(is_copy), Option::is_some).unwrap();
        let name = text(&copy["metadata"]["name"]);
        self.host.until_running(name, 1);
        until_eq(|| self.home.job(job)["status"]["active"].clone(), 1);
        name.into()
    }

    #[track_caller]
    fn finish(&self, job: &str) {
        let copy = self.until_running(job);
        self.host.end_pods(&copy, 0);
        until_eq(|| state(&self.home.job(job), "Complete"), "True/CompletionsReached");
        until_eq(|| self.host.workload(&copy), Value::Null);
    }
}
