//! Rewrites a Butane document in Ignition's keys, with inline and local contents filled in.

use super::dialect::Dialect;
use super::keys::{self, KEYS, SHORTHANDS, snake_case};
use super::places::Places;
use crate::base::error::{Error, Result, Slip};
use crate::config::data_url;
use crate::config::document::{self, Member, Report, Unknown, Value};
use crate::config::references::LocalFiles;

/// The text fields that may well look like a number or a boolean. Butane takes those as written.
const SCALARS_AS_TEXT: [&str; 8] =
    ["inline", "gecos", "label", "level", "name", "primary_group", "target", "value"];

pub struct Rewriter<'a, 'd> {
    pub dialect: Dialect,
    pub local_files: Option<&'a dyn LocalFiles>,
    pub places: &'a mut Places,
    pub report: &'a mut Report<'d>,
}

impl Rewriter<'_, '_> {
    pub fn root<'v>(mut self, value: &'v Value<'_>) -> Value<'v> {
        self.value(value, "", "")
    }

    /// `path` is `place` without its list indices.
    fn value<'v>(&mut self, value: &'v Value<'_>, path: &str, place: &str) -> Value<'v> {
        match (value, KEYS.by_parent.get(path)) {
            (Value::Map(members), Some(fields)) => self.mapping(members, fields, path, place),
            (Value::List(items), Some(_)) => {
                let item = |(i, item)| self.value(item, path, &format!("{place}[{i}]"));
                Value::List(items.iter().enumerate().map(item).collect())
            }
            _ => value.borrowed(),
        }
    }

    fn mapping<'v>(
        &mut self,
        members: &'v [Member<'_>],
        fields: &[(&'static str, &'static str)],
        parent: &str,
        parent_place: &str,
    ) -> Value<'v> {
        let (mut rewritten, mut shorthands) = (Vec::new(), Vec::new());
        for Member { key, value } in members.iter().filter(|it| !matches!(it.value, Value::Null)) {
            let [path, place] = [parent, parent_place].map(|parent| join(parent, key));
            let Some(field) = fields.iter().find(|(name, _)| name == key) else {
                let fields = Vec::from_iter(fields.iter().map(|(name, _)| *name));
                let unknown = Unknown { parent, fields: &fields, key, value };
                self.report.unknown_key(place, &unknown, Some(&KEYS.schema));
                continue;
            };
            if let Some(why) = keys::why_absent(&path, self.dialect) {
                if !value.is_empty() {
                    self.report.slip(place, Slip::Key, why);
                }
                continue;
            }
            let value = self.value(value, &path, &place);
            let value = self.as_text(key, value);
            match SHORTHANDS.contains(field) {
                true => shorthands.push((*field, value, place)),
                false => rewritten.push(Member { key: field.1.into(), value }),
            }
        }
        for ((shorthand, key), value, place) in shorthands {
            let filled = join(parent_place, &snake_case(key));
            let own = rewritten.iter().position(|member| member.key == key);
            let own = own.map(|position| rewritten.remove(position).value);
            if own.is_none() {
                self.places.shorthands.insert(filled, place.clone());
            }
            let value = self.expand(shorthand, value, own).unwrap_or_else(|error| {
                self.report.error(place, error);
                Value::Null
            });
            rewritten.push(Member { key: key.into(), value });
        }
        Value::Map(rewritten)
    }

    fn as_text<'v>(&self, key: &str, value: Value<'v>) -> Value<'v> {
        match value {
            Value::Bool(_) | Value::Int(_) | Value::Float(_) if SCALARS_AS_TEXT.contains(&key) => {
                self.report.scalar_after(key).map_or(value, |text| Value::Text(text.into()))
            }
            // No list holds numbers.
            Value::List(items) => {
                let item = |item| match item {
                    Value::Int(number) => Value::Text(number.to_string().into()),
                    other => other,
                };
                Value::List(items.into_iter().map(item).collect())
            }
            other => other,
        }
    }

    /// The value of the Ignition key that a shorthand stands for. `own` is what it has so far.
    fn expand<'v>(
        &self,
        shorthand: &str,
        value: Value<'v>,
        own: Option<Value<'v>>,
    ) -> Result<Value<'v>> {
        let text = |text: String| Value::Text(text.into());
        Ok(match (shorthand, own) {
            ("inline" | "local", Some(_)) => {
                return Err(Error::new("give only one of inline, local and source"));
            }
            ("contents_local", Some(_)) => {
                return Err(Error::new("give either contents or contents_local"));
            }
            ("inline", _) => text(data_url::encode(text_of(&value)?.as_bytes())),
            ("local", _) => text(data_url::encode(&self.read(&value)?)),
            ("contents_local", _) => text(self.read_text(&value)?),
            (_, own) => {
                let (Value::List(files), Value::List(mut keys)) =
                    (value, own.unwrap_or(Value::List(Vec::new())))
                else {
                    return Err(Error::new("expected lists of keys and of files, as in [a.pub]"));
                };
                for file in &files {
                    let lines = self.read_text(file)?;
                    if lines.contains("PRIVATE KEY-----") {
                        let file = text_of(file)?;
                        return Err(Error::new(format!("{file} is a private key; name the .pub")));
                    }
                    keys.extend(
                        lines.lines().filter(|it| !it.is_empty()).map(|it| text(it.into())),
                    );
                }
                Value::List(keys)
            }
        })
    }

    fn read(&self, path: &Value<'_>) -> Result<Vec<u8>> {
        require(self.local_files)?.read(text_of(path)?)
    }

    fn read_text(&self, path: &Value<'_>) -> Result<String> {
        let (bytes, path) = (self.read(path)?, text_of(path)?);
        Ok(document::decode(&bytes).map_err(|why| Error::new(format!("{path}: {why}")))?.into())
    }
}

pub fn require(local_files: Option<&dyn LocalFiles>) -> Result<&dyn LocalFiles> {
    local_files.ok_or_else(|| {
        Error::new("this config is in no directory that could hold local files; pass --files-dir")
    })
}

fn text_of<'v>(value: &'v Value<'_>) -> Result<&'v str> {
    value.as_str().ok_or_else(|| Error::new(format!("expected text, found {}", value.describe())))
}

fn join(parent: &str, key: &str) -> String {
    if parent.is_empty() { format!("{key:.80}") } else { format!("{parent}.{key:.80}") }
}

/// The local files and trees that a document names.
pub fn local_paths(value: &Value<'_>) -> Vec<String> {
    let of_member = |Member { key, value }: &Member<'_>| match value {
        Value::Text(path) if key.ends_with("local") => vec![path.to_string()],
        Value::List(paths) if key.ends_with("local") => {
            paths.iter().filter_map(Value::as_str).map(String::from).collect()
        }
        _ => local_paths(value),
    };
    match value {
        Value::List(items) => items.iter().flat_map(local_paths).collect(),
        Value::Map(members) => members.iter().flat_map(of_member).collect(),
        _ => Vec::new(),
    }
}
