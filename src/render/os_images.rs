//! The OS images that a pool gets, unless one of its MachineConfigs names others.

use serde::Deserialize;

use super::objects::FullControllerConfig;
use super::settings::{Kind, Setting, Settings};
use crate::api::pool::{ARBITER, MASTER, Pool};
use crate::base::error::{Context, Error, Result};
use crate::config::{MachineConfig, document};

/// The streams that have no runc.
const WITHOUT_RUNC: [&str; 2] = ["rhel-10", "centos-10"];
const CRIO_DROP_INS: &str = "/etc/crio/crio.conf.d/";

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct OsImages {
    /// Empty if the images are the ControllerConfig's.
    #[serde(rename = "name")]
    pub stream: String,
    #[serde(rename = "osImage")]
    pub os: String,
    #[serde(rename = "osExtensionsImage")]
    pub extensions: String,
}

/// The spec or the status of the OSImageStream.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Streams {
    pub default_stream: String,
    pub available_streams: Vec<OsImages>,
}

impl Streams {
    /// The status, with the default that the spec asks for.
    pub fn of(object: &Setting) -> Result<Self> {
        let mut streams: Self = object.status.read()?;
        let Self { default_stream, .. } = object.spec.read()?;
        if !default_stream.is_empty() {
            streams.default_stream = default_stream;
        }
        Ok(streams)
    }
}

impl OsImages {
    /// Where there are streams, it never falls back to the ControllerConfig, whose images may be of
    /// another major version.
    pub fn of(
        pool: &Pool,
        worker: Option<&Pool>,
        controller_config: &FullControllerConfig,
        settings: &Settings,
    ) -> Result<Self> {
        let inherited = worker.filter(|_| ![MASTER, ARBITER].contains(&&*pool.metadata.name));
        let chosen = pool.stream().or_else(|| inherited?.stream());
        if chosen.is_none() && !settings.is_served(Kind::OsImageStream) {
            let extensions = controller_config.spec.extensions_image.clone();
            return Ok(Self {
                os: controller_config.image().into(),
                extensions,
                ..Self::default()
            });
        }
        let object = settings.single(Kind::OsImageStream).ok_or("it does not exist");
        let Streams { default_stream, available_streams } = object
            .map_err(Error::new)
            .and_then(Streams::of)
            .context(|| "the OSImageStream cluster")?;
        let name = chosen.unwrap_or(&default_stream);
        (available_streams.into_iter().find(|it| it.stream == name))
            .ok_or_else(|| Error::new(format!("the OSImageStream cluster has no stream {name:?}")))
    }

    /// Fails if a pool's rendered config does not go with its stream.
    pub(super) fn check(&self, pool: &Pool, config: &MachineConfig) -> Result<()> {
        let (stream, is_overridden) = (&self.stream, config.os.image != self.os);
        if is_overridden && pool.stream().is_some() {
            return Err(Error::new(format!(
                "it follows the stream {stream}, and a MachineConfig sets osImageURL; remove one of them"
            )));
        }
        match default_runtime(config)
            .filter(|_| !is_overridden && WITHOUT_RUNC.contains(&&**stream))
        {
            Some((path, runtime)) if runtime == "runc" => Err(Error::new(format!(
                "the stream {stream} has no runc, which {path} makes the default; change it to crun"
            ))),
            _ => Ok(()),
        }
    }
}

/// The last of CRI-O's drop-ins that names a default runtime, and that runtime.
fn default_runtime(config: &MachineConfig) -> Option<(&str, String)> {
    let files = config.ignition.storage.files.iter();
    let named = files.filter(|file| file.path.starts_with(CRIO_DROP_INS)).filter_map(|file| {
        let contents = file.contents.inline()?;
        let table: toml::Table = document::decode(&contents.bytes().ok()?).ok()?.parse().ok()?;
        let runtime = table.get("crio")?.get("runtime")?.get("default_runtime")?.as_str()?;
        Some((file.path.as_str(), runtime.to_owned()))
    });
    named.max()
}
