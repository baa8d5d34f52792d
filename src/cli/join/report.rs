//! What `join` prints: the manifests of a dry run, advice on a failed connection, and a summary.

use anyhow::Result;
use roadstead_api::keys;
use roadstead_model::messages::list;
use serde_json::{Value, json};

use crate::cli::{eprint, print};
use crate::join::{Join, TOKEN_PLACEHOLDER, TokenTrust};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Side {
    Manager,
    Worker,
}

pub async fn print_manifests(join: &Join, format: Option<Format>, only: Option<Side>) -> Result<()> {
    let sides = [
        (Side::Worker, "worker", &join.worker, join.worker_objects().await?),
        (Side::Manager, "manager", &join.manager, join.manager_objects(None).await?),
    ];
    for (_, role, cluster, objects) in
        sides.into_iter().filter(|(side, ..)| only.is_none_or(|it| it == *side))
    {
        let items: Vec<Value> = objects.into_iter().map(|object| object.manifest).collect();
        if format == Some(Format::Json) {
            print(format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": items})))?;
            continue;
        }
        for item in items {
            let yaml = serde_saphyr::to_string(&item)?;
            print(format!("---\n# For the {role}, {cluster}.\n{}", yaml.trim_end()))?;
        }
    }
    match &join.trust {
        Some(trust) => eprint(authentication_advice(join, trust)?),
        None if only == Some(Side::Worker) => {}
        None => eprint(format!(
            "The manager's Secret has {TOKEN_PLACEHOLDER} where the token goes. Once the worker has its objects, {}.",
            join.token_advice()
        )),
    }
    if join.settings.tunnel.is_some() {
        eprint(
            "The tunnel's Secrets hold its private key, so keep them out of plain Git. Take both from one run.",
        );
    }
    Ok(())
}

fn authentication_advice(Join { worker, .. }: &Join, trust: &TokenTrust) -> Result<String> {
    let entry = serde_saphyr::to_string(&json!({"jwt": [trust.authenticator]}))?;
    Ok(format!("The API server of {worker} needs this in its --authentication-config file:\n\n{entry}"))
}

/// Says what to check if the manager cannot connect to the worker.
pub fn connection_advice(join: &Join) -> Result<String> {
    Ok(match (&join.trust, &join.settings.tunnel) {
        (Some(trust), _) => authentication_advice(join, trust)?,
        (_, Some(address)) => format!("The worker has to reach the manager's --tunnel-address at {address}."),
        _ => {
            "If the manager knows the worker by another address, give it as --server. If it cannot call the \
              worker at all, use --tunnel."
                .into()
        }
    })
}

pub async fn print_summary(join @ Join { manager, worker, settings, .. }: &Join) -> Result<()> {
    print(format!(
        "\n{:?} is connected, as worker {:?} of {:?} in fleet {:?}.",
        worker.name, settings.name, manager.name, settings.fleet
    ))?;
    let queues = join.fleet_queues().await?;
    let mut usable = Vec::new();
    for (queue, problem) in &queues {
        match problem {
            Some(why) => eprint(format!(
                "warning: jobs of LocalQueue {queue} cannot go there yet: {why}, or use --queues."
            )),
            None => usable.push(queue),
        }
    }
    if let Some(first) = usable.first() {
        let (all, label, name) = (list(usable.iter(), ", "), keys::QUEUE_NAME, first.name());
        print(format!("It takes the jobs of LocalQueue {all}. Give a job the label {label}: {name}."))?;
    }
    let has_queue = |namespace: &str| queues.iter().any(|(queue, _)| queue.namespace() == Some(namespace));
    let without_queue = Vec::from_iter(settings.namespaces.iter().filter(|namespace| !has_queue(namespace)));
    if !without_queue.is_empty() {
        print(format!(
            "No queue of namespace {} leads to it yet. Create a LocalQueue there, for a ClusterQueue that has the \
             fleet's AdmissionCheck.",
            list(without_queue.iter(), ", ")
        ))?;
    }
    Ok(())
}
