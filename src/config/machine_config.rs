//! The MachineConfig object.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize, Serializer};

use super::contents::{Contents, SizeBudget};
use super::document::{self, Report, Schema, Value, keys_of};
use super::envelope::{self, Object, Spec};
use super::ignition::{self, ValidationMode};
use super::shared_text::PieceWriter;
use crate::base::error::{Context, Error, Result};

pub const API_VERSION: &str = "machineconfiguration.openshift.io/v1";
pub const KIND: &str = "MachineConfig";

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let embedded = keys_of::<ignition::Config>().into_iter().map(|key| key.below("spec.config"));
    let keys = envelope::keys().into_iter().chain(embedded).collect();
    Schema { keys, enclosing: Vec::new(), other_versions: Vec::new() }
});

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineConfig {
    pub name: String,
    pub ignition: ignition::Config,
    pub os: Os,
}

/// A config's OS settings. An empty string means "leave unchanged".
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Os {
    #[serde(rename = "osImageURL")]
    pub image: String,
    #[serde(rename = "baseOSExtensionsContainerImage")]
    pub extensions_image: String,
    pub kernel_arguments: Vec<String>,
    pub kernel_type: KernelType,
    pub extensions: Vec<String>,
    pub fips: bool,
    /// Ignition's `shouldNotExist`. Only `MachineConfig::whole_os` fills it in.
    #[serde(skip)]
    pub forbidden_arguments: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KernelType {
    #[default]
    Default,
    Realtime,
    #[serde(rename = "64k-pages")]
    LargePages,
}

impl KernelType {
    const ALL: [Self; 3] = [Self::Default, Self::Realtime, Self::LargePages];

    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Realtime => "realtime",
            Self::LargePages => "64k-pages",
        }
    }
}

impl Os {
    pub fn with_image(&self, image: Option<&str>) -> Self {
        Self { image: image.unwrap_or(&self.image).into(), ..self.clone() }
    }

    pub fn split_kernel_arguments(&self) -> Vec<&str> {
        self.kernel_arguments.iter().flat_map(|entry| split_command_line(entry)).collect()
    }
}

/// The arguments one by one, split where the kernel splits them.
pub fn split_command_line(line: &str) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    let is_gap = move |c| {
        quoted ^= c == '"';
        !quoted && matches!(c, ' ' | '\t'..='\r')
    };
    line.split(is_gap).filter(|argument| !argument.is_empty())
}

impl MachineConfig {
    pub(super) fn read(
        name: String,
        value: &Value<'_>,
        validation: ValidationMode,
        size_budget: &mut SizeBudget,
        report: &mut Report<'_>,
    ) -> Self {
        let Object { api_version, spec, .. } = document::read_strictly(value, report, &SCHEMA);
        if !api_version.is_empty() && api_version != API_VERSION {
            report.error("apiVersion", format_args!("expected {API_VERSION}"));
        }
        let kernel_type =
            KernelType::ALL.into_iter().find(|known| known.name() == spec.kernel_type);
        if kernel_type.is_none()
            && !spec.kernel_type.is_empty()
            && validation == ValidationMode::Full
        {
            report.error("spec.kernelType", "expected default, realtime or 64k-pages");
        }
        let Spec { image, extensions_image, kernel_arguments, extensions, fips, .. } = spec;
        let kernel_type = kernel_type.unwrap_or_default();
        let os = Os {
            image,
            extensions_image,
            kernel_arguments,
            kernel_type,
            extensions,
            fips,
            ..Os::default()
        };
        os.check(report);
        report.prefix = "spec.config.";
        let ignition = match value.get("spec").and_then(|spec| spec.get("config")) {
            None => ignition::Config::default(),
            Some(Value::Map(members)) if members.is_empty() => ignition::Config::default(),
            Some(config @ Value::Map(_)) => {
                ignition::Config::read(config, validation, size_budget, report)
            }
            Some(other) => {
                report.error("", format_args!("expected a mapping, found {}", other.describe()));
                ignition::Config::default()
            }
        };
        Self { name, ignition, os }
    }

    /// The OS settings, with Ignition's kernel arguments before the MachineConfig's own.
    pub fn whole_os(&self) -> Os {
        let ignition::KernelArguments { should_exist, should_not_exist, .. } =
            &self.ignition.kernel_arguments;
        let forbidden = should_not_exist.iter().flat_map(|entry| split_command_line(entry));
        Os {
            kernel_arguments: [&should_exist[..], &self.os.kernel_arguments].concat(),
            forbidden_arguments: forbidden.map(String::from).collect(),
            ..self.os.clone()
        }
    }

    /// The config of a host that has none, under the Go daemon's name for it.
    pub fn empty() -> Self {
        let mut config = Self { name: "mco-empty-mc".into(), ..Self::default() };
        config.ignition.ignition.version = ignition::Version::V3_2.to_string();
        config
    }

    pub fn to_json_text(&self) -> Result<String> {
        String::from_utf8(self.to_json()?).context(|| "encoding the config")
    }

    pub fn to_json(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).context(|| "encoding the config")
    }

    pub fn to_record(&self) -> Result<ConfigRecord> {
        let resources = self.ignition.storage.files.iter().flat_map(ignition::File::resources);
        let mut writer = PieceWriter::new(resources.filter_map(|it| it.source.as_ref()));
        serde_json::to_writer(&mut writer, self).context(|| "encoding the config")?;
        let contents = Contents::Pieces(writer.finish().context(|| "encoding the config")?);
        let digest = contents.sha256().map_err(Error::new)?;
        Ok(ConfigRecord { contents, digest })
    }

    /// The SHA-256 of `to_json`.
    pub fn digest(&self) -> Result<String> {
        Ok(self.to_record()?.digest)
    }
}

/// A config as a host stores it.
pub struct ConfigRecord {
    /// The bytes of `to_json`, which share the files' contents with the config.
    pub contents: Contents,
    /// Their SHA-256.
    pub digest: String,
}

impl Serialize for MachineConfig {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.with_labels(&BTreeMap::new()).serialize(serializer)
    }
}

impl MachineConfig {
    /// The object, as a manifest with these labels.
    pub fn with_labels<'a>(&'a self, labels: &'a BTreeMap<String, String>) -> impl Serialize + 'a {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Object<'a> {
            api_version: &'a str,
            kind: &'a str,
            metadata: Metadata<'a>,
            spec: Spec<'a>,
        }
        #[derive(Serialize)]
        struct Metadata<'a> {
            name: &'a str,
            #[serde(skip_serializing_if = "BTreeMap::is_empty")]
            labels: &'a BTreeMap<String, String>,
        }
        #[derive(Serialize)]
        struct Spec<'a> {
            config: &'a ignition::Config,
            #[serde(flatten)]
            os: &'a Os,
        }
        let (metadata, spec) =
            (Metadata { name: &self.name, labels }, Spec { config: &self.ignition, os: &self.os });
        Object { api_version: API_VERSION, kind: KIND, metadata, spec }
    }
}

#[cfg(test)]
mod tests {
    use super::Os;

    #[test]
    fn the_schema_reaches_the_last_and_deepest_keys() {
        let has = |parent: &str, name: &str| {
            super::SCHEMA.keys.iter().any(|key| key.parent == parent && key.name == name)
        };
        assert!(has("spec.config.systemd.units.dropins", "contents") && has("spec", "fips"));
    }

    #[test]
    fn splits_kernel_arguments_as_the_kernel_does() {
        let entries = [" a=1 b=\"x y\"", "c='p q'\td", "a=1", "e=\"open end", ""];
        let os = Os { kernel_arguments: entries.map(String::from).into(), ..Os::default() };
        assert_eq!(
            os.split_kernel_arguments(),
            ["a=1", "b=\"x y\"", "c='p", "q'", "d", "a=1", "e=\"open end"]
        );
    }
}
