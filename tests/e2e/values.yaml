image: {repository: registry.example/gpuop, tag: e2e}
nodePrograms: native
startupTaint: example.com/gpu-starting
driver:
  repository: registry.example
  version: 580.65.06
  manager: {repository: registry.example, image: driver-manager, version: e2e}
  repoConfig:
    byOS: {ubuntu: mirror-apt, rhel: mirror-rpm}
toolkit: {repository: registry.example, image: toolkit, version: e2e}
devicePlugin:
  config:
    create: true
    name: sharing
    default: whole
    data:
      whole: |
        version: v1
      mps: |
        version: v1
        sharing:
          mps:
            renameByDefault: true
            resources:
              - {name: nvidia.com/gpu, devices: [0], replicas: 4}
dcgmExporter: {enabled: false}
migManager: {enabled: false}
