//! The deployments of an image-based host, as its tools report them.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::base::error::Result;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Deployment {
    /// Its commit and serial number, which no other on the host has.
    #[serde(skip)]
    pub id: String,
    /// None if it comes from an OSTree remote.
    pub image: Option<String>,
    pub version: Option<String>,
    /// Whether it is waiting for a clean shutdown, and would be finalised at one.
    #[serde(skip)]
    pub is_queued: bool,
    /// Without `ostree=`, which differs in each.
    #[serde(skip)]
    pub arguments: Vec<String>,
    #[serde(skip)]
    pub is_fips: bool,
    /// The packages that are layered on the image by name.
    #[serde(skip)]
    pub packages: BTreeSet<String>,
    /// The image's packages that are taken out.
    #[serde(skip)]
    pub removed: BTreeSet<String>,
    /// How many are layered or replaced from local files.
    #[serde(skip)]
    pub local_packages: usize,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tool {
    RpmOstree,
    Bootc,
}

/// Read-only access to a host's deployments. Each answer may cost a process, so the planner asks
/// only for what it needs.
pub trait Deployments {
    fn tool(&self) -> Option<Tool>;
    fn booted(&self) -> Result<&Deployment>;
    /// The deployment that would replace the booted one.
    fn pending(&self) -> Result<Option<Deployment>>;
    /// The one that was booted before, with the `/etc` that it had then.
    fn rollback(&self) -> Result<Option<Deployment>>;
    /// Why the tool cannot move this host to another image, if it cannot.
    fn image_obstacle(&self) -> Result<Option<&'static str>>;
    /// Why the tool cannot change this host's kernel arguments, if it cannot.
    fn argument_obstacle(&self) -> Result<Option<&'static str>>;
    fn can_toggle_fips(&self) -> Result<bool>;
}

impl Deployment {
    pub fn set_command_line(&mut self, line: &str) {
        let all = crate::config::split_command_line(line);
        self.arguments =
            all.filter(|word| !word.starts_with("ostree=")).map(String::from).collect();
        self.is_fips = self.arguments.iter().any(|argument| argument == "fips=1");
    }
}

impl std::fmt::Display for Deployment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.image.as_deref().unwrap_or("an OSTree commit"))?;
        self.version.as_ref().map_or(Ok(()), |version| write!(f, " ({version})"))
    }
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::RpmOstree => "rpm-ostree",
            Self::Bootc => "bootc",
        }
    }
}
