//! Diagnoses keys that a config's schema does not have.

use std::cell::RefCell;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};

use super::Value;

/// Keys of Butane, cloud-init and Ansible, each with its equivalent here.
const FOREIGN: [(&[&str], &str); 7] = [
    (&["inline", "local", "contents_local", "data", "text", "src"], "contents"),
    (&["permissions", "perms"], "mode"),
    (&["owner"], "user"),
    (&["dest"], "path"),
    (&["password", "hashed_passwd"], "passwordHash"),
    (&["keys", "ssh_keys", "sshKeys", "authorized_keys"], "sshAuthorizedKeys"),
    (&["kargs"], "kernelArguments"),
];
const BUTANE: [&str; 6] =
    ["inline", "local", "contents_local", "ssh_authorized_keys_local", "trees", "with_mount_unit"];
/// Prefixes of keys that hold comments, or YAML anchors for use elsewhere.
const COMMENT_MARKS: [&str; 6] = ["x-", "_", ".", "#", "/", "$"];

/// A key, and the keys that lead to its mapping, as in `storage.files`.
#[derive(Clone)]
pub struct Key {
    pub parent: String,
    pub name: &'static str,
}

impl Key {
    pub fn new(parent: &str, name: &'static str) -> Self {
        Self { parent: parent.into(), name }
    }

    pub fn below(self, top: &str) -> Self {
        Self { parent: join(top, &self.parent), ..self }
    }
}

pub struct Schema {
    pub keys: Vec<Key>,
    /// The keys of the object that this document is embedded in.
    pub enclosing: Vec<Key>,
    /// The keys of other spec versions, which conversion tools leave behind.
    pub other_versions: Vec<Key>,
}

/// An unknown key in the mapping at `parent`, which takes `fields`.
pub struct Unknown<'a> {
    pub parent: &'a str,
    pub fields: &'a [&'static str],
    pub key: &'a str,
    pub value: &'a Value<'a>,
}

impl Schema {
    /// What the author should write, if the key was meant to have an effect. `prefix` is the
    /// place of the document in its object.
    pub fn correction(&self, unknown: &Unknown<'_>, prefix: &str) -> Option<String> {
        let Unknown { parent, fields, key, value } = *unknown;
        if value.is_empty()
            || COMMENT_MARKS.iter().any(|mark| key.starts_with(mark))
            || self.other_versions.iter().any(|other| other.parent == parent && other.name == key)
        {
            return None;
        }
        if BUTANE.contains(&key) && self.keys.iter().all(|known| known.name != key) {
            return Some(
                "this is a Butane key; a Butane config starts with variant and version".into(),
            );
        }
        let foreign = FOREIGN.iter().find(|(theirs, _)| theirs.contains(&key));
        let is_same = |field: &&str, ours: &str| field.replace('_', "").eq_ignore_ascii_case(ours);
        let translated =
            foreign.and_then(|(_, ours)| fields.iter().copied().find(|it| is_same(it, ours)));
        let misplaced = self.place_of(key, parent, prefix);
        match (translated.or_else(|| near_miss(key, fields)), misplaced) {
            (Some(field), Some(place)) => {
                Some(format!("unknown key here; write {field:?}, or move it to {place}"))
            }
            (Some(field), None) => Some(format!("unknown key {key:.80?}; write {field:?}")),
            (None, Some(place)) => {
                Some(format!("this key is at the wrong level; move it to {place}"))
            }
            (None, None) if foreign.is_some() || self.holds_known_keys(value) => {
                Some(format!("unknown key; the keys here are {}", fields.join(", ")))
            }
            (None, None) => None,
        }
    }

    /// Of the places that take `key`, the one that is closest to `parent`.
    fn place_of(&self, key: &str, parent: &str, prefix: &str) -> Option<String> {
        let is_it = |known: &&Key| known.name.eq_ignore_ascii_case(key);
        let closeness = |known: &&Key| {
            let steps = known.parent.split('.').zip(parent.split('.'));
            steps.take_while(|(theirs, ours)| theirs == ours).count()
        };
        match self.keys.iter().filter(is_it).rev().max_by_key(closeness) {
            Some(known) => Some(format!("{prefix}{}", join(&known.parent, known.name))),
            None => self.enclosing.iter().find(is_it).map(|known| join(&known.parent, known.name)),
        }
    }

    fn holds_known_keys(&self, value: &Value<'_>) -> bool {
        match value {
            Value::List(items) => items.iter().any(|item| self.holds_known_keys(item)),
            Value::Map(members) => {
                members.iter().any(|member| self.keys.iter().any(|known| known.name == member.key))
            }
            _ => false,
        }
    }
}

/// The field that differs from `key` by a typing error, by its style, or by an abbreviation.
pub fn near_miss(key: &str, fields: &[&'static str]) -> Option<&'static str> {
    let letters = |text: &str| text.replace(['_', '-', ' '], "").to_ascii_lowercase();
    let key = letters(&format!("{key:.80}"));
    let scored = fields.iter().filter_map(|field| {
        let known = letters(field);
        let edits = strsim::osa_distance(&key, &known);
        let is_near = edits <= 1 + usize::from(known.len() > 4)
            || (key.len() > 4 && strsim::jaro_winkler(&key, &known) >= 0.9);
        is_near.then_some((edits, *field))
    });
    scored.min().map(|(_, field)| field)
}

fn join(parent: &str, name: &str) -> String {
    format!("{parent}.{name}").trim_matches('.').into()
}

/// Every key that a `T` takes, at any depth.
pub fn keys_of<T: DeserializeOwned>() -> Vec<Key> {
    let keys = RefCell::default();
    // Deserialize only to collect the keys; the value is not needed.
    _ = T::deserialize(Walker { parent: String::new(), keys: &keys });
    keys.into_inner()
}

/// A deserializer that feeds a type dummy values, and records the fields that it asks for.
struct Walker<'k> {
    parent: String,
    keys: &'k RefCell<Vec<Key>>,
}

impl<'de> IntoDeserializer<'de> for Walker<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Walker<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u8(0)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(false)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str("")
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(std::iter::once(self)))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Self { parent, keys } = self;
        keys.borrow_mut().extend(fields.iter().map(|name| Key::new(&parent, name)));
        let members =
            fields.iter().map(|name| (*name, Walker { parent: join(&parent, name), keys }));
        visitor.visit_map(MapDeserializer::new(members))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct tuple
        tuple_struct map enum identifier ignored_any
    }
}
