"""Where each container runtime keeps the files that the toolkit edits."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Runtime:
    name: str
    config: str
    drop_in: str = ""
    socket: str = ""


CONTAINERD = Runtime(
    "containerd",
    "/etc/containerd/config.toml",
    "/etc/containerd/conf.d/99-nvidia.toml",
    "/run/containerd/containerd.sock",
)
CRIO = Runtime("crio", "/etc/crio/config.toml", "/etc/crio/crio.conf.d/99-nvidia.conf")
DOCKER = Runtime("docker", "/etc/docker/daemon.json", socket="/var/run/docker.sock")

BY_KUBELET_NAME = {"containerd": CONTAINERD, "cri-o": CRIO, "docker": DOCKER}
BY_NAME = {runtime.name: runtime for runtime in BY_KUBELET_NAME.values()}
