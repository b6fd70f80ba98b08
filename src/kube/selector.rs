//! Label selectors.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{StringMap, null_as_default};

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    #[serde(deserialize_with = "null_as_default")]
    match_labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_default")]
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    #[serde(deserialize_with = "null_as_default")]
    values: Vec<String>,
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Unlike elsewhere in Kubernetes, an empty selector matches nothing. Nor does an invalid one.
    pub fn matches(&self, labels: &StringMap) -> bool {
        !self.is_empty()
            && self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|it| it.evaluate(labels) == Some(true))
    }

    /// The labels that an object must have to match, as far as their values can be told.
    pub fn required_labels(&self) -> BTreeMap<&str, &str> {
        let implied =
            self.match_expressions.iter().filter_map(|it| match (&*it.operator, &*it.values) {
                ("In", [value]) => Some((&*it.key, &**value)),
                ("Exists", _) => Some((&*it.key, "")),
                _ => None,
            });
        implied.chain(self.match_labels.iter().map(|(key, value)| (&**key, &**value))).collect()
    }

    pub fn fault(&self) -> Option<String> {
        let faulty =
            self.match_expressions.iter().find(|it| it.evaluate(&StringMap::default()).is_none());
        faulty.map(|Requirement { key, .. }| {
            format!("{key:?} needs In or NotIn with values, or Exists or DoesNotExist with none")
        })
    }
}

impl Requirement {
    fn evaluate(&self, labels: &StringMap) -> Option<bool> {
        let value = labels.get(&self.key);
        let is_listed = value.is_some_and(|value| self.values.iter().any(|it| it == value));
        match (self.operator.as_str(), self.values.is_empty()) {
            ("In", false) => Some(is_listed),
            ("NotIn", false) => Some(!is_listed),
            ("Exists", true) => Some(value.is_some()),
            ("DoesNotExist", true) => Some(value.is_none()),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_judges_a_label_that_is_there_and_one_that_is_not() {
        let labels = StringMap::from_iter([("a", "1")]);
        for (operator, values, verdicts, is_faulty) in [
            ("In", json!(["1"]), [true, false], false),
            ("NotIn", json!(["1"]), [false, true], false),
            ("Exists", json!(null), [true, false], false),
            ("DoesNotExist", json!([]), [false, true], false),
            ("NotIn", json!([]), [false, false], true),
            ("Equals", json!(["1"]), [false, false], true),
        ] {
            for (key, verdict) in ["a", "b"].into_iter().zip(verdicts) {
                let expression = json!({"key": key, "operator": operator, "values": values});
                let selector =
                    Selector::deserialize(json!({"matchExpressions": [expression]})).unwrap();
                assert_eq!(
                    (selector.matches(&labels), selector.fault().is_some()),
                    (verdict, is_faulty)
                );
            }
        }
        assert!(!Selector::default().matches(&labels));
    }
}
