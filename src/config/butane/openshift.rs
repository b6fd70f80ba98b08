//! The `openshift` variant: a MachineConfig, held to what the Go daemon applies.

use super::dialect::Dialect;
use super::sugar::OpenShift;
use crate::config::document::{Report, Value};
use crate::config::ignition::{Config, User, is_absent};
use crate::config::kinds::{ROLE_LABEL, role_of};
use crate::config::machine_config::{KernelType, Os};

const CEX_ARGUMENT: &str = "rd.luks.key=/etc/luks/cex.key";

pub fn finish(
    value: &Value<'_>,
    OpenShift { kernel_arguments, kernel_type, extensions, fips }: OpenShift,
    config: &mut Config,
    dialect: Dialect,
    report: &mut Report<'_>,
) -> Os {
    if value.get("metadata").and_then(|it| it.get("name")).is_none_or(Value::is_empty) {
        report.error("metadata.name", "the openshift variant needs a name");
    }
    if role_of(value).is_none_or(str::is_empty) {
        report.error("metadata.labels", format_args!("the openshift variant needs {ROLE_LABEL}"));
    }
    let kernel_type = match kernel_type.as_str() {
        "realtime" => KernelType::Realtime,
        "" | "default" => KernelType::Default,
        _ => {
            report.error("openshift.kernel_type", "expected default or realtime");
            KernelType::Default
        }
    };
    for luks in &mut config.storage.luks {
        let is_cipher = |it: &String| matches!(it.split('=').next(), Some("--cipher" | "-c"));
        if fips && dialect.minor < 20 && !luks.options.0.iter().any(is_cipher) {
            luks.options.0.extend(["--cipher", "aes-cbc-essiv:sha256"].map(String::from));
        }
        let needs_key = luks.name == "root" && luks.cex.enabled == Some(true);
        if needs_key && !kernel_arguments.iter().any(|it| it == CEX_ARGUMENT) {
            report.error("openshift.kernel_arguments", format_args!("CEX needs {CEX_ARGUMENT}"));
        }
    }
    for place in unsupported(config, dialect.minor) {
        let advice = "write variant: fcos, or a MachineConfig";
        report.error(place, format_args!("the openshift variant does not allow this; {advice}"));
    }
    let os = Os { kernel_arguments, kernel_type, extensions, fips, ..Os::default() };
    os.check(report);
    os
}

fn unsupported(config: &Config, minor: u8) -> Vec<String> {
    let Config { kernel_arguments, passwd, storage, .. } = config;
    let mut places = Vec::new();
    let mut add = |holds: bool, place: std::fmt::Arguments<'_>| {
        places.extend(holds.then(|| place.to_string()))
    };
    add(!is_absent(kernel_arguments), format_args!("kernelArguments"));
    add(!passwd.groups.is_empty(), format_args!("passwd.groups"));
    add(!storage.directories.is_empty(), format_args!("storage.directories[0]"));
    add(!storage.links.is_empty(), format_args!("storage.links[0]"));
    for (i, user) in passwd.users.iter().enumerate() {
        let allowed = User {
            name: "core".into(),
            ssh_authorized_keys: user.ssh_authorized_keys.clone(),
            password_hash: user.password_hash.clone().filter(|_| minor >= 13),
            ..User::default()
        };
        add(*user != allowed, format_args!("passwd.users[{i}]"));
    }
    for (i, file) in storage.files.iter().enumerate() {
        let is_special = file.mode.is_some_and(|mode| mode.0 > 0o777);
        let is_compressed = file.contents.compression.as_ref().is_some_and(|it| !it.is_empty());
        add(!file.append.0.is_empty(), format_args!("storage.files[{i}].append"));
        add(file.contents.is_remote(), format_args!("storage.files[{i}].contents.source"));
        add(is_special && minor >= 10, format_args!("storage.files[{i}].mode"));
        add(is_compressed && minor < 10, format_args!("storage.files[{i}].contents.compression"));
    }
    for (i, filesystem) in storage.filesystems.iter().enumerate() {
        let is_missing = matches!(filesystem.format.as_deref(), Some("btrfs" | "none"));
        add(is_missing, format_args!("storage.filesystems[{i}].format"));
    }
    places
}
