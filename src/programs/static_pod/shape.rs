//! The types of a Pod's fields. For one that is wrong the kubelet drops the whole pod, and with it
//! the one that was running. Fields that are not listed here may be anything.

use serde_json::Value;

use crate::kube::shape::{self, FieldType, Fields};

const POD: &Fields = &[
    (FieldType::Text, "metadata.name metadata.namespace metadata.labels.* metadata.annotations.*"),
    (
        FieldType::Text,
        "spec.priorityClassName spec.restartPolicy spec.dnsPolicy spec.nodeSelector.*",
    ),
    (
        FieldType::Text,
        "spec.volumes.#.name spec.volumes.#.hostPath.path spec.volumes.#.hostPath.type",
    ),
    (
        FieldType::Text,
        "spec.tolerations.#.key spec.tolerations.#.operator spec.tolerations.#.value",
    ),
    (FieldType::Integer, "spec.priority spec.terminationGracePeriodSeconds"),
    (FieldType::Integer, "spec.securityContext.runAsUser spec.securityContext.runAsGroup"),
    (FieldType::Boolean, "spec.hostNetwork spec.hostPID spec.hostIPC"),
    (FieldType::Mapping, "spec.containers.# spec.initContainers.# status"),
];

const CONTAINER: &Fields = &[
    (
        FieldType::Text,
        "name image imagePullPolicy workingDir command.# args.# env.#.name env.#.value",
    ),
    (FieldType::Text, "ports.#.name ports.#.protocol volumeMounts.#.name volumeMounts.#.mountPath"),
    (FieldType::Integer, "ports.#.containerPort ports.#.hostPort"),
    (FieldType::Integer, "securityContext.runAsUser securityContext.runAsGroup"),
    (FieldType::Boolean, "volumeMounts.#.readOnly securityContext.privileged"),
    (FieldType::Boolean, "securityContext.readOnlyRootFilesystem"),
    (FieldType::Quantity, "resources.requests.* resources.limits.*"),
    (FieldType::Mapping, "lifecycle env.#.valueFrom"),
];

const PROBE: &Fields = &[
    (FieldType::Integer, "initialDelaySeconds timeoutSeconds periodSeconds"),
    (FieldType::Integer, "successThreshold failureThreshold"),
    (FieldType::Text, "exec.command.# httpGet.path httpGet.scheme httpGet.host"),
];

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
    parts.iter().try_for_each(|(prefix, fields)| shape::check(pod, prefix, fields))?;
    match (pod["metadata"]["name"].as_str(), pod["spec"]["containers"].get(0)) {
        (None | Some(""), _) => Err("it has no metadata.name".into()),
        (_, None) => Err("it has no spec.containers".into()),
        _ => Ok(()),
    }
}
