# For node images that already hold the driver and the container toolkit. Any OS will do.
apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata:
  name: cluster-policy
spec:
  driver:
    enabled: false
  toolkit:
    enabled: false
