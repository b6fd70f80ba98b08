//! The types of a KubeletConfiguration's fields. A kubelet does not start if one is wrong.

use crate::kube::shape::{Fields, Shape};

pub const FIELDS: &Fields = &[
    (Shape::Integer, "maxPods podsPerCore podPidsLimit maxOpenFiles port readOnlyPort healthzPort"),
    (
        Shape::Integer,
        "registryPullQPS registryBurst eventRecordQPS eventBurst kubeAPIQPS kubeAPIBurst",
    ),
    (
        Shape::Integer,
        "imageGCHighThresholdPercent imageGCLowThresholdPercent maxParallelImagePulls",
    ),
    (
        Shape::Integer,
        "evictionMaxPodGracePeriod containerLogMaxFiles containerLogMaxWorkers oomScoreAdj",
    ),
    (Shape::Integer, "nodeLeaseDurationSeconds nodeStatusMaxImages"),
    (Shape::Boolean, "serializeImagePulls failSwapOn cpuCFSQuota cgroupsPerQOS rotateCertificates"),
    (
        Shape::Boolean,
        "serverTLSBootstrap protectKernelDefaults makeIPTablesUtilChains seccompDefault",
    ),
    (Shape::Boolean, "enableSystemLogQuery enableDebuggingHandlers kernelMemcgNotification"),
    (
        Shape::Text,
        "cpuManagerPolicy memoryManagerPolicy topologyManagerPolicy topologyManagerScope",
    ),
    (Shape::Text, "reservedSystemCPUs containerLogMaxSize tlsMinVersion memorySwap.swapBehavior"),
    (
        Shape::Text,
        "cpuManagerReconcilePeriod cpuCFSQuotaPeriod runtimeRequestTimeout syncFrequency",
    ),
    (
        Shape::Text,
        "nodeStatusUpdateFrequency nodeStatusReportFrequency streamingConnectionIdleTimeout",
    ),
    (Shape::Text, "imageMinimumGCAge imageMaximumGCAge evictionPressureTransitionPeriod"),
    (Shape::Text, "shutdownGracePeriod shutdownGracePeriodCriticalPods"),
    (
        Shape::Text,
        "evictionHard.* evictionSoft.* evictionSoftGracePeriod.* evictionMinimumReclaim.*",
    ),
    (Shape::Text, "systemReserved.* kubeReserved.* qosReserved.* cpuManagerPolicyOptions.*"),
    (Shape::Text, "topologyManagerPolicyOptions.*"),
    (Shape::Text, "allowedUnsafeSysctls.# enforceNodeAllocatable.# tlsCipherSuites.#"),
    (Shape::Mapping, "authentication authorization logging reservedMemory.#"),
];
