//! Limits on the TLS that servers speak, in Go's names. Each is turned into its number in the protocol.

use serde::Deserialize;

/// The oldest version that a server takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum TlsVersion {
    /// Older versions are never spoken, whatever is asked for.
    #[default]
    #[serde(alias = "", alias = "VersionTLS10", alias = "VersionTLS11")]
    VersionTLS12,
    VersionTLS13,
}

/// The cipher suites of TLS 1.2 that may be used. As in Go, those of TLS 1.3 cannot be limited.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct CipherSuites(Option<Vec<u16>>);

/// The key exchanges that may be used.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<u16>")]
pub struct Curves(Vec<u16>);

/// Those of TLS 1.2 that we speak. Go also knows the last two without `_SHA256`.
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
/// What marks the weak suites that Go still has, and that we never offer.
const WEAK: [&str; 3] = ["_CBC_", "_RC4_", "TLS_RSA_WITH_"];
/// P-256, P-384 and X25519.
const CURVES: [u16; 3] = [23, 24, 29];

impl TryFrom<Vec<String>> for CipherSuites {
    type Error = String;

    fn try_from(names: Vec<String>) -> Result<Self, String> {
        let mut numbers = Vec::new();
        for name in &names {
            let is_it = |known: &str| {
                known == name || known.ends_with("1305_SHA256") && known.strip_suffix("_SHA256") == Some(name)
            };
            match SUITES.iter().find(|(known, _)| is_it(known)) {
                Some((_, number)) => numbers.push(*number),
                None if SUITES_OF_TLS_13.contains(&name.as_str())
                    || WEAK.iter().any(|it| name.contains(it)) => {}
                None => {
                    return Err(format!(
                        "{name:?} is not a cipher suite: use Go's names, such as {}",
                        SUITES[0].0
                    ));
                }
            }
        }
        Ok(Self((!names.is_empty()).then_some(numbers)))
    }
}

impl TryFrom<Vec<u16>> for Curves {
    type Error = &'static str;

    fn try_from(numbers: Vec<u16>) -> Result<Self, Self::Error> {
        let is_usable = numbers.is_empty() || numbers.iter().any(|it| CURVES.contains(it));
        is_usable
            .then_some(Self(numbers))
            .ok_or("list at least one of 23 (P-256), 24 (P-384) and 29 (X25519)")
    }
}

impl CipherSuites {
    /// Whether the suite of TLS 1.2 with this number may be used.
    pub fn allow(&self, suite: u16) -> bool {
        self.0.as_ref().is_none_or(|listed| listed.contains(&suite))
    }
}

impl Curves {
    /// Whether the key exchange with this number may be used.
    pub fn allow(&self, curve: u16) -> bool {
        self.0.is_empty() || self.0.contains(&curve)
    }
}
