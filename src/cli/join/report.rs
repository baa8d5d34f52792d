//! What `join` prints.

use std::time::Duration;

use anyhow::{Error, bail};
use roadstead_api::keys;
use roadstead_model::messages::list;
use serde_json::{Value, json};

use crate::cli::{remark, say};
use crate::join::{Joining, PLACEHOLDER, Trust};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Only {
    Manager,
    Worker,
}

pub async fn manifests(joining: &Joining, format: Option<Format>, only: Option<Only>) -> anyhow::Result<()> {
    let sides = [
        (Only::Worker, "worker", &joining.worker, joining.on_worker().await.map_err(Error::msg)?),
        (Only::Manager, "manager", &joining.manager, joining.on_manager(None).await.map_err(Error::msg)?),
    ];
    for (_, role, side, wanted) in sides.into_iter().filter(|(which, ..)| only.is_none_or(|it| it == *which))
    {
        let items: Vec<Value> = wanted.into_iter().map(|each| each.manifest).collect();
        if format == Some(Format::Json) {
            say(format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": items})))?;
            continue;
        }
        for item in items {
            say(format!("---\n# For the {role}, {side}.\n{}", serde_saphyr::to_string(&item)?.trim_end()))?;
        }
    }
    match &joining.trust {
        Some(trust) => remark(what_to_trust(joining, trust)?),
        None if only == Some(Only::Worker) => {}
        None => remark(format!(
            "The manager's Secret has {PLACEHOLDER} where the token goes. Once the worker has its objects, {}.",
            joining.token_advice()
        )),
    }
    if joining.terms.tunnel.is_some() {
        remark(
            "The tunnel's Secrets hold its private key, so keep them out of plain Git. Take both from one run.",
        );
    }
    Ok(())
}

fn what_to_trust(joining: &Joining, trust: &Trust) -> anyhow::Result<String> {
    let entry = serde_saphyr::to_string(&json!({"jwt": [trust.authenticator]}))?;
    Ok(format!(
        "The API server of {} needs this in its --authentication-config file:\n\n{entry}",
        joining.worker
    ))
}

pub async fn until_connected(joining: &Joining, patience: Duration) -> anyhow::Result<()> {
    if let Err(problem) = joining.until_connected(patience).await {
        let advice = match (&joining.trust, &joining.terms.tunnel) {
            (Some(trust), _) => what_to_trust(joining, trust)?,
            (_, Some(address)) => format!("The worker has to reach the manager's --tunnel-address at {address}."),
            _ => "If the manager knows the worker by another address, give it as --server. If it cannot call the \
                  worker at all, use --tunnel."
                .into(),
        };
        bail!("{problem}\n{advice}\nThe objects stay. Run join again to check, or leave to remove them.");
    }
    Ok(())
}

pub async fn outcome(joining @ Joining { manager, worker, terms, .. }: &Joining) -> anyhow::Result<()> {
    say(format!(
        "\n{:?} is connected, as worker {:?} of {:?} in fleet {:?}.",
        worker.name, terms.name, manager.name, terms.fleet
    ))?;
    let queues = joining.fleet_queues().await.map_err(Error::msg)?;
    for (queue, lack) in queues.iter().filter_map(|(queue, lack)| Some((queue, lack.as_ref()?))) {
        remark(format!("warning: jobs of LocalQueue {queue} cannot go there yet: {lack}, or use --queues."));
    }
    let open: Vec<_> = queues.iter().filter(|(_, lack)| lack.is_none()).map(|(queue, _)| queue).collect();
    if let Some(first) = open.first() {
        let (all, label) = (list(open.iter(), ", "), keys::QUEUE_NAME);
        say(format!("It takes the jobs of LocalQueue {all}. Give one the label {label}: {}.", first.name()))?;
    }
    let has_queue = |namespace: &str| queues.iter().any(|(queue, _)| queue.namespace() == Some(namespace));
    let without = Vec::from_iter(terms.namespaces.iter().filter(|it| !has_queue(it)));
    if !without.is_empty() {
        say(format!(
            "No queue of namespace {} leads to it yet. Make a LocalQueue there, for a ClusterQueue that has the fleet's \
             AdmissionCheck.",
            list(without.iter(), ", ")
        ))?;
    }
    Ok(())
}
