# Nodes for `gpuop render`, cut down to what it reads. `kubectl get nodes -o yaml` works as well.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: gpu-rhel
      labels:
        feature.node.kubernetes.io/pci-10de.present: "true"
        feature.node.kubernetes.io/system-os_release.ID: rhel
        feature.node.kubernetes.io/system-os_release.VERSION_ID: "8.8"
    status:
      nodeInfo:
        containerRuntimeVersion: cri-o://1.31.2
  - apiVersion: v1
    kind: Node
    metadata:
      name: gpu-noble
      labels:
        feature.node.kubernetes.io/pci-0302_10de.present: "true"
        feature.node.kubernetes.io/system-os_release.ID: ubuntu
        feature.node.kubernetes.io/system-os_release.VERSION_ID: "24.04"
    status:
      nodeInfo:
        containerRuntimeVersion: containerd://1.7.27
