//! Other programs that update the OS by themselves.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::base::error::Result;
use crate::plan::Tree;

const ZINCATI: &str = "zincati.service";
const BOOTC_TIMER: &str = "bootc-fetch-apply-updates.timer";
/// Later ones take precedence.
const LAYERS: [&str; 3] = ["/usr/lib", "/etc", "/run"];

/// The units that would compete for the image on a host with these files.
pub fn conflicting_updaters(tree: &Tree<'_>) -> Result<Vec<&'static str>> {
    let zincati = is_started(tree, ZINCATI)? && zincati_updates(tree)?;
    let found = [(ZINCATI, zincati), (BOOTC_TIMER, is_started(tree, BOOTC_TIMER)?)];
    Ok(found.into_iter().filter(|(_, competes)| *competes).map(|(unit, _)| unit).collect())
}

fn is_started(tree: &Tree<'_>, unit: &str) -> Result<bool> {
    let mut is_wanted = false;
    for layer in LAYERS {
        let find = |name: &str| tree.get(&tree.resolve(format!("{layer}/systemd/system/{name}"))?);
        if find(unit)?.is_some_and(|node| node.is_mask()) {
            return Ok(false);
        }
        for target in ["default", "multi-user", "timers"] {
            is_wanted |= find(&format!("{target}.target.wants/{unit}"))?.is_some();
        }
    }
    Ok(is_wanted)
}

fn zincati_updates(tree: &Tree<'_>) -> Result<bool> {
    #[derive(Deserialize)]
    struct Fragment {
        updates: Updates,
    }
    #[derive(Deserialize)]
    struct Updates {
        enabled: bool,
    }
    let mut fragments = BTreeMap::new();
    for layer in LAYERS {
        let paths = tree.children(&tree.follow(Path::new(layer).join("zincati/config.d"))?)?;
        let read = paths.into_iter().filter(|path| path.extension() == Some("toml".as_ref()));
        fragments.extend(read.map(|path| (path.file_name().map(ToOwned::to_owned), path)));
    }
    let last_word = fragments
        .values()
        .rev()
        .find_map(|path| toml::from_str::<Fragment>(&tree.read_text(path).ok()??).ok());
    Ok(last_word.is_none_or(|fragment| fragment.updates.enabled))
}
