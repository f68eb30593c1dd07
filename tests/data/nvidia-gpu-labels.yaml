# What NVIDIA's gpu-feature-discovery v0.20.0 gave for four simulated machines, with the MIG strategy single.
a100:
  config: 'version: v1

    '
  labels: {cuda.driver-version.full: 550.163.01, cuda.driver-version.major: '550', cuda.driver-version.minor: '163', cuda.driver-version.revision: '01',
    cuda.driver.major: '550', cuda.driver.minor: '163', cuda.driver.rev: '01', cuda.runtime-version.full: '12.4', cuda.runtime-version.major: '12',
    cuda.runtime-version.minor: '4', cuda.runtime.major: '12', cuda.runtime.minor: '4', gpu.compute.major: '8', gpu.compute.minor: '0',
    gpu.count: '8', gpu.family: ampere, gpu.machine: Example-Server-1, gpu.memory: '40960', gpu.mode: unknown, gpu.product: NVIDIA-A100-SXM4-40GB,
    gpu.replicas: '1', gpu.sharing-strategy: none, mig.capable: 'true', mig.strategy: single, mps.capable: 'false', vgpu.present: 'false'}
gb200:
  config: 'version: v1

    '
  labels: {cuda.driver-version.full: 580.65.06, cuda.driver-version.major: '580', cuda.driver-version.minor: '65', cuda.driver-version.revision: '06',
    cuda.driver.major: '580', cuda.driver.minor: '65', cuda.driver.rev: '06', cuda.runtime-version.full: '13.0', cuda.runtime-version.major: '13',
    cuda.runtime-version.minor: '0', cuda.runtime.major: '13', cuda.runtime.minor: '0', gpu.clique: 00000000-0000-0000-0000-000000000001.0,
    gpu.compute.major: '10', gpu.compute.minor: '0', gpu.count: '8', gpu.family: blackwell, gpu.machine: Example-Server-1,
    gpu.memory: '196608', gpu.mode: unknown, gpu.product: NVIDIA-GB200, gpu.replicas: '1', gpu.sharing-strategy: none,
    mig.capable: 'true', mig.strategy: single, mps.capable: 'false', vgpu.present: 'false'}
h100:
  config: "version: v1\nsharing:\n  mps:\n    resources:\n      - {name: nvidia.com/gpu, replicas: 4}\n"
  labels: {cuda.driver-version.full: 550.163.01, cuda.driver-version.major: '550', cuda.driver-version.minor: '163', cuda.driver-version.revision: '01',
    cuda.driver.major: '550', cuda.driver.minor: '163', cuda.driver.rev: '01', cuda.runtime-version.full: '12.4', cuda.runtime-version.major: '12',
    cuda.runtime-version.minor: '4', cuda.runtime.major: '12', cuda.runtime.minor: '4', gpu.clique: 00000000-0000-0000-0000-000000000001.0,
    gpu.compute.major: '9', gpu.compute.minor: '0', gpu.count: '8', gpu.family: hopper, gpu.machine: Example-Server-1,
    gpu.memory: '81920', gpu.mode: unknown, gpu.product: NVIDIA-H100-80GB-HBM3-SHARED, gpu.replicas: '4', gpu.sharing-strategy: mps,
    mig.capable: 'true', mig.strategy: single, mps.capable: 'true', vgpu.present: 'false'}
t4:
  config: "version: v1\nsharing:\n  timeSlicing:\n    renameByDefault: true\n    resources:\n      - {name: nvidia.com/gpu,\
    \ replicas: 8}\n"
  labels: {cuda.driver-version.full: 550.163.01, cuda.driver-version.major: '550', cuda.driver-version.minor: '163', cuda.driver-version.revision: '01',
    cuda.driver.major: '550', cuda.driver.minor: '163', cuda.driver.rev: '01', cuda.runtime-version.full: '12.4', cuda.runtime-version.major: '12',
    cuda.runtime-version.minor: '4', cuda.runtime.major: '12', cuda.runtime.minor: '4', gpu.compute.major: '7', gpu.compute.minor: '5',
    gpu.count: '4', gpu.family: turing, gpu.machine: Example-Server-1, gpu.memory: '16384', gpu.mode: unknown, gpu.product: NVIDIA-T4,
    gpu.replicas: '8', gpu.sharing-strategy: time-slicing, mig.capable: 'true', mig.strategy: single, mps.capable: 'false',
    vgpu.present: 'false'}
