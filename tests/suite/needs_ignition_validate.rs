//! Our verdicts beside those of `ignition-validate`, on each way of spoiling one field of a config
//! that has them all. One in `MC_STRIDE` is tried, by default 13.

use std::collections::BTreeSet;

use crate::lab::ignition_validate;
use crate::support::*;

/// Words from our refusals of what Ignition lets pass. machine-config(5) has the reasons.
const ONLY_WE_REFUSE: [&str; 18] = [
    "expected the name of an account",
    "a password hash may not hold",
    "the root directory cannot be managed",
    "lies below the file",
    "a unit or drop-in has the same path",
    "the id is out of range",
    "the source is empty",
    "do not match the hash",
    "do not decompress",
    "merge[0].source: expected value",
    "sources are not fetched",
    "could answer plain http",
    "may not hold a colon or a line break",
    "homeDir: the path must be absolute",
    "shell: the path must be absolute",
    "holds a line break or control character",
    "the name is too long",
    "the name may not hold /",
];

fn pointers(value: &Value, here: String, all: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(i, it)| pointers(it, format!("{here}/{i}"), all))
        }
        Value::Object(members) => {
            members.iter().for_each(|(key, it)| pointers(it, format!("{here}/{key}"), all))
        }
        _ => {}
    }
    all.push(here);
}

fn replacements(value: &Value) -> Vec<Value> {
    let fitting = match value {
        Value::Bool(truth) => json!([!truth, "true"]),
        Value::Number(_) => json!([-1, 0, 4096, 1.5, 1u64 << 40, "420"]),
        Value::String(text) => json!([
            "",
            "x",
            "/",
            "/etc/b",
            "/etc/l/a",
            "/etc/b/a",
            "/etc/systemd/system/a.service",
            "a/b.service",
            "3.0.0",
            "3.1.0",
            "3.2.0",
            "data:,",
            "data:,a b",
            "ftp://a/b",
            "https://a/b",
            "[a",
            "[a]\nb",
            format!("{text}/"),
            format!("{text}\n"),
            format!("{text}:"),
            text.to_uppercase(),
            text.repeat(300),
            1,
        ]),
        Value::Array(items) => json!([[], ([&items[..], items].concat()), [null], {}]),
        _ => json!([{}, []]),
    };
    fitting.as_array().unwrap().iter().cloned().chain([Value::Null]).collect()
}

#[test]
#[ignore = "needs Ignition"]
fn the_verdicts_differ_only_where_the_manual_says() {
    let sample: Value = serde_yaml::from_str(include_str!("../samples/ignition-3.3.yaml")).unwrap();
    ignition_validate(&sample.to_string()).ok();
    offline(&["validate", "--offline"], sample.to_string()).ok();
    let mut places = Vec::new();
    pointers(&sample, String::new(), &mut places);
    let edits = places.iter().flat_map(|place| {
        replacements(sample.pointer(place).unwrap()).into_iter().map(move |value| (place, value))
    });
    let stride = std::env::var("MC_STRIDE").map_or(13, |text| text.parse().unwrap());
    let (mut unexplained, mut counts) = (BTreeSet::new(), [[0; 2]; 2]);
    for (place, value) in edits.step_by(stride) {
        let mut config = sample.clone();
        *config.pointer_mut(place).unwrap() = value.clone();
        let (ours, theirs) = (
            offline(&["validate", "--offline"], config.to_string()),
            ignition_validate(&config.to_string()),
        );
        let [we_refuse, they_refuse] = [&ours, &theirs].map(|ran| ran.code != Some(0));
        assert!(matches!(ours.code, Some(0 | 1)), "{place} = {value}: {ours:?}");
        counts[usize::from(we_refuse)][usize::from(they_refuse)] += 1;
        let refusal = if we_refuse { &ours.stderr } else { &theirs.stdout };
        let errors =
            Vec::from_iter(refusal.lines().filter(|line| line.starts_with("error"))).join(" ");
        let is_explained = match we_refuse {
            true => ONLY_WE_REFUSE.iter().any(|words| errors.contains(words)),
            false => value
                .as_str()
                .is_some_and(|it| it.starts_with("data:;base64,") && it.ends_with('\n')),
        };
        if we_refuse != they_refuse && !is_explained {
            unexplained
                .insert(format!("{we_refuse} {place} = {:.40}: {errors:.220}", value.to_string()));
        }
    }
    println!("by our refusal, and then by Ignition's: {counts:?}");
    assert!(unexplained.is_empty(), "{}", Vec::from_iter(unexplained).join("\n"));
    assert!(counts[0][0] > 0 && counts[1][1] > 0);
}
