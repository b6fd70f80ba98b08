//! `policy.json`, as containers-policy.json(5) has it: which images may run, and whose signatures
//! they need.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::scope::is_within;
use crate::base::error::{Context, Error, Result};
use crate::render::settings::{Kind, Settings};

/// The requirements for each scope.
pub type Requirements = BTreeMap<String, Vec<Value>>;

#[derive(Serialize, Deserialize)]
pub struct Policy {
    default: Vec<Value>,
    #[serde(default)]
    transports: BTreeMap<String, Requirements>,
}

fn accept() -> Vec<Value> {
    vec![json!({"type": "insecureAcceptAnything"})]
}

fn reject() -> Vec<Value> {
    vec![json!({"type": "reject"})]
}

impl Default for Policy {
    fn default() -> Self {
        Self { default: accept(), transports: BTreeMap::new() }
    }
}

impl Policy {
    pub fn add(
        &mut self,
        allowed: &[String],
        blocked: &[String],
        signed: &Requirements,
    ) -> Result<()> {
        for scope in signed.keys() {
            let is_among = |scopes: &[String]| scopes.iter().any(|it| is_within(scope, it));
            if is_among(blocked) || !(allowed.is_empty() || is_among(allowed)) {
                return Err(Error::new(format!(
                    "a ClusterImagePolicy is for {scope}, which the Image cluster does not allow; allow it there, or remove it from the policy"
                )));
            }
        }
        if !blocked.is_empty() {
            self.default = accept();
        } else if !allowed.is_empty() {
            self.default = reject();
        }
        let allowed = allowed.iter().map(|scope| (scope.clone(), accept()));
        let blocked = blocked.iter().map(|scope| (scope.clone(), reject()));
        let mut scopes = Requirements::from_iter(allowed.chain(blocked).chain(signed.clone()));
        self.transports.insert("docker".into(), scopes.clone());
        // That transport refuses a deeper scope.
        scopes.retain(|scope, _| scope.matches('/').count() < 3);
        self.transports.insert("atomic".into(), scopes);
        Ok(())
    }
}

#[derive(Deserialize)]
struct ImagePolicy {
    scopes: Vec<String>,
    policy: Verification,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Verification {
    root_of_trust: RootOfTrust,
    signed_identity: Option<Matching>,
}

/// Keys and certificates are in base64, here as in `policy.json`.
#[derive(Deserialize)]
#[serde(tag = "policyType", rename_all_fields = "camelCase")]
enum RootOfTrust {
    PublicKey {
        public_key: PublicKey,
    },
    #[serde(rename = "FulcioCAWithRekor")]
    Fulcio {
        #[serde(rename = "fulcioCAWithRekor")]
        fulcio: Fulcio,
    },
    #[serde(rename = "PKI")]
    Pki {
        pki: Pki,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PublicKey {
    key_data: String,
    rekor_key_data: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fulcio {
    #[serde(rename = "fulcioCAData")]
    ca_data: String,
    rekor_key_data: String,
    fulcio_subject: Subject,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pki {
    ca_roots_data: String,
    ca_intermediates_data: Option<String>,
    pki_certificate_subject: Subject,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subject {
    oidc_issuer: Option<String>,
    #[serde(alias = "signedEmail")]
    email: Option<String>,
    hostname: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "matchPolicy", rename_all_fields = "camelCase")]
enum Matching {
    MatchRepoDigestOrExact,
    MatchRepository,
    ExactRepository { exact_repository: Repository },
    RemapIdentity { remap_identity: Remapping },
}

#[derive(Deserialize)]
struct Repository {
    repository: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Remapping {
    prefix: String,
    signed_prefix: String,
}

/// What the ClusterImagePolicies require.
pub fn signed_scopes(settings: &Settings) -> Result<Requirements> {
    let mut signed = Requirements::new();
    let policies = settings.specs(Kind::ClusterImagePolicy).context(|| "signatures")?;
    for ImagePolicy { scopes, policy } in policies {
        let requirement = policy.requirement();
        for scope in scopes {
            signed.entry(scope).or_default().push(requirement.clone());
        }
    }
    Ok(signed)
}

impl Verification {
    fn requirement(self) -> Value {
        let mut requirement = without_empty(match self.root_of_trust {
            RootOfTrust::PublicKey { public_key: it } => {
                json!({"keyData": it.key_data, "rekorPublicKeyData": it.rekor_key_data})
            }
            RootOfTrust::Fulcio { fulcio: it } => {
                let Subject { oidc_issuer, email, .. } = it.fulcio_subject;
                let fulcio =
                    json!({"caData": it.ca_data, "oidcIssuer": oidc_issuer, "subjectEmail": email});
                json!({"fulcio": fulcio, "rekorPublicKeyData": it.rekor_key_data})
            }
            RootOfTrust::Pki { pki: it } => json!({"pki": without_empty(json!({
                "caRootsData": it.ca_roots_data,
                "caIntermediatesData": it.ca_intermediates_data,
                "subjectEmail": it.pki_certificate_subject.email,
                "subjectHostname": it.pki_certificate_subject.hostname,
            }))}),
        });
        requirement["type"] = "sigstoreSigned".into();
        requirement["signedIdentity"] = match self.signed_identity {
            None | Some(Matching::MatchRepoDigestOrExact) => {
                json!({"type": "matchRepoDigestOrExact"})
            }
            Some(Matching::MatchRepository) => json!({"type": "matchRepository"}),
            Some(Matching::ExactRepository { exact_repository: it }) => {
                json!({"type": "exactRepository", "dockerRepository": it.repository})
            }
            Some(Matching::RemapIdentity { remap_identity: it }) => {
                json!({"type": "remapIdentity", "prefix": it.prefix, "signedPrefix": it.signed_prefix})
            }
        };
        requirement
    }
}

fn without_empty(mut object: Value) -> Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null() && value != "");
    }
    object
}
