//! An object's labels or annotations.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Deserializer};

/// Takes two allocations however many entries it has, as a cache holds and replaces thousands.
#[derive(Clone, Default, PartialEq, Hash)]
pub struct StringMap {
    text: Box<str>,
    /// Where each key and its value are in `text`, in the order of the keys.
    entries: Box<[[Range<usize>; 2]]>,
}

impl StringMap {
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.entries.binary_search_by(|[own, _]| self.text[own.clone()].cmp(key));
        found.ok().map(|position| self.entry(position).1)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        (0..self.entries.len()).map(|position| self.entry(position))
    }

    fn entry(&self, position: usize) -> (&str, &str) {
        self.entries[position].clone().map(|range| &self.text[range]).into()
    }
}

/// Of several entries with one key, the last counts.
impl<'a> FromIterator<(&'a str, &'a str)> for StringMap {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        let mut sorted = Vec::from_iter(pairs);
        sorted.reverse();
        sorted.sort_by_key(|(key, _)| *key);
        sorted.dedup_by_key(|(key, _)| *key);
        let length = sorted.iter().map(|(key, value)| key.len() + value.len()).sum();
        let mut text = String::with_capacity(length);
        let mut append = |part: &str| {
            text.push_str(part);
            text.len() - part.len()..text.len()
        };
        let entries = sorted.into_iter().map(|(key, value)| [append(key), append(value)]).collect();
        Self { text: text.into(), entries }
    }
}

impl<'de> Deserialize<'de> for StringMap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// A bare `Cow` always copies.
        #[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
        #[serde(transparent)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

        let map = BTreeMap::<Text<'de>, Text<'de>>::deserialize(deserializer)?;
        Ok(map.iter().map(|(key, value)| (&*key.0, &*value.0)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_answers_as_a_btree_map_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let words = ["", "a", "ab", "b", "é", "\"\n"];
        for count in 0..100 {
            let mut word = || words[random.usize(..words.len())];
            let pairs = Vec::from_iter((0..count % 10).map(|_| (word(), word())));
            let mut expected = BTreeMap::new();
            expected.extend(pairs.iter().copied());
            let json = serde_json::to_string(&expected).unwrap();
            let map: StringMap = serde_json::from_str(&json).unwrap();
            assert!(map == StringMap::from_iter(pairs), "{json}");
            assert_eq!(BTreeMap::from_iter(map.iter()), expected);
            assert_eq!(words.map(|it| map.get(it)), words.map(|it| expected.get(it).copied()));
        }
    }
}
