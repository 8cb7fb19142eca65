"""A runtime and a kubelet that speak the real protocols, for speed and for faults."""
