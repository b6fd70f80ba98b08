//! Makes a lab host an image-based one, through the stand-ins in `tests/lab/os`.

use std::fs;
use std::path::Path;

use super::LabHost;
use crate::support::*;

pub const OS_1: &str = "registry.test/os:1";
pub const OS_2: &str = "registry.test/os:2";
pub const OS_3: &str = "registry.test/os:3";
pub const EXTENSIONS: &str = "registry.test/extensions:1";
pub const BASE_ARGUMENTS: &str = "console=tty0 console=ttyS0 rw";

const LAB: &str = "/sysroot/lab";
const PROGRAMS: &str = "/usr/libexec/lab-os";
/// It runs before any unit, as the initramfs would.
const GENERATOR: &str = "/usr/lib/systemd/system-generators/ostree";
const KERNEL: &str = "kernel\nkernel-core\nkernel-modules\nkernel-modules-extra\n";
const RPMS: &str = "NetworkManager-libreswan libreswan usbguard krb5-workstation libkadm5 sysstat kernel-rt-core kernel-rt-modules kernel-rt-modules-extra kernel-rt-kvm";
const FINALIZE_UNIT: &str = "[Unit]\nDefaultDependencies=no\nAfter=local-fs.target systemd-journal-flush.service\n\
    Before=basic.target final.target\nConflicts=final.target\n\
    [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStop=ostree admin finalize-staged\n";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deployment {
    pub image: String,
    pub arguments: String,
    /// In order of their names.
    pub packages: String,
}

impl Deployment {
    /// With these arguments after the base ones.
    pub fn of(image: &str, arguments: &str, packages: &str) -> Self {
        let arguments = format!("{BASE_ARGUMENTS} {arguments}").trim().into();
        Self { image: image.into(), arguments, packages: packages.into() }
    }
}

impl LabHost {
    /// For a host that has yet to boot: RHCOS at `OS_1`, with rpm-ostree.
    pub fn make_image_based(&self) {
        let stand_ins = Path::new(PROJECT).join("tests/lab/os");
        fs::create_dir_all(self.files.path(PROGRAMS)).unwrap();
        tool("cp", &[&"-rT", &stand_ins, &self.files.path(PROGRAMS)]);
        for name in ["rpm-ostree", "ostree", "podman"] {
            self.files.link(&format!("/usr/bin/{name}"), &format!("{PROGRAMS}/{name}"));
        }
        self.files
            .write("/usr/lib/os-release", "ID=rhcos\nVARIANT_ID=coreos\nRHEL_VERSION=9.4\n")
            .write(GENERATOR, "#!/bin/sh\n: >/run/ostree-booted\n")
            .chmod(GENERATOR, 0o755)
            .write("/usr/lib/systemd/system/ostree-finalize-staged.service", FINALIZE_UNIT);
        fs::create_dir(self.files.path("/etc/yum.repos.d")).unwrap();
        for (name, text) in [
            ("deployments/1/image", OS_1),
            ("deployments/1/kargs", BASE_ARGUMENTS),
            ("order", "1"),
            ("booted", "1"),
            ("serial", "1"),
            ("store", OS_1),
        ] {
            self.set(name, &format!("{text}\n"));
        }
        for name in ["deployments/1/packages", "deployments/1/removed", "log"] {
            self.set(name, "");
        }
        for image in [OS_1, OS_2, OS_3] {
            self.put_in_image(image, "kernel", &format!("{KERNEL}kernel-modules-core\n"));
        }
        for name in RPMS.split(' ') {
            self.put_in_image(EXTENSIONS, &format!("rpms/{name}.rpm"), "");
        }
    }

    /// Makes `OS_1` a release 8, whose kernel has fewer packages.
    pub fn start_from_release_8(&self) {
        self.files.write("/usr/lib/os-release", "ID=rhcos\nRHEL_VERSION=8.6\n");
        self.put_in_image(OS_1, "kernel", KERNEL);
    }

    pub fn install_fips_tool(&self) {
        for path in ["/usr/libexec/rhcos-tools/coreos-fips", "/usr/bin/fips-mode-setup"] {
            self.files.link(path, &format!("{PROGRAMS}/coreos-fips"));
        }
    }

    pub fn put_in_image(&self, image: &str, name: &str, text: &str) {
        self.set(&format!("registry/{}/{name}", image.replace('/', "_")), text);
    }

    /// Writes one of the files that the stand-ins share.
    pub fn set(&self, name: &str, text: &str) {
        self.files.write(&format!("{LAB}/{name}"), text);
    }

    pub fn unset(&self, name: &str) {
        _ = fs::remove_file(self.files.path(&format!("{LAB}/{name}")));
    }

    fn get(&self, name: &str) -> String {
        self.files.read(&format!("{LAB}/{name}")).trim().into()
    }

    /// Has the commands that match `pattern` wait until `unset("pause")`.
    pub fn pause_at(&self, pattern: &str) {
        self.unset("paused");
        self.set("pause", pattern);
    }

    #[track_caller]
    pub fn wait_until_paused(&mut self) {
        let marker = format!("{LAB}/paused");
        self.wait_until("a command is paused", |host| host.files.exists(&marker).then_some(()));
    }

    /// The commands and fetches since the last call.
    pub fn take_log(&self) -> Vec<String> {
        let log = self.get("log");
        self.set("log", "");
        log.lines().map(String::from).collect()
    }

    pub fn booted(&self) -> Deployment {
        self.deployment(&self.get("booted"))
    }

    pub fn staged(&self) -> Option<Deployment> {
        let number = self.run(&["cat", "/run/ostree/staged-deployment"]).stdout;
        (!number.is_empty()).then(|| self.deployment(number.trim()))
    }

    /// The finalised ones, the default first.
    pub fn deployments(&self) -> Vec<Deployment> {
        self.get("order").lines().map(|number| self.deployment(number)).collect()
    }

    fn deployment(&self, number: &str) -> Deployment {
        let [image, arguments, packages] = ["image", "kargs", "packages"]
            .map(|name| self.get(&format!("deployments/{number}/{name}")));
        let mut packages = Vec::from_iter(packages.lines());
        packages.sort();
        Deployment { image, arguments, packages: packages.join(" ") }
    }

    /// What an update of the OS may have left besides deployments.
    pub fn os_leftovers(&self) -> String {
        let places =
            ["/etc/yum.repos.d", "/run/machine-config", "/run/mco-extensions", "/run/ostree"];
        let wanted =
            ["-mindepth", "1", "!", "-name", "auth.json", "!", "-name", "staged-deployment"];
        self.run(&[&["find"], &places[..], &wanted].concat()).stdout
    }

    /// The boot loader's part. With the file `fall-back`, the default deployment fails to boot.
    pub(super) fn choose_deployment(&self) {
        if !self.files.exists(LAB) || self.files.exists(&format!("{LAB}/fall-back")) {
            return;
        }
        let (booted, order) = (self.get("booted"), self.get("order"));
        let default = order.lines().next().unwrap();
        if default != booted {
            let [left, entered] = [&booted, default]
                .map(|number| self.files.path(&format!("{LAB}/deployments/{number}/etc")));
            _ = fs::remove_dir_all(&left);
            tool("mv", &[&self.files.path("/etc"), &left]);
            tool("mv", &[&entered, &self.files.path("/etc")]);
            self.set("booted", default);
        }
    }
}
