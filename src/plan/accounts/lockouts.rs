//! Who loses the means to administer the host.

use std::collections::HashSet;

use super::keys::has_valid_key;
use crate::base::error::Result;
use crate::plan::builder::Builder;
use crate::plan::change::Change;
use crate::plan::desired::Subject;
use crate::plan::disk::tree::Tree;
use crate::plan::disk::users::{Account, Accounts};

/// The groups that distributions let use sudo.
const SUDO_GROUPS: [&str; 2] = ["sudo", "wheel"];

/// Each account is given by its name and ID.
#[derive(Default)]
pub struct Lockouts {
    /// Those that are left with no valid SSH key.
    pub without_key: Vec<(String, u32)>,
    /// Whether that leaves no key at all.
    pub is_total: bool,
    /// Those that leave the last group that gives them sudo.
    pub without_sudo: Vec<(String, u32)>,
}

impl Lockouts {
    pub fn of(builder: &Builder<'_>, changes: &[Change]) -> Result<Self> {
        let may_end_logins = |change: &Change| {
            matches!(
                change.subject,
                Subject::SshKeys(_) | Subject::Account(_) | Subject::AccountIds(_)
            ) || change.path.iter().any(|name| name == ".ssh")
        };
        if !changes.iter().any(may_end_logins) {
            return Ok(Self::default());
        }
        let (disk, after) = (Tree::new(builder.tree.disk), &builder.accounts);
        let before = Accounts::read(&disk)?;
        let losers = |had: &dyn Fn(&Account) -> bool, has: &dyn Fn(&Account) -> bool| {
            let keepers =
                HashSet::<_>::from_iter(after.users.iter().filter(|it| has(it)).map(|it| &it.name));
            let losers = before.users.iter().filter(|it| !keepers.contains(&it.name) && had(it));
            (Vec::from_iter(losers.map(|it| (it.name.clone(), it.owner.uid))), keepers.is_empty())
        };
        let (without_key, leaves_none) =
            losers(&|it| has_valid_key(&disk, it), &|it| has_valid_key(&builder.tree, it));
        let (without_sudo, _) = losers(&|it| may_sudo(&before, it), &|it| may_sudo(after, it));
        Ok(Self { is_total: leaves_none && !without_key.is_empty(), without_key, without_sudo })
    }
}

fn may_sudo(accounts: &Accounts, user: &Account) -> bool {
    let mut groups = SUDO_GROUPS.iter().filter_map(|name| accounts.group(name));
    user.owner.uid == 0
        || groups.any(|it| it.gid == user.owner.gid || it.members.contains(&user.name))
}
