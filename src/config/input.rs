//! Gathers the configs of several inputs, and puts them in the order in which they merge.

use std::collections::{BTreeMap, BTreeSet};

use super::contents::SizeBudget;
use super::document::{self, Report, Text, Value};
use super::ignition::{self, ValidationMode};
use super::kinds::{self, Kind};
use super::machine_config::KIND;
use super::references::{LocalFiles, ReadContext, RemoteChildren};
use super::shared_text::SharedText;
use super::{MachineConfig, Os, butane, children, host_names, render, slips};
use crate::base::error::{Error, Problem, Result, Severity, Slip, Source, refuse_on_error};

/// The bytes of a file, a URL or standard input.
pub struct Input {
    /// The input's name in messages.
    pub label: String,
    /// The name of a config in it that has none.
    pub default_name: String,
    pub bytes: Vec<u8>,
}

/// The configs read so far, with every problem found in them.
#[derive(Clone, Default)]
pub struct Inputs {
    configs: Vec<Found>,
    pub problems: Vec<Problem>,
    /// If not empty, configs of other roles are left out.
    chosen_roles: Vec<String>,
    /// The roles of all configs read, including those left out.
    seen_roles: BTreeSet<String>,
    size_budget: SizeBudget,
    validation: ValidationMode,
    remote_children: RemoteChildren,
    is_for_host: bool,
    /// Once a host's own folder is being read: its name, and those of all hosts' folders.
    host_folders: Option<(String, Vec<String>)>,
}

#[derive(Clone)]
struct Found {
    config: MachineConfig,
    source: Source,
    role: Option<String>,
    labels: BTreeMap<String, String>,
    is_named: bool,
    is_bare_ignition: bool,
    is_hosts_own: bool,
}

/// The sort key for merging. Worker configs come first, so a custom pool's own override them.
pub fn merge_rank<'a>(role: &str, name: &'a str) -> (bool, &'a str) {
    (role != "worker", name)
}

/// The merged config, which is valid, and the warnings about it.
pub struct Rendered {
    pub config: MachineConfig,
    pub warnings: Vec<Problem>,
    /// Whether any input was a bare Ignition config, not wrapped in a MachineConfig.
    pub bare_ignition: bool,
    /// The labels of a single config. A merged one has none.
    pub labels: BTreeMap<String, String>,
}

impl Inputs {
    /// For the config that Ignition has provisioned a host with.
    pub fn for_adoption() -> Self {
        Self { validation: ValidationMode::Adoption, ..Self::default() }
    }

    /// For a plan against a host, which tells whether that host can take each section.
    pub fn for_host() -> Self {
        Self { is_for_host: true, ..Self::default() }
    }

    pub fn with_roles(self, roles: &[String]) -> Self {
        Self { chosen_roles: roles.into(), ..self }
    }

    pub fn with_remote_children(self, remote_children: RemoteChildren) -> Self {
        Self { remote_children, ..self }
    }

    /// The configs that are added from now on are in this `folder`, one of `all`, and merge last.
    pub fn begin_host_folder(&mut self, folder: &str, all: Vec<String>) {
        self.host_folders = Some((folder.into(), all));
    }

    pub fn is_empty(&self) -> bool {
        self.configs.is_empty()
    }

    /// Turns the slips that `is_known` picks into warnings.
    pub fn tolerate(&mut self, mut is_known: impl FnMut(&Problem) -> bool) {
        for problem in &mut self.problems {
            if problem.slip.is_some() && is_known(problem) {
                problem.severity = Severity::Warning;
            }
        }
    }

    /// Only warns of a source that Ignition fetches and we do not, if `picks` its URL.
    pub fn tolerate_sources(&mut self, picks: fn(&str) -> bool) {
        self.tolerate(|problem| match &problem.slip {
            Some(Slip::Child { source } | Slip::Source { source, .. }) => picks(source),
            _ => false,
        });
    }

    /// Turns slips into warnings if the host's current config has them too.
    pub fn tolerate_slips_of(&mut self, current: Option<&MachineConfig>) {
        if let Some(current) = current.filter(|_| self.has_slips()) {
            let known = current.slips();
            self.tolerate(|problem| problem.slip.as_ref().is_some_and(|slip| known.contains(slip)));
        }
    }

    pub fn has_slips(&self) -> bool {
        self.problems.iter().any(|problem| problem.slip.is_some())
    }

    /// Merges the configs, which must be for one host.
    pub fn render(mut self) -> Result<Rendered> {
        self.check_roles();
        self.sort();
        self.render_as_added()
    }

    /// Merges each role's configs separately. Problems found in reading go with the first result.
    pub fn render_each_role(mut self) -> Vec<Result<Rendered>> {
        let has_errors = self.problems.iter().any(Problem::is_error);
        if has_errors || !self.chosen_roles.is_empty() || self.seen_roles.len() < 2 {
            self.seen_roles.retain(|_| !self.chosen_roles.is_empty());
            return vec![self.render()];
        }
        let of_role = |role: &String| {
            let is_for_it = |found: &&Found| found.role.as_ref().is_none_or(|its| its == role);
            let configs = self.configs.iter().filter(is_for_it).cloned().collect();
            let (problems, host_folders) =
                (std::mem::take(&mut self.problems), self.host_folders.clone());
            Self { configs, problems, host_folders, ..Self::default() }.render()
        };
        self.seen_roles.iter().map(of_role).collect()
    }

    fn check_roles(&mut self) {
        let seen = Vec::from_iter(self.seen_roles.iter().map(String::as_str)).join(", ");
        let absent = self.chosen_roles.iter().find(|role| !self.seen_roles.contains(*role));
        let message = match absent {
            Some(role) if !seen.is_empty() => {
                format!("no config has the role {role:?}; the roles are {seen}")
            }
            _ if self.chosen_roles.is_empty() && self.seen_roles.len() > 1 => {
                format!("the configs are for different roles ({seen}); choose with --role")
            }
            _ => return,
        };
        self.problems.push(Problem::error(&Source::default(), "", message));
    }

    fn sort(&mut self) {
        let has_several_roles = self.chosen_roles.len() > 1;
        let (own, common) = self.configs.drain(..).partition(|found| found.is_hosts_own);
        self.configs.extend([common, own].into_iter().flat_map(|it| sorted(it, has_several_roles)));
    }

    pub fn render_as_added(mut self) -> Result<Rendered> {
        if self.validation != ValidationMode::Full {
            self.tolerate(|_| true);
        }
        let mut problems = refuse_on_error(self.problems)?;
        if self.configs.is_empty() {
            let message = "the inputs hold no MachineConfig, Butane or Ignition config";
            problems.push(Problem::error(&Source::default(), "", message));
        }
        for [first, second] in self.configs.array_windows() {
            let (input, is_same_name) =
                (&first.source.input, first.config.name == second.config.name);
            if is_same_name && second.is_named && *input != second.source.input {
                let message = format!(
                    "{input} has a config of the same name; this one is merged on top of it"
                );
                problems.push(Problem::warning(&second.source, "metadata.name", message));
            }
        }
        let bare_ignition = self.configs.iter().any(|found| found.is_bare_ignition);
        let labels = match &self.configs[..] {
            [only] => only.labels.clone(),
            _ => BTreeMap::new(),
        };
        let configs = self.configs.into_iter().map(|found| found.config).collect();
        let config = render::render(configs, &mut problems)?;
        if let Some((folder, all)) = &self.host_folders {
            problems.extend(host_names::check_rename(&config, folder, all));
        }
        Ok(Rendered { config, warnings: refuse_on_error(problems)?, bare_ignition, labels })
    }

    /// Returns whether the input held any document, even one that was wrong or not for us.
    pub fn add(&mut self, input: Input) -> bool {
        self.add_with_files(input, None)
    }

    /// As `add`, with the directory of a Butane config's local files.
    pub fn add_with_files(&mut self, input: Input, local_files: Option<&dyn LocalFiles>) -> bool {
        let Input { label, default_name, bytes } = input;
        let source = Source::new(&label);
        let outcome = document::decode_owned(bytes).and_then(|text| {
            SharedText::from(text).lend(|text| {
                let text = Text::new(text);
                let documents = match self.validation {
                    ValidationMode::Record => text.stored_documents()?,
                    _ => text.documents()?,
                };
                let reading = Reading {
                    text: &text,
                    source: &source,
                    default_name: &default_name,
                    local_files,
                };
                Ok(self.read_documents(&reading, &documents))
            })
        });
        outcome.unwrap_or_else(|message| {
            self.problems.push(Problem::error(&source, "", message));
            true
        })
    }

    fn read_documents(&mut self, reading: &Reading<'_>, documents: &[Value<'_>]) -> bool {
        let mut has_any = false;
        for document in documents {
            match kinds::items_of(document) {
                Some(items) => has_any |= self.read_documents(reading, items),
                None => {
                    self.read_document(reading, document);
                    has_any = true;
                }
            }
        }
        has_any
    }

    fn read_document(&mut self, reading: &Reading<'_>, value: &Value<'_>) {
        let mut report = Report::new(reading.text, value, reading.source.clone());
        match Kind::of(value) {
            kind @ (Kind::MachineConfig | Kind::Ignition | Kind::Butane) => {
                self.read_config(value, kind, reading, &mut report)
            }
            Kind::Unknown => report.error("", "expected a MachineConfig (with kind and spec), Butane (with variant and version) or an Ignition config (with ignition.version)"),
            Kind::Misspelt(kind) => report.error("kind", format_args!("found {kind:.80?}; write {KIND}")),
            Kind::Other(kind) => report.warn("kind", format_args!("passed over, as it is a {kind:.80}")),
        }
        self.problems.extend(report.finish());
    }

    fn read_config(
        &mut self,
        value: &Value<'_>,
        kind: Kind<'_>,
        reading: &Reading<'_>,
        report: &mut Report<'_>,
    ) {
        let role = kinds::role_of(value).map(String::from);
        self.seen_roles.extend(role.clone());
        match &role {
            None => kinds::check_role_label(value, report),
            Some(role) if self.chosen_roles.is_empty() || self.chosen_roles.contains(role) => {}
            Some(role) => {
                if self.chosen_roles.iter().any(|chosen| strsim::osa_distance(chosen, role) == 1) {
                    report
                        .warn("metadata.labels", format_args!("left out, as its role is {role:?}"));
                }
                return;
            }
        }
        let own_name = name_of(value, report);
        report.source.object =
            own_name.filter(|name| *name != reading.default_name).map(Into::into);
        let name = own_name.unwrap_or(reading.default_name).into();
        let Self { validation, remote_children, ref mut size_budget, .. } = *self;
        let local_files = reading.local_files;
        let mut cx = ReadContext { validation, size_budget, remote_children, local_files };
        let mut config = match kind {
            Kind::Butane => {
                let (ignition, os) = butane::read(value, &mut cx, report);
                MachineConfig { name, ignition, os }
            }
            Kind::Ignition => {
                let ignition = ignition::Config::read(value, validation, cx.size_budget, report);
                MachineConfig { name, ignition, os: Os::default() }
            }
            _ => MachineConfig::read(name, value, validation, cx.size_budget, report),
        };
        config.ignition = children::merge_into(config.ignition, &mut cx, report);
        slips::check_arguments(&config.ignition.kernel_arguments, report);
        if validation == ValidationMode::Full && !self.is_for_host {
            ignition::warn_of_sections(&config.ignition, report);
        }
        let is_openshift = value.get("variant").and_then(Value::as_str) == Some("openshift");
        let is_bare_ignition = !matches!(kind, Kind::MachineConfig) && !is_openshift;
        let labels = kinds::labels_of(value);
        let (source, is_named) = (report.source.clone(), own_name.is_some());
        let is_hosts_own = self.host_folders.is_some();
        self.configs.push(Found {
            config,
            source,
            role,
            labels,
            is_named,
            is_bare_ignition,
            is_hosts_own,
        });
    }
}

/// Sorts by name. Unnamed configs keep the order in which they were given.
fn sorted(configs: Vec<Found>, has_several_roles: bool) -> Vec<Found> {
    let mut order = Vec::from_iter(0..configs.len());
    order.sort_by_key(|&i| {
        let Found { config, role, .. } = &configs[i];
        merge_rank(role.as_deref().filter(|_| has_several_roles).unwrap_or(""), &config.name)
    });
    let mut unnamed = (0..order.len()).filter(|&i| !configs[i].is_named);
    for slot in order.iter_mut().filter(|slot| !configs[**slot].is_named) {
        *slot = unnamed.next().unwrap_or(*slot);
    }
    let mut configs = Vec::from_iter(configs.into_iter().map(Some));
    order.into_iter().filter_map(|i| configs[i].take()).collect()
}

struct Reading<'a> {
    text: &'a Text<'a>,
    source: &'a Source,
    default_name: &'a str,
    local_files: Option<&'a dyn LocalFiles>,
}

/// The local files and trees that the Butane configs of an input name. None if it holds no Butane.
pub fn local_paths(bytes: &[u8]) -> Option<Vec<String>> {
    let text = document::decode(bytes).ok().filter(|text| text.contains("variant"))?;
    let text = Text::new(&text);
    let mut documents = text.documents().ok()?;
    documents.retain(|document| matches!(Kind::of(document), Kind::Butane));
    (!documents.is_empty()).then(|| documents.iter().flat_map(butane::local_paths).collect())
}

fn name_of<'v>(value: &'v Value<'_>, report: &mut Report<'_>) -> Option<&'v str> {
    match value.get("metadata")?.get("name")? {
        Value::Text(name) if name.len() > 253 => {
            report.error("metadata.name", "a name has at most 253 characters")
        }
        Value::Text(name) => return Some(&**name).filter(|name| !name.is_empty()),
        other => report.error(
            "metadata.name",
            format_args!("expected text, found {}; put it in quotes", other.describe()),
        ),
    }
    None
}

/// Reads the record of a config that a host was given, such as `currentconfig`.
pub fn read_record(path: &str, bytes: Vec<u8>) -> Result<MachineConfig> {
    read_one(path, bytes, ValidationMode::Record)
}

/// Reads a rendered config that is to be handed to Ignition.
pub fn read_for_provisioning(name: &str, bytes: Vec<u8>) -> Result<MachineConfig> {
    read_one(name, bytes, ValidationMode::Provisioning)
}

fn read_one(path: &str, bytes: Vec<u8>, validation: ValidationMode) -> Result<MachineConfig> {
    let mut inputs = Inputs { validation, ..Inputs::default() };
    inputs.add(Input { label: path.into(), default_name: "unnamed".into(), bytes });
    inputs.tolerate(|_| true);
    refuse_on_error(inputs.problems)?;
    let Found { mut config, .. } =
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
            include_str!("../../tests/samples/host.bu"),
            "ignition:\n  version: 3.0.0\nstorage:\n  files:\n  - path: /a\n    mode: 0644\n    contents:\n      source: data:,a\nsystemd:\n  units:\n  - name: a.service\n",
        ];
        let words = "null|true|false|[]|{}|\"\"|2.0.0|2.2.0|3.0.0|3.4.0|3.6.0|04755|gzip|/etc/d|/etc/d/a|/etc/l/x|data:,|---|List|items|a.service";
        crate::base::fuzz::bytes(&samples, words, |input| {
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
                // We can write spec 2 filesystems, but not read them back.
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
