//! SSH signatures, checked by the host's `ssh-keygen` against a file of allowed signers.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::base::error::{Context, Error, Result};
use crate::config::{document, ssh_key};
use crate::sys::command::Runner;

const ARMOUR: &[u8] = b"-----BEGIN SSH SIGNATURE-----";
const DEADLINE: Duration = Duration::from_secs(60);

pub struct Signers {
    label: String,
    /// The file as `ssh-keygen` wants it: UTF-8, with no byte order mark or carriage return.
    text: String,
}

impl Signers {
    pub fn parse(label: &str, bytes: &[u8]) -> Result<Self> {
        let text = document::decode(bytes).map_err(Error::new).context(|| label)?;
        let mut count = 0;
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            if !line.split_once([' ', '\t']).is_some_and(|(_, key)| ssh_key::is_valid(key)) {
                return Err(Error::new(format!(
                    "{label}:{number}: expected a name and then a public key, as in \
                     `admin@example.com ssh-ed25519 AAAA...`"
                )));
            }
            count += 1;
        }
        if count == 0 {
            return Err(Error::new(format!("{label} holds no key")));
        }
        Ok(Self {
            label: label.into(),
            text: text.lines().flat_map(|it| [it.trim(), "\n"]).collect(),
        })
    }

    /// Returns the signer's name. A key's `valid-before` is compared with the present time, and not
    /// with a date that the signer chose.
    pub fn verify(&self, namespace: &str, message: &[u8], signature: &[u8]) -> Result<String> {
        let signature = document::decode(signature).unwrap_or_default();
        let signature = String::from_iter(signature.trim().lines().flat_map(|it| [it, "\n"]));
        if !signature.as_bytes().starts_with(ARMOUR) {
            return Err(Error::new("its signature is not an SSH signature"));
        }
        let (signers, signature) = (InMemory::new(&self.text)?, InMemory::new(&signature)?);
        let run = |operation: &str, more: &[&str], input: &[u8]| {
            let arguments = [&["-Y", operation, "-s", &signature.path], more].concat();
            let output =
                Runner::default().wait_for("ssh-keygen", &arguments, input, DEADLINE, &|| false);
            let output = output.context(|| "running ssh-keygen")?;
            let text =
                |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(&signers.path, &self.label);
            Ok::<_, Error>(match output.status.success() {
                true => Ok(text(&output.stdout)),
                false => Err(text(&output.stderr).lines().next().unwrap_or_default().to_owned()),
            })
        };
        let mut complaint = match run("find-principals", &["-f", &signers.path], b"")? {
            Ok(names) => {
                let mut last = String::new();
                for name in names.lines() {
                    let arguments = ["-f", &signers.path, "-n", namespace, "-I", name];
                    match run("verify", &arguments, message)? {
                        Ok(_) => return Ok(name.into()),
                        Err(why) => last = why,
                    }
                }
                last
            }
            Err(why) => why,
        };
        if let Ok(good) = run("check-novalidate", &["-n", namespace], message)? {
            let key = good.split_whitespace().last().unwrap_or_default();
            complaint.retain(|c| c != '\r');
            let detail = if complaint.starts_with(&self.label) {
                format!(" ({complaint})")
            } else {
                String::new()
            };
            let label = &self.label;
            return Err(Error::new(format!(
                "it is signed with the key {key}, which {label} does not allow{detail}"
            )));
        }
        Err(Error::new(format!(
            "its signature is not valid for it in the namespace {namespace:?}: {}",
            complaint.trim()
        )))
    }
}

/// A file that a child can open, and that is on no disk.
struct InMemory {
    _file: File,
    path: String,
}

impl InMemory {
    fn new(text: &str) -> Result<Self> {
        let making = || "making a file for ssh-keygen";
        let mut file = File::from(memfd_create("signature", MemfdFlags::CLOEXEC).context(making)?);
        file.write_all(text.as_bytes()).context(making)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        Ok(Self { _file: file, path })
    }
}
