//! OpenShift's TLS security profiles.

use serde::Deserialize;

pub use crate::http::tls::Profile;

/// By OpenSSL's name and Go's. Each built-in profile has the first so many.
const SUITES: [(&str, &str); 21] = [
    ("TLS_AES_128_GCM_SHA256", "TLS_AES_128_GCM_SHA256"),
    ("TLS_AES_256_GCM_SHA384", "TLS_AES_256_GCM_SHA384"),
    ("TLS_CHACHA20_POLY1305_SHA256", "TLS_CHACHA20_POLY1305_SHA256"),
    ("ECDHE-ECDSA-AES128-GCM-SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
    ("ECDHE-RSA-AES128-GCM-SHA256", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"),
    ("ECDHE-RSA-AES256-GCM-SHA384", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"),
    ("ECDHE-RSA-CHACHA20-POLY1305", "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256"),
    ("ECDHE-ECDSA-AES128-SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256"),
    ("ECDHE-RSA-AES128-SHA256", "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256"),
    ("ECDHE-ECDSA-AES128-SHA", "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA"),
    ("ECDHE-RSA-AES128-SHA", "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA"),
    ("ECDHE-ECDSA-AES256-SHA", "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA"),
    ("ECDHE-RSA-AES256-SHA", "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA"),
    ("AES128-GCM-SHA256", "TLS_RSA_WITH_AES_128_GCM_SHA256"),
    ("AES256-GCM-SHA384", "TLS_RSA_WITH_AES_256_GCM_SHA384"),
    ("AES128-SHA256", "TLS_RSA_WITH_AES_128_CBC_SHA256"),
    ("AES128-SHA", "TLS_RSA_WITH_AES_128_CBC_SHA"),
    ("AES256-SHA", "TLS_RSA_WITH_AES_256_CBC_SHA"),
    ("DES-CBC3-SHA", "TLS_RSA_WITH_3DES_EDE_CBC_SHA"),
];
const MODERN: usize = 3;
const INTERMEDIATE: usize = 9;

/// What we read of the APIServer `cluster`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ApiServer {
    pub spec: ApiServerSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiServerSpec {
    tls_security_profile: Option<NamedProfile>,
}

impl ApiServerSpec {
    pub fn profile(self) -> Profile {
        self.tls_security_profile.unwrap_or_default().resolve()
    }
}

pub fn is_tls13(suite: &str) -> bool {
    SUITES[..MODERN].iter().any(|(_, go)| *go == suite)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NamedProfile {
    r#type: String,
    custom: Option<Profile>,
}

impl NamedProfile {
    pub fn resolve(self) -> Profile {
        let (version, suites) = match (self.r#type.as_str(), self.custom) {
            ("Custom", Some(custom)) => return custom,
            ("Old", _) => ("VersionTLS10", &SUITES[..]),
            ("Modern", _) => ("VersionTLS13", &SUITES[..MODERN]),
            _ => ("VersionTLS12", &SUITES[..INTERMEDIATE]),
        };
        let ciphers = suites.iter().map(|(name, _)| (*name).into()).collect();
        Profile { min_version: version.into(), ciphers }
    }
}

impl Profile {
    /// A Go program would not start with a name that it does not know.
    pub fn suites_for_go(&self) -> Vec<&'static str> {
        let known =
            |name: &String| SUITES.iter().find(|(openssl, go)| name == openssl || name == go);
        self.ciphers.iter().filter_map(known).map(|(_, go)| *go).collect()
    }
}
