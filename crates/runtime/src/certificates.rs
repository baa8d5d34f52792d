//! The serving certificate of the webhooks and the visibility API, and its rotation.
//!
//! All replicas share a Secret with the current certificate and the next one. The CA bundle has the CAs of both, and of
//! the previous one. So the API server trusts every replica during a rotation, whichever certificate it presents.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::TryFutureExt;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use roadstead_api::config::Configuration;
use roadstead_client::Client;
use roadstead_client::certificate::Certificate;
use roadstead_model::cluster::{Key, Kind};
use serde_json::{Value, json};
use tokio::sync::watch;
use tower::BoxError;

use crate::local_install::LOCAL_SERVICE;
use crate::server::webhook::conversion_service;

pub const CERTIFICATE_SECRET: &str = "roadstead-certificate";
const POLL_INTERVAL: Duration = Duration::from_secs(10);
/// A certificate is valid for three periods: one as the next certificate, one as the current, and one as a margin.
const PERIOD: SignedDuration = SignedDuration::from_hours(90 * 24);

pub enum CertificateSource {
    /// Under `--local`, the controller generates a certificate for this host name, and never stores it.
    Generated(String),
    /// Something else, such as cert-manager, keeps a certificate in this folder.
    Folder(PathBuf),
    Shared {
        client: Client,
        secret: Key,
        hosts: [String; 2],
    },
}

/// The Secret's data: `tls.*` is the current certificate, `next.*` the next, and `last.ca` the previous one's CA.
#[derive(Default, PartialEq)]
struct SecretData(BTreeMap<String, String>);

impl CertificateSource {
    pub fn new(config: &Configuration, local: bool, client: &Client) -> Self {
        let host = |service: &str| format!("{service}.{}.svc", config.namespace());
        let folder = config.webhook.cert_dir.as_deref().unwrap_or("/tmp/k8s-webhook-server/serving-certs");
        match config.internal_cert_management.enable {
            _ if local => Self::Generated(host(LOCAL_SERVICE)),
            Some(false) => Self::Folder(folder.into()),
            _ => Self::Shared {
                client: client.clone(),
                secret: Key::new(config.namespace(), CERTIFICATE_SECRET),
                hosts: [host(config.service_name()), host(&conversion_service(config.service_name()))],
            },
        }
    }

    /// Returns the certificate to serve now, after rotating the Secret if that is due.
    pub async fn load(&self) -> Result<Certificate, String> {
        let certificate = match self {
            Self::Generated(host) => {
                Certificate::generate(&["127.0.0.1", host]).map_err(|error| error.to_string())?
            }
            Self::Folder(folder) => Certificate::read(folder).map_err(|error| {
                format!("cannot read tls.crt and tls.key in {} (webhook.certDir): {error}", folder.display())
            })?,
            // The first attempt fails with a conflict if another replica writes at the same moment.
            Self::Shared { client, secret, hosts } => load_and_rotate(client, secret, hosts)
                .or_else(|_| load_and_rotate(client, secret, hosts))
                .await
                .map_err(|error| format!("Secret {secret}: {error}"))?,
        };
        certificate.tls_without_client_auth().map(|_| certificate)
    }

    /// Polls for a new certificate, and publishes it. After a failure, the last good certificate stays in use.
    pub async fn keep_renewed(self, certificates: watch::Sender<Certificate>) -> Infallible {
        if matches!(self, Self::Generated(_)) {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            match self.load().await {
                Ok(new) if new != *certificates.borrow() => {
                    tracing::info!("taking up a new certificate");
                    certificates.send_replace(new);
                }
                Ok(_) => {}
                Err(problem) => tracing::warn!(problem, "cannot renew the certificate"),
            }
        }
    }
}

async fn load_and_rotate(client: &Client, secret: &Key, hosts: &[String]) -> Result<Certificate, BoxError> {
    let hosts = Vec::from_iter(hosts.iter().map(String::as_str));
    let stored = client.get_json(&secret.of(Kind::SECRET)).await?;
    let old = SecretData::read(&stored);
    let Some(new) = old.rotated(&hosts, Timestamp::now())? else { return Ok(old.current_certificate()) };
    // The apply succeeds only at the version that was read. With version 1, which no Secret has, it can only create.
    let version = stored["metadata"]["resourceVersion"].as_str().unwrap_or("1");
    let metadata =
        json!({"name": secret.name(), "namespace": secret.namespace(), "resourceVersion": version});
    let data = Value::from_iter(new.0.iter().map(|(key, text)| (key, BASE64_STANDARD.encode(text))));
    client.apply(Kind::SECRET, json!({"metadata": metadata, "data": data})).await?;
    Ok(new.current_certificate())
}

impl SecretData {
    fn read(secret: &Value) -> Self {
        let decode = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok();
        let entries = secret["data"].as_object().into_iter().flatten();
        Self(entries.filter_map(|(key, value)| Some((key.clone(), decode(value)?))).collect())
    }

    fn text(&self, key: &str) -> String {
        self.0.get(key).cloned().unwrap_or_default()
    }

    fn certificate(&self, prefix: &str) -> Certificate {
        let [authority, chain, key] = ["ca", "crt", "key"].map(|part| self.text(&format!("{prefix}.{part}")));
        Certificate { authority, chain, key }
    }

    fn current_certificate(&self) -> Certificate {
        let authority = ["tls.ca", "next.ca", "last.ca"].map(|key| self.text(key)).concat();
        Certificate { authority, ..self.certificate("tls") }
    }

    /// Returns the data after a rotation, or `None` if the current certificate is good for another period.
    fn rotated(&self, hosts: &[&str], now: Timestamp) -> Result<Option<Self>, rcgen::Error> {
        let is_good = |certificate: &Certificate| {
            self.text("hosts") == hosts.join(",")
                && Certificate::expiry(&certificate.chain).is_some_and(|end| now.duration_until(end) > PERIOD)
                && certificate.tls_without_client_auth().is_ok()
        };
        let (current, next) = (self.certificate("tls"), self.certificate("next"));
        if is_good(&current) {
            return Ok(None);
        }
        let generate = |periods: i32| {
            let end = now.checked_add(PERIOD * periods).unwrap_or(now).to_zoned(TimeZone::UTC).date();
            Certificate::generate_until(hosts, end)
        };
        let promoted = if is_good(&next) { next } else { generate(2)? };
        let mut data =
            BTreeMap::from([("hosts".into(), hosts.join(",")), ("last.ca".into(), current.authority)]);
        for (prefix, Certificate { authority, chain, key }) in [("tls", promoted), ("next", generate(3)?)] {
            for (part, pem) in [("ca", authority), ("crt", chain), ("key", key)] {
                data.insert(format!("{prefix}.{part}"), pem);
            }
        }
        Ok(Some(Self(data)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_certificate_is_trusted_before_it_is_used_and_after() {
        let (start, mut rotations) = (Timestamp::UNIX_EPOCH + 200 * PERIOD, 0);
        let mut data = SecretData::default().rotated(&["host"], start).unwrap().unwrap();
        for now in (1..=37).map(|tenth| start + SignedDuration::from_hours(240 * tenth)) {
            if let Some(new) = data.rotated(&["host"], now).unwrap() {
                assert!(data.current_certificate().authority.contains(&new.text("tls.ca")));
                assert!(new.current_certificate().authority.contains(&data.text("tls.ca")));
                (data, rotations) = (new, rotations + 1);
            }
            assert!(Certificate::expiry(&data.current_certificate().chain).unwrap() > now + PERIOD);
        }
        assert_eq!(rotations, 4);
        assert!(data.rotated(&["another"], start).unwrap().is_some());
    }
}
