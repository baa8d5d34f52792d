//! Reads the configuration of one end of a tunnel from its Secret.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::uri::Authority;
use roadstead_api::config::Tls;
use roadstead_api::keys;
use roadstead_client::certificate::Certificate;
use roadstead_client::crypto_provider;
use roadstead_model::cluster::Object;
use roadstead_model::text;
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ServerConfig};
use serde_json::Value;

/// The values of the label `keys::TUNNEL_END`.
pub const MANAGER_END: &str = "manager";
pub const WORKER_END: &str = "worker";
/// The key in a worker's Secret that has the address on which the manager listens.
pub const ADDRESS_KEY: &str = "address";

#[derive(Clone, PartialEq)]
pub struct TunnelConfig {
    certificate: Certificate,
    /// The manager's address. It is `None` at the manager's own end.
    pub address: Option<String>,
}

/// True if `text` is a host and a port, and nothing else.
pub fn is_address(text: &str) -> bool {
    let Ok(authority) = text.parse::<Authority>() else { return false };
    authority.port_u16().is_some() && !authority.host().is_empty() && !text.contains('@')
}

impl TunnelConfig {
    pub fn read(secret: &Object) -> Result<Self, String> {
        let json: Value = secret.read()?;
        let entry = |key: &str| {
            let bytes = json["data"][key].as_str().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
            let decoded = bytes.and_then(|bytes| text::decode(&bytes).ok());
            decoded.ok_or_else(|| format!("add the key {key:?} to the Secret"))
        };
        let address = match secret.meta.label(keys::TUNNEL_END) {
            Some(MANAGER_END) => None,
            Some(WORKER_END) => Some(entry(ADDRESS_KEY)?.trim().to_owned()),
            _ => return Err(format!("set the label {} to {MANAGER_END} or {WORKER_END}", keys::TUNNEL_END)),
        };
        if !address.as_deref().is_none_or(is_address) {
            return Err(format!("write the Secret's {ADDRESS_KEY} as HOST:PORT"));
        }
        let certificate =
            Certificate { authority: entry("ca.crt")?, chain: entry("tls.crt")?, key: entry("tls.key")? };
        Ok(Self { certificate, address })
    }

    pub fn server_tls(&self, settings: &Tls) -> Result<Arc<ServerConfig>, String> {
        let roots = self.certificate.roots()?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto_provider());
        let verifier = verifier.build().map_err(|error| error.to_string())?;
        Ok(self.certificate.server_tls(verifier, settings)?.get_inner())
    }

    pub fn client_tls(&self) -> Result<Arc<ClientConfig>, String> {
        let roots = self.certificate.roots()?;
        let (chain, key) = self.certificate.chain_and_key()?;
        ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_root_certificates(roots).with_client_auth_cert(chain, key))
            .map(Arc::new)
            .map_err(|error| error.to_string())
    }
}
