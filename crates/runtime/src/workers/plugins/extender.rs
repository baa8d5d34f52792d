//! kube-scheduler's extender protocol. Its keys are sent capitalised, and read in any case, as Go does.

use std::time::Duration;

use roadstead_api::policy;
use roadstead_client::provider;
use roadstead_controller::multikueue::tasks::CandidateWorker;
use roadstead_engine::{Bar, Name};
use serde_json::{Value, json};
use ureq::Agent;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use super::{Failure, Opinion};

const USUAL_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_LIMIT: u64 = 4 << 20;

pub struct Extender {
    spec: policy::Extender,
    agent: Agent,
}

fn nonsense(what: impl std::fmt::Display) -> Failure {
    Failure::Other(format!("answered with {what}"))
}

fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut fields = object.as_object().into_iter().flatten();
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, value)| value)
}

fn items<'a>(list: &'a Value, what: &str) -> Result<&'a [Value], Failure> {
    match list {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        _ => Err(nonsense(format_args!("{what} that are not a list"))),
    }
}

fn verb(written: &Option<String>) -> Option<&str> {
    written.as_deref().filter(|verb| !verb.is_empty())
}

fn authorities(bundle: &str) -> Result<RootCerts, String> {
    let certificates = parse_pem(bundle.as_bytes()).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    match certificates.collect::<Vec<_>>() {
        none if none.is_empty() => Err("has no PEM certificate in its caBundle".into()),
        all => Ok(RootCerts::new_with_certs(&all)),
    }
}

impl Extender {
    pub fn new(spec: &policy::Extender) -> Result<Self, String> {
        let roots = spec.ca_bundle.as_deref().map_or(Ok(RootCerts::PlatformVerifier), authorities)?;
        let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider());
        let timeout = spec.http_timeout.map_or(USUAL_TIMEOUT, |it| it.0.unsigned_abs());
        let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent = config.timeout_global(Some(timeout)).tls_config(tls.build()).build().into();
        Ok(Self { spec: spec.clone(), agent })
    }

    /// What `ask` would return if it ran out of time.
    pub(super) fn unanswered(&self) -> Result<Opinion, Failure> {
        match verb(&self.spec.filter_verb) {
            Some(_) => Err(Failure::Timeout),
            None => Ok(Opinion { failed_to_score: Some(Failure::Timeout), ..Opinion::default() }),
        }
    }

    /// It blocks.
    pub(super) fn ask(&self, pod: &Value, sites: &[CandidateWorker]) -> Result<Opinion, Failure> {
        let (mut opinion, mut left) = (Opinion::default(), sites.to_vec());
        if let Some(verb) = verb(&self.spec.filter_verb) {
            opinion.refused = refusals(&self.call(verb, pod, sites)?, sites, self.spec.node_cache_capable)?;
            left.retain(|site| opinion.refused.iter().all(|(name, _)| *name != site.name));
        }
        if let Some(verb) = verb(&self.spec.prioritize_verb).filter(|_| left.len() > 1) {
            match self.call(verb, pod, &left).and_then(|reply| scores(&reply, &left)) {
                Ok(scores) => opinion.scores = scores,
                Err(failure) => opinion.failed_to_score = Some(failure),
            }
        }
        Ok(opinion)
    }

    fn call(&self, verb: &str, pod: &Value, sites: &[CandidateWorker]) -> Result<Value, Failure> {
        let (names, nodes): (Vec<_>, Vec<_>) = sites.iter().map(|site| (&site.name, &site.node)).unzip();
        let body = match self.spec.node_cache_capable {
            true => json!({"Pod": pod, "Nodes": null, "NodeNames": names}),
            false => json!({"Pod": pod, "Nodes": {"metadata": {}, "items": nodes}, "NodeNames": null}),
        };
        let failure = |error| match error {
            ureq::Error::Timeout(_) => Failure::Timeout,
            // Its own words would quote the address, which is not for tenants to read.
            ureq::Error::BadUri(_) => Failure::Other("has a urlPrefix that is no address".into()),
            error => Failure::Other(format!("could not be called: {error}")),
        };
        let url = format!("{}/{verb}", self.spec.url_prefix.trim_end_matches('/'));
        let request = self.agent.post(url).content_type("application/json");
        let mut reply = request.send(body.to_string()).map_err(failure)?;
        if reply.status() != 200 {
            return Err(nonsense(format_args!("status {}", reply.status().as_u16())));
        }
        let bytes = reply.body_mut().with_config().limit(REPLY_LIMIT).read_to_vec().map_err(failure)?;
        serde_json::from_slice(&bytes).map_err(|_| nonsense("something other than JSON"))
    }
}

/// Only those that it lists pass. The maps of failures just give the reasons.
fn refusals(reply: &Value, sites: &[CandidateWorker], by_name: bool) -> Result<Vec<(Name, Bar)>, Failure> {
    if !reply.is_object() {
        return Err(nonsense("something other than an object"));
    } else if let Some(error) = field(reply, "Error").as_str().filter(|error| !error.is_empty()) {
        return Err(nonsense(format_args!("an error: {error}")));
    }
    let passed: Vec<_> = match field(reply, "NodeNames") {
        names if by_name && !names.is_null() => items(names, "NodeNames")?.iter().collect(),
        _ => {
            let nodes = items(field(field(reply, "Nodes"), "items"), "Nodes")?;
            nodes.iter().map(|node| field(field(node, "metadata"), "name")).collect()
        }
    };
    if let Some(stranger) = passed.iter().find(|name| sites.iter().all(|site| **name != &*site.name)) {
        return Err(nonsense(format_args!("a node that it was not asked about, {stranger}")));
    }
    let refusal = |CandidateWorker { name, .. }: &CandidateWorker| {
        let [lasting, passing] =
            ["FailedAndUnresolvableNodes", "FailedNodes"].map(|it| field(reply, it)[&**name].as_str());
        (
            name.clone(),
            Bar { reason: lasting.or(passing).unwrap_or_default().into(), is_passing: lasting.is_none() },
        )
    };
    Ok(sites.iter().filter(|site| passed.iter().all(|name| **name != *site.name)).map(refusal).collect())
}

fn scores(reply: &Value, sites: &[CandidateWorker]) -> Result<Vec<(Name, i64)>, Failure> {
    let entries = items(reply, "scores")?;
    let of_site = |CandidateWorker { name, .. }: &CandidateWorker| {
        let score = entries.iter().find(|entry| *field(entry, "Host") == **name).map(|it| field(it, "Score"));
        let score = score.filter(|score| !score.is_null()).map_or(Some(0), Value::as_i64);
        Ok((name.clone(), score.ok_or_else(|| nonsense("a score that is no whole number"))?))
    };
    sites.iter().map(of_site).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sites() -> [CandidateWorker; 2] {
        ["a", "b"].map(|name| CandidateWorker {
            name: name.into(),
            connected: true,
            node: Value::Null.into(),
        })
    }

    #[test]
    fn a_filters_reply_is_read_as_kube_scheduler_reads_it() {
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
            let read = refusals(&reply, &sites(), by_name).map(|all| {
                let each = all.iter().map(|(name, bar)| format!("{name} {} {}", bar.reason, bar.is_passing));
                each.collect::<Vec<_>>().join(", ")
            });
            assert_eq!(read.unwrap_or_else(|failure| failure.words()), expected);
        }
    }

    #[test]
    fn a_host_that_is_left_out_scores_nothing_and_a_stranger_is_passed_over() {
        let reply = json!([{"host": "b", "score": 7}, {"Host": "c", "Score": 9}]);
        assert_eq!(scores(&reply, &sites()), Ok(vec![("a".into(), 0), ("b".into(), 7)]));
        assert!(scores(&json!([{"Host": "a", "Score": 0.5}]), &sites()).is_err());
    }
}
