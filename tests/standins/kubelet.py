"""A stand-in kubelet: device plugin registration and the pod resources API."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from nodeplugin.stubs import deviceplugin_pb2 as api
from nodeplugin.stubs import dra_pb2 as dra
from nodeplugin.stubs import podresources_pb2 as resources
from tests.machines import write


def serve(path, service, **methods):
    """Start a gRPC server on a Unix socket, and return it.

    Each method takes the request's bytes and the context, and returns bytes.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    handlers = {name: grpc.unary_unary_rpc_method_handler(call) for name, call in methods.items()}
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(service, handlers)]
    )
    server.add_insecure_port(f"unix:{path}")
    server.start()
    return server


def _dial(path):
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.default_authority", "localhost")]
    return grpc.insecure_channel(f"unix:{path}", options)


class Plugin:
    """The kubelet's connection to one registered resource."""

    def __init__(self, path):
        self.path = path
        self.channel = _dial(path)
        self.options = api.Options.FromString(self.call("GetDevicePluginOptions", api.Empty()))
        self.lists = []  # the bytes of each list received
        self.stream = self.channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b"")
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        with contextlib.suppress(grpc.RpcError):
            for devices in self.stream:
                self.lists.append(devices)

    @property
    def devices(self):
        return list(api.Devices.FromString(self.lists[-1]).devices) if self.lists else []

    def call(self, method, request):
        send = self.channel.unary_unary(f"/v1beta1.DevicePlugin/{method}")
        return send(request.SerializeToString(), timeout=10)

    def allocate(self, *ids):
        reply = self.call("Allocate", api.IdsPerContainer(containers=[{"ids": ids}]))
        return api.AllocateReply.FromString(reply).containers[0]

    def gate(self, *ids):
        """Call PreStartContainer. Return None if it passes, or else why the container must wait."""
        try:
            self.call("PreStartContainer", api.Ids(ids=ids))
        except grpc.RpcError as error:
            return error.details()


class Driver:
    """The kubelet's connection to one DRA driver."""

    def __init__(self, path):
        self.path, self.channel = path, _dial(path)
        service = "pluginregistration.Registration"
        self.info = dra.Info.FromString(self._call(service, "GetInfo", api.Empty()))
        self._call(service, "NotifyRegistrationStatus", dra.RegistrationStatus(registered=True))

    def _call(self, service, method, request):
        send = self.channel.unary_unary(f"/{service}/{method}")
        return send(request.SerializeToString(), timeout=45, wait_for_ready=True)

    def _about(self, method, reply, name, uid):
        request = dra.Claims(claims=[{"namespace": "ran", "name": name, "uid": uid}])
        data = self._call("k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin", method, request)
        [(answered, result)] = reply.FromString(data).claims.items()
        assert answered == uid
        return result

    def prepare(self, name, uid=None):
        return self._about("NodePrepareResources", dra.PrepareReply, name, uid or f"uid-{name}")

    def unprepare(self, name):
        return self._about("NodeUnprepareResources", dra.UnprepareReply, name, f"uid-{name}")


class Kubelet:
    def __init__(self, root):
        self.root, self.plugin_dir = root, root / "device-plugins"
        self.plugins, self.endpoints = {}, set()
        self.allocatable = []
        self.pods = resources.Pods()
        self.refusals = 0  # how many Register calls to fail
        self.exhausted = False
        self._servers = []

    def start(self):
        for stale in self.plugin_dir.glob("*.sock"):
            stale.unlink(missing_ok=True)  # the daemon may be removing it too
        allocatable = lambda: resources.Allocatable(cpu_ids=self.allocatable)  # noqa: E731
        self._servers.append(
            serve(
                self.root / "pod-resources/kubelet.sock",
                "v1.PodResourcesLister",
                GetAllocatableResources=self._limited(allocatable),
                List=self._limited(lambda: self.pods),
            )
        )
        self._servers.append(
            serve(self.plugin_dir / "kubelet.sock", "v1beta1.Registration", Register=self._register)
        )

    def stop(self):
        self.endpoints.clear()
        while self._servers:
            self._servers.pop().stop(None).wait()
        while self.plugins:
            self.plugins.popitem()[1].channel.close()

    def restart(self, allocatable=None):
        self.stop()
        if allocatable is not None:
            self.allocatable = list(allocatable)
        self.start()

    def remember(self, *names):
        """Write the checkpoint, in which a kubelet keeps the names that plugins have registered."""
        devices = {name: ["0"] for name in names} or None
        checkpoint = json.dumps({"Data": {"RegisteredDevices": devices}})
        write(self.plugin_dir / "kubelet_internal_checkpoint", checkpoint)

    def hears(self, resource):
        """Whether a plugin has registered this resource and is still connected."""
        plugin = self.plugins.get(resource)
        return plugin is not None and not plugin.stream.done()

    def _limited(self, reply):
        def answer(_request, context):
            if self.exhausted:
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
            return reply().SerializeToString()

        return answer

    def _register(self, data, context):
        if self.refusals > 0:
            self.refusals -= 1
            context.abort(grpc.StatusCode.UNKNOWN, "not now")
        request = api.Registration.FromString(data)
        assert request.version == "v1beta1"
        if request.endpoint in self.endpoints:  # newer kubelets may refuse a reused one for good
            context.abort(grpc.StatusCode.UNKNOWN, "device plugin already connected")
        self.endpoints.add(request.endpoint)
        self.plugins[request.resource_name] = Plugin(self.plugin_dir / request.endpoint)
        return b""
