"""What sysfs says about PCI devices."""

from collections.abc import Iterator
from pathlib import Path

from gpuop.node.files import local, read_text

_DEVICES = "/sys/bus/pci/devices"
_VENDOR_CAPABILITY = 0x09


def attribute(bus_id: str, name: str) -> str:
    return read_text(local(_DEVICES) / bus_id / name).strip()


def link(bus_id: str, name: str) -> str:
    """The name of what one of a device's links, such as its driver, points at."""
    path = local(_DEVICES) / bus_id / name
    return path.resolve().name if path.is_symlink() else ""


def bus_ids() -> list[str]:
    return sorted(path.name for path in local(_DEVICES).glob("*"))


def nvidia_functions() -> list[str]:
    return [each for each in bus_ids() if attribute(each, "vendor") == "0x10de"]


def nvidia_gpus() -> list[str]:
    return [each for each in nvidia_functions() if attribute(each, "class").startswith("0x03")]


def numa_node(bus_id: str) -> int | None:
    node = attribute(bus_id, "numa_node")
    return int(node) if node.isdecimal() else None


def vgpu_labels() -> dict[str, str]:
    """Nothing without the privilege to read a device's whole config space."""
    try:
        found = [each for bus_id in nvidia_functions() for each in _vendor_data(local(_DEVICES) / bus_id / "config")]
    except OSError:
        return {}
    guests = [data for data in found if data[3:5] == b"VF"]
    labels = {"vgpu.present": "true" if guests else "false"}
    for records in (data[5:] for data in guests):
        while len(records) > 1 and records[0] != 0 and records[1]:
            records = records[records[1] :]
        if len(records) >= 22 and records[0] == 0:
            version, branch = (records[at : at + 10].strip(b"\0").decode(errors="replace") for at in (2, 12))
            labels |= {"vgpu.host-driver-version": version, "vgpu.host-driver-branch": branch}
    return labels


def _vendor_data(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        config = file.read(256)
    if len(config) < 256:
        raise PermissionError(path)
    at, seen = config[0x34] if config[0x06] & 0x10 else 0, set[int]()
    while 0 < at < 254 and at not in seen:
        seen.add(at)
        if config[at] == _VENDOR_CAPABILITY:
            yield config[at : at + config[at + 2]]
        at = config[at + 1]
