//! Passing a new certificate authority of the API server on to the daemons.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::*;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::documents::{Kind, Operand};
use super::objects::{Objects, was_applied};
use crate::api::node::annotation::SERVICE_CA_ROTATE;
use crate::api::objects::{Bare, ConfigMap, ControllerConfig};
use crate::base::error::Result;
use crate::config::sha256;
use crate::kube::{MCO_NAMESPACE, Resource};

/// An annotation with the digest of the bundle last announced to the daemons, and the time. It is
/// written in the same update as the rotation annotation, so the two cannot disagree.
const ANNOUNCED: &str = "machine-config/server-ca";
/// How long the rotation annotation stays true, so that each daemon's watch sees it.
const ANNOUNCEMENT_TIME: SignedDuration = SignedDuration::from_mins(1);

/// Returns the annotations for the ControllerConfig.
pub fn publish(objects: &mut Objects, bundle: Option<&[u8]>) -> Result<BTreeMap<String, String>> {
    let rotate = |is_on: bool| (SERVICE_CA_ROTATE.into(), is_on.to_string());
    let Some(bundle) = bundle else { return Ok([rotate(false)].into()) };
    let ((name, key), digest, now) = (ConfigMap::SERVER_CA, sha256(bundle), Timestamp::now());
    let copy: ConfigMap =
        objects.read(Resource::CONFIG_MAPS.within(MCO_NAMESPACE), name)?.unwrap_or_default();
    let settings: Bare =
        objects.read(Resource::CONTROLLER_CONFIGS, ControllerConfig::NAME)?.unwrap_or_default();
    let since = match settings
        .metadata
        .annotation(ANNOUNCED)
        .and_then(|announced| announced.split_once(' '))
    {
        Some((announced, time)) if announced == digest => time.parse().unwrap_or_default(),
        // The Go operator has already announced this bundle.
        None if copy.binary(key)?.as_deref() == Some(bundle) && !was_applied(&copy.metadata) => {
            Timestamp::UNIX_EPOCH
        }
        _ => now,
    };
    let map = Operand::new("v1", Kind::ConfigMap, Some(MCO_NAMESPACE), name);
    objects.apply(&map.with("binaryData", json!({key: BASE64_STANDARD.encode(bundle)})))?;
    let left = Duration::try_from(ANNOUNCEMENT_TIME - now.duration_since(since)).ok();
    left.into_iter().for_each(|left| objects.alarm.set(left));
    Ok([rotate(left.is_some()), (ANNOUNCED.into(), format!("{digest} {since:.0}"))].into())
}
