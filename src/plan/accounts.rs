//! The host's users and groups.

use std::path::PathBuf;

use super::desired::Principal;
use super::node::Owner;
use super::tree::Tree;
use crate::error::{Error, Result};

/// Where accounts for people start, and `nobody`, where they end.
const PEOPLE: std::ops::Range<u32> = 1000..65534;

pub struct Accounts {
    pub users: Vec<Account>,
    groups: Vec<Group>,
}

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
        let both = |name: &str| -> Result<String> {
            let local = tree.read_text(format!("/etc/{name}"))?.unwrap_or_default();
            Ok(local + "\n" + &tree.read_text(format!("/usr/lib/{name}"))?.unwrap_or_default())
        };
        Ok(Self {
            users: both("passwd")?.lines().filter_map(parse_account).collect(),
            groups: both("group")?.lines().filter_map(parse_group).collect(),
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

fn parse_account(line: &str) -> Option<Account> {
    let [name, _, uid, gid, gecos, home, shell] =
        line.split(':').collect::<Vec<_>>().try_into().ok()?;
    let owner = Owner { uid: uid.parse().ok()?, gid: gid.parse().ok()? };
    Some(Account {
        name: name.into(),
        owner,
        gecos: gecos.into(),
        home: home.into(),
        shell: shell.into(),
    })
}

fn parse_group(line: &str) -> Option<Group> {
    let [name, _, gid, members] = line.split(':').collect::<Vec<_>>().try_into().ok()?;
    Some(Group {
        name: name.into(),
        gid: gid.parse().ok()?,
        members: members.split(',').map(String::from).collect(),
    })
}
