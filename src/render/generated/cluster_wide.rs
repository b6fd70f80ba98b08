//! All that follows from the ControllerConfig and OpenShift's settings.

use serde_json::Value;

use super::templates::{self, Amendment};
use super::tunings::COMPONENT_KINDS;
use super::{Generated, cluster_inputs, registries};
use crate::api::objects::typed;
use crate::api::pool::{ARBITER, MASTER, Pool, WORKER};
use crate::base::error::{Context, Error, Result};
use crate::render::objects::{ComponentConfig, FullControllerConfig, RawSpec, Source};
use crate::render::settings::{Kind, Settings};

pub struct ClusterWide<'a> {
    pub controller_config: &'a FullControllerConfig,
    pub pull_secret: Option<&'a Value>,
    pub settings: &'a Settings,
    pub pools: &'a [&'a Pool],
    /// One list for each of `COMPONENT_KINDS`.
    pub tunings: [Vec<&'a ComponentConfig>; 2],
}

#[derive(Default)]
pub struct Changes<'a> {
    pub configs: Vec<Generated>,
    pub amendments: Vec<Amendment<'a>>,
    /// To be deleted once the amendments are stored.
    pub superseded: Vec<&'a Source>,
    /// Why the registry settings are not rendered. What was made of the earlier ones stays.
    pub failure: Option<Error>,
}

impl ClusterWide<'_> {
    pub fn changes<'s>(&self, sources: &[&'s Source]) -> Result<Changes<'s>> {
        let Self { controller_config, settings, .. } = self;
        let inputs = cluster_inputs::files(&controller_config.spec, self.pull_secret)?;
        // Elsewhere the ControllerConfig is blank, and must not blank their files.
        let is_followed = |it: &&Source| it.is_from_templates() && controller_config.is_openshift();
        let of_templates = Vec::from_iter(sources.iter().copied().filter(is_followed));
        let amendments = templates::amendments(&of_templates, &inputs, settings, &self.tunings[0])?;
        let mut changes = Changes { amendments, ..Changes::default() };
        let has_arbiter = self.pools.iter().any(|pool| pool.metadata.name == ARBITER);
        for role in [MASTER, WORKER].into_iter().chain(has_arbiter.then_some(ARBITER)) {
            let owner = controller_config.metadata.as_owner(FullControllerConfig::KIND);
            let own = cluster_inputs::generate(role, owner.clone(), &inputs);
            if of_templates.iter().any(|it| it.name() == format!("00-{role}")) {
                changes
                    .superseded
                    .extend(sources.iter().find(|it| it.name() == own.name && it.is_ours()));
            } else {
                changes.configs.push(own);
            }
            if settings.is_served(Kind::Image) {
                match registries::generate(role, owner, settings, sources) {
                    Ok(config) => changes.configs.extend(config),
                    Err(error) => changes.failure = Some(error),
                }
            }
        }
        Ok(changes)
    }

    /// The sources as they are once the controller has stored all that it generates. Unlike the
    /// controller, this fails for an object that cannot be rendered.
    pub fn settle(&self, mut sources: Vec<Source>) -> Result<Vec<Source>> {
        let Changes { configs, amendments, superseded, failure } =
            self.changes(&Vec::from_iter(&sources))?;
        failure.map_or(Ok(()), Err)?;
        let amended = amendments.into_iter().map(|Amendment { source, spec }| Source {
            metadata: source.metadata.clone(),
            spec: Some(RawSpec::of(&spec)),
        });
        let amended = Vec::from_iter(amended);
        let superseded = Vec::from_iter(superseded.iter().map(|it| it.name().to_owned()));
        sources.retain(|it| !superseded.contains(&it.metadata.name));
        amended.into_iter().for_each(|source| put(&mut sources, source));
        for config in configs {
            put(&mut sources, typed(&config.object())?);
        }
        for (component, tunings) in COMPONENT_KINDS.iter().zip(&self.tunings) {
            let mut configs = Vec::new();
            for outcome in
                component.outcomes(tunings.clone(), self.pools, &Vec::from_iter(&sources))
            {
                let name = &outcome.tuning.metadata.name;
                configs.extend(
                    outcome.wanted.context(|| format!("{} {name}", component.kind))?.configs,
                );
            }
            for config in configs {
                put(&mut sources, typed(&config.object())?);
            }
        }
        Ok(sources)
    }
}

fn put(sources: &mut Vec<Source>, source: Source) {
    sources.retain(|it| it.name() != source.name());
    sources.push(source);
}
