"""The MPS control daemon, on nodes whose sharing config asks for it."""

from gpuop.api import images
from gpuop.base import names
from gpuop.operands import device_plugin, gates, plugin_config
from gpuop.operands.containers import NODE_NAME, Container, when
from gpuop.operands.context import Parts, RenderContext
from gpuop.operands.daemonsets import DaemonSet
from gpuop.operands.mounts import BIDIRECTIONAL

NAME = "nvidia-device-plugin-mps-control-daemon"
# The daemon is started by its full path, because the config-manager compares that path with argv[0].
_PROGRAM = "/usr/bin/mps-control-daemon"


def build(context: RenderContext) -> Parts:
    spec = context.spec.device_plugin
    if not spec.enabled:
        return
    source = context.program(spec, images.DEVICE_PLUGIN)
    mount_shared_memory = Container(
        name="mps-control-daemon-mounts",
        source=source,
        resources=spec.resources,
        command=[_PROGRAM, "mount-shm"],
        env=when(context.is_native and spec.mps.shm_size, MPS_SHM_SIZE=spec.mps.shm_size or ""),
        mounts=[device_plugin.mps_root(context, BIDIRECTIONAL)],
    )
    daemon = Container(
        name="mps-control-daemon-ctr",
        source=source,
        resources=spec.resources,
        command=[_PROGRAM],
        env={
            "NODE_NAME": NODE_NAME,
            "NVIDIA_VISIBLE_DEVICES": "all",
            "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
            **plugin_config.mig_env(context),
        },
        mounts=[
            device_plugin.mps_root(context),
            device_plugin.mps_shared_memory(context),
            *([device_plugin.GPU_FAULT_STATE] if context.is_native else ()),
        ],
    )
    daemonset = DaemonSet(
        app=NAME,
        deploy_key="device-plugin",
        node_selector={names.MPS_CAPABLE: "true"},
        account=device_plugin.ACCOUNT,
        host_network=spec.host_network,
        pod={"hostPID": True},
        init=[gates.wait_for_toolkit(context), mount_shared_memory],
        containers=[daemon],
    )
    yield from plugin_config.configured(context, daemonset, process=_PROGRAM)
