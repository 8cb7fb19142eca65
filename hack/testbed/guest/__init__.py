"""A node with two NUMA nodes, emulated by QEMU."""
