//! The units that one service manager would load from a tree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::definition::Definition;
use super::install::{MAX_ALIASES, file_name, layered_paths};
use crate::base::error::{Error, Result};
use crate::base::paths::UNIT_DIR;
use crate::config::unit_file::{self, Setting};
use crate::plan::disk::entry::FsEntry;
use crate::plan::disk::tree::Tree;
use crate::plan::location::{HOME_UNIT_DIR, LINK_SUFFIXES, Location, Part, Scope, USER_UNIT_DIR};
use crate::plan::quadlet;
use crate::plan::unit_name::Name;

const GENERATED: &str = "/run/systemd/generator";
/// In order of precedence, with the generators' output between the two.
const SYSTEM_LOCAL: [&str; 4] =
    ["/etc/systemd/system.control", "/run/systemd/system.control", UNIT_DIR, "/run/systemd/system"];
const SYSTEM_VENDOR: [&str; 3] =
    ["/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"];
const USER_VENDOR: [&str; 2] = ["/usr/local/lib/systemd/user", "/usr/lib/systemd/user"];
/// A user can put a file of any size in their own directories.
const MAX_FILE: u64 = 1 << 20;

pub struct LoadPath<'t, 'd> {
    tree: &'t Tree<'d>,
    /// The directories that exist, resolved, each with the names in it.
    directories: Vec<(PathBuf, BTreeSet<String>)>,
    /// How many of those take precedence over quadlets.
    local: usize,
    quadlets: BTreeMap<String, Definition>,
    /// For each enabled unit, the units that pull it in.
    wanted_by: BTreeMap<String, Vec<String>>,
}

impl<'t, 'd> LoadPath<'t, 'd> {
    pub fn of_system(tree: &'t Tree<'d>) -> Result<Self> {
        let vendor = [GENERATED].into_iter().chain(SYSTEM_VENDOR).map(PathBuf::from);
        let quadlets = [quadlet::SYSTEM_DIR, "/usr/share/containers/systemd"];
        Self::read(
            tree,
            &SYSTEM_LOCAL.map(Into::into),
            &Vec::from_iter(vendor),
            &quadlets.map(Into::into),
        )
    }

    pub fn of_user(tree: &'t Tree<'d>, uid: u32, home: &Path) -> Result<Self> {
        let shared = Path::new(quadlet::USERS_DIR);
        let quadlets = [home.join(quadlet::HOME_DIR), shared.join(uid.to_string()), shared.into()];
        let local = [home.join(HOME_UNIT_DIR), USER_UNIT_DIR.into()];
        Self::read(tree, &local, &USER_VENDOR.map(Into::into), &quadlets)
    }

    fn read(
        tree: &'t Tree<'d>,
        local: &[PathBuf],
        vendor: &[PathBuf],
        quadlets: &[PathBuf],
    ) -> Result<Self> {
        let mut path = Self {
            tree,
            directories: Vec::new(),
            local: 0,
            quadlets: BTreeMap::new(),
            wanted_by: BTreeMap::new(),
        };
        local.iter().try_for_each(|directory| path.add_directory(directory))?;
        path.local = path.directories.len();
        vendor.iter().try_for_each(|directory| path.add_directory(directory))?;
        quadlets.iter().try_for_each(|directory| path.add_quadlets(directory))?;
        Ok(path)
    }

    fn add_directory(&mut self, directory: &Path) -> Result<()> {
        let directory = self.tree.follow(directory)?;
        let names = self.names_in(&directory)?;
        if names.is_empty() || self.directories.iter().any(|(known, _)| *known == directory) {
            return Ok(());
        }
        // The generators' links are those of the files on the disk now, and would be out of date.
        for name in names.iter().filter(|_| directory != Path::new(GENERATED)) {
            let Some(owner) = LINK_SUFFIXES.iter().find_map(|it| name.strip_suffix(it)) else {
                continue;
            };
            for unit in self.names_in(&self.tree.follow(directory.join(name))?)? {
                self.wanted_by.entry(unit).or_default().push(owner.into());
            }
        }
        self.directories.push((directory, names));
        Ok(())
    }

    fn names_in(&self, directory: &Path) -> Result<BTreeSet<String>> {
        let paths = self.tree.children(directory)?;
        Ok(paths.iter().filter_map(|path| Some(file_name(path)?.to_owned())).collect())
    }

    fn add_quadlets(&mut self, top: &Path) -> Result<()> {
        let top = self.tree.follow(top)?;
        // Below the directory for all users, each number is one user's.
        let is_others = |path: &Path| {
            let first = path.strip_prefix(quadlet::USERS_DIR).ok().map(|it| it.iter().next());
            match (top.to_str(), first.map(|it| it.and_then(|it| it.to_str()))) {
                (Some(quadlet::SYSTEM_DIR), Some(_)) => true,
                (Some(quadlet::USERS_DIR), Some(Some(name))) => name.parse::<u32>().is_ok(),
                _ => false,
            }
        };
        for path in self.tree.subtree(&top)?.into_iter().filter(|path| !is_others(path)) {
            let Some(file) = file_name(&path) else { continue };
            let Some(name) = quadlet::default_unit(file) else { continue };
            let Some(mut settings) = self.settings_in(&path)? else { continue };
            let kind = file.rsplit('.').next().unwrap_or_default();
            let template = file.split_once('@').map(|(prefix, _)| format!("{prefix}@.{kind}"));
            let owners = [Some(file.to_owned()), template, Some(kind.into())].into_iter().flatten();
            let dropins = owners.flat_map(|it| {
                [top.join(format!("{it}.d")), path.with_file_name(format!("{it}.d"))]
            });
            settings.extend(self.dropins_in(dropins)?);
            let mut definition = Definition { name, settings, quadlet: Some(path.clone()) };
            if let Some(own) = definition.last("ServiceName").map(|it| format!("{it}.service")) {
                definition.name = own;
            }
            self.add_quadlet(definition);
        }
        Ok(())
    }

    fn add_quadlet(&mut self, definition: Definition) {
        let Some(name) = Name::parse(&definition.name) else { return };
        if self.quadlets.contains_key(&definition.name) {
            return;
        }
        let with_pod = definition.flag("StartWithPod") != Some(false);
        let pod = definition.last("Pod").filter(|_| with_pod).and_then(quadlet::default_unit);
        let keys = ["WantedBy", "RequiredBy", "UpheldBy"].into_iter();
        let owners = keys.flat_map(|key| definition.words(key)).map(String::from).chain(pod);
        let enabled = name.instantiate(definition.last("DefaultInstance"));
        self.wanted_by.entry(enabled).or_default().extend(owners);
        self.quadlets.insert(definition.name.clone(), definition);
    }

    /// None for a mask, and for what is no file.
    fn settings_in(&self, path: &Path) -> Result<Option<Vec<Setting>>> {
        let found = self.tree.get(&self.tree.follow(path)?)?;
        if found.as_ref().map_or(0, FsEntry::size_on_disk) > MAX_FILE {
            return Err(Error::new(format!("{} is too large for a unit", path.display())));
        }
        let text = self.tree.read_text(path)?.filter(|text| !text.is_empty());
        Ok(text.map(|text| unit_file::settings(&text)))
    }

    fn dropins_in(&self, directories: impl Iterator<Item = PathBuf>) -> Result<Vec<Setting>> {
        let mut settings = Vec::new();
        for path in layered_paths(self.tree, directories, ".conf")? {
            settings.extend(self.settings_in(&path)?.unwrap_or_default());
        }
        Ok(settings)
    }

    /// None if the unit is missing or masked.
    pub fn definition(&self, unit: &str) -> Result<Option<Definition>> {
        let mut names = vec![unit.to_owned()];
        let mut definition = loop {
            let Some(current) = names.last().filter(|_| names.len() <= MAX_ALIASES) else {
                return Err(Error::new(format!("the aliases of {unit} form a loop")));
            };
            match self.fragment(current)? {
                Fragment::Absent => return Ok(None),
                Fragment::Alias(real) => names.push(real),
                Fragment::Found(definition) => break definition,
            }
        };
        let templates = Vec::from_iter(names.iter().filter_map(|it| Name::parse(it)?.template()));
        let owners = Vec::from_iter(names.iter().chain(&templates).map(|it| format!("{it}.d")));
        let dropins = self.directories.iter().flat_map(|(directory, present)| {
            owners.iter().filter(|it| present.contains(*it)).map(|it| directory.join(it))
        });
        definition.settings.extend(self.dropins_in(dropins)?);
        Ok(Some(definition))
    }

    fn fragment(&self, unit: &str) -> Result<Fragment> {
        let Some(name) = Name::parse(unit) else { return Ok(Fragment::Absent) };
        for file in [Some(unit.to_owned()), name.template()].into_iter().flatten() {
            let quadlet = self.quadlets.get(&file);
            let searched = if quadlet.is_some() { self.local } else { self.directories.len() };
            let holders = self.directories.iter().take(searched).filter(|it| it.1.contains(&file));
            for (directory, _) in holders {
                let path = directory.join(&file);
                let target =
                    self.tree.get(&path)?.and_then(|it| Some(it.link_target()?.to_owned()));
                let real = target.as_deref().and_then(file_name).and_then(Name::parse);
                let real = real.map(|real| real.instantiate(name.instance));
                if let Some(real) = real.filter(|real| real != unit) {
                    return Ok(Fragment::Alias(real));
                }
                let Some(settings) = self.settings_in(&path)? else { return Ok(Fragment::Absent) };
                if !is_from_quadlet(&settings) {
                    let definition = Definition { name: unit.into(), settings, quadlet: None };
                    return Ok(Fragment::Found(definition));
                }
            }
            if let Some(quadlet) = quadlet {
                return Ok(Fragment::Found(Definition { name: unit.into(), ..quadlet.clone() }));
            }
        }
        Ok(Fragment::Absent)
    }

    pub fn wanted_by(&self, unit: &str) -> &[String] {
        self.wanted_by.get(unit).map_or(&[], Vec::as_slice)
    }

    /// The units that are enabled for `owner`.
    pub fn wants(&self, owner: &str) -> impl Iterator<Item = &str> {
        let is_wanted =
            move |(_, owners): &(&String, &Vec<String>)| owners.iter().any(|it| it == owner);
        self.wanted_by.iter().filter(is_wanted).map(|(unit, _)| unit.as_str())
    }

    /// The units that are enabled, or that have a file, a drop-in or a quadlet of the host's own.
    pub fn configured(&self) -> impl Iterator<Item = &str> {
        let local = self.directories.iter().take(self.local).flat_map(|(_, names)| names);
        let all = local.chain(self.quadlets.keys()).chain(self.wanted_by.keys());
        all.map(|name| name.strip_suffix(".d").unwrap_or(name))
            .filter(|it| Name::parse(it).is_some())
    }

    pub fn unit_of_quadlet(&self, file: &str) -> Option<&str> {
        let is_it = |it: &&Definition| it.quadlet.as_deref().and_then(file_name) == Some(file);
        self.quadlets.values().find(is_it).map(|it| it.name.as_str())
    }

    /// The unit that a path belongs to, with any `ServiceName=` of a quadlet.
    pub fn unit_at(&self, location: &Location) -> Option<String> {
        match &location.part {
            Part::Quadlet(file) | Part::QuadletDropin(file) if location.scope == Scope::System => {
                self.unit_of_quadlet(file).map(Into::into)
            }
            _ => location.unit(),
        }
    }

    /// The drop-ins of a unit that are not the OS vendor's.
    pub fn local_dropins(&self, unit: &str) -> Result<Vec<PathBuf>> {
        let local = self.directories.iter().take(self.local);
        let of_unit = local.map(|(directory, _)| directory.join(format!("{unit}.d")));
        let quadlet = self.quadlets.get(unit).and_then(|it| it.quadlet.as_ref());
        let mut dropins = Vec::new();
        for directory in of_unit.chain(quadlet.map(|path| path.with_added_extension("d"))) {
            dropins.extend(self.tree.children(&self.tree.follow(directory)?)?);
        }
        dropins.retain(|it| {
            file_name(it).is_some_and(|it| it.ends_with(".conf") && !it.starts_with('.'))
        });
        Ok(dropins)
    }
}

enum Fragment {
    Absent,
    Alias(String),
    Found(Definition),
}

/// The generator's copy outlasts its quadlet, until the next daemon-reload.
fn is_from_quadlet(settings: &[Setting]) -> bool {
    let sources = settings.iter().filter(|it| it.key == "SourcePath");
    sources.filter_map(|it| it.value.rsplit('.').next()).any(quadlet::is_kind)
}
