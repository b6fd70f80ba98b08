//! The files generated from a ContainerRuntimeConfig.

use serde::Deserialize;
use serde_json::Value;
use toml::Table;

use super::{Base, file};
use crate::base::error::{Context, Error, Result};
use crate::config::Mode;
use crate::config::ignition::File;
use crate::kube::quantity;
use crate::render::objects::ComponentConfig;

const STORAGE: &str = "/etc/containers/storage.conf";
/// For a pool whose sources have no such file.
const DEFAULT_STORAGE: &str = "[storage]\ndriver = 'overlay'\n\
    runroot = '/run/containers/storage'\ngraphroot = '/var/lib/containers/storage'\n";
const LOG_LEVELS: [&str; 7] = ["fatal", "panic", "error", "warn", "info", "debug", "trace"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    container_runtime_config: RuntimeSettings,
}

/// An unknown setting is an error, instead of being silently ignored.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct RuntimeSettings {
    log_level: String,
    pids_limit: Option<i64>,
    log_size_max: Value,
    default_runtime: String,
    overlay_size: Value,
    additional_layer_stores: Vec<Store>,
    additional_image_stores: Vec<Store>,
    additional_artifact_stores: Vec<Store>,
}

#[derive(Deserialize)]
struct Store {
    path: String,
}

pub fn files(tuning: &ComponentConfig, base: &Base<'_>) -> Result<Vec<File>> {
    let settings = tuning.spec.read::<Spec>()?.container_runtime_config;
    let layers =
        store_paths(settings.additional_layer_stores).context(|| "additionalLayerStores")?;
    let images =
        store_paths(settings.additional_image_stores).context(|| "additionalImageStores")?;
    let artifacts =
        store_paths(settings.additional_artifact_stores).context(|| "additionalArtifactStores")?;
    let RuntimeSettings {
        log_level, pids_limit, log_size_max, default_runtime, overlay_size, ..
    } = settings;
    let mut files = Vec::new();
    let mut set = |field: &str, key: &str, value: toml::Value, rule: Result<(), &str>| {
        let path = format!("/etc/crio/crio.conf.d/01-ctrcfg-{field}");
        files.push(file(&path, Mode::FILE, format!("[crio.runtime]\n{key} = {value}\n")));
        rule.context(|| field)
    };
    let unless = |holds: bool, rule| if holds { Ok(()) } else { Err(rule) };
    if !log_level.is_empty() {
        let rule = "expected fatal, panic, error, warn, info, debug or trace";
        let rule = unless(LOG_LEVELS.contains(&&*log_level), rule);
        set("logLevel", "log_level", log_level.into(), rule)?;
    }
    if let Some(limit) = pids_limit {
        let rule = unless(limit == 0 || limit >= 20, "expected 0, or 20 and up");
        set("pidsLimit", "pids_limit", limit.into(), rule)?;
    }
    if let Some(size) = bytes(&log_size_max).context(|| "logSizeMax")? {
        let rule = unless(!(0..=8192).contains(&size), "expected more than 8192, or less than 0");
        set("logSizeMax", "log_size_max", size.into(), rule)?;
    }
    if !default_runtime.is_empty() {
        let rule = unless(["runc", "crun"].contains(&&*default_runtime), "expected runc or crun");
        set("defaultRuntime", "default_runtime", default_runtime.into(), rule)?;
    }
    if !artifacts.is_empty() {
        set("additionalArtifactStores", "additional_artifact_stores", artifacts.into(), Ok(()))?;
    }
    let mut options = Table::new();
    if let Some(size) = bytes(&overlay_size).context(|| "overlaySize")? {
        unless(size > 0, "it cannot be negative").context(|| "overlaySize")?;
        let size =
            overlay_size.as_str().map_or_else(|| size.to_string(), |text| text.trim().into());
        options.insert("size".into(), size.into());
    }
    // `:ref` has layers looked up by the image's reference, as lazy pulling needs.
    let layers = Vec::from_iter(layers.into_iter().map(|path| path + ":ref"));
    for (key, paths) in [("additionallayerstores", layers), ("additionalimagestores", images)] {
        options.extend((!paths.is_empty()).then(|| (key.into(), paths.into())));
    }
    if !options.is_empty() {
        files.push(file(STORAGE, Mode::FILE, storage(base, options).context(|| STORAGE)?));
    }
    Ok(files)
}

fn store_paths(stores: Vec<Store>) -> Result<Vec<String>, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
    let checked = stores.into_iter().map(|Store { path }| {
        match path.starts_with('/') && !path.contains("//") && path.chars().all(is_plain) {
            true => Ok(path),
            false => {
                Err(format!("{path:?} must be an absolute path of letters, digits, ., _ and -"))
            }
        }
    });
    checked.collect()
}

/// Go clients write 0 for what is not set.
fn bytes(value: &Value) -> Result<Option<i64>, &'static str> {
    let amount = if value.is_null() { Some(0.0) } else { quantity::parse(value) };
    Ok(Some(amount.ok_or("expected a quantity, such as 10G")?.ceil() as i64).filter(|it| *it != 0))
}

fn storage(base: &Base<'_>, added: Table) -> Result<String> {
    let bytes = base.find(STORAGE).map_or(DEFAULT_STORAGE.into(), |(_, bytes)| bytes);
    let text = crate::config::document::decode(&bytes).map_err(Error::new)?;
    let mut top: Table = text.parse().map_err(|why: toml::de::Error| Error::new(why.message()))?;
    let options = ["storage", "options"].into_iter().try_fold(&mut top, |table, key| {
        table.entry(key).or_insert_with(|| Table::new().into()).as_table_mut()
    });
    options.ok_or_else(|| Error::new("storage.options is not a table"))?.extend(added);
    Ok(top.to_string())
}
