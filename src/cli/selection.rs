//! The jobs that `hold`, `release` and `cancel` act on: one by name, or all that match.

use anyhow::{Result, ensure};
use roadstead_api::keys;
use roadstead_api::visibility::{JobState, QueuedJob, QueuedKind};
use roadstead_model::cluster::{Key, Kind, Meta, ObjectRef, Source};
use roadstead_model::messages::counted;

use super::target::{parse_name, parse_namespace};
use super::{eprint, print};
use crate::visibility_client::{JobQuery, JobRef, Scope, VisibilityClient};

#[derive(clap::Args)]
pub struct Selection {
    /// NAME, KIND/NAME or KIND NAME, such as train or rayjob/tune.
    #[arg(value_name = "NAME", num_args = 1..=2, required_unless_present_any = ["selector", "user"], conflicts_with_all = ["selector", "user"])]
    words: Vec<String>,
    /// Instead of a name, choose the namespace's jobs with these labels, such as sweep=lr.
    #[arg(short = 'l', long, value_parser = not_blank)]
    selector: Option<String>,
    /// Instead of a name, choose this user's jobs in the namespace.
    #[arg(short, long, value_name = "NAME", value_parser = not_blank)]
    user: Option<String>,
    /// The namespace [default: the context's namespace].
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
}

/// An empty filter, as from a variable that is not set, would choose every job.
fn not_blank(text: &str) -> Result<String, &'static str> {
    Some(text.to_owned())
        .filter(|text| !text.trim_matches([' ', ',']).is_empty())
        .ok_or("it must not be empty")
}

impl Selection {
    fn namespace<'a>(&'a self, api: &'a VisibilityClient) -> &'a str {
        self.namespace.as_deref().unwrap_or(api.client.default_namespace())
    }

    pub fn name(&self, api: &VisibilityClient) -> Result<Option<JobRef>> {
        (!self.words.is_empty()).then(|| parse_name(&self.words, self.namespace(api))).transpose()
    }

    /// Acts on the named job, or on each match that is in one of these states, and prints the results. One job's failure
    /// does not spare the others.
    pub async fn for_each(
        &self,
        api: &VisibilityClient,
        states: &[JobState],
        act: impl AsyncFn(QueuedJob) -> Result<String>,
    ) -> Result<()> {
        if let Some(name) = self.name(api)? {
            return Ok(print(act(api.explain(&name).await?.job).await?)?);
        }
        let (labels, user) =
            (self.selector.clone().unwrap_or_default(), self.user.clone().unwrap_or_default());
        let query = JobQuery { labels, user, states: states.into(), ..JobQuery::default() };
        let jobs = api.all_jobs(&Scope::Namespace(self.namespace(api).into()), &query).await?;
        if jobs.is_empty() {
            eprint(format!("No such jobs found in namespace {}.", self.namespace(api)));
        }
        let mut failures = 0;
        for job in jobs {
            match act(job).await {
                Ok(result) => print(result)?,
                Err(error) => {
                    failures += 1;
                    eprint(format!("error: {error:#}"));
                }
            }
        }
        ensure!(failures == 0, "{} could not be changed", counted(failures, "job"));
        Ok(())
    }
}

pub fn workload_of(QueuedJob { metadata, .. }: &QueuedJob) -> ObjectRef {
    Key::new(metadata.namespace.as_deref().unwrap_or_default(), &metadata.name).of(Kind::WORKLOAD)
}

/// Returns the job's own object, or the pods of a group. A Workload that has no job has none.
pub async fn objects_of(api: &VisibilityClient, job: &QueuedJob) -> Result<Vec<ObjectRef>> {
    let Some(QueuedKind { api_version, kind, plural }) = &job.resource else { return Ok(Vec::new()) };
    if *kind == job.job.kind {
        return Ok(vec![workload_of(job).key.sibling(&job.job.name).of(Kind::dynamic(
            api_version,
            kind,
            plural,
        ))]);
    }
    let source = Source {
        namespace: job.metadata.namespace.clone(),
        labels: keys::MANAGED.into(),
        metadata_only: true,
        ..Source::all(Kind::POD)
    };
    let (is_member, mut pods) =
        (|pod: &Meta| pod.annotation_or_label(keys::GROUP_NAME) == Some(&job.metadata.name), Vec::new());
    api.client
        .list(&source, |pod| pods.extend(is_member(&pod.meta).then(|| pod.meta.key.of(Kind::POD))))
        .await?;
    ensure!(!pods.is_empty(), "{} has no pods now: try again", job.job);
    Ok(pods)
}
