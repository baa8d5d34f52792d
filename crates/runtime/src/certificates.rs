//! The certificate that all replicas show to the API server, and its renewal.
//!
//! The Secret has the one in use, and the next. Both are vouched for from the start, so a replica that takes up
//! the next at once, and one that still shows the last, are trusted alike.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use roadstead_api::config::Configuration;
use roadstead_client::Client;
use roadstead_client::certificate::Certificate;
use roadstead_model::cluster::{Key, Kind, Object};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::install::LOCAL_SERVICE;
use crate::server::webhook::conversion_service;

pub const SECRET: &str = "roadstead-certificate";
const POLL: Duration = Duration::from_secs(10);
/// Each is the next for one term and in use for another, and is good for a third.
const TERM: SignedDuration = SignedDuration::from_hours(90 * 24);

pub enum Issuer {
    /// A controller beside its cluster has one of its own.
    Own(String),
    Folder(PathBuf),
    Shared {
        client: Client,
        secret: Key,
        hosts: [String; 2],
    },
}

/// The data of the Secret.
#[derive(Default, PartialEq)]
struct Ring(BTreeMap<String, String>);

impl Issuer {
    pub fn of(config: &Configuration, local: bool, client: &Client) -> Self {
        let host = |service: &str| format!("{service}.{}.svc", config.namespace());
        let folder = config.webhook.cert_dir.as_deref().unwrap_or("/tmp/k8s-webhook-server/serving-certs");
        match config.internal_cert_management.enable {
            _ if local => Self::Own(host(LOCAL_SERVICE)),
            Some(false) => Self::Folder(folder.into()),
            _ => Self::Shared {
                client: client.clone(),
                secret: Key::new(config.namespace(), SECRET),
                hosts: [host(config.service_name()), host(&conversion_service(config.service_name()))],
            },
        }
    }

    pub async fn current(&self) -> Result<Certificate, String> {
        let certificate = match self {
            Self::Own(host) => {
                Certificate::generate(&["127.0.0.1", host]).map_err(|error| error.to_string())?
            }
            Self::Folder(folder) => Certificate::read(folder).map_err(|error| {
                format!("cannot read tls.crt and tls.key in {} (webhook.certDir): {error}", folder.display())
            })?,
            // The first try loses if another replica writes at the same moment.
            Self::Shared { client, secret, hosts } => match renewed(client, secret, hosts).await {
                Ok(certificate) => certificate,
                Err(_) => {
                    renewed(client, secret, hosts).await.map_err(|it| format!("Secret {secret}: {it}"))?
                }
            },
        };
        certificate.tls_for_anyone().map(|_| certificate)
    }

    /// The last that was good stays in use.
    pub async fn follow(self, certificates: watch::Sender<Certificate>) -> Infallible {
        if matches!(self, Self::Own(_)) {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(POLL).await;
            match self.current().await {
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

async fn renewed(client: &Client, secret: &Key, hosts: &[String; 2]) -> Result<Certificate, String> {
    let hosts = hosts.each_ref().map(String::as_str);
    let stored = client.get(&secret.of(Kind::SECRET)).await.map_err(|error| error.to_string())?;
    let old = stored.as_ref().map(Ring::read).unwrap_or_default();
    let Some(new) = old.turned(&hosts, Timestamp::now()).map_err(|error| error.to_string())? else {
        return Ok(old.in_use());
    };
    // With a version, it writes over no other. With one that nothing has, it can only create.
    let version = stored.map_or(1, |it| it.meta.version).to_string();
    let metadata =
        json!({"name": secret.name(), "namespace": secret.namespace(), "resourceVersion": version});
    let data = Value::from_iter(new.0.iter().map(|(key, text)| (key, BASE64_STANDARD.encode(text))));
    client
        .apply(Kind::SECRET, json!({"metadata": metadata, "data": data}))
        .await
        .map_err(|error| error.to_string())?;
    Ok(new.in_use())
}

impl Ring {
    fn read(secret: &Object) -> Self {
        #[derive(Default, Deserialize)]
        struct Secret {
            data: BTreeMap<String, String>,
        }
        let decode = |(key, text)| Some((key, String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok()?));
        Self(secret.read::<Secret>().unwrap_or_default().data.into_iter().filter_map(decode).collect())
    }

    fn text(&self, key: &str) -> String {
        self.0.get(key).cloned().unwrap_or_default()
    }

    fn certificate(&self, which: &str) -> Certificate {
        let [authority, chain, key] = ["ca", "crt", "key"].map(|part| self.text(&format!("{which}.{part}")));
        Certificate { authority, chain, key }
    }

    fn in_use(&self) -> Certificate {
        let authority = ["tls.ca", "next.ca", "last.ca"].map(|key| self.text(key)).concat();
        Certificate { authority, ..self.certificate("tls") }
    }

    /// What it has to become, unless it is good as it is.
    fn turned(&self, hosts: &[&str], now: Timestamp) -> Result<Option<Self>, rcgen::Error> {
        let lasts = |it: &Certificate| {
            let end = Certificate::expiry(&it.chain).filter(|_| self.text("hosts") == hosts.join(","));
            end.is_some_and(|end| now.duration_until(end) > TERM) && it.tls_for_anyone().is_ok()
        };
        let (current, next) = (self.certificate("tls"), self.certificate("next"));
        if lasts(&current) {
            return Ok(None);
        }
        let generate = |terms: i32| {
            let end = now.checked_add(TERM * terms).unwrap_or(now).to_zoned(TimeZone::UTC).date();
            Certificate::generate_until(hosts, end)
        };
        let promoted = if lasts(&next) { next } else { generate(2)? };
        let mut ring =
            BTreeMap::from([("hosts".into(), hosts.join(",")), ("last.ca".into(), current.authority)]);
        for (which, Certificate { authority, chain, key }) in [("tls", promoted), ("next", generate(3)?)] {
            ring.extend(
                [("ca", authority), ("crt", chain), ("key", key)]
                    .map(|(part, it)| (format!("{which}.{part}"), it)),
            );
        }
        Ok(Some(Self(ring)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_certificate_is_trusted_before_it_is_used_and_after() {
        let (start, mut turns) = (Timestamp::UNIX_EPOCH + 200 * TERM, 0);
        let mut ring = Ring::default().turned(&["host"], start).unwrap().unwrap();
        for now in (1..=37).map(|tenth| start + SignedDuration::from_hours(240 * tenth)) {
            if let Some(new) = ring.turned(&["host"], now).unwrap() {
                assert!(ring.in_use().authority.contains(&new.text("tls.ca")));
                assert!(new.in_use().authority.contains(&ring.text("tls.ca")));
                (ring, turns) = (new, turns + 1);
            }
            assert!(Certificate::expiry(&ring.in_use().chain).unwrap() > now + TERM);
        }
        assert_eq!(turns, 4);
        assert!(ring.turned(&["another"], start).unwrap().is_some());
    }
}
