"""`setup` carries out a plan on a node with systemd, in a way that can be undone."""
