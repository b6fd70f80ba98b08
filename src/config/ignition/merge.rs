//! Ignition's rules for merging a later config, the child, into an earlier one.

use std::collections::HashMap;
use std::mem::take;

use serde::{Deserialize, Serialize};

use super::{Config, Owner, Resource};

pub trait Merge: Default {
    /// Merges each into those before it, in a time that is linear in their total size.
    fn merge_all(all: Vec<Self>) -> Self;

    fn merge(&mut self, child: Self) {
        *self = Self::merge_all(vec![take(self), child]);
    }
}

/// An item of a list in which no two have the same key.
pub trait Keyed {
    fn key(&self) -> String;
}

/// A list whose items may repeat, so that merging joins two of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Joined<T>(pub Vec<T>);

impl<T: Default> Merge for Joined<T> {
    fn merge_all(all: Vec<Self>) -> Self {
        Self(all.into_iter().flat_map(|list| list.0).collect())
    }
}

impl<T> Merge for Option<T> {
    fn merge_all(all: Vec<Self>) -> Self {
        all.into_iter().flatten().next_back()
    }
}

impl Merge for String {
    fn merge_all(all: Vec<Self>) -> Self {
        all.into_iter().rfind(|text| !text.is_empty()).unwrap_or_default()
    }
}

impl Keyed for String {
    fn key(&self) -> String {
        self.clone()
    }
}

impl<T: Keyed + Merge> Merge for Vec<T> {
    fn merge_all(mut all: Vec<Self>) -> Self {
        all.retain(|list| !list.is_empty());
        if all.len() < 2 {
            return all.pop().unwrap_or_default();
        }
        let (mut merged, mut positions) = (Vec::new(), HashMap::new());
        let mut children = HashMap::<usize, Vec<T>>::new();
        for list in all {
            let known = merged.len();
            for item in list {
                match positions.get(&item.key()) {
                    Some(&position) => children.entry(position).or_default().push(item),
                    None => merged.push(item),
                }
            }
            positions.extend(merged[known..].iter().map(Keyed::key).zip(known..));
        }
        for (position, mut items) in children {
            items.insert(0, take(&mut merged[position]));
            merged[position] = T::merge_all(items);
        }
        merged
    }
}

impl Merge for Owner {
    /// An id and a name exclude each other, so either one replaces both.
    fn merge_all(all: Vec<Self>) -> Self {
        all.into_iter().rfind(|owner| *owner != Self::default()).unwrap_or_default()
    }
}

impl Merge for Resource {
    /// Compression describes one source, so a new source does not inherit it.
    fn merge_all(all: Vec<Self>) -> Self {
        let (mut merged, mut headers) = (Self::default(), Vec::new());
        for child in all {
            if child.credential().is_some() {
                (merged, headers) = Default::default();
            }
            if child.source.is_some() {
                (merged.source, merged.compression) = (child.source, None);
            }
            merged.compression.merge(child.compression);
            merged.verification.merge(child.verification);
            headers.push(child.http_headers);
        }
        Self { http_headers: Merge::merge_all(headers), ..merged }
    }
}

impl Config {
    pub fn merge_child(&mut self, child: Self) {
        *self = Self::merge_in_order(vec![take(self), child]);
    }

    /// Files, directories and links share one namespace, and so do the two lists of kernel arguments.
    pub fn merge_in_order(mut all: Vec<Self>) -> Self {
        let (mut paths, mut arguments) = (Namespace::default(), Namespace::default());
        for (number, Self { storage, kernel_arguments, .. }) in all.iter_mut().enumerate().rev() {
            paths.drop_replaced(&mut storage.files, "files", number);
            paths.drop_replaced(&mut storage.directories, "directories", number);
            paths.drop_replaced(&mut storage.links, "links", number);
            arguments.drop_replaced(&mut kernel_arguments.should_exist, "wanted", number);
            arguments.drop_replaced(&mut kernel_arguments.should_not_exist, "unwanted", number);
        }
        Self::merge_all(all)
    }
}

/// Lists in which an item replaces an earlier config's item of the same key in any other of them.
/// For each key: the lists that have it, each with the number of the last config that has it there.
#[derive(Default)]
struct Namespace(HashMap<String, Vec<(&'static str, usize)>>);

impl Namespace {
    /// The configs are to come from the last to the first.
    fn drop_replaced(&mut self, items: &mut Vec<impl Keyed>, list: &'static str, config: usize) {
        items.retain(|item| {
            // Nothing comes before the first, so its keys need not be noted.
            let later = match config {
                0 => self.0.get_mut(&item.key()),
                _ => Some(self.0.entry(item.key()).or_default()),
            };
            let Some(later) = later else { return true };
            if later.iter().all(|(other, _)| *other != list) {
                later.push((list, config));
            }
            later.iter().all(|&(other, number)| other == list || number == config)
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Config;

    #[test]
    fn merging_all_at_once_is_merging_one_after_another() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let configs = Vec::from_iter((0..rng.usize(1..7)).map(|number| {
                let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
                let node = json!({
                    "path": pick(&["/a", "/b"]),
                    pick(&["user", "group"]): {"id": number},
                    "contents": {
                        pick(&["source", "compression"]): pick(&["data:,", "credential:a"]),
                        "httpHeaders": [{"name": pick(&["a", "b"]), "value": pick(&["c", "d"])}],
                    },
                });
                let config = json!({
                    "storage": {pick(&["files", "files", "links", "directories"]): [node]},
                    "kernelArguments": {pick(&["shouldExist", "shouldNotExist"]): [pick(&["a", "b"])]},
                    "passwd": {"users": [{"name": "core", "groups": [pick(&["a", "b"]), pick(&["a", "c"])]}]},
                });
                serde_json::from_value::<Config>(config).unwrap()
            }));
            let mut folded = Config::default();
            configs.iter().for_each(|child| folded.merge_child(child.clone()));
            assert_eq!(Config::merge_in_order(configs), folded);
        }
    }
}
