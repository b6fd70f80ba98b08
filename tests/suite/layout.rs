//! The modules of `src/` import one way.

use std::path::Path;

use crate::support::*;

/// Each may import only from those before it.
const LAYERS: [&str; 14] = [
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
