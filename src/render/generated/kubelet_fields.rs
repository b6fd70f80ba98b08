//! The types of a KubeletConfiguration's fields. A kubelet does not start if one is wrong.

use crate::kube::shape::{FieldType, Fields};

pub const FIELDS: &Fields = &[
    (
        FieldType::Integer,
        "maxPods podsPerCore podPidsLimit maxOpenFiles port readOnlyPort healthzPort",
    ),
    (
        FieldType::Integer,
        "registryPullQPS registryBurst eventRecordQPS eventBurst kubeAPIQPS kubeAPIBurst",
    ),
    (
        FieldType::Integer,
        "imageGCHighThresholdPercent imageGCLowThresholdPercent maxParallelImagePulls",
    ),
    (
        FieldType::Integer,
        "evictionMaxPodGracePeriod containerLogMaxFiles containerLogMaxWorkers oomScoreAdj",
    ),
    (FieldType::Integer, "nodeLeaseDurationSeconds nodeStatusMaxImages"),
    (
        FieldType::Boolean,
        "serializeImagePulls failSwapOn cpuCFSQuota cgroupsPerQOS rotateCertificates",
    ),
    (
        FieldType::Boolean,
        "serverTLSBootstrap protectKernelDefaults makeIPTablesUtilChains seccompDefault",
    ),
    (FieldType::Boolean, "enableSystemLogQuery enableDebuggingHandlers kernelMemcgNotification"),
    (
        FieldType::Text,
        "cpuManagerPolicy memoryManagerPolicy topologyManagerPolicy topologyManagerScope",
    ),
    (
        FieldType::Text,
        "reservedSystemCPUs containerLogMaxSize tlsMinVersion memorySwap.swapBehavior",
    ),
    (
        FieldType::Text,
        "cpuManagerReconcilePeriod cpuCFSQuotaPeriod runtimeRequestTimeout syncFrequency",
    ),
    (
        FieldType::Text,
        "nodeStatusUpdateFrequency nodeStatusReportFrequency streamingConnectionIdleTimeout",
    ),
    (FieldType::Text, "imageMinimumGCAge imageMaximumGCAge evictionPressureTransitionPeriod"),
    (FieldType::Text, "shutdownGracePeriod shutdownGracePeriodCriticalPods"),
    (
        FieldType::Text,
        "evictionHard.* evictionSoft.* evictionSoftGracePeriod.* evictionMinimumReclaim.*",
    ),
    (FieldType::Text, "systemReserved.* kubeReserved.* qosReserved.* cpuManagerPolicyOptions.*"),
    (FieldType::Text, "topologyManagerPolicyOptions.*"),
    (FieldType::Text, "allowedUnsafeSysctls.# enforceNodeAllocatable.# tlsCipherSuites.#"),
    (FieldType::Mapping, "authentication authorization logging reservedMemory.#"),
];
