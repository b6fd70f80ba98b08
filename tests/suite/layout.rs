//! The modules of `src/` import one way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::support::*;

/// Each may import only from those before it.
const LAYERS: [&str; 15] = [
    "base",
    "sys",
    "config",
    "cli",
    "http",
    "kube",
    "api",
    "schedule",
    "plan",
    "host",
    "transaction",
    "lifecycle",
    "rollout",
    "render",
    "programs",
];

#[test]
fn a_module_imports_only_from_lower_layers_and_no_program_from_another() {
    let layer = |name: &str| LAYERS.iter().position(|known| *known == name);
    let (mut imports, mut faults) = (0, Vec::new());
    walk(&Path::new(PROJECT).join("src"), |name, path, metadata| {
        let steps = Vec::from_iter(name.trim_matches('/').trim_end_matches(".rs").split('/'));
        if !metadata.is_file() || matches!(steps[0], "bin" | "lib") {
            return;
        }
        let own = layer(steps[0]).unwrap_or_else(|| panic!("{name} is in no layer"));
        let text = std::fs::read_to_string(path).unwrap();
        for rest in text.split("crate::").skip(1) {
            let end = rest.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap();
            let target = Vec::from_iter(rest[..end].split("::"));
            let is_other_program = target[0] == "programs" && target.get(1) != steps.get(1);
            if layer(target[0]).is_none_or(|layer| layer > own) || is_other_program {
                faults.push(format!("{name} imports {}", &rest[..end]));
            }
            imports += 1;
        }
    });
    assert_eq!((faults, imports > 500), (Vec::new(), true));
}

/// The names that each `use` of a file leads through, from the top of the crate.
fn imports_of(module: &[&str], text: &str) -> Vec<Vec<String>> {
    let mut found = Vec::new();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    for statement in code.split("\nuse ").skip(1).filter_map(|rest| rest.split(';').next()) {
        let (prefix, names) = statement.split_once('{').unwrap_or((statement, ""));
        for name in names
            .trim_end_matches('}')
            .split(',')
            .map(str::trim)
            .filter(|it| names.is_empty() || !it.is_empty())
        {
            let mut path = Vec::from_iter(module.iter().map(|step| step.to_string()));
            for (position, step) in format!("{prefix}{name}").split("::").enumerate() {
                match step {
                    "crate" => path.clear(),
                    "super" => _ = path.pop(),
                    "self" => {}
                    _ if position == 0 => break,
                    _ => path.push(step.into()),
                }
            }
            found.push(path);
        }
    }
    found
}

/// A module may use what its parent defines, but its siblings must not lead back to it.
#[test]
fn no_two_modules_import_each_other() {
    let mut sources = BTreeMap::new();
    walk(&Path::new(PROJECT).join("src"), |name, path, metadata| {
        if metadata.is_file() && name.ends_with(".rs") {
            let module = name.trim_matches('/').trim_end_matches(".rs").trim_end_matches("/mod");
            sources.insert(module.to_owned(), std::fs::read_to_string(path).unwrap());
        }
    });
    // A parent may export a child's item under its own name.
    let exporter = |parent: &[String], item: &str| {
        let exports = sources
            .get(&parent.join("/"))?
            .split("\npub use ")
            .skip(1)
            .filter_map(|it| it.split(';').next());
        let mut words = exports.map(|it| {
            Vec::from_iter(
                it.trim_start_matches("self::").split(|c: char| !c.is_alphanumeric() && c != '_'),
            )
        });
        words.find(|words| words[1..].contains(&item)).map(|words| words[0].to_owned())
    };
    let mut edges = BTreeSet::new();
    for (name, text) in &sources {
        let module = Vec::from_iter(name.split('/'));
        for mut path in imports_of(&module, text) {
            let shared = module.iter().zip(&path).take_while(|(a, b)| a == b).count();
            if shared < module.len().min(path.len()) {
                path[shared] =
                    exporter(&path[..shared], &path[shared]).unwrap_or(path[shared].clone());
                edges.insert((module[..=shared].join("/"), path[..=shared].join("/")));
            }
        }
    }
    edges.retain(|(from, to)| from != to);
    assert!(edges.len() > 500);
    // What is left, once every edge into a module that imports nothing is gone, is on a cycle or leads to one.
    loop {
        let importers = BTreeSet::from_iter(edges.iter().map(|(from, _)| from.clone()));
        if edges.extract_if(.., |(_, to)| !importers.contains(to)).count() == 0 {
            break;
        }
    }
    assert_eq!(edges, BTreeSet::new());
}
