"""The messages of the kubelet's device plugin API, v1beta1. A field's number is its position."""

from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

VERSION = "v1beta1"
Message = Any

_MESSAGES = {
    "Empty": "",
    "DevicePluginOptions": "pre_start_required:bool get_preferred_allocation_available:bool",
    "RegisterRequest": "version:string endpoint:string resource_name:string options:DevicePluginOptions",
    "NUMANode": "id:int64",
    "TopologyInfo": "nodes:[NUMANode]",
    "Device": "id:string health:string topology:TopologyInfo",
    "ListAndWatchResponse": "devices:[Device]",
    "ContainerPreference": "available:[string] must_include:[string] size:int32",
    "PreferredAllocationRequest": "containers:[ContainerPreference]",
    "DeviceIds": "ids:[string]",
    "PreferredAllocationResponse": "containers:[DeviceIds]",
    "AllocateRequest": "containers:[DeviceIds]",
    # On the wire, a map is a list of such entries.
    "Entry": "key:string value:string",
    "Mount": "container_path:string host_path:string read_only:bool",
    "DeviceSpec": "container_path:string host_path:string permissions:string",
    "CDIDevice": "name:string",
    "ContainerAllocation": (
        "envs:[Entry] mounts:[Mount] devices:[DeviceSpec] annotations:[Entry] cdi_devices:[CDIDevice]"
    ),
    "AllocateResponse": "containers:[ContainerAllocation]",
}


def _build() -> SimpleNamespace:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="deviceplugin.proto", package=VERSION, syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, _, kind) in enumerate((each.partition(":") for each in fields.split()), start=1):
            label = kinds.LABEL_REPEATED if kind.startswith("[") else kinds.LABEL_OPTIONAL
            added, kind = message.field.add(name=field, number=number, label=label), kind.strip("[]")
            if kind in _MESSAGES:
                added.type, added.type_name = kinds.TYPE_MESSAGE, f".{VERSION}.{kind}"
            else:
                added.type = getattr(kinds, f"TYPE_{kind.upper()}")
    described = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString()).message_types_by_name
    return SimpleNamespace(**{name: message_factory.GetMessageClass(each) for name, each in described.items()})


pb = _build()
