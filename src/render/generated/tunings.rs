//! What KubeletConfigs and ContainerRuntimeConfigs have in common: each gets a MachineConfig for
//! each pool that it selects.

use std::collections::BTreeSet;

use super::{Base, Generated, kubelet, runtime};
use crate::api::pool::Pool;
use crate::base::error::{Error, Result};
use crate::config::ignition::{Config, File};
use crate::config::merge_rank;
use crate::kube::Resource;
use crate::render::objects::{ComponentConfig, Source};
use crate::render::sources_of;

pub const SUFFIX: &str = "machineconfiguration.openshift.io/mc-name-suffix";
pub const SUCCESS: &str = "Success";
pub const FAILURE: &str = "Failure";
const LAST_SUFFIX: u32 = 9;

pub struct ComponentKind {
    pub kind: &'static str,
    pub resource: Resource<'static>,
    stem: &'static str,
    files: fn(&ComponentConfig, &Base<'_>) -> Result<Vec<File>>,
}

pub const COMPONENT_KINDS: [ComponentKind; 2] = [
    ComponentKind {
        kind: "KubeletConfig",
        resource: Resource::KUBELET_CONFIGS,
        stem: "kubelet",
        files: kubelet::files,
    },
    ComponentKind {
        kind: "ContainerRuntimeConfig",
        resource: Resource::RUNTIME_CONFIGS,
        stem: "containerruntime",
        files: runtime::files,
    },
];

/// The result of generating configs for one KubeletConfig or ContainerRuntimeConfig.
pub struct Outcome<'a> {
    pub tuning: &'a ComponentConfig,
    /// The MachineConfigs that it currently owns.
    pub owned: Vec<&'a Source>,
    /// The MachineConfigs that it should own. On an error, the `owned` ones stay as they are.
    pub wanted: Result<DesiredConfigs>,
}

#[derive(Default)]
pub struct DesiredConfigs {
    /// The names of all configs that it should own, including kept ones from the Go controller.
    pub names: Vec<String>,
    pub configs: Vec<Generated>,
    pub suffix: String,
}

impl ComponentKind {
    pub fn outcomes<'a>(
        &self,
        mut tunings: Vec<&'a ComponentConfig>,
        pools: &[&Pool],
        sources: &[&'a Source],
    ) -> Vec<Outcome<'a>> {
        tunings.sort_by_key(|it| (&it.metadata.creation_timestamp, &it.metadata.name));
        let mut taken = BTreeSet::from_iter(sources.iter().map(|source| source.name().to_owned()));
        let outcomes = tunings.into_iter().map(|tuning| {
            let is_its_own = |source: &&Source| {
                let mut owners = source.metadata.owner_references.iter();
                owners.any(|owner| owner.kind == self.kind && owner.name == tuning.metadata.name)
            };
            let owned = Vec::from_iter(sources.iter().copied().filter(is_its_own));
            let wanted = self.wanted(tuning, &owned, pools, sources, &taken);
            taken.extend(wanted.iter().flat_map(|wanted| wanted.names.clone()));
            Outcome { tuning, owned, wanted }
        });
        outcomes.collect()
    }

    pub fn is_name_of_config(&self, name: &str) -> bool {
        name.starts_with("99-") && name.contains(&format!("-generated-{}", self.stem))
    }

    fn wanted(
        &self,
        tuning: &ComponentConfig,
        owned: &[&Source],
        pools: &[&Pool],
        sources: &[&Source],
        taken: &BTreeSet<String>,
    ) -> Result<DesiredConfigs> {
        let mut wanted = DesiredConfigs::default();
        if tuning.metadata.deletion_timestamp.is_some() {
            return Ok(wanted);
        }
        let selector = tuning.pool_selector()?;
        for pool in pools.iter().filter(|pool| selector.matches(&pool.metadata.labels)) {
            let role = &pool.metadata.name;
            let stem = format!("99-{role}-generated-{}", self.stem);
            let present = owned.iter().find(|source| source.role() == role);
            let name = match present {
                Some(source) => source.name().into(),
                None => free_name(&stem, tuning.metadata.annotation(SUFFIX), taken)?,
            };
            wanted.suffix = name.strip_prefix(&stem).unwrap_or_default().replace('-', "");
            wanted.names.push(name.clone());
            // Keep the Go controller's config: ours differs in format, and would cause reboots.
            if present.is_some_and(|source| !source.is_ours()) && is_unedited(tuning) {
                continue;
            }
            let sources = sources_of(pool, sources.iter().copied());
            let base = Base::new(sources.into_iter().filter(|it| !it.is_owned_by(self.kind)));
            let mut config = Config::default();
            config.storage.files = (self.files)(tuning, &base)?;
            for File { path, .. } in &config.storage.files {
                if let Some((rival, _)) = base.find(path)
                    && merge_rank(rival.role(), rival.name()) > merge_rank(role, &name)
                {
                    return Err(Error::new(format!(
                        "{} holds {path}, and is merged after {name}, so it would override these settings; remove the file from that MachineConfig",
                        rival.name()
                    )));
                }
            }
            wanted.configs.push(Generated::new(
                name,
                role,
                tuning.metadata.as_owner(self.kind),
                config,
            ));
        }
        if wanted.names.is_empty() {
            let why = selector.fault().unwrap_or("it matches no MachineConfigPool".into());
            return Err(Error::new(format!("machineConfigPoolSelector: {why}")));
        }
        Ok(wanted)
    }
}

/// Whether the object is unchanged since it last succeeded. Old Go controllers set no generation.
fn is_unedited(ComponentConfig { metadata, status, .. }: &ComponentConfig) -> bool {
    [0, metadata.generation].contains(&status.observed_generation)
        && status.conditions.0.last().is_some_and(|last| last.r#type == SUCCESS)
}

fn free_name(stem: &str, remembered: Option<&str>, taken: &BTreeSet<String>) -> Result<String> {
    let name = |number| if number == 0 { stem.into() } else { format!("{stem}-{number}") };
    let is_free = |number: &u32| *number <= LAST_SUFFIX && !taken.contains(&name(*number));
    let next = (0..=LAST_SUFFIX).rfind(|number| !is_free(number)).map_or(0, |highest| highest + 1);
    let choices = remembered.and_then(|suffix| suffix.parse().ok()).into_iter().chain([next]);
    let number = choices.into_iter().find(is_free);
    number.map(name).ok_or_else(|| {
        Error::new(format!("{} is taken, and no later name is left; combine some of the pool's objects of this kind", name(LAST_SUFFIX)))
    })
}
