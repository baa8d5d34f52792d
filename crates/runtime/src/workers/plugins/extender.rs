//! Calls a plug-in over HTTP, by kube-scheduler's extender protocol, with workers in place of nodes.
//!
//! As in Go, JSON keys are sent capitalised, and are read in any case.

use std::time::Duration;

use roadstead_api::policy;
use roadstead_client::crypto_provider;
use roadstead_controller::multikueue::tasks::CandidateWorker;
use roadstead_engine::{FilterRejection, Name};
use serde_json::{Value, json};
use ureq::Agent;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use super::{Evaluation, PluginError, PluginResult};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RESPONSE_SIZE: u64 = 4 << 20;

pub struct Extender {
    spec: policy::Extender,
    agent: Agent,
}

fn bad_reply(what: impl std::fmt::Display) -> PluginError {
    PluginError::Other(format!("answered with {what}"))
}

fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut fields = object.as_object().into_iter().flatten();
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, value)| value)
}

fn items<'a>(list: &'a Value, what: &str) -> PluginResult<&'a [Value]> {
    match list {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        _ => Err(bad_reply(format_args!("{what} that are not a list"))),
    }
}

fn verb(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().filter(|verb| !verb.is_empty())
}

fn parse_ca_bundle(bundle: &str) -> Result<RootCerts, String> {
    let certificates = parse_pem(bundle.as_bytes()).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    let certificates: Vec<_> = certificates.collect();
    if certificates.is_empty() {
        return Err("has no PEM certificate in its caBundle".into());
    }
    Ok(RootCerts::new_with_certs(&certificates))
}

impl Extender {
    pub fn new(spec: &policy::Extender) -> Result<Self, String> {
        let roots = spec.ca_bundle.as_deref().map_or(Ok(RootCerts::PlatformVerifier), parse_ca_bundle)?;
        let tls =
            TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(crypto_provider());
        let timeout = spec.http_timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0.unsigned_abs());
        let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent = config.timeout_global(Some(timeout)).tls_config(tls.build()).build().into();
        Ok(Self { spec: spec.clone(), agent })
    }

    /// Returns what `evaluate` returns when it times out.
    pub fn timed_out(&self) -> PluginResult {
        match verb(&self.spec.filter_verb) {
            Some(_) => Err(PluginError::Timeout),
            None => Ok(Evaluation { score_failure: Some(PluginError::Timeout), ..Evaluation::default() }),
        }
    }

    /// Calls the filter verb, and then the prioritize verb. This blocks.
    pub fn evaluate(&self, pod: &Value, workers: &[CandidateWorker]) -> PluginResult {
        let mut evaluation = Evaluation::default();
        let mut feasible = workers.to_vec();
        if let Some(verb) = verb(&self.spec.filter_verb) {
            evaluation.rejected =
                rejections(&self.call(verb, pod, workers)?, workers, self.spec.node_cache_capable)?;
            feasible.retain(|worker| evaluation.rejected.iter().all(|(name, _)| *name != worker.name));
        }
        if let Some(verb) = verb(&self.spec.prioritize_verb).filter(|_| feasible.len() > 1) {
            match self.call(verb, pod, &feasible).and_then(|reply| scores(&reply, &feasible)) {
                Ok(scores) => evaluation.scores = scores,
                Err(failure) => evaluation.score_failure = Some(failure),
            }
        }
        Ok(evaluation)
    }

    fn call(&self, verb: &str, pod: &Value, workers: &[CandidateWorker]) -> PluginResult<Value> {
        let (names, nodes): (Vec<_>, Vec<_>) =
            workers.iter().map(|worker| (&worker.name, &worker.node)).unzip();
        let body = match self.spec.node_cache_capable {
            true => json!({"Pod": pod, "Nodes": null, "NodeNames": names}),
            false => json!({"Pod": pod, "Nodes": {"metadata": {}, "items": nodes}, "NodeNames": null}),
        };
        let failure = |error| match error {
            ureq::Error::Timeout(_) => PluginError::Timeout,
            // ureq's message would quote the URL, which tenants must not see.
            ureq::Error::BadUri(_) => PluginError::Other("has a urlPrefix that is not a URL".into()),
            error => PluginError::Other(format!("could not be called: {error}")),
        };
        let url = format!("{}/{verb}", self.spec.url_prefix.trim_end_matches('/'));
        let request = self.agent.post(url).content_type("application/json");
        let mut reply = request.send(body.to_string()).map_err(failure)?;
        if reply.status() != 200 {
            return Err(bad_reply(format_args!("status {}", reply.status().as_u16())));
        }
        let bytes = reply.body_mut().with_config().limit(MAX_RESPONSE_SIZE).read_to_vec().map_err(failure)?;
        serde_json::from_slice(&bytes).map_err(|_| bad_reply("something other than JSON"))
    }
}

/// Parses a filter response. Only the workers that it lists pass, and its maps of failures only give the reasons.
fn rejections(
    reply: &Value,
    workers: &[CandidateWorker],
    by_name: bool,
) -> PluginResult<Vec<(Name, FilterRejection)>> {
    if !reply.is_object() {
        return Err(bad_reply("something other than an object"));
    } else if let Some(error) = field(reply, "Error").as_str().filter(|error| !error.is_empty()) {
        return Err(bad_reply(format_args!("an error: {error}")));
    }
    let passed: Vec<_> = match field(reply, "NodeNames") {
        names if by_name && !names.is_null() => items(names, "NodeNames")?.iter().collect(),
        _ => {
            let nodes = items(field(field(reply, "Nodes"), "items"), "Nodes")?;
            nodes.iter().map(|node| field(field(node, "metadata"), "name")).collect()
        }
    };
    if let Some(unknown) = passed.iter().find(|name| workers.iter().all(|worker| **name != &*worker.name)) {
        return Err(bad_reply(format_args!("a node that it was not asked about, {unknown}")));
    }
    let rejection = |CandidateWorker { name, .. }: &CandidateWorker| {
        let reason_in = |map| field(reply, map)[&**name].as_str();
        let unresolvable = reason_in("FailedAndUnresolvableNodes");
        let reason = unresolvable.or(reason_in("FailedNodes")).unwrap_or_default().into();
        (name.clone(), FilterRejection { reason, is_transient: unresolvable.is_none() })
    };
    let is_rejected = |worker: &&CandidateWorker| passed.iter().all(|name| **name != *worker.name);
    Ok(workers.iter().filter(is_rejected).map(rejection).collect())
}

fn scores(reply: &Value, workers: &[CandidateWorker]) -> PluginResult<Vec<(Name, i64)>> {
    let entries = items(reply, "scores")?;
    let score_of = |CandidateWorker { name, .. }: &CandidateWorker| {
        let score =
            entries.iter().find(|entry| *field(entry, "Host") == **name).map(|entry| field(entry, "Score"));
        let score = score.filter(|score| !score.is_null()).map_or(Some(0), Value::as_i64);
        Ok((name.clone(), score.ok_or_else(|| bad_reply("a score that is not an integer"))?))
    };
    workers.iter().map(score_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn workers() -> [CandidateWorker; 2] {
        let worker =
            |name: &str| CandidateWorker { name: name.into(), connected: true, node: Value::Null.into() };
        ["a", "b"].map(worker)
    }

    #[test]
    fn a_filter_response_is_read_as_kube_scheduler_reads_it() {
        let only_a = json!({"items": [{"metadata": {"name": "a"}}]});
        for (reply, by_name, expected) in [
            (json!({"nodenames": ["a"], "failedNodes": {"b": "full"}}), true, "b full true"),
            (json!({"Nodes": only_a, "FailedAndUnresolvableNodes": {"b": "old"}}), true, "b old false"),
            (json!({"nodes": only_a, "NodeNames": ["b"], "error": ""}), false, "b  true"),
            (json!({}), true, "a  true, b  true"),
            (json!({"NodeNames": ["a"], "Error": "oops"}), true, "answered with an error: oops"),
            (json!({"NodeNames": ["c"]}), true, r#"answered with a node that it was not asked about, "c""#),
            (json!({"NodeNames": 7}), true, "answered with NodeNames that are not a list"),
            (json!([]), true, "answered with something other than an object"),
        ] {
            let describe =
                |(name, it): &(Name, FilterRejection)| format!("{name} {} {}", it.reason, it.is_transient);
            let actual = match rejections(&reply, &workers(), by_name) {
                Ok(rejected) => Vec::from_iter(rejected.iter().map(describe)).join(", "),
                Err(error) => error.message(),
            };
            assert_eq!(actual, expected);
        }
    }

    #[test]
    fn an_omitted_host_scores_zero_and_an_unknown_host_is_ignored() {
        let reply = json!([{"host": "b", "score": 7}, {"Host": "c", "Score": 9}]);
        assert_eq!(scores(&reply, &workers()), Ok(vec![("a".into(), 0), ("b".into(), 7)]));
        assert!(scores(&json!([{"Host": "a", "Score": 0.5}]), &workers()).is_err());
    }
}
