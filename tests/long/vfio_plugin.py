"""A device plugin that hands out one VFIO group as example.com/vf. It runs in the guest."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc


def field(number, *parts):
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return bytes([number << 3 | 2, len(body)]) + body


def devices(_request, _context):
    yield field(1, field(1, "vf0"), field(2, "Healthy"))
    threading.Event().wait()


def main(node):
    allocation = field(1, field(3, field(1, node), field(2, node), field(3, "rw")))
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(devices),
        "Allocate": grpc.unary_unary_rpc_method_handler(lambda *_: allocation),
    }
    handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    directory = "unix:/var/lib/kubelet/device-plugins"
    server.add_insecure_port(f"{directory}/vf.sock")
    server.start()
    kubelet = grpc.insecure_channel(f"{directory}/kubelet.sock")
    registration = field(1, "v1beta1") + field(2, "vf.sock") + field(3, "example.com/vf")
    kubelet.unary_unary("/v1beta1.Registration/Register")(registration)
    server.wait_for_termination()


if __name__ == "__main__":
    main(sys.argv[1])
