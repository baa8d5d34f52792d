//! One end of a tunnel, as its Secret describes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::uri::Authority;
use roadstead_api::config::Tls;
use roadstead_api::keys;
use roadstead_client::certificate::Certificate;
use roadstead_client::provider;
use roadstead_model::cluster::Object;
use roadstead_model::text;
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ServerConfig};
use serde::Deserialize;

/// The values of the label `keys::TUNNEL_END`.
pub const MANAGER_END: &str = "manager";
pub const WORKER_END: &str = "worker";
/// The key that says where the manager listens.
pub const ADDRESS: &str = "address";

#[derive(Clone, PartialEq)]
pub struct End {
    certificate: Certificate,
    /// Set for a worker's.
    pub address: Option<String>,
}

/// Whether it is a host and a port, and nothing else.
pub fn is_address(text: &str) -> bool {
    text.parse::<Authority>()
        .is_ok_and(|it| it.port_u16().is_some() && !it.host().is_empty() && !text.contains('@'))
}

impl End {
    pub fn read(secret: &Object) -> Result<Self, String> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Secret {
            data: BTreeMap<String, String>,
        }
        let Secret { data } = secret.read()?;
        let entry = |key: &str| {
            let bytes = data.get(key).and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
            bytes
                .and_then(|bytes| text::decode(&bytes).ok())
                .ok_or_else(|| format!("give it the key {key:?}"))
        };
        let address = match secret.meta.label(keys::TUNNEL_END) {
            Some(MANAGER_END) => None,
            Some(WORKER_END) => Some(entry(ADDRESS)?.trim().to_owned()),
            _ => return Err(format!("set its label {} to {MANAGER_END} or {WORKER_END}", keys::TUNNEL_END)),
        };
        if !address.as_deref().is_none_or(is_address) {
            return Err(format!("write its {ADDRESS} as HOST:PORT"));
        }
        let certificate =
            Certificate { authority: entry("ca.crt")?, chain: entry("tls.crt")?, key: entry("tls.key")? };
        Ok(Self { certificate, address })
    }

    pub fn server(&self, limits: &Tls) -> Result<Arc<ServerConfig>, String> {
        let verifier =
            WebPkiClientVerifier::builder_with_provider(self.certificate.roots()?.into(), provider());
        Ok(self.certificate.tls(verifier.build().map_err(|error| error.to_string())?, limits)?.get_inner())
    }

    pub fn client(&self) -> Result<Arc<ClientConfig>, String> {
        let (roots, (chain, key)) = (self.certificate.roots()?, self.certificate.identity()?);
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config =
            builder.and_then(|it| it.with_root_certificates(roots).with_client_auth_cert(chain, key));
        config.map(Arc::new).map_err(|error| error.to_string())
    }
}
