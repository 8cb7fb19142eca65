"""The kubelet, as a device plugin and a client, and the CRI socket. All of it is gRPC."""
