//! Fills a typed value from a document without stopping at the first fault.
//!
//! A value of the wrong type is reported and reads as empty. Unquoted scalars follow YAML 1.1, as
//! they do in Kubernetes, wherever the field's type calls for it.

use std::cell::RefCell;
use std::fmt::{self, Display};
use std::sync::LazyLock;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};

use super::keys::{Schema, Unknown};
use super::value::Member;
use super::{Report, Value};

/// The name of the one type whose number may also be written as quoted octal.
const MODE_TYPE: &str = "Mode";

/// Reads `value` as a `T`, all of whose fields must have defaults. Unknown keys get a warning.
pub fn read<T: DeserializeOwned + Default>(value: &Value<'_>, report: &mut Report<'_>) -> T {
    read_with(value, report, UnknownKeys::Report(None))
}

/// As `read`, for a document whose keys have been checked already.
pub fn read_known<T: DeserializeOwned + Default>(value: &Value<'_>, report: &mut Report<'_>) -> T {
    read_with(value, report, UnknownKeys::Ignore)
}

/// As `read`, but an unknown key that was meant to have an effect is an error.
pub fn read_strictly<T: DeserializeOwned + Default>(
    value: &Value<'_>,
    report: &mut Report<'_>,
    schema: &'static LazyLock<Schema>,
) -> T {
    read_with(value, report, UnknownKeys::Report(Some(schema)))
}

#[derive(Clone, Copy)]
enum UnknownKeys {
    Ignore,
    Report(Option<&'static LazyLock<Schema>>),
}

fn read_with<T: DeserializeOwned + Default>(
    value: &Value<'_>,
    report: &mut Report<'_>,
    unknown_keys: UnknownKeys,
) -> T {
    let shared = RefCell::new(&mut *report);
    let result = T::deserialize(Reader { value, place: Place::Top, report: &shared, unknown_keys });
    result.unwrap_or_else(|error| {
        report.error("", error);
        T::default()
    })
}

#[derive(Clone, Copy)]
enum Place<'p> {
    Top,
    Key(&'p Place<'p>, &'p str),
    Index(&'p Place<'p>, usize),
}

impl Place<'_> {
    /// The path without list indices, as in `storage.files`.
    fn without_indices(&self) -> String {
        match self {
            Self::Top => String::new(),
            Self::Key(Self::Top, key) => key.to_string(),
            Self::Key(parent, key) => format!("{}.{key}", parent.without_indices()),
            Self::Index(parent, _) => parent.without_indices(),
        }
    }
}

impl Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Top => Ok(()),
            Self::Key(Self::Top, key) => write!(f, "{key:.80}"),
            Self::Key(parent, key) => write!(f, "{parent}.{key:.80}"),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

struct Reader<'p, 'r, 'd> {
    value: &'p Value<'p>,
    place: Place<'p>,
    report: &'p RefCell<&'r mut Report<'d>>,
    unknown_keys: UnknownKeys,
}

impl Reader<'_, '_, '_> {
    fn fail(&self, message: impl Display) {
        self.report.borrow_mut().error(self.place, message);
    }

    fn mismatch<T: Default>(&self, expected: &str) -> T {
        if !matches!(self.value, Value::Null) {
            self.fail(format_args!("expected {expected}, found {}", self.value.describe()));
        }
        T::default()
    }

    fn unquoted(&self) -> Option<&str> {
        self.value.as_str().filter(|text| self.report.borrow().text.is_unquoted(text))
    }

    fn boolean(&self) -> bool {
        match self.value {
            Value::Bool(value) => *value,
            _ => {
                self.unquoted().and_then(boolean).unwrap_or_else(|| self.mismatch("true or false"))
            }
        }
    }

    fn integer(&self) -> Option<i64> {
        match self.value {
            Value::Int(value) => Some(*value),
            Value::Float(value) if value.fract() == 0.0 => Some(*value as i64),
            _ => {
                let digits = self.unquoted()?.replace('_', "");
                if digits.starts_with('0') { octal(&digits) } else { digits.parse().ok() }
            }
        }
    }

    fn mode(&self) -> u32 {
        let Some(mode) = self.integer().or_else(|| self.value.as_str().and_then(octal)) else {
            return self.mismatch("a mode such as 0644 (octal, with the leading zero) or 420");
        };
        match u32::try_from(mode) {
            Ok(mode @ 0..=0o7777) => return mode,
            _ if octal(&format!("0{mode}")).is_some_and(|meant| meant <= 0o7777) => {
                self.fail(format_args!(
                    "mode {mode} is decimal and out of range; did you mean 0{mode}?"
                ));
            }
            _ => self.fail(format_args!("mode {mode} is outside the range 0 to 07777")),
        }
        0
    }

    /// The field that a member's key names. Like Ignition, this accepts the wrong case.
    fn field(&self, member: &Member<'_>, fields: &[&'static str]) -> Option<&'static str> {
        let (key, value) = (&*member.key, &member.value);
        if let Some(field) = fields.iter().find(|field| **field == key) {
            return Some(field);
        }
        let UnknownKeys::Report(schema) = self.unknown_keys else { return None };
        let place = Place::Key(&self.place, key);
        let mut report = self.report.borrow_mut();
        let recased = fields.iter().find(|field| field.eq_ignore_ascii_case(key));
        if let Some(field) = recased.filter(|field| self.first_spelling(field) == Some(key)) {
            report.warn(place, format_args!("unknown key, read as {field:?}"));
            return Some(field);
        }
        let unknown = Unknown { parent: &self.place.without_indices(), fields, key, value };
        report.unknown_key(place, &unknown, schema.map(|it| &**it));
        None
    }

    /// The right spelling of `field` if the mapping has it, else the first wrong one.
    fn first_spelling(&self, field: &str) -> Option<&str> {
        let Value::Map(members) = self.value else { return None };
        let recased = || members.iter().find(|member| member.key.eq_ignore_ascii_case(field));
        self.value.member(field).or_else(recased).map(|member| &*member.key)
    }
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    is_among(["y", "yes", "on"]).then_some(true).or(is_among(["n", "no", "off"]).then_some(false))
}

pub(super) fn octal(text: &str) -> Option<i64> {
    let digits = text.strip_prefix("0o").or_else(|| text.starts_with('0').then_some(text))?;
    u32::from_str_radix(digits, 8).ok().map(i64::from)
}

impl<'de> IntoDeserializer<'de> for Reader<'_, '_, '_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Reader<'_, '_, '_> {
    type Error = Error;

    /// Reached only for values that are ignored.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.boolean())
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i64(self.integer().unwrap_or_else(|| self.mismatch("a whole number")))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.value.as_str().unwrap_or_else(|| self.mismatch("text")))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if name == MODE_TYPE {
            visitor.visit_newtype_struct(self.mode().into_deserializer())
        } else {
            visitor.visit_newtype_struct(self)
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match self.value {
            Value::List(items) => items.as_slice(),
            _ => self.mismatch("a list"),
        };
        let readers = items.iter().enumerate().map(|(index, value)| Reader {
            value,
            place: Place::Index(&self.place, index),
            ..self
        });
        visitor.visit_seq(SeqDeserializer::new(readers))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let members = match self.value {
            Value::Map(members) => members.as_slice(),
            _ => self.mismatch("a mapping"),
        };
        let readers = members.iter().filter_map(|member| {
            let field = self.field(member, fields)?;
            let place = Place::Key(&self.place, &member.key);
            Some((field, Reader { value: &member.value, place, ..self }))
        });
        visitor.visit_map(MapDeserializer::new(readers))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let members = match self.value {
            Value::Map(members) => members.as_slice(),
            _ => self.mismatch("a mapping"),
        };
        let readers = members.iter().map(|member| {
            let place = Place::Key(&self.place, &member.key);
            (&*member.key, Reader { value: &member.value, place, ..self })
        });
        visitor.visit_map(MapDeserializer::new(readers))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct tuple
        tuple_struct enum identifier ignored_any
    }
}
