//! Which links `systemctl enable` makes and `systemctl disable` removes.
//!
//! This is worked out here, not left to systemctl, so that the links can be previewed and can
//! change in the same transaction as the units, which do not exist yet when the plan is made.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};
use crate::base::paths::{IGNITION_PRESET, UNIT_DIR};
use crate::config::unit_file;
use crate::plan::desired::MASK_TARGET;
use crate::plan::disk::entry::Kind;
use crate::plan::disk::tree::Tree;
use crate::plan::unit_name::Name;

/// The persistent unit directories. A link to a unit under `/run` would dangle after a reboot.
const SEARCH_PATH: [&str; 4] =
    [UNIT_DIR, "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"];
pub const MAX_ALIASES: usize = 16;

pub enum Lookup {
    Missing,
    Masked,
    Found(UnitFile),
}

pub struct UnitFile {
    /// The unit's real name, whichever alias it was asked for by.
    pub name: String,
    path: PathBuf,
    install: BTreeMap<String, Vec<String>>,
}

pub struct Link {
    pub path: PathBuf,
    pub target: PathBuf,
    /// systemctl overwrites a conflicting dependency link, but not a conflicting alias.
    pub is_alias: bool,
}

pub fn look_up(tree: &Tree<'_>, unit: &str) -> Result<Lookup> {
    let mut unit = unit.to_owned();
    for _ in 0..MAX_ALIASES {
        let Some(name) = Name::parse(&unit) else { return Ok(Lookup::Missing) };
        let names: Vec<_> = [Some(unit.clone()), name.template()].into_iter().flatten().collect();
        let Some(mut path) = first_existing(tree, &names)? else { return Ok(Lookup::Missing) };
        if let Some(Kind::Link(target)) = tree.get(&tree.resolve(&path)?)?.map(|node| node.kind) {
            let target = path.with_file_name(target);
            path = if target.components().any(|part| part.as_os_str() == "..") {
                tree.resolve(target)?
            } else {
                target
            };
            let real =
                file_name(&path).and_then(Name::parse).map(|real| real.instantiate(name.instance));
            if let Some(real) = real.filter(|real| *real != unit && is_in_search_path(tree, &path))
            {
                unit = real;
                continue;
            }
        }
        return Ok(match tree.read_text(&path)? {
            _ if tree.follow(&path)? == Path::new(MASK_TARGET) => Lookup::Masked,
            None => Lookup::Missing,
            Some(text) if text.is_empty() => Lookup::Masked,
            Some(text) => Lookup::Found(UnitFile {
                install: read_install(tree, text, &names)?,
                name: unit,
                path,
            }),
        });
    }
    Err(Error::new("its aliases form a loop"))
}

fn first_existing(tree: &Tree<'_>, names: &[String]) -> Result<Option<PathBuf>> {
    for path in
        names.iter().flat_map(|name| SEARCH_PATH.map(|directory| Path::new(directory).join(name)))
    {
        if tree.get(&tree.resolve(&path)?)?.is_some() {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

fn read_install(
    tree: &Tree<'_>,
    text: String,
    names: &[String],
) -> Result<BTreeMap<String, Vec<String>>> {
    let directories =
        names.iter().flat_map(|name| SEARCH_PATH.map(|directory| format!("{directory}/{name}.d")));
    let mut install: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for text in [text].into_iter().chain(layered_files(tree, directories, ".conf")?) {
        for (option, value) in unit_file::install_options(&text) {
            let resets = value.is_empty() && option != "Also";
            let words = install.entry(option).or_default();
            if resets {
                words.clear();
            }
            words.extend(
                value.split_whitespace().map(|word| word.trim_matches(['"', '\'']).to_owned()),
            );
        }
    }
    Ok(install)
}

/// The texts of the files in `directories`, in name order. An earlier directory hides a later one's.
pub fn layered_files(
    tree: &Tree<'_>,
    directories: impl IntoIterator<Item = impl AsRef<Path>>,
    suffix: &str,
) -> Result<Vec<String>> {
    let paths = layered_paths(tree, directories, suffix)?;
    paths.iter().filter_map(|path| tree.read_text(path).transpose()).collect()
}

pub fn layered_paths(
    tree: &Tree<'_>,
    directories: impl IntoIterator<Item = impl AsRef<Path>>,
    suffix: &str,
) -> Result<Vec<PathBuf>> {
    let mut files = BTreeMap::new();
    for directory in directories {
        for path in tree.children(&tree.follow(directory)?)? {
            if let Some(name) =
                file_name(&path).filter(|name| name.ends_with(suffix) && !name.starts_with('.'))
            {
                files.entry(name.to_owned()).or_insert(path);
            }
        }
    }
    // Ignition's presets only repeat the provisioning config's `enabled`; they are no defaults.
    files.retain(|_, path| path != IGNITION_PRESET);
    Ok(files.into_values().collect())
}

pub fn file_name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

fn is_in_search_path(tree: &Tree<'_>, path: &Path) -> bool {
    let Some(Ok(parent)) = path.parent().map(|parent| tree.follow(parent)) else { return false };
    SEARCH_PATH
        .iter()
        .any(|directory| tree.follow(directory).is_ok_and(|directory| directory == parent))
}

/// Whether systemd makes no distinction between a link at `link` to `a` and one to `b`.
pub fn are_equivalent(tree: &Tree<'_>, link: &Path, a: &Path, b: &Path) -> bool {
    let [a, b] = [a, b].map(|target| link.with_file_name(target));
    let is_same_file = matches!((tree.follow(&a), tree.follow(&b)), (Ok(a), Ok(b)) if a == b);
    is_same_file
        || (a.file_name() == b.file_name()
            && is_in_search_path(tree, &a)
            && is_in_search_path(tree, &b))
}

/// `UpheldBy=` came with systemd 254, whose shared library is named after its version.
fn knows_upheld_by(tree: &Tree<'_>) -> bool {
    let files = ["/usr/lib64/systemd", "/usr/lib/systemd"]
        .into_iter()
        .flat_map(|directory| tree.children(Path::new(directory)).unwrap_or_default());
    let version = |path: PathBuf| {
        file_name(&path)?.strip_prefix("libsystemd-shared-")?.get(..3)?.parse::<u32>().ok()
    };
    files.filter_map(version).any(|version| version >= 254)
}

impl UnitFile {
    fn words(&self, option: &str) -> Result<Vec<String>> {
        let Some(name) = Name::parse(&self.name) else { return Ok(Vec::new()) };
        let default_instance =
            self.install.get("DefaultInstance").and_then(|words| words.last()).map(String::as_str);
        let words = self.install.get(option).into_iter().flatten();
        words
            .map(|word| {
                name.expand(word, default_instance.filter(|_| name.is_template()))
                    .map_err(Error::new)
            })
            .collect()
    }

    /// This unit, and those that `Also=` ties to it, except any that `skip` rules out.
    pub fn with_companions(
        self,
        tree: &Tree<'_>,
        skip: impl Fn(&str) -> bool,
    ) -> Result<Vec<Self>> {
        let mut seen = HashSet::from([self.name.clone()]);
        let mut pending = self.words("Also")?;
        let mut units = vec![self];
        while let Some(name) = pending.pop() {
            if skip(&name) || !seen.insert(name.clone()) {
                continue;
            }
            if let Lookup::Found(unit) = look_up(tree, &name)? {
                pending.extend(unit.words("Also")?);
                units.push(unit);
            }
        }
        Ok(units)
    }

    /// Whether this is a template that names no default instance.
    pub fn lacks_instance(&self) -> bool {
        Name::parse(&self.name).is_some_and(Name::is_template)
            && self.install.get("DefaultInstance").is_none_or(Vec::is_empty)
    }

    pub fn links(&self, tree: &Tree<'_>) -> Result<Vec<Link>> {
        let Some(name) = Name::parse(&self.name) else { return Ok(Vec::new()) };
        let link = |path: String, is_alias| Link {
            path: Path::new(UNIT_DIR).join(path),
            target: self.path.clone(),
            is_alias,
        };
        let unfit = |option: &str, word: &str| {
            Error::new(format!(
                "{option}={word} in the [Install] section of {} is not a valid name",
                self.name
            ))
        };
        let mut links = Vec::new();
        if !is_in_search_path(tree, &self.path) {
            links.push(link(self.name.clone(), true));
        }

        let takes_aliases =
            ![".mount", ".automount", ".swap", ".slice", ".scope"].contains(&name.suffix);
        for word in self.words("Alias")?.iter().filter(|_| takes_aliases) {
            let is_old_style_dependency = word.split_once('/').is_some_and(|(directory, last)| {
                let dependent =
                    directory.strip_suffix(".wants").or(directory.strip_suffix(".requires"));
                dependent.and_then(Name::parse).is_some() && Name::parse(last).is_some()
            });
            let alias = Name::parse(word).filter(|alias| {
                alias.suffix == name.suffix && alias.instance.is_some() == name.instance.is_some()
            });
            match alias.map(|alias| alias.instantiate(name.instance)) {
                Some(alias) if alias == self.name => {}
                Some(alias) => links.push(link(alias, true)),
                None if is_old_style_dependency => links.push(link(word.clone(), false)),
                None => return Err(unfit("Alias", word)),
            }
        }

        let own = name.instantiate(self.words("DefaultInstance")?.last().map(String::as_str));
        Name::parse(&own).ok_or_else(|| unfit("DefaultInstance", &own))?;
        for (option, suffix) in
            [("WantedBy", "wants"), ("RequiredBy", "requires"), ("UpheldBy", "upholds")]
        {
            for word in
                self.words(option)?.iter().filter(|_| option != "UpheldBy" || knows_upheld_by(tree))
            {
                // Only a unit that has instances itself can give a template its instance.
                let dependent = Name::parse(word).ok_or_else(|| unfit(option, word))?;
                if dependent.instance.is_some() || !self.lacks_instance() {
                    links.push(link(format!("{word}.{suffix}/{own}"), false));
                }
            }
        }
        Ok(links)
    }
}

/// Every link below the unit directory, by each unit name whose disabling removes it.
pub struct ExistingLinks(BTreeMap<String, Vec<PathBuf>>);

impl ExistingLinks {
    pub fn scan(tree: &Tree<'_>) -> Result<Self> {
        let mut links: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let top = tree.follow(UNIT_DIR)?;
        let mut pending = tree.children(&top)?;
        while let Some(path) = pending.pop() {
            match (tree.get(&path)?.map(|node| node.kind), file_name(&path).and_then(Name::parse)) {
                (Some(Kind::Directory), _) => pending.extend(tree.children(&path)?),
                (Some(Kind::Link(_)), Some(name)) => {
                    let destination =
                        tree.follow(&path).ok().and_then(|end| Some(file_name(&end)?.to_owned()));
                    let declared =
                        Path::new(UNIT_DIR).join(path.strip_prefix(&top).unwrap_or(&path));
                    let names: HashSet<_> =
                        [Some(name.instantiate(None)), name.template(), destination]
                            .into_iter()
                            .flatten()
                            .collect();
                    for name in names {
                        links
                            .entry(name)
                            .or_insert_with(|| Vec::with_capacity(1))
                            .push(declared.clone());
                    }
                }
                _ => {}
            }
        }
        Ok(Self(links))
    }

    pub fn of(&self, unit: &str) -> &[PathBuf] {
        self.0.get(unit).map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_install_sections_give_only_links_that_systemd_reads() {
        let samples = [
            "a.service\n[Install]\nWantedBy=b.target \\\n 'c.target'\nAlias=%N-x.service d.target.wants/a.service\nAlso=e.socket",
            "a-b@.service\n[Unit]\n[Install]\nDefaultInstance=x\nRequiredBy=%j@%i.target\nAlias=%p2@.service\nWantedBy=",
        ];
        let words = "[Install]|%n|%i|%p|%%|@|@.|.wants/|../|.mount|.service|DefaultInstance|#|\\\n";
        crate::base::fuzz::text(&samples, words, |input| {
            let (name, text) = input.split_once('\n').unwrap_or_default();
            _ = unit_file::check(text);
            let tree = Tree::new(&crate::plan::NoDisk);
            let install = read_install(&tree, text.into(), &[]).unwrap();
            let unit =
                UnitFile { name: name.into(), path: Path::new(UNIT_DIR).join(name), install };
            let links = match unit.links(&tree) {
                Ok(links) => links,
                Err(why) => return why.to_string().split(['=', ' ']).next().unwrap().into(),
            };
            for Link { path, .. } in &links {
                let below = path.strip_prefix(UNIT_DIR).unwrap().to_str().unwrap();
                let (directory, name) = below.split_once('/').unwrap_or(("a.target.wants", below));
                assert!(Name::parse(name).is_some(), "{below}");
                assert!(Name::parse(directory.rsplit_once('.').unwrap().0).is_some(), "{below}");
            }
            "link ".repeat(links.len())
        });
    }
}
