"""Reads the kubelet, the runtime and the kernel for `advise`, and changes nothing."""
