//! A compute entry point: runs the jobs that HTCondor's BLAHP hands over as queued Jobs.
//!
//! It acts with its own kubeconfig, as any user would. A job's files come back in its pod's log, and its copy
//! is kept on its worker until they have been stored here.

mod config;
mod inputs;
mod outputs;
mod receipts;
mod request;
mod submission;
mod whole_node;

use std::path::PathBuf;

use http_body_util::{BodyExt, Limited};
use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::WorkloadStatus;
use roadstead_api::visibility::{JobPods, LogOptions};
use roadstead_client::describe;
use roadstead_controller::jobs::{Job, kinds};
use roadstead_controller::workloads::OUT_OF_TIME;
use roadstead_model::cluster::{Key, Kind, Object, Owner, Stored};
use serde_json::{Value, json};

pub use self::config::Config;
use self::config::VoSource;
use self::outputs::{Destination, Outcome};
use self::receipts::{End, Receipt, Receipts};
pub use self::request::Request;
use self::submission::Submission;
use crate::visibility_client::{JobRef, VisibilityClient};

const LOG_LIMIT: usize = 16 << 20;
/// As a shell reports a process that was told to stop.
const TERMINATED: i32 = 143;
/// How long a job that has ended still counts as running, while its files are out of reach.
const FOR_ITS_FILES: SignedDuration = SignedDuration::from_mins(10);

pub struct EntryPoint {
    config: Config,
    inquiry: VisibilityClient,
    receipts: Receipts,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Idle,
    Running,
    Removed,
    Completed(i32),
    Held,
}

/// What a look at a job's Job shows.
enum Finding {
    Underway(State),
    Ended(Outcome),
    /// It has ended, but its files cannot be fetched, for this reason.
    Unfetched(String),
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

impl EntryPoint {
    pub fn new(config: Config, inquiry: VisibilityClient) -> Result<Self, String> {
        let usual = || Some(std::env::home_dir()?.join(".roadstead-ce"));
        let folder: PathBuf = config
            .state_folder
            .as_ref()
            .map(|shared| shared.join(rustix::process::getuid().as_raw().to_string()))
            .or_else(usual)
            .ok_or("this user has no home folder: set stateFolder")?;
        Ok(Self { config, inquiry, receipts: Receipts::open(folder)? })
    }

    /// Whether the cluster answers, and has the queues. An account need have rights to only one of them.
    pub async fn ping(&self) -> Result<(), String> {
        let mut outcome = Err("this account may get none of the LocalQueues: bind its role there".into());
        for queue in self.config.queues() {
            match self.inquiry.client.get(&queue.of(Kind::LOCAL_QUEUE)).await {
                Ok(Some(_)) => outcome = Ok(()),
                Ok(None) => return Err(format!("there is no LocalQueue {queue}")),
                Err(error) if error.code() == Some(403) => {}
                Err(error) => return Err(format!("cannot use {}: {error}", self.inquiry.server)),
            }
        }
        outcome
    }

    pub async fn submit(&self, request: &Request) -> Result<Key, String> {
        let queue = self.config.queue_of(&self.vo(request)?)?;
        let name: String = std::iter::repeat_with(fastrand::lowercase).take(10).collect();
        let key = queue.sibling(&format!("grid-{name}"));
        let mut size = request.resources(self.config.gpu_resource())?;
        if request.wants_whole_node() {
            size = whole_node::size(size, &queue, &self.config, &self.inquiry.client).await?;
        }
        let Submission { job, files, outputs } = Submission::new(request, &size, &self.config, &queue, &key)?;
        self.receipts.sweep();
        let container = self.config.container().into();
        self.receipts.write(
            &key,
            &Receipt {
                container,
                outputs,
                folder: Some(request.path(".")),
                end: None,
                unfetched_since: None,
            },
        )?;
        if let Err(error) = self.create(job, files).await {
            // It may have been made, though no answer came.
            drop(self.inquiry.client.delete(&key.of(Kind::JOB)).await);
            self.receipts.remove(&key);
            return Err(format!("cannot submit to LocalQueue {queue}: {error}"));
        }
        Ok(key)
    }

    /// The Job comes first, so that its files are owned by it from the start and cannot be left behind.
    async fn create(&self, job: Value, (kind, mut files): (Kind, Value)) -> Result<(), String> {
        let made = self.inquiry.client.create(Kind::JOB, job).await.map_err(text)?;
        let meta = serde_json::from_value(made["metadata"].clone()).map_err(text)?;
        files["metadata"]["ownerReferences"] = json!([Owner::new(Kind::JOB, &meta).shared()]);
        self.inquiry.client.create(kind, files).await.map(drop).map_err(text)
    }

    fn vo(&self, request: &Request) -> Result<String, String> {
        Ok(match self.config.vo_from {
            VoSource::Queue => request.queue.clone().unwrap_or_default(),
            VoSource::Project => request.project.clone().unwrap_or_default(),
            // It knows the users of a directory too.
            VoSource::User => {
                let said = std::process::Command::new("/usr/bin/id").arg("-un").output();
                String::from_utf8_lossy(&said.map_err(|error| format!("cannot run id: {error}"))?.stdout)
                    .trim()
                    .into()
            }
        })
    }

    fn receipt(&self, job: &Key) -> Result<Receipt, String> {
        self.receipts
            .read(job)?
            .ok_or_else(|| format!("{job} was not submitted by this user through this CE"))
    }

    /// A job counts as completed only once its files are here. Its Job is then deleted.
    pub async fn status(&self, key: &Key) -> Result<State, String> {
        let mut receipt = self.receipt(key)?;
        if receipt.end.is_none() {
            let object = self.inquiry.client.get(&key.of(Kind::JOB)).await.map_err(text)?;
            receipt.end = Some(match object.filter(|it| !it.meta.deleting) {
                None => End::Removed,
                Some(object) => match self.look_at(object, &receipt).await? {
                    Finding::Ended(outcome) => {
                        let (outputs, folder) = (&receipt.outputs, receipt.folder.as_deref());
                        End::Exited(outcome.store(&Destination { job: key.name(), outputs, folder })?)
                    }
                    Finding::Underway(state) => return Ok(state),
                    Finding::Unfetched(problem) => return self.await_files(key, receipt, &problem),
                },
            });
            self.receipts.write(key, &receipt)?;
        }
        self.inquiry.client.delete(&key.of(Kind::JOB)).await.map_err(text)?;
        Ok(if let Some(End::Exited(code)) = receipt.end { State::Completed(code) } else { State::Removed })
    }

    /// Its worker may be out of reach for a moment. A fault that lasts is reported, and nothing is given up.
    fn await_files(&self, key: &Key, mut receipt: Receipt, problem: &str) -> Result<State, String> {
        let now = Timestamp::now();
        if now.duration_since(*receipt.unfetched_since.get_or_insert(now)) > FOR_ITS_FILES {
            return Err(format!("{key} has ended, but its files cannot be fetched: {problem}"));
        }
        self.receipts.write(key, &receipt).map(|()| State::Running)
    }

    async fn look_at(&self, object: Object, receipt: &Receipt) -> Result<Finding, String> {
        let job = kinds::named(Kind::JOB.name).map(|kind| Job::read(kind, object)).transpose()?.flatten();
        let job = job.ok_or("its Job is not queued")?;
        if let Some(end) = &job.ended {
            let has_failed = end.reason != "Succeeded" || !receipt.outputs.is_empty();
            let lost = || Outcome::without_output(has_failed.into(), &end.message);
            let fetched = self.fetch_outcome(&job.meta.key, receipt).await;
            return Ok(fetched.map_or_else(Finding::Unfetched, |it| Finding::Ended(it.unwrap_or_else(lost))));
        } else if !job.is_suspended() {
            return Ok(Finding::Underway(if job.ready { State::Running } else { State::Idle }));
        }
        let workload = self.inquiry.client.get(&job.workload.of(Kind::WORKLOAD)).await.map_err(text)?;
        let Some(Stored::<Value, WorkloadStatus> { spec, status, .. }) =
            workload.map(Object::into_stored).transpose()?
        else {
            return Ok(Finding::Underway(State::Idle));
        };
        let is_late = status
            .scheduling_stats
            .iter()
            .flat_map(|it| &it.evictions)
            .any(|it| it.underlying_cause == OUT_OF_TIME);
        Ok(match spec["active"] == false {
            true if is_late => Finding::Ended(Outcome::without_output(TERMINATED, "It ran out of time.")),
            true => Finding::Underway(State::Held),
            false => Finding::Underway(State::Idle),
        })
    }

    /// `None` if it is lost for good.
    async fn fetch_outcome(&self, key: &Key, receipt: &Receipt) -> Result<Option<Outcome>, String> {
        let job = JobRef { key: key.clone(), kind: Some(Kind::JOB.name.into()) };
        let JobPods { cluster, mut pods, .. } = self.inquiry.pods(&job).await.map_err(text)?;
        pods.retain(|pod| pod.containers.iter().any(|it| it.name == receipt.container && it.starts > 0));
        let mut outcomes = Vec::new();
        for pod in &pods {
            let body = match self
                .inquiry
                .log(&job, cluster.is_some(), [&pod.name, &receipt.container], LogOptions::default())
                .await
            {
                Err(error) if matches!(error.code(), Some(400 | 404)) => continue,
                body => body.map_err(text)?,
            };
            let log = Limited::new(body, LOG_LIMIT).collect().await.map_err(|error| describe(&*error))?;
            outcomes.extend(Outcome::read(&String::from_utf8_lossy(&log.to_bytes())));
        }
        // Any other pod was stopped, and replaced.
        Ok(outcomes.into_iter().min_by_key(|outcome| outcome.exit_code == TERMINATED))
    }

    /// One that is gone already, or was never known, has been cancelled.
    pub async fn cancel(&self, key: &Key) -> Result<(), String> {
        let Some(mut receipt) = self.receipts.read(key)? else { return Ok(()) };
        self.inquiry.client.delete(&key.of(Kind::JOB)).await.map_err(text)?;
        receipt.end.get_or_insert(End::Removed);
        self.receipts.write(key, &receipt)
    }

    /// One that runs is stopped, and starts over once it is resumed.
    pub async fn set_held(&self, key: &Key, is_held: bool) -> Result<(), String> {
        self.receipt(key)?;
        let job = JobRef { key: key.clone(), kind: Some(Kind::JOB.name.into()) };
        let workload = key.sibling(&self.inquiry.explain(&job).await.map_err(text)?.job.metadata.name);
        self.inquiry
            .edit(&workload.of(Kind::WORKLOAD), json!({"spec": {"active": !is_held}}))
            .await
            .map_err(text)
    }
}
