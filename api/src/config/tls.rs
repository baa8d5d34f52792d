//! The `tls` settings, which use Go's names for cipher suites. Each name is converted to its number in the protocol.

use serde::Deserialize;

/// The oldest version that a server accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum TlsVersion {
    /// Older versions are never used, even if the setting names one.
    #[default]
    #[serde(alias = "", alias = "VersionTLS10", alias = "VersionTLS11")]
    VersionTLS12,
    VersionTLS13,
}

/// The cipher suites of TLS 1.2 that may be used. As in Go, the suites of TLS 1.3 cannot be limited.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct CipherSuites(Option<Vec<u16>>);

/// The key exchanges that may be used.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<u16>")]
pub struct Curves(Vec<u16>);

/// The supported suites of TLS 1.2. Go also knows the last two without `_SHA256`.
const SUITES: [(&str, u16); 6] = [
    ("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", 0xc02b),
    ("TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", 0xc02c),
    ("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", 0xc02f),
    ("TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", 0xc030),
    ("TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256", 0xcca8),
    ("TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", 0xcca9),
];
const SUITES_OF_TLS_13: [&str; 3] =
    ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"];
/// Parts of the names of weak suites. Go still has those suites, and Roadstead never offers them.
const WEAK: [&str; 3] = ["_CBC_", "_RC4_", "TLS_RSA_WITH_"];
/// P-256, P-384 and X25519.
const CURVES: [u16; 3] = [23, 24, 29];

impl TryFrom<Vec<String>> for CipherSuites {
    type Error = String;

    fn try_from(names: Vec<String>) -> Result<Self, String> {
        let mut numbers = Vec::new();
        for name in &names {
            let is_named = |known: &str| {
                known == name || known.ends_with("1305_SHA256") && known.strip_suffix("_SHA256") == Some(name)
            };
            let is_weak = WEAK.iter().any(|marker| name.contains(marker));
            if let Some((_, number)) = SUITES.iter().find(|(known, _)| is_named(known)) {
                numbers.push(*number);
            } else if !is_weak && !SUITES_OF_TLS_13.contains(&name.as_str()) {
                let (example, _) = SUITES[0];
                return Err(format!("{name:?} is not a cipher suite: use Go's names, such as {example}"));
            }
        }
        Ok(Self((!names.is_empty()).then_some(numbers)))
    }
}

impl TryFrom<Vec<u16>> for Curves {
    type Error = &'static str;

    fn try_from(numbers: Vec<u16>) -> Result<Self, Self::Error> {
        let is_usable = numbers.is_empty() || numbers.iter().any(|number| CURVES.contains(number));
        let fix = "list at least one of 23 (P-256), 24 (P-384) and 29 (X25519)";
        if is_usable { Ok(Self(numbers)) } else { Err(fix) }
    }
}

impl CipherSuites {
    pub fn allow(&self, suite: u16) -> bool {
        self.0.as_ref().is_none_or(|listed| listed.contains(&suite))
    }
}

impl Curves {
    pub fn allow(&self, curve: u16) -> bool {
        self.0.is_empty() || self.0.contains(&curve)
    }
}
