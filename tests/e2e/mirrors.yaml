apiVersion: v1
kind: ConfigMap
metadata: {name: mirror-apt}
data:
  mirror.list: deb https://mirror.example/ubuntu noble main
---
apiVersion: v1
kind: ConfigMap
metadata: {name: mirror-rpm}
data:
  mirror.repo: |
    [mirror]
    baseurl=https://mirror.example/rpm/9
