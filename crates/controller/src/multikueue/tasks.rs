//! What dispatch has done for it besides watches and writes, and what comes of that.

use std::sync::Arc;

use roadstead_api::policy::Plugin;
use roadstead_engine::{Bar, Name};
use roadstead_model::cluster::{Key, Owner};
use roadstead_model::dependencies::Need;
use serde_json::Value;

use super::identity::Identity;

pub enum Errand {
    Vet(Query, Arc<Panel>),
    Deliver(Consignment),
}

pub enum Tidings {
    Vetted(Query, Answer),
    /// An error follows the worker's name.
    Delivered(Consignment, Result<(), String>),
}

/// Which workers will do for a job. Jobs that agree in all of this share one answer.
#[derive(PartialEq, Eq, Hash)]
pub struct Question {
    pub fleet: Name,
    pub edition: Edition,
    pub namespace: String,
    pub needs: Vec<Need>,
    /// A pod of each pod set, as JSON, if there are plug-ins to show them to.
    pub pods: Vec<String>,
}

/// It changes when a fleet or its policy is edited.
pub type Edition = u64;

/// One asking of a question.
pub struct Query {
    pub question: Arc<Question>,
    pub number: u64,
}

/// Who is asked, and about which workers.
pub struct Panel {
    pub identity: Identity,
    pub plugins: Vec<Plugin>,
    pub sites: Vec<Site>,
}

#[derive(Clone)]
pub struct Site {
    pub name: Name,
    pub connected: bool,
    /// As plug-ins see it.
    pub node: Arc<Value>,
}

#[derive(Default, PartialEq)]
pub struct Answer {
    pub bars: Vec<(Name, Bar)>,
    /// In thousandths of a score.
    pub biases: Vec<(Name, i64)>,
    /// Each plug-in that was asked, with how it failed if it did.
    pub troubles: Vec<(String, Option<String>)>,
}

/// What has to be on a worker before a job is placed there.
pub struct Consignment {
    pub identity: Identity,
    pub cluster: Key,
    pub workload: Key,
    /// What is sent stays for as long as this or another such owner does.
    pub offer: Owner,
    pub needs: Vec<Need>,
}
