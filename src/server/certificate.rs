//! Certificates for servers that only we and an API server have to trust.

use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::{self, PemObject};

/// A server's certificate and key, and the authority that vouches for it, all as PEM.
#[derive(Clone)]
pub struct Certificate {
    pub authority: String,
    pub chain: String,
    pub key: String,
}

impl Certificate {
    /// The authority's key is dropped, so it can never sign anything else.
    pub fn generate(hosts: &[&str]) -> Result<Self, rcgen::Error> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "roadstead-ca");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut server = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())?;
        server.distinguished_name.push(DnType::CommonName, "roadstead");
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Self {
            chain: server.signed_by(&key, &authority)?.pem(),
            key: key.serialize_pem(),
            authority: authority.pem(),
        })
    }

    pub fn authority_der(&self) -> Result<Vec<u8>, pem::Error> {
        CertificateDer::from_pem_slice(self.authority.as_bytes()).map(|der| der.to_vec())
    }

    /// Reads the files of a mounted TLS Secret. Without `ca.crt`, the certificate vouches for itself.
    pub fn read(folder: &Path) -> std::io::Result<Self> {
        let read = |name: &str| std::fs::read_to_string(folder.join(name));
        let chain = read("tls.crt")?;
        Ok(Self { authority: read("ca.crt").unwrap_or_else(|_| chain.clone()), key: read("tls.key")?, chain })
    }
}
