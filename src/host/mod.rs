//! Observing and changing one host.

mod checkers;
mod disk;
pub mod files;
mod health;
pub mod jobs;
pub mod journal;
pub mod kubelet;
pub mod os;
mod own_program;
pub mod processes;
mod runtime;
pub mod selinux;
pub mod systemd;
mod transient;

use std::path::{Path, PathBuf};

pub use self::checkers::Checker;
pub use self::health::{BootTimes, CheckStatus};

use self::os::{ImageBased, Os};
use self::systemd::Systemd;
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::config::host_names;
use crate::plan::os::{Deployments, NoOs};
use crate::plan::{CurrentState, OsRelease, Planner, Runtime, Tree};
use crate::sys::Root;
use crate::sys::command::{Runner, SEARCH_PATH};

/// Where a pod sees its node's root.
pub const POD_ROOT: &str = "/rootfs";
const SYSTEMD_RUNNING: &str = "/run/systemd/system";
const OSTREE_BOOTED: &str = "/run/ostree-booted";

pub struct Host {
    pub root: Root,
    /// Whether we may set the owners of files.
    pub is_privileged: bool,
    /// Present if the root is that of a running system, whose programs we may then run.
    runner: Option<Runner>,
    image_based: Option<ImageBased>,
    trusted_uids: [u32; 3],
}

impl Host {
    /// Any root but our own is treated as a tree of files, in which nothing is ever run.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_tree(path)?.with_os()
    }

    /// As `open`, but the root may also be that of the running host, seen from a container.
    pub fn open_mounted(path: &Path) -> Result<Self> {
        let mut host = Self::open_tree(path)?;
        if host.runner.is_none() && host.has(SYSTEMD_RUNNING)? {
            host.runner = Some(
                Runner::inside(&host.root.outside(Path::new("/"))).context(|| path.display())?,
            );
        }
        host.with_os()
    }

    /// Whether systemd is running from that root.
    pub fn is_booted(path: &Path) -> bool {
        Self::open_tree(path).and_then(|host| host.has(SYSTEMD_RUNNING)).unwrap_or_default()
    }

    /// Opens the same root again, for a caller that needs an owned `Host` and only reads files.
    pub fn reopen(&self) -> Result<Self> {
        Self::open_tree(&self.root.outside(Path::new("/")))
    }

    fn open_tree(path: &Path) -> Result<Self> {
        let opened = Root::new(path)
            .and_then(|root| Ok((root.is_process_root()?, root.stat(Path::new("/"))?, root)));
        let (is_ours, top, root) =
            opened.context(|| format!("opening the root {}", path.display()))?;
        let user = rustix::process::geteuid();
        Ok(Self {
            root,
            is_privileged: user.is_root(),
            runner: is_ours.then(Runner::default),
            image_based: None,
            trusted_uids: [0, user.as_raw(), top.stx_uid],
        })
    }

    fn with_os(mut self) -> Result<Self> {
        if self.is_running() {
            self.image_based = ImageBased::detect(&self)?;
        }
        Ok(self)
    }

    pub fn is_running(&self) -> bool {
        self.runner.is_some()
    }

    pub fn is_shutting_down(&self) -> bool {
        Systemd::if_running(self).is_ok_and(|it| it.is_some_and(|it| it.is_shutting_down()))
    }

    pub fn check_privilege(&self) -> Result<()> {
        if self.is_running() && !self.is_privileged {
            return Err(Error::new("changing the running host needs root"));
        }
        Ok(())
    }

    /// The bytes of the file that `path` leads to, if it leads to one.
    pub fn read_file(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        Tree::new(self).read(path)
    }

    /// The host's name, by its `/etc/hostname` or else by the kernel.
    pub fn name(&self) -> Result<String> {
        let written = self.read_file(paths::HOSTNAME)?.and_then(|it| host_names::parse(&it));
        Ok(written.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into()))
    }

    pub fn os_release(&self) -> Result<OsRelease> {
        OsRelease::read(&Tree::new(self))
    }

    /// Resolves the links in `path`, inside the root.
    pub fn follow(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        Tree::new(self).follow(path)
    }

    pub fn state_dir(&self) -> Result<PathBuf> {
        self.follow(paths::STATE_DIR)
    }

    pub fn boot_id(&self) -> Result<Option<String>> {
        crate::plan::boot_id(&Tree::new(self))
    }

    pub fn planner<'a>(&'a self, current_state: &'a CurrentState) -> Planner<'a> {
        let os = match Os::if_image_based(self) {
            Some(os) => Ok(Box::new(os) as Box<dyn Deployments>),
            None if self.is_running() => Err(NoOs::NotImageBased),
            None => Err(NoOs::NotRunning),
        };
        let today = crate::sys::now() / 86_400;
        let has_systemd = self.runner_if(SYSTEMD_RUNNING).is_ok_and(|it| it.is_some());
        let runtime = has_systemd.then_some(self as &dyn Runtime);
        Planner { disk: self, current_state, is_privileged: self.is_privileged, today, os, runtime }
    }

    pub fn has(&self, path: &str) -> Result<bool> {
        let tree = Tree::new(self);
        Ok(tree.get(&tree.follow(path)?)?.is_some())
    }

    /// By name, or by absolute path.
    fn has_program(&self, name: &str) -> bool {
        if name.starts_with('/') {
            return self.has(name).unwrap_or_default();
        }
        let mut directories = SEARCH_PATH.split(':');
        directories.any(|directory| self.has(&format!("{directory}/{name}")).unwrap_or_default())
    }

    /// The runner, if the host is running and has `marker`, the sign of some facility being on.
    fn runner_if(&self, marker: &str) -> Result<Option<&Runner>> {
        Ok(if self.is_running() && self.has(marker)? { self.runner.as_ref() } else { None })
    }
}
