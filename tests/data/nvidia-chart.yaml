# The ClusterPolicy that NVIDIA's chart v26.7.0 yields by default, and for other values as a merge patch on that.
default:
  hostPaths: {rootFS: /, driverInstallDir: /run/nvidia/driver}
  operator: {runtimeClass: nvidia}
  daemonsets:
    labels: {helm.sh/chart: gpu-operator-v1.0.0-devel, app.kubernetes.io/managed-by: gpu-operator}
    tolerations:
    - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
    priorityClassName: system-node-critical
    updateStrategy: RollingUpdate
    rollingUpdate: {maxUnavailable: '1'}
  validator:
    repository: nvcr.io/nvidia
    image: gpu-operator
    version: v26.7.0
    imagePullPolicy: IfNotPresent
    plugin:
      env: []
  mig: {strategy: single}
  psa: {enabled: false}
  cdi: {enabled: true}
  driver:
    enabled: true
    useNvidiaDriverCRD: false
    kernelModuleType: auto
    usePrecompiled: false
    repository: nvcr.io/nvidia
    image: driver
    version: 595.91.07
    imagePullPolicy: IfNotPresent
    startupProbe: {failureThreshold: 120, initialDelaySeconds: 60, periodSeconds: 10, timeoutSeconds: 60}
    rdma: {enabled: false, useHostMofed: false}
    manager: {repository: nvcr.io/nvidia/cloud-native, image: k8s-driver-manager, version: v0.12.0, imagePullPolicy: IfNotPresent}
    repoConfig: {configMapName: ''}
    certConfig: {name: ''}
    licensingConfig: {nlsEnabled: true, secretName: ''}
    virtualTopology: {config: ''}
    kernelModuleConfig: {name: ''}
    upgradePolicy:
      autoUpgrade: true
      maxParallelUpgrades: 1
      maxUnavailable: 25%
      waitForCompletion: {timeoutSeconds: 0}
      podDeletion: {force: false, timeoutSeconds: 300, deleteEmptyDir: false}
      drain: {enable: false, force: false, timeoutSeconds: 300, deleteEmptyDir: false}
  vgpuManager:
    enabled: false
    image: vgpu-manager
    imagePullPolicy: IfNotPresent
    kernelModuleConfig: {name: ''}
    driverManager: {repository: nvcr.io/nvidia/cloud-native, image: k8s-driver-manager, version: v0.12.0, imagePullPolicy: IfNotPresent}
  kataManager: {enabled: false, imagePullPolicy: IfNotPresent}
  vfioManager:
    enabled: true
    repository: nvcr.io/nvidia/cloud-native
    image: k8s-driver-manager
    version: v0.12.0
    imagePullPolicy: IfNotPresent
    driverManager: {repository: nvcr.io/nvidia/cloud-native, image: k8s-driver-manager, version: v0.12.0, imagePullPolicy: IfNotPresent}
  vgpuDeviceManager:
    enabled: true
    repository: nvcr.io/nvidia/cloud-native
    image: vgpu-device-manager
    version: v0.5.0
    imagePullPolicy: IfNotPresent
    config: {default: default, name: ''}
  ccManager: {enabled: true, defaultMode: 'on', repository: nvcr.io/nvidia/cloud-native, image: k8s-cc-manager, version: v0.4.3,
    imagePullPolicy: IfNotPresent}
  toolkit: {enabled: true, repository: nvcr.io/nvidia/k8s, image: container-toolkit, version: v1.20.0, imagePullPolicy: IfNotPresent,
    installDir: /usr/local/nvidia}
  devicePlugin: {enabled: true, repository: nvcr.io/nvidia, image: k8s-device-plugin, version: v0.20.0, imagePullPolicy: IfNotPresent}
  dcgm: {enabled: false, repository: nvcr.io/nvidia/cloud-native, image: dcgm, version: 4.6.0-1-ubuntu24.04, imagePullPolicy: IfNotPresent}
  dcgmExporter:
    enabled: true
    repository: nvcr.io/nvidia/k8s
    image: dcgm-exporter
    version: 4.6.0-4.8.3-distroless
    imagePullPolicy: IfNotPresent
    serviceMonitor:
      additionalLabels: {}
      enabled: true
      honorLabels: false
      interval: 15s
      relabelings: []
      scrapeTimeout: 10s
    service: {internalTrafficPolicy: Cluster}
  gfd: {enabled: true, repository: nvcr.io/nvidia, image: k8s-device-plugin, version: v0.20.0, imagePullPolicy: IfNotPresent}
  migManager:
    enabled: true
    repository: nvcr.io/nvidia/cloud-native
    image: k8s-mig-manager
    version: v0.15.0
    imagePullPolicy: IfNotPresent
    config: {default: all-disabled}
    gpuClientsConfig: {name: ''}
  nodeStatusExporter: {enabled: false, repository: nvcr.io/nvidia, image: gpu-operator, version: v26.7.0, imagePullPolicy: IfNotPresent}
  gds: {enabled: false, repository: nvcr.io/nvidia/cloud-native, image: nvidia-fs, version: 2.29.4, imagePullPolicy: IfNotPresent}
  gdrcopy: {enabled: false, repository: nvcr.io/nvidia/cloud-native, image: gdrdrv, version: v2.6, imagePullPolicy: IfNotPresent}
  sandboxWorkloads: {enabled: false, defaultWorkload: container, mode: kubevirt}
  sandboxDevicePlugin: {enabled: true, repository: nvcr.io/nvidia, image: kubevirt-gpu-device-plugin, version: v1.6.0,
    imagePullPolicy: IfNotPresent}
  kataSandboxDevicePlugin: {enabled: true, repository: nvcr.io/nvidia/cloud-native, image: nvidia-sandbox-device-plugin,
    version: v0.0.5, imagePullPolicy: IfNotPresent}
cases:
  airgap-rhel:
    values:
      driver:
        repository: registry.internal/nvidia
        imagePullSecrets: [mirror]
        repoConfig: {configMapName: repo-config}
        certConfig: {name: cert-config}
    policy:
      driver:
        repository: registry.internal/nvidia
        imagePullSecrets: [mirror]
        repoConfig: {configMapName: repo-config}
        certConfig: {name: cert-config}
  crio-no-cdi:
    values:
      cdi: {enabled: false}
    policy:
      cdi: {enabled: false}
  dcgm-standalone:
    values:
      dcgm: {enabled: true}
      dcgmExporter:
        enablePodLabels: true
        hpcJobMapping: {enabled: true}
        config: {name: metrics}
    policy:
      dcgm: {enabled: true}
      dcgmExporter:
        config: {name: metrics}
        hpcJobMapping: {enabled: true}
        enablePodLabels: true
  default:
    values: {}
    policy: {}
  driver-crd:
    values:
      driver:
        nvidiaDriverCRD: {enabled: true}
    policy:
      driver: {kernelModuleType: null, usePrecompiled: null, repository: null, image: null, version: null, imagePullPolicy: null,
        startupProbe: null, rdma: null, manager: null, repoConfig: null, certConfig: null, licensingConfig: null, virtualTopology: null,
        kernelModuleConfig: null, useNvidiaDriverCRD: true}
    driver:
      default: true
      repository: nvcr.io/nvidia
      image: driver
      version: 595.91.07
      kernelModuleType: auto
      usePrecompiled: false
      driverType: gpu
      manager:
        env: []
        image: k8s-driver-manager
        imagePullPolicy: IfNotPresent
        repository: nvcr.io/nvidia/cloud-native
        version: v0.12.0
      startupProbe: {failureThreshold: 120, initialDelaySeconds: 60, periodSeconds: 10, timeoutSeconds: 60}
      upgradePolicy:
        autoUpgrade: true
        maxParallelUpgrades: 1
        maxUnavailable: 25%
        waitForCompletion: {timeoutSeconds: 0}
        podDeletion: {force: false, timeoutSeconds: 300, deleteEmptyDir: false}
        drain: {enable: false, force: false, timeoutSeconds: 300, deleteEmptyDir: false}
      rdma: {enabled: false, useHostMofed: false}
      tolerations:
      - {effect: NoSchedule, key: nvidia.com/gpu, operator: Exists}
      gdrcopy: {enabled: false, repository: nvcr.io/nvidia/cloud-native, image: gdrdrv, version: v2.6, imagePullPolicy: IfNotPresent}
  host-driver:
    values:
      driver: {enabled: false}
      toolkit: {enabled: false}
      nodeStatusExporter: {enabled: true}
    policy:
      driver: {enabled: false}
      toolkit: {enabled: false}
      nodeStatusExporter: {enabled: true}
  host-paths:
    values:
      hostPaths: {rootFS: /sysroot, driverInstallDir: /home/kubernetes/bin/nvidia, kubeletRootDir: /data/kubelet}
      toolkit: {installDir: /home/kubernetes/bin/nvidia}
      driver: {enabled: false}
    policy:
      hostPaths: {rootFS: /sysroot, driverInstallDir: /home/kubernetes/bin/nvidia, kubeletRootDir: /data/kubelet}
      driver: {enabled: false}
      toolkit: {installDir: /home/kubernetes/bin/nvidia}
  k3s-paths:
    values:
      toolkit:
        env:
        - {name: CONTAINERD_CONFIG, value: /var/lib/rancher/k3s/agent/etc/containerd/config.toml}
        - {name: CONTAINERD_SOCKET, value: /run/k3s/containerd/containerd.sock}
    policy:
      toolkit:
        env:
        - {name: CONTAINERD_CONFIG, value: /var/lib/rancher/k3s/agent/etc/containerd/config.toml}
        - {name: CONTAINERD_SOCKET, value: /run/k3s/containerd/containerd.sock}
  kata:
    values:
      sandboxWorkloads: {enabled: true, mode: kata, defaultWorkload: vm-passthrough}
    policy:
      sandboxWorkloads: {enabled: true, defaultWorkload: vm-passthrough, mode: kata}
  kubevirt:
    values:
      sandboxWorkloads: {enabled: true}
      vgpuManager: {enabled: true, repository: registry.internal/nvidia, version: 580.65.05}
      vgpuDeviceManager:
        config: {name: vgpu-types}
    policy:
      vgpuManager: {enabled: true, repository: registry.internal/nvidia, version: 580.65.05}
      vgpuDeviceManager:
        config: {name: vgpu-types}
      sandboxWorkloads: {enabled: true}
  mig-mixed:
    values:
      mig: {strategy: mixed}
    policy:
      mig: {strategy: mixed}
  mps:
    values:
      devicePlugin:
        config:
          create: true
          name: sharing
          default: whole
          data: {whole: 'version: v1

              ', mps-4: "version: v1\nsharing:\n  mps:\n    resources:\n      - {name: nvidia.com/gpu, replicas: 4}\n"}
    policy:
      devicePlugin:
        config: {name: sharing, default: whole}
  nri:
    values:
      cdi: {nriPluginEnabled: true}
    policy:
      cdi: {nriPluginEnabled: true}
  precompiled:
    values:
      driver: {usePrecompiled: true, version: '580'}
    policy:
      driver: {usePrecompiled: true, version: '580'}
  rdma-gds-gdrcopy:
    values:
      driver:
        kernelModuleType: open
        rdma: {enabled: true, useHostMofed: true}
      gds: {enabled: true}
      gdrcopy: {enabled: true}
    policy:
      driver:
        kernelModuleType: open
        rdma: {enabled: true, useHostMofed: true}
      gds: {enabled: true}
      gdrcopy: {enabled: true}
  rhel-subscription:
    values: {}
    policy: {}
  vgpu-guest:
    values:
      driver:
        secretEnv: driver-env
        licensingConfig: {secretName: licence}
        virtualTopology: {config: topology}
        kernelModuleConfig: {name: modules}
    policy:
      driver:
        licensingConfig: {secretName: licence}
        virtualTopology: {config: topology}
        kernelModuleConfig: {name: modules}
        secretEnv: driver-env
