# The default stack: driver, toolkit, validator, device plugin, feature discovery, DCGM exporter and MIG manager.
apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata:
  name: cluster-policy
spec: {}
