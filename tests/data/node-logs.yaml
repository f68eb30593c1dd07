# What NVIDIA's containers print as they fail. The messages are those of the driver container's script, the driver
# manager, nvidia-installer, apt, dnf, zypper, curl, modprobe, the kernel, the device plugin and the MIG manager.
# Hosts, versions, times and the order of lines are made up.
apt-unreachable: |
  Starting installation of NVIDIA driver version 580.95.05 for Linux kernel version 6.8.0-59-generic
  Updating the package cache...
  W: Failed to fetch http://archive.ubuntu.com/ubuntu/dists/noble/InRelease  Could not connect to proxy.example:3128 (192.0.2.7), connection timed out
  W: Some index files failed to download. They have been ignored, or old ones used instead.
  Resolving Linux kernel version...
  Could not resolve Linux kernel version
  Stopping NVIDIA persistence daemon...
  Unloading NVIDIA driver kernel modules...
dnf-unreachable: |
  + echo 'Updating the package cache...'
  Updating the package cache...
  + yum -q makecache
  Error: Failed to download metadata for repo 'rhel-8-for-x86_64-appstream-rpms': Cannot download repomd.xml: Cannot download repodata/repomd.xml: All mirrors were tried
  FATAL: failed to reach RHEL package repositories.  Ensure that the cluster can access the proper networks.
apt-no-release: |
  Updating the package cache...
  E: The repository 'http://mirror.example/ubuntu noble Release' does not have a Release file.
apt-not-found: |
  Updating the package cache...
  E: Failed to fetch http://mirror.example/ubuntu/dists/noble/main/binary-amd64/Packages  404  Not Found [IP: 192.0.2.7 80]
  E: Some index files failed to download. They have been ignored, or old ones used instead.
dnf-not-found: |
  Updating the package cache...
  Errors during downloading metadata for repository 'baseos':
    - Status code: 404 for http://mirror.example/9/BaseOS/repodata/repomd.xml (IP: 192.0.2.7)
  Error: Failed to download metadata for repo 'baseos': Cannot download repomd.xml: Cannot download repodata/repomd.xml: All mirrors were tried
apt-no-headers: |
  Updating the package cache...
  Resolving Linux kernel version...
  Could not resolve Linux kernel version
  Stopping NVIDIA persistence daemon...
dnf-no-headers-after-an-optional-repository-failed: |
  + dnf makecache --releasever=9.4
  Error: Failed to download metadata for repo 'rhel-9-for-x86_64-baseos-eus-rpms': Cannot download repomd.xml
  + dnf config-manager --set-disabled rhel-9-for-x86_64-baseos-eus-rpms
  Installing Linux kernel headers...
  + dnf -q -y --releasever=9.4 install kernel-headers-5.14.0-427.13.1.el9_4.x86_64
  Error: Unable to find a match: kernel-headers-5.14.0-427.13.1.el9_4.x86_64
secure-boot-installer: |
  W: Failed to fetch http://security.ubuntu.com/ubuntu/dists/noble-security/InRelease  Temporary failure resolving 'security.ubuntu.com'
  Installing Linux kernel headers...
  Kernel module compilation complete.
  ERROR: Unable to load the kernel module 'nvidia.ko'.  This happens most frequently when [...] another driver, such as nouveau, is present [...]
  Kernel module load error: Key was rejected by service
  Kernel messages:
  [  212.402931] Loading of unsigned module is rejected
secure-boot-modprobe: |
  Loading NVIDIA driver kernel modules...
  + modprobe nvidia
  modprobe: ERROR: could not insert 'nvidia': Required key not available
nouveau-manager: |
  time="2026-01-01T10:00:00Z" level=info msg="Unloading nouveau driver"
  time="2026-01-01T10:00:00Z" level=fatal msg="failed to unload nouveau driver: resource temporarily unavailable"
nouveau-installer: |
  Installing NVIDIA driver kernel modules...
  Kernel module load error: No such device
  Kernel messages:
  [   88.976351] NVRM: The NVIDIA probe routine was not called for 8 device(s).
  [   88.977053] NVRM: This can occur when a driver such as:
  NVRM: nouveau, rivafb, nvidiafb or rivatv
vfio: |
  Kernel module load error: No such device
  [   88.976351] NVRM: GPU 0000:3b:00.0 is already bound to vfio-pci.
  [   88.976351] NVRM: The NVIDIA probe routine was not called for 1 device(s).
  NVRM: nouveau, rivafb, nvidiafb or rivatv
only-general-advice: |
  Unable to determine if Secure Boot is enabled: No such file or directory
  [   12.100000] nvidia: module verification failed: signature and/or required key missing - tainting kernel
  ERROR: Unable to load the kernel module 'nvidia.ko'.  This happens most frequently when [...] another driver, such as nouveau, is present [...]
  Stopping NVIDIA persistence daemon...
xid: |
  I0101 10:00:00.000000       1 main.go:280] Starting Plugins.
  I0101 11:00:00.000000       1 health.go:169] XidCriticalError: Xid=79 on Device=GPU-5f1a0c52-0000-0000-0000-000000000003; marking device as unhealthy.
  I0101 11:00:00.000001       1 server.go:279] 'nvidia.com/gpu' device marked unhealthy: GPU-5f1a0c52-0000-0000-0000-000000000003
mps: |
  E0101 10:00:00.000000       1 main.go:409] Failed to start plugin: error waiting for MPS daemon: error checking MPS daemon health: failed to send command to MPS daemon: exit status 1
  I0101 10:00:00.000001       1 main.go:302] Failed to start one or more plugins. Retrying in 30s...
mig: |
  time="2026-01-01T10:00:00Z" level=fatal msg="Error applying MIG configuration with hooks: error setting MIGConfig: error clearing MigConfig: error destroying Compute instance for profile '(0, 0)': In use by another client"
  time="2026-01-01T10:00:01Z" level=error msg="Error: failed to apply MIG configuration: exit status 1"
another-driver: |
  Kernel module load error: No such device
  [  201.910514] NVRM: GPU 0000:01:00.0 is already bound to NovaCore.
no-device: |
  Loading NVIDIA driver kernel modules...
  + modprobe nvidia
  modprobe: ERROR: could not insert 'nvidia': No such device
untrusted: |
  Updating the package cache...
  W: Failed to fetch https://mirror.example/ubuntu/dists/noble/InRelease  Certificate verification failed: The certificate is NOT trusted. The certificate issuer is unknown.
  Could not resolve Linux kernel version
no-subscription: |
  Error: Failed to download metadata for repo 'rhel-9-for-x86_64-baseos-eus-rpms': Cannot download repomd.xml
  Installing elfutils...
  Error: Unable to find a match: elfutils-libelf-devel.x86_64
  FATAL: failed to install elfutils-libel-devel. RHEL entitlement may be improperly deployed.
expired-subscription: |
  Updating the package cache...
  Errors during downloading metadata for repository 'rhel-8-for-x86_64-baseos-rpms':
    - Status code: 403 for https://cdn.redhat.com/content/dist/rhel8/8/x86_64/baseos/os/repodata/repomd.xml (IP: 192.0.2.7)
  Error: Failed to download metadata for repo 'rhel-8-for-x86_64-baseos-rpms': Cannot download repomd.xml: Cannot download repodata/repomd.xml: All mirrors were tried
  FATAL: failed to reach RHEL package repositories.  Ensure that the cluster can access the proper networks.
dnf-untrusted: |
  Errors during downloading metadata for repository 'mirror':
    - Curl error (60): SSL peer certificate or SSH remote key was not OK for https://mirror.example/repodata/repomd.xml [SSL certificate problem: unable to get local issuer certificate]
  FATAL: failed to reach RHEL package repositories.  Ensure that the cluster can access the proper networks.
zypper-unreachable: |
  Download (curl) error for 'https://mirror.example/repodata/repomd.xml':
  Error message: Could not resolve host: mirror.example
  Repository 'mirror' is invalid.
zypper-no-headers: |
  No provider of 'kernel-default-devel=6.4.0-150600.23.25' found.
build: |
  Generating Linux kernel version string...
  ERROR: An error occurred while performing the step: "Building kernel modules". See /var/log/nvidia-installer.log for details.
in-use: |
  Unloading NVIDIA driver kernel modules...
  Could not unload NVIDIA driver kernel modules, driver is in use
only-traced: |
  + trap 'echo "Could not resolve Linux kernel version"' ERR
  Caught signal
