apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: VERSION
imageRepository: lab.test
etcd:
  external:
    endpoints: ["http://127.0.0.1:2379"]
networking: {podSubnet: 10.244.0.0/16}
# There is one of each, and after a reboot it would wait for its own lease to run out.
controllerManager:
  extraArgs: [{name: leader-elect, value: "false"}]
scheduler:
  extraArgs: [{name: leader-elect, value: "false"}]
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
oomScoreAdj: 0
# The machine's swap and its disk are not the node's to manage.
failSwapOn: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
oomScoreAdj: 0
# The size of the table is the whole machine's.
conntrack: {maxPerCore: 0}
