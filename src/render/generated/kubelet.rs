//! The files generated from a KubeletConfig.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::kubelet_fields::FIELDS;
use super::{Base, file};
use crate::api::tls_profile::{NamedProfile, is_tls13};
use crate::base::error::{Context, Error, Result};
use crate::config::ignition::File;
use crate::config::{Mode, document};
use crate::kube::{null_as_default, quantity, shape};
use crate::render::objects::ComponentConfig;

const CONFIG: &str = crate::base::paths::KUBELET_CONF;
const LOGGING: &str = "/etc/systemd/system/kubelet.service.d/20-logging.conf";
const SIZING: &str = "/etc/node-sizing-enabled.env";
const REFUSED: [&str; 5] =
    ["cgroupDriver", "clusterDNS", "clusterDomain", "featureGates", "staticPodPath"];
/// The key in `systemReserved`, the variable, and its default.
const RESERVATIONS: [(&str, &str, &str); 3] =
    [("memory", "MEMORY", "1Gi"), ("cpu", "CPU", "500m"), ("ephemeral-storage", "ES", "1Gi")];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(deserialize_with = "null_as_default")]
    kubelet_config: Map<String, Value>,
    log_level: Option<i64>,
    auto_sizing_reserved: Option<bool>,
    tls_security_profile: Option<NamedProfile>,
}

pub fn files(tuning: &ComponentConfig, base: &Base<'_>) -> Result<Vec<File>> {
    let Spec {
        kubelet_config: mut overrides,
        log_level,
        auto_sizing_reserved,
        tls_security_profile,
    } = tuning.spec.read()?;
    for key in REFUSED {
        // Go clients write these for what is not set.
        let unset = [json!(null), json!(""), json!([]), json!({})];
        if overrides.remove(key).is_some_and(|value| !unset.contains(&value)) {
            return Err(Error::new(format!("kubeletConfig.{key} may not be set")));
        }
    }
    let mut config = configuration(base)?;
    let mut files = Vec::from_iter(sizing(&mut overrides, auto_sizing_reserved)?);
    if let Some(level) = log_level {
        if !(0..=10).contains(&level) {
            return Err(Error::new("logLevel must be from 0 to 10"));
        }
        let text = format!("[Service]\nEnvironment=\"KUBELET_LOG_LEVEL={level}\"\n");
        files.push(file(LOGGING, Mode::FILE, text));
    }
    if let Some(profile) = tls_security_profile.map(NamedProfile::resolve) {
        overrides.insert("tlsMinVersion".into(), json!(profile.min_version));
        let suites = profile.suites_for_go().into_iter().filter(|suite| !is_tls13(suite));
        overrides.insert("tlsCipherSuites".into(), suites.collect());
    }
    // `kind` and `apiVersion` always come from the base file.
    overrides.retain(|key, _| key != "kind" && key != "apiVersion");
    if !overrides.is_empty() {
        let overrides = Value::from(overrides);
        shape::check(&overrides, "", FIELDS).context(|| "kubeletConfig")?;
        let names_cgroup =
            overrides["systemReservedCgroup"].as_str().is_some_and(|it| !it.is_empty());
        overlay(&mut config, overrides);
        settle_reserved_cgroup(&mut config, names_cgroup)?;
        files.push(file(CONFIG, Mode::FILE, format!("{config:#}\n")));
    }
    Ok(files)
}

fn configuration(base: &Base<'_>) -> Result<Value> {
    let lacking = format!("the pool's sources hold no KubeletConfiguration at {CONFIG}");
    let (source, bytes) = base.find(CONFIG).ok_or_else(|| Error::new(&lacking))?;
    let config = document::to_json(bytes).context(|| format!("{lacking}: {}", source.name()))?;
    match config["kind"] == "KubeletConfiguration" {
        true => Ok(config),
        false => Err(Error::new(format!("{lacking}: {} has something else there", source.name()))),
    }
}

/// Moves `systemReserved` to an env file: OpenShift's kubelet unit passes it as an overriding flag.
fn sizing(overrides: &mut Map<String, Value>, is_automatic: Option<bool>) -> Result<Option<File>> {
    let mut none = Map::new();
    let reserved =
        overrides.get_mut("systemReserved").and_then(Value::as_object_mut).unwrap_or(&mut none);
    if is_automatic == Some(true) && !reserved.is_empty() {
        return Err(Error::new(
            "autoSizingReserved and kubeletConfig.systemReserved exclude each other",
        ));
    }
    if is_automatic.is_none() && !RESERVATIONS.iter().any(|(key, ..)| reserved.contains_key(*key)) {
        return Ok(None);
    }
    let mut text = format!("NODE_SIZING_ENABLED={}\n", is_automatic.unwrap_or_default());
    for (key, variable, default) in RESERVATIONS {
        let amount = reserved.remove(key).unwrap_or(default.into());
        if quantity::parse(&amount).is_none() {
            return Err(Error::new(format!(
                "kubeletConfig.systemReserved.{key} is not a quantity"
            )));
        }
        let amount = amount.as_str().map_or_else(|| amount.to_string(), |text| text.trim().into());
        text += &format!("SYSTEM_RESERVED_{variable}={amount}\n");
    }
    if reserved.is_empty() {
        overrides.remove("systemReserved");
    }
    Ok(Some(file(SIZING, Mode::FILE, text)))
}

/// OpenShift's base file enforces the system's reservation in a cgroup. The kubelet does not start
/// if that is left beside `reservedSystemCPUs`, or is not the cgroup of the system's daemons.
fn settle_reserved_cgroup(config: &mut Value, is_named_by_user: bool) -> Result<()> {
    const CGROUP: &str = "systemReservedCgroup";
    let Some(config) = config.as_object_mut() else { return Ok(()) };
    let text = |config: &Map<String, Value>, key: &str| {
        config.get(key).and_then(Value::as_str).filter(|it| !it.is_empty()).map(String::from)
    };
    let has_reserved_cpus = text(config, "reservedSystemCPUs").is_some();
    let is_system = |it: &Value| it.as_str().is_some_and(|it| it.starts_with("system-reserved"));
    let mut is_enforced = true;
    if let Some(enforced) = config.get_mut("enforceNodeAllocatable").and_then(Value::as_array_mut) {
        if has_reserved_cpus {
            enforced.retain(|it| !is_system(it));
            if !enforced.iter().any(|it| it == "pods" || it == "none") {
                enforced.insert(0, "pods".into());
            }
        }
        is_enforced = enforced.iter().any(is_system);
    }
    if has_reserved_cpus || !(is_enforced || is_named_by_user) {
        config.remove(CGROUP);
    }
    match text(config, CGROUP).zip(text(config, "systemCgroups")) {
        Some((reserved, system)) if reserved != system => Err(Error::new(format!(
            "{CGROUP} is {reserved}, and must equal systemCgroups, which is {system}"
        ))),
        _ => Ok(()),
    }
}

/// Mappings are merged, and all else is replaced.
fn overlay(base: &mut Value, top: Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            for (key, value) in top.into_iter().filter(|(_, value)| !value.is_null()) {
                overlay(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, top) => *base = top,
    }
}
