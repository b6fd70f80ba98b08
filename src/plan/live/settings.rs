//! The rules for tmpfiles, sysusers, modules, audit rules, the hostname and network profiles.

use std::path::Path;

use super::runtime::Runtime;
use super::versions::{Versions, statements};
use crate::base::error::Result;
use crate::config::unit_file;
use crate::plan::needs::{LiveAction, LiveCommand, Needs};
use crate::plan::units::layered_files;

/// What is below these is gone after a reboot, unless a line makes it again.
const VOLATILE: [&str; 6] = ["/run", "/var/run", "/dev", "/sys", "/proc", "/tmp"];
/// CoreOS writes one of these at a boot with the stock `chrony.conf`.
const PLATFORM_CHRONY: [&str; 2] =
    ["/run/coreos/sysconfig-chrony", "/run/coreos-platform-chrony.conf"];
/// To activate one of these deactivates its ports.
const CONTROLLERS: [&str; 5] = ["bond", "bridge", "team", "ovs-", "vrf"];

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

pub fn tmpfiles(files: Versions<'_, '_>, path: &Path) -> Result<Needs> {
    let texts = files.in_force(path)?;
    let [before, after] = [&texts[0], &texts[1]].map(|text| Vec::from_iter(statements(text)));
    let field = |line: &str, index| {
        line.split_whitespace().nth(index).unwrap_or_default().trim_matches('"').to_owned()
    };
    let has_new_line = after.iter().any(|line| !before.contains(line));
    // The tool runs the whole file, and not only its new lines.
    for line in after.iter().filter(|_| has_new_line) {
        let kind = field(line, 0);
        if !before.contains(line) && (kind.contains('!') || kind.starts_with(['r', 'R', 'D'])) {
            return Ok(Needs::reboot("a line acts only at boot"));
        }
        if kind.starts_with(['w', 'F']) || kind.starts_with("f+") {
            return Ok(Needs::reboot("what a line overwrites could not be taken back"));
        }
    }
    for dropped in before.iter().map(|line| field(line, 1)) {
        let is_volatile = VOLATILE.iter().any(|top| Path::new(&dropped).starts_with(top));
        if is_volatile && after.iter().all(|line| field(line, 1) != dropped) {
            return Ok(Needs::reboot("what a removed line has made stays until a reboot"));
        }
    }
    Ok(match has_new_line {
        false => Needs::nothing("it has no new line"),
        true => Needs::run([LiveCommand::Tmpfiles { file: file_name(path) }], "it has new lines"),
    })
}

pub fn sysusers(files: Versions<'_, '_>, path: &Path) -> Result<Needs> {
    let [_, after] = files.in_force(path)?;
    Ok(match statements(&after).next() {
        None => Needs::nothing("the accounts that it has made stay, as they would after a reboot"),
        Some(_) => Needs::run([LiveCommand::Sysusers { file: file_name(path) }], "it has accounts"),
    })
}

pub fn modules(files: Versions<'_, '_>, runtime: &dyn Runtime, path: &Path) -> Result<Needs> {
    let [all_before, all_after] = files.all_in_force("modules-load.d", ".conf")?;
    let is_in = |text: &str, module: &str| statements(text).any(|it| it == module);
    let mut needs = Needs::nothing("the list of modules stays the same");
    for module in statements(&files.in_force(path)?.join("\n")) {
        let of_module = match (is_in(&all_before, module), is_in(&all_after, module)) {
            (true, false) => Needs::reboot(format!("the module {module} may be in use")),
            (false, true) if !runtime.can_load_module(module)? => {
                Needs::reboot(format!("the running kernel has no module {module}"))
            }
            (false, true) => Needs::run(
                [LiveCommand::LoadModule { module: module.into() }],
                "it lists a new module",
            ),
            _ => continue,
        };
        needs = needs.and(of_module);
    }
    Ok(needs)
}

pub fn audit(files: Versions<'_, '_>, runtime: &dyn Runtime) -> Result<Needs> {
    let texts =
        files.each(|tree| Ok(layered_files(tree, ["/etc/audit/rules.d"], ".rules")?.join("\n")))?;
    let [before, after] = [&texts[0], &texts[1]].map(|text| {
        Vec::from_iter(statements(text).map(|line| Vec::from_iter(line.split_whitespace())))
    });
    let has = |rules: &[Vec<&str>], option: &str| rules.iter().any(|words| words[0] == option);
    let locks = |words: &Vec<&str>| {
        words.concat() == "-e2" || (*words == ["--loginuid-immutable"] && !before.contains(words))
    };
    let is_rule = |words: &&Vec<&str>| matches!(words[0], "-a" | "-A" | "-w");
    let is_for_tasks = |words: &&Vec<&str>| words.get(1).is_some_and(|list| list.contains("task"));
    Ok(if before == after {
        Needs::nothing("no rule changes")
    } else if runtime.are_audit_rules_locked()? {
        Needs::reboot("the audit rules are locked")
    } else if after.iter().any(locks) {
        Needs::reboot("the new rules lock the audit system, which could not be undone")
    } else if before.iter().filter(is_for_tasks).ne(after.iter().filter(is_for_tasks)) {
        Needs::reboot("a `task` rule applies only to new processes")
    } else if !has(&after, "-D") {
        Needs::reboot("no `-D` clears the rules that are loaded")
    } else if before.iter().filter(|it| !is_rule(it)).any(|words| !has(&after, words[0])) {
        Needs::reboot("the kernel keeps an audit setting that is removed")
    } else {
        Needs::run([LiveCommand::Audit], "the audit rules are not locked")
    })
}

/// Why the restart of its service would not give a file the effect that a boot does.
pub fn why_restart_falls_short(
    files: Versions<'_, '_>,
    path: &Path,
) -> Result<Option<&'static str>> {
    if path == Path::new("/etc/chrony.conf") {
        for generated in PLATFORM_CHRONY {
            if files.before.read(generated)?.is_some() {
                return Ok(Some(
                    "chronyd runs with a file that the boot has made for this platform",
                ));
            }
        }
    }
    if !path.starts_with("/etc/NetworkManager") {
        return Ok(None);
    }
    // NetworkManager takes over the active connections as they are.
    let affects_connections = |it: &unit_file::Setting| match it.section.as_str() {
        "main" => !matches!(it.key.as_str(), "dns" | "rc-manager" | "systemd-resolved"),
        section => {
            !matches!(section, "logging" | "connectivity") && !section.starts_with("global-dns")
        }
    };
    let [before, after] = files.in_force(path)?.map(|text| {
        Vec::from_iter(unit_file::settings(&text).into_iter().filter(affects_connections))
    });
    Ok((before != after).then_some("NetworkManager would keep the active connections as they are"))
}

pub fn hostname(files: Versions<'_, '_>, path: &Path) -> Result<Needs> {
    let text = files.after.read_text(path)?.unwrap_or_default();
    let is_plain =
        |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    Ok(match statements(&text).next().filter(is_plain) {
        Some(name) => {
            let action = LiveAction::with_value(LiveCommand::Hostname, name);
            Needs::run([action], "the kernel takes the name at once")
        }
        None => Needs::reboot("the boot will choose the name"),
    })
}

/// For a profile of a running NetworkManager.
pub fn profile(files: Versions<'_, '_>, runtime: &dyn Runtime, path: &Path) -> Result<Needs> {
    let [before, after] = files.each(|tree| tree.read_text(path))?.map(|text| {
        let settings = unit_file::settings(&text?).into_iter();
        Some(Vec::from_iter(settings.filter(|it| it.section == "connection")))
    });
    let file = path.to_string_lossy().into_owned();
    let is_active = before.is_some() && runtime.is_profile_active(&file)?;
    let is_manual = |it: &unit_file::Setting| it.key == "autoconnect" && it.value == "false";
    let autoconnects = after.as_ref().is_some_and(|all| !all.iter().any(is_manual));
    let is_in_group = |it: &unit_file::Setting| match it.key.as_str() {
        "type" => CONTROLLERS.iter().any(|kind| it.value.starts_with(kind)),
        key => key == "master" || key == "controller",
    };
    let device = |settings: &Option<Vec<unit_file::Setting>>| {
        settings.iter().flatten().find(|it| it.key == "interface-name").cloned()
    };
    Ok(if !is_active && !autoconnects {
        Needs::run([LiveCommand::ReloadConnections], "the profile is not to be active")
    } else if !is_active || !autoconnects || device(&before) != device(&after) {
        Needs::reboot("NetworkManager chooses among a device's profiles at boot")
    } else if before.iter().chain(&after).flatten().any(is_in_group) {
        Needs::reboot("a bond or a bridge comes up together with its ports")
    } else {
        let commands = [LiveCommand::ReloadConnections, LiveCommand::Connection { file }];
        Needs::run(commands, "the profile is active")
    })
}
