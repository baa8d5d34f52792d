//! Request-header authentication, as in any aggregated API server. The API server's front proxy authenticates with a
//! client certificate, and names the user in headers.
//!
//! No other client gets past the TLS handshake, so no other client can send those headers.

use std::sync::{Arc, PoisonError, RwLock};

use axum::http::HeaderMap;
use percent_encoding::percent_decode_str;
use roadstead_client::{Client, crypto_provider};
use roadstead_model::cluster::{Key, Kind};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
};
use serde_json::Value;
use x509_cert::der::Decode;

use crate::server::auth::UserInfo;

/// The ConfigMap in which every API server publishes its front proxy's CA and header names.
const AUTH_CONFIG_NAME: &str = "extension-apiserver-authentication";
pub const AUTH_CONFIG_NAMESPACE: &str = "kube-system";

/// Verifies the front proxy's certificate. It trusts no client until `refresh` has succeeded.
#[derive(Debug, Default)]
pub struct FrontProxy(RwLock<Option<Arc<RequestHeaderConfig>>>);

#[derive(Debug)]
struct RequestHeaderConfig {
    verifier: Arc<dyn ClientCertVerifier>,
    /// The allowed common names. An empty list allows any name.
    names: Vec<String>,
    user_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl RequestHeaderConfig {
    fn read(data: &Value) -> Result<Self, String> {
        let authorities = data["requestheader-client-ca-file"].as_str();
        let authorities = authorities.ok_or("the API server has no --requestheader-client-ca-file")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten());
        let list = |key: &str| {
            let text = data[format!("requestheader-{key}")].as_str().filter(|text| !text.is_empty());
            let list: Result<Option<Vec<String>>, _> = serde_json::from_str(text.unwrap_or("null"));
            list.map(Option::unwrap_or_default).map_err(|error| format!("requestheader-{key}: {error}"))
        };
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto_provider()).build();
        Ok(Self {
            verifier: verifier.map_err(|error| error.to_string())?,
            names: list("allowed-names")?,
            user_headers: list("username-headers")?,
            uid_headers: list("uid-headers")?,
            group_headers: list("group-headers")?,
            extra_prefixes: list("extra-headers-prefix")?,
        })
    }
}

impl FrontProxy {
    /// Reads the ConfigMap again. A failed request keeps the previous settings, and invalid settings trust no client.
    pub async fn refresh(&self, client: &Client) -> Result<(), String> {
        let found = client.get(&Key::new(AUTH_CONFIG_NAMESPACE, AUTH_CONFIG_NAME).of(Kind::CONFIG_MAP)).await;
        let found =
            found.map_err(|error| error.to_string())?.map(|object| object.read::<Value>()).transpose()?;
        let config = RequestHeaderConfig::read(&found.unwrap_or_default()["data"]).map(Arc::new);
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = config.clone().ok();
        config.map(drop)
    }

    fn config(&self) -> Option<Arc<RequestHeaderConfig>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn user_info(&self, headers: &HeaderMap) -> Option<UserInfo> {
        let config = self.config()?;
        let values_of = |names: &[String]| -> Vec<String> {
            let values = names.iter().flat_map(|name| headers.get_all(name.as_str()));
            values.map(|value| String::from_utf8_lossy(value.as_bytes()).into()).collect()
        };
        let mut user = UserInfo {
            user: values_of(&config.user_headers).into_iter().next()?,
            uid: values_of(&config.uid_headers).into_iter().next().unwrap_or_default(),
            groups: values_of(&config.group_headers),
            ..UserInfo::default()
        };
        for name in headers.keys() {
            for prefix in &config.extra_prefixes {
                let Some(key) = name.as_str().strip_prefix(&prefix.to_lowercase()) else { continue };
                let key = percent_decode_str(key).decode_utf8_lossy().into();
                user.extra.insert(key, values_of(&[name.to_string()]));
            }
        }
        Some(user)
    }
}

fn common_name(certificate: &CertificateDer) -> Option<String> {
    let certificate = x509_cert::Certificate::from_der(certificate).ok()?;
    Some(certificate.tbs_certificate().subject().common_name().ok()??.value().into())
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    crypto_provider().signature_verification_algorithms
}

impl ClientCertVerifier for FrontProxy {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let config = self.config().ok_or(CertificateError::UnknownIssuer)?;
        let verified = config.verifier.verify_client_cert(certificate, intermediates, now)?;
        let is_allowed = config.names.is_empty()
            || common_name(certificate).is_some_and(|name| config.names.contains(&name));
        if is_allowed { Ok(verified) } else { Err(CertificateError::NotValidForName.into()) }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &algorithms())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &algorithms())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    use serde_json::json;

    use super::*;

    fn authority() -> CertifiedIssuer<'static, KeyPair> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    fn trusting(authority: &CertifiedIssuer<KeyPair>, names: &str) -> FrontProxy {
        let data = json!({
            "requestheader-client-ca-file": authority.pem(),
            "requestheader-allowed-names": names,
            "requestheader-username-headers": r#"["X-Remote-User"]"#,
            "requestheader-group-headers": r#"["X-Remote-Group"]"#,
            "requestheader-extra-headers-prefix": r#"["X-Remote-Extra-"]"#,
        });
        FrontProxy(RwLock::new(Some(RequestHeaderConfig::read(&data).unwrap().into())))
    }

    #[test]
    fn only_an_allowed_name_from_the_proxys_own_authority_is_trusted() {
        let (trusted, other) = (authority(), authority());
        let trusts = |proxy: &FrontProxy, issuer: &CertifiedIssuer<KeyPair>, name: &str| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, name);
            let certificate = params.signed_by(&KeyPair::generate().unwrap(), issuer).unwrap();
            proxy.verify_client_cert(certificate.der(), &[], UnixTime::now()).is_ok()
        };
        let proxy = trusting(&trusted, r#"["proxy"]"#);
        assert!(trusts(&proxy, &trusted, "proxy") && trusts(&trusting(&trusted, "[]"), &trusted, "anyone"));
        assert!(!trusts(&proxy, &trusted, "anyone") && !trusts(&proxy, &other, "proxy"));
        assert!(!trusts(&FrontProxy::default(), &trusted, "proxy"));
    }

    #[test]
    fn the_user_is_read_from_the_headers_that_the_api_server_names() {
        let sent = [
            ("x-remote-user", "ann"),
            ("x-remote-group", "a"),
            ("x-remote-group", "b"),
            ("x-remote-extra-k%2fx", "v"),
        ];
        let headers =
            sent.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let proxy = trusting(&authority(), "[]");
        let expected = json!({"user": "ann", "uid": "", "groups": ["a", "b"], "extra": {"k/x": ["v"]}});
        assert_eq!(json!(proxy.user_info(&headers)), expected);
        assert!(proxy.user_info(&HeaderMap::new()).is_none());
    }
}
