//! TLS certificates for servers whose only clients are Roadstead and an API server, so that a private CA is enough.

use std::path::Path;
use std::sync::Arc;

use axum_server::tls_rustls::RustlsConfig;
use jiff::Timestamp;
use jiff::civil::Date;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use roadstead_api::config::{Tls, TlsVersion};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoClientAuth, NoServerSessionStorage};
use rustls::{RootCertStore, ServerConfig};
use x509_cert::der::Decode;

use crate::crypto_provider;

/// While an object has this annotation, cert-manager keeps overwriting its `caBundle` with Kueue's CA.
pub const INJECT_CA_FROM: &str = "cert-manager.io/inject-ca-from";

/// A server's certificate chain and key, and the certificate of the CA that signed it, all as PEM.
#[derive(Clone, PartialEq)]
pub struct Certificate {
    pub authority: String,
    pub chain: String,
    pub key: String,
}

/// Generates a P-256 key. An API server opens a new TLS connection for each availability check of an APIService, and
/// this curve has by far the quickest handshake.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

impl Certificate {
    /// Generates a CA, and a certificate for `hosts`. The CA's key is dropped, so it can never sign anything else.
    pub fn generate(hosts: &[&str]) -> Result<Self, rcgen::Error> {
        Self::generate_until(hosts, Date::constant(4000, 1, 1))
    }

    pub fn generate_until(hosts: &[&str], expiry: Date) -> Result<Self, rcgen::Error> {
        let (month, day) = (expiry.month().unsigned_abs(), expiry.day().unsigned_abs());
        let expiry = rcgen::date_time_ymd(expiry.year().into(), month, day);
        let mut authority = CertificateParams::default();
        authority.not_after = expiry;
        authority.distinguished_name.push(DnType::CommonName, "roadstead-ca");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, new_key()?)?;

        let mut server = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())?;
        server.distinguished_name.push(DnType::CommonName, "roadstead");
        server.not_after = expiry;
        server.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        Ok(Self {
            chain: server.signed_by(&key, &authority)?.pem(),
            key: key.serialize_pem(),
            authority: authority.pem(),
        })
    }

    /// Returns when the first certificate in `pem` expires.
    pub fn expiry(pem: &str) -> Option<Timestamp> {
        let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
        let expiry = x509_cert::Certificate::from_der(&der).ok()?.tbs_certificate().validity().not_after;
        Timestamp::from_second(expiry.to_unix_duration().as_secs().try_into().ok()?).ok()
    }

    pub fn authority_der(&self) -> Result<Vec<u8>, pem::Error> {
        CertificateDer::from_pem_slice(self.authority.as_bytes()).map(|der| der.to_vec())
    }

    pub fn roots(&self) -> Result<RootCertStore, String> {
        let authority = self.authority_der().map_err(|error| error.to_string())?;
        let mut roots = RootCertStore::empty();
        roots.add(authority.into()).map_err(|error| error.to_string())?;
        Ok(roots)
    }

    pub fn chain_and_key(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), String> {
        let chain = CertificateDer::pem_slice_iter(self.chain.as_bytes()).collect::<Result<_, _>>();
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes());
        chain.and_then(|chain| Ok((chain, key?))).map_err(|error| error.to_string())
    }

    /// Returns the TLS configuration of a server that accepts only the clients that `verifier` approves.
    pub fn server_tls(
        &self,
        verifier: Arc<dyn ClientCertVerifier>,
        settings: &Tls,
    ) -> Result<RustlsConfig, String> {
        let (chain, key) = self.chain_and_key()?;
        let mut provider = Arc::unwrap_or_clone(crypto_provider());
        let allows_tls_12 = settings.min_version == TlsVersion::VersionTLS12;
        provider.cipher_suites.retain(|suite| {
            suite.tls13().is_some() || allows_tls_12 && settings.cipher_suites.allow(suite.suite().into())
        });
        provider.kx_groups.retain(|group| settings.curve_preferences.allow(group.name().into()));
        let has_tls_12 = provider.cipher_suites.iter().any(|suite| suite.tls13().is_none());
        let versions = if has_tls_12 { rustls::ALL_VERSIONS } else { &[&rustls::version::TLS13] };
        let builder = ServerConfig::builder_with_provider(provider.into()).with_protocol_versions(versions);
        let builder = builder.map_err(|error| error.to_string())?.with_client_cert_verifier(verifier);
        let mut config = builder.with_single_cert(chain, key).map_err(|error| error.to_string())?;
        // A client that resumed a session would not be verified again.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Ok(RustlsConfig::from_config(config.into()))
    }

    pub fn tls_without_client_auth(&self) -> Result<RustlsConfig, String> {
        self.server_tls(Arc::new(NoClientAuth), &Tls::default())
    }

    /// Reads the files of a mounted TLS Secret. Without `ca.crt`, the certificate serves as its own CA.
    pub fn read(folder: &Path) -> std::io::Result<Self> {
        let read = |name: &str| std::fs::read_to_string(folder.join(name));
        let chain = read("tls.crt")?;
        Ok(Self { authority: read("ca.crt").unwrap_or_else(|_| chain.clone()), key: read("tls.key")?, chain })
    }
}
