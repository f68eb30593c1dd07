# Whole GPUs by default. To share one node's GPUs:
#   kubectl label node NODE nvidia.com/device-plugin.config=mps-4
apiVersion: v1
kind: ConfigMap
metadata:
  name: sharing
data:
  whole: |
    version: v1
  time-slicing-4: |
    version: v1
    sharing:
      timeSlicing:
        resources:
          - {name: nvidia.com/gpu, replicas: 4}
  mps-4: |
    version: v1
    sharing:
      mps:
        resources:
          - {name: nvidia.com/gpu, replicas: 4}
---
apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata:
  name: cluster-policy
spec:
  devicePlugin:
    config:
      name: sharing
      default: whole
