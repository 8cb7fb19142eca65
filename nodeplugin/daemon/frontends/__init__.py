"""How a pod asks for a pool."""
