//! A grid compute entry point (CE): runs the jobs that HTCondor's BLAHP submits as queued Jobs.
//!
//! The CE uses its own kubeconfig, as any user would. A job's input files travel in a Secret or ConfigMap, and its
//! output files come back in its pod's log. The job's copy is kept on its worker until those files are stored here.

mod config;
mod outputs;
mod records;
mod request;
mod submission;
mod whole_node;

use http_body_util::{BodyExt, Limited};
use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::WorkloadStatus;
use roadstead_api::visibility::{JobPods, LogOptions};
use roadstead_client::root_cause;
use roadstead_controller::jobs::{Job, kinds};
use roadstead_controller::workloads::EXECUTION_TIME_EXCEEDED;
use roadstead_model::cluster::{Key, Kind, Object, Owner, Stored};
use serde_json::{Value, json};

pub use self::config::Config;
use self::config::VoSource;
use self::outputs::Outcome;
use self::records::{End, JobRecord, JobRecords};
pub use self::request::Request;
use self::submission::Submission;
use crate::visibility_client::{JobRef, VisibilityClient};

const LOG_LIMIT: usize = 16 << 20;
/// The exit code that a shell reports for a process that SIGTERM ended.
const TERMINATED: i32 = 143;
/// How long a job that has ended is still reported as running, while its output files cannot be fetched.
const FETCH_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

pub struct EntryPoint {
    config: Config,
    api: VisibilityClient,
    records: JobRecords,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Idle,
    Running,
    Removed,
    Completed(i32),
    Held,
}

/// What a grid job's Job shows.
enum Observation {
    Unfinished(State),
    Ended(Outcome),
    /// The Job has ended, but its output files cannot be fetched, for this reason.
    FetchFailed(String),
}

fn to_message(error: impl ToString) -> String {
    error.to_string()
}

impl EntryPoint {
    pub fn new(config: Config, api: VisibilityClient) -> Result<Self, String> {
        let own_home = || Some(std::env::home_dir()?.join(".roadstead-ce"));
        let user = rustix::process::getuid().as_raw().to_string();
        let folder = config.state_folder.as_ref().map(|shared| shared.join(user)).or_else(own_home);
        let folder = folder.ok_or("this user has no home folder: set stateFolder")?;
        Ok(Self { config, api, records: JobRecords::open(folder)? })
    }

    /// Checks that the cluster answers, and has the LocalQueues. The account needs permission to get only one of them.
    pub async fn ping(&self) -> Result<(), String> {
        let mut outcome = Err("this account may get none of the LocalQueues: bind its role there".into());
        for queue in self.config.queues() {
            match self.api.client.get(&queue.of(Kind::LOCAL_QUEUE)).await {
                Ok(Some(_)) => outcome = Ok(()),
                Ok(None) => return Err(format!("there is no LocalQueue {queue}")),
                Err(error) if error.code() == Some(403) => {}
                Err(error) => return Err(format!("cannot use {}: {error}", self.api.server)),
            }
        }
        outcome
    }

    pub async fn submit(&self, request: &Request) -> Result<Key, String> {
        let queue = self.config.queue_of(&self.vo(request)?)?;
        let name: String = std::iter::repeat_with(fastrand::lowercase).take(10).collect();
        let key = queue.sibling(&format!("grid-{name}"));
        let size = self.job_size(request, &queue).await?;
        let Submission { job, files, outputs } = Submission::new(request, &size, &self.config, &queue, &key)?;
        self.records.delete_expired();
        let container = self.config.container().into();
        let folder = Some(request.path("."));
        self.records
            .write(&key, &JobRecord { container, outputs, folder, end: None, unfetched_since: None })?;
        if let Err(error) = self.create(job, files).await {
            // The Job may have been created, even though the request failed.
            drop(self.api.client.delete(&key.of(Kind::JOB)).await);
            self.records.remove(&key);
            return Err(format!("cannot submit to LocalQueue {queue}: {error}"));
        }
        Ok(key)
    }

    /// Creates the Job and then its input files, so that the Job owns them from the start and they cannot be orphaned.
    async fn create(&self, job: Value, (kind, mut files): (Kind, Value)) -> Result<(), String> {
        let created = self.api.client.create(Kind::JOB, job).await.map_err(to_message)?;
        let meta = serde_json::from_value(created["metadata"].clone()).map_err(to_message)?;
        files["metadata"]["ownerReferences"] = json!([Owner::new(Kind::JOB, &meta).non_controller()]);
        self.api.client.create(kind, files).await.map(drop).map_err(to_message)
    }

    /// Returns the job's virtual organisation (VO), which decides its queue.
    fn vo(&self, request: &Request) -> Result<String, String> {
        Ok(match self.config.vo_from {
            VoSource::Queue => request.queue.clone().unwrap_or_default(),
            VoSource::Project => request.project.clone().unwrap_or_default(),
            // Unlike /etc/passwd, `id` also knows the users of a directory service.
            VoSource::User => {
                let output = std::process::Command::new("/usr/bin/id").arg("-un").output();
                let output = output.map_err(|error| format!("cannot run id: {error}"))?;
                String::from_utf8_lossy(&output.stdout).trim().into()
            }
        })
    }

    fn record(&self, job: &Key) -> Result<JobRecord, String> {
        self.records.read(job)?.ok_or_else(|| format!("{job} was not submitted by this user through this CE"))
    }

    /// Returns a job's state. A job is completed only once its output files are stored here. Its Job is then deleted.
    pub async fn status(&self, key: &Key) -> Result<State, String> {
        let mut record = self.record(key)?;
        if record.end.is_none() {
            let object = self.api.client.get(&key.of(Kind::JOB)).await.map_err(to_message)?;
            record.end = Some(match object.filter(|job| !job.meta.deleting) {
                None => End::Removed,
                Some(object) => match self.observe(object, &record).await? {
                    Observation::Ended(outcome) => {
                        End::Exited(outcome.store(key.name(), &record.outputs, record.folder.as_deref())?)
                    }
                    Observation::Unfinished(state) => return Ok(state),
                    Observation::FetchFailed(problem) => return self.await_files(key, record, &problem),
                },
            });
            self.records.write(key, &record)?;
        }
        self.api.client.delete(&key.of(Kind::JOB)).await.map_err(to_message)?;
        Ok(if let Some(End::Exited(code)) = record.end { State::Completed(code) } else { State::Removed })
    }

    /// Reports a job as running while its worker may be briefly unreachable. Later this fails, but the Job is kept.
    fn await_files(&self, key: &Key, mut record: JobRecord, problem: &str) -> Result<State, String> {
        let now = Timestamp::now();
        if now.duration_since(*record.unfetched_since.get_or_insert(now)) > FETCH_TIMEOUT {
            return Err(format!("{key} has ended, but its files cannot be fetched: {problem}"));
        }
        self.records.write(key, &record).map(|()| State::Running)
    }

    async fn observe(&self, object: Object, record: &JobRecord) -> Result<Observation, String> {
        let job = kinds::named(Kind::JOB.name).map(|kind| Job::read(kind, object)).transpose()?.flatten();
        let job = job.ok_or("its Job is not queued")?;
        if let Some(end) = &job.ended {
            let has_failed = end.reason != "Succeeded" || !record.outputs.is_empty();
            let lost = || Outcome::without_output(has_failed.into(), &end.message);
            let fetched = self.fetch_outcome(&job.meta.key, record).await;
            return Ok(fetched.map_or_else(Observation::FetchFailed, |found| {
                Observation::Ended(found.unwrap_or_else(lost))
            }));
        } else if !job.is_suspended() {
            return Ok(Observation::Unfinished(if job.ready { State::Running } else { State::Idle }));
        }
        let workload = self.api.client.get(&job.workload.of(Kind::WORKLOAD)).await.map_err(to_message)?;
        let Some(Stored::<Value, WorkloadStatus> { spec, status, .. }) =
            workload.map(Object::into_stored).transpose()?
        else {
            return Ok(Observation::Unfinished(State::Idle));
        };
        let mut evictions = status.scheduling_stats.iter().flat_map(|stats| &stats.evictions);
        let is_out_of_time = evictions.any(|eviction| eviction.underlying_cause == EXECUTION_TIME_EXCEEDED);
        Ok(match spec["active"] == false {
            true if is_out_of_time => {
                Observation::Ended(Outcome::without_output(TERMINATED, "It ran out of time."))
            }
            true => Observation::Unfinished(State::Held),
            false => Observation::Unfinished(State::Idle),
        })
    }

    /// Reads a job's exit code and output files from its pods' logs. Returns `None` if they are lost for good.
    async fn fetch_outcome(&self, key: &Key, record: &JobRecord) -> Result<Option<Outcome>, String> {
        let job = JobRef { key: key.clone(), kind: Some(Kind::JOB.name.into()) };
        let JobPods { cluster, mut pods, .. } = self.api.pods(&job).await.map_err(to_message)?;
        pods.retain(|pod| pod.containers.iter().any(|it| it.name == record.container && it.starts > 0));
        let mut outcomes = Vec::new();
        for pod in &pods {
            let log =
                self.api.log(&job, cluster.is_some(), [&pod.name, &record.container], LogOptions::default());
            let body = match log.await {
                Err(error) if matches!(error.code(), Some(400 | 404)) => continue,
                body => body.map_err(to_message)?,
            };
            let log = Limited::new(body, LOG_LIMIT).collect().await.map_err(|error| root_cause(&*error))?;
            outcomes.extend(Outcome::read(&String::from_utf8_lossy(&log.to_bytes())));
        }
        // Prefer a pod that ended by itself, since any other pod was stopped and replaced.
        Ok(outcomes.into_iter().min_by_key(|outcome| outcome.exit_code == TERMINATED))
    }

    /// Deletes a job. Cancelling a job that is deleted or unknown succeeds.
    pub async fn cancel(&self, key: &Key) -> Result<(), String> {
        let Some(mut record) = self.records.read(key)? else { return Ok(()) };
        self.api.client.delete(&key.of(Kind::JOB)).await.map_err(to_message)?;
        record.end.get_or_insert(End::Removed);
        self.records.write(key, &record)
    }

    /// Holds or resumes a job. A running job is stopped, and starts over when it is resumed.
    pub async fn set_held(&self, key: &Key, is_held: bool) -> Result<(), String> {
        self.record(key)?;
        let job = JobRef { key: key.clone(), kind: Some(Kind::JOB.name.into()) };
        let workload = key.sibling(&self.api.explain(&job).await.map_err(to_message)?.job.metadata.name);
        let patch = json!({"spec": {"active": !is_held}});
        self.api.merge_patch(&workload.of(Kind::WORKLOAD), patch).await.map_err(to_message)
    }
}
