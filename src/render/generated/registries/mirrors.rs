//! Merges the cluster's mirror sets into one list of mirrors for each source.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::Deserialize;

use super::scope;
use crate::base::error::{Error, Result};
use crate::kube::null_as_default;
use crate::render::settings::{Kind, Settings};

#[derive(Default, Deserialize)]
#[serde(default)]
struct MirrorSet {
    #[serde(
        alias = "imageDigestMirrors",
        alias = "imageTagMirrors",
        alias = "repositoryDigestMirrors"
    )]
    #[serde(deserialize_with = "null_as_default")]
    rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    source: String,
    #[serde(deserialize_with = "null_as_default")]
    mirrors: Vec<String>,
    mirror_source_policy: String,
}

impl Rule {
    fn blocks_source(&self) -> bool {
        self.mirror_source_policy == "NeverContactSource"
    }
}

pub struct Mirrored {
    pub source: String,
    pub mirrors: Vec<String>,
    pub is_by_digest: bool,
    pub blocks_source: bool,
}

/// Those for digests, and then those for tags, each in the order of their sources.
pub fn read(settings: &Settings) -> Result<Vec<Mirrored>> {
    let (mut merged, mut blocked) = (Vec::new(), BTreeMap::new());
    let by_digest = [Kind::DigestMirrorSet, Kind::ContentSourcePolicy];
    for (kinds, is_by_digest) in [(&by_digest[..], true), (&[Kind::TagMirrorSet], false)] {
        let mut lists = BTreeMap::<_, Vec<_>>::new();
        for kind in kinds {
            for rule in settings.specs::<MirrorSet>(*kind)?.into_iter().flat_map(|it| it.rules) {
                let (blocks_source, Rule { source, mirrors, .. }) = (rule.blocks_source(), rule);
                mirrors.iter().chain([&source]).try_for_each(|it| scope::check(it))?;
                let fault = |why| Err(Error::new(format!("the mirrors of {source}: {why}")));
                if blocked.insert(source.clone(), blocks_source) == Some(!blocks_source) {
                    return fault("their mirror sets disagree on mirrorSourcePolicy");
                }
                if blocks_source && mirrors.contains(&source) {
                    return fault("it is its own mirror, and has NeverContactSource");
                }
                if mirrors.iter().any(|mirror| *mirror != source) {
                    lists.entry(source).or_default().push(mirrors);
                }
            }
        }
        merged.extend(lists.into_iter().map(|(source, lists)| Mirrored {
            mirrors: merge(&source, &lists),
            blocks_source: blocked.get(&source) == Some(&true),
            source,
            is_by_digest,
        }));
    }
    Ok(merged)
}

/// A topological sort, which keeps the order of each list as far as they agree. Names decide the
/// rest. The source is tried last anyway, so it is listed only if it is to come earlier.
fn merge(source: &str, lists: &[Vec<String>]) -> Vec<String> {
    let mut predecessors = BTreeMap::<&str, BTreeSet<&str>>::new();
    for list in lists {
        let implied = list.iter().all(|it| it != source).then_some(source);
        let mut previous = None;
        for mirror in list.iter().map(String::as_str).chain(implied) {
            predecessors.entry(mirror).or_default().extend(previous.replace(mirror));
        }
    }
    let (mut merged, mut ready) = (Vec::new(), VecDeque::new());
    loop {
        ready.extend(predecessors.extract_if(.., |_, before| before.is_empty()).map(|it| it.0));
        // If none is ready, the lists contradict each other.
        let Some(next) = ready.pop_front().or_else(|| Some(predecessors.pop_first()?.0)) else {
            break;
        };
        predecessors.values_mut().for_each(|before| _ = before.remove(next));
        merged.push(next.to_owned());
    }
    merged.pop_if(|last| last == source);
    merged
}

#[cfg(test)]
mod tests {
    #[test]
    fn lists_keep_their_order_as_far_as_they_agree() {
        for (lists, merged) in [
            ("z y", "z y"),
            ("a c; b c; a b", "a b c"),
            ("c; b", "b c"),
            ("b a; a b", "a b"),
            ("source a", "source a"),
            ("a source", "a"),
        ] {
            let words = |list: &str| Vec::from_iter(list.split(' ').map(String::from));
            assert_eq!(
                super::merge("source", &Vec::from_iter(lists.split("; ").map(words))),
                words(merged)
            );
        }
    }
}
