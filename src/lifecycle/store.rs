//! Reads and writes the pending update, also as release 0.1.0 stored it: in `probation.json`,
//! `os-update.json` and the ledger.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::history::History;
use super::pending::{BootId, PendingUpdate, Verification};
use super::record::Record;
use crate::base::error::{Context, Result};
use crate::base::paths;
use crate::base::state_file::Format;
use crate::config::sha256_of;
use crate::host::Host;
use crate::plan::{CurrentState, Edits, Identity, Manifest, Reboot, Rebooter, Tree};
use crate::sys::now;

const OLD_FILES: [&str; 2] = [OldVerification::NAME, OldOsUpdate::NAME];

impl Format for PendingUpdate {
    const VERSION: u32 = 1;
}

impl Record for PendingUpdate {
    /// The units of release 0.1.0 start on any `update.*`, and its programs do not read this one.
    /// So in an older deployment the rescue still ends a rollback, and nothing is blocked.
    const NAME: &str = "update.pending";
}

impl PendingUpdate {
    pub fn load(host: &Host) -> Result<Self> {
        let mut pending = Self::read(host)?.unwrap_or_default();
        let old = (OldVerification::read(host)?, OldOsUpdate::read(host)?);
        if old.0.is_some() || old.1.is_some() {
            pending
                .migrate(old, &host.boot_id()?, now())
                .context(|| "reading an earlier release's update")?;
        }
        Ok(pending)
    }

    pub(super) fn store(&self, edits: &mut Edits<'_>) -> Result<()> {
        OLD_FILES.iter().try_for_each(|name| edits.set_state(name, None))?;
        if self.verification.is_none() {
            edits.set_state(paths::RESERVE, None)?;
        }
        if !self.os.as_ref().is_some_and(|os| os.is_switch) {
            edits.discard_migrated_originals()?;
        }
        Self::put(edits, Some(self).filter(|it| **it != Self::default()))
    }

    /// The earlier release writes its files without a look at ours, so they are the newer.
    fn migrate(
        &mut self,
        (verification, os): (Option<OldVerification>, Option<OldOsUpdate>),
        boot_id: &BootId,
        now: u64,
    ) -> serde_json::Result<()> {
        if let Some(OldOsUpdate { mut fields }) = os {
            let reboot: Reboot = serde_json::from_value(fields["reboot"].take())?;
            fields["bootId"] = json!(reboot.boot_id);
            self.os = Some(serde_json::from_value(fields)?);
            if reboot.boot_id == *boot_id {
                self.owe_reboot(boot_id, Rebooter::Administrator).for_os = reboot.for_files;
            }
        }
        if let Some(OldVerification { mut fields }) = verification {
            fields["target"] = fields["wayBack"].take();
            let stage = &mut fields["stage"];
            if stage["owesReboot"] == true && stage["bootId"] == json!(boot_id) {
                self.owe_reboot(boot_id, Rebooter::Rollback);
            }
            for (old, new) in [("condemned", "rollbackPending"), ("undone", "filesRestored")] {
                if stage["name"] == old {
                    stage["name"] = json!(new);
                }
            }
            if fields["trial"]["ends"].as_u64().is_some_and(|ends| ends <= now) {
                fields["trial"]["spentInEarlierBoots"] = fields["trial"]["length"].clone();
            }
            let mut verification: Verification = serde_json::from_value(fields)?;
            let is_one_update = verification.target.generation.unwrap_or(0).saturating_add(1)
                >= verification.generation;
            if !is_one_update && verification.trial.is_none() {
                verification.target.credentials_from = Some(verification.generation);
            }
            self.verification = Some(verification);
        }
        Ok(())
    }
}

pub(super) fn has_old_files(host: &Host) -> Result<bool> {
    let [first, second] = OLD_FILES.map(|name| host.has(&format!("{}/{name}", paths::STATE_DIR)));
    Ok(first? || second?)
}

macro_rules! old_record {
    ($type:ident = $name:literal) => {
        #[derive(Serialize, Deserialize)]
        struct $type {
            #[serde(flatten)]
            fields: Value,
        }

        impl Format for $type {
            const VERSION: u32 = 1;
        }

        impl Record for $type {
            const NAME: &str = $name;
        }
    };
}

old_record!(OldVerification = "probation.json");
old_record!(OldOsUpdate = "os-update.json");

impl Host {
    pub fn current_state(&self) -> Result<CurrentState> {
        let manifest = match Manifest::read(self) {
            Ok(manifest) => manifest.unwrap_or_default(),
            Err(error) => History::of(self)?.replacement_manifest(self, error)?,
        };
        let mut state = CurrentState::read(&Tree::new(self), manifest)?;
        let mut pending = PendingUpdate::load(self)?;
        if let Some(old) = state.manifest.old_reboot.take().filter(|it| it.boot_id == state.boot_id)
        {
            pending
                .owe_reboot(&state.boot_id, Rebooter::Administrator)
                .for_files
                .extend(old.for_files);
        }
        state.reboot = pending.reboot_due(&state.boot_id).cloned();
        state.os_update = pending.os;
        Ok(state)
    }

    /// The identity in `current_state`, found without holding or parsing the config.
    pub fn current_identity(&self) -> Result<Option<Identity>> {
        let tree = Tree::new(self);
        for path in CurrentState::CONFIG_PATHS {
            let resolved = tree.follow(path)?;
            if tree.get(&resolved)?.is_some_and(|node| node.is_file()) {
                let digest = self.root.open_file(&resolved).and_then(sha256_of);
                let digest = digest.context(|| format!("reading {path}"))?;
                return Ok(Some(Identity { digest, image: CurrentState::read_image(&tree)? }));
            }
        }
        Ok(None)
    }
}

impl Record for Manifest {
    const NAME: &str = paths::MANIFEST;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::state_file::{assert_opens_whole, decode, sample};

    /// Each value that is neither a mapping nor absent, with the key that it is under.
    fn leaves(key: &str, value: &Value, found: &mut Vec<String>) {
        match value {
            Value::Object(members) => members.iter().for_each(|(key, it)| leaves(key, it, found)),
            Value::Null => {}
            _ => found.push(format!("{key}={value}")),
        }
    }

    #[test]
    fn nothing_of_an_earlier_releases_update_is_lost() {
        for (stage, os, boot, changed) in [
            ("testing", "os-update", "boot-one", r#"because=["osImageURL"] ends=1798000300"#),
            (
                "condemned",
                "os-update",
                "boot-one",
                r#"because=["osImageURL"] ends=1798000300 name="condemned""#,
            ),
            (
                "undone",
                "os-update-with-switch",
                "boot-four",
                r#"name="undone" owesReboot=true ends=1798000300"#,
            ),
        ] {
            let files =
                [format!("1/probation-{stage}.json"), format!("1/{os}.json")].map(|it| sample(&it));
            let mut pending = PendingUpdate::default();
            let old = (Some(decode(&files[0]).unwrap()), Some(decode(&files[1]).unwrap()));
            pending.migrate(old, &Some(boot.into()), 0).unwrap();
            let (mut before, mut after) = (Vec::new(), vec!["version=1".to_owned()]);
            files
                .iter()
                .for_each(|it| leaves("", &serde_json::from_slice(it).unwrap(), &mut before));
            leaves("", &json!(pending), &mut after);
            // The causes of a reboot in another boot are of no use.
            before.retain(|it| {
                !after.contains(it) && !changed.contains(it) && !it.starts_with("because")
            });
            assert_eq!(before, [""; 0], "{stage}");
            let reboot = pending.reboot.unwrap();
            assert_eq!(
                (reboot.by == Rebooter::Rollback, reboot.for_os.is_empty()),
                (stage == "undone", stage == "undone")
            );
        }
    }

    #[test]
    fn its_rollback_of_several_updates_keeps_the_last_credentials() {
        let mut old: OldVerification = decode(&sample("1/probation-testing.json")).unwrap();
        (old.fields["generation"], old.fields["trial"]) = (json!(3), Value::Null);
        let mut pending = PendingUpdate::default();
        pending.migrate((Some(old), None), &None, 0).unwrap();
        assert_eq!(pending.generations(), [1, 3]);
    }

    #[test]
    fn format_1_opens_whole() {
        assert_opens_whole::<PendingUpdate>("1/update.pending");
    }
}
