"""Says what pools would save on a node. Only `gather/` reads the node."""
