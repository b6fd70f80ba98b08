//! A document as plain JSON, for objects that are passed on whole.

use serde_json::Value as Json;

use super::{Text, Value, decode, typed};

/// The first document of an input. Unquoted scalars follow YAML 1.1, as they do in Kubernetes.
pub fn to_json(bytes: Vec<u8>) -> Result<Json, String> {
    Ok(all_to_json(bytes)?.into_iter().next().ok_or("it holds no document")?)
}

pub fn all_to_json(bytes: Vec<u8>) -> Result<Vec<Json>, String> {
    let text = decode(&bytes)?;
    let text = Text::new(&text);
    Ok(text.documents()?.iter().map(|document| convert(document, &text)).collect())
}

fn convert(value: &Value<'_>, text: &Text<'_>) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Bool(value) => (*value).into(),
        Value::Int(value) => (*value).into(),
        Value::Float(value) => (*value).into(),
        Value::Text(scalar) => {
            let plain = Some(&**scalar).filter(|scalar| text.is_unquoted(scalar));
            let boolean = plain.and_then(typed::boolean).map(Json::from);
            boolean
                .or(plain.and_then(typed::octal).map(Json::from))
                .unwrap_or_else(|| (**scalar).into())
        }
        Value::List(items) => items.iter().map(|item| convert(item, text)).collect(),
        Value::Map(members) => {
            members.iter().map(|member| (&*member.key, convert(&member.value, text))).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_yaml_means_the_same_as_its_json() {
        let samples = [
            "a: &x\n  b: [1, 0644, 0o7, 1.5, ~, yes]\n  c: \"d\\n\"\ne:\n  <<: *x\n  f: |\n    g\n---\n- !!str 1\n- ? h\n  : 'i'\n",
            r#"{"a": [1, -2.5e3, null, true, "\u00e9"], "b": {}} {"c": "d"}"#,
        ];
        let words = "&x|*x|<<|!!int|!!binary|!t|---|...|%YAML 1.1|[|]|{|}|- |? |: |#|>-|.inf|.nan|0x1f|\\ud800|```|//";
        crate::base::fuzz::bytes(&samples, words, |input| {
            let documents = match all_to_json(input.into()) {
                Ok(documents) => documents,
                Err(why) => return why,
            };
            for document in documents.iter().filter(|it| it.is_object()) {
                let again = to_json(document.to_string().into()).unwrap();
                assert_eq!(again, serde_json::from_str::<Json>(&document.to_string()).unwrap());
            }
            "read ".repeat(documents.len())
        });
    }
}
