"""The guest is a virtual machine with two NUMA nodes, which QEMU emulates."""
