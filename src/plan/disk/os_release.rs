//! Which operating system a root holds.

use std::collections::HashMap;

use super::tree::Tree;
use crate::base::error::Result;

pub struct OsRelease(HashMap<String, String>);

impl OsRelease {
    pub fn read(tree: &Tree<'_>) -> Result<Self> {
        let text = match tree.read_text("/etc/os-release")? {
            Some(text) => text,
            None => tree.read_text("/usr/lib/os-release")?.unwrap_or_default(),
        };
        Ok(Self::parse(&text))
    }

    pub(in crate::plan) fn parse(text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.trim().split_once('='));
        Self(
            pairs
                .map(|(key, value)| (key.into(), value.trim_matches(['"', '\'']).into()))
                .collect(),
        )
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn is_coreos(&self) -> bool {
        matches!(self.get("ID"), Some("rhcos" | "scos")) || self.get("VARIANT_ID") == Some("coreos")
    }

    /// RHCOS or SCOS.
    pub fn is_enterprise_coreos(&self) -> bool {
        self.is_coreos() && matches!(self.get("ID"), Some("rhcos" | "scos" | "rhel" | "centos"))
    }

    /// The OS's short name, for messages.
    pub fn name(&self) -> &str {
        match self.get("ID") {
            Some("rhcos" | "rhel") if self.is_coreos() => "RHCOS",
            Some("scos" | "centos") if self.is_coreos() => "SCOS",
            Some("fedora") if self.is_coreos() => "FCOS",
            id => id.unwrap_or("linux"),
        }
    }

    /// The major version of Enterprise Linux, which RHCOS has recorded in several ways.
    pub fn enterprise_major(&self) -> Option<u32> {
        if !matches!(self.get("ID")?, "rhcos" | "scos" | "rhel" | "centos") {
            return None;
        }
        let major = |version: &str| version.split('.').next()?.parse().ok();
        // OpenShift 4.12 on RHEL 8.6 is `412.86.DATE`.
        let from_build = || {
            let openshift = self.get("OPENSHIFT_VERSION")?.replace('.', "");
            let rest = self.get("VERSION")?.strip_prefix(&openshift)?.strip_prefix('.')?;
            rest.chars().next()?.to_digit(10)
        };
        self.get("RHEL_VERSION")
            .and_then(major)
            .or_else(from_build)
            .or_else(|| major(self.get("VERSION_ID")?))
    }
}

#[cfg(test)]
mod tests {
    use super::OsRelease;

    #[test]
    fn tells_the_kinds_of_coreos_apart() {
        for (text, name, is_enterprise) in [
            ("ID=\"rhcos\"", "RHCOS", true),
            ("ID=rhel\nVARIANT_ID=coreos", "RHCOS", true),
            ("ID=scos", "SCOS", true),
            ("ID=centos\nVARIANT_ID=coreos", "SCOS", true),
            ("ID=fedora\nVARIANT_ID=coreos", "FCOS", false),
            ("ID=centos", "centos", false),
        ] {
            let release = OsRelease::parse(text);
            assert_eq!((release.name(), release.is_enterprise_coreos()), (name, is_enterprise));
        }
    }

    #[test]
    fn finds_the_enterprise_linux_version() {
        for (text, major) in [
            ("ID=\"rhcos\"\nVERSION_ID=\"4.10\"\nRHEL_VERSION=\"8.4\"", Some(8)),
            ("ID=rhcos\nVERSION_ID=4.13\nOPENSHIFT_VERSION=4.13\nVERSION=413.92.202303", Some(9)),
            ("ID=rhel\nVARIANT_ID=coreos\nVERSION_ID=10.1", Some(10)),
            ("ID=fedora\nVARIANT_ID=coreos\nVERSION_ID=8", None),
            ("", None),
        ] {
            assert_eq!(OsRelease::parse(text).enterprise_major(), major, "{text}");
        }
    }
}
