//! The packages behind extensions and kernel types.

use super::Deployment;
use crate::config::KernelType;
use crate::plan::OsRelease;

/// A package that some releases lack. Its extension counts as installed without it.
pub const OPTIONAL: &str = "openvswitch3.5-ipsec";

const EXTENSIONS: [(&str, &[&str]); 7] = [
    ("ipsec", &["NetworkManager-libreswan", "libreswan", OPTIONAL]),
    ("kerberos", &["krb5-workstation", "libkadm5"]),
    ("kernel-devel", &["kernel-devel", "kernel-headers"]),
    ("sandboxed-containers", &["kata-containers"]),
    ("sysstat", &["sysstat"]),
    ("two-node-ha", &["pacemaker", "pcs", "fence-agents-all"]),
    ("usbguard", &["usbguard"]),
];

/// Outside RHCOS and SCOS, an extension is simply a package.
pub fn of_extension<'a>(name: &'a str, release: &OsRelease) -> Result<Vec<&'a str>, String> {
    if release.is_enterprise_coreos() {
        let known = EXTENSIONS.iter().find(|(known, _)| *known == name);
        return known.map(|(_, packages)| packages.to_vec()).ok_or_else(|| {
            format!("{name:?} is not one of {}", EXTENSIONS.map(|(name, _)| name).join(", "))
        });
    }
    // rpm-ostree would take anything else as an option, a file or a URL.
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-+._".contains(c))
        && !name.ends_with(".rpm");
    if is_name { Ok(vec![name]) } else { Err(format!("{name:?} is not the name of a package")) }
}

/// The stock kernel packages to remove, and the other kernel's packages to install.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KernelSwap {
    pub stock: Vec<String>,
    pub other: Vec<String>,
}

impl KernelSwap {
    /// RHEL 8 splits its kernel into different packages. A RHEL 8 host may be upgrading to a later
    /// version, so it gets both candidates.
    pub fn candidates(kernel: KernelType, release: &OsRelease) -> Vec<Self> {
        let named = |prefix: &str, parts: &[&str]| {
            Vec::from_iter(parts.iter().map(|part| format!("{prefix}{part}")))
        };
        let swap = |stock: &[&str], prefix, parts: &[&str]| Self {
            stock: named("kernel", stock),
            other: named(prefix, parts),
        };
        let all = ["", "-core", "-modules", "-modules-extra", "-modules-core"];
        let (old, common) = (&all[..4], &all[1..4]);
        match kernel {
            KernelType::Default => Vec::new(),
            KernelType::LargePages => vec![swap(&all, "kernel-64k", &all[1..])],
            KernelType::Realtime => {
                let is_old = release.enterprise_major().is_some_and(|major| major < 9);
                let old = is_old.then(|| swap(old, "kernel-rt", &[common, &["-kvm"]].concat()));
                old.into_iter().chain([swap(&all, "kernel-rt", common)]).collect()
            }
        }
    }
}

impl Deployment {
    pub fn kernel(&self) -> KernelType {
        match self.kernel_swap() {
            None => KernelType::Default,
            Some(swap) if swap.other.iter().any(|name| name.starts_with("kernel-rt-")) => {
                KernelType::Realtime
            }
            Some(_) => KernelType::LargePages,
        }
    }

    pub fn kernel_swap(&self) -> Option<KernelSwap> {
        let is_stock = |name: &&String| *name == "kernel" || name.starts_with("kernel-");
        let is_other =
            |name: &&String| name.starts_with("kernel-rt-") || name.starts_with("kernel-64k-");
        let stock = Vec::from_iter(self.removed.iter().filter(is_stock).cloned());
        let other = Vec::from_iter(self.packages.iter().filter(is_other).cloned());
        (!stock.is_empty() && !other.is_empty()).then_some(KernelSwap { stock, other })
    }

    /// How many of its packages and overrides are no part of an extension or a kernel type.
    pub fn unsupported_packages(&self) -> usize {
        let KernelSwap { stock, other } = self.kernel_swap().unwrap_or_default();
        let is_foreign =
            |name: &&String| EXTENSIONS.iter().all(|(_, known)| !known.contains(&name.as_str()));
        let layered = self.packages.iter().filter(is_foreign).count() - other.len();
        layered + self.removed.len() - stock.len() + self.local_packages
    }
}
