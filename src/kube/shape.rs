//! Checking the types of some fields of an object, and letting all others be anything.

use serde_json::Value;

use super::quantity;

#[derive(Clone, Copy)]
pub enum FieldType {
    Mapping,
    List,
    Text,
    Integer,
    Boolean,
    Quantity,
}

/// In a path, `*` is each member of a mapping, and `#` each item of a list.
pub type Fields = [(FieldType, &'static str)];

/// The error names the first place that is wrong, and nothing of its value.
pub fn check(object: &Value, prefix: &str, fields: &Fields) -> Result<(), String> {
    let mut paths =
        fields.iter().flat_map(|(shape, paths)| paths.split(' ').map(|it| (it, *shape)));
    let checked =
        paths.try_for_each(|(path, shape)| follow(object, &format!("{prefix}{path}"), shape));
    checked.map_err(|fault| fault.trim_start_matches('.').into())
}

fn follow(value: &Value, path: &str, shape: FieldType) -> Result<(), String> {
    let (step, rest) = path.split_once('.').unwrap_or((path, ""));
    let below = |key: &dyn std::fmt::Display, value| {
        follow(value, rest, shape).map_err(|fault| format!(".{key}{fault}"))
    };
    match (step, value) {
        (_, Value::Null) => Ok(()),
        ("", _) => shape.admit(value),
        ("#", Value::Array(items)) => (0..).zip(items).try_for_each(|(i, item)| below(&i, item)),
        ("#", _) => FieldType::List.admit(value),
        ("*", Value::Object(members)) => members.iter().try_for_each(|(key, it)| below(key, it)),
        (_, Value::Object(members)) => members.get(step).map_or(Ok(()), |it| below(&step, it)),
        _ => FieldType::Mapping.admit(value),
    }
}

impl FieldType {
    fn admit(self, value: &Value) -> Result<(), String> {
        let (fits, wanted) = match self {
            Self::Mapping => (value.is_object(), "a mapping"),
            Self::List => (value.is_array(), "a list"),
            Self::Text => (value.is_string(), "text, so quote it"),
            Self::Integer => (value.is_i64(), "a whole number"),
            Self::Boolean => (value.is_boolean(), "true or false"),
            Self::Quantity => (quantity::parse(value).is_some(), "a quantity, such as 1Gi"),
        };
        if fits { Ok(()) } else { Err(format!(" must be {wanted}")) }
    }
}
