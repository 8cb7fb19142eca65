"""Talks gRPC: with the kubelet as a plugin and as a client, and with the runtime over CRI."""
