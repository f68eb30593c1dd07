"""The kubelet's side of the device plugin API, on real sockets."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc

from gpuop.node.plugin.api import pb
from gpuop.sandbox.admin import wait_for


class Connection:
    def __init__(self, socket):
        self.channel = grpc.insecure_channel(f"unix:{socket}", [("grpc.use_local_subchannel_pool", 1)])
        self.lists, self.is_open = [], True
        self.stream = self.channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b"")
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self):
        with suppress(grpc.RpcError):
            for message in self.stream:
                self.lists.append(list(pb.ListAndWatchResponse.FromString(message).devices))
        self.is_open = False

    def call(self, method, request, response_type):
        send = self.channel.unary_unary(f"/v1beta1.DevicePlugin/{method}")
        return response_type.FromString(send(request.SerializeToString(), timeout=30))


class Kubelet:
    def __init__(self, directory):
        self.directory, self.registrations, self.plugins = directory, [], {}
        self._server = None

    def start(self):
        """As the real one does, it first deletes every socket in its directory."""
        self.directory.mkdir(parents=True, exist_ok=True)
        for socket in self.directory.iterdir():
            socket.unlink(missing_ok=True)
        handler = grpc.unary_unary_rpc_method_handler(self._register, pb.RegisterRequest.FromString)
        service = grpc.method_handlers_generic_handler("v1beta1.Registration", {"Register": handler})
        self._server = grpc.server(ThreadPoolExecutor(2), [service])
        self._server.add_insecure_port(f"unix:{self.directory}/kubelet.sock")
        self._server.start()

    def stop(self):
        if self._server:
            self._server.stop(None).wait()
        for connection in self.plugins.values():
            connection.channel.close()
        self._server, self.plugins = None, {}

    def _register(self, request, _):
        self.plugins = self.plugins | {request.resource_name: Connection(self.directory / request.endpoint)}
        self.registrations.append(request)
        return b""

    def devices(self, resource="nvidia.com/gpu"):
        connection = self.plugins.get(resource)
        return connection.lists[-1] if connection and connection.is_open and connection.lists else []

    def healthy(self, resource="nvidia.com/gpu"):
        return [device.id for device in self.devices(resource) if device.health == "Healthy"]

    def offered(self):
        counts = {name.removeprefix("nvidia.com/"): len(self.healthy(name)) for name in self.plugins}
        return {name: count for name, count in counts.items() if count}

    def wait_for(self, expected):
        try:
            wait_for(lambda: self.offered() == expected, f"the offer {expected}", 30)
        except Exception as error:
            error.add_note(f"offered: {self.offered()}")
            raise

    def history(self, resource="nvidia.com/gpu"):
        """The number of healthy devices in each list of this connection."""
        return [sum(device.health == "Healthy" for device in each) for each in self.plugins[resource].lists]

    def allocate(self, *ids, resource="nvidia.com/gpu"):
        request = pb.AllocateRequest(containers=[pb.DeviceIds(ids=ids)])
        return self.plugins[resource].call("Allocate", request, pb.AllocateResponse).containers[0]

    def prefer(self, size, available=None, required=(), resource="nvidia.com/gpu"):
        available = self.healthy(resource) if available is None else available
        wish = pb.ContainerPreference(available=available, must_include=required, size=size)
        request = pb.PreferredAllocationRequest(containers=[wish])
        answer = self.plugins[resource].call("GetPreferredAllocation", request, pb.PreferredAllocationResponse)
        return list(answer.containers[0].ids)
