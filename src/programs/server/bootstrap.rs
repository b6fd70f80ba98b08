//! Reads the render inputs from a directory, for the machines that will form the control plane.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::args::Args;
use super::inputs::{Authorities, RenderInputs, Rendered};
use super::replies::Refusal;
use super::routes::ConfigSource;
use crate::api::objects::{ControllerConfig, typed};
use crate::api::pool::Pool;
use crate::api::tls_profile::{ApiServer, Profile};
use crate::base::error::{Context, Error, Result};
use crate::config::document;
use crate::http::Status;
use crate::kube::is_object_name;
use crate::sys::optional;
use crate::sys::watched::Watched;

/// The pools served during bootstrap; only `master` is required. Workers wait for the cluster.
const POOLS: [&str; 2] = ["master", "arbiter"];

pub struct Directory {
    base: PathBuf,
    pools: [(Watched<Pool>, Watched<Rendered>); POOLS.len()],
    controller: Watched<Authorities>,
    kubeconfig: (PathBuf, Watched),
    /// By registry.
    authorities: Vec<(String, PathBuf, Watched)>,
}

impl Directory {
    pub fn open(args: &Args) -> Result<Self> {
        let base = args.base_directory.clone();
        let watch = |(registry, file): &(String, String)| {
            (registry.clone(), base.join(file.trim_start_matches('/')), Watched::default())
        };
        // The kubeconfig must exist at startup, though it may be filled later.
        std::fs::metadata(&args.bootstrap_kubeconfig)
            .context(|| args.bootstrap_kubeconfig.display())?;
        Ok(Self {
            authorities: args.bootstrap_certs.iter().map(watch).collect(),
            kubeconfig: (args.bootstrap_kubeconfig.clone(), Watched::default()),
            pools: Default::default(),
            controller: Watched::default(),
            base,
        })
    }

    /// The installer's TLS profile, which overrides the flags.
    pub fn tls_profile(&self) -> Result<Option<Profile>> {
        let path = self.base.join("api-server/api-server.yaml");
        let reading = || format!("reading {}", path.display());
        let bytes = optional(std::fs::read(&path)).context(reading)?;
        Ok(bytes.map(parse).transpose().context(reading)?.map(|it: ApiServer| it.spec.profile()))
    }
}

impl ConfigSource for Directory {
    fn inputs(&self, pool: &str) -> Result<RenderInputs, Refusal> {
        let found = POOLS.iter().zip(&self.pools).find(|(name, _)| **name == pool);
        let (pool, (pool_file, config_file)) = found.ok_or_else(|| {
            Error::new("only the control plane is served until the cluster is up")
        })?;
        let absent = |path: &Path| {
            Refusal::new(Status::NOT_FOUND, format!("there is no {}", path.display()))
        };
        let path = self.base.join(format!("machine-pools/{pool}.yaml"));
        let name = pool_file
            .get(&path, parse)?
            .ok_or_else(|| absent(&path))?
            .status
            .configuration
            .name
            .clone();
        if !is_object_name(&name) {
            return Err(Refusal::new(
                Status::NOT_FOUND,
                format!("{} names no config in its status", path.display()),
            ));
        }
        let path = self.base.join(format!("machine-configs/{name}.yaml"));
        let config = config_file
            .get(&path, |text| Ok(Rendered { name, text }))?
            .ok_or_else(|| absent(&path))?;

        let path = self.base.join(format!("controller-config/{}.yaml", ControllerConfig::NAME));
        let authorities = self
            .controller
            .require(&path, |bytes| Ok((&parse::<ControllerConfig>(bytes)?.spec).into()))?;
        let registries = self
            .authorities
            .iter()
            .map(|(registry, path, file)| Ok((registry.clone(), file.require(path, Ok)?)));
        Ok(RenderInputs {
            config,
            authorities: (*authorities).clone(),
            kubeconfig: self.kubeconfig.1.require(&self.kubeconfig.0, checked_kubeconfig)?,
            registry_authorities: registries.collect::<Result<_>>()?,
            image: None,
            is_bootstrap: true,
        })
    }

    fn pools(&self) -> Vec<String> {
        let is_there = |pool: &&str| {
            *pool == POOLS[0] || self.base.join(format!("machine-pools/{pool}.yaml")).exists()
        };
        POOLS.into_iter().filter(is_there).map(String::from).collect()
    }

    fn troubles(&self) -> Vec<String> {
        Vec::new()
    }
}

fn parse<T: DeserializeOwned>(bytes: Vec<u8>) -> Result<T> {
    typed(&document::to_json(bytes).map_err(Error::new)?)
}

fn checked_kubeconfig(bytes: Vec<u8>) -> Result<Vec<u8>> {
    let has_cluster =
        document::to_json(bytes.clone()).map_err(Error::new)?["clusters"][0].is_object();
    if has_cluster { Ok(bytes) } else { Err(Error::new("it lists no cluster")) }
}
