//! Tells what each document of an input is, and gathers the configs.

use super::contents::Allowance;
use super::document::{self, Report, Text, Value};
use super::ignition::{self, Scrutiny};
use super::machine_config::KIND;
use super::{MachineConfig, Os, render};
use crate::error::{Error, Problem, Result, Source, refuse_on_error};

/// The bytes of a file, a URL or standard input.
pub struct Input {
    /// What messages call it.
    pub label: String,
    /// The name of a config in it that has none.
    pub default_name: String,
    pub bytes: Vec<u8>,
}

/// The configs read so far, with every problem found in them.
#[derive(Default)]
pub struct Inputs {
    configs: Vec<(MachineConfig, Source)>,
    pub problems: Vec<Problem>,
    allowance: Allowance,
    bare_ignition: bool,
    scrutiny: Scrutiny,
}

/// The merged config, which is valid, and the warnings about it.
pub struct Rendered {
    pub config: MachineConfig,
    pub warnings: Vec<Problem>,
    /// Whether any of it was Ignition with no MachineConfig around it.
    pub bare_ignition: bool,
}

impl Inputs {
    /// For configs that a host has been given already, perhaps by another program.
    pub fn of_records() -> Self {
        Self { scrutiny: Scrutiny::Record, ..Self::default() }
    }

    /// Merges the configs in name order.
    pub fn render(mut self) -> Result<Rendered> {
        self.configs.sort_by(|(a, _), (b, _)| a.name.cmp(&b.name));
        self.render_as_added()
    }

    pub fn render_as_added(self) -> Result<Rendered> {
        let mut problems = refuse_on_error(self.problems)?;
        for [(a, first), (b, second)] in self.configs.array_windows() {
            if a.name == b.name && first.input != second.input {
                let message = format!(
                    "{} has a config of the same name; this one is laid over it",
                    first.input
                );
                problems.push(Problem::warning(second, "metadata.name", message));
            }
        }
        let config = render::render(
            self.configs.into_iter().map(|(config, _)| config).collect(),
            &mut problems,
        )?;
        Ok(Rendered {
            config,
            warnings: refuse_on_error(problems)?,
            bare_ignition: self.bare_ignition,
        })
    }

    /// Returns whether the input held anything, even if that was wrong.
    pub fn add(&mut self, Input { label, default_name, bytes }: Input) -> bool {
        let before = (self.configs.len(), self.problems.len());
        let source = Source::new(&label);
        let outcome = document::decode(bytes).and_then(|text| {
            let text = Text::new(&text);
            for document in &text.documents()? {
                self.read_document(
                    &Reading { text: &text, source: &source, default_name: &default_name },
                    document,
                );
            }
            Ok(())
        });
        if let Err(message) = outcome {
            self.problems.push(Problem::error(&source, "", message));
        }
        before != (self.configs.len(), self.problems.len())
    }

    fn read_document(&mut self, reading: &Reading<'_>, value: &Value<'_>) {
        let kind = value.get("kind").and_then(Value::as_str).filter(|kind| !kind.is_empty());
        let list = match kind {
            Some("List" | "MachineConfigList") => value.get("items").unwrap_or(&Value::Null),
            _ => value,
        };
        match list {
            Value::List(items) => {
                return items.iter().for_each(|item| self.read_document(reading, item));
            }
            Value::Null => return,
            _ => {}
        }

        let mut report = Report::new(reading.text, value, reading.source.clone());
        let name = name_of(value, reading.default_name, &mut report);
        let has = |key| value.member(key).is_some();
        let config = match kind {
            None if has("variant") || (has("version") && !has("ignition") && !has("spec")) => {
                report.error("", "this is a Butane config; translate it first, as in `butane FILE | mcdctl apply -`");
                None
            }
            Some(KIND) | None if kind.is_some() || has("spec") => Some(MachineConfig::read(
                name,
                value,
                self.scrutiny,
                &mut self.allowance,
                &mut report,
            )),
            None if ["ignition", "ignitionVersion", "storage", "systemd", "passwd"]
                .into_iter()
                .any(has) =>
            {
                self.bare_ignition = true;
                let ignition =
                    ignition::Config::read(value, self.scrutiny, &mut self.allowance, &mut report);
                Some(MachineConfig { name, ignition, os: Os::default() })
            }
            None => {
                report.error("", "expected a MachineConfig (with kind and spec) or an Ignition config (with ignition.version)");
                None
            }
            Some(other) => {
                report.error("kind", format_args!("expected {KIND}, found \"{other:.80}\""));
                None
            }
        };
        self.configs.extend(config.map(|config| (config, report.source.clone())));
        self.problems.extend(report.finish());
    }
}

struct Reading<'a> {
    text: &'a Text<'a>,
    source: &'a Source,
    default_name: &'a str,
}

fn name_of(value: &Value<'_>, default: &str, report: &mut Report<'_>) -> String {
    match value.get("metadata").and_then(|metadata| metadata.get("name")) {
        Some(Value::Text(name)) if name.len() > 253 => {
            report.error("metadata.name", "a name has at most 253 characters")
        }
        Some(Value::Text(name)) if !name.is_empty() && name != default => {
            report.source.object = Some(name.as_ref().into());
            return name.to_string();
        }
        None | Some(Value::Text(_)) => {}
        Some(other) => report.error(
            "metadata.name",
            format_args!("expected text, found {}; put it in quotes", other.describe()),
        ),
    }
    default.to_owned()
}

/// Reads the record of a config that a host was given, such as `currentconfig`.
pub fn read_record(path: &str, bytes: Vec<u8>) -> Result<MachineConfig> {
    read_one(path, bytes, Scrutiny::Record)
}

/// Reads a rendered config that is to be handed to Ignition.
pub fn read_for_provisioning(name: &str, bytes: Vec<u8>) -> Result<MachineConfig> {
    read_one(name, bytes, Scrutiny::Provisioning)
}

fn read_one(path: &str, bytes: Vec<u8>, scrutiny: Scrutiny) -> Result<MachineConfig> {
    let mut inputs = Inputs { scrutiny, ..Inputs::default() };
    inputs.add(Input { label: path.into(), default_name: "unnamed".into(), bytes });
    refuse_on_error(inputs.problems)?;
    let (mut config, _) =
        inputs.configs.pop().ok_or_else(|| Error::new(format!("{path} holds no config")))?;
    config.ignition.ignition.version = ignition::Version::lowest_for(&config.ignition).to_string();
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(bytes: &[u8]) -> Result<MachineConfig> {
        let mut inputs = Inputs::default();
        inputs.add(Input { label: "input".into(), default_name: "a".into(), bytes: bytes.into() });
        Ok(MachineConfig { name: "a".into(), ..inputs.render()?.config })
    }

    #[test]
    fn fuzz_ignition_that_is_accepted_reads_back_the_same_in_each_version() {
        use ignition::Version as V;
        let samples = [
            include_str!("../../tests/samples/ignition-3.3.yaml"),
            include_str!("../../tests/samples/ignition-2.2.yaml"),
            "ignition:\n  version: 3.0.0\nstorage:\n  files:\n  - path: /a\n    mode: 0644\n    contents:\n      source: data:,a\nsystemd:\n  units:\n  - name: a.service\n",
        ];
        let words = "null|true|false|[]|{}|\"\"|2.0.0|2.2.0|3.0.0|3.4.0|3.6.0|04755|gzip|/etc/d|/etc/d/a|/etc/l/x|data:,|---|List|items|a.service";
        crate::fuzz::bytes(&samples, words, |input| {
            let config = match render(input) {
                Ok(config) => config,
                Err(Error::Refused(problems)) => {
                    let first = problems.into_iter().find(Problem::is_error).unwrap();
                    return first.message.rsplit(": ").next().unwrap().into();
                }
                Err(other) => return other.to_string(),
            };
            assert_eq!(render(&config.to_json().unwrap()).unwrap(), config);
            assert_eq!(read_record("record", config.to_json().unwrap()).unwrap(), config);
            let paths = |config: &MachineConfig| {
                Vec::from_iter(config.ignition.storage.files.iter().map(|file| file.path.clone()))
            };
            let mut served = String::from("served");
            for version in [V::V2_2, V::V3_0, V::V3_1, V::V3_2, V::V3_3, V::V3_4, V::V3_5] {
                // Spec 2's filesystems are served, and never read.
                let is_read = !version.is_v2() || config.ignition.storage.filesystems.is_empty();
                if let (Ok(json), true) = (config.ignition.clone().into_version(version), is_read) {
                    assert_eq!(paths(&render(&json).unwrap()), paths(&config), "{version}");
                    served += " again";
                }
            }
            served
        });
    }
}
