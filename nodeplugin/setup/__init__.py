"""`setup`: carries a plan out on a node with systemd, so that it can be undone."""
