//! The types of a Pod's fields. For one that is wrong the kubelet drops the whole pod, and with it
//! the one that was running. Fields that are not listed here may be anything.

use serde_json::Value;

use crate::kube::shape::{self, Fields, Shape};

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
