//! The types of a Pod's fields. For one that is wrong the kubelet drops the whole pod, and with it
//! the one that was running. Fields that are not listed here may be anything.

use serde_json::Value;

use crate::kube::quantity;

#[derive(Clone, Copy)]
enum Shape {
    Mapping,
    List,
    Text,
    Integer,
    Boolean,
    Quantity,
}

/// In a path, `*` is each member of a mapping, and `#` each item of a list.
type Fields = [(Shape, &'static str)];

const POD: &Fields = &[
    (Shape::Text, "metadata.name metadata.namespace metadata.labels.* metadata.annotations.*"),
    (Shape::Text, "spec.priorityClassName spec.restartPolicy spec.dnsPolicy spec.nodeSelector.*"),
    (Shape::Text, "spec.volumes.#.name spec.volumes.#.hostPath.path spec.volumes.#.hostPath.type"),
    (Shape::Text, "spec.tolerations.#.key spec.tolerations.#.operator spec.tolerations.#.value"),
    (Shape::Integer, "spec.priority spec.terminationGracePeriodSeconds"),
    (Shape::Integer, "spec.securityContext.runAsUser spec.securityContext.runAsGroup"),
    (Shape::Boolean, "spec.hostNetwork spec.hostPID spec.hostIPC"),
    (Shape::Mapping, "spec.containers.# spec.initContainers.# status"),
];

const CONTAINER: &Fields = &[
    (Shape::Text, "name image imagePullPolicy workingDir command.# args.# env.#.name env.#.value"),
    (Shape::Text, "ports.#.name ports.#.protocol volumeMounts.#.name volumeMounts.#.mountPath"),
    (Shape::Integer, "ports.#.containerPort ports.#.hostPort"),
    (Shape::Integer, "securityContext.runAsUser securityContext.runAsGroup"),
    (Shape::Boolean, "volumeMounts.#.readOnly securityContext.privileged"),
    (Shape::Boolean, "securityContext.readOnlyRootFilesystem"),
    (Shape::Quantity, "resources.requests.* resources.limits.*"),
    (Shape::Mapping, "lifecycle env.#.valueFrom"),
];

const PROBE: &Fields = &[
    (Shape::Integer, "initialDelaySeconds timeoutSeconds periodSeconds"),
    (Shape::Integer, "successThreshold failureThreshold"),
    (Shape::Text, "exec.command.# httpGet.path httpGet.scheme httpGet.host"),
];

/// The error names the first place that is wrong, and nothing of its value.
pub fn check(pod: &Value) -> Result<(), String> {
    if pod["apiVersion"] != "v1" || pod["kind"] != "Pod" {
        return Err("it is not a Pod of apiVersion v1".into());
    }
    let mut parts = vec![(String::new(), POD)];
    for list in ["containers", "initContainers"] {
        parts.push((format!("spec.{list}.#."), CONTAINER));
        let probes = ["liveness", "readiness", "startup"];
        parts.extend(probes.map(|probe| (format!("spec.{list}.#.{probe}Probe."), PROBE)));
    }
    for (prefix, fields) in parts {
        for (shape, paths) in fields {
            for path in paths.split(' ') {
                follow(pod, &format!("{prefix}{path}"), *shape)
                    .map_err(|fault| fault.trim_start_matches('.').to_owned())?;
            }
        }
    }
    match (pod["metadata"]["name"].as_str(), pod["spec"]["containers"].get(0)) {
        (None | Some(""), _) => Err("it has no metadata.name".into()),
        (_, None) => Err("it has no spec.containers".into()),
        _ => Ok(()),
    }
}

fn follow(value: &Value, path: &str, shape: Shape) -> Result<(), String> {
    let (step, rest) = path.split_once('.').unwrap_or((path, ""));
    let below = |key: &dyn std::fmt::Display, value| {
        follow(value, rest, shape).map_err(|fault| format!(".{key}{fault}"))
    };
    match (step, value) {
        (_, Value::Null) => Ok(()),
        ("", _) => shape.admit(value),
        ("#", Value::Array(items)) => (0..).zip(items).try_for_each(|(i, item)| below(&i, item)),
        ("#", _) => Shape::List.admit(value),
        ("*", Value::Object(members)) => members.iter().try_for_each(|(key, it)| below(key, it)),
        (_, Value::Object(members)) => members.get(step).map_or(Ok(()), |it| below(&step, it)),
        _ => Shape::Mapping.admit(value),
    }
}

impl Shape {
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
