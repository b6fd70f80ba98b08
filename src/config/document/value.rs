//! A parsed document, built within the limits and with merge keys resolved.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};

use crate::config::limits::{self, Exceeded};

#[derive(Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Cow<'a, str>),
    List(Vec<Value<'a>>),
    Map(Vec<Member<'a>>),
}

#[derive(Debug)]
pub struct Member<'a> {
    pub key: Cow<'a, str>,
    pub value: Value<'a>,
}

impl<'a> Value<'a> {
    pub fn member(&self, key: &str) -> Option<&Member<'a>> {
        match self {
            Self::Map(members) => members.iter().find(|member| member.key == key),
            _ => None,
        }
    }

    /// The value under `key`, unless it is null.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.member(key).map(|member| &member.value).filter(|value| !matches!(value, Self::Null))
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// A copy whose text is borrowed, and so keeps its position in the input.
    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(*value),
            Self::Int(value) => Value::Int(*value),
            Self::Float(value) => Value::Float(*value),
            Self::Text(text) => Value::Text(Cow::Borrowed(text)),
            Self::List(items) => Value::List(items.iter().map(Self::borrowed).collect()),
            Self::Map(members) => Value::Map(Vec::from_iter(
                members
                    .iter()
                    .map(|it| Member { key: (&*it.key).into(), value: it.value.borrowed() }),
            )),
        }
    }

    /// Names the type but not the value, which may be a secret.
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Null => "nothing",
            Self::Bool(_) => "true or false",
            Self::Int(_) | Self::Float(_) => "a number",
            Self::Text(_) => "text",
            Self::List(_) => "a list",
            Self::Map(_) => "a mapping",
        }
    }

    /// Whether it holds no data, like `null`, `""`, `[]` and `{a: []}`.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Null => true,
            Self::Bool(_) | Self::Int(_) | Self::Float(_) => false,
            Self::Text(text) => text.is_empty(),
            Self::List(items) => items.is_empty(),
            Self::Map(members) => members.iter().all(|member| member.value.is_empty()),
        }
    }

    pub(super) fn first_scalar(&self) -> Option<&str> {
        match self {
            Self::Map(members) => members.first().map(|member| &*member.key),
            other => other.as_str(),
        }
    }
}

/// What one input has used of the limits. An alias is charged each time it is expanded.
#[derive(Default)]
pub struct Budget {
    values: Cell<usize>,
    bytes: Cell<usize>,
    is_unlimited: bool,
}

impl Budget {
    /// A budget that limits only the nesting.
    pub fn unlimited() -> Self {
        Self { is_unlimited: true, ..Self::default() }
    }

    /// Adds the parser's next document to `documents`, unless it is empty.
    pub fn next_document<'a, D: Deserializer<'a>>(
        &self,
        parser: D,
        documents: &mut Vec<Value<'a>>,
    ) -> Result<(), D::Error> {
        match (Builder { budget: self, depth: 0, is_metadata: false }).deserialize(parser)? {
            Value::Null => {}
            _ if documents.len() == limits::ENTRIES => {
                return Err(D::Error::custom(Exceeded::Entries));
            }
            document => documents.push(document),
        }
        Ok(())
    }

    fn charge<E: de::Error>(&self, bytes: usize) -> Result<(), E> {
        self.values.set(self.values.get() + 1);
        self.bytes.set(self.bytes.get() + bytes);
        if self.is_unlimited {
            Ok(())
        } else if self.values.get() > limits::VALUES {
            Err(E::custom(Exceeded::Values))
        } else if self.bytes.get() > limits::EXPANDED_BYTES {
            Err(E::custom(Exceeded::Expanded))
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Copy)]
struct Builder<'b> {
    budget: &'b Budget,
    depth: usize,
    /// Within `metadata` the last of a repeated key counts, as it does for kubectl.
    is_metadata: bool,
}

impl Builder<'_> {
    fn scalar<'a, E: de::Error>(self, value: Value<'a>) -> Result<Value<'a>, E> {
        self.budget.charge(value.as_str().map_or(0, str::len))?;
        Ok(value)
    }

    fn nested<E: de::Error>(self) -> Result<Self, E> {
        self.budget.charge(0)?;
        if self.depth == limits::NESTING {
            return Err(E::custom(Exceeded::Nesting));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'a> DeserializeSeed<'a> for Builder<'_> {
    type Value = Value<'a>;

    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> Result<Value<'a>, D::Error> {
        parser.deserialize_any(self)
    }
}

/// Reads a key as text, whatever it looks like.
struct Key<'b>(Builder<'b>);

impl<'a> DeserializeSeed<'a> for Key<'_> {
    type Value = Cow<'a, str>;

    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> Result<Cow<'a, str>, D::Error> {
        match parser.deserialize_str(self.0)? {
            Value::Text(key) => Ok(key),
            _ => Err(D::Error::custom("a key must be text")),
        }
    }
}

impl<'a> Visitor<'a> for Builder<'_> {
    type Value = Value<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("plain YAML or JSON, with no !tags and no {{ templates }}")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value<'a>, E> {
        self.scalar(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Value<'a>, E> {
        self.scalar(Value::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Value<'a>, E> {
        self.scalar(Value::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value<'a>, E> {
        self.scalar(Value::Int(value))
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Self::Value, E> {
        self.visit_f64(value as f64)
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Self::Value, E> {
        self.visit_f64(value as f64)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value<'a>, E> {
        self.scalar(i64::try_from(value).map_or(Value::Float(value as f64), Value::Int))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value<'a>, E> {
        self.scalar(Value::Float(value))
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'a str) -> Result<Value<'a>, E> {
        self.scalar(Value::Text(Cow::Borrowed(text)))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value<'a>, E> {
        self.scalar(Value::Text(Cow::Owned(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<Value<'a>, A::Error> {
        let inner = self.nested()?;
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(inner)? {
            if items.len() == limits::ENTRIES && !self.budget.is_unlimited {
                return Err(A::Error::custom(Exceeded::Entries));
            }
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Value<'a>, A::Error> {
        let inner = self.nested()?;
        let mut members: Vec<Member<'a>> = Vec::new();
        let mut merged = Vec::new();
        let mut positions = HashMap::new();
        while let Some(key) = map.next_key_seed(Key(inner))? {
            let is_metadata = self.is_metadata || key == "metadata";
            let value = map.next_value_seed(Self { is_metadata, ..inner })?;
            if key == "<<" {
                match value {
                    Value::List(several) => merged.extend(several),
                    one => merged.push(one),
                }
                continue;
            }
            let position = *positions.entry(key.clone()).or_insert(members.len());
            match members.get_mut(position) {
                None => members.push(Member { key, value }),
                Some(earlier) if self.is_metadata => *earlier = Member { key, value },
                Some(_) => {
                    let message = format_args!("duplicate key {key:?} in the mapping");
                    return Err(A::Error::custom(message));
                }
            }
        }
        for other in merged {
            let Value::Map(others) = other else {
                return Err(A::Error::custom("the merge key << takes a mapping or a list of them"));
            };
            let is_new = |other: &Member<'a>| positions.insert(other.key.clone(), 0).is_none();
            members.extend(others.into_iter().filter(is_new));
        }
        members.shrink_to_fit();
        Ok(Value::Map(members))
    }
}
