//! The host's users and groups.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::entry::Owner;
use super::tree::Tree;
use crate::base::error::{Error, Result};
use crate::plan::desired::Principal;

/// Where accounts for people start, and `nobody`, where they end.
const PEOPLE: std::ops::Range<u32> = 1000..65534;

pub struct Accounts {
    pub users: Vec<Account>,
    groups: Vec<Group>,
}

#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub owner: Owner,
    pub gecos: String,
    pub home: PathBuf,
    pub shell: String,
}

pub struct Group {
    pub name: String,
    pub gid: u32,
    pub members: Vec<String>,
}

impl Accounts {
    /// CoreOS keeps most accounts under `/usr/lib`; `/etc` comes first, as it does for NSS.
    pub fn read(tree: &Tree<'_>) -> Result<Self> {
        let both = |name: &str| -> Result<Vec<u8>> {
            let local = tree.read(format!("/etc/{name}"))?.unwrap_or_default();
            Ok([local, tree.read(format!("/usr/lib/{name}"))?.unwrap_or_default()].join(&b'\n'))
        };
        let is_line_end = |byte: &u8| *byte == b'\n';
        Ok(Self {
            users: both("passwd")?.split(is_line_end).filter_map(parse_account).collect(),
            groups: both("group")?.split(is_line_end).filter_map(parse_group).collect(),
        })
    }

    pub fn user(&self, name: &str) -> Option<&Account> {
        self.users.iter().find(|user| user.name == name)
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
    }

    pub fn people(&self) -> impl Iterator<Item = &Account> {
        self.users
            .iter()
            .filter(|user| PEOPLE.contains(&user.owner.uid) && user.home.parent().is_some())
    }

    /// Whichever of the two is not given comes from `default`.
    pub fn owner(
        &self,
        user: Option<&Principal>,
        group: Option<&Principal>,
        default: Owner,
    ) -> Result<Owner> {
        let id = |principal: Option<&Principal>,
                  what: &str,
                  look_up: &dyn Fn(&str) -> Option<u32>| match principal {
            None => Ok(None),
            Some(Principal::Id(id)) => Ok(Some(*id)),
            Some(Principal::Name(name)) => match look_up(name) {
                None if name == "root" => Ok(Some(0)),
                None => Err(Error::new(format!("the host has no {what} named {name:?}"))),
                found => Ok(found),
            },
        };
        Ok(Owner {
            uid: id(user, "user", &|name| Some(self.user(name)?.owner.uid))?.unwrap_or(default.uid),
            gid: id(group, "group", &|name| Some(self.group(name)?.gid))?.unwrap_or(default.gid),
        })
    }
}

fn fields<const N: usize>(line: &[u8]) -> Option<[&OsStr; N]> {
    Vec::from_iter(line.split(|byte| *byte == b':').map(OsStr::from_bytes)).try_into().ok()
}

fn parse_account(line: &[u8]) -> Option<Account> {
    let [name, _, uid, gid, gecos, home, shell] = fields(line)?;
    Some(Account {
        name: name.to_str()?.into(),
        owner: Owner { uid: uid.to_str()?.parse().ok()?, gid: gid.to_str()?.parse().ok()? },
        gecos: gecos.display().to_string(),
        home: home.into(),
        shell: shell.display().to_string(),
    })
}

fn parse_group(line: &[u8]) -> Option<Group> {
    let [name, _, gid, members] = fields(line)?;
    Some(Group {
        name: name.to_str()?.into(),
        gid: gid.to_str()?.parse().ok()?,
        members: members.display().to_string().split(',').map(String::from).collect(),
    })
}
