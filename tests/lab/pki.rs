//! A certificate authority, kept by OpenSSL in a directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

pub struct Authority(PathBuf);

/// Each as PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn create(directory: &Path) -> Self {
        let authority = Self(directory.into());
        authority.request("ca", &["-subj", "/CN=lab"]);
        authority
    }

    /// The file of its own certificate.
    pub fn path(&self) -> PathBuf {
        self.0.join("ca.crt")
    }

    pub fn certificate(&self) -> String {
        fs::read_to_string(self.path()).unwrap()
    }

    /// Also leaves it in the files `NAME.crt` and `NAME.key`.
    pub fn issue(&self, name: &str, subject: &str, alternative_names: &str) -> Identity {
        let names = format!("subjectAltName={alternative_names}");
        let extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", &names];
        let signer = ["-subj", subject, "-CA", "ca.crt", "-CAkey", "ca.key"];
        self.request(name, &[&signer[..], &extensions].concat())
    }

    fn request(&self, name: &str, arguments: &[&str]) -> Identity {
        let [certificate, key] =
            ["crt", "key"].map(|suffix| self.0.join(format!("{name}.{suffix}")));
        let mut command = Command::new("openssl");
        command.current_dir(&self.0).args(["req", "-x509", "-nodes", "-newkey", "ec"]);
        command.args(["-pkeyopt", "ec_paramgen_curve:P-256"]).args(arguments);
        run(command.arg("-out").arg(&certificate).arg("-keyout").arg(&key)).ok();
        let [certificate, key] = [certificate, key].map(|path| fs::read_to_string(path).unwrap());
        Identity { certificate, key }
    }
}
